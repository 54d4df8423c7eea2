//! What each kind of call costs one caller in each way of finishing it, small and large.
//! Run it with `scripts/bench`. The ways on a connection include its transaction's begin and commit.

mod common;

use std::time::{Duration, Instant};

use diesel::{Connection, MariadbConnection, PgConnection};
use diesel_async::{AsyncMariadbConnection, AsyncPgConnection};
use stockroom::{
    Count, InventoryRepository, ItemKey, Request, SupportedAsyncConnection, SupportedConnection,
};

use common::support::Backend;
use common::{median, open};

const HOUR: Duration = Duration::from_secs(3600);
const WAYS: [&str; 4] = ["run", "await", "run_on", "run_on_async"];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    compare::<PgConnection, AsyncPgConnection>(Backend::Postgres).await;
    compare::<MariadbConnection, AsyncMariadbConnection>(Backend::Mariadb).await;
}

async fn compare<C: Connection + SupportedConnection, A: SupportedAsyncConnection>(
    backend: Backend,
) {
    let (root, scratch) = open(backend);
    let (mut conn, mut async_conn) =
        (C::establish(&scratch.url).unwrap(), A::establish(&scratch.url).await.unwrap());
    println!("\n| {backend:?}, ms | Lines | {} |\n|---|--:|--:|--:|--:|--:|", WAYS.join(" | "));
    for (size, turns) in [(1, 200), (1000, 7)] {
        let shop = root.tenant(size.to_string());
        let skus = Vec::from_iter((0..size).map(|number| format!("sku-{number}")));
        let places =
            || skus.iter().flat_map(|sku| [None, Some("paris")].map(|at| ItemKey::at(sku, at)));
        shop.create_many(places().map(|item| (item, 1_000_000))).run().unwrap();
        shop.define_kit("kit", skus.iter().take(100).map(|sku| (sku, 1))).run().unwrap();
        let lines = || skus.iter().map(|sku| (sku, 1));

        // Requests and reads have the same ways, and no trait in common.
        macro_rules! row {
            ($name:literal, $call:expr) => {
                let mut times = WAYS.map(|_| Vec::new());
                for way in (0..turns * WAYS.len()).map(|turn| turn / turns) {
                    let (call, start) = ($call, Instant::now());
                    let _answer = match way {
                        0 => call.run(),
                        1 => call.await,
                        2 => conn.transaction(|conn| call.run_on(conn)),
                        _ => {
                            async_conn
                                .transaction(async move |conn| call.run_on_async(conn).await)
                                .await
                        }
                    }
                    .unwrap();
                    times[way].push(start.elapsed().as_secs_f64() * 1e3);
                }
                println!(
                    "| {} | {size} | {} |",
                    $name,
                    times.map(|it| format!("{:.2}", median(it))).join(" | ")
                );
            };
        }
        row!("take", shop.take(lines()));
        row!("with a limit", shop.take(lines()).limit("ann", i64::from(i32::MAX)));
        row!("from two locations", shop.take(lines()).sourced_from(["berlin", "paris"]));
        row!("a kit, of up to 100", shop.take([("kit", 1)]));
        row!("any one of them", shop.take_any(1, &skus));
        row!("reserve", shop.reserve(lines(), HOUR));
        row!("allocate", shop.allocate(shop.reserve(lines(), HOUR).run().unwrap().key));
        row!("count at a time", count(&shop, &skus));
        row!("read the items", shop.read().items(&skus));
        row!("read their availability", shop.read().availability(&skus));
        let start = shop.read().feed_start().run().unwrap();
        row!("read as many events", shop.events_after(start, size));
    }
}

/// A count that differs.
fn count(shop: &InventoryRepository, skus: &[String]) -> Request<stockroom::StocktakeReport> {
    let (now, units) = (shop.read().now().run().unwrap(), fastrand::i64(1_000_000..2_000_000));
    shop.stocktake_many(skus.iter().map(|sku| Count::at_time(sku, units, now)))
}
