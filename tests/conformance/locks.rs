//! Row locks, snapshots and deadlocks, which SQLite with its one writer does not have.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use diesel::Connection;
use diesel::connection::{AnsiTransactionManager, SimpleConnection, TransactionManager};
use futures_lite::future::{block_on, poll_once};
use stockroom::{Error, InventoryRepository, Receipt, Request, Result};

use crate::conformance::metered::Metered;
use crate::conformance::shop::{HOUR, Shop, race, refused, sold};
use crate::support::Backend;
use crate::support::obstacles::{LONG, until_waiting};
use crate::{BACKEND, Conn};

/// A transaction that stays open until it is committed or dropped.
pub struct Open(Conn);

impl Open {
    pub fn new(shop: &Shop) -> Self {
        Self::begin(shop, "BEGIN")
    }

    /// At REPEATABLE READ, with its snapshot taken.
    pub fn snapshot(shop: &Shop) -> Self {
        let mut open = Self::begin(
            shop,
            match BACKEND {
                Backend::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ",
                // Only MariaDB runs the comment. Newer ones would otherwise act like PostgreSQL.
                _ => {
                    "SET @lax = 1 /*M! , innodb_snapshot_isolation = OFF */;
                     SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN"
                }
            },
        );
        open.0.batch_execute("SELECT COUNT(*) FROM stockroom_items").unwrap();
        open
    }

    fn begin(shop: &Shop, sql: &str) -> Self {
        let mut connection = shop.connection();
        AnsiTransactionManager::begin_transaction_sql(&mut connection, sql).unwrap();
        Self(connection)
    }

    pub fn run(&mut self, request: Request) -> Result<Receipt> {
        request.run_on(&mut self.0)
    }

    pub fn commit(mut self) {
        AnsiTransactionManager::commit_transaction(&mut self.0).unwrap();
    }

    fn roll_back(mut self) {
        AnsiTransactionManager::rollback_transaction(&mut self.0).unwrap();
    }
}

#[test]
fn a_locked_row_delays_only_the_orders_that_need_it() {
    let shop = Shop::with(&[("free", 1000)]);
    let locked: Vec<_> = (0..12).map(|index| format!("locked-{index}")).collect();
    shop.create_many(locked.iter().map(|sku| (sku, 10))).run().unwrap();
    for connections in [1, 10] {
        let builder = InventoryRepository::builder().connections(connections).deadline(LONG);
        let inventory = builder.connect(&shop.scratch.url).unwrap();
        let mut open = Open::new(&shop);
        open.run(shop.take(locked.iter().map(|sku| (sku, 1)))).unwrap();

        let alone = locked.iter().map(|sku| inventory.take([(sku.as_str(), 1)]));
        let mixed = locked.iter().map(|sku| inventory.take([("free", 1), (sku.as_str(), 1)]));
        let mut waiting: Vec<_> = alone.chain(mixed).map(Request::into_future).collect();
        // A pool of one has no connection to wait on, so there the calls poll.
        if connections > 1 {
            until_waiting(&shop.scratch, 1);
        }
        race(8, |_| (0..25).for_each(|_| drop(inventory.take([("free", 1)]).run().unwrap())));
        assert!(waiting.iter_mut().all(|call| block_on(poll_once(call)).is_none()));

        open.commit();
        assert!(waiting.into_iter().all(|call| block_on(call).is_ok()));
    }
    assert_eq!((shop.stock("free"), shop.stock("locked-0")), (576, 4));
}

#[test]
fn a_row_that_stays_locked_among_crowded_ones_does_not_keep_the_others() {
    let (shop, skus) = (Shop::new(), ["A", "B", "C", "D", "E", "F", "G", "H"]);
    shop.create_many(skus.map(|sku| (sku, 10_000))).run().unwrap();
    let instances = shop.instances(3);
    let buy_carts = |skus: &[&str], count| {
        race(24, |buyer| {
            let mut rng = fastrand::Rng::with_seed(buyer as u64);
            for _ in 0..count {
                let cart = rng.choose_multiple(skus, 3).into_iter().map(|sku| (*sku, 1));
                instances[buyer % 3].take(cart).run().unwrap();
            }
        })
    };
    buy_carts(&skus, 20);

    let mut open = Open::new(&shop);
    open.run(shop.take([("H", 1)])).unwrap();
    let mut stuck = instances[0].take(skus.map(|sku| (sku, 1))).into_future();
    until_waiting(&shop.scratch, 1);
    buy_carts(&skus[..7], 2);
    assert!(block_on(poll_once(&mut stuck)).is_none());
    open.commit();
    block_on(stuck).unwrap();
    let sold: i64 = skus.iter().map(|sku| 10_000 - shop.stock(*sku)).sum();
    assert_eq!(sold, 24 * 22 * 3 + 1 + 8);
}

