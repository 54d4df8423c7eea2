//! No caller stalls another.

use std::sync::{Arc, Mutex, RwLock, mpsc};
use std::{fmt, thread};

use diesel::r2d2::Pool;
use diesel::r2d2::event::{CheckinEvent, HandleEvent};
use futures_lite::future::{block_on, poll_once};
use stockroom::{Error, InventoryRepository, Repository, Request, Response};

use super::metered::Metered;
use super::own_tables::{Ticket, Venue, sell};
use super::shop::{HOUR, Shop, refused};
use crate::BACKEND;
use crate::support::obstacles::{FaultyItem, LONG, despite};
use crate::support::{Backend, Scratch, Sql};

fn queue(count: usize, request: impl Fn(usize) -> Request) -> Vec<Response> {
    (0..count).map(|number| request(number).into_future()).collect()
}

#[track_caller]
fn finish(calls: Vec<Response>) {
    for call in calls {
        block_on(call).unwrap();
    }
}

#[test]
fn a_flood_is_shed_and_another_tenant_is_served_in_turn() {
    let shop = Shop::new();
    let builder = InventoryRepository::builder().queue_size(400).round_size(10);
    let inventory = Metered::built(&shop, builder, Pool::builder());
    let [flood, calm] = ["flood", "calm"].map(|name| inventory.tenant(name));
    for tenant in [&flood, &calm] {
        tenant.create("A", 1000).run().unwrap();
    }
    let (flooding, others) = inventory.at_once(|| {
        (queue(1000, |_| flood.take([("A", 1)])), queue(20, |_| calm.take([("A", 1)])))
    });
    finish(others);

    let mut sold = 0;
    for outcome in flooding.into_iter().map(block_on) {
        match outcome {
            Ok(_) => sold += 1,
            outcome => refused!(outcome, Error::Overloaded { .. }),
        }
    }
    assert!((100..=420).contains(&sold), "{sold}");
    assert_eq!(flood.item("A").unwrap().unwrap().stock, 1000 - sold);
    let overtaken = shop.sql().number(
        "SELECT COUNT(*) AS n FROM stockroom_ledger WHERE tenant = 'flood'
         AND recorded_at > (SELECT MAX(recorded_at) FROM stockroom_ledger WHERE tenant = 'calm')",
    );
    assert!(overtaken > sold / 2, "only {overtaken} of the flood's {sold} came later");
}

/// Notes the ledger's length whenever the connection comes back, and so after each round.
#[derive(Clone)]
struct LedgerLengths(Arc<Mutex<(Sql, Vec<i64>)>>);

impl LedgerLengths {
    fn note(&self) {
        let (sql, lengths) = &mut *self.0.lock().unwrap();
        lengths.push(sql.number("SELECT COUNT(*) AS n FROM stockroom_ledger"));
    }

    /// The most entries that one of the rounds in `work` wrote.
    fn largest_round(&self, work: impl FnOnce()) -> i64 {
        self.0.lock().unwrap().1.clear();
        self.note();
        work();
        self.note();
        self.0.lock().unwrap().1.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    }
}

impl HandleEvent for LedgerLengths {
    fn handle_checkin(&self, _: CheckinEvent) {
        self.note();
    }
}

impl fmt::Debug for LedgerLengths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LedgerLengths")
    }
}

