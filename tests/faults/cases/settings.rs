//! Servers and sessions with unusual settings, rights or versions.

use std::time::Duration;

use diesel::connection::SimpleConnection;
use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::r2d2::{ConnectionManager, Pool, R2D2Connection};
use diesel::sql_types::Text;
use stockroom::{Error, InventoryRepository, Result};

use super::seats::{CREATE_SEATS, Seat};
use super::{on_each_server, with_deadline};
use crate::servers::Servers;
use crate::support::proxy::{Harm, Proxy};
use crate::support::{Scratch, without_hanging};

fn pool_of_one(url: &str) -> Pool<ConnectionManager<MysqlConnection>> {
    Pool::builder().max_size(1).build(ConnectionManager::new(url)).unwrap()
}

/// Gives the URL of a shop with 100 tickets and two seats.
fn open_shop(servers: &Servers, name: &str) -> String {
    let url = servers.open_shop(name);
    InventoryRepository::connect(&url).unwrap().create("ticket", 100).run().unwrap();
    servers.admin(name).run(CREATE_SEATS);
    url
}

fn session(connection: &mut MysqlConnection) -> String {
    let settings = "SELECT CONCAT_WS(' ', @@tx_read_only, @@innodb_lock_wait_timeout,
        @@lock_wait_timeout, @@wait_timeout, @@in_transaction)";
    sql::<Text>(settings).get_result(connection).unwrap()
}

#[test]
fn a_server_that_prepares_no_more_statements_leaves_no_session_changed() {
    let servers = Servers::start(&["mariadb"]);
    let (url, mut admin) = (open_shop(&servers, "mariadb"), servers.admin("mariadb"));
    for way in ["run_on", "run_on in a transaction", "run", "touch"] {
        let pool = pool_of_one(&url);
        let found = session(&mut pool.get().unwrap());
        let inventory = with_deadline(1000).pool(pool.clone()).unwrap();
        let sell = || inventory.take([("ticket", 1)]);
        inventory.item("ticket").unwrap();

        // It is taken first, because r2d2's test of a connection may need a statement too.
        let mut borrowed = way.starts_with("run_on").then(|| pool.get().unwrap());
        admin.run("SET GLOBAL max_prepared_stmt_count = 0");
        let outcome = match (way, &mut borrowed) {
            ("run_on", Some(conn)) => sell().run_on(conn).map(drop),
            (_, Some(conn)) => conn.transaction(|conn| sell().run_on(conn)).map(drop),
            ("run", None) => sell().run().map(drop),
            (_, None) => inventory.repository::<Seat>().touch(1).run().map(drop),
        };
        admin.run("SET GLOBAL max_prepared_stmt_count = DEFAULT");
        assert!(outcome.is_err(), "{way}");

        // One that could not be restored must be marked as broken, and the pool then replaces it.
        let kept = borrowed.and_then(|mut conn| (!conn.is_broken()).then_some(conn));
        assert_eq!(session(&mut kept.unwrap_or_else(|| pool.get().unwrap())), found, "{way}");
    }
}

/// Each call must see, and be seen by, a session that commits by itself.
fn assert_right_answers(servers: &Servers, inventory: &InventoryRepository) {
    let (mut other, seats) = (servers.admin("mariadb"), inventory.repository::<Seat>());
    other.run("SET autocommit = 1, innodb_lock_wait_timeout = 5");
    for stock in [50, 20] {
        other.run(&format!(
            "UPDATE stockroom_items SET stock = {stock}; UPDATE seats SET price = {stock}"
        ));
        assert_eq!(inventory.item("ticket").unwrap().unwrap().stock, stock);
        assert_eq!(i64::from(seats.find(1).run().unwrap().unwrap().price), stock);
    }
    inventory.take([("ticket", 1)]).run().unwrap();
    let sell = |conn: &mut MysqlConnection| inventory.take([("ticket", 1)]).run_on(conn);
    inventory.transaction(sell).run().unwrap();
    assert_eq!(other.number("SELECT stock AS n FROM stockroom_items"), 18);
    seats.touch(1).run().unwrap();
    assert_eq!(other.number("SELECT MAX(version) AS n FROM seats"), 1);
    inventory.tenant("acme").create("anvil", 1).run().unwrap();
    inventory.purge_tenant("acme").unwrap();
    assert_eq!(other.number("SELECT COUNT(*) AS n FROM stockroom_items"), 1);
}

