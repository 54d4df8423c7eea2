//! URLs, settings and errors, none of which needs a server.

use std::time::Duration;

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Text};
use stockroom::{Error, InventoryRepository, RetryPolicy};

fn failure(url: &str) -> String {
    let error = InventoryRepository::connect(url).unwrap_err();
    format!("{error} {error:?}")
}

/// An address on which nothing listens.
fn closed_port() -> std::net::SocketAddr {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

#[test]
fn a_wrong_url_names_the_cause_and_hides_the_password() {
    for (url, cause) in [
        ("", "empty"),
        ("postgress://shop:hunter2@127.0.0.1/shop", "unknown scheme \"postgress\""),
        ("postgres:/shop:hunter2@127.0.0.1/shop", "malformed"),
        ("host=127.0.0.1 password=hunter2", "malformed"),
        ("password=hunter2 sslrootcert=file:///root.pem", "malformed"),
    ] {
        let message = failure(url);
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn an_unreachable_server_or_a_missing_feature_is_named() {
    let (postgres, mysql) = (cfg!(feature = "postgres"), cfg!(feature = "mysql"));
    for (scheme, enabled) in
        [("postgres", postgres), ("postgresql", postgres), ("mysql", mysql), ("mariadb", mysql)]
    {
        for password in ["hunter2", "hunter2%zz"] {
            let message = failure(&format!("{scheme}://shop:{password}@{}/shop", closed_port()));
            let cause = if enabled { "cannot connect" } else { "feature, which is off" };
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}

#[test]
fn settings_out_of_range_are_refused() {
    let builder = InventoryRepository::builder;
    for builder in [
        builder().deadline(Duration::ZERO),
        builder().deadline(Duration::MAX),
        builder().queue_size(0),
        builder().round_size(0),
        builder().connections(0),
        builder().retry(RetryPolicy::new(Duration::from_secs(2), Duration::from_secs(1))),
    ] {
        assert!(matches!(builder.connect(":memory:"), Err(Error::InvalidInput { .. })));
    }
}

#[test]
fn the_largest_queue_and_round_are_no_trouble() {
    let builder = InventoryRepository::builder().queue_size(usize::MAX).round_size(usize::MAX);
    let inventory = builder.connect(":memory:").unwrap();
    inventory.migrate().unwrap();
    inventory.create("A", 1).run().unwrap();
}

#[test]
fn a_sqlite_url_and_its_path_are_one_database() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.db").display().to_string();
    let inventory = InventoryRepository::connect(format!("sqlite://{path}")).unwrap();
    inventory.migrate().unwrap();
    inventory.create("A", 1).run().unwrap();
    assert!(InventoryRepository::connect(&path).unwrap().item("A").unwrap().is_some());
    assert!(failure(&format!("{path}/no/folder.db")).contains("cannot connect"));
}

#[test]
fn memory_is_one_database_that_survives_threads_and_panics() {
    let inventory = InventoryRepository::connect(":memory:").unwrap();
    inventory.migrate().unwrap();
    inventory.create("A", 16).run().unwrap();
    let crash =
        |_: &mut diesel::SqliteConnection| -> Result<(), Error> { panic!("in the closure") };
    std::thread::scope(|scope| {
        assert!(scope.spawn(|| inventory.transaction(crash).run()).join().is_err());
        for _ in 0..16 {
            scope.spawn(|| inventory.take([("A", 1)]).run().unwrap());
        }
    });
    assert_eq!(inventory.item("A").unwrap().unwrap().stock, 0);
    let other = InventoryRepository::connect(":memory:").unwrap();
    assert!(matches!(other.item("A"), Err(Error::SchemaMissing { .. })));
}

#[cfg(feature = "postgres")]
#[test]
fn a_closure_for_another_backend_is_a_typed_error() {
    let inventory = InventoryRepository::connect(":memory:").unwrap();
    let outcome = inventory.transaction(|_: &mut diesel::PgConnection| Ok::<_, Error>(())).run();
    assert!(matches!(outcome, Err(Error::ConnectionMismatch { .. })), "{outcome:?}");
}

#[cfg(feature = "mysql")]
#[test]
fn a_mysql_parameter_that_the_driver_would_ignore_is_refused() {
    for scheme in ["mysql", "mariadb"] {
        let connect = |query: &str| {
            let url = format!("{scheme}://shop:hunter2@{}/shop?{query}", closed_port());
            InventoryRepository::connect(url).unwrap_err()
        };
        for (query, hint) in [
            ("ssl-mode=REQUIRED", "ssl_mode"),
            ("sslmode=require", "ssl_mode"),
            ("ssl=true", "ssl_mode"),
            ("useSSL=true", "ssl_mode"),
            ("tls=true", "ssl_mode"),
            ("SSL_MODE=required", "ssl_mode"),
            ("connect_timeout=5&ssl-ca=ca.pem", "ssl_mode"),
            ("charset=latin1", "charset"),
        ] {
            let error = connect(query);
            assert!(matches!(error, Error::InvalidInput { .. }), "{query}: {error:?}");
            let message = error.to_string();
            assert!(message.contains(hint) && !message.contains("hunter2"), "{message}");
        }
        for query in ["ssl_mode=required", "ssl_ca=ca.pem&local_infile=false", "connect_timeout=5"]
        {
            assert!(matches!(connect(query), Error::Database { .. }), "{query}");
        }
    }
}

/// Diesel must find the item that Stockroom has made, given the same URL.
fn assert_opens_as_diesel_does(scheme: &str, file: &str) {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("{scheme}{}/{file}", folder.path().display());
    let inventory = InventoryRepository::connect(&url).unwrap();
    inventory.migrate().unwrap();
    inventory.create("A", 7).run().unwrap();
    let stock = sql::<BigInt>("SELECT stock FROM stockroom_items");
    assert_eq!(
        stock.get_result(&mut SqliteConnection::establish(&url).unwrap()),
        Ok(7_i64),
        "{url}"
    );
}

#[test]
fn a_file_uri_opens_what_diesel_opens() {
    assert_opens_as_diesel_does("file:", "shop.db");
    assert_opens_as_diesel_does("file://", "my%20shop.db?mode=rwc");
}

#[test]
fn escapes_are_read_as_diesel_reads_them() {
    assert_opens_as_diesel_does("sqlite://", "my%20shop.db");
    assert_opens_as_diesel_does("", "my%20shop.db");
}

#[test]
fn a_libpq_connection_string_is_not_taken_for_a_file() {
    for text in ["service=shop", "user=shop port=5432"] {
        let outcome = InventoryRepository::connect(text).map(drop);
        let made_a_file = std::fs::remove_file(text).is_ok();
        assert!(matches!(outcome, Err(Error::InvalidInput { .. })), "{text}: {outcome:?}");
        assert!(!made_a_file, "{text}");
    }
}

fn numbers(version: &str) -> Vec<u32> {
    version.split('.').map(|number| number.parse().unwrap()).collect()
}

/// Before 3.51.3, several writers can corrupt a write-ahead log.
#[test]
fn no_sqlite_that_can_corrupt_its_log_is_allowed() {
    let connection = &mut SqliteConnection::establish(":memory:").unwrap();
    let linked: String = sql::<Text>("SELECT sqlite_version()").get_result(connection).unwrap();
    assert!(numbers(&linked) >= numbers("3.51.3"), "{linked}");

    // 0.37 is the first to bundle 3.51.3.
    let mut manifest = include_str!("../Cargo.toml").lines();
    let dependency = manifest.find(|line| line.starts_with("libsqlite3-sys")).unwrap();
    let oldest = dependency.split_once(">=").unwrap().1.split([',', '"']).next().unwrap();
    assert!(numbers(oldest.trim()) >= numbers("0.37"), "{dependency}");
}