/// A confirm names no lines, but costs as much time and memory as its hold has.
#[test]
fn large_holds_are_confirmed_in_rounds_like_those_that_reserved_them() {
    const HOLDS: usize = 48;
    let shop = Shop::new();
    let lines = |units| (0..500).map(move |number| (format!("sku-{number}"), units));
    shop.create_many(lines(HOLDS as i64)).run().unwrap();
    let lengths = LedgerLengths(Arc::new(Mutex::new((shop.sql(), Vec::new()))));
    let pool = Pool::builder().event_handler(Box::new(lengths.clone()));
    let inventory = Metered::built(&shop, InventoryRepository::builder(), pool);
    let largest_round = |request: &dyn Fn(String) -> Request| {
        let all = || queue(HOLDS, |number| request(format!("cart-{number}")));
        lengths.largest_round(|| finish(inventory.at_once(all)))
    };
    let reserved = largest_round(&|cart| inventory.reserve(lines(1), HOUR).key(cart));
    let confirmed = largest_round(&|cart| inventory.confirm(cart));
    assert_eq!(shop.counters("sku-0"), [0, 0, 0]);
    assert!(confirmed <= 2 * reserved, "rounds of {confirmed} lines, against {reserved}");
    assert!(confirmed < HOLDS as i64 * 500, "nobody was answered before the end");
}

/// The orders in the faulty one's round, and those that follow, are served while it fails.
pub fn assert_isolated(fault: fn(&Scratch) -> FaultyItem) {
    let shop = Shop::with(&[("faulty", 1), ("A", 40)]);
    let (inventory, fault) = (Metered::new(&shop), fault(&shop.scratch));
    let order = || inventory.take([("A", 1)]);
    let (before, mut faulty, after) = inventory.at_once(|| {
        let before = queue(10, |_| order());
        (before, inventory.reserve([("faulty", 1)], HOUR).into_future(), queue(10, |_| order()))
    });
    despite(fault, || {
        finish(before);
        finish(after);
        (0..20).for_each(|_| drop(order().run().unwrap()));
        assert!(block_on(poll_once(&mut faulty)).is_none());
    });
    assert!(!block_on(faulty).unwrap().replayed);
    assert_eq!((shop.counters("faulty"), shop.stock("A")), ([1, 1, 0], 0));
}

#[test]
fn a_call_that_always_loses_its_guard_is_retried_alone() {
    assert_isolated(FaultyItem::losing_its_guard);
}

#[test]
fn a_fault_that_hits_every_call_of_a_round_costs_few_attempts() {
    let shop = Shop::with(&[("A", 2000)]);
    let trigger = "CREATE TRIGGER broken BEFORE INSERT ON stockroom_ledger FOR EACH ROW";
    let fault = "DELETE FROM no_such_table";
    shop.sql().run(&match BACKEND {
        Backend::Postgres => format!(
            "CREATE FUNCTION broken() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {fault}; END $$;
             {trigger} EXECUTE FUNCTION broken()"
        ),
        _ => format!("{trigger} BEGIN {fault}; END"),
    });
    let inventory = Metered::new(&shop);
    for call in inventory.at_once(|| queue(1024, |_| inventory.take([("A", 1)]))) {
        refused!(block_on(call), error @ Error::Database { .. }
            if error.to_string().contains("no_such_table"));
    }
    // About a dozen for each round, and the calls may have made two.
    let attempts = inventory.failed_statements();
    assert!((1..=32).contains(&attempts), "{attempts} attempts");
    assert_eq!(shop.stock("A"), 2000);
}

#[test]
fn a_modify_that_is_polled_once_and_kept_does_not_block_its_row() {
    let venue = Venue::built(Repository::builder().deadline(LONG));
    let (tickets, latch) = (&*venue, RwLock::new(()));
    let (started, has_started) = mpsc::channel();
    let mut kept = tickets.modify(1, sell).into_future();
    // Its turn comes only after its one poll.
    thread::scope(|scope| {
        let _closed = latch.write().unwrap();
        let slow = |ticket: &mut Ticket| {
            started.send(()).unwrap();
            drop(latch.read());
            sell(ticket)
        };
        scope.spawn(move || tickets.modify(1, slow).run().unwrap());
        has_started.recv_timeout(LONG).unwrap();
        assert!(block_on(poll_once(&mut kept)).is_none());
    });
    despite(kept, || {
        tickets.modify(1, sell).run().unwrap();
        block_on(tickets.modify(1, sell).into_future()).unwrap();
    });
    // The one that was dropped may have run to its end.
    assert!((996..=997).contains(&venue.stored(1).stock));
}