#[test]
fn an_uncommitted_key_delays_only_the_order_that_shares_it() {
    let shop = Shop::with(&[("A", 10), ("B", 100)]);
    let mut open = Open::new(&shop);
    open.run(shop.take([("A", 1)]).key("20")).unwrap();
    let inventory = Metered::new(&shop);
    let queue = |order: usize| inventory.take([("B", 1)]).key(order.to_string()).into_future();
    let mut queued: Vec<_> = inventory.at_once(|| (0..40).map(queue).collect());
    let mut obstructed = queued.remove(20);
    assert!(queued.into_iter().all(|call| block_on(call).is_ok()));
    assert!(inventory.failed_statements() > 0, "no round met the key");
    inventory.take([("B", 1)]).run().unwrap();
    assert!(block_on(poll_once(&mut obstructed)).is_none());
    open.commit();
    refused!(block_on(obstructed), Error::KeyReused { .. });
}

#[test]
fn a_buyer_waits_for_an_uncommitted_sale_of_the_last_unit() {
    for commits in [false, true] {
        let shop = Shop::with(&[("A", 1)]);
        let mut open = Open::new(&shop);
        open.run(shop.take([("A", 1)])).unwrap();
        let mut buyer = shop.take([("A", 1)]).into_future();
        until_waiting(&shop.scratch, 1);
        assert!(block_on(poll_once(&mut buyer)).is_none());
        match commits {
            true => open.commit(),
            false => drop(open),
        }
        assert_eq!((sold(block_on(buyer)), shop.stock("A")), (!commits, 0));
    }
}

fn is_replay(outcome: Result<Receipt>) -> bool {
    outcome.unwrap().replayed
}

/// Runs `outside` after a snapshot is taken, and gives the answer to `inside`, which needs a row
/// that `outside` has changed. MySQL must answer in that transaction. PostgreSQL cannot see the
/// row, so it must ask for a restart, and answers in the next.
#[track_caller]
fn after_a_change(shop: &Shop, outside: Request, inside: impl Fn() -> Request) -> Result<Receipt> {
    let mut open = Open::snapshot(shop);
    outside.run().unwrap();
    if BACKEND == Backend::Postgres {
        refused!(open.run(inside()), Error::RestartTransaction { .. });
        open.roll_back();
        open = Open::snapshot(shop);
    }
    let outcome = open.run(inside());
    open.commit();
    outcome
}

#[test]
fn an_old_snapshot_gives_the_right_answer_on_mysql_and_a_restart_on_postgres() {
    let shop = &Shop::with(&[("A", 4), ("B", 9)]);
    let take = |sku, units| shop.take([(sku, units)]);
    let twice = |request: &dyn Fn() -> Request| after_a_change(shop, request(), request);
    assert_eq!(twice(&|| take("B", 1)).unwrap().lines[0].stock, 7);
    assert!(is_replay(twice(&|| take("A", 1).key("K"))));
    let reused = after_a_change(shop, take("A", 1).key("L"), || take("B", 1).key("L"));
    refused!(reused, Error::KeyReused { .. });
    assert!(is_replay(twice(&|| take("A", 2).key("last"))));
    assert!(sold(after_a_change(shop, shop.restock([("A", 5)]), || take("A", 1))));
    assert!(!sold(twice(&|| take("B", 7))));
    shop.reserve([("A", 1)], HOUR).key("cart").run().unwrap();
    assert!(is_replay(twice(&|| shop.confirm("cart"))));
    refused!(twice(&|| shop.take_back("cart", [("A", 1)])), Error::ExceedsOrder { .. });
    assert_eq!((shop.counters("A"), shop.stock("B")), ([4, 0, 4], 0));

    // What the snapshot lacks is not "not found".
    after_a_change(shop, shop.create("C", 5), || take("C", 1)).unwrap();
    let hold = shop.reserve([("C", 1)], HOUR).key("new");
    assert!(!is_replay(after_a_change(shop, hold, || shop.confirm("new"))));
    after_a_change(shop, take("C", 1).key("sale"), || shop.take_back("sale", [("C", 1)])).unwrap();
    assert_eq!(shop.counters("C"), [3, 0, 3]);
}

