//! The loads. Each sets itself up, runs beside the buyer, and says how it fared.

use std::collections::VecDeque;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Barrier, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use diesel::prelude::*;
use futures_lite::future::{block_on, poll_once};
use parking_lot::Mutex;
use stockroom::cache::Cache;
use stockroom::{Count, Error, PoolConnection, Request, Result};

use crate::common::setting;
use crate::common::support::Backend;
use crate::common::support::obstacles::{FaultyItem, Gate};
use crate::{Outcomes, PLENTY, Shop};

/// How long a load lasts that has no end of its own.
const TIME: Duration = Duration::from_millis(1500);
const HOUR: Duration = Duration::from_secs(3600);

/// Its name on the command line, its title, and the load.
pub type Load = (&'static str, &'static str, fn(&mut Shop) -> String);

pub fn all<C: PoolConnection>() -> Vec<Load> {
    vec![
        // First, while the process is still small.
        ("confirms", "1,000 holds of 500 lines, confirmed at once", confirms),
        ("nothing", "nothing", nothing),
        ("create", "100,000 items created", create),
        ("count", "100,000 items counted", count),
        ("flood", "40,000 calls in flight", flood),
        ("closures", "32 closures on one row", closures::<C>),
        ("hosts", "64 host transactions of 20 ms on one row", host_transactions::<C>),
        ("snapshot", "an open REPEATABLE READ transaction", open_snapshot::<C>),
        ("purge", "a purge beside an open order", purge::<C>),
        ("slow", "a round that takes 4 s", slow_round),
        ("faulty", "a call that always fails", faulty_call),
        ("modify", "a `modify` that is polled once and kept", kept_modify),
        ("loaders", "16 cache loaders that read their cache", nested_loaders),
    ]
}

fn scaled(size: usize) -> usize {
    (size as f64 * setting("STOCKROOM_SCALE", 1.0)).ceil() as usize
}

fn catalogue(size: usize, units: i64) -> impl Iterator<Item = (String, i64)> {
    (0..size).map(move |number| (format!("sku-{number}"), units))
}

/// The outcomes of `calls`, and the time that they took.
fn timed(calls: impl FnOnce() -> Outcomes) -> String {
    let started = Instant::now();
    format!("{} in {:.2} s", calls(), started.elapsed().as_secs_f64())
}

fn once<T>(call: impl FnOnce() -> Result<T>) -> String {
    timed(|| Outcomes::from_iter([call()]))
}

/// Runs `call` while `obstacle` is there, which is for [`TIME`].
fn behind<T: Send>(obstacle: impl Sized, call: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let call = scope.spawn(call);
        thread::sleep(TIME);
        drop(obstacle);
        call.join().unwrap()
    })
}

fn nothing(shop: &mut Shop) -> String {
    shop.beside(|_, _| thread::sleep(TIME));
    String::new()
}

fn create(shop: &mut Shop) -> String {
    shop.beside(|inventory, _| once(|| inventory.create_many(catalogue(scaled(100_000), 5)).run()))
}

fn count(shop: &mut Shop) -> String {
    let skus = || catalogue(scaled(100_000), 5);
    shop.inventory.create_many(skus()).run().unwrap();
    let items = shop.inventory.items(skus().map(|(sku, _)| sku)).unwrap().into_iter().flatten();
    let counts = skus().zip(items).map(|((sku, _), item)| Count::exact(sku, 7, item.revision));
    let request = shop.inventory.stocktake_many(counts);
    shop.beside(|_, _| once(|| request.run()))
}

fn flood(shop: &mut Shop) -> String {
    shop.beside(|inventory, _| {
        timed(|| {
            let order = || inventory.take([("hot", 1)]).into_future();
            let mut in_flight: VecDeque<_> = (0..scaled(40_000)).map(|_| order()).collect();
            let (mut outcomes, until) = (Outcomes::default(), Instant::now() + TIME);
            while let Some(call) = in_flight.pop_front() {
                outcomes.add(block_on(call));
                if Instant::now() < until {
                    in_flight.push_back(order());
                }
            }
            outcomes
        })
    })
}

fn closures<C: PoolConnection>(shop: &mut Shop) -> String {
    shop.beside(|inventory, _| {
        let sell = |conn: &mut C| {
            inventory.take([("hot", 1)]).run_on(conn)?;
            thread::sleep(Duration::from_millis(10));
            Ok::<_, Error>(())
        };
        timed(|| Outcomes::of_threads(32, TIME, |_| inventory.transaction(sell).run()))
    })
}

