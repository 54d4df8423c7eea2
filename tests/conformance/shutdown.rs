//! Requests whose futures nobody waits for.

use std::time::Duration;

use futures_lite::future::block_on;
use stockroom::{Error, InventoryRepository};

use super::shop::{Shop, refused};
use crate::support::without_hanging;

/// Drops 800 futures, and counts the sales as soon as `stop` has returned.
fn sales_after(stop: impl FnOnce(InventoryRepository)) -> i64 {
    let shop = Shop::with(&[("A", 800)]);
    let mut sql = shop.sql();
    let builder = InventoryRepository::builder().round_size(20).deadline(Duration::from_secs(120));
    let inventory = builder.connect(&shop.scratch.url).unwrap();
    for _ in 0..800 {
        drop(inventory.take([("A", 1)]).into_future());
    }
    stop(inventory);
    800 - sql.number("SELECT stock AS n FROM stockroom_items")
}

#[test]
fn the_last_handle_waits_for_the_queued_requests() {
    assert_eq!(sales_after(drop), 800);
}

#[test]
fn closing_waits_although_another_handle_lives_on() {
    let mut others = Vec::new();
    let mut keep = |inventory: InventoryRepository| {
        others.push(inventory.clone());
        inventory
    };
    assert_eq!(sales_after(|inventory| keep(inventory).close().run()), 800);
    assert_eq!(sales_after(|inventory| block_on(keep(inventory).close().into_future())), 800);
}

#[test]
fn the_last_handle_waits_no_longer_than_the_deadline() {
    let shop = Shop::with(&[("A", 5)]);
    let builder = InventoryRepository::builder().deadline(Duration::from_millis(200));
    let inventory = builder.connect(&shop.scratch.url).unwrap();
    let mut holder = shop.sql();
    holder.run("BEGIN; UPDATE stockroom_items SET stock = 4");
    let response = inventory.take([("A", 1)]).into_future();
    without_hanging(move || drop(inventory));
    refused!(block_on(response), Error::TimedOut { .. });
    holder.run("ROLLBACK");
}

#[test]
fn a_cancelled_future_can_be_traced_by_its_key() {
    let shop = Shop::with(&[("A", 5)]);
    let response = shop.take([("A", 1)]).into_future();
    let key = response.key().to_owned();
    drop(response);
    super::shop::eventually(|| shop.stock("A") == 4);
    assert_eq!(shop.order(&key).unwrap().len(), 1);
    assert!(shop.take([("A", 1)]).key(&key).run().unwrap().replayed);

    for units in [1, 0] {
        let key = format!("order of {units}");
        assert_eq!(shop.take([("A", units)]).key(&key).into_future().key(), key);
    }
}
