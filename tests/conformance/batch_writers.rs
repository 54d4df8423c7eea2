//! The host's rows commit with the stock, once, in the round that many requests share.

use std::sync::{Arc, Mutex, mpsc};

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel::r2d2::{ConnectionManager, Pool, TestCustomizer};
use futures_lite::future::block_on;
use stockroom::{
    BatchWriter, Count, Error, InventoryRepository, ItemKey, Receipt, Request, Rest, Result,
};

use super::shop::{HOUR, Shop, race, refused, sold};
use super::ways::Way;
use crate::support::Backend;
use crate::support::obstacles::LONG;
use crate::{BACKEND, Conn};

diesel::table!(orders { id -> BigInt });

type Batch = Vec<(Receipt, i64)>;

/// A shop with 10,000 of item A, and a table of orders that refuses a negative id.
pub struct Sale {
    pub shop: Shop,
    pub orders: BatchWriter<i64>,
    batches: Arc<Mutex<Vec<Batch>>>,
}

impl Sale {
    pub fn new() -> Self {
        let shop = Shop::built(InventoryRepository::builder().deadline(LONG).round_size(5000));
        shop.create("A", 10_000).run().unwrap();
        shop.sql().run(
            "CREATE TABLE orders (id bigint PRIMARY KEY, CONSTRAINT is_positive CHECK (id >= 0))",
        );
        let batches = Arc::new(Mutex::new(Vec::new()));
        let log = batches.clone();
        let orders = BatchWriter::new(move |conn: &mut Conn, batch: &[(&Receipt, &i64)]| {
            let copy = batch.iter().map(|&(receipt, id)| (receipt.clone(), *id));
            log.lock().unwrap().push(copy.collect());
            insert(conn, batch)
        });
        Self { shop, orders, batches }
    }

    /// One unit, with `id` as its key and no row.
    pub fn take(&self, id: i64) -> Request {
        self.shop.take([("A", 1)]).key(id.to_string())
    }

    pub fn order(&self, id: i64) -> Request {
        self.take(id).with(&self.orders, id)
    }

