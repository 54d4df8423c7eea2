//! Pruning removes whole orders, and nothing that anybody still needs.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, Utc};
use futures_lite::future::block_on;
use stockroom::{Error, Finding, InventoryRepository, Listing, Position, Pruned, Rest};

use super::feed::{drain, titles};
use super::shop::{HOUR, Shop, race, refused};
use super::ways::{Way, in_every_way};

/// A time after all that has happened, and before all that will.
pub fn now() -> DateTime<Utc> {
    thread::sleep(Duration::from_millis(3));
    let now = SystemTime::now().into();
    thread::sleep(Duration::from_millis(3));
    now
}

/// Prunes, and requires a dry run to have foretold it. Gives the orders, entries, holds and
/// returns.
#[track_caller]
pub fn prune(inventory: &InventoryRepository, before: DateTime<Utc>) -> [u64; 4] {
    let foretold = inventory.pruning(before).dry_run(true).run().unwrap();
    let pruned = inventory.prune(before).unwrap();
    assert_eq!(pruned, foretold);
    [pruned.orders, pruned.entries, pruned.holds, pruned.returns]
}

/// The rows of the ledger, the holds, the returns, and the tables that serve the feed and pruning.
pub fn rows(shop: &Shop) -> [i64; 4] {
    let mut sql = shop.sql();
    let [ledger, holds, returns, rest @ ..] =
        ["ledger", "holds", "returns", "pending", "feed", "kept"]
            .map(|table| sql.number(&format!("SELECT COUNT(*) AS n FROM stockroom_{table}")));
    [ledger, holds, returns, rest.iter().sum()]
}

fn audit(inventory: &InventoryRepository) -> Vec<Finding> {
    inventory.audit(&Listing::first(100)).unwrap().items
}

#[test]
fn an_order_goes_whole_once_its_last_entry_is_old() {
    let shop = Shop::with(&[("A", 100), ("B", 100), ("C", 100)]);
    let lines = [("A", 2), ("B", 2)];
    shop.take(lines).key("plain").run().unwrap();
    shop.take(lines).key("returned").run().unwrap();
    for key in ["shipped", "open", "cancelled"] {
        shop.reserve(lines, HOUR).key(key).run().unwrap();
    }
    shop.resize("shipped", [("B", 2), ("C", 2)]).run().unwrap();
    shop.confirm_part("shipped", [("B", 2)], Rest::Keep).key("parcel").run().unwrap();
    let first = now();
    shop.take_back("returned", [("B", 1)]).run().unwrap();
    shop.confirm("shipped").run().unwrap();
    shop.release("cancelled").run().unwrap();
    let second = now();
    shop.take_back("shipped", [("C", 1)]).run().unwrap();
    let items = shop.list(&Listing::first(10)).unwrap().items;

    assert_eq!(prune(&shop, first), [2, 5, 0, 0]);
    assert_eq!((shop.order("plain").unwrap().len(), shop.order("returned").unwrap().len()), (0, 2));
    assert_eq!(prune(&shop, first), [0; 4]);
    assert_eq!(prune(&shop, second), [2, 7, 1, 1]);
    assert_eq!(prune(&shop, now()), [1, 9, 1, 1]);
    assert_eq!((rows(&shop), audit(&shop)), ([2, 2, 0, 2], vec![]));
    assert_eq!(shop.list(&Listing::first(10)).unwrap().items, items);

    shop.confirm("open").run().unwrap();
    assert_eq!(prune(&shop, now()), [1, 4, 1, 0]);
    assert_eq!((rows(&shop), audit(&shop)), ([0; 4], vec![]));
}

#[test]
fn a_hold_that_has_lapsed_goes_without_stranding_its_units() {
    let shop = Shop::with(&[("A", 10), ("B", 1)]);
    shop.reserve([("A", 4)], HOUR).key("abandoned").run().unwrap();
    shop.reserve([("A", 1), ("B", 1)], HOUR).key("too late").run().unwrap();
    shop.pass(HOUR);
    shop.take([("B", 1)]).run().unwrap();
    refused!(shop.confirm_or_take("too late").run(), Error::InsufficientStock { .. });
    // This records the other lapse, which is then young.
    assert_eq!(shop.prune(now()).unwrap().holds, 1);
    assert_eq!(prune(&shop, now()), [1, 2, 1, 0]);
    assert_eq!((rows(&shop), shop.counters("A"), audit(&shop)), ([0; 4], [10, 0, 10], vec![]));
}

