//! The pool's connections are lost, or kept for too long.

use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use diesel::connection::SimpleConnection;
use stockroom::{Error, InventoryRepository, Result};

use super::{Shop, insist, with_deadline};
use crate::support::Backend;
use crate::support::obstacles::{Sessions, until};
use crate::support::proxy::Harm;
use crate::with_connection_type;

/// Runs a transaction that calls `pause`, and then uses its connection.
fn closure(shop: &Shop, pause: impl Fn()) -> Result<()> {
    with_connection_type!(shop.proxy.url, C => {
        let work = |conn: &mut C| {
            pause();
            Ok::<_, Error>(conn.batch_execute("SELECT 1")?)
        };
        shop.inventory.transaction(work).run()
    })
}

fn a_waiting_read_outlives_lost_connections(backend: Backend) {
    // In the small pool the read must wait. The large one may keep a connection for it.
    for connections in [1, 10] {
        let shop = Shop::new(backend, InventoryRepository::builder().connections(connections), 5);
        let (latch, runs) = (RwLock::new(()), AtomicUsize::new(0));
        let pause = || {
            runs.fetch_add(1, SeqCst);
            drop(latch.read());
        };
        let read = thread::scope(|scope| {
            let closed = latch.write().unwrap();
            for _ in 0..connections {
                scope.spawn(|| closure(&shop, pause));
            }
            until("a closure runs", || runs.load(SeqCst) > 0);
            // Nothing shows who waits for the pool, so the others and the read get time to.
            thread::sleep(Duration::from_millis(300));
            let read = scope.spawn(|| shop.inventory.item("ticket"));
            thread::sleep(Duration::from_millis(300));
            shop.proxy.harm_all(Harm::Cut);
            drop(closed);
            read.join().unwrap()
        });
        assert_eq!(read.unwrap().unwrap().stock, 5);
    }
}

#[test]
fn a_read_is_served_after_closures_lose_their_connections_on_postgres() {
    a_waiting_read_outlives_lost_connections(Backend::Postgres);
}

#[test]
fn a_read_is_served_after_closures_lose_their_connections_on_mysql() {
    a_waiting_read_outlives_lost_connections(Backend::Mysql);
}

/// Again and again the pool fills with idle connections, and one closure outlasts the deadline.
fn long_closures_add_only_their_own_connections(backend: Backend) {
    const POOL: i64 = 10;
    const LONG_CLOSURES: i64 = 3;
    let shop = Shop::new(backend, with_deadline(1000).connections(POOL as u32), 100);
    let (mut sessions, latch) = (Sessions::of(&shop.scratch), RwLock::new(()));
    let fill_the_pool = || {
        thread::scope(|scope| {
            for _ in 0..POOL {
                scope.spawn(|| closure(&shop, || thread::sleep(Duration::from_millis(200))));
            }
        });
    };
    thread::scope(|scope| {
        let _closed = latch.write().unwrap();
        for _ in 0..LONG_CLOSURES {
            fill_the_pool();
            scope.spawn(|| closure(&shop, || drop(latch.read())));
            thread::sleep(Duration::from_millis(1300));
        }
        fill_the_pool();
        insist(&shop.inventory, "order");
        until("the surplus is closed", || sessions.open() <= POOL + LONG_CLOSURES);
    });
}

#[test]
fn long_transactions_leave_no_idle_connections_behind_on_postgres() {
    long_closures_add_only_their_own_connections(Backend::Postgres);
}

#[test]
fn long_transactions_leave_no_idle_connections_behind_on_mysql() {
    long_closures_add_only_their_own_connections(Backend::Mysql);
}