/// Eight more callers buy the same item with `.run()`, and must get their turns.
fn host_transactions<C: PoolConnection>(shop: &mut Shop) -> String {
    let connect = |_| Mutex::new(C::establish(&shop.scratch.url).unwrap());
    let connections: Vec<_> = (0..64).map(connect).collect();
    shop.beside(|inventory, _| {
        let order = || inventory.take([("hot", 1)]);
        let sell = |host: usize| {
            connections[host].lock().transaction(|conn| {
                order().run_on(conn)?;
                thread::sleep(Duration::from_millis(20));
                Ok::<_, Error>(())
            })
        };
        let longest = Mutex::new(Duration::ZERO);
        let buy = |_| {
            let (started, outcome) = (Instant::now(), order().run());
            let mut longest = longest.lock();
            *longest = started.elapsed().max(*longest);
            outcome
        };
        thread::scope(|scope| {
            let hosts = scope.spawn(|| Outcomes::of_threads(64, 2 * TIME, sell));
            let buyers = Outcomes::of_threads(8, 2 * TIME, buy);
            let (hosts, longest) = (hosts.join().unwrap(), longest.lock().as_secs_f64());
            format!("hosts: {hosts}; `.run()` on that row: {buyers}, the slowest in {longest:.1} s")
        })
    })
}

/// Its requests are refused after their item has changed, and it stays open.
fn open_snapshot<C: PoolConnection>(shop: &mut Shop) -> String {
    let mut connection = C::establish(&shop.scratch.url).unwrap();
    let level = match shop.scratch.backend {
        Backend::Postgres => "SET default_transaction_isolation = 'repeatable read'",
        _ => "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    };
    connection.batch_execute(level).unwrap();
    shop.beside(|inventory, _| {
        let open = connection.transaction(|conn| {
            conn.batch_execute("SELECT COUNT(*) FROM stockroom_items")?;
            inventory.take([("hot", 1)]).run()?;
            let requests = [inventory.confirm("unknown"), inventory.take([("hot", PLENTY)])];
            let answers = requests.map(|request| match request.run_on(conn) {
                Err(Error::NotFound { .. } | Error::InsufficientStock { .. }) => "refused",
                Err(Error::RestartTransaction { .. }) => "told to restart",
                outcome => panic!("{outcome:?}"),
            });
            thread::sleep(TIME);
            Ok::<_, Error>(answers.join(", "))
        });
        open.unwrap()
    })
}

fn purge<C: PoolConnection>(shop: &mut Shop) -> String {
    let leaving = shop.inventory.tenant("leaving");
    leaving.create_many(catalogue(1000, 5)).run().unwrap();
    leaving.reserve(catalogue(1000, 1), HOUR).run().unwrap();
    let mut connection = C::establish(&shop.scratch.url).unwrap();
    shop.beside(|inventory, _| {
        thread::scope(|scope| {
            let purge = connection.transaction(|conn| {
                inventory.reserve([("hot", 1)], HOUR).run_on(conn)?;
                let purge = scope.spawn(|| once(|| inventory.purge_tenant("leaving")));
                thread::sleep(TIME);
                Ok::<_, Error>(purge)
            });
            format!("{}; the order is open for {TIME:?}", purge.unwrap().join().unwrap())
        })
    })
}

/// The process's largest resident size during `work`, in MB, as Linux reports it.
fn peak_memory<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let resident = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().unwrap() / 1000
    };
    thread::scope(|scope| {
        let (running, ended) = mpsc::channel::<()>();
        let sampler = scope.spawn(move || {
            let mut peak = resident();
            while ended.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(resident());
            }
            peak
        });
        let value = work();
        drop(running);
        (value, sampler.join().unwrap())
    })
}

fn confirms(shop: &mut Shop) -> String {
    let carts: Vec<_> = (0..scaled(1000)).map(|number| format!("cart-{number}")).collect();
    let inventory = shop.inventory.clone();
    inventory.create_many(catalogue(500, PLENTY)).run().unwrap();
    // Few enough at a time that none times out.
    let ((), reserving) = peak_memory(|| {
        for carts in carts.chunks(100) {
            let reserve = |cart| inventory.reserve(catalogue(500, 1), HOUR).key(cart);
            let calls: Vec<_> = carts.iter().map(reserve).map(Request::into_future).collect();
            calls.into_iter().for_each(|call| drop(block_on(call).unwrap()));
        }
    });
    let confirm_all = || {
        let calls = carts.iter().map(|cart| inventory.confirm(cart).into_future());
        calls.collect::<Vec<_>>().into_iter().map(block_on).collect()
    };
    let (fared, confirming) = shop.beside(|_, _| peak_memory(|| timed(confirm_all)));
    format!("{fared}; at most {confirming} MB, and {reserving} MB while reserving")
}

