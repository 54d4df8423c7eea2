//! Kits, locations, limits and seats on PostgreSQL, against stored functions and against plain
//! orders of the same rows. Run it with `scripts/bench`. Arguments name the rows to run.
//! `STOCKROOM_ONLY=1` leaves out the rivals, for a profiler.

#[path = "../common/mod.rs"]
mod common;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use diesel::prelude::*;
use parking_lot::RwLock;
use stockroom::{BatchWriter, Choice, InventoryRepository, ItemKey, Receipt, Request};

use common::drive::{self, Tally, Window};
use common::prepared::Arg::{Int, Text};
use common::prepared::Link;
use common::support::{Backend, Scratch, Sql};
use common::{is_selected, median, open, random_key, setting};

mod schema {
    diesel::table!(orders { id -> Text, buyer -> BigInt, total -> BigInt });
}
use schema::orders;

const CALLERS: usize = 256;
const PLENTY: i64 = 1_000_000_000;
const PLACES: [&str; 3] = ["berlin", "paris", "rome"];

/// Each show has this many seats, and they sell out one after the other.
const SEATS: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Job {
    Kit,
    Locations,
    Limits,
    /// The best block of so many.
    Seats(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Contender {
    /// With so many connections, and an item in so many rows.
    Rival(usize, i64),
    Threads,
    Tasks,
    /// Tasks that name the rows.
    Plain,
}

struct Arena {
    job: Job,
    has_order_row: bool,
    inventory: InventoryRepository,
    writer: BatchWriter<String>,
    url: String,
    /// The arena is leaked for its tasks, so this is dropped by hand.
    scratch: RwLock<Option<Scratch>>,
    /// The seats that have been created so far.
    seats: AtomicUsize,
}

fn main() {
    println!(
        "| Workload | Best SQL | Its pool, rows | Threads | Async | Against SQL | Plain orders | Against those |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for (name, title, job) in [
        ("kit", "a kit of two parts", Job::Kit),
        ("locations", "three locations, the first sold out", Job::Locations),
        ("limits", "a limit, with a new buyer each time", Job::Limits),
        ("seat", "the best seat of 2,000", Job::Seats(1)),
        ("block", "the best four seats of 2,000", Job::Seats(4)),
    ] {
        if is_selected(name) {
            measure(title, Arena::new(job, true));
            measure("the same, no order row", Arena::new(job, false));
        }
    }
}

fn measure(title: &str, arena: Arena) {
    let arena = &*Box::leak(Box::new(arena));
    let length = Duration::from_secs_f64(setting("STOCKROOM_SECONDS", 0.8));
    if std::env::var_os("STOCKROOM_ONLY").is_some() {
        let rates = [Contender::Tasks, Contender::Plain].map(|it| arena.run(it, length).round());
        drop(arena.scratch.write().take());
        return println!("{title}: {rates:?}");
    }
    let splits: &[i64] = if matches!(arena.job, Job::Seats(_)) { &[1] } else { &[1, 256] };
    let trials = splits.iter().flat_map(|rows| [2, 4, 8, 16, 32, 64].map(|pool| (pool, *rows)));
    let trials = trials
        .map(|(pool, rows)| (arena.run(Contender::Rival(pool, rows), length / 3), pool, rows));
    let (_, pool, rows) = trials.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();

    let contenders =
        [Contender::Rival(pool, rows), Contender::Threads, Contender::Tasks, Contender::Plain];
    let runs: Vec<_> = (0..setting("STOCKROOM_RUNS", 3.0) as usize)
        .map(|_| contenders.map(|it| arena.run(it, length)))
        .collect();
    let [rival, threads, tasks, plain] =
        [0, 1, 2, 3].map(|index| median(runs.iter().map(|run| run[index])));
    println!(
        "| {title} | {rival:.0} | {pool}, {rows} | {threads:.0} | {tasks:.0} | {:.2}x, {:.2}x | {plain:.0} | {:.0}% |",
        threads / rival,
        tasks / rival,
        100.0 * tasks / plain
    );
    drop(arena.scratch.write().take());
}

fn seat(number: usize) -> String {
    format!("seat-{number:07}")
}

impl Arena {
    fn new(job: Job, has_order_row: bool) -> Self {
        let (inventory, scratch) = open(Backend::Postgres);
        let mugs = PLACES
            .map(|place| (ItemKey::at("mug", place), if place == PLACES[0] { 0 } else { PLENTY }));
        inventory.create_many(mugs).run().unwrap();
        inventory.create_many([("ticket", PLENTY), ("parking", PLENTY)]).run().unwrap();
        inventory.define_kit("vip", [("ticket", 1), ("parking", 1)]).run().unwrap();
        let mut sql = scratch.sql();
        for table in ["orders", "rival_orders"] {
            sql.run(&format!(r#"CREATE TABLE {table} (id text COLLATE "C" PRIMARY KEY, buyer bigint, total bigint)"#));
        }
        sql.run(include_str!("rivals.sql"));
        sql.run("ANALYZE rival_items, rival_recipes");
        let writer = BatchWriter::new(|conn: &mut PgConnection, batch: &[(&Receipt, &String)]| {
            let rows = batch
                .iter()
                .map(|(_, key)| (orders::id.eq(*key), orders::buyer.eq(7), orders::total.eq(4200)));
            diesel::insert_into(orders::table).values(Vec::from_iter(rows)).execute(conn)
        });
        Self {
            job,
            has_order_row,
            inventory,
            writer,
            url: scratch.url.clone(),
            scratch: Some(scratch).into(),
            seats: 0.into(),
        }
    }

    /// Gives the orders per second. Panics unless the ledger has exactly those that were
    /// acknowledged.
    fn run(&'static self, contender: Contender, length: Duration) -> f64 {
        let (ledger, column) = match contender {
            Contender::Rival(..) => ("rival_ledger", "delta"),
            _ => ("stockroom_ledger WHERE kind = 'sale'", "stock_change"),
        };
        let sold = || {
            self.sql()
                .number(&format!("SELECT COALESCE(-SUM({column}), 0)::bigint AS n FROM {ledger}"))
        };
        let (before, shows) = (sold(), &*Box::leak(Box::new(self.add_shows(contender, length))));
        let tally = self.drive(contender, shows, length);
        let units = match self.job {
            Job::Kit => 2,
            Job::Seats(count) => count as u64,
            _ => 1,
        };
        assert_eq!((sold() - before, tally.failed), ((tally.acknowledged * units) as i64, 0));
        tally.latencies.len() as f64 / length.as_secs_f64()
    }

    fn sql(&self) -> Sql {
        self.scratch.read().as_ref().unwrap().sql()
    }

    fn add_shows(&self, contender: Contender, length: Duration) -> Shows {
        let Job::Seats(size) = self.job else { return Shows::default() };
        let count = (length.as_secs_f64() * 60.0).ceil() as usize * SEATS;
        let first = self.seats.fetch_add(count, Relaxed);
        let mut sql = self.sql();
        if let Contender::Rival(..) = contender {
            sql.run(&format!(
                "INSERT INTO rival_seats SELECT generate_series({first}, {})",
                first + count - 1
            ));
        } else {
            for show in (first..first + count).step_by(SEATS) {
                self.inventory
                    .create_many((show..show + SEATS).map(|it| (seat(it), 1)))
                    .run()
                    .unwrap();
            }
        }
        sql.run("VACUUM ANALYZE rival_seats, stockroom_items");
        let blocks = |show| {
            Choice::first(
                (show..show + SEATS)
                    .step_by(size)
                    .map(|it| (it..it + size).map(|it| (seat(it), 1))),
            )
        };
        Shows {
            choices: (first..first + count).step_by(SEATS).map(blocks).collect(),
            first,
            size,
            next: 0.into(),
        }
    }

    fn drive(
        &'static self,
        contender: Contender,
        shows: &'static Shows,
        length: Duration,
    ) -> Tally {
        let request = move || self.request(contender == Contender::Plain, shows);
        match contender {
            Contender::Rival(pool, rows) => {
                let mut links: Vec<_> =
                    (0..pool).map(|_| Link::connect(Backend::Postgres, &self.url, false)).collect();
                drive::warmed_and_pooled(CALLERS, length, &mut links, |link| {
                    self.by_hand(link, rows, shows)
                })
            }
            Contender::Threads => {
                drive::threads(CALLERS, Window::new(length), || request().run().is_ok())
            }
            _ => drive::tasks(CALLERS, Window::new(length), move || async move {
                request().await.is_ok()
            }),
        }
    }

    fn request(&self, is_plain: bool, shows: &Shows) -> Request {
        let (shop, key) = (&self.inventory, random_key());
        let request = match (self.job, is_plain) {
            (Job::Kit, true) => shop.take([("ticket", 1), ("parking", 1)]),
            (Job::Kit, false) => shop.take([("vip", 1)]),
            (Job::Locations, true) => shop.take([(ItemKey::at("mug", PLACES[1]), 1)]),
            (Job::Locations, false) => shop.take([("mug", 1)]).sourced_from(PLACES),
            (Job::Limits, true) => shop.take([("ticket", 1)]),
            (Job::Limits, false) => shop.take([("ticket", 1)]).limit(&key, 6),
            (Job::Seats(size), true) => {
                let first = shows.first + shows.next_seat();
                shop.take((first..first + size).map(|it| (seat(it), 1)))
            }
            (Job::Seats(_), false) => shop.take_first(&shows.choices[shows.next_seat() / SEATS]),
        };
        let request = request.key(&key).actor("web-checkout");
        if self.has_order_row { request.with(&self.writer, key) } else { request }
    }

    fn by_hand(&self, link: &mut Link, rows: i64, shows: &Shows) -> bool {
        let key = random_key();
        let (key, buyer, part) =
            (Text(&key), Int(self.has_order_row.into()), Int(fastrand::i64(0..rows)));
        match self.job {
            Job::Kit => link.execute("SELECT kit(?, ?, ?)", &[key, buyer, part]),
            Job::Locations => link.execute("SELECT locations(?, ?, ?)", &[key, buyer, part]),
            Job::Limits => link.execute("SELECT limits(?, ?, ?)", &[key, buyer, part]),
            Job::Seats(size) => {
                let show = Int((shows.first + shows.next_seat() / SEATS * SEATS) as i64);
                link.execute("SELECT seats(?, ?, ?, ?)", &[key, buyer, show, Int(size as i64)])
            }
        };
        true
    }
}

#[derive(Default)]
struct Shows {
    choices: Vec<Choice>,
    /// The number of the first show's first seat.
    first: usize,
    size: usize,
    next: AtomicUsize,
}

impl Shows {
    /// Counted from the first show's first seat. Each show gets exactly as many buyers as it has
    /// room for.
    fn next_seat(&self) -> usize {
        self.next.fetch_add(self.size, Relaxed)
    }
}
