//! A database that the release of format 1 has made.

mod format_1;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use chrono::{DateTime, Utc};
use stockroom::migrations::Backend;
use stockroom::{EntryKind, Error, History, HoldState, InventoryRepository, Listing, Pruned};

use super::feed::drain;
use super::pruning::{now, prune, rows};
use super::shop::{Shop, refused};
use crate::support::{self, Scratch};

fn stored(ending: &str) -> String {
    let backend = match crate::BACKEND {
        support::Backend::Postgres => "postgres",
        support::Backend::Sqlite => "sqlite",
        _ => "mysql",
    };
    std::fs::read_to_string(format!("tests/conformance/upgrade/format_1/{backend}.{ending}"))
        .unwrap()
}

fn format_1() -> Scratch {
    let scratch = Scratch::new(crate::BACKEND);
    scratch.sql().run(Backend::of(&scratch.url).unwrap().migrations()[0].up);
    scratch.sql().run("CREATE TABLE __diesel_schema_migrations (version varchar(50) PRIMARY KEY, run_on timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP)");
    scratch.sql().run(&stored("sql"));
    scratch
}

fn upgraded() -> Shop {
    Shop::on(format_1(), InventoryRepository::builder())
}

#[track_caller]
fn assert_audit_is_clean(shop: &Shop) {
    for inventory in [(*shop).clone(), shop.tenant("acme")] {
        assert_eq!(inventory.audit(&Listing::first(10)).unwrap().items, []);
    }
}

#[test]
fn it_reads_the_same_and_replays_its_keys() {
    let (shop, text) = (upgraded(), stored("txt"));
    let requests = format_1::requests(&shop);
    let lines: Vec<_> = text.lines().collect();
    let (receipts, reads) = lines.split_at(requests.len());
    assert_eq!(format_1::reads(&shop), reads);
    assert_eq!(shop.sql().number("SELECT COUNT(DISTINCT kind) AS n FROM stockroom_ledger"), 16);
    assert_audit_is_clean(&shop);

    for ((key, request), first) in requests.into_iter().zip(receipts) {
        if ["cancelled", "settled", "half settled", "unsettled"].contains(&key) {
            refused!(request.run(), Error::HoldClosed { .. });
        } else {
            let again = request.run().unwrap();
            assert_eq!((format_1::receipt(&again).as_str(), again.replayed), (*first, true));
        }
    }
}

#[test]
fn its_holds_are_settled_and_the_feed_starts_at_the_migration() {
    let shop = upgraded();
    shop.confirm_or_take("settled").run().unwrap();
    shop.confirm("open").run().unwrap();
    refused!(shop.take_back("sale", [("pen", 2)]).run(), Error::ExceedsOrder { .. });
    shop.prune(DateTime::UNIX_EPOCH).unwrap();

    let events = drain(&shop.feed("mailer")).into_iter().map(|event| event.entry);
    let (lapses, confirms): (Vec<_>, Vec<_>) = events.partition(|it| it.kind == EntryKind::Lapse);
    assert_eq!(confirms.len(), 4);
    let mut lapsed: Vec<_> = lapses.iter().filter_map(|it| it.order.as_deref()).collect();
    lapsed.sort_unstable();
    assert_eq!(lapsed, ["half settled", "half settled", "unsettled"]);
    assert_eq!(shop.sql().number("SELECT MAX(reserved) AS n FROM stockroom_items"), 0);
    assert_audit_is_clean(&shop);
}

#[test]
fn its_orders_are_pruned_whole() {
    let shop = upgraded();
    let history = shop.history("mug", History::oldest(100)).unwrap().items;
    let time = |key: &str| history.iter().find(|it| it.key.as_deref() == Some(key)).unwrap().at;
    // Its lapses are recorded, and nobody reads them.
    shop.feed("mailer").next(1).run().unwrap();

    assert_eq!(prune(&shop, time("sale")), [3, 5, 0, 0]);
    assert_eq!(prune(&shop, time("sent back")), [6, 9, 0, 1]);
    assert_eq!(shop.hold("shipped").unwrap().unwrap().state, HoldState::Confirmed);
    assert_eq!(prune(&shop, time("cancel")), [1, 8, 1, 1]);
    assert_audit_is_clean(&shop);
    assert_eq!(prune(&shop, now())[2], 3);
    shop.feed("mailer").remove().run().unwrap();
    assert_eq!(prune(&shop, now()), [2, 6, 2, 0]);
    assert_eq!(rows(&shop), [4, 2, 0, 4]);
    assert_audit_is_clean(&shop);
}

