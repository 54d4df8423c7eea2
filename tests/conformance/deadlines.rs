//! Each wait for a server's locks ends at the deadline.

use std::sync::Barrier;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use diesel::Connection;
use diesel::connection::SimpleConnection;
use stockroom::{Error, InventoryRepository, Result};

use crate::conformance::own_tables::{CREATE_TICKET, Ticket, sell};
use crate::conformance::shop::{Shop, race, refused};
use crate::locks::Open;
use crate::support::obstacles::{Sessions, despite, until};
use crate::support::{Backend, Sql};
use crate::{BACKEND, Conn};

/// Another repository on the shop's database, with a deadline of one second.
fn hurried(shop: &Shop) -> InventoryRepository {
    let builder = InventoryRepository::builder().deadline(Duration::from_secs(1));
    builder.connect(&shop.scratch.url).unwrap()
}

/// Each sale keeps the row for 300 ms, so only the first few can have it within their second.
#[test]
fn the_deadline_holds_while_a_row_changes_hands() {
    let shop = Shop::with(&[("A", 30)]);
    let (hurried, connected) = (hurried(&shop), Barrier::new(30));
    let outcomes = race(30, |_| {
        let mut connection = Conn::establish(&shop.scratch.url);
        connected.wait();
        connection.as_mut().unwrap().transaction(|conn| {
            hurried.take([("A", 1)]).run_on(conn)?;
            thread::sleep(Duration::from_millis(300));
            Ok::<_, Error>(())
        })
    });
    let (sold, late): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
    late.into_iter().for_each(|outcome| refused!(outcome, Error::TimedOut { .. }));
    assert!((1..=10).contains(&sold.len()), "{} had the row", sold.len());
    assert_eq!(shop.stock("A"), 30 - sold.len() as i64);
}

/// The rows come free one by one, so no single wait is as long as the deadline.
#[test]
fn the_deadline_covers_all_the_rows_of_an_order() {
    let (shop, skus) = (Shop::new(), ["A", "B", "C", "D", "E", "F", "G", "H", "I", "J"]);
    shop.create_many(skus.map(|sku| (sku, 5))).run().unwrap();
    let (hurried, mut waiter) = (hurried(&shop), Open::new(&shop));
    let holders = skus.map(|sku| {
        let mut holder = Open::new(&shop);
        holder.run(shop.take([(sku, 1)])).unwrap();
        holder
    });
    thread::scope(|scope| {
        let (_waiting, answered) = mpsc::channel::<()>();
        scope.spawn(move || {
            for holder in holders {
                let pause = answered.recv_timeout(Duration::from_millis(600));
                if pause == Err(RecvTimeoutError::Timeout) {
                    holder.commit();
                }
            }
        });
        let outcome = waiter.run(hurried.take(skus.map(|sku| (sku, 1))));
        refused!(outcome.map(drop), Error::TimedOut { .. });
    });
}

/// A shop with a table of its own.
fn shop_with_tickets() -> Shop {
    let shop = Shop::with(&[("A", 10)]);
    shop.sql().run(&format!("{CREATE_TICKET}; INSERT INTO ticket VALUES (1, 10, 1)"));
    shop
}

/// Takes the lock of a backup on MySQL, and of `CREATE INDEX` on PostgreSQL.
fn lock_tables(shop: &Shop) -> Sql {
    let mut holder = shop.sql();
    holder.run(match BACKEND {
        Backend::Postgres => "BEGIN; LOCK stockroom_items, stockroom_ledger, ticket IN SHARE MODE",
        _ => "LOCK TABLES stockroom_items READ, stockroom_ledger READ, ticket READ",
    });
    holder
}

fn lock_rows(shop: &Shop) -> Sql {
    let mut holder = shop.sql();
    holder.run("BEGIN; UPDATE ticket SET stock = 0");
    holder
}

/// `call` times out behind `lock`, leaves no session waiting and writes nothing. Then it works.
#[track_caller]
fn assert_times_out<T>(
    lock: fn(&Shop) -> Sql,
    call: impl Fn(&InventoryRepository, &mut Conn) -> Result<T> + Sync,
) {
    let shop = shop_with_tickets();
    let (hurried, mut connection) = (hurried(&shop), shop.connection());
    let mut sessions = Sessions::of(&shop.scratch);
    despite(lock(&shop), || {
        refused!(call(&hurried, &mut connection).map(drop), Error::TimedOut { .. });
        until("no session waits", || sessions.waiting() == 0);
    });
    // The version makes the result a bigint.
    let left =
        || shop.stock("A") + shop.sql().number("SELECT stock + 0 * version AS n FROM ticket");
    assert_eq!(left(), 20);
    call(&shop, &mut connection).unwrap();
    assert_eq!(left(), 19);
}

fn sell_with_sql(conn: &mut Conn) -> Result<()> {
    Ok(conn.batch_execute("UPDATE ticket SET stock = stock - 1")?)
}

#[test]
fn a_table_lock_times_out_run_on() {
    assert_times_out(lock_tables, |shop, conn| shop.take([("A", 1)]).run_on(conn));
}

#[test]
fn a_table_lock_times_out_run_on_in_the_hosts_transaction() {
    assert_times_out(lock_tables, |shop, conn| {
        conn.transaction(|conn| shop.take([("A", 1)]).run_on(conn))
    });
}

#[test]
fn a_table_lock_times_out_a_closures_request() {
    assert_times_out(lock_tables, |shop, _| {
        shop.transaction(|conn: &mut Conn| shop.take([("A", 1)]).run_on(conn)).run()
    });
}

#[test]
fn a_table_lock_times_out_a_closures_own_statement() {
    assert_times_out(lock_tables, |shop, _| shop.transaction(sell_with_sql).run());
}

#[test]
fn a_row_lock_times_out_a_closures_own_statement() {
    assert_times_out(lock_rows, |shop, _| shop.transaction(sell_with_sql).run());
}

#[test]
fn a_table_lock_times_out_modify() {
    assert_times_out(lock_tables, |shop, _| shop.repository::<Ticket>().modify(1, sell).run());
}

#[test]
fn a_table_lock_times_out_modify_on_the_hosts_connection() {
    assert_times_out(lock_tables, |shop, conn| {
        shop.repository::<Ticket>().modify(1, sell).run_on(conn)
    });
}

#[test]
fn a_row_lock_times_out_modify() {
    assert_times_out(lock_rows, |shop, _| shop.repository::<Ticket>().modify(1, sell).run());
}

/// PostgreSQL's write of one statement cannot limit its wait for a table, so that one may stay.
#[test]
fn orders_behind_a_table_lock_do_not_pile_up_sessions() {
    let shop = shop_with_tickets();
    let (hurried, mut sessions) = (hurried(&shop), Sessions::of(&shop.scratch));
    let order = |key: &str| hurried.take([("A", 1)]).key(key).run();
    let stuck = i64::from(!crate::BACKEND.is_mysql());
    despite(lock_tables(&shop), || {
        refused!(order("first"), Error::TimedOut { .. } | Error::OutcomeUnknown { .. });
        for key in ["second", "third", "fourth"] {
            refused!(order(key), Error::TimedOut { .. });
        }
        // Longer than MySQL's rounding, so that whoever is left counts as waiting.
        thread::sleep(Duration::from_secs(1));
        until("no further session waits", || sessions.waiting() <= stuck);
    });
    shop.take([("A", 1)]).key("first").run().unwrap();
    assert_eq!(shop.stock("A"), 9);
}
