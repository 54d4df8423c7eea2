//! No caller stalls another, where several can write at once.

use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use stockroom::{Builder, Count, Error, InventoryRepository, Receipt, Request, Result};

use crate::conformance::shop::{HOUR, Shop, race, refused};
use crate::locks::Open;
use crate::support::Backend;
use crate::support::obstacles::{Gate, LONG, despite, until, until_waiting};
use crate::{BACKEND, Conn};

fn patient() -> Builder {
    InventoryRepository::builder().deadline(LONG)
}

/// A shop whose item `free` has nothing to do with any obstacle.
fn shop(builder: Builder) -> Shop {
    let shop = Shop::built(builder);
    shop.create_many([("free", 1000), ("hot", 1000)]).run().unwrap();
    shop
}

fn buy_free_items(inventory: &InventoryRepository) {
    for _ in 0..10 {
        inventory.take([("free", 1)]).run().unwrap();
        let cart = inventory.reserve([("free", 1)], HOUR).run().unwrap();
        inventory.confirm(cart.key).run().unwrap();
    }
}

fn catalogue(part: usize) -> impl Iterator<Item = (String, i64)> {
    (0..200).map(move |number| (format!("bulk-{part}-{number}"), 5))
}

#[test]
fn orders_go_on_during_a_large_create() {
    let shop = shop(patient());
    let mut gate = Gate::new(&shop.scratch, "stockroom_items", "NEW.sku = 'bulk-0-0'");
    let import = shop.tenant("importer").create_many(catalogue(0)).into_future();
    gate.until_reached(1);
    despite(gate, || buy_free_items(&shop));
    assert_eq!(block_on(import).unwrap().lines.len(), 200);
}

/// There are enough counts to give each connection one, and they are the buyer's own tenant's.
#[test]
fn orders_go_on_during_large_counts() {
    let shop = shop(patient().connections(4).round_size(1));
    let prepare = |part| {
        shop.create_many(catalogue(part)).run().unwrap();
        let items = shop.items(catalogue(part).map(|(sku, _)| sku)).unwrap().into_iter().flatten();
        let counts = catalogue(part).zip(items);
        shop.stocktake_many(counts.map(|((sku, _), item)| Count::exact(sku, 7, item.revision)))
    };
    let counts: Vec<_> = (0..4).map(prepare).collect();
    let mut gate = Gate::new(&shop.scratch, "stockroom_ledger", "NEW.reason = 'count'");
    let counts: Vec<_> =
        counts.into_iter().map(|count| count.reason("count").into_future()).collect();
    gate.until_reached(1);
    despite(gate, || buy_free_items(&shop));
    assert!(counts.into_iter().all(|count| block_on(count).unwrap().counted.len() == 200));
}

#[test]
fn closures_that_queue_for_one_row_leave_the_pool_to_others() {
    let shop = shop(patient());
    let (latch, runs, sales) = (RwLock::new(()), AtomicUsize::new(0), AtomicUsize::new(0));
    let sell = |conn: &mut Conn| {
        runs.fetch_add(1, SeqCst);
        shop.take([("hot", 1)]).run_on(conn)?;
        sales.fetch_add(1, SeqCst);
        drop(latch.read());
        Ok::<_, Error>(())
    };
    thread::scope(|scope| {
        let closed = latch.write().unwrap();
        for _ in 0..32 {
            scope.spawn(|| shop.transaction(sell).run().unwrap());
        }
        until("one has the row", || sales.load(SeqCst) == 1);
        until("there is one for each connection", || runs.load(SeqCst) >= 10);
        despite(closed, || {
            buy_free_items(&shop);
            assert_eq!(shop.stock("hot"), 1000);
            let other = |conn: &mut Conn| shop.take([("free", 1)]).run_on(conn);
            shop.transaction(other).run().unwrap();
        });
    });
    assert_eq!(shop.stock("hot"), 968);
}

/// Each row's queue is longer than the pool, so closures are run again for their turns.
#[test]
fn closures_that_queue_for_two_rows_in_turn_all_finish() {
    let shop = shop(patient().connections(5));
    race(30, |_| {
        let work = |conn: &mut Conn| {
            shop.take([("hot", 1)]).run_on(conn)?;
            shop.take([("free", 1)]).run_on(conn)
        };
        (0..3).for_each(|_| drop(shop.transaction(work).run().unwrap()));
        let one_row = |conn: &mut Conn| shop.take([("free", 1)]).run_on(conn);
        shop.transaction(one_row).run().unwrap();
    });
    assert_eq!([shop.stock("hot"), shop.stock("free")], [910, 880]);
}

/// Runs `work` while closures keep every connection that they can get.
fn beside_long_closures(connections: u32, work: impl Fn(&Shop) + Sync) {
    let shop = shop(patient().connections(connections));
    let (latch, runs) = (RwLock::new(()), AtomicUsize::new(0));
    let linger = |_: &mut Conn| {
        runs.fetch_add(1, SeqCst);
        drop(latch.read());
        Ok::<_, Error>(())
    };
    thread::scope(|scope| {
        let closed = latch.write().unwrap();
        for _ in 0..2 * connections {
            scope.spawn(|| shop.transaction(linger).run().unwrap());
        }
        until("a closure runs", || runs.load(SeqCst) > 0);
        // The others get time to open connections.
        thread::sleep(Duration::from_millis(300));
        despite(closed, || work(&shop));
    });
}

#[test]
fn closures_leave_rounds_a_connection_in_a_pool_of_two() {
    beside_long_closures(2, |shop| buy_free_items(shop));
}

#[test]
fn closures_leave_reads_a_connection_in_a_pool_of_three() {
    beside_long_closures(3, |shop| {
        assert_eq!(shop.stock("free"), 1000);
        buy_free_items(shop);
    });
}

