//! Work that must not grow with an item's past, by the server's own count of the rows it reads.

use std::collections::HashMap;

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel::sql_types::Text;
use futures_lite::future::block_on;
use stockroom::Listing;

use crate::conformance::metered::Metered;
use crate::conformance::shop::{HOUR, Shop};
use crate::support::Backend;
use crate::{BACKEND, Conn};

#[derive(QueryableByName)]
struct Counter {
    #[diesel(sql_type = Text, column_name = "Variable_name")]
    name: String,
    #[diesel(sql_type = Text, column_name = "Value")]
    value: String,
}

/// The result of `query`, which has the columns of MySQL's `SHOW STATUS`.
pub fn counters(conn: &mut Conn, query: &str) -> HashMap<String, i64> {
    let counters = diesel::sql_query(query).load::<Counter>(conn).unwrap();
    counters.into_iter().map(|counter| (counter.name, counter.value.parse().unwrap())).collect()
}

fn rows_read_in(inventory: &Metered, work: impl FnOnce()) -> i64 {
    let so_far = || {
        let conn = &mut *inventory.pool.get().unwrap();
        let query = if BACKEND == Backend::Postgres {
            conn.batch_execute("SELECT pg_stat_force_next_flush()").unwrap();
            // For a table that is the rows of its scans, and for an index its entries.
            r#"SELECT relname::text AS "Variable_name",
                   pg_stat_get_tuples_returned(oid)::text AS "Value"
               FROM pg_class WHERE relname LIKE 'stockroom%'"#
        } else {
            "SHOW SESSION STATUS LIKE 'Handler_read%'"
        };
        counters(conn, query).values().sum::<i64>()
    };
    let before = so_far();
    work();
    so_far() - before
}

/// Returns once every other session's reads are in PostgreSQL's counters, which all share.
fn alone_on(shop: &Shop) -> Metered {
    if BACKEND == Backend::Postgres {
        shop.sql().run(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
             WHERE datname = current_database() AND backend_type = 'client backend'
                 AND pid <> pg_backend_pid()",
        );
    }
    Metered::new(shop)
}

#[test]
fn unsettled_lapses_are_not_added_up_for_each_read() {
    const LAPSES: i64 = 5000;
    let shop = Shop::with(&[("A", LAPSES + 10)]);
    let hold = |time| shop.reserve([("A", 1)], time).into_future();
    let short = (0..LAPSES).map(|_| hold(HOUR));
    let holds: Vec<_> = short.chain((0..10).map(|_| hold(3 * HOUR))).collect();
    assert!(holds.into_iter().all(|hold| block_on(hold).is_ok()));
    shop.pass(HOUR);

    let reader = alone_on(&shop);
    let available = || reader.item("A").unwrap().unwrap().available;
    assert_eq!(available(), LAPSES);
    let rows = rows_read_in(&reader, || (0..20).for_each(|_| assert_eq!(available(), LAPSES)));

    // Neither further lapses nor a new version may be missed.
    shop.pass(3 * HOUR);
    assert_eq!(available(), LAPSES + 10);
    shop.instance().take([("A", 7)]).run().unwrap();
    assert_eq!(available(), LAPSES + 3);
    assert!((1..LAPSES).contains(&rows), "20 reads examined {rows} rows");
}

#[test]
fn repair_and_audit_read_only_what_is_new_since_the_last_repair() {
    const ENTRIES: i64 = 101_000;
    let shop = Shop::with(&[("A", ENTRIES + 100)]);
    shop.sql().run(&format!(
        "CREATE TABLE digits (d integer);
         INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
         INSERT INTO stockroom_ledger (item_id, version, stock_change, stock, kind)
         SELECT i.id, n + 2, -1, i.stock - n - 1, 'sale' FROM stockroom_items i, (
             SELECT a.d + 10 * b.d + 100 * c.d + 1000 * d.d + 10000 * e.d + 100000 * f.d AS n
             FROM digits a, digits b, digits c, digits d, digits e, digits f WHERE f.d < 2) numbers
         WHERE n < {ENTRIES} ORDER BY n;
         UPDATE stockroom_items SET stock = 100, version = {ENTRIES} + 1"
    ));
    let first = Metered::new(&shop);
    assert!(first.repair(["A"]).run().unwrap().lines.iter().all(|line| line.change == 0));
    first.take([("A", 10)]).run().unwrap();
    drop(first);
    shop.sql().run("UPDATE stockroom_items SET stock = stock + 3");

    // Another process, so what was checked must have been stored.
    let second = alone_on(&shop);
    let findings = || second.audit(&Listing::first(10)).unwrap().items;
    let audit = rows_read_in(&second, || {
        let found = findings();
        assert_eq!((found.len(), found[0].stock, found[0].ledger_stock), (1, 93, 90));
    });
    let repair = rows_read_in(&second, || drop(second.repair(["A"]).run().unwrap()));
    assert!(audit > 0 && findings().is_empty());
    assert!(audit.max(repair) < ENTRIES / 5, "the audit read {audit} rows, the repair {repair}");
}
