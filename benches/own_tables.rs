//! `Repository` against Diesel by hand: an uncontended update, and 64 callers on one row.
//!
//! Run it with `cargo bench --bench own_tables --all-features`, on an otherwise idle machine. It
//! needs the servers of `scripts/servers`. An argument picks one backend.

mod common;

use std::sync::Arc;
use std::time::{Duration, Instant};

use diesel::prelude::*;
use diesel::r2d2::{ConnectionManager, CustomizeConnection, Pool, R2D2Connection};
use stockroom::tables::ConnectionFor;
use stockroom::{Error, Repository};

use common::drive::{self, Tally, Window};
use common::support::{Backend, Scratch};
use schema::ticket;

const CALLERS: usize = 64;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_millis(1500);
const UPDATES: usize = 3000;

mod schema {
    diesel::table!(ticket { id -> Integer, stock -> Integer, version -> BigInt });
}

#[derive(Clone, PartialEq, Queryable, Selectable, Identifiable, Insertable, AsChangeset)]
#[diesel(table_name = ticket)]
struct Ticket {
    id: i32,
    stock: i32,
    version: i64,
}

stockroom::versioned!(Ticket, ticket::version);

/// The statements as a service would write them.
trait ByHand: R2D2Connection + ConnectionFor<Ticket> + 'static {
    /// What Stockroom's own connections have, with a wait that lets no call fail.
    const SETTINGS: &str;

    fn read(&mut self) -> QueryResult<Ticket>;
    fn write(&mut self, row: &Ticket) -> QueryResult<bool>;
}

macro_rules! by_hand {
    ($connection:ty, $settings:expr) => {
        impl ByHand for $connection {
            const SETTINGS: &str = $settings;

            fn read(&mut self) -> QueryResult<Ticket> {
                ticket::table.find(1).first(self)
            }

            fn write(&mut self, row: &Ticket) -> QueryResult<bool> {
                let guarded = ticket::table.find(row.id).filter(ticket::version.eq(row.version));
                let changes =
                    (ticket::stock.eq(row.stock), ticket::version.eq(ticket::version + 1));
                Ok(diesel::update(guarded).set(changes).execute(self)? == 1)
            }
        }
    };
}

by_hand!(PgConnection, "SELECT 1");
by_hand!(MysqlConnection, "SELECT 1");
by_hand!(SqliteConnection, "PRAGMA busy_timeout = 60000; PRAGMA synchronous = FULL");

#[derive(Debug)]
struct SetUp;

impl<C: ByHand, E> CustomizeConnection<C, E> for SetUp {
    fn on_acquire(&self, connection: &mut C) -> Result<(), E> {
        connection.batch_execute(C::SETTINGS).unwrap();
        Ok(())
    }
}

fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort_unstable();
    samples[samples.len() / 2]
}

/// The median time of each way. They alternate on one connection, so both meet the same noise.
fn uncontended<C: ByHand>(tickets: &Repository<Ticket>, connection: &mut C) -> [Duration; 2] {
    let mut row = connection.read().unwrap();
    let (mut by_hand, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..UPDATES {
        row.stock -= 1;
        let began = Instant::now();
        assert!(connection.write(&row).unwrap());
        by_hand.push(began.elapsed());

        (row.stock, row.version) = (row.stock - 1, row.version + 1);
        let began = Instant::now();
        row = tickets.update(&row).run_on(connection).unwrap();
        ours.push(began.elapsed());
    }
    [by_hand, ours].map(median)
}

/// Sales per second and their p99 in ms, in one round. A failed or lost sale ends the benchmark.
fn hot_row(tickets: &Repository<Ticket>, sell: impl FnOnce(Window) -> Tally) -> (f64, f64) {
    let stock = || tickets.find(1).run().unwrap().unwrap().stock;
    let before = stock();
    let mut tally = sell(Window::new(ROUND));
    assert_eq!(((before - stock()) as u64, tally.failed), (tally.acknowledged, 0));
    (tally.latencies.len() as f64 / ROUND.as_secs_f64(), tally.percentile(99))
}

fn take_one(row: &mut Ticket) -> Result<(), Error> {
    row.stock -= 1;
    Ok(())
}

fn compare<C: ByHand>(backend: Backend) {
    let scratch = Scratch::new(backend);
    let tickets = Arc::new(Repository::<Ticket>::connect(&scratch.url).unwrap());
    scratch.sql().run(
        "CREATE TABLE ticket (id integer PRIMARY KEY, stock integer NOT NULL, version bigint NOT NULL);
         INSERT INTO ticket VALUES (1, 1000000000, 0)",
    );
    // As many connections as the repository has, and likewise no test at checkout.
    let pool = Pool::builder()
        .max_size(10)
        .test_on_check_out(false)
        .connection_customizer(Box::new(SetUp))
        .build(ConnectionManager::<C>::new(&scratch.url))
        .unwrap();
    println!("{backend:?}");

    let [by_hand, ours] = uncontended(&tickets, &mut *pool.get().unwrap());
    let cost = 100.0 * (ours.as_secs_f64() / by_hand.as_secs_f64() - 1.0);
    println!("  one update: by hand {by_hand:.0?}, Repository {ours:.0?} ({cost:+.0}%)");

    let textbook = || {
        let mut connection = pool.get().unwrap();
        loop {
            let mut row = connection.read().unwrap();
            row.stock -= 1;
            if connection.write(&row).unwrap() {
                return true;
            }
        }
    };
    let blocking = || tickets.modify(1, take_one).run().is_ok();
    let shared = tickets.clone();
    let awaited = move || {
        let sale = shared.modify(1, take_one);
        async { sale.await.is_ok() }
    };
    let rounds = [(); ROUNDS].map(|()| {
        [
            hot_row(&tickets, |window| drive::threads(CALLERS, window, textbook)),
            hot_row(&tickets, |window| drive::threads(CALLERS, window, blocking)),
            hot_row(&tickets, |window| drive::tasks(CALLERS, window, awaited.clone())),
        ]
    });
    let medians = [0, 1, 2].map(|way| {
        let mut rounds = rounds.map(|round| round[way]);
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        rounds[ROUNDS / 2]
    });
    for (way, (rate, p99)) in
        ["retry loop", "modify, blocking", "modify, awaited"].iter().zip(medians)
    {
        let ratio = rate / medians[0].0;
        println!("  {CALLERS} callers, {way}: {rate:.0}/s, p99 {p99:.1} ms ({ratio:.1}x)");
    }
}

fn main() {
    let only = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    for (name, backend, compare) in [
        ("postgres", Backend::Postgres, compare::<PgConnection> as fn(Backend)),
        ("mysql", Backend::Mysql, compare::<MysqlConnection>),
        ("sqlite", Backend::Sqlite, compare::<SqliteConnection>),
    ] {
        if only.as_ref().is_none_or(|only| only == name) {
            compare(backend);
        }
    }
}
