//! Requests inside the caller's transaction, and inside one that Stockroom owns.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::time::Duration;

use diesel::Connection;
use diesel::connection::SimpleConnection;
use futures_lite::future::{block_on, poll_once};
use stockroom::{Error, InventoryRepository};

use super::shop::{HOUR, Shop, race, refused, sold};
use crate::support::Backend;
use crate::{BACKEND, Conn};

pub fn shop_with_orders(stock: i64) -> Shop {
    let shop = Shop::with(&[("A", stock)]);
    shop.sql().run("CREATE TABLE orders (id integer PRIMARY KEY)");
    shop
}

pub fn orders(shop: &Shop) -> i64 {
    shop.sql().number("SELECT COUNT(*) AS n FROM orders")
}

fn sell(inventory: &InventoryRepository, conn: &mut Conn, order: usize) -> Result<i64, Error> {
    conn.batch_execute(&format!("INSERT INTO orders VALUES ({order})"))?;
    Ok(inventory.take([("A", 1)]).run_on(conn)?.lines[0].stock)
}

#[test]
fn an_order_row_and_its_stock_commit_together_or_not_at_all() {
    let shop = shop_with_orders(5);
    let mut pooled = shop.host_pool(1).get().unwrap();
    let abandoned = pooled.transaction(|conn| {
        sell(&shop, conn, 1)?;
        shop.take([("A", 5)]).run_on(conn)
    });
    assert!(!sold(abandoned));
    assert_eq!((orders(&shop), shop.stock("A")), (0, 5));
    pooled.transaction(|conn| sell(&shop, conn, 1)).unwrap();
    assert_eq!((orders(&shop), shop.stock("A")), (1, 4));
}

#[test]
fn requests_in_one_transaction_see_each_other() {
    let shop = Shop::new();
    let outcome = shop.connection().transaction(|conn| {
        shop.create("A", 3).run_on(conn)?;
        shop.reserve([("A", 2)], HOUR).key("cart").run_on(conn)?;
        assert!(!sold(shop.take([("A", 2)]).run_on(conn)));
        assert!(shop.reserve([("A", 2)], HOUR).key("cart").run_on(conn)?.replayed);
        shop.confirm("cart").run_on(conn)?;
        shop.take_back("cart", [("A", 1)]).run_on(conn)
    });
    assert_eq!(outcome.unwrap().lines[0].stock, 2);
    assert_eq!(shop.counters("A"), [2, 0, 2]);
}

#[test]
fn owned_transactions_sell_each_unit_with_its_order_row() {
    let shop = shop_with_orders(20);
    let sales =
        race(32, |buyer| sold(shop.transaction(|conn: &mut Conn| sell(&shop, conn, buyer)).run()));
    assert_eq!(sales.iter().filter(|sold| **sold).count(), 20);
    assert_eq!((orders(&shop), shop.stock("A")), (20, 0));
}

