//! Whether one caller stalls another: a lone buyer of an unrelated item runs beside each load, on
//! the same repository with default settings. Run it with `scripts/bench`.
//!
//! Arguments name the loads to run. `STOCKROOM_SCALE=0.1` shrinks the large ones for a quick look.

#[path = "../common/mod.rs"]
mod common;
mod loads;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use diesel::{MysqlConnection, PgConnection};
use stockroom::{Error, InventoryRepository, Result};

use common::drive::Tally;
use common::support::{Backend, Scratch};
use common::{is_selected, open, random_key};
use loads::Load;

const PLENTY: i64 = 1_000_000_000;

fn main() {
    table("PostgreSQL", Backend::Postgres, loads::all::<PgConnection>());
    table("MariaDB", Backend::Mysql, loads::all::<MysqlConnection>());
}

fn table(title: &str, backend: Backend, loads: Vec<Load>) {
    println!(
        "\n| {title}: a buyer beside | Orders | p50, ms | p99, ms | Max, ms | Errors | The load |"
    );
    println!("|---|--:|--:|--:|--:|--:|---|");
    for (name, title, load) in loads.into_iter().filter(|(name, ..)| is_selected(name)) {
        let mut shop = Shop::new(backend);
        let fared = load(&mut shop);
        let buyer = &mut shop.buyer;
        let longest = f64::from(buyer.latencies.iter().copied().max().unwrap_or(0)) / 1000.0;
        let (p50, p99) = (buyer.percentile(50), buyer.percentile(99));
        let (orders, errors) = (buyer.acknowledged, buyer.failed);
        println!(
            "| {title} (`{name}`) | {orders} | {p50:.1} | {p99:.1} | {longest:.0} | {errors} | {fared} |"
        );
    }
}

/// A database of its own. The load has the item `hot`, and the buyer is another tenant.
struct Shop {
    inventory: InventoryRepository,
    scratch: Scratch,
    /// Its latencies include the orders that failed.
    buyer: Tally,
}

impl Shop {
    fn new(backend: Backend) -> Self {
        let (inventory, scratch) = open(backend);
        inventory.create("hot", PLENTY).run().unwrap();
        inventory.tenant("buyer").create("mug", PLENTY).run().unwrap();
        Self { inventory, scratch, buyer: Tally::default() }
    }

    /// The buyer orders for as long as `load` runs.
    fn beside<T>(&mut self, load: impl FnOnce(&InventoryRepository, &Scratch) -> T) -> T {
        let (buyer, tally) = (self.inventory.tenant("buyer"), &mut self.buyer);
        let order = move || buyer.take([("mug", 1)]).key(random_key()).run();
        (0..20).for_each(|_| drop(order().unwrap()));
        thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ended.try_recv() == Err(TryRecvError::Empty) {
                    let started = Instant::now();
                    match order() {
                        Ok(_) => tally.acknowledged += 1,
                        Err(_) => tally.failed += 1,
                    }
                    tally.latencies.push(started.elapsed().as_micros() as u32);
                }
            });
            load(&self.inventory, &self.scratch)
        })
    }
}

/// How a load's own calls ended.
#[derive(Default)]
struct Outcomes(BTreeMap<&'static str, u64>);

impl Outcomes {
    fn add<T>(&mut self, outcome: Result<T>) {
        let name = match outcome {
            Ok(_) => "done",
            Err(Error::Overloaded { .. }) => "overloaded",
            Err(Error::TimedOut { .. }) => "timed out",
            Err(Error::OutcomeUnknown { .. }) => "unknown",
            Err(_) => "failed",
        };
        *self.0.entry(name).or_default() += 1;
    }

    /// Of `threads` callers that each repeat `call` for `time`.
    fn of_threads<T>(
        threads: usize,
        time: Duration,
        call: impl Fn(usize) -> Result<T> + Sync,
    ) -> Self {
        let (outcomes, until) = (parking_lot::Mutex::new(Self::default()), Instant::now() + time);
        let repeat = |caller| {
            while Instant::now() < until {
                let outcome = call(caller);
                outcomes.lock().add(outcome);
            }
        };
        thread::scope(|scope| {
            for caller in 0..threads {
                scope.spawn(move || repeat(caller));
            }
        });
        outcomes.into_inner()
    }
}

impl<T> FromIterator<Result<T>> for Outcomes {
    fn from_iter<I: IntoIterator<Item = Result<T>>>(all: I) -> Self {
        let mut outcomes = Self::default();
        all.into_iter().for_each(|outcome| outcomes.add(outcome));
        outcomes
    }
}

impl fmt::Display for Outcomes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<_> = self.0.iter().map(|(name, count)| format!("{count} {name}")).collect();
        f.write_str(&counts.join(", "))
    }
}
