//! How fast the feed is read and pruned, and whether the tables stop growing. Run it with
//! `scripts/bench`. Arguments name the parts to run.

mod common;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use stockroom::{Feed, InventoryRepository, Position};

use common::drive::{self, Window};
use common::support::{Backend, Scratch};
use common::{is_selected, median, millis, open, random_key, run_all, setting};

const PLENTY: i64 = 1_000_000_000;
const BACKENDS: [Backend; 3] = [Backend::Postgres, Backend::Mysql, Backend::Sqlite];
const BATCH: usize = 1000;

fn main() {
    if is_selected("reading") {
        println!(
            "\n| Entries/s | Written | Read by one consumer | Pruned | Written and read at once |"
        );
        println!("|---|--:|--:|--:|--:|");
        for items in [1, 100_000] {
            BACKENDS.into_iter().for_each(|backend| reading(backend, items));
        }
    }
    if is_selected("latency") {
        println!(
            "\n| From a receipt to a waiting reader, ms | Quiet: p50 | p99 | During a sale: p50 | p99 |"
        );
        println!("|---|--:|--:|--:|--:|");
        BACKENDS.into_iter().for_each(latency);
    }
    if is_selected("size") {
        println!(
            "\n| ms | Entries | Migration | A batch of 1,000 | A step of pruning |\n|---|--:|--:|--:|--:|"
        );
        for backend in BACKENDS {
            [10_000, setting("STOCKROOM_ENTRIES", 1e7) as i64]
                .into_iter()
                .for_each(|it| size(backend, it));
        }
    }
    if is_selected("growth") {
        println!(
            "\n| Rows | Minute | Orders/s | Ledger | Holds | Returns | Pending | Feed | Kept |"
        );
        println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
        thread::scope(|scope| {
            for backend in BACKENDS {
                scope.spawn(move || growth(backend, true));
                scope.spawn(move || growth(backend, false));
            }
        });
    }
}

fn ago(time: Duration) -> DateTime<Utc> {
    (SystemTime::now() - time).into()
}

/// Reads and acknowledges one batch, and counts its events.
fn consume(feed: &Feed, wait: Duration) -> usize {
    let batch = feed.next(BATCH).wait(wait).run().unwrap();
    feed.acknowledge(&batch).run().unwrap();
    batch.events.len()
}

fn drain(feed: &Feed) -> usize {
    std::iter::repeat_with(|| consume(feed, Duration::ZERO)).take_while(|count| *count > 0).sum()
}

/// Gives the number of orders.
fn sell(inventory: &InventoryRepository, items: usize, length: Duration) -> u64 {
    let inventory = inventory.clone();
    let tally = drive::tasks(256, Window::at(Instant::now(), length), move || {
        let order = inventory.take([(fastrand::usize(..items).to_string(), 1)]).key(random_key());
        async { order.await.is_ok() }
    });
    assert_eq!(tally.failed, 0);
    tally.acknowledged
}

/// Runs `work`, while another thread calls `side` again and again.
fn beside<T>(side: impl Fn() + Sync, work: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                side();
            }
        });
        let outcome = catch_unwind(AssertUnwindSafe(work));
        done.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn reading(backend: Backend, items: usize) {
    let ((inventory, _scratch), length) = (open(backend), Duration::from_secs(2));
    inventory.create_many((0..items).map(|sku| (sku.to_string(), PLENTY))).run().unwrap();
    let feed = inventory.feed("consumer");
    drain(&feed);
    inventory.prune(ago(Duration::ZERO)).unwrap();

    let sold = sell(&inventory, items, length);
    let read = millis(|| assert_eq!(drain(&feed) as u64, sold));
    let pruned = millis(|| assert_eq!(inventory.prune(ago(Duration::ZERO)).unwrap().entries, sold));
    let seen = AtomicU64::new(0);
    let read_on = || _ = seen.fetch_add(consume(&feed, Duration::from_millis(50)) as u64, Relaxed);
    let sold_beside = beside(read_on, || sell(&inventory, items, length));
    let rate = |count: u64, millis: f64| (count as f64 / millis * 1000.0).round();
    let [written, both, followed] =
        [sold, sold_beside, seen.into_inner()].map(|it| rate(it, length.as_millis() as f64));
    println!(
        "| {backend:?}, {items} items | {written} | {} | {} | {both} and {followed} |",
        rate(sold, read),
        rate(sold, pruned)
    );
}

/// The reader is another instance, and the sale is another tenant's.
fn latency(backend: Backend) {
    let (inventory, scratch) = open(backend);
    let (shop, reader) =
        (inventory.tenant("shop"), InventoryRepository::connect(&scratch.url).unwrap());
    inventory.create("0", PLENTY).run().unwrap();
    shop.create("probe", PLENTY).run().unwrap();
    let measure = || {
        let (reader, arrivals) = (reader.tenant("shop"), Mutex::new(Vec::new()));
        let position = Mutex::new(reader.read().feed_end().run().unwrap());
        let read = || {
            let mut position = position.lock();
            let batch =
                reader.events_after(*position, BATCH).wait(Duration::from_secs(1)).run().unwrap();
            *position = batch.end;
            arrivals.lock().extend(batch.events.iter().map(|_| Instant::now()));
        };
        let receipts = beside(read, || {
            let order = |_| {
                thread::sleep(Duration::from_millis(fastrand::u64(5..25)));
                shop.take([("probe", 1)]).run().map(|_| Instant::now()).unwrap()
            };
            let receipts: Vec<_> = (0..300).map(order).collect();
            common::support::obstacles::until("all events arrive", || arrivals.lock().len() == 300);
            receipts
        });
        let mut delays: Vec<_> =
            receipts.iter().zip(arrivals.into_inner()).map(|(sent, got)| got - *sent).collect();
        delays.sort_unstable();
        format!("{} | {}", delays[150].as_millis(), delays[297].as_millis())
    };
    let quiet = measure();
    let busy = beside(|| _ = sell(&inventory, 1, Duration::from_secs(1)), measure);
    println!("| {backend:?} | {quiet} | {busy} |");
}

