//! Poolers, standbys and clusters.

use std::thread;
use std::time::Duration;

use diesel::connection::SimpleConnection;
use diesel::r2d2::{ConnectionManager, Pool};
use diesel::{Connection, MysqlConnection, PgConnection};
use stockroom::{Error, InventoryRepository};

use super::insist;
use super::seats::{CREATE_SEATS, Seat};
use crate::run::wait_for;
use crate::servers::Servers;

#[test]
fn ten_connections_share_two_behind_pgbouncer() {
    let servers = Servers::start(&["pgbouncer"]);
    let connect = || {
        let builder = InventoryRepository::builder().behind_pooler(true);
        let inventory = builder.connections(1).connect(servers.url("pgbouncer")).unwrap();
        inventory.migrate().unwrap();
        inventory
    };
    connect().create("ticket", 600).run().unwrap();
    thread::scope(|scope| {
        for inventory in (0..10).map(|_| connect()).collect::<Vec<_>>() {
            scope.spawn(move || {
                for _ in 0..20 {
                    let sell = || inventory.take([("ticket", 1)]);
                    sell().run().unwrap();
                    inventory
                        .transaction(|conn: &mut PgConnection| sell().run_on(conn))
                        .run()
                        .unwrap();
                    let hold = inventory.reserve([("ticket", 1)], Duration::from_secs(600));
                    inventory.confirm(hold.run().unwrap().key).run().unwrap();
                    inventory.item("ticket").unwrap();
                }
            });
        }
    });
    assert_eq!(connect().item("ticket").unwrap().unwrap().stock, 0);
    let others =
        "SELECT count(*) - 1 AS n FROM pg_stat_activity WHERE backend_type = 'client backend'";
    assert_eq!(servers.admin("postgres").number(others), 2);
}

/// In a planned switchover the old primary stays up, and keeps its connections.
#[test]
fn cluster_whose_old_primary_turns_read_only_is_followed_to_the_new_one() {
    let servers = Servers::start(&["primary", "standby"]);
    servers.open_shop("primary");
    let connect = || InventoryRepository::connect(servers.standby_then_primary()).unwrap();
    let (requests, closures) = (connect(), connect());
    requests.create("ticket", 5).run().unwrap();

    servers.set_read_only("primary", true);
    servers.admin("standby").run("SELECT pg_promote()");
    insist(&requests, "order");
    wait_for("a closure to reach the new primary", || {
        let work = closures.transaction(|conn: &mut PgConnection| {
            Ok::<_, Error>(conn.batch_execute("INSERT INTO orders VALUES (1)")?)
        });
        work.run().is_ok()
    });
    let mut promoted = servers.admin("standby");
    assert_eq!(promoted.number("SELECT stock AS n FROM stockroom_items"), 4);
    assert_eq!(promoted.number("SELECT count(*) AS n FROM orders"), 1);
}

/// MariaDB can roll a transaction back without a word, if another node's write arrives while it
/// prepares a statement or works through a script. Behind a pooler, every statement is prepared
/// anew.
#[test]
fn cluster_conflicts_lose_no_order_and_tear_none() {
    let servers = Servers::start(&["galera1", "galera2"]);
    let first = InventoryRepository::connect(servers.open_shop("galera1")).unwrap();
    first.create("ticket", 2000).run().unwrap();
    servers.admin("galera2").run("SET wsrep_sync_wait = 1; SELECT 1 FROM stockroom_items");
    thread::scope(|scope| {
        for node in ["galera1", "galera2"] {
            let builder = InventoryRepository::builder().behind_pooler(true);
            let inventory = builder.connect(servers.url(node)).unwrap();
            scope.spawn(move || {
                for _ in 0..500 {
                    let sell = || inventory.take([("ticket", 1)]);
                    sell().run().unwrap();
                    let work =
                        inventory.transaction(|conn: &mut MysqlConnection| sell().run_on(conn));
                    work.run().unwrap();
                }
            });
        }
    });
    assert_eq!(first.item("ticket").unwrap().unwrap().stock, 0);
    let sales = "SELECT count(*) AS n FROM stockroom_ledger WHERE kind = 'sale'";
    assert_eq!(servers.admin("galera1").number(sales), 2000);
}

/// A large write keeps the second node busy, so the restock behind it arrives late.
#[test]
fn cluster_node_that_lags_refuses_nobody_on_a_hosts_own_pool() {
    let servers = Servers::start(&["galera1", "galera2"]);
    let first = InventoryRepository::connect(servers.open_shop("galera1")).unwrap();
    first.create("ticket", 0).run().unwrap();
    servers.admin("galera2").run("SET wsrep_sync_wait = 1; SELECT 1 FROM stockroom_items");
    let pool = Pool::new(ConnectionManager::<MysqlConnection>::new(servers.url("galera2")));
    let second = InventoryRepository::builder().pool(pool.unwrap()).unwrap();
    let mut sql = servers.admin("galera1");
    for round in 0..10 {
        sql.run(&format!("INSERT INTO orders SELECT seq * 10 + {round} FROM seq_1_to_20000"));
        first.restock([("ticket", 1)]).run().unwrap();
        second.take([("ticket", 1)]).run().unwrap();
    }
}

/// As above, on connections of the host's that have no `wsrep_sync_wait`.
#[test]
fn cluster_node_that_lags_refuses_nobody_on_the_callers_connection() {
    let servers = Servers::start(&["galera1", "galera2"]);
    let first = InventoryRepository::connect(servers.open_shop("galera1")).unwrap();
    let mut sql = servers.admin("galera1");
    sql.run(CREATE_SEATS);
    first.create("ticket", 0).run().unwrap();
    servers.admin("galera2").run("SET wsrep_sync_wait = 1; SELECT 1 FROM stockroom_items");
    let second = InventoryRepository::connect(servers.url("galera2")).unwrap();
    let mut connection = MysqlConnection::establish(&servers.url("galera2")).unwrap();

    let mut wrong = Vec::new();
    let cases = ["take", "confirm", "touch"].map(|verb| [(verb, false), (verb, true)]).concat();
    for (round, (verb, in_transaction)) in (10..).zip(cases.repeat(2)) {
        sql.run(&format!("INSERT INTO orders SELECT seq * 100 + {round} FROM seq_1_to_20000"));
        let (ticket, hold) = ([("ticket", 1)], round.to_string());
        if verb == "touch" {
            sql.run(&format!("INSERT INTO seats VALUES ({round}, 10, 0)"));
        } else {
            first.restock(ticket).run().unwrap();
        }
        if verb == "confirm" {
            first.reserve(ticket, Duration::from_secs(600)).key(&hold).run().unwrap();
        }
        let call = |conn: &mut MysqlConnection| match verb {
            "take" => second.take(ticket).run_on(conn).map(drop),
            "confirm" => second.confirm(&hold).run_on(conn).map(drop),
            _ => second.repository::<Seat>().touch(round).run_on(conn).map(drop),
        };
        wait_for("an answer", || {
            let outcome =
                if in_transaction { connection.transaction(call) } else { call(&mut connection) };
            let restart = matches!(outcome, Err(Error::RestartTransaction { .. }));
            wrong.extend(outcome.err().filter(|_| !restart).map(|error| (in_transaction, error)));
            !restart
        });
    }
    assert!(wrong.is_empty(), "{wrong:?}");
}