/// The buyer comes once that round is under way. A call in the same round would wait with it.
fn slow_round(shop: &mut Shop) -> String {
    let gate = Gate::new(&shop.scratch, "stockroom_ledger", "NEW.request_key = 'slow'");
    let slow = shop.inventory.take([("hot", 1)]).key("slow").into_future();
    thread::sleep(Duration::from_millis(100));
    shop.beside(|_, _| {
        once(|| {
            thread::sleep(Duration::from_secs(4));
            drop(gate);
            block_on(slow)
        })
    })
}

fn faulty_call(shop: &mut Shop) -> String {
    shop.inventory.create("faulty", 1).run().unwrap();
    let fault = FaultyItem::losing_its_guard(&shop.scratch);
    let fared = shop.beside(|inventory, _| {
        behind(fault, || once(|| inventory.reserve([("faulty", 1)], HOUR).run()))
    });
    format!("{fared}; the fault lasts {TIME:?}")
}

diesel::table!(ticket { id -> Integer, stock -> BigInt, version -> BigInt });

#[derive(Clone, Debug, PartialEq, Queryable, Selectable, Identifiable, Insertable, AsChangeset)]
#[diesel(table_name = ticket)]
struct Ticket {
    id: i32,
    stock: i64,
    version: i64,
}

stockroom::versioned!(Ticket, ticket::version);

fn kept_modify(shop: &mut Shop) -> String {
    shop.scratch.sql().run(
        "CREATE TABLE ticket (id integer PRIMARY KEY, stock bigint NOT NULL, version bigint NOT NULL);
         INSERT INTO ticket VALUES (1, 0, 1)",
    );
    let restock = |ticket: &mut Ticket| {
        ticket.stock += 1;
        Ok::<_, Error>(())
    };
    shop.beside(|inventory, _| {
        let tickets = inventory.repository::<Ticket>();
        let (mut kept, mut is_polled) = (tickets.modify(1, restock).into_future(), false);
        // It is polled while another writer has the row, so its turn comes later.
        let first = tickets.modify(1, |ticket: &mut Ticket| {
            if !std::mem::replace(&mut is_polled, true) {
                drop(block_on(poll_once(&mut kept)));
            }
            restock(ticket)
        });
        first.run().unwrap();
        let others = || Outcomes::of_threads(1, TIME, |_| tickets.modify(1, restock).run());
        format!("another writer of the row: {}", behind(kept, others))
    })
}

/// The loader of each of 16 keys reads another key, whose loader reads an item.
fn nested_loaders(shop: &mut Shop) -> String {
    shop.beside(|inventory, _| {
        let itself = Arc::new(OnceLock::<Cache<u32, i64, String>>::new());
        let (inventory, inner) = (inventory.clone(), Arc::downgrade(&itself));
        let load = move |key: &u32| {
            if *key >= 16 {
                let item = inventory.item("hot").map_err(|error| error.to_string())?;
                return Ok(item.map(|item| item.stock));
            }
            // So that all sixteen are under way.
            thread::sleep(Duration::from_millis(50));
            let itself = inner.upgrade().ok_or("the cache is gone")?;
            itself.wait().get(&(key + 16)).wait().map_err(|error| error.to_string())
        };
        let cache = itself.get_or_init(|| Cache::builder(load).build().unwrap());
        let (start, started) = (Barrier::new(16), Instant::now());
        let read = |key: u32| {
            start.wait();
            cache.get(&key).wait().is_ok()
        };
        let loaded = thread::scope(|scope| {
            let readers: Vec<_> = (0..16).map(|key| scope.spawn(move || read(key))).collect();
            readers.into_iter().filter_map(|reader| reader.join().unwrap().then_some(())).count()
        });
        let took = started.elapsed();
        thread::sleep(TIME.saturating_sub(took));
        format!("{loaded} done, {} failed in {:.2} s", 16 - loaded, took.as_secs_f64())
    })
}
