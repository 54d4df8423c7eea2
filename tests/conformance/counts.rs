//! Counts that were taken at a known time, and bulk counts that create items or agree.

use chrono::{DateTime, TimeDelta, Utc};
use diesel::Connection;
use diesel::connection::SimpleConnection;
use futures_lite::future::block_on;
use stockroom::{Count, EntryKind, Error, History, InventoryRepository, Result, StocktakeReport};

use super::shop::{Shop, race, refused};
use super::ways::in_every_way;
use crate::Conn;

/// The stock after a report's one count.
fn stock(report: Result<StocktakeReport>) -> Result<i64> {
    let mut report = report.unwrap();
    report.refused.pop().map_or_else(|| Ok(report.counted[0].stock), |(_, error)| Err(error))
}

fn count(shop: &InventoryRepository, units: i64, time: DateTime<Utc>) -> Result<i64> {
    stock(shop.stocktake_many([Count::at_time("mug", units, time).or_create()]).run())
}

fn sell(shop: &InventoryRepository, units: i64) {
    shop.take([("mug", units)]).run().unwrap();
}

#[test]
fn the_movements_since_are_kept_however_often_it_is_applied() {
    in_every_way(&[("mug", 20)], |database, shop, way| {
        sell(shop, 1);
        let exported = shop.read().now().run().unwrap();
        sell(shop, 4);
        shop.restock([("mug", 1)]).run().unwrap();
        let apply = || {
            stock(
                way.finish(database, || shop.stocktake_many([Count::at_time("mug", 15, exported)])),
            )
        };
        assert_eq!(apply().unwrap(), 12);
        sell(shop, 2);
        assert_eq!((apply().unwrap(), shop.item("mug").unwrap().unwrap().version), (10, 6));
    });
}

#[test]
fn counts_are_ordered_by_when_they_were_taken() {
    let shop = Shop::with(&[("mug", 20)]);
    let times = [1, 2, 3].map(|units| (shop.read().now().run().unwrap(), sell(&shop, units)).0);
    assert_eq!(count(&shop, 30, times[0]).unwrap(), 24);
    // The first count's correction is no movement.
    assert_eq!(count(&shop, 10, times[2]).unwrap(), 7);
    refused!(count(&shop, 50, times[1]), Error::Conflict { .. });

    let before_the_form = shop.read().now().run().unwrap();
    shop.stocktake("mug", 6, shop.item("mug").unwrap().unwrap().revision).run().unwrap();
    refused!(count(&shop, 50, before_the_form), Error::Conflict { .. });
    refused!(count(&shop, 50, before_the_form + TimeDelta::hours(1)), Error::InvalidInput { .. });
    assert_eq!(shop.stock("mug"), 6);
}

#[test]
fn a_count_needs_the_history_since_its_time() {
    let shop = Shop::with(&[("mug", 20)]);
    let exported = shop.read().now().run().unwrap();
    sell(&shop, 4);
    let later = shop.read().now().run().unwrap();
    shop.prune(later + TimeDelta::seconds(1)).unwrap();
    refused!(count(&shop, 20, exported), Error::HistoryPruned { .. });
    sell(&shop, 1);
    assert_eq!(count(&shop, 15, later).unwrap(), 14);
}

#[test]
fn a_missing_item_is_created_as_of_that_time() {
    let shop = Shop::with(&[("pen", 1)]);
    shop.define_kit("set", [("pen", 2)]).run().unwrap();
    let exported = shop.read().now().run().unwrap() - TimeDelta::hours(1);
    let counts = || {
        [
            Count::at_time("cup", 1, exported),
            Count::at_time("mug", 9, exported).or_create(),
            Count::at_time("set", 1, exported).or_create(),
        ]
    };
    for report in [
        shop.stocktake_many(counts()).dry_run(),
        shop.stocktake_many(counts()).key("a"),
        shop.stocktake_many(counts()).key("a"),
    ] {
        let report = report.run().unwrap();
        assert_eq!((report.created, report.counted[0].stock), (vec!["mug".into()], 9));
        assert!(matches!(
            report.refused[..],
            [(_, Error::NotFound { .. }), (_, Error::AlreadyExists { .. })]
        ));
    }
    assert_eq!(shop.history("mug", History::oldest(9)).unwrap().items[0].kind, EntryKind::Create);
    sell(&shop, 2);
    assert_eq!(count(&shop, 9, exported).unwrap(), 7);
    shop.delete("mug").run().unwrap();
    refused!(count(&shop, 9, exported), Error::Conflict { .. });
    assert_eq!(count(&shop, 3, shop.read().now().run().unwrap()).unwrap(), 3);
}

