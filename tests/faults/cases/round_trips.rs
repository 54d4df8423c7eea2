//! What a round costs on the network.

use futures_lite::future::block_on;

use super::{Shop, with_deadline};
use crate::support::Backend;
use crate::support::proxy::{Harm, Moment};

/// It has one connection, on which the item has sold before.
fn warm_shop(backend: Backend) -> Shop {
    let shop = Shop::new(backend, with_deadline(60_000).connections(1), 100_000);
    for _ in 0..5 {
        shop.inventory.take([("ticket", 1)]).run().unwrap();
    }
    shop
}

#[test]
fn a_lone_order_on_mariadb_takes_at_most_four_round_trips() {
    for backend in [Backend::Mysql, Backend::Mariadb] {
        let shop = warm_shop(backend);
        let counts = [(); 10].map(|()| {
            let before = shop.proxy.round_trips();
            shop.inventory.take([("ticket", 1)]).run().unwrap();
            shop.proxy.round_trips() - before
        });
        println!("round trips: {counts:?}");
        assert!(counts.iter().all(|count| (1..=4).contains(count)), "{counts:?}");
    }
}

#[test]
fn a_batch_on_mariadb_takes_at_most_four_round_trips_whatever_its_size() {
    for backend in [Backend::Mysql, Backend::Mariadb] {
        let shop = warm_shop(backend);
        let order = || shop.inventory.take([("ticket", 1)]).into_future();
        let batch = |size: usize| {
            // The batch gathers while the reply to an earlier commit is held back.
            let sprung = shop.proxy.trap(Moment::AfterCommit, Harm::Stall);
            let mut responses = vec![order()];
            sprung.recv().unwrap();
            responses.extend((0..size).map(|_| order()));
            let before = shop.proxy.round_trips();
            shop.proxy.thaw();
            responses.into_iter().for_each(|response| drop(block_on(response).unwrap()));
            shop.proxy.round_trips() - before
        };
        let sizes = [2, 7, 64, 100, 255];
        let (first, again) = (sizes.map(batch), sizes.map(batch));
        println!("round trips for {sizes:?} orders: {first:?}, and then {again:?}");
        assert!(again.iter().all(|count| (1..=4).contains(count)), "{again:?}");
    }
}
