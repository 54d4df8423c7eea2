//! A host's row that waits for a lock. SQLite has no locks on rows.

use std::time::Duration;

use futures_lite::future::block_on;
use stockroom::{Error, InventoryRepository};

use crate::conformance::batch_writers::{Sale, assert_only_these_fail};
use crate::conformance::shop::refused;
use crate::support::Sql;
use crate::support::obstacles::despite;

/// An open transaction that has inserted order 3.
fn rival(sale: &Sale) -> Sql {
    let mut sql = sale.shop.sql();
    sql.run("BEGIN; INSERT INTO orders VALUES (3)");
    sql
}

#[test]
fn a_row_that_waits_for_a_lock_delays_no_other_and_is_written_when_it_is_free() {
    let sale = Sale::new();
    let rival = rival(&sale);
    let mut responses = sale.queue((1..=5).map(|id| sale.order(id)));
    let waiter = responses.remove(2);
    despite(rival, || {
        assert_only_these_fail(&Vec::from_iter(responses.into_iter().map(block_on)), &[], "");
        sale.order(6).run().unwrap();
    });
    assert!(!block_on(waiter).unwrap().replayed);
    sale.assert_sold(1..=6);
}

#[test]
fn a_row_that_waits_for_its_duplicate_is_no_repeated_key() {
    let sale = Sale::new();
    let mut rival = rival(&sale);
    let mut responses = sale.queue([3, 4].map(|id| sale.order(id)));
    block_on(responses.pop().unwrap()).unwrap();
    rival.run("COMMIT");
    assert_only_these_fail(&[block_on(responses.remove(0))], &[(0, "3")], "duplicate");
    rival.run("DELETE FROM orders WHERE id = 3");
    sale.assert_sold([4]);
}

#[test]
fn a_row_whose_lock_is_never_freed_times_out_and_takes_no_stock() {
    let sale = Sale::new();
    let builder = InventoryRepository::builder().deadline(Duration::from_millis(500));
    let hasty = builder.connect(&sale.shop.scratch.url).unwrap();
    despite(rival(&sale), || {
        let order = || hasty.take([("A", 1)]).with(&sale.orders, 3);
        refused!(order().run(), Error::TimedOut { .. });
        refused!(order().run_on(&mut sale.shop.connection()), Error::TimedOut { .. });
    });
    drop(hasty);
    sale.assert_sold([]);
}