/// SQL writes a ledger of format 1. The migration is timed on that, and it then becomes a feed of
/// commits of 100 entries.
fn size(backend: Backend, entries: i64) {
    let scratch = Scratch::new(backend);
    let (inventory, mut sql) = (InventoryRepository::connect(&scratch.url).unwrap(), scratch.sql());
    let first = stockroom::migrations::Backend::of(&scratch.url).unwrap().migrations()[0];
    sql.run(first.up);
    sql.run(
        "CREATE TABLE __diesel_schema_migrations (version varchar(50) PRIMARY KEY,
             run_on timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP);
         INSERT INTO __diesel_schema_migrations (version) VALUES ('00000000000000stockroom001')",
    );
    let numbers = |last| common::numbers(backend, last);
    sql.run(&format!(
        "INSERT INTO stockroom_items (sku, stock, version) VALUES ('0', {entries}, {entries});
         INSERT INTO stockroom_ledger (item_id, version, stock_change, stock, kind, request_key, recorded_at)
         SELECT 1, seq, 1, seq, 'sale', CONCAT('order-', 100000000 + seq), '2020-01-01 00:00:00' FROM {}",
        numbers(entries)
    ));
    let migration = millis(|| inventory.migrate().unwrap());
    sql.run(&format!(
        "DELETE FROM stockroom_feed; UPDATE stockroom_feed_head SET last_position = {entries};
         INSERT INTO stockroom_feed (last_position, entries, tag, tenant, runs)
         SELECT seq * 100, 100, 0, '', CONCAT('1:', seq * 100 - 99, '-', seq * 100) FROM {}",
        numbers(entries / 100)
    ));

    let read = |_| {
        let position: Position = format!("{}-0", fastrand::i64(0..entries - 1000)).parse().unwrap();
        millis(|| {
            assert_eq!(inventory.events_after(position, BATCH).run().unwrap().events.len(), BATCH)
        })
    };
    let batch = median((0..100).map(read));
    // The consumer ends the pruning after four full steps.
    inventory.feed("consumer").seek("8400-0".parse().unwrap()).run().unwrap();
    let mut times = vec![Instant::now()];
    inventory
        .pruning(ago(Duration::ZERO))
        .on_progress(|_| times.push(Instant::now()))
        .run()
        .unwrap();
    let step = median(times[..5].windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64() * 1000.0));
    println!("| {backend:?} | {entries} | {migration:.0} | {batch:.1} | {step:.1} |");
}

/// A steady sale with carts, lapses and returns, whose orders are kept for 30 s.
fn growth(backend: Backend, has_consumer: bool) {
    const TICK: Duration = Duration::from_millis(100);
    let (inventory, scratch) = open(backend);
    inventory.create("0", PLENTY).run().unwrap();
    let (feed, line) = (inventory.feed("consumer"), [("0", 1)]);
    let consume = || {
        if has_consumer {
            drain(&feed);
        }
        thread::sleep(TICK * 5);
    };
    let prune = || {
        inventory.prune(ago(Duration::from_secs(30))).unwrap();
        thread::sleep(TICK * 20);
    };
    let order = |index: usize| {
        let key = random_key();
        let hold = |time| inventory.reserve(line, time).key(&key);
        match index % 10 {
            0 => vec![hold(TICK)],
            1 => vec![hold(TICK * 600), inventory.confirm(&key)],
            2 => vec![inventory.take(line).key(&key), inventory.take_back(&key, line)],
            _ => vec![inventory.take(line).key(&key)],
        }
    };
    let sale = || {
        for minute in 1..=setting("STOCKROOM_MINUTES", 10.0) as u32 {
            let (started, mut orders) = (Instant::now(), 0);
            while started.elapsed().as_secs() < 60 {
                run_all((0..50).flat_map(order));
                orders += 50;
                thread::sleep((TICK * orders / 50).saturating_sub(started.elapsed()));
            }
            let mut sql = scratch.sql();
            let rows = ["ledger", "holds", "returns", "pending", "feed", "kept"].map(|table| {
                sql.number(&format!("SELECT COUNT(*) AS n FROM stockroom_{table}")).to_string()
            });
            let reader = if has_consumer { "a consumer" } else { "no reader" };
            println!(
                "| {backend:?}, {reader} | {minute} | {} | {} |",
                orders / 60,
                rows.join(" | ")
            );
        }
    };
    beside(consume, || beside(prune, sale));
}