/// A buyer that ended its wait and began another would go to the back of the server's queue.
#[test]
fn a_buyer_keeps_its_place_among_host_transactions() {
    let shop = shop(patient());
    let mut first = Open::new(&shop);
    first.run(shop.take([("hot", 1)])).unwrap();
    let buyer = shop.take([("hot", 1)]).into_future();
    until_waiting(&shop.scratch, 1);
    let later = thread::scope(|scope| {
        let later = scope.spawn(|| shop.take([("hot", 1)]).run_on(&mut shop.connection()));
        until_waiting(&shop.scratch, 2);
        thread::sleep(Duration::from_millis(3500));
        drop(first);
        later.join().unwrap()
    });
    let left = [block_on(buyer), later].map(|sale| sale.unwrap().lines[0].stock);
    assert_eq!(left, [999, 998]);
}

/// Another tenant writes rows on all sides of whatever `ask` looked for in an old snapshot.
fn beside_an_open_snapshot(ask: impl FnOnce(&Shop, &mut Open)) {
    let shop = shop(patient());
    let other = shop.tenant("other");
    other.create("free", 1000).run().unwrap();
    shop.reserve([("hot", 1)], HOUR).key("held").run().unwrap();
    let mut open = Open::snapshot(&shop);
    ask(&shop, &mut open);
    despite(open, || {
        for name in ["a", "m", "z"] {
            other.create(name, 5).key(format!("{name}-create")).run().unwrap();
            other.reserve([(name, 1), ("free", 1)], HOUR).key(name).run().unwrap();
            other.confirm(name).key(format!("{name}-confirm")).run().unwrap();
            other.take_back(name, [(name, 1), ("free", 1)]).run().unwrap();
        }
        // And its own tenant, on another item.
        shop.create("unknown-too", 1).run().unwrap();
        buy_free_items(&shop);
    });
}

#[test]
fn an_open_transaction_that_missed_an_item_blocks_nobody() {
    beside_an_open_snapshot(|shop, open| {
        refused!(open.run(shop.take([("unknown", 1)])), Error::NotFound { .. });
    });
}

#[test]
fn an_open_transaction_that_missed_a_hold_blocks_nobody() {
    beside_an_open_snapshot(|shop, open| {
        refused!(open.run(shop.confirm("unknown")), Error::NotFound { .. });
    });
}

/// The item has changed since the snapshot, so its keys, holds and returns may have too.
fn ask_after_a_change(shop: &Shop, open: &mut Open, request: Request) -> Option<Result<Receipt>> {
    shop.take([("hot", 1)]).key("sale").run().unwrap();
    let outcome = open.run(request);
    if BACKEND == Backend::Postgres {
        refused!(outcome, Error::RestartTransaction { .. });
        return None;
    }
    Some(outcome)
}

#[test]
fn an_open_transaction_that_was_refused_stock_blocks_nobody() {
    beside_an_open_snapshot(|shop, open| {
        if let Some(outcome) = ask_after_a_change(shop, open, shop.take([("hot", 999)]).key("k")) {
            refused!(outcome, Error::InsufficientStock { .. });
        }
    });
}

#[test]
fn an_open_transaction_that_was_refused_a_return_blocks_nobody() {
    beside_an_open_snapshot(|shop, open| {
        if let Some(outcome) = ask_after_a_change(shop, open, shop.take_back("sale", [("hot", 2)]))
        {
            refused!(outcome, Error::ExceedsOrder { .. });
        }
    });
}

/// Most of each table is the purged tenant's, which tempts the server to scan it.
#[test]
fn a_purge_goes_on_beside_another_tenants_open_order() {
    let shop = shop(patient());
    let (leaving, staying) = (shop.tenant("leaving"), shop.tenant("staying"));
    let lines = |units| catalogue(0).take(64).map(move |(sku, _)| (sku, units));
    leaving.create_many(lines(5)).run().unwrap();
    leaving.reserve(lines(2), HOUR).key("cart").run().unwrap();
    leaving.confirm("cart").run().unwrap();
    leaving.take_back("cart", lines(1)).run().unwrap();
    staying.create("A", 5).run().unwrap();

    let mut open = Open::new(&shop);
    open.run(staying.reserve([("A", 2)], HOUR).key("cart")).unwrap();
    open.run(staying.confirm("cart")).unwrap();
    open.run(staying.take_back("cart", [("A", 1)])).unwrap();
    assert_eq!(despite(open, || shop.purge_tenant("leaving").unwrap()), 64);
    assert_eq!(staying.item("A").unwrap().unwrap().stock, 5);
}

#[test]
fn a_slow_round_is_not_sent_again() {
    let shop = shop(patient());
    let mut gate = Gate::new(&shop.scratch, "stockroom_ledger", "NEW.request_key = 'slow'");
    if BACKEND == Backend::Postgres {
        // A second write would wait for the item's row, and never bring an entry to the gate.
        shop.sql().run(
            "CREATE FUNCTION arrive() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 PERFORM nextval('arrivals');
                 RETURN NULL;
             END $$;
             CREATE TRIGGER arrive BEFORE INSERT ON stockroom_ledger EXECUTE FUNCTION arrive()",
        );
    }
    let once = if BACKEND == Backend::Postgres { 2 } else { 1 };
    let mut slow = shop.take([("hot", 1)]).key("slow").into_future();
    gate.until_reached(once);
    // Long enough for the round to be taken for a lost one.
    thread::sleep(Duration::from_secs(5));
    assert!(block_on(poll_once(&mut slow)).is_none());
    assert_eq!(gate.arrivals() - once, 0, "further writes");
    drop(gate);
    assert!(!block_on(slow).unwrap().replayed);
    assert_eq!(shop.stock("hot"), 999);
}