    /// Queues `requests` while a restock of one unit keeps the item busy, so that they share a
    /// round.
    pub fn in_one_round(
        &self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Vec<Result<Receipt>> {
        self.queue(requests).into_iter().map(block_on).collect()
    }

    pub fn queue(&self, requests: impl IntoIterator<Item = Request>) -> Vec<stockroom::Response> {
        let ((arrive, arrived), (open, opened)) = (mpsc::channel(), mpsc::channel::<()>());
        let opened = Mutex::new(opened);
        let gate = BatchWriter::new(move |_: &mut Conn, _: &[(&Receipt, &())]| {
            let _ = arrive.send(());
            Ok(opened.lock().unwrap().recv())
        });
        let first = self.shop.restock([("A", 1)]).with(&gate, ()).into_future();
        arrived.recv_timeout(LONG).unwrap();
        let responses = requests.into_iter().map(Request::into_future).collect();
        drop(open);
        block_on(first).unwrap();
        responses
    }

    /// The ids of each call of the writer since the last look.
    fn calls(&self) -> Vec<Vec<i64>> {
        let mut batches = self.batches.lock().unwrap();
        batches.drain(..).map(|batch| batch.iter().map(|row| row.1).collect()).collect()
    }

    fn rows(&self) -> Vec<i64> {
        self.shop.sql().numbers("SELECT id AS n FROM orders ORDER BY id")
    }

    /// These are all the orders, and there are as many sales.
    #[track_caller]
    pub fn assert_sold(&self, ids: impl IntoIterator<Item = i64>) {
        let ids = Vec::from_iter(ids);
        assert_eq!(self.rows(), ids);
        let sales = "SELECT COUNT(*) AS n FROM stockroom_ledger WHERE kind = 'sale'";
        assert_eq!(self.shop.sql().number(sales), ids.len() as i64);
    }
}

fn insert(conn: &mut Conn, batch: &[(&Receipt, &i64)]) -> QueryResult<usize> {
    let rows = Vec::from_iter(batch.iter().map(|(_, id)| orders::id.eq(**id)));
    diesel::insert_into(orders::table).values(rows).execute(conn)
}

/// The requests at `failing` have failed with their own keys, and all the others are new sales.
#[track_caller]
pub fn assert_only_these_fail(outcomes: &[Result<Receipt>], failing: &[(usize, &str)], text: &str) {
    for (index, outcome) in outcomes.iter().enumerate() {
        match (failing.iter().find(|(at, _)| *at == index), outcome) {
            (None, Ok(receipt)) => assert!(!receipt.replayed, "{receipt:?}"),
            (Some((_, own)), Err(error @ Error::Database { key, .. })) => {
                assert_eq!(key.as_deref(), Some(*own));
                assert!(error.to_string().to_lowercase().contains(text), "{error}");
            }
            _ => panic!("request {index} got {outcome:?}"),
        }
    }
}

#[test]
fn every_verb_writes_its_row_once_in_every_way() {
    let sale = Sale::new();
    let mut id = 0;
    for way in Way::ALL {
        let shop = &sale.shop.tenant(format!("{way:?}"));
        let revision = || shop.item("A").unwrap().unwrap().revision;
        let mut check = |key: &str, request: &dyn Fn() -> Request| {
            id += 1;
            let request = || request().key(key).with(&sale.orders, id);
            let receipt = way.finish(&sale.shop, request).unwrap();
            let given = sale.batches.lock().unwrap().pop();
            assert_eq!(given, Some(vec![(receipt, id)]), "{key} with {way:?}");
            sale.calls();
            assert!(way.finish(&sale.shop, request).unwrap().replayed, "{key} with {way:?}");
            assert!(sale.calls().is_empty(), "{key} with {way:?}");
        };
        check("create", &|| shop.create("A", 50));
        check("create_many", &|| {
            shop.create_many([(ItemKey::at("A", "depot"), 0), ("B".into(), 0)])
        });
        check("sale", &|| shop.take([("A", 2)]));
        check("take_back", &|| shop.take_back("sale", [("A", 1)]));
        check("restock", &|| shop.restock([("A", 1)]));
        check("adjust", &|| shop.adjust("A", -1));
        check("backorder", &|| shop.set_backorder_limit("A", 3));
        check("transfer", &|| shop.transfer([("A", 1)], None, "depot"));
        check("cart", &|| shop.reserve([("A", 2)], HOUR));
        check("extend", &|| shop.extend("cart", 2 * HOUR));
        check("resize", &|| shop.resize("cart", [("A", 3)]));
        check("part", &|| shop.confirm_part("cart", [("A", 1)], Rest::Keep));
        check("confirm", &|| shop.confirm("cart"));
        check("late", &|| shop.reserve([("A", 1)], HOUR));
        sale.shop.pass(HOUR);
        check("confirm_or_take", &|| shop.confirm_or_take("late"));
        check("left", &|| shop.reserve([("A", 1)], HOUR));
        check("release", &|| shop.release("left"));
        let read = revision();
        check("stocktake", &|| shop.stocktake("A", 40, read));
        sale.shop.sql().run(&format!(
            "UPDATE stockroom_items SET stock = 7 WHERE sku = 'B' AND tenant = '{way:?}'"
        ));
        check("repair", &|| shop.repair(["B"]));
        check("delete", &|| shop.delete("B"));

        id += 1;
        let read = revision();
        let count = || shop.stocktake_many([Count::exact("A", 30, read)]).key("counts");
        for replayed in [false, true] {
            let report = way.finish(&sale.shop, || count().with(&sale.orders, id)).unwrap();
            assert_eq!(report.replayed, replayed);
        }
    }
    assert_eq!(sale.rows(), Vec::from_iter(1..=id));
}

#[test]
fn a_bad_row_takes_no_stock_and_leaves_its_key_free_in_every_way() {
    let sale = Sale::new();
    for (id, way) in (0..).zip(Way::ALL) {
        let outcome = way.finish(&sale.shop, || sale.take(id).with(&sale.orders, -1));
        assert_only_these_fail(&[outcome], &[(0, &id.to_string())], "is_positive");
        assert!(!way.finish(&sale.shop, || sale.order(id)).unwrap().replayed);
        // The id is taken, and the key is new.
        let outcome = way.finish(&sale.shop, || sale.take(99).with(&sale.orders, id));
        assert_only_these_fail(&[outcome], &[(0, "99")], "");
    }
    sale.assert_sold(0..5);
}

#[test]
fn the_row_shares_the_fate_of_the_hosts_transaction_on_plain_and_pooled_connections() {
    macro_rules! check {
        ($sale:ident, $conn:expr) => {
            let conn = &mut $conn;
            $sale.order(1).run_on(conn).unwrap();
            conn.transaction(|conn| {
                $sale.order(2).run_on(conn)?;
                refused!($sale.order(-1).run_on(conn), Error::Database { .. });
                $sale.order(3).run_on(conn)
            })
            .unwrap();
            let undone = conn.transaction::<(), Error, _>(|conn| {
                $sale.order(4).run_on(conn)?;
                assert_eq!(orders::table.count().get_result(conn), Ok(4_i64));
                Err(diesel::result::Error::RollbackTransaction.into())
            });
            assert!(undone.is_err());
            conn.batch_execute("BEGIN").unwrap();
            $sale.order(5).run_on(conn).unwrap();
            conn.batch_execute("ROLLBACK").unwrap();
            $sale.assert_sold(1..=3);
        };
    }
    let (plain, pooled) = (Sale::new(), Sale::new());
    check!(plain, plain.shop.connection());
    check!(pooled, pooled.shop.host_pool(1).get().unwrap());
}

#[test]
fn a_pool_of_the_hosts_with_one_connection_works() {
    let sale = Sale::new();
    let inventory = InventoryRepository::builder().pool(sale.shop.host_pool(1)).unwrap();
    let order = |id| inventory.take([("A", 1)]).with(&sale.orders, id);
    order(1).run().unwrap();
    refused!(order(-1).run(), Error::Database { .. });
    block_on(order(2).into_future()).unwrap();
    inventory.transaction(|conn: &mut Conn| order(3).run_on(conn)).run().unwrap();
    sale.assert_sold(1..=3);
}

#[test]
fn rows_stay_in_a_test_transaction() {
    let sale = Sale::new();
    let builder = Pool::builder().max_size(1).connection_customizer(Box::new(TestCustomizer));
    let pool = builder.build(ConnectionManager::<Conn>::new(&sale.shop.scratch.url)).unwrap();
    let inventory = InventoryRepository::builder().pool(pool.clone()).unwrap();
    let order = |id| inventory.take([("A", 1)]).with(&sale.orders, id);
    order(1).run().unwrap();
    let responses = [2, -1, 3].map(|id| order(id).into_future());
    assert_eq!(responses.map(|response| block_on(response).is_ok()), [true, false, true]);
    order(4).run_on(&mut pool.get().unwrap()).unwrap();
    inventory.transaction(|conn: &mut Conn| order(5).run_on(conn)).run().unwrap();
    assert_eq!(orders::table.count().get_result(&mut pool.get().unwrap()), Ok(5_i64));
    assert_eq!(inventory.item("A").unwrap().unwrap().stock, 9995);
    drop((inventory, pool));
    sale.assert_sold([]);
}

#[test]
fn a_connection_that_the_writer_cannot_take_is_a_mismatch() {
    /// Diesel takes it for another type than the pool's usual one.
    struct Manager(ConnectionManager<Conn>);
    impl diesel::r2d2::ManageConnection for Manager {
        type Connection = Conn;
        type Error = diesel::r2d2::Error;

        fn connect(&self) -> Result<Conn, Self::Error> {
            self.0.connect()
        }
        fn is_valid(&self, conn: &mut Conn) -> Result<(), Self::Error> {
            self.0.is_valid(conn)
        }
        fn has_broken(&self, conn: &mut Conn) -> bool {
            self.0.has_broken(conn)
        }
    }
    let sale = Sale::new();
    let manager = Manager(ConnectionManager::new(&sale.shop.scratch.url));
    let pool = Pool::builder().max_size(1).build(manager).unwrap();
    refused!(sale.order(1).run_on(&mut pool.get().unwrap()), Error::ConnectionMismatch { .. });
    assert!(sale.calls().is_empty());
    sale.assert_sold([]);
}

#[cfg(all(feature = "sqlite", feature = "postgres"))]
#[test]
fn a_writer_for_another_database_is_a_mismatch_in_every_way() {
    let sale = Sale::new();
    let other = match BACKEND {
        Backend::Sqlite => BatchWriter::new(|_: &mut PgConnection, _: &[(&Receipt, &())]| Ok(())),
        _ => BatchWriter::new(|_: &mut SqliteConnection, _: &[(&Receipt, &())]| Ok(())),
    };
    for way in Way::ALL {
        let outcome = way.finish(&sale.shop, || sale.order(1).with(&other, ()));
        refused!(outcome, Error::ConnectionMismatch { .. });
    }
    assert!(sale.calls().is_empty());
    sale.assert_sold([]);
}

#[test]
fn a_round_calls_its_writer_once_with_what_is_newly_applied() {
    let sale = Sale::new();
    sale.order(1).run().unwrap();
    sale.shop.instance().take([("A", 1)]).key("2").with(&sale.orders, 2).run().unwrap();
    sale.calls();
    let outcomes = sale.in_one_round([
        sale.order(3),
        sale.take(1).with(&sale.orders, 11),
        sale.take(2).with(&sale.orders, 12),
        sale.take(3).with(&sale.orders, 13),
        sale.shop.take([("A", 20_000)]).with(&sale.orders, 14),
        sale.shop.take([("A", 2)]).key("1").with(&sale.orders, 15),
        sale.shop.restock([("A", 1)]),
        sale.order(4),
    ]);
    assert!(outcomes[1..4].iter().all(|outcome| outcome.as_ref().unwrap().replayed));
    refused!(&outcomes[4], Error::InsufficientStock { .. });
    refused!(&outcomes[5], Error::KeyReused { .. });
    assert_eq!(sale.calls(), [[3, 4]]);
    sale.assert_sold(1..=4);
}

#[test]
fn a_refused_payment_closes_its_hold_and_writes_no_row() {
    let sale = Sale::new();
    sale.shop.reserve([("A", 1)], HOUR).key("cart").run().unwrap();
    sale.shop.adjust("A", -10_000).run().unwrap();
    let pay = || sale.shop.confirm_or_take("cart").with(&sale.orders, 1).run();
    refused!(pay(), Error::InsufficientStock { .. });
    refused!(pay(), Error::HoldClosed { .. });
    assert!(sale.calls().is_empty());
}

#[test]
fn instances_that_race_for_keys_and_stock_write_one_row_for_each_sale() {
    let sale = Sale::new();
    sale.shop.adjust("A", -9970).run().unwrap();
    let instances = sale.shop.instances(3);
    race(6, |thread| {
        for id in 0..40 {
            let order = instances[thread % 3].take([("A", 1)]).key(id.to_string());
            assert_eq!(sold(order.with(&sale.orders, id).run()), id < 30);
        }
    });
    sale.assert_sold(0..30);
}

#[test]
fn a_writer_may_upsert_and_update_in_several_tables() {
    let sale = Sale::new();
    sale.shop.sql().run(
        "CREATE TABLE buyers (id bigint PRIMARY KEY, n bigint);
         CREATE TABLE totals (n bigint); INSERT INTO totals VALUES (0)",
    );
    let conflict = match BACKEND.is_mysql() {
        true => "ON DUPLICATE KEY UPDATE",
        false => "ON CONFLICT (id) DO UPDATE SET",
    };
    let writer = BatchWriter::new(move |conn: &mut Conn, batch: &[(&Receipt, &i64)]| {
        for buyer in batch.iter().map(|(_, id)| **id % 2) {
            let upsert =
                format!("INSERT INTO buyers VALUES ({buyer}, 1) {conflict} n = buyers.n + 1");
            conn.batch_execute(&upsert)?;
        }
        conn.batch_execute(&format!("UPDATE totals SET n = n + {}", batch.len()))?;
        insert(conn, batch)
    });
    // The attempts that the bad row spoils must not be counted.
    let outcomes = sale.in_one_round([1, 2, -4, 3, 5].map(|id| sale.take(id).with(&writer, id)));
    assert_only_these_fail(&outcomes, &[(2, "-4")], "is_positive");
    assert_eq!(sale.shop.sql().numbers("SELECT n FROM buyers ORDER BY id"), [1, 3]);
    assert_eq!(sale.shop.sql().number("SELECT n FROM totals"), 4);
    sale.assert_sold([1, 2, 3, 5]);
}

#[test]
fn a_transaction_in_a_writer_is_a_savepoint() {
    let sale = Sale::new();
    let writer = BatchWriter::new(|conn: &mut Conn, batch: &[(&Receipt, &i64)]| {
        let undone = conn.transaction(|conn| {
            conn.batch_execute("INSERT INTO orders VALUES (1000)")?;
            conn.batch_execute("INSERT INTO orders VALUES (-1)")
        });
        assert!(undone.is_err());
        conn.transaction(|conn| insert(conn, batch))
    });
    for (id, way) in (0..).zip(Way::ALL) {
        way.finish(&sale.shop, || sale.take(id).with(&writer, id)).unwrap();
        let spoilt = || sale.take(99).with(&writer, 99).with(&sale.orders, -1);
        refused!(way.finish(&sale.shop, spoilt), Error::Database { .. });
    }
    sale.assert_sold(0..5);
}

#[test]
fn rows_that_break_a_constraint_fail_alone() {
    let sale = Sale::new();
    let ids = || (1..=200).map(|id| if [1, 77, 78, 200].contains(&id) { -id } else { id });
    let outcomes = sale.in_one_round(ids().map(|id| sale.order(id)));
    let failing = [(0, "-1"), (76, "-77"), (77, "-78"), (199, "-200")];
    assert_only_these_fail(&outcomes, &failing, "is_positive");
    sale.assert_sold(ids().filter(|id| *id > 0));
    let calls = sale.calls();
    assert!(calls.len() < 50, "{} calls", calls.len());
    assert_eq!(calls.last().unwrap().len(), 196, "the others still share a commit");
}

#[test]
fn a_row_that_clashes_with_a_stored_one_or_a_neighbour_is_no_repeated_key() {
    let sale = Sale::new();
    sale.order(1).run().unwrap();
    let rows = [(2, 2), (11, 1), (3, 3), (12, 2), (4, 4)];
    let outcomes = sale.in_one_round(rows.map(|(key, id)| sale.take(key).with(&sale.orders, id)));
    let text = if BACKEND == Backend::Sqlite { "unique" } else { "duplicate" };
    assert_only_these_fail(&outcomes, &[(1, "11"), (3, "12")], text);
    sale.assert_sold(1..=4);
}

#[test]
fn the_unit_and_the_key_of_a_failed_row_go_to_its_neighbours() {
    let sale = Sale::new();
    sale.shop.adjust("A", -10_000).run().unwrap();
    let outcomes =
        sale.in_one_round([sale.take(1).with(&sale.orders, -1), sale.order(1), sale.order(2)]);
    assert_only_these_fail(&outcomes[..2], &[(0, "1")], "is_positive");
    refused!(&outcomes[2], Error::InsufficientStock { .. });
    sale.assert_sold([1]);
}

#[test]
fn a_row_that_panics_fails_alone_even_in_a_nested_transaction() {
    let sale = Sale::new();
    let writer = BatchWriter::new(|conn: &mut Conn, batch: &[(&Receipt, &i64)]| {
        let has = |id| batch.iter().any(|row| *row.1 == id);
        conn.transaction(|conn| insert(conn, batch).inspect(|_| assert!(!has(13), "unlucky")))
            .inspect(|_| assert!(!has(17), "unlucky"))
    });
    let order = |id| sale.take(id).with(&writer, id);
    let outcomes = sale.in_one_round([1, 13, 2, 17, 3].map(order));
    assert_only_these_fail(&outcomes, &[(1, "13"), (3, "17")], "unlucky");
    for (id, way) in (4..).zip(Way::ALL) {
        assert_only_these_fail(&[way.finish(&sale.shop, || order(13))], &[(0, "13")], "unlucky");
        way.finish(&sale.shop, || order(id)).unwrap();
    }
    sale.assert_sold(1..=8);
}

/// At the value `true`, it hides that the transaction has ended, or on PostgreSQL that it is
/// aborted.
fn swallower() -> BatchWriter<bool> {
    let fatal = match BACKEND {
        Backend::Postgres => "INSERT INTO orders VALUES (-1)",
        Backend::Sqlite => "INSERT OR ROLLBACK INTO orders VALUES (-1)",
        // What a deadlock does.
        _ => "ROLLBACK",
    };
    BatchWriter::new(move |conn: &mut Conn, batch: &[(&Receipt, &bool)]| {
        if batch.iter().any(|row| *row.1) {
            let _ = conn.batch_execute(fatal);
        }
        Ok(())
    })
}

#[test]
fn many_rows_whose_fatal_errors_are_swallowed_fail_no_others() {
    let (sale, swallower) = (Sale::new(), swallower());
    let is_good = |id: &i64| id % 50 == 0;
    let orders = (1..=100).map(|id| sale.order(id).with(&swallower, !is_good(&id)));
    let outcomes = sale.in_one_round(orders);
    assert!(outcomes[49].is_ok() && outcomes[99].is_ok(), "{:?}", [&outcomes[49], &outcomes[99]]);
    sale.assert_sold((1..=100).filter(is_good));
}

#[test]
fn a_row_whose_fatal_error_is_swallowed_fails_alone() {
    let (sale, swallower) = (Sale::new(), swallower());
    let outcomes = sale.in_one_round((1..=4).map(|id| sale.order(id).with(&swallower, id == 3)));
    assert_only_these_fail(&outcomes, &[(2, "3")], "");
    let order = || sale.order(3).with(&swallower, true);
    assert!(order().run().is_err());
    assert!(order().run_on(&mut sale.shop.connection()).is_err());
    // A closure is run again until the deadline.
    let brief = InventoryRepository::builder().deadline(std::time::Duration::from_secs(1));
    let brief = brief.connect(&sale.shop.scratch.url).unwrap();
    assert!(brief.transaction(|conn: &mut Conn| order().run_on(conn)).run().is_err());
    sale.assert_sold([1, 2, 4]);
}

/// Its rows would commit by themselves.
#[test]
fn no_writer_runs_after_one_that_has_ended_the_transaction() {
    let (sale, swallower) = (Sale::new(), swallower());
    let order = |id| sale.take(id).with(&swallower, id == 3).with(&sale.orders, id);
    assert_only_these_fail(&sale.in_one_round((1..=4).map(order)), &[(2, "3")], "");
    assert!(order(3).run_on(&mut sale.shop.connection()).is_err());
    sale.assert_sold([1, 2, 4]);
}

#[test]
fn rows_of_30_columns_fit_in_a_round_of_5000() {
    let sale = Sale::new();
    let columns = Vec::from_iter((0..30).map(|column| format!("c{column} bigint")));
    sale.shop.sql().run(&format!("CREATE TABLE wide ({})", columns.join(", ")));
    let writer = BatchWriter::new(|conn: &mut Conn, batch: &[(&Receipt, &i64)]| {
        let mark = |number| match BACKEND {
            Backend::Postgres => format!("${number}"),
            _ => "?".to_owned(),
        };
        let row = |row: usize| Vec::from_iter((1..=30).map(|at| mark(row * 30 + at))).join(", ");
        let rows = Vec::from_iter((0..batch.len()).map(row)).join("), (");
        let mut insert =
            diesel::sql_query(format!("INSERT INTO wide VALUES ({rows})")).into_boxed();
        for id in batch.iter().flat_map(|(_, id)| [**id; 30]) {
            insert = insert.bind::<diesel::sql_types::BigInt, _>(id);
        }
        insert.execute(conn)
    });
    let outcomes = sale.in_one_round((0..5000).map(|id| sale.order(id).with(&writer, id)));
    assert_only_these_fail(&outcomes, &[], "");
    let sizes = Vec::from_iter(sale.calls().iter().map(Vec::len));
    assert_eq!(sizes.iter().sum::<usize>(), 5000, "an attempt has failed: {sizes:?}");
    assert_eq!(sizes.iter().max(), Some(&1024));
    assert_eq!(sale.shop.sql().number("SELECT COUNT(DISTINCT c29) AS n FROM wide"), 5000);
    sale.assert_sold(0..5000);
}

#[test]
fn writers_share_a_round_and_a_requests_rows_are_written_in_their_order() {
    let sale = Sale::new();
    sale.shop.sql().run("CREATE TABLE notes (n bigint)");
    // It notes how many rows the order has by then.
    let notes = BatchWriter::new(|conn: &mut Conn, batch: &[(&Receipt, &&str)]| {
        batch.iter().try_for_each(|(_, id)| {
            conn.batch_execute(&format!(
                "INSERT INTO notes SELECT COUNT(*) FROM orders WHERE id = {id}"
            ))
        })
    });
    let outcomes = sale.in_one_round([
        sale.take(1).with(&notes, "1").with(&sale.orders.clone(), 1),
        sale.order(2).with(&notes, "2"),
        sale.order(3).with(&notes, "no_such_column"),
        sale.order(4).with(&sale.orders, 5),
        sale.take(5),
    ]);
    assert_only_these_fail(&outcomes, &[(2, "3")], "no_such_column");
    assert_eq!(sale.calls().last().unwrap(), &[1, 2, 4, 5]);
    assert_eq!(sale.shop.sql().numbers("SELECT n FROM notes ORDER BY n"), [0, 1]);
    sale.assert_sold([1, 2, 4, 5]);
}
