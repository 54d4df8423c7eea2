//! A hold lasts as long as was asked, whatever the clock and its neighbours do.

use std::thread;
use std::time::Duration;

use futures_lite::future::block_on;
use stockroom::{Error, HoldState, InventoryRepository, Listing, Request};

use super::shop::{HOUR, Shop, refused};
use super::ways::{Way, in_every_way};
use crate::BACKEND;
use crate::support::Backend;

const HOUR_MS: i64 = 3_600_000;

/// The database's clock in milliseconds, rounded down.
fn now(shop: &Shop) -> i64 {
    shop.sql().number(match BACKEND {
        Backend::Postgres => "SELECT floor(extract(epoch FROM now()) * 1000)::bigint AS n",
        Backend::Sqlite => "SELECT CAST(round(unixepoch('subsec') * 1000) AS integer) AS n",
        _ => "SELECT CAST(FLOOR(UNIX_TIMESTAMP(NOW(6)) * 1000) AS SIGNED) AS n",
    })
}

fn expiry(inventory: &InventoryRepository, hold: &str) -> i64 {
    inventory.hold(hold).unwrap().unwrap().expires_at.timestamp_millis()
}

fn hours_later(column: &str, hours: u32) -> String {
    match BACKEND {
        Backend::Postgres => format!("{column} + interval '{hours} hours'"),
        Backend::Sqlite => format!("strftime('%Y-%m-%d %H:%M:%f', {column}, '+{hours} hours')"),
        _ => format!("{column} + INTERVAL {hours} HOUR"),
    }
}

/// Leaves the rows as they are once a clock that was a day ahead has lapsed a hold of an hour,
/// called "old", and has been put right.
fn lapse_in_the_future(shop: &Shop, inventory: &InventoryRepository, lines: &[(&str, i64)]) {
    inventory.reserve(lines.iter().copied(), HOUR).key("old").run().unwrap();
    shop.pass(HOUR);
    inventory.sweep(&Listing::first(10)).unwrap();
    let newest = shop.sql().number("SELECT MAX(id) AS n FROM stockroom_items");
    let oldest = newest + 1 - lines.len() as i64;
    shop.sql().run(&format!(
        "UPDATE stockroom_items SET lapsed_through = {} WHERE id >= {oldest};
         UPDATE stockroom_holds SET expires_at = {} WHERE item_id >= {oldest}",
        hours_later("lapsed_through", 24),
        hours_later("expires_at", 1),
    ));
}

#[track_caller]
fn assert_lapsed(inventory: &InventoryRepository, hold: &str) {
    assert_eq!(inventory.hold(hold).unwrap().unwrap().state, HoldState::Lapsed);
    refused!(inventory.confirm(hold).run(), Error::HoldClosed { state: HoldState::Lapsed, .. });
}

#[test]
fn after_the_clock_is_put_right_a_new_hold_lasts_its_duration() {
    in_every_way(&[("A", 2)], |shop, tenant, way| {
        lapse_in_the_future(shop, tenant, &[("A", 1)]);
        let before = now(shop);
        way.finish(shop, || tenant.reserve([("A", 1)], HOUR).key("new")).unwrap();
        let start = expiry(tenant, "new") - HOUR_MS;
        assert!((before..=now(shop)).contains(&start), "it starts {} ms late", start - before);
        assert_lapsed(tenant, "old");
        assert_eq!(tenant.item("A").unwrap().unwrap().available, 1);

        shop.pass(HOUR);
        assert_lapsed(tenant, "new");
        assert_eq!(tenant.item("A").unwrap().unwrap().available, 2);
    });
}

#[test]
fn a_lapsed_hold_does_not_return_while_its_items_are_put_right_one_by_one() {
    let shop = Shop::with(&[("A", 2), ("B", 2)]);
    lapse_in_the_future(&shop, &shop, &[("A", 1), ("B", 1)]);
    for sku in ["B", "A"] {
        shop.take([(sku, 1)]).run().unwrap();
        assert_lapsed(&shop, "old");
        assert_eq!(shop.counters(sku), [1, 0, 1]);
    }
    shop.reserve([("A", 1), ("B", 1)], HOUR).key("new").run().unwrap();
    shop.extend("new", HOUR * 2).run().unwrap();
    assert!(expiry(&shop, "new") <= now(&shop) + 2 * HOUR_MS);
    assert_eq!(shop.audit(&Listing::first(10)).unwrap().items, []);
}

/// Makes `request` wait for the rows, and gives the time at which they were still locked.
fn after_a_wait(shop: &Shop, way: Way, request: impl Fn() -> Request + Sync) -> i64 {
    let mut holder = shop.sql();
    holder.run(match BACKEND {
        Backend::Sqlite => "BEGIN IMMEDIATE",
        _ => "BEGIN; SELECT id FROM stockroom_items FOR UPDATE",
    });
    thread::scope(|scope| {
        scope.spawn(|| way.finish(shop, &request).unwrap());
        // A request that is slower to arrive does not wait, and passes.
        thread::sleep(Duration::from_millis(200));
        let locked = now(shop);
        holder.run("COMMIT");
        locked
    })
}

#[test]
fn a_holds_time_starts_once_it_has_its_rows() {
    in_every_way(&[("A", 1)], |shop, tenant, way| {
        let locked = after_a_wait(shop, way, || tenant.reserve([("A", 1)], HOUR).key("cart"));
        let lost = locked + HOUR_MS - expiry(tenant, "cart");
        assert!(lost <= 0, "the hold lost {lost} ms");

        let locked = after_a_wait(shop, way, || tenant.extend("cart", HOUR * 2));
        let lost = locked + 2 * HOUR_MS - expiry(tenant, "cart");
        assert!(lost <= 0, "the extension lost {lost} ms");
    });
}

#[test]
fn a_hold_on_an_item_of_the_same_round_is_extended() {
    let shop = Shop::with(&[("A", 100)]);
    let pool = shop.host_pool(1);
    let inventory = InventoryRepository::builder().pool(pool.clone()).unwrap();
    for name in ["B", "C", "D", "E", "F"] {
        shop.reserve([("A", 1)], HOUR).key(name).run().unwrap();
        let (before, only_connection) = (now(&shop), pool.get().unwrap());
        let queued = [
            // This one may leave alone, and the others then queue behind it.
            inventory.take([("A", 1)]),
            inventory.create(name, 1),
            inventory.resize(name, [(name, 1)]),
            inventory.extend(name, HOUR * 3),
        ]
        .map(Request::into_future);
        drop(only_connection);
        queued.into_iter().for_each(|call| drop(block_on(call).unwrap()));
        assert!(expiry(&shop, name) >= before + 3 * HOUR_MS, "hold {name} was not extended");
    }
}