#[test]
fn an_old_snapshot_needs_no_restart_for_changes_to_other_rows() {
    let shop = Shop::with(&[("A", 5), ("other", 5)]);
    shop.take([("A", 1)]).key("K").run().unwrap();
    shop.reserve([("A", 1)], HOUR).key("cart").run().unwrap();
    let mut open = Open::snapshot(&shop);
    shop.reserve([("other", 1)], HOUR).key("other cart").run().unwrap();
    shop.create("new", 1).run().unwrap();

    assert!(is_replay(open.run(shop.take([("A", 1)]).key("K"))));
    assert!(!sold(open.run(shop.take([("A", 4)]))));
    assert!(sold(open.run(shop.take([("A", 1)]))));
    assert!(!is_replay(open.run(shop.confirm("cart"))));
    open.run(shop.take_back("K", [("A", 1)])).unwrap();
    refused!(open.run(shop.take([("D", 1), ("E", 1)])), Error::NotFound { .. });
    refused!(open.run(shop.confirm("never")), Error::NotFound { .. });
    open.commit();
    assert_eq!(shop.counters("A"), [3, 0, 3]);
    assert!(shop.item("D").unwrap().is_none() && shop.order("never").unwrap().is_empty());
}

/// After its own write, a MySQL transaction sees the item's latest row but still the old hold.
#[test]
fn an_old_snapshot_that_has_written_an_item_replays_a_later_confirm_of_its_hold() {
    let shop = Shop::with(&[("A", 10)]);
    // With the second hold, confirming the first one twice would break no constraint.
    for cart in ["cart", "second"] {
        shop.reserve([("A", 2)], HOUR).key(cart).run().unwrap();
    }
    let mut open = Open::snapshot(&shop);
    let first = shop.confirm("cart").run().unwrap();
    if BACKEND == Backend::Postgres {
        refused!(open.run(shop.take([("A", 1)])), Error::RestartTransaction { .. });
        open.roll_back();
        open = Open::snapshot(&shop);
    }
    open.run(shop.take([("A", 1)])).unwrap();
    let again = open.run(shop.confirm("cart")).unwrap();
    open.commit();
    assert_eq!((again.replayed, again.lines), (true, first.lines));
    assert_eq!(shop.counters("A"), [7, 2, 5]);
}

#[test]
fn a_deadlocks_victim_is_told_to_restart_and_leaves_nothing() {
    let shop = Shop::with(&[("A", 10), ("B", 10)]);
    let both_hold_one = Barrier::new(2);
    let outcomes = race(2, |side| {
        shop.connection().transaction(|conn| {
            shop.take([(["A", "B"][side], 1)]).run_on(conn)?;
            both_hold_one.wait();
            shop.take([(["B", "A"][side], 1)]).run_on(conn)
        })
    });
    match &outcomes[..] {
        [Ok(_), Err(Error::RestartTransaction { .. })]
        | [Err(Error::RestartTransaction { .. }), Ok(_)] => {}
        outcomes => panic!("{outcomes:?}"),
    }
    assert_eq!((shop.stock("A"), shop.stock("B")), (9, 9));
}

#[test]
fn an_owned_transaction_is_rerun_after_a_deadlock_even_if_it_hides_the_error() {
    let shop = Shop::with(&[("A", 10), ("B", 10)]);
    let (both_hold_one, runs) = (Barrier::new(2), AtomicUsize::new(0));
    race(2, |side| {
        let crosswise = shop.transaction(|conn: &mut Conn| {
            shop.take([(["A", "B"][side], 1)]).run_on(conn)?;
            if runs.fetch_add(1, Ordering::Relaxed) < 2 {
                both_hold_one.wait();
            }
            let _ = shop.take([(["B", "A"][side], 1)]).run_on(conn);
            Ok::<_, Error>(())
        });
        crosswise.run().unwrap();
    });
    assert!(runs.into_inner() > 2);
    assert_eq!((shop.stock("A"), shop.stock("B")), (8, 8));
}

#[test]
fn a_lock_wait_in_the_callers_transaction_ends_at_the_deadline() {
    let shop = Shop::with(&[("A", 10), ("B", 10)]);
    let builder = InventoryRepository::builder().deadline(Duration::from_millis(100));
    let hurried = builder.connect(&shop.scratch.url).unwrap();
    let (mut holder, mut waiter) = (Open::new(&shop), Open::new(&shop));
    holder.run(shop.take([("A", 1)])).unwrap();
    waiter.run(shop.take([("B", 1)])).unwrap();
    refused!(waiter.run(hurried.take([("A", 1)])), Error::TimedOut { .. });
    // This read fails after it has begun to answer, and must still be usable afterwards.
    let both = [("A", 1), ("B", 1)];
    refused!(waiter.run(hurried.take(both)), Error::TimedOut { .. });
    holder.commit();
    waiter.run(shop.take(both)).unwrap();
    waiter.commit();
    assert_eq!(shop.stock("B"), 8);
}