/// Two items with 5,000 versions each, whose oldest 100 entries have been deleted by hand.
fn with_long_histories() -> (Shop, DateTime<Utc>) {
    let scratch = format_1();
    for id in [98, 99] {
        let entry =
            |at| format!("({id}, {at}, 1, {at}, 'restock', '{id}-{at}', '2020-01-01 00:00:00')");
        scratch.sql().run(&format!(
            "INSERT INTO stockroom_items (id, sku, stock, version) VALUES ({id}, '{id}', 5000, 5000);
             INSERT INTO stockroom_ledger
                 (item_id, version, stock_change, stock, kind, request_key, recorded_at) VALUES {}",
            Vec::from_iter((101..=5000).map(entry)).join(", ")
        ));
    }
    (Shop::on(scratch, InventoryRepository::builder()), "2021-01-01T00:00:00Z".parse().unwrap())
}

#[test]
fn a_long_history_is_pruned_in_steps() {
    let (shop, before) = with_long_histories();
    assert_eq!(prune(&shop, before), [9800, 9800, 0, 0]);
    assert_audit_is_clean(&shop);
}

#[test]
fn a_pruner_that_is_overtaken_within_an_item_skips_nothing_of_the_next() {
    let (shop, before) = with_long_histories();
    let left = |id| {
        shop.sql()
            .number(&format!("SELECT COUNT(*) AS n FROM stockroom_ledger WHERE item_id = {id}"))
    };
    let overtake = |_: &Pruned| {
        if left(99) > 0 {
            let stop = |_: &Pruned| {
                if left(99) == 0 {
                    resume_unwind(Box::new("stop"));
                }
            };
            catch_unwind(AssertUnwindSafe(|| shop.pruning(before).on_progress(stop).run()))
                .unwrap_err();
            assert!(left(98) > 0);
        }
    };
    shop.pruning(before).on_progress(overtake).run().unwrap();
    assert_eq!(left(98), 0);
    assert_audit_is_clean(&shop);
}

#[test]
fn each_release_fails_on_the_others_tables() {
    let scratch = format_1();
    let inventory = InventoryRepository::connect(&scratch.url).unwrap();
    refused!(inventory.take([("mug", 1)]).run(), Error::SchemaMissing { .. });
    refused!(inventory.item("mug"), Error::SchemaMissing { .. });
    refused!(inventory.feed("mailer").next(1).run(), Error::SchemaMissing { .. });

    // Each write of that release sets this column.
    let old_write =
        || scratch.sql().try_run("UPDATE stockroom_items SET counted_version = counted_version");
    old_write().unwrap();
    inventory.migrate().unwrap();
    assert!(old_write().is_err());
}

#[test]
fn its_orders_have_their_histories_and_its_items_can_be_counted() {
    use super::listings::{span, summary};
    let shop = upgraded();
    shop.allocate("open").run().unwrap();
    let history = |key| shop.read().order_history(key, History::oldest(99)).run().unwrap().items;
    let kinds = |key| {
        Vec::from_iter(
            history(key).iter().filter(|it| it.item.sku() == "mug").map(|it| it.kind.as_str()),
        )
        .join(" ")
    };
    assert_eq!(
        [kinds("shipped"), kinds("open")],
        ["reserve resize confirm return", "reserve extend allocate"]
    );

    let (sold, refunded) = (history("sale")[0].at, history("sale")[2].at);
    for size in [1, 50] {
        let mut entries = span(&shop, sold, refunded, size);
        entries.sort_by(|a, b| a.item.cmp(&b.item));
        assert_eq!(summary(&entries), "sale mug -2, sale pen -2");
        assert_eq!(
            summary(&span(&shop, history("open").pop().unwrap().at, now(), size)),
            "lapse pen 0, allocate mug 0, allocate pen 0"
        );
    }
    let stock = shop.stock("pen");
    let report = shop.stocktake_many([stockroom::Count::at_time("pen", 90, sold)]).run().unwrap();
    assert_eq!(report.counted[0].stock, stock - 8);
}
