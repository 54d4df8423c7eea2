//! Sells a concert: 2,000 seats in blocks of four, a standing quota that adults and children
//! share, and a VIP bundle. Nobody gets more than six, and each sale has its order row.
//!
//! ```sh
//! cargo run --release --example arena
//! DATABASE_URL=postgres://localhost/shop cargo run --release --example arena --features postgres
//! ```
//!
//! It works in the table `arena_orders` and under a tenant of its own, and removes them again.

use std::collections::HashSet;
use std::time::Instant;

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use futures_lite::future::block_on;
use stockroom::{BatchWriter, Choice, Error, InventoryRepository, Receipt, Request};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

mod schema {
    diesel::table!(arena_orders { id -> Text, buyer -> Text, places -> Text });
}
use schema::arena_orders;

const BUYERS: usize = 500;
const MOST: i64 = 6;

/// Fifty rows of ten blocks, best first.
fn blocks() -> impl Iterator<Item = [(String, i64); 4]> {
    (0..500).map(|block| {
        [1, 2, 3, 4]
            .map(|seat| (format!("row-{:02}-seat-{:02}", block / 10 + 1, block % 10 * 4 + seat), 1))
    })
}

/// Runs the show with order rows on connections of this type.
macro_rules! show {
    ($connection:ty, $url:expr) => {{
        let mut conn = <$connection>::establish($url)?;
        conn.batch_execute(
            "CREATE TABLE arena_orders (id varchar(64) PRIMARY KEY, buyer text, places text)",
        )?;
        let orders = BatchWriter::new(|conn: &mut $connection, batch: &[(&Receipt, &String)]| {
            use arena_orders::{buyer, id, places};
            let rows = batch.iter().map(|(receipt, name)| {
                let skus: Vec<_> = receipt.lines.iter().map(|line| line.item.sku()).collect();
                (id.eq(&receipt.key), buyer.eq(*name), places.eq(skus.join(" ")))
            });
            diesel::insert_into(arena_orders::table).values(Vec::from_iter(rows)).execute(conn)
        });
        let sales = show($url, &orders);
        let rows: i64 = arena_orders::table.count().get_result(&mut conn)?;
        conn.batch_execute("DROP TABLE arena_orders")?;
        (sales?, rows)
    }};
}

fn main() -> Result {
    let folder = tempfile::tempdir()?;
    let embedded = || folder.path().join("arena.db").display().to_string();
    let url = &std::env::var("DATABASE_URL").unwrap_or_else(|_| embedded());
    let (sales, rows) = match url.split_once("://").unwrap_or_default().0 {
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => show!(PgConnection, url),
        #[cfg(feature = "mysql")]
        "mysql" => show!(MysqlConnection, url),
        _ => show!(SqliteConnection, url),
    };
    println!("{sales} sales, {rows} order rows");
    assert_eq!(sales as i64, rows);
    Ok(())
}

/// Gives the number of sales.
fn show(url: &str, orders: &BatchWriter<String>) -> Result<usize> {
    let instances = [InventoryRepository::connect(url)?, InventoryRepository::connect(url)?];
    instances[0].migrate()?;
    let mut sales = 0;
    for count in [1, 2] {
        let tenant = format!("arena-example-{}", uuid::Uuid::now_v7());
        let shops: Vec<_> = instances[..count].iter().map(|it| it.tenant(&tenant)).collect();
        println!("From {count} instance(s):");
        let sold = sell(&shops, orders);
        instances[0].purge_tenant(&tenant)?;
        sales += sold?;
    }
    Ok(sales)
}

fn sell(shops: &[InventoryRepository], orders: &BatchWriter<String>) -> Result<usize> {
    let arena = &shops[0];
    arena.create_many(blocks().flatten()).run()?;
    arena.create_many([("standing", 700), ("parking", 50)]).run()?;
    arena.define_kit("adult", [("standing", 1)]).run()?;
    arena.define_kit("child", [("standing", 1)]).run()?;
    arena.define_kit("vip", [("standing", 1), ("parking", 1)]).run()?;

    // Every buyer places the same order at once.
    let rush = |what: &str, order: &dyn Fn(&InventoryRepository) -> Request| {
        let started = Instant::now();
        let place = |buyer: usize| {
            let name = format!("buyer-{buyer}");
            order(&shops[buyer % shops.len()]).limit(&name, MOST).with(orders, name).into_future()
        };
        let (mut receipts, mut sold_out, mut at_limit) = (Vec::new(), 0, 0);
        for response in Vec::from_iter((0..BUYERS).map(place)) {
            match block_on(response) {
                Ok(receipt) => receipts.push(receipt),
                Err(Error::InsufficientStock { .. }) => sold_out += 1,
                Err(Error::LimitReached { .. }) => at_limit += 1,
                Err(error) => return Err(error),
            }
        }
        let (served, took) = (receipts.len(), started.elapsed());
        println!(
            "  {what:<22} {served:>3} served, {sold_out:>3} too late, {at_limit:>3} at their limit, in {took:.0?}"
        );
        Ok(receipts)
    };
    let best_block = Choice::first(blocks());
    let seated = rush("the best four seats", &|shop| shop.take_first(&best_block))?;
    let vips = rush("a VIP bundle", &|shop| shop.take([("vip", 1)]))?;
    let families = rush("an adult and a child", &|shop| shop.take([("adult", 1), ("child", 1)]))?;

    let seats: HashSet<_> = seated.iter().flat_map(|it| &it.lines).map(|line| &line.item).collect();
    assert_eq!([seats.len(), vips.len(), families.len()], [2000, 50, 325]);
    Ok(seated.len() + vips.len() + families.len())
}