#[test]
fn a_server_without_autocommit_gives_right_answers() {
    let servers = Servers::start(&["mariadb"]);
    let url = open_shop(&servers, "mariadb");
    servers.admin("mariadb").run("SET GLOBAL autocommit = 0");
    let inventory = InventoryRepository::builder().connections(1).connect(url).unwrap();
    inventory.migrate().unwrap();
    assert_right_answers(&servers, &inventory);
}

#[test]
fn a_hosts_pool_without_autocommit_gives_right_answers_and_stays_so() {
    let servers = Servers::start(&["mariadb"]);
    let pool = pool_of_one(&open_shop(&servers, "mariadb"));
    pool.get().unwrap().batch_execute("SET autocommit = 0").unwrap();
    assert_right_answers(&servers, &InventoryRepository::builder().pool(pool.clone()).unwrap());
    let state = sql::<Text>("SELECT CONCAT_WS(' ', @@autocommit + 0, @@in_transaction)");
    assert_eq!(state.get_result::<String>(&mut pool.get().unwrap()).unwrap(), "0 0");
}

#[test]
fn a_timeout_that_rolls_the_whole_transaction_back_asks_for_a_restart() {
    let servers =
        Servers::mariadb_with("--innodb-rollback-on-timeout --innodb-lock-wait-timeout=1");
    let (url, mut holder) = (open_shop(&servers, "mariadb"), servers.admin("mariadb"));
    // The server's timeout must come before the deadline, which ends only the statement.
    let inventory = with_deadline(60_000).connect(&url).unwrap();
    let seats = inventory.repository::<Seat>();
    holder.run("BEGIN; SELECT * FROM seats FOR UPDATE; SELECT * FROM stockroom_items FOR UPDATE");
    let seat = Seat { id: 1, price: 20, version: 0 };
    let reprice = |seat: &mut Seat| {
        seat.price += 1;
        Ok::<_, Error>(())
    };
    for verb in ["take", "modify", "update", "delete", "insert"] {
        let mut outcome = Ok(());
        // The caller carries on regardless, and tries to commit.
        let _ = MysqlConnection::establish(&url).unwrap().transaction(|conn| {
            conn.batch_execute("INSERT INTO orders VALUES (1)")?;
            outcome = match verb {
                "take" => inventory.take([("ticket", 1)]).run_on(conn).map(drop),
                "modify" => seats.modify(1, reprice).run_on(conn).map(drop),
                "update" => seats.update(&seat).run_on(conn).map(drop),
                "delete" => seats.delete(1, 0).run_on(conn),
                _ => seats.insert(&seat).run_on(conn),
            };
            conn.batch_execute("INSERT INTO orders VALUES (2)")
        });
        assert!(matches!(outcome, Err(Error::RestartTransaction { .. })), "{verb}: {outcome:?}");
        assert_eq!(
            servers.admin("mariadb").number("SELECT COUNT(*) AS n FROM orders"),
            0,
            "{verb}"
        );
    }
}

#[test]
fn a_url_that_requires_tls_does_not_connect_without_it() {
    let servers = Servers::mariadb_with("--skip-ssl");
    for scheme in ["mysql:", "mariadb:"] {
        let url = servers.admin_url("mariadb").replace("mysql:", scheme);
        InventoryRepository::connect(format!("{url}?ssl_mode=disabled")).unwrap();
        for mode in ["required", "REQUIRED", "verify_ca", "verify_identity"] {
            let outcome = InventoryRepository::connect(format!("{url}?ssl_mode={mode}"));
            let message = outcome.expect_err(mode).to_string().to_lowercase();
            assert!(message.contains("ssl") || message.contains("tls"), "{message}");
        }
    }
}

