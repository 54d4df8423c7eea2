//! The host's transaction and its session's settings are the host's.

use diesel::connection::SimpleConnection;
use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::r2d2::{ConnectionManager, Pool, TestCustomizer};
use diesel::sql_types::{BigInt, Text};
use futures_lite::future::block_on;
use stockroom::{Error, History, HoldState, InventoryRepository, Listing, Result};

use super::own_tables::{CREATE_TICKET, Ticket, row, sell};
use super::shop::{HOUR, Shop, refused, sold};
use crate::support::Backend;
use crate::{BACKEND, Conn};

type HostPool = Pool<ConnectionManager<Conn>>;

const COUNT_ORDERS: &str = "SELECT COUNT(*) AS n FROM orders";

/// It has item A, a tenant with an item, a ticket and an order row.
fn shop() -> Shop {
    let shop = Shop::with(&[("A", 5)]);
    shop.tenant("acme").create("A", 5).run().unwrap();
    shop.sql().run(&format!(
        "{CREATE_TICKET}; CREATE TABLE orders (id integer PRIMARY KEY);
         INSERT INTO ticket VALUES (1, 1000, 7); INSERT INTO orders VALUES (1)"
    ));
    shop
}

#[track_caller]
fn assert_untouched(shop: &Shop) {
    let mut sql = shop.sql();
    let counts = [
        COUNT_ORDERS,
        "SELECT COUNT(*) AS n FROM stockroom_ledger",
        "SELECT COUNT(*) AS n FROM ticket",
        "SELECT MAX(version) AS n FROM ticket",
    ];
    assert_eq!(counts.map(|count| sql.number(count)), [1, 2, 1, 7], "something was committed");
}

/// Runs `calls` on a pool whose connection is in Diesel's test transaction, after a `DELETE`.
fn in_a_test_transaction(calls: impl FnOnce(&InventoryRepository, &HostPool) -> Result<()>) {
    let shop = shop();
    let builder = Pool::builder().max_size(1).connection_customizer(Box::new(TestCustomizer));
    let pool: HostPool = builder.build(ConnectionManager::new(&shop.scratch.url)).unwrap();
    pool.get().unwrap().batch_execute("DELETE FROM orders").unwrap();
    let inventory = InventoryRepository::builder().pool(pool.clone()).unwrap();
    let outcome = calls(&inventory, &pool);
    assert_untouched(&shop);
    outcome.unwrap();

    let orders = sql::<BigInt>(COUNT_ORDERS).get_result(&mut pool.get().unwrap());
    assert_eq!(orders, Ok(0_i64), "the test's transaction was rolled back");
    drop((inventory, pool));
    assert_untouched(&shop);
}

#[test]
fn requests_and_reads_work_in_a_test_transaction() {
    in_a_test_transaction(|inventory, pool| {
        inventory.take([("A", 1)]).key("sale").run()?;
        assert!(inventory.take([("A", 1)]).key("sale").run()?.replayed);
        assert!(!sold(inventory.take([("A", 5)]).run()));
        block_on(inventory.reserve([("A", 1)], HOUR).key("cart").into_future())?;
        inventory.confirm("cart").run_on(&mut pool.get().unwrap())?;
        inventory.create_many((0..100).map(|index| (format!("sku-{index}"), 1))).run()?;
        inventory.repair(["A"]).run()?;

        let all = Listing::first(200);
        assert_eq!(inventory.item("A")?.unwrap().stock, 3);
        assert_eq!(inventory.cached_item("A").run()?.unwrap().stock, 3);
        assert_eq!(inventory.hold("cart")?.unwrap().state, HoldState::Confirmed);
        assert_eq!(inventory.order("sale")?.len(), 1);
        assert_eq!(inventory.history("A", History::oldest(10))?.items.len(), 4);
        assert_eq!(inventory.list(&all)?.items.len(), 101);
        assert!(inventory.audit(&all)?.items.is_empty() && inventory.sweep(&all)?.items.is_empty());
        Ok(())
    });
}

#[test]
fn closures_work_in_a_test_transaction() {
    in_a_test_transaction(|inventory, _| {
        let sell = |units| {
            let work = inventory.transaction(|conn: &mut Conn| {
                inventory.take([("A", 1)]).run_on(conn)?;
                inventory.take([("A", units)]).run_on(conn)
            });
            work.run()
        };
        sell(1)?;
        assert!(!sold(sell(5)));
        assert_eq!(inventory.item("A")?.unwrap().stock, 3);
        Ok(())
    });
}

#[test]
fn own_tables_work_in_a_test_transaction() {
    in_a_test_transaction(|inventory, _| {
        let tickets = inventory.repository::<Ticket>();
        tickets.modify(1, sell).run()?;
        block_on(tickets.touch(1).into_future())?;
        tickets.insert(&row(2, 1, 0)).run()?;
        refused!(tickets.insert(&row(2, 1, 0)).run(), Error::AlreadyExists { .. });
        tickets.update(&row(2, 5, 0)).run()?;
        tickets.delete(2, 1).run()?;
        assert_eq!(tickets.find(1).run()?, Some(row(1, 999, 9)));
        Ok(())
    });
}

#[test]
fn a_purge_works_in_a_test_transaction() {
    in_a_test_transaction(|inventory, _| {
        assert_eq!(inventory.purge_tenant("acme")?, 1);
        assert!(inventory.tenants(None, 10)?.is_empty());
        Ok(())
    });
}

#[test]
fn migrating_with_nothing_pending_works_in_a_test_transaction() {
    in_a_test_transaction(|inventory, _| inventory.migrate());
}

