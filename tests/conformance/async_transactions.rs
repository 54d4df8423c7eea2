//! Requests, reads and the feed on `diesel-async` connections. The including file names `AsyncConn`.

use std::time::Duration;

use diesel::connection::SimpleConnection;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, bb8, deadpool};
use diesel_async::{AsyncConnection, SimpleAsyncConnection};
use stockroom::{
    BatchWriter, Error, InventoryRepository, Receipt, Result, SupportedAsyncConnection,
};

use crate::conformance::async_host::cancelled_at;
use crate::conformance::shop::{HOUR, Shop, refused, sold};
use crate::conformance::transactions::{orders, shop_with_orders};
use crate::support::Backend;
use crate::{AsyncConn, BACKEND, Conn};

async fn connect(shop: &Shop) -> AsyncConn {
    AsyncConn::establish(&shop.scratch.url).await.unwrap()
}

fn manager(shop: &Shop) -> AsyncDieselConnectionManager<AsyncConn> {
    AsyncDieselConnectionManager::new(&shop.scratch.url)
}

async fn sell(
    inventory: &InventoryRepository,
    conn: &mut impl SupportedAsyncConnection,
    order: usize,
) -> Result<Receipt> {
    conn.batch_execute(&format!("INSERT INTO orders VALUES ({order})")).await?;
    inventory.take([("A", 1)]).run_on_async(conn).await
}

#[tokio::test]
async fn an_order_row_and_its_stock_commit_together_or_not_at_all() {
    let shop = shop_with_orders(5);
    let pool = bb8::Pool::builder().build(manager(&shop)).await.unwrap();
    let mut pooled = pool.get().await.unwrap();
    let abandoned = pooled.transaction(async |conn| {
        sell(&shop, conn, 1).await?;
        shop.take([("A", 5)]).run_on_async(conn).await
    });
    assert!(!sold(abandoned.await));
    assert_eq!((orders(&shop), shop.stock("A")), (0, 5));
    pooled.transaction(async |conn| sell(&shop, conn, 1).await).await.unwrap();
    assert_eq!((orders(&shop), shop.stock("A")), (1, 4));
}

#[tokio::test]
async fn requests_and_reads_in_one_transaction_see_each_other() {
    let shop = Shop::new();
    let mut conn = connect(&shop).await;
    let outcome = conn.transaction(async |conn| {
        shop.create("A", 3).run_on_async(conn).await?;
        shop.reserve([("A", 2)], HOUR).key("cart").run_on_async(conn).await?;
        assert!(!sold(shop.take([("A", 2)]).run_on_async(conn).await));
        assert!(shop.reserve([("A", 2)], HOUR).key("cart").run_on_async(conn).await?.replayed);
        assert_eq!(shop.read().item("A").run_on_async(conn).await?.unwrap().available, 1);
        assert!(shop.read().item("A").await?.is_none());
        shop.confirm("cart").run_on_async(conn).await?;
        shop.take_back("cart", [("A", 1)]).run_on_async(conn).await
    });
    assert_eq!(outcome.await.unwrap().lines[0].stock, 2);
    assert_eq!(shop.counters("A"), [2, 0, 2]);
}

/// A buyer that blocked the one thread while it waited for the row would stop the row's holder.
#[tokio::test]
async fn tasks_on_one_thread_sell_each_unit_with_its_order_row() {
    let shop = shop_with_orders(20);
    let pool = deadpool::Pool::builder(manager(&shop)).max_size(8).build().unwrap();
    let mut buyers = tokio::task::JoinSet::new();
    for order in 0..32 {
        let (inventory, pool) = (shop.clone(), pool.clone());
        buyers.spawn(async move {
            let mut conn = pool.get().await.unwrap();
            sold(conn.transaction(async |conn| sell(&inventory, conn, order).await).await)
        });
    }
    assert_eq!(buyers.join_all().await.iter().filter(|sold| **sold).count(), 20);
    assert_eq!((orders(&shop), shop.stock("A")), (20, 0));
}

#[tokio::test]
async fn a_cancelled_request_fails_its_transaction_and_the_pool_recovers() {
    let shop = shop_with_orders(5);
    let pool = deadpool::Pool::builder(manager(&shop)).max_size(1).build().unwrap();
    let mut cancelled = 0;
    loop {
        let mut conn = pool.get().await.unwrap();
        let work = conn.transaction(async |conn| {
            conn.batch_execute("INSERT INTO orders VALUES (1)").await?;
            let request = shop.take([("A", 1)]).run_on_async(conn);
            cancelled_at(cancelled + 1, request).await.transpose()
        });
        match work.await {
            Ok(receipt) => break assert!(receipt.is_some()),
            Err(_) => assert_eq!((orders(&shop), shop.stock("A")), (0, 5)),
        }
        cancelled += 1;
    }
    assert!(cancelled >= 3);
    assert_eq!((orders(&shop), shop.stock("A")), (1, 4));
}

#[tokio::test]
async fn a_cancelled_request_outside_a_transaction_is_whole_or_absent() {
    let shop = Shop::with(&[("A", 500), ("B", 500)]);
    let pool = deadpool::Pool::builder(manager(&shop)).max_size(1).build().unwrap();
    for last in 1.. {
        let order = || shop.reserve([("A", 1), ("B", 1)], HOUR).key(format!("order-{last}"));
        let outcome =
            cancelled_at(last, order().run_on_async(&mut pool.get().await.unwrap())).await;
        order().run_on_async(&mut pool.get().await.unwrap()).await.unwrap();
        assert_eq!([shop.counters("A")[1], shop.counters("B")[1]], [last as i64; 2]);
        if outcome.is_some() {
            break;
        }
    }
}