#[test]
fn a_long_connect_timeout_waits_for_a_slow_server() {
    on_each_server(|backend| {
        let scratch = Scratch::new(backend);
        let proxy = Proxy::new(&scratch.url);
        proxy.harm_new(Some(Harm::Delay(Duration::from_secs(8))));
        InventoryRepository::connect(format!("{}?connect_timeout=30", proxy.url)).unwrap();
    });
}

fn migrate_with_data_rights_only(name: &str, grants: &str, administrator: &str) {
    let servers = Servers::start(&[name]);
    open_shop(&servers, name);
    servers.admin(name).run(grants);
    let url = servers.admin_url(name).replace(administrator, "//clerk@");
    let inventory = InventoryRepository::connect(url).unwrap();
    inventory.migrate().unwrap();
    inventory.create("mug", 1).run().unwrap();
    inventory.take([("mug", 1)]).run().unwrap();
}

#[test]
fn data_rights_are_enough_to_migrate_nothing_on_postgres() {
    let grants = "CREATE ROLE clerk LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO clerk";
    migrate_with_data_rights_only("postgres", grants, "//stockroom@");
}

#[test]
fn data_rights_are_enough_to_migrate_nothing_on_mariadb() {
    // A new server lets everybody do anything in the database `test`.
    let grants = "CREATE USER clerk@localhost, clerk@'127.0.0.1';
        GRANT SELECT, INSERT, UPDATE, DELETE ON test.* TO clerk@localhost, clerk@'127.0.0.1';
        DELETE FROM mysql.db WHERE user IN ('', 'PUBLIC'); FLUSH PRIVILEGES";
    migrate_with_data_rights_only("mariadb", grants, "//root@");
}

#[test]
fn a_server_that_is_too_old_is_told_the_minimum() {
    for (version, minimum) in [
        ("5.7.44", "MySQL 8.0.16"),
        ("8.0.15", "MySQL 8.0.16"),
        ("10.5.27-MariaDB", "MariaDB 10.6"),
    ] {
        let servers = Servers::mariadb_with(&format!("--version={version}"));
        let url = servers.admin_url("mariadb");
        let hosted = || InventoryRepository::builder().pool(pool_of_one(&url));
        for outcome in [
            InventoryRepository::connect(&url).map(drop),
            hosted().and_then(|inventory| inventory.item("ticket")).map(drop),
            hosted().and_then(|inventory| inventory.create("ticket", 1).run()).map(drop),
            hosted().and_then(|inventory| inventory.migrate()),
        ] {
            let names_it = |error: &Error| error.to_string().contains(minimum);
            assert!(outcome.as_ref().is_err_and(names_it), "{version}: {outcome:?}");
        }
    }
}

/// The clients get the same server connection in turn, and their statements' names collide.
#[test]
fn pgbouncer_without_the_setting_is_told_its_name() {
    let servers = Servers::start(&["pgbouncer"]);
    open_shop(&servers, "postgres");
    let calls: [fn(InventoryRepository) -> Result<()>; 4] = [
        |inventory| inventory.item("ticket").map(drop),
        |inventory| inventory.take([("ticket", 1)]).run().map(drop),
        |inventory| inventory.repository::<Seat>().touch(1).run().map(drop),
        |inventory| {
            let sell = |conn: &mut PgConnection| inventory.take([("ticket", 1)]).run_on(conn);
            inventory.transaction(sell).run().map(drop)
        },
    ];
    for call in calls {
        let url = servers.url("pgbouncer");
        let client = move |_| with_deadline(2000).connect(&url).and_then(call).err();
        let error = without_hanging(|| (0..10).find_map(client)).expect("no names collided");
        assert!(error.to_string().contains("behind_pooler"), "{error}");
    }
}