/// Runs `calls` after a `BEGIN` that Diesel knows nothing of, first to roll back and then to
/// commit.
fn after_a_raw_begin(calls: impl Fn(&Shop, &mut Conn) -> Result<()>) -> Shop {
    let shop = shop();
    let mut connection = shop.connection();
    for end in ["ROLLBACK", "COMMIT"] {
        connection.batch_execute("BEGIN; DELETE FROM orders").unwrap();
        let outcome = calls(&shop, &mut connection);
        assert_untouched(&shop);
        outcome.unwrap();
        connection.batch_execute(end).unwrap();
    }
    assert_eq!(shop.sql().number(COUNT_ORDERS), 0);
    shop
}

#[test]
fn a_request_joins_a_transaction_that_was_begun_with_sql() {
    let shop = after_a_raw_begin(|shop, conn| {
        shop.take([("A", 1)]).run_on(conn)?;
        assert!(!sold(shop.take([("A", 5)]).run_on(conn)));
        Ok(())
    });
    assert_eq!(shop.stock("A"), 4);
}

#[test]
fn own_tables_join_a_transaction_that_was_begun_with_sql() {
    let shop = after_a_raw_begin(|shop, conn| {
        let tickets = shop.repository::<Ticket>();
        tickets.modify(1, sell).run_on(conn)?;
        refused!(tickets.insert(&row(1, 1, 0)).run_on(conn), Error::AlreadyExists { .. });
        tickets.touch(1).run_on(conn).map(drop)
    });
    assert_eq!(shop.repository::<Ticket>().find(1).run().unwrap(), Some(row(1, 999, 9)));
}

fn settings(connection: &mut Conn) -> String {
    let query = match BACKEND {
        Backend::Sqlite => {
            "SELECT timeout || ' ' || foreign_keys || ' ' || synchronous
             FROM pragma_busy_timeout, pragma_foreign_keys, pragma_synchronous"
        }
        Backend::Postgres => {
            "SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings"
        }
        _ => {
            "SELECT CONCAT_WS(' ', @@innodb_lock_wait_timeout, @@lock_wait_timeout, @@wait_timeout,
                 @@lc_messages, @@autocommit, @@sql_mode, @@time_zone
                 /*M! , @@tx_read_only, @@tx_isolation, @@max_statement_time, @@wsrep_sync_wait */)"
        }
    };
    sql::<Text>(query).get_result(connection).unwrap()
}

#[test]
fn a_sessions_settings_are_left_as_they_were_found() {
    let shop = shop();
    let pool = shop.host_pool(1);
    let connection = || pool.get().unwrap();
    let unusual = match BACKEND {
        Backend::Sqlite => "PRAGMA busy_timeout = 4321",
        Backend::Postgres => "SET lock_timeout = 4321",
        _ => "SET innodb_lock_wait_timeout = 43, lock_wait_timeout = 21, lc_messages = 'de_DE'",
    };
    connection().batch_execute(unusual).unwrap();
    let found = settings(&mut connection());

    let inventory = InventoryRepository::builder().pool(pool.clone()).unwrap();
    let tickets = inventory.repository::<Ticket>();
    let on_connection = |conn: &mut Conn| {
        let before = settings(conn);
        inventory.take([("A", 1)]).run_on(conn)?;
        assert!(!sold(inventory.take([("A", 9)]).run_on(conn)));
        tickets.modify(1, sell).run_on(conn)?;
        assert_eq!(settings(conn), before);
        Ok::<_, Error>(())
    };
    let calls: [(&str, &dyn Fn() -> Result<()>); 8] = [
        ("run_on", &|| on_connection(&mut connection())),
        ("run_on in a transaction", &|| connection().transaction(|conn| on_connection(conn))),
        ("run", &|| inventory.take([("A", 1)]).run().map(drop)),
        ("item", &|| inventory.item("A").map(drop)),
        ("transaction", &|| inventory.transaction(on_connection).run()),
        ("modify", &|| tickets.modify(1, sell).run().map(drop)),
        ("purge_tenant", &|| inventory.purge_tenant("acme").map(drop)),
        ("migrate", &|| inventory.migrate()),
    ];
    for (name, call) in calls {
        call().unwrap();
        assert_eq!(settings(&mut connection()), found, "after {name}");
    }
}

/// SQLite then refuses to begin for the lock, before it would refuse for the open transaction.
#[test]
fn a_transaction_that_was_begun_with_sql_is_noticed_after_another_writer() {
    let shop = shop();
    let mut connection = shop.connection();
    connection.batch_execute("BEGIN; SELECT COUNT(*) FROM orders").unwrap();
    shop.take([("A", 1)]).run().unwrap();
    let outcome = shop.take([("A", 1)]).run_on(&mut connection);
    assert!(matches!(outcome, Ok(_) | Err(Error::RestartTransaction { .. })), "{outcome:?}");
    connection.batch_execute("ROLLBACK").unwrap();
    assert_eq!(shop.stock("A"), 4);
}

/// As after a deadlock on MySQL, Diesel believes in a transaction that the server has ended.
#[test]
fn a_request_in_a_transaction_that_has_ended_is_whole_or_absent() {
    let shop = shop();
    let mut outcome = Ok(());
    let _ = shop.connection().transaction(|conn| {
        conn.batch_execute("ROLLBACK")?;
        outcome = shop.take([("A", 1)]).run_on(conn).map(drop);
        Ok::<_, Error>(())
    });
    assert_eq!(shop.stock("A"), 5 - i64::from(outcome.is_ok()), "{outcome:?}");
}