#[tokio::test]
async fn a_request_joins_a_transaction_that_was_begun_with_sql() {
    let shop = shop_with_orders(5);
    let mut conn = connect(&shop).await;
    for (end, sales) in [("ROLLBACK", 0), ("COMMIT", 1)] {
        conn.batch_execute("BEGIN").await.unwrap();
        sell(&shop, &mut conn, 1).await.unwrap();
        conn.batch_execute(end).await.unwrap();
        assert_eq!((orders(&shop), shop.stock("A")), (sales, 5 - sales));
    }
}

#[tokio::test]
async fn a_request_works_in_a_test_transaction() {
    let shop = shop_with_orders(5);
    let mut conn = connect(&shop).await;
    conn.begin_test_transaction().await.unwrap();
    assert_eq!(sell(&shop, &mut conn, 1).await.unwrap().lines[0].stock, 4);
    assert_eq!((orders(&shop), shop.stock("A")), (0, 5));
    conn.batch_execute("ROLLBACK").await.unwrap();
}

#[tokio::test]
async fn a_request_after_a_swallowed_error_commits_nothing_that_was_lost() {
    let shop = shop_with_orders(5);
    let mut conn = connect(&shop).await;
    let outcome = conn.transaction(async |conn| {
        assert!(conn.batch_execute("INSERT INTO orders VALUES (1), (1)").await.is_err());
        shop.take([("A", 1)]).run_on_async(conn).await
    });
    match BACKEND {
        Backend::Postgres => refused!(outcome.await, Error::Database { .. }),
        _ => assert!(sold(outcome.await)),
    }
}

#[tokio::test]
async fn a_wait_for_a_row_ends_at_the_deadline_and_the_transaction_goes_on() {
    let shop = shop_with_orders(5);
    let mut holder = shop.connection();
    holder.batch_execute("BEGIN").unwrap();
    shop.take([("A", 1)]).run_on(&mut holder).unwrap();
    let mut conn = connect(&shop).await;
    let outcome = conn.transaction(async |conn| {
        conn.batch_execute("INSERT INTO orders VALUES (1)").await?;
        let request = shop.take([("A", 1)]).deadline(Duration::from_millis(100));
        Ok::<_, Error>(request.run_on_async(conn).await)
    });
    refused!(outcome.await.unwrap(), Error::TimedOut { .. });
    holder.batch_execute("ROLLBACK").unwrap();
    assert_eq!((orders(&shop), shop.stock("A")), (1, 5));
}

#[tokio::test]
async fn a_writers_value_is_refused_and_not_lost() {
    let shop = shop_with_orders(5);
    let writer =
        BatchWriter::new(|_: &mut Conn, _: &[(&Receipt, &())]| Ok::<_, diesel::result::Error>(()));
    let request = shop.take([("A", 1)]).with(&writer, ());
    refused!(
        request.run_on_async(&mut connect(&shop).await).await,
        Error::ConnectionMismatch { .. }
    );
    assert_eq!(shop.stock("A"), 5);
}

#[tokio::test]
async fn a_consumer_acknowledges_with_its_own_rows() {
    let shop = shop_with_orders(5);
    let (feed, mut conn) = (shop.feed("mailer"), connect(&shop).await);
    for commits in [false, true] {
        let work = conn.transaction(async |conn| {
            let batch = feed.next(10).run_on_async(conn).await?;
            assert_eq!(batch.events.len(), 1);
            conn.batch_execute("INSERT INTO orders VALUES (1)").await?;
            feed.acknowledge(&batch).run_on_async(conn).await?;
            if commits {
                Ok(())
            } else {
                Err(Error::from(diesel::result::Error::RollbackTransaction))
            }
        });
        assert_eq!(work.await.is_ok(), commits);
    }
    assert!(feed.next(10).run_on_async(&mut conn).await.unwrap().events.is_empty());
    assert_eq!(orders(&shop), 1);
}

#[tokio::test]
async fn a_cancelled_request_frees_its_rows_and_fails_a_commit_in_sql() {
    let shop = shop_with_orders(500);
    for last in 1.. {
        let mut conn = connect(&shop).await;
        conn.batch_execute("BEGIN").await.unwrap();
        conn.batch_execute("INSERT INTO orders VALUES (1)").await.unwrap();
        let outcome = cancelled_at(last, shop.take([("A", 1)]).run_on_async(&mut conn)).await;
        if outcome.is_some() {
            return conn.batch_execute("COMMIT").await.unwrap();
        }
        shop.take([("A", 1)]).await.unwrap();
        // MySQL's driver may show an earlier statement's answer, so only the tables tell.
        let committed = conn.batch_execute("COMMIT").await;
        assert!(committed.is_err() || BACKEND != Backend::Postgres);
        assert_eq!((orders(&shop), shop.stock("A")), (0, 500 - last as i64));
    }
}

#[tokio::test]
async fn a_cancelled_read_gives_no_later_statement_its_answer() {
    let shop = Shop::with(&[("A", 1), ("B", 2)]);
    for last in 1.. {
        let mut conn = connect(&shop).await;
        let outcome = cancelled_at(last, shop.read().item("A").run_on_async(&mut conn)).await;
        match shop.read().item("B").run_on_async(&mut conn).await {
            Ok(item) => assert_eq!(item.unwrap().stock, 2),
            Err(_) => assert!(outcome.is_none() && BACKEND != Backend::Postgres),
        }
        if outcome.is_some() {
            break;
        }
    }
}