#[test]
fn a_pruned_key_is_one_that_was_never_used() {
    in_every_way(&[("A", 100), ("B", 100)], |shop, tenant, way| {
        let run = |request: &dyn Fn() -> stockroom::Request| way.finish(shop, request);
        for sku in ["A", "B", "B"] {
            refused!(run(&|| tenant.take_back("sale", [(sku, 1)])), Error::NotFound { .. });
            refused!(run(&|| tenant.confirm_or_take("cart")), Error::NotFound { .. });
            refused!(run(&|| tenant.release("cart")), Error::NotFound { .. });
            assert_eq!(
                (tenant.hold("cart").unwrap(), tenant.order("sale").unwrap()),
                (None, vec![])
            );

            assert!(!run(&|| tenant.take([(sku, 1)]).key("sale")).unwrap().replayed);
            assert!(!run(&|| tenant.take_back("sale", [(sku, 1)]).key("refund")).unwrap().replayed);
            assert!(!run(&|| tenant.reserve([(sku, 1)], HOUR).key("cart")).unwrap().replayed);
            assert!(!run(&|| tenant.confirm("cart").key("payment")).unwrap().replayed);
            tenant.prune(now()).unwrap();
        }
        assert_eq!(tenant.item("B").unwrap().unwrap().stock, 98);
    });
}

#[test]
fn no_finding_is_erased_and_none_is_made() {
    let shop = Shop::with(&[("clean", 10), ("drifted", 10), ("skipped", 10), ("mended", 10)]);
    shop.sql().run(
        "UPDATE stockroom_items SET stock = stock - 3 WHERE sku IN ('drifted', 'mended');
         UPDATE stockroom_items SET version = version + 2 WHERE sku IN ('skipped', 'mended')",
    );
    let sell =
        || shop.take(["clean", "drifted", "skipped", "mended"].map(|sku| (sku, 1))).run().unwrap();
    let mut times = vec![now()];
    sell();
    times.push(now());
    shop.repair(["mended"]).run().unwrap();
    times.push(now());
    sell();
    let findings = audit(&shop);
    assert!(findings.iter().map(|it| it.item.sku()).eq(["drifted", "skipped"]));
    for before in times.into_iter().chain([now()]) {
        assert_eq!(prune(&shop, before)[0], 1);
        assert_eq!(audit(&shop), findings);
    }
    assert_eq!(rows(&shop), [0; 4]);
    assert_eq!(shop.repair(["clean", "drifted", "skipped"]).run().unwrap().lines.len(), 2);
    assert_eq!(audit(&shop), []);
    shop.prune(now()).unwrap();
    assert_eq!(audit(&shop), []);
}

#[test]
fn unread_events_stay_and_a_tenants_consumer_holds_back_only_its_tenant() {
    let shop = Shop::with(&[("A", 10)]);
    let (acme, globex) = (shop.tenant("acme"), shop.tenant("globex"));
    acme.create("anvil", 1).run().unwrap();
    globex.create("gear", 1).run().unwrap();
    let (all, own) = (shop.feed("all"), acme.feed("own"));
    let (_, batch) = (own.next(1).run().unwrap(), all.next(1).run().unwrap());
    all.acknowledge(&batch).run().unwrap();
    let behind = |pruned: Pruned| {
        Vec::from_iter(pruned.held_back_by.into_iter().map(|it| (it.name, it.lag)))
    };

    assert_eq!(behind(shop.prune(DateTime::UNIX_EPOCH).unwrap()), []);
    assert_eq!(behind(shop.prune(now()).unwrap()), [("all".into(), 2), ("own".into(), 1)]);
    assert_eq!(titles(&drain(&all)), ["create anvil", "create gear"]);
    assert_eq!(prune(&acme, now()), [0; 4]);
    assert_eq!(prune(&shop, now()), [1, 1, 0, 0]);

    // A newcomer starts at the oldest event that is kept, but a position is never skipped from.
    assert_eq!(titles(&drain(&shop.feed("newcomer"))), ["create anvil"]);
    refused!(shop.events_after(batch.end, 1).run(), Error::PositionPruned { .. });
    refused!(globex.events_after(Position::START, 1).run(), Error::PositionPruned { .. });
    refused!(all.seek(Position::START).run(), Error::PositionPruned { .. });
    assert_eq!(acme.events_after(Position::START, 1).run().unwrap().events.len(), 1);

    own.remove().run().unwrap();
    assert_eq!((prune(&shop, now()), rows(&shop)), ([1, 1, 0, 0], [0; 4]));
    let end = shop.read().feed_end().run().unwrap();
    shop.take([("A", 1)]).run().unwrap();
    assert_eq!(titles(&shop.events_after(end, 1).run().unwrap().events), ["sale A"]);
    assert_eq!(titles(&drain(&all)), ["sale A"]);
}

