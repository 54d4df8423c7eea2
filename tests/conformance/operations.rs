//! Starting, stopping, limits, and several processes on one database.

use std::process::{Command, Stdio};
use std::time::Duration;

use diesel::Connection;
use futures_lite::future::block_on;
use stockroom::{Error, HoldState, InventoryRepository};

use super::shop::{Shop, race, refused, sold};
use crate::BACKEND;
use crate::support::{Backend, Scratch};

#[test]
fn a_missing_schema_says_to_migrate() {
    let scratch = Scratch::new(BACKEND);
    let inventory = InventoryRepository::connect(&scratch.url).unwrap();
    for error in [inventory.create("A", 1).run().unwrap_err(), inventory.item("A").unwrap_err()] {
        assert!(error.to_string().contains("migrate()"), "{error}");
    }
}

#[test]
fn many_instances_may_migrate_at_once() {
    let scratch = Scratch::new(BACKEND);
    race(8, |instance| {
        let inventory = InventoryRepository::connect(&scratch.url).unwrap();
        inventory.migrate().unwrap();
        inventory.create(instance.to_string(), 1).run().unwrap();
    });
    assert_eq!(scratch.sql().number("SELECT COUNT(*) AS n FROM __diesel_schema_migrations"), 5);
}

#[test]
fn a_pool_of_one_serves_sixteen_threads() {
    let shop = Shop::with(&[("A", 320)]);
    let pool = shop.host_pool(1);
    let inventory = InventoryRepository::builder().pool(pool.clone()).unwrap();
    race(16, |_| {
        for _ in 0..10 {
            inventory.take([("A", 1)]).run().unwrap();
            inventory.item("A").unwrap();
            inventory.take([("A", 1)]).run_on(&mut pool.get().unwrap()).unwrap();
        }
    });
    assert_eq!((shop.stock("A"), pool.state().idle_connections), (0, 1));
}

#[test]
fn a_full_queue_turns_calls_away_and_a_deadline_ends_the_rest() {
    let shop = Shop::with(&[("A", 100)]);
    let pool = shop.host_pool(1);
    let builder = InventoryRepository::builder().queue_size(4).round_size(2);
    let inventory = builder.deadline(Duration::from_millis(300)).pool(pool.clone()).unwrap();
    let only_connection = pool.get().unwrap();
    let queued: Vec<_> = (0..20).map(|_| inventory.take([("A", 1)]).into_future()).collect();
    let errors: Vec<_> = queued.into_iter().map(|call| block_on(call).unwrap_err()).collect();
    assert!(errors.iter().all(Error::is_retryable), "{errors:?}");
    assert!(matches!(errors[0], Error::TimedOut { key: Some(_), .. }), "{errors:?}");
    assert!(errors.iter().any(|error| matches!(error, Error::Overloaded { .. })));

    drop(only_connection);
    drop(inventory);
    assert_eq!(shop.take([("A", 1)]).run().unwrap().lines[0].stock, 99);
}

#[test]
fn a_call_that_timed_out_is_never_written() {
    let shop = Shop::with(&[("A", 5)]);
    let builder = InventoryRepository::builder().deadline(Duration::from_millis(200));
    let hurried = builder.connect(&shop.scratch.url).unwrap();
    let locked = shop.connection().transaction(|conn| {
        shop.take([("A", 1)]).run_on(conn)?;
        refused!(hurried.take([("A", 1)]).key("late").run(), Error::TimedOut { .. });
        Ok::<_, Error>(())
    });
    locked.unwrap();
    assert!(!shop.take([("A", 1)]).key("late").run().unwrap().replayed);
    assert_eq!(shop.stock("A"), 3);
}

#[test]
fn dropping_the_last_handle_answers_the_queued_calls_and_lets_go_of_the_pool() {
    let shop = Shop::with(&[("A", 500)]);
    let (threads, alive) = (std::sync::Arc::new(()), shop.host_pool(2));
    let witness = threads.clone();
    let builder =
        InventoryRepository::builder().round_size(10).on_commit(move |_| drop(witness.clone()));
    let inventory = builder.pool(alive).unwrap();
    let queued: Vec<_> = (0..500).map(|_| inventory.take([("A", 1)]).into_future()).collect();
    drop(inventory);
    assert!(queued.into_iter().all(|call| block_on(call).is_ok()));
    // Every thread of the repository keeps the observer alive.
    super::shop::eventually(|| std::sync::Arc::strong_count(&threads) == 1);
}

