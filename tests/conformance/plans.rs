//! PostgreSQL keeps a plan that it made while a table was tiny. None may go on scanning it.

use diesel::Connection;
use diesel::r2d2::{ConnectionManager, Pool};
use stockroom::{History, InventoryRepository, Listing, Request};

use crate::conformance::shop::HOUR;
use crate::support::Scratch;
use crate::support::obstacles::{Sessions, until};
use crate::{BACKEND, Conn};

/// How many rows each table gains once the plans are made.
const GROWTH: i64 = 5000;

/// More than the five executions after which PostgreSQL may settle on one plan.
const SALES: i64 = 12;

/// Orders of one line and of two, with holds, repeats and returns.
fn sell(inventory: &InventoryRepository, name: &str, run: &mut dyn FnMut(Request)) {
    for (kind, lines) in [&[("A", 1)][..], &[("A", 1), ("B", 1)]].into_iter().enumerate() {
        let [sale, paid, dropped] = [1, 2, 3].map(|key| format!("{name}-{kind}-{key}"));
        let lines = || lines.iter().copied();
        for _repeat in 0..2 {
            run(inventory.take(lines()).key(&sale));
            run(inventory.reserve(lines(), HOUR).key(&paid));
            run(inventory.confirm(&paid));
        }
        run(inventory.reserve(lines(), HOUR).key(&dropped));
        run(inventory.extend(&dropped, HOUR));
        run(inventory.release(&dropped));
        run(inventory.take_back(&paid, lines()));
    }
}

/// Scans of whole tables, and rows read in any way. A session reports its counts as it ends.
fn counts(scratch: &Scratch) -> [i64; 2] {
    let mut sessions = Sessions::of(scratch);
    until("the sessions have ended", || sessions.open() == 0);
    let sum = |count: &str, kinds: &str| {
        scratch.sql().number(&format!(
            "SELECT sum(pg_stat_get_{count}(oid))::bigint AS n FROM pg_class
             WHERE relname LIKE 'stockroom%' AND relkind IN ({kinds})"
        ))
    };
    [sum("numscans", "'r'"), sum("tuples_returned", "'r', 'i'")]
}

/// Gives the scans of whole tables. `connect` gives a function that makes one sale under a name.
fn assert_few_rows_are_read<F: FnMut(&str)>(connect: impl FnOnce(&str) -> F) -> i64 {
    let scratch = Scratch::new(BACKEND);
    let inventory = InventoryRepository::connect(&scratch.url).unwrap();
    inventory.migrate().unwrap();
    inventory.create_many([("A", 1000), ("B", 1000)]).run().unwrap();
    inventory.reserve([("A", 1), ("B", 1)], HOUR).key("open").run().unwrap();
    sell(&inventory, "first", &mut |request| drop(request.run().unwrap()));
    drop(inventory);
    for table in ["items", "ledger", "holds", "returns"] {
        scratch.sql().run(&format!("ALTER TABLE stockroom_{table} SET (autovacuum_enabled = off)"));
    }
    scratch.sql().run("VACUUM ANALYZE");
    let before = counts(&scratch);

    let mut sale = connect(&scratch.url);
    (0..SALES).for_each(|number| sale(&format!("early-{number}")));
    let rows = format!("FROM generate_series(1001, 1000 + {GROWTH}) n");
    scratch.sql().run(&format!(
        "INSERT INTO stockroom_items (sku, stock) SELECT 'other-' || n, 0 {rows};
         INSERT INTO stockroom_ledger (item_id, version, stock_change, stock, kind, request_key)
             SELECT n, 1, 0, 0, 'sale', 'other-' || n {rows};
         INSERT INTO stockroom_holds (tenant, order_key, item_id, held, confirmed, expires_at, state)
             SELECT '', 'other-' || n, n, 0, 1, now(), 'confirmed' {rows};
         INSERT INTO stockroom_returns (tenant, order_key, item_id, version, quantity)
             SELECT '', 'other-' || n, n, 1, 1 {rows}"
    ));
    // A lone statement on a pool has no planner settings, so its plan is kept for only a second.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    (0..SALES).for_each(|number| sale(&format!("late-{number}")));
    drop(sale);

    let after = counts(&scratch);
    let [scans, rows] = [0, 1].map(|index| after[index] - before[index]);
    // One walk through a grown table or index in each sale would pass this bound.
    assert!((1..SALES * GROWTH).contains(&rows), "{scans} scans, {rows} rows");
    scans
}

#[test]
fn no_grown_table_is_scanned_on_our_own_pool() {
    assert_few_rows_are_read(|url| {
        let inventory = InventoryRepository::builder().connections(1).connect(url).unwrap();
        move |name: &str| {
            sell(&inventory, name, &mut |request| drop(request.run().unwrap()));
            inventory.item("A").unwrap();
            inventory.items(["A", "B"]).unwrap();
            inventory.list(&Listing::first(2)).unwrap();
            inventory.hold("open").unwrap();
            inventory.order("first-1-2").unwrap();
            inventory.history("A", History::newest(5)).unwrap();
        }
    });
}

#[test]
fn no_grown_table_is_scanned_on_the_hosts_pool() {
    assert_few_rows_are_read(|url| {
        let pool = Pool::builder().max_size(1).build(ConnectionManager::<Conn>::new(url));
        let inventory = InventoryRepository::builder().pool(pool.unwrap()).unwrap();
        move |name: &str| sell(&inventory, name, &mut |request| drop(request.run().unwrap()))
    });
}

#[test]
fn no_table_is_scanned_on_the_hosts_connection() {
    let scans = assert_few_rows_are_read(|url| {
        let inventory = InventoryRepository::connect(url).unwrap();
        let mut connection = Conn::establish(url).unwrap();
        move |name: &str| {
            sell(&inventory, name, &mut |request| drop(request.run_on(&mut connection).unwrap()));
            sell(&inventory, &format!("{name}-nested"), &mut |request| {
                connection.transaction(|conn| request.run_on(conn)).unwrap();
            });
        }
    });
    assert_eq!(scans, 0);
}

#[test]
fn a_join_on_the_view_can_use_the_hosts_index() {
    use diesel::prelude::*;
    use stockroom::schema::stockroom_levels as levels;
    diesel::table!(products (sku) { sku -> Text, name -> Text });
    diesel::allow_tables_to_appear_in_same_query!(products, levels);

    let shop = crate::conformance::shop::Shop::with(&[("7", 3)]);
    shop.sql().run("CREATE TABLE products (sku text PRIMARY KEY, name text NOT NULL)");
    shop.sql()
        .run(&format!("INSERT INTO products SELECT n, 'mug' FROM generate_series(1, {GROWTH}) n"));
    shop.sql().run("ANALYZE");
    let by_hosts_index =
        products::sku.eq(levels::sku.collate(diesel::collation::Custom("\"default\"")));
    let join = products::table
        .inner_join(levels::view.on(levels::sku.eq(products::sku).and(by_hosts_index)));
    shop.connection().test_transaction(|conn| {
        let rows = join.filter(levels::tenant.eq("")).select((products::name, levels::available));
        assert_eq!(rows.load::<(String, i64)>(conn)?, [("mug".into(), 3)]);
        let scans = "pg_stat_get_xact_numscans('products'::regclass)";
        assert_eq!(
            diesel::select(diesel::dsl::sql::<diesel::sql_types::BigInt>(scans))
                .get_result::<i64>(conn)?,
            0
        );
        QueryResult::Ok(())
    });
}
