//! A caller's read is never refreshed for them, and outside writers are never overwritten.

use stockroom::{Count, Error, Item, Listing, Revision};

use super::shop::{HOUR, Shop, race, refused, sold};

fn read(shop: &Shop, sku: &str) -> Revision {
    shop.item(sku).unwrap().unwrap().revision
}

#[test]
fn of_two_writers_with_one_read_one_wins() {
    let shop = Shop::with(&[("A", 10)]);
    let (instances, read) = (shop.instances(2), read(&shop, "A"));
    let mut outcomes =
        race(2, |writer| instances[writer].stocktake("A", 20 + writer as i64, read).run());
    outcomes.sort_by_key(Result::is_err);
    let won = &outcomes[0].as_ref().unwrap().lines[0];
    let current: &Item = outcomes[1].as_ref().unwrap_err().current().unwrap();
    assert_eq!((won.version, current.version, current.stock), (2, 2, won.stock));
    refused!(shop.stocktake("nothing", 1, read).run(), Error::NotFound { .. });
}

#[test]
fn a_stale_count_does_not_undo_sales() {
    let shop = Shop::with(&[("A", 12)]);
    let token = read(&shop, "A").to_string();
    shop.take([("A", 5)]).run().unwrap();
    refused!(shop.stocktake("A", 12, token.parse().unwrap()).run(), Error::Conflict { .. });
    assert_eq!(shop.stock("A"), 7);
    assert_eq!(shop.adjust("A", 3).run().unwrap().lines[0].stock, 10);
}

#[test]
fn bulk_sweep_and_repair_paths_raise_the_version() {
    let shop = Shop::with(&[("A", 10)]);
    let stale_twice = |change: &dyn Fn()| {
        let read = read(&shop, "A");
        change();
        for _ in 0..2 {
            refused!(shop.stocktake("A", 99, read).run(), Error::Conflict { .. });
        }
    };
    stale_twice(&|| {
        drop(shop.stocktake_many([Count::exact("A", 11, read(&shop, "A"))]).run().unwrap())
    });
    shop.reserve([("A", 1)], HOUR).run().unwrap();
    shop.pass(HOUR);
    stale_twice(&|| drop(shop.sweep(&Listing::first(10)).unwrap()));
    shop.sql().run("UPDATE stockroom_items SET reserved = 3");
    stale_twice(&|| drop(shop.repair(["A"]).run().unwrap()));
}

#[test]
fn a_made_up_revision_is_an_error() {
    let shop = Shop::with(&[("A", 10), ("B", 10)]);
    refused!("".parse::<Revision>(), Error::InvalidInput { .. });
    refused!(shop.stocktake("A", 1, "0.0.0".parse().unwrap()).run(), Error::Conflict { .. });
    refused!(shop.stocktake("A", 1, read(&shop, "B")).run(), Error::Conflict { .. });
}

#[test]
fn counting_the_same_stock_succeeds_and_raises_the_version() {
    let shop = Shop::with(&[("A", 10)]);
    let line = &shop.stocktake("A", 10, read(&shop, "A")).run().unwrap().lines[0];
    assert_eq!((line.change, line.stock, line.version), (0, 10, 2));
}

#[test]
fn a_recreated_item_continues_its_version() {
    let shop = Shop::with(&[("A", 10)]);
    let old = read(&shop, "A");
    shop.delete("A").run().unwrap();
    refused!(shop.take([("A", 1)]).run(), Error::NotFound { .. });
    assert_eq!(shop.create("A", 10).run().unwrap().lines[0].version, 3);
    refused!(shop.stocktake("A", 1, old).run(), Error::Conflict { .. });
    assert!(shop.stocktake_many([Count::as_of("A", 1, old)]).run().unwrap().counted.is_empty());
}

#[test]
fn a_purged_item_does_not_pass_for_its_successor() {
    let shop = Shop::new();
    let acme = shop.tenant("acme");
    acme.create("A", 10).run().unwrap();
    let old = acme.item("A").unwrap().unwrap().revision;
    let other = shop.instance();
    other.purge_tenant("acme").unwrap();
    other.tenant("acme").create("A", 10).run().unwrap();
    assert!(sold(acme.take([("A", 1)]).run()));
    acme.restock([("A", 1)]).run().unwrap();
    refused!(acme.stocktake("A", 1, old).run(), Error::Conflict { .. });
}

#[test]
fn plain_sql_is_never_overwritten() {
    let shop = Shop::with(&[("A", 10)]);
    for (bump, expected) in [("", 108), (", version = version + 1", 206)] {
        shop.take([("A", 1)]).run().unwrap();
        let earlier = read(&shop, "A");
        shop.sql().run(&format!("UPDATE stockroom_items SET stock = stock + 100{bump}"));
        assert_eq!(shop.take([("A", 1)]).run().unwrap().lines[0].stock, expected);
        refused!(shop.stocktake("A", 5, earlier).run(), Error::Conflict { .. });
    }
    let earlier = read(&shop, "A");
    shop.sql().run("UPDATE stockroom_items SET stock = 7");
    refused!(shop.stocktake("A", 5, earlier).run(), Error::Conflict { .. });
    shop.repair(["A"]).run().unwrap();
}

#[test]
fn plain_sql_cannot_oversell() {
    let shop = Shop::with(&[("A", 10)]);
    shop.reserve([("A", 4)], HOUR).run().unwrap();
    for change in ["stock = 3", "reserved = 11", "reserved = -1", "backorder_limit = -1"] {
        assert!(
            shop.sql().try_run(&format!("UPDATE stockroom_items SET {change}")).is_err(),
            "{change}"
        );
    }
}

#[test]
fn a_bulk_stocktake_has_an_outcome_for_each_item() {
    let shop = Shop::new();
    let skus: Vec<_> = (0..2000).map(|index| format!("sku-{index:04}")).collect();
    shop.create_many(skus.iter().map(|sku| (sku, 10))).run().unwrap();
    let items: Vec<_> = shop.items(&skus).unwrap().into_iter().flatten().collect();
    shop.take([(&skus[0], 3), (&skus[1], 3)]).run().unwrap();
    shop.delete(&skus[2]).run().unwrap();

    let counts = || {
        let exact = items[1..].iter().map(|item| Count::exact(&item.key, 8, item.revision));
        exact.chain([Count::as_of(&skus[0], 8, items[0].revision)])
    };
    for replayed in [false, true] {
        let report = shop.stocktake_many(counts()).key("sync").run().unwrap();
        assert_eq!(
            (report.replayed, report.counted.len(), report.counted[0].stock),
            (replayed, 1998, 5)
        );
        assert!(matches!(
            report.refused[..],
            [(_, Error::Conflict { .. }), (_, Error::NotFound { .. })]
        ));
    }
    // The same count under another key would correct the same error twice.
    assert!(shop.stocktake_many(counts()).run().unwrap().counted.is_empty());
}