#[test]
fn counts_that_agree_write_nothing() {
    let shop = Shop::with(&[("mug", 20), ("pen", 5)]);
    let (now, pen) =
        (shop.read().now().run().unwrap(), shop.item("pen").unwrap().unwrap().revision);
    let report = shop
        .stocktake_many([Count::at_time("mug", 20, now), Count::as_of("pen", 5, pen)])
        .run()
        .unwrap();
    assert_eq!(
        Vec::from_iter(report.counted.iter().map(|it| (it.change, it.version))),
        [(0, 1); 2]
    );
    assert_eq!(shop.sql().number("SELECT COUNT(*) AS n FROM stockroom_ledger"), 2);
}

#[test]
fn the_same_count_from_everywhere_at_once_is_applied_once() {
    let shop = Shop::with(&[("mug", 500)]);
    let (exported, instances) = (shop.read().now().run().unwrap(), shop.instances(3));
    race(6, |thread| {
        let shop = &instances[thread % 3];
        let request = || shop.stocktake_many([Count::at_time("mug", 400, exported)]).into_future();
        for _ in 0..5 {
            let twins = [request(), request()];
            sell(shop, 1);
            twins.into_iter().for_each(|twin| assert!(stock(block_on(twin)).is_ok()));
        }
    });
    assert_eq!(shop.stock("mug"), 370);
}

#[test]
fn a_count_in_a_transaction_sees_what_was_counted_since_its_start() {
    let shop = Shop::with(&[("mug", 20)]);
    let exported = shop.read().now().run().unwrap();
    let report = shop.connection().transaction(|conn: &mut Conn| {
        // A SQLite transaction that has read cannot write after another.
        if crate::BACKEND != crate::support::Backend::Sqlite {
            conn.batch_execute("SELECT COUNT(*) FROM stockroom_ledger")?;
        }
        count(&shop, 10, exported)?;
        sell(&shop, 1);
        shop.stocktake_many([Count::at_time("mug", 10, exported)]).run_on(conn)
    });
    assert_eq!(stock(report).unwrap(), 9);
}

#[test]
fn a_sale_from_before_its_time_that_commits_while_it_waits_is_no_movement() {
    let shop = Shop::with(&[("mug", 40)]);
    let (counting, exported) = shop
        .connection()
        .transaction(|conn: &mut Conn| {
            shop.take([("mug", 5)]).run_on(conn)?;
            let exported = shop.read().now().run_on(conn)?;
            let counting = shop.stocktake_many([Count::at_time("mug", 35, exported)]).into_future();
            std::thread::sleep(std::time::Duration::from_millis(200));
            Ok::<_, Error>((counting, exported))
        })
        .unwrap();
    assert_eq!(stock(block_on(counting)).unwrap(), 35);
    assert_eq!((count(&shop, 35, exported).unwrap(), shop.version("mug")), (35, 2));
}

#[test]
fn a_count_from_a_clock_that_is_ahead_undoes_no_later_sale() {
    let shop = Shop::with(&[("mug", 40)]);
    let exported = shop.read().now().run().unwrap() + TimeDelta::milliseconds(200);
    assert_eq!(count(&shop, 38, exported).unwrap(), 38);
    sell(&shop, 5);
    assert_eq!(count(&shop, 38, exported).unwrap(), 33);
}

#[test]
fn a_replay_still_has_the_counts_that_agreed() {
    let shop = Shop::with(&[("mug", 20), ("pen", 5)]);
    let counts = [("mug", 19), ("pen", 5)]
        .map(|(sku, units)| Count::exact(sku, units, shop.item(sku).unwrap().unwrap().revision));
    let apply = || shop.stocktake_many(counts.clone()).key("shelf").run().unwrap();
    let first = apply();
    shop.take([("pen", 1)]).run().unwrap();
    assert_eq!(apply().counted, first.counted);
}