#[test]
fn a_dropped_future_does_not_withdraw_its_request() {
    let shop = Shop::with(&[("A", 5)]);
    drop(shop.take([("A", 1)]).key("dropped").into_future());
    super::shop::eventually(|| shop.stock("A") == 4);
    assert!(shop.take([("A", 1)]).key("dropped").run().unwrap().replayed);
}

/// Starts the current test again in a process of its own, where [`parents_database`] is set.
fn child(shop: &Shop) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env("STOCKROOM_PARENT", &shop.scratch.url).stdout(Stdio::piped());
    command
}

fn parents_database() -> Option<String> {
    std::env::var("STOCKROOM_PARENT").ok()
}

/// Each thread of each process buys until it is told "sold out". Gives the units that they got.
fn compete(processes: usize, threads: usize, stock: i64) -> Option<usize> {
    if let Some(url) = parents_database() {
        let inventory = InventoryRepository::connect(url).unwrap();
        let buy = |_| (0..).take_while(|_| sold(inventory.take([("A", 1)]).run())).count();
        println!("\nbought {}", race(threads, buy).iter().sum::<usize>());
        return None;
    }
    let shop = Shop::with(&[("A", stock)]);
    let children: Vec<_> = (0..processes).map(|_| child(&shop).spawn().unwrap()).collect();
    let bought = children.into_iter().map(|child| {
        let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        let count = output.lines().find_map(|line| line.strip_prefix("bought "));
        count.unwrap_or_else(|| panic!("{output}")).parse::<usize>().unwrap()
    });
    let bought = bought.sum();
    assert_eq!((shop.stock("A"), shop.version("A")), (0, stock + 1));
    Some(bought)
}

#[test]
fn four_processes_of_64_threads_sell_exactly_the_stock() {
    assert!(compete(4, 64, 10_000).is_none_or(|bought| bought == 10_000));
}

#[test]
fn two_processes_of_four_threads_never_see_a_locked_database() {
    assert!(compete(2, 4, 200).is_none_or(|bought| bought == 200));
}

#[test]
fn time_zones_do_not_move_a_holds_expiry() {
    let Some(url) = parents_database() else {
        let shop = Shop::with(&[("A", 1)]);
        // POSIX counts hours to the west, so this is UTC-08:00.
        let output = child(&shop).env("TZ", "WEST8").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let hold = shop.hold("cart").unwrap().unwrap();
        let made = shop.order("cart").unwrap()[0].at;
        let now = chrono::DateTime::<chrono::Utc>::from(std::time::SystemTime::now());
        assert!((59..=60).contains(&(hold.expires_at - made).num_minutes()));
        assert_eq!((now - made).num_hours(), 0);
        shop.pass(Duration::from_secs(59 * 60));
        assert_eq!(shop.hold("cart").unwrap().unwrap().state, HoldState::Open);
        shop.pass(Duration::from_secs(2 * 60));
        assert_eq!(shop.counters("A"), [1, 0, 1]);
        return;
    };
    let mut connection = crate::Conn::establish(&url).unwrap();
    let zone = match BACKEND {
        Backend::Sqlite => "SELECT 1",
        Backend::Postgres => "SET TIME ZONE INTERVAL '+09:00' HOUR TO MINUTE",
        Backend::Mysql | Backend::Mariadb => "SET time_zone = '+09:00'",
    };
    diesel::connection::SimpleConnection::batch_execute(&mut connection, zone).unwrap();
    let inventory = InventoryRepository::connect(url).unwrap();
    inventory.reserve([("A", 1)], super::shop::HOUR).key("cart").run_on(&mut connection).unwrap();
    assert!(!sold(inventory.take([("A", 1)]).run_on(&mut connection)));
}
