//! Bounds on connections and statements.

use stockroom::{Error, InventoryRepository, Listing, Repository};

use super::metered::Metered;
use super::own_tables::Ticket;
use super::shop::{HOUR, Shop, refused};

#[test]
fn an_absurd_number_of_connections_is_invalid() {
    let shop = Shop::with(&[("A", 1)]);
    let url = &shop.scratch.url;
    for connections in [u32::MAX, 10_001] {
        let inventory = InventoryRepository::builder().connections(connections).connect(url);
        refused!(inventory, Error::InvalidInput { problem, .. } if problem.contains("connections"));
        let tickets = Repository::<Ticket>::builder().connections(connections).connect(url);
        refused!(tickets, Error::InvalidInput { .. });
    }
    let largest = InventoryRepository::builder().connections(10_000).connect(url).unwrap();
    largest.take([("A", 1)]).run().unwrap();
}

#[test]
fn held_seats_take_no_more_queries_than_free_ones() {
    let shop = Shop::new();
    let seats = || (0..2000).map(|number| format!("seat-{number:04}"));
    let one_each = || seats().map(|seat| (seat, 1));
    shop.create_many(one_each()).run().unwrap();
    let reader = Metered::new(&shop);
    let queries = |available: i64| {
        let by_name = reader.statements_in(|| {
            let read = reader.items(seats()).unwrap().into_iter().flatten();
            assert_eq!(read.map(|seat| seat.available).sum::<i64>(), available);
        });
        let by_page = reader.statements_in(|| {
            let read = reader.list(&Listing::first(2000)).unwrap().items.into_iter();
            assert_eq!(read.map(|seat| seat.available).sum::<i64>(), available);
        });
        [by_name, by_page]
    };
    // The first use of a connection may set it up.
    reader.item("seat-0000").unwrap();
    let free = queries(2000);
    assert!(!free.contains(&0));
    shop.reserve(one_each().take(1500), HOUR).run().unwrap();
    shop.reserve(one_each().skip(1500), 3 * HOUR).run().unwrap();
    let held = queries(0);
    shop.pass(HOUR);
    assert_eq!([held, queries(1500)], [free, free]);
}