#[test]
fn a_tenants_handle_prunes_only_that_tenant_and_a_purge_leaves_no_key() {
    let shop = Shop::with(&[("A", 10)]);
    let acme = shop.tenant("acme");
    acme.create("anvil", 5).run().unwrap();
    acme.reserve([("anvil", 1)], HOUR).run().unwrap();
    assert_eq!((prune(&acme, now()), rows(&shop)), ([1, 1, 0, 0], [2, 1, 0, 2]));
    shop.purge_tenant("acme").unwrap();
    assert_eq!(shop.sql().number("SELECT COUNT(*) AS n FROM stockroom_kept"), 0);
    // A purge has the time at which it gets its position.
    shop.read().feed_end().run().unwrap();
    assert_eq!((prune(&shop, now()), rows(&shop)), ([1, 1, 0, 0], [0; 4]));
}

#[test]
fn an_interruption_leaves_no_half_order_and_the_next_call_goes_on() {
    let shop = Shop::with(&[("A", 10_000), ("B", 10_000), ("C", 10_000)]);
    let keys = || (0..900).map(|key| key.to_string());
    let all = |requests: Vec<stockroom::Request>| {
        let responses: Vec<_> = requests.into_iter().map(IntoFuture::into_future).collect();
        responses.into_iter().for_each(|response| drop(block_on(response).unwrap()));
    };
    all(keys().map(|key| shop.reserve([("A", 1), ("B", 1), ("C", 1)], HOUR).key(key)).collect());
    all(keys().map(|key| shop.confirm(key)).collect());

    let (before, mut steps) = (now(), 0);
    while catch_unwind(AssertUnwindSafe(|| {
        let interrupt = |so_far: &Pruned| {
            if so_far.entries > 0 {
                resume_unwind(Box::new("interrupted"));
            }
        };
        shop.pruning(before).on_progress(interrupt).run().unwrap()
    }))
    .is_err()
    {
        let [entries, holds, ..] = rows(&shop);
        let torn = "SELECT COUNT(*) AS n FROM stockroom_ledger GROUP BY COALESCE(order_key, request_key) HAVING COUNT(*) <> 6";
        assert_eq!((shop.sql().numbers(torn), entries, audit(&shop)), (vec![], holds * 2, vec![]));
        steps += 1;
    }
    assert!(steps > 1, "it took one step");
    assert_eq!(rows(&shop), [0; 4]);
}

#[test]
fn competing_pruners_tear_no_order_of_a_running_sale() {
    let shop = Shop::with(&[("A", 10_000), ("B", 10_000)]);
    let (instances, sellers) = (shop.instances(2), AtomicUsize::new(4));
    let pruned = race(6, |thread| {
        let (inventory, mut entries) = (&instances[thread % 2], 0);
        while thread >= 4 && sellers.load(SeqCst) > 0 {
            entries += inventory.prune(SystemTime::now().into()).unwrap().entries;
            assert_eq!(audit(inventory), []);
        }
        for order in (0..25).filter(|_| thread < 4) {
            let (key, way) =
                (format!("{thread}-{order}"), [Way::Run, Way::Transaction][thread / 2]);
            inventory.reserve([("A", 1), ("B", 1)], HOUR).key(&key).run().unwrap();
            way.finish(&shop, || inventory.confirm(&key)).unwrap();
            match way.finish(&shop, || inventory.take_back(&key, [("B", 1)])) {
                Ok(_) | Err(Error::NotFound { .. }) => {}
                Err(error) => panic!("{error}"),
            }
            let orphans = "SELECT COUNT(*) AS n FROM stockroom_ledger l WHERE order_key IS NOT NULL
                AND NOT EXISTS (SELECT 1 FROM stockroom_ledger WHERE request_key = l.order_key)";
            assert_eq!(shop.sql().number(orphans), 0);
        }
        sellers.fetch_sub(usize::from(thread < 4), SeqCst);
        entries
    });
    let entries = pruned.iter().sum::<u64>() + shop.prune(now()).unwrap().entries;
    assert_eq!((entries as i64, rows(&shop)), (shop.version("A") + shop.version("B"), [0; 4]));
}
