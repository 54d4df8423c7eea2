//! The database stops, goes silent or refuses to write, and then returns.

use std::thread;

use diesel::SqliteConnection;
use diesel::connection::SimpleConnection;
use diesel::r2d2::{ConnectionManager, NopErrorHandler, Pool};
use futures_lite::future::block_on;
use stockroom::{Error, InventoryRepository};

use super::{SERVERS, Shop, insist, with_deadline};
use crate::run::wait_for;
use crate::servers::Servers;
use crate::support::proxy::{Harm, Moment};
use crate::with_connection_type;

const THREADS: usize = 16;

/// Every thread gets an error while the database is `away`, and its order once it is `back`.
fn ride_out(inventory: &InventoryRepository, away: impl FnOnce(), back: impl FnOnce()) {
    let on_each_thread = |work: &(dyn Fn(&str) + Sync)| {
        thread::scope(|scope| {
            for number in 0..THREADS {
                scope.spawn(move || work(&format!("order-{number}")));
            }
        });
    };
    insist(inventory, "before");
    away();
    on_each_thread(&|key| {
        let error = inventory.take([("ticket", 1)]).key(key).run().unwrap_err();
        assert!(error.is_retryable(), "{error}");
    });
    back();
    on_each_thread(&|key| drop(insist(inventory, key)));
    assert_eq!(insist(inventory, "after").lines[0].stock, 100 - THREADS as i64 - 2);
}

#[test]
fn a_pool_of_one_rides_out_a_stopped_server() {
    for name in ["postgres", "mariadb"] {
        let servers = Servers::start(&[name]);
        let url = servers.open_shop(name);
        let own = with_deadline(500).connections(1).connect(&url);
        // Without its test, r2d2 would hand the dead connection out for ever.
        let hosts = with_connection_type!(url, C => {
            let pool = Pool::builder().max_size(1).test_on_check_out(false);
            let pool = pool.error_handler(Box::new(NopErrorHandler));
            with_deadline(500).pool(pool.build(ConnectionManager::<C>::new(&url)).unwrap())
        });
        for (tenant, inventory) in [("own", own), ("host's", hosts)] {
            let direct = InventoryRepository::connect(&url).unwrap().tenant(tenant);
            direct.create("ticket", 100).run().unwrap();
            ride_out(
                &inventory.unwrap().tenant(tenant),
                || drop(servers.script(&["kill", name])),
                || drop(servers.script(&["revive", name])),
            );
        }
    }
}

#[test]
fn a_pool_of_one_rides_out_a_silent_server() {
    for backend in SERVERS {
        let Shop { inventory, proxy, .. } =
            &Shop::new(backend, with_deadline(500).connections(1), 100);
        let away = || {
            proxy.harm_new(Some(Harm::Stall));
            proxy.harm_all(Harm::Stall);
        };
        let back = || {
            proxy.harm_new(None);
            proxy.thaw();
        };
        ride_out(inventory, away, back);
    }
}

/// As when a firewall forgets them. More are lost than the pool has connections or workers.
#[test]
fn connections_that_stay_silent_for_good_are_replaced() {
    for backend in SERVERS {
        let shop = Shop::new(backend, with_deadline(500).connections(1), 100);
        for round in 0..4 {
            let sprung = shop.proxy.trap(Moment::AfterCommit, Harm::Stall);
            insist(&shop.inventory, &format!("order-{round}"));
            sprung.recv().unwrap();
        }
        assert_eq!(insist(&shop.inventory, "last").lines[0].stock, 95);
    }
}

#[test]
fn an_awaited_transaction_that_is_stuck_for_good_does_not_hold_up_the_next() {
    let shop = Shop::new(SERVERS[0], with_deadline(500).connections(1), 100);
    let attempt = || {
        let work = shop.inventory.transaction(|_: &mut diesel::PgConnection| Ok::<_, Error>(()));
        work.into_future()
    };
    let sprung = shop.proxy.trap(Moment::AfterCommit, Harm::Stall);
    let stuck = attempt();
    thread::spawn(|| block_on(stuck));
    sprung.recv().unwrap();
    let (done, outcome) = std::sync::mpsc::channel();
    wait_for("service to return", || {
        let (done, next) = (done.clone(), attempt());
        thread::spawn(move || done.send(block_on(next)));
        matches!(outcome.recv_timeout(std::time::Duration::from_secs(1)), Ok(Ok(())))
    });
}

/// A server is read-only in the middle of a switchover, so the order waits for its deadline.
#[test]
fn a_read_only_server_gives_a_retryable_error_that_says_so() {
    for name in ["postgres", "mariadb"] {
        let servers = Servers::start(&[name]);
        let url = servers.open_shop(name);
        InventoryRepository::connect(&url).unwrap().create("ticket", 1).run().unwrap();
        servers.set_read_only(name, true);
        let inventory = with_deadline(500).connect(&url).unwrap();
        wait_for("an error with its cause", || {
            let error = inventory.take([("ticket", 1)]).run().unwrap_err();
            assert!(error.is_retryable(), "{error}");
            error.to_string().contains("read-only")
        });
        servers.set_read_only(name, false);
        assert_eq!(insist(&inventory, "order").lines[0].stock, 0);
    }
}

#[test]
fn a_full_file_refuses_orders_whole_until_it_has_room() {
    let servers = Servers::start(&["sqlite"]);
    let url = servers.open_shop("sqlite");
    let inventory = InventoryRepository::builder().connections(1).connect(&url).unwrap();
    inventory.create("ticket", 1000).run().unwrap();
    let limit_pages = |pages: u32| {
        let limit = format!("PRAGMA max_page_count = {pages}");
        let work = inventory
            .transaction(|conn: &mut SqliteConnection| Ok::<_, Error>(conn.batch_execute(&limit)?));
        work.run().unwrap();
    };
    // SQLite rounds this up to the file's present size.
    limit_pages(1);
    let orders = std::iter::repeat_with(|| inventory.take([("ticket", 1)]).run());
    let (sold, error) =
        orders.enumerate().find_map(|(sold, order)| Some((sold, order.err()?))).unwrap();
    assert!(matches!(error, Error::Database { .. }), "{error}");
    assert!(error.to_string().contains("full"), "{error}");
    limit_pages(10_000);
    assert_eq!(insist(&inventory, "next").lines[0].stock, 999 - sold as i64);
}
