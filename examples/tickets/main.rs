//! Sells tickets with a lock, with the textbook retry loop and with Stockroom, and counts.
//!
//! ```sh
//! cargo run --release --example tickets
//! DATABASE_URL=postgres://localhost/shop cargo run --release --example tickets --features postgres
//! ```
//!
//! It works in the tables `demo_tickets` and `demo_orders` and under a tenant of its own, and
//! removes them again.

mod by_hand;
mod crowd;

use std::process::ExitCode;

use stockroom::{BatchWriter, Error, InventoryRepository, Receipt};

use by_hand::{Booth, Connection};
use crowd::{Crowd, Outcome};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const QUEUE: Crowd = Crowd { tickets: 100, buyers: 100, threads: 100 };
const FLASH_SALE: Crowd = Crowd { tickets: 5000, buyers: 6400, threads: 128 };

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode> {
    let folder = tempfile::tempdir()?;
    let embedded = || folder.path().join("tickets.db").display().to_string();
    let url = std::env::var("DATABASE_URL").unwrap_or_else(|_| embedded());
    // The booth and the batch writer use one type of connection for both servers.
    let url = url.replacen("mariadb://", "mysql://", 1);
    let inventory = InventoryRepository::connect(&url)?;
    inventory.migrate()?;

    let tenant = format!("tickets-example-{}", uuid::Uuid::now_v7());
    let shop = inventory.tenant(&tenant);
    let right = match url.split_once("://").unwrap_or(("sqlite", &url)) {
        #[cfg(feature = "postgres")]
        ("postgres" | "postgresql", _) => show(&shop, &Booth::<diesel::PgConnection>::open(&url)?),
        #[cfg(feature = "mysql")]
        ("mysql", _) => show(&shop, &Booth::<diesel::MysqlConnection>::open(&url)?),
        (_, path) => show(&shop, &Booth::<diesel::SqliteConnection>::open(path)?),
    };
    inventory.purge_tenant(&tenant)?;
    Ok(if right? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Says whether all of Stockroom's counts and order rows were right.
fn show<C: Connection>(shop: &InventoryRepository, booth: &Booth<C>) -> Result<bool> {
    println!("{} buyers, {} tickets", QUEUE.buyers, QUEUE.tickets);
    booth.sell(QUEUE, |_| booth.unlock_before_commit())?.print("lock released before the commit");
    booth.sell(QUEUE, |_| booth.lock_around_commit())?.print("lock around the commit");
    let either = |buyer| {
        if buyer % 2 == 0 { booth.lock_around_commit() } else { booth.no_lock() }
    };
    booth.sell(QUEUE, either)?.print("the same, and an entry point without it");

    let take = |sku| shop.take([(sku, 1)]);
    let alone = sell(shop, "alone", QUEUE, |_| take("alone").run())?;
    alone.print("Stockroom");
    // The second entry point shares no lock, queue or connection with the first.
    let mixed = sell(shop, "mixed", QUEUE, |buyer| match buyer % 2 {
        0 => take("mixed").run(),
        _ => booth.with_connection(|conn| take("mixed").run_on(conn)),
    })?;
    mixed.print("Stockroom, and a second entry point");

    let Crowd { buyers, tickets, threads } = FLASH_SALE;
    println!(
        "\nA flash sale with order rows: {buyers} buyers, {threads} at a time, {tickets} tickets"
    );
    booth
        .sell(FLASH_SALE, |buyer| booth.textbook_loop(buyer))?
        .print_with_speed("textbook retry loop");
    let orders = BatchWriter::new(|conn: &mut C, batch: &[(&Receipt, &usize)]| {
        let rows: Vec<_> = batch.iter().map(|(_, buyer)| format!("({buyer})")).collect();
        conn.write(format!("INSERT INTO demo_orders VALUES {}", rows.join(", ")))
    });
    let buy = |buyer| take("flash").key(format!("order-{buyer}")).with(&orders, buyer).run();
    let flash = booth.with_tables(FLASH_SALE, || sell(shop, "flash", FLASH_SALE, buy))?;
    flash.print_with_speed("Stockroom");

    Ok(flash.has_its_rows() && [alone, mixed, flash].iter().all(Outcome::is_right))
}

fn sell<T>(
    shop: &InventoryRepository,
    sku: &str,
    crowd: Crowd,
    buy: impl Fn(usize) -> stockroom::Result<T> + Sync,
) -> Result<Outcome> {
    shop.create(sku, crowd.tickets).run()?;
    let buy = |buyer| match buy(buyer) {
        Ok(_) => Ok(true),
        Err(Error::InsufficientStock { .. }) => Ok(false),
        Err(error) => Err(error.into()),
    };
    crowd.rush(buy, || Ok(shop.item(sku)?.ok_or("the item is gone")?.stock))
}
