//! The feed and pruning beside transactions that stay open, which SQLite has only one of.

use std::thread;

use diesel::Connection;
use diesel::connection::SimpleConnection;
use stockroom::{Error, InventoryRepository};

use crate::conformance::feed::{drain, titles};
use crate::conformance::pruning::{now, prune, rows};
use crate::conformance::shop::{HOUR, Shop, refused};
use crate::support::obstacles::{LONG, despite, until_waiting};

fn patient_shop() -> Shop {
    let shop = Shop::built(InventoryRepository::builder().deadline(LONG));
    shop.create_many([("A", 10), ("B", 10)]).run().unwrap();
    shop
}

#[test]
fn a_slow_transaction_delays_only_its_own_events() {
    let shop = patient_shop();
    shop.reserve([("A", 1)], HOUR * 3).key("on A").run().unwrap();
    shop.reserve([("B", 1)], HOUR).key("on B").run().unwrap();
    let feed = shop.feed("mailer");
    drain(&feed);
    let slow = shop.connection().transaction(|conn| {
        shop.take([("A", 1)]).run_on(conn)?;
        shop.pass(HOUR * 3);
        shop.restock([("B", 1)]).run()?;
        let mut events = Vec::new();
        while events.len() < 3 {
            let batch = feed.next(10).wait(LONG).run()?;
            feed.acknowledge(&batch).run()?;
            assert_ne!(batch.events, []);
            events.extend(batch.events);
        }
        assert_eq!(titles(&events), ["lapse B", "restock B", "lapse B"]);
        Ok::<_, Error>(())
    });
    slow.unwrap();
    shop.take([("A", 1)]).run().unwrap();
    assert_eq!(titles(&drain(&feed)), ["sale A", "lapse A", "sale A"]);
}

#[test]
fn of_two_workers_with_one_batch_the_second_waits_and_is_refused() {
    let shop = patient_shop();
    let feed = shop.feed("mailer");
    let batch = feed.next(10).run().unwrap();
    thread::scope(|scope| {
        let second = shop.connection().transaction(|conn| {
            feed.acknowledge(&batch).run_on(conn)?;
            let second = scope.spawn(|| {
                shop.connection().transaction(|conn| feed.acknowledge(&batch).run_on(conn))
            });
            until_waiting(&shop.scratch, 1);
            // Neither keeps a buyer or another reader waiting.
            shop.take([("A", 1)]).run()?;
            assert_eq!(drain(&shop.feed("other")).len(), 3);
            Ok::<_, Error>(second)
        });
        refused!(
            second.unwrap().join().unwrap(),
            Error::Conflict { .. } | Error::RestartTransaction { .. }
        );
    });
}

#[test]
fn pruning_waits_for_a_return_in_progress_and_keeps_no_buyer_waiting_meanwhile() {
    let shop = patient_shop();
    shop.take([("A", 1), ("B", 1)]).key("sale").run().unwrap();
    let before = now();
    thread::scope(|scope| {
        let pruner = shop.connection().transaction(|conn| {
            shop.take_back("sale", [("B", 1)]).run_on(conn)?;
            let pruner = scope.spawn(|| shop.prune(before).unwrap());
            until_waiting(&shop.scratch, 1);
            shop.sql()
                .run("BEGIN; SELECT 1 FROM stockroom_items WHERE id = 1 FOR UPDATE NOWAIT; COMMIT");
            Ok::<_, Error>(pruner)
        });
        assert_eq!(pruner.unwrap().join().unwrap().entries, 2);
    });
    assert_eq!(shop.order("sale").unwrap().len(), 2);
    assert_eq!((prune(&shop, now()), rows(&shop)), ([1, 3, 0, 1], [0; 4]));
}

#[test]
fn a_consumer_that_comes_during_a_step_of_pruning_misses_nothing() {
    let shop = patient_shop();
    let (before, mut lock) = (now(), shop.connection());
    lock.batch_execute("BEGIN; UPDATE stockroom_items SET stock = stock WHERE id = 1").unwrap();
    thread::scope(|scope| {
        let pruner = scope.spawn(|| shop.prune(before).unwrap());
        until_waiting(&shop.scratch, 1);
        let first = despite(lock, || shop.feed("newcomer").next(10).run().unwrap());
        assert_eq!(pruner.join().unwrap().entries, 0);
        assert_eq!(drain(&shop.feed("newcomer")), first.events);
    });
}

#[test]
fn a_late_payment_that_has_read_its_hold_does_not_bring_it_back_after_pruning() {
    let shop = patient_shop();
    shop.reserve([("A", 1)], HOUR).key("cart").run().unwrap();
    shop.pass(HOUR);
    refused!(shop.confirm("cart").run(), Error::HoldClosed { .. });
    let mut pruner = shop.connection();
    // A step of pruning, just before its commit.
    let step = "BEGIN; UPDATE stockroom_items SET checkpoints = 1 WHERE id = 1; DELETE FROM stockroom_holds";
    pruner.batch_execute(step).unwrap();
    thread::scope(|scope| {
        let payment = scope.spawn(|| shop.confirm_or_take("cart").run_on(&mut shop.connection()));
        until_waiting(&shop.scratch, 1);
        pruner.batch_execute("COMMIT").unwrap();
        refused!(payment.join().unwrap(), Error::NotFound { .. });
    });
}