#[test]
fn the_hosts_connections_keep_their_settings() {
    let shop = Shop::with(&[("A", 10)]);
    let (set, unchanged) = match BACKEND {
        Backend::Postgres => (
            "SET lock_timeout = '77s'",
            "SELECT 1 / (current_setting('lock_timeout') = '77s')::int",
        ),
        _ => (
            "SET innodb_lock_wait_timeout = 77",
            // A subquery of two rows is an error here.
            "SELECT (SELECT 1 UNION SELECT IF(@@innodb_lock_wait_timeout = 77, 1, 2))",
        ),
    };
    let pool = shop.host_pool(1);
    pool.get().unwrap().batch_execute(set).unwrap();
    let inventory = InventoryRepository::builder().pool(pool.clone()).unwrap();
    for units in [1, 100] {
        sold(inventory.take([("A", units)]).run());
        let outcome = pool.get().unwrap().transaction(|conn| {
            sold(inventory.take([("A", units)]).run_on(conn));
            conn.batch_execute(unchanged)
        });
        outcome.unwrap();
    }
}

#[derive(Debug)]
struct Strict;

impl diesel::r2d2::CustomizeConnection<Conn, diesel::r2d2::Error> for Strict {
    fn on_acquire(&self, connection: &mut Conn) -> Result<(), diesel::r2d2::Error> {
        let strictest = match BACKEND {
            Backend::Postgres => "SET default_transaction_isolation = 'serializable'",
            // Only MariaDB runs the comment.
            _ => "SET @strict = 1 /*M! , innodb_snapshot_isolation = ON */",
        };
        connection.batch_execute(strictest).unwrap();
        Ok(())
    }
}

#[test]
fn conflicts_under_snapshot_isolation_are_retried_like_any_other() {
    let shop = Shop::with(&[("A", 164)]);
    let strict = |_| {
        let pool =
            diesel::r2d2::Pool::builder().max_size(4).connection_customizer(Box::new(Strict));
        let manager = diesel::r2d2::ConnectionManager::<Conn>::new(&shop.scratch.url);
        InventoryRepository::builder().deadline(HOUR).pool(pool.build(manager).unwrap()).unwrap()
    };
    let instances = [0, 1].map(strict);

    // A request whose row changes while it waits for it.
    let mut open = Open::new(&shop);
    open.run(shop.take([("A", 1)])).unwrap();
    let waiting = instances[0].take([("A", 1)]).into_future();
    until_waiting(&shop.scratch, 1);
    open.commit();
    assert_eq!(block_on(waiting).unwrap().lines[0].stock, 162);

    // A closure whose row changes after its first read. MySQL proper has no such isolation.
    let mut runs = 0;
    let overtaken = instances[0].transaction(|conn: &mut Conn| {
        conn.batch_execute("SELECT COUNT(*) FROM stockroom_items")?;
        runs += 1;
        if runs == 1 {
            shop.take([("A", 1)]).run()?;
        }
        instances[0].take([("A", 1)]).run_on(conn)
    });
    assert_eq!(overtaken.run().unwrap().lines[0].stock, 160);
    let is_mariadb = || shop.sql().number("SELECT 0 /*M! + 1 */ AS n") == 1;
    assert_eq!(runs, if BACKEND == Backend::Postgres || is_mariadb() { 2 } else { 1 });

    race(8, |buyer| {
        let inventory = &instances[buyer % 2];
        for _ in 0..10 {
            inventory.take([("A", 1)]).run().unwrap();
            let after_a_read = inventory.transaction(|conn: &mut Conn| {
                conn.batch_execute("SELECT COUNT(*) FROM stockroom_items")?;
                inventory.take([("A", 1)]).run_on(conn)
            });
            after_a_read.run().unwrap();
        }
    });
    assert_eq!(shop.stock("A"), 0);
}

/// A row that the transaction has written is current, while the entries before that stay hidden.
#[test]
fn entries_that_a_snapshot_hides_are_neither_repaired_nor_counted_away() {
    let shop = Shop::with(&[("A", 20)]);
    let counted_at = shop.read().now().run().unwrap();
    let after_own_sale = |request: &dyn Fn(&mut Conn) -> Result<()>| {
        let mut open = Open::snapshot(&shop);
        shop.take([("A", 2)]).run().unwrap();
        let outcome = shop.take([("A", 1)]).run_on(&mut open.0).and_then(|_| request(&mut open.0));
        refused!(outcome, Error::RestartTransaction { .. });
    };
    let count = || shop.stocktake_many([stockroom::Count::at_time("A", 20, counted_at)]);
    after_own_sale(&|conn| shop.repair(["A"]).run_on(conn).map(drop));
    after_own_sale(&|conn| count().run_on(conn).map(drop));

    // A version that plain SQL has used up is no hidden entry.
    shop.sql().run("UPDATE stockroom_items SET version = version + 1");
    let mut open = Open::snapshot(&shop);
    assert_eq!(count().run_on(&mut open.0).unwrap().counted[0].stock, 16);
    assert_eq!(shop.repair(["A"]).run_on(&mut open.0).unwrap().lines[0].change, 0);
    open.commit();
}