#[test]
fn an_owned_transaction_carries_the_callers_error() {
    #[derive(Debug, thiserror::Error)]
    enum Checkout {
        #[error("declined")]
        Declined,
        #[error(transparent)]
        Stock(#[from] Error),
    }
    let shop = shop_with_orders(5);
    let declined = shop.transaction(|conn: &mut Conn| {
        sell(&shop, conn, 1)?;
        Err::<(), _>(Checkout::Declined)
    });
    refused!(declined.run(), Checkout::Declined);
    assert_eq!((orders(&shop), shop.stock("A")), (0, 5));
}

#[test]
fn a_panic_in_a_transaction_leaves_nothing_behind() {
    let shop = shop_with_orders(5);
    let own = InventoryRepository::builder().connections(1).connect(&shop.scratch.url);
    let hosted = InventoryRepository::builder().pool(shop.host_pool(1));
    for inventory in [own.unwrap(), hosted.unwrap()] {
        let doomed = inventory.transaction(|conn: &mut Conn| -> Result<(), Error> {
            sell(&inventory, conn, 1)?;
            conn.transaction(|_| panic!("in the closure"))
        });
        assert!(catch_unwind(AssertUnwindSafe(|| doomed.run())).is_err());
        inventory.take([("A", 1)]).run().unwrap();
    }
    assert_eq!((orders(&shop), shop.stock("A")), (0, 3));
}

#[test]
fn a_swallowed_error_is_not_reported_as_a_commit() {
    let shop = shop_with_orders(5);
    let outcome = shop.transaction(|conn: &mut Conn| {
        let left = sell(&shop, conn, 1)?;
        assert!(conn.batch_execute("INSERT INTO orders VALUES (1)").is_err());
        Ok::<_, Error>(left)
    });
    // PostgreSQL has aborted the transaction, and the others only the statement.
    let committed = i64::from(outcome.run().is_ok());
    assert_eq!((orders(&shop), shop.stock("A")), (committed, 5 - committed));
}

#[test]
fn a_request_after_a_swallowed_error_does_not_rerun_the_closure() {
    let (shop, mut runs) = (shop_with_orders(5), 0);
    let outcome = shop.transaction(|conn: &mut Conn| {
        runs += 1;
        assert!(conn.batch_execute("INSERT INTO orders VALUES (1), (1)").is_err());
        shop.take([("A", 1)]).run_on(conn)
    });
    match BACKEND {
        Backend::Postgres => refused!(outcome.run(), Error::Database { .. }),
        _ => assert!(sold(outcome.run())),
    }
    assert_eq!(runs, 1);
}

#[test]
fn a_closure_that_commits_by_itself_is_not_told_that_nothing_was_written() {
    let shop = shop_with_orders(5);
    let outcome = shop.transaction(|conn: &mut Conn| {
        sell(&shop, conn, 1)?;
        Ok::<_, Error>(conn.batch_execute("COMMIT")?)
    });
    let outcome = outcome.run();
    assert!(matches!(outcome, Ok(()) | Err(Error::OutcomeUnknown { .. })), "{outcome:?}");
    assert_eq!(shop.stock("A"), 4);
}

#[test]
fn work_that_waits_for_a_thread_times_out() {
    let shop = Shop::new();
    let builder = InventoryRepository::builder().deadline(Duration::from_millis(500));
    let inventory = builder.pool(shop.host_pool(1)).unwrap();
    let (resume, paused) = std::sync::mpsc::channel::<()>();
    let mut first = pin!(inventory.offload(move |_| Ok(paused.recv())));
    assert!(block_on(poll_once(&mut first)).is_none());
    refused!(block_on(inventory.offload(|_| Ok(()))), Error::TimedOut { .. });
    drop(resume);
    assert!(block_on(first).is_ok());
}

#[tokio::test(flavor = "current_thread")]
async fn awaiting_never_blocks_the_executor() {
    let shop = shop_with_orders(5);
    let ((entered, inside), (resume, paused)) =
        (tokio::sync::oneshot::channel(), std::sync::mpsc::channel());
    let (inventory, mut entered) = ((*shop).clone(), Some(entered));
    let transaction = shop.transaction(move |conn: &mut Conn| {
        let left = sell(&inventory, conn, 1);
        entered.take().unwrap().send(()).unwrap();
        paused.recv().unwrap();
        left
    });
    let transaction = tokio::spawn(transaction.into_future());
    inside.await.unwrap();
    // This waits for the transaction's row, which only this executor can free.
    let order = tokio::spawn(shop.take([("A", 1)]).into_future());
    tokio::task::yield_now().await;
    assert_eq!(shop.offload(|shop| shop.item("A")).await.unwrap().unwrap().stock, 5);
    resume.send(()).unwrap();
    assert_eq!(transaction.await.unwrap().unwrap(), 4);
    assert_eq!(order.await.unwrap().unwrap().lines[0].stock, 3);
}
