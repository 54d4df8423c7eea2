//! Counts of items that owe units, and bulk counts with bad lines.

use stockroom::limits::MAX_ITEMS;
use stockroom::{Count, Error, InventoryRepository, Revision};

use super::shop::{Shop, refused, sold};
use super::ways::in_every_way;

fn read(inventory: &InventoryRepository, sku: &str) -> Revision {
    inventory.item(sku).unwrap().unwrap().revision
}

/// Sells ten units of A, which has none.
fn owe_ten(inventory: &InventoryRepository) {
    inventory.set_backorder_limit("A", 10).run().unwrap();
    inventory.take([("A", 10)]).run().unwrap();
}

#[test]
fn a_shelf_count_never_forgives_what_is_owed() {
    in_every_way(&[("A", 0)], |shop, tenant, way| {
        owe_ten(tenant);
        for units in [5, 5, 0] {
            let owing = read(tenant, "A");
            refused!(
                way.finish(shop, || tenant.stocktake("A", units, owing)),
                Error::Backordered { item, owed: 10, .. } if item.sku() == "A"
            );
        }
        assert!(!sold(tenant.take([("A", 1)]).run()));
    });
}

#[test]
fn a_bulk_count_refuses_only_the_line_that_owes() {
    in_every_way(&[("A", 0), ("B", 0)], |shop, tenant, way| {
        owe_ten(tenant);
        for count in [Count::exact, Count::as_of] {
            let counts = ["A", "B"].map(|sku| count(sku, 5, read(tenant, sku)));
            let report = way.finish(shop, || tenant.stocktake_many(counts.clone())).unwrap();
            assert!(
                matches!(report.refused[..], [(_, Error::Backordered { owed: 10, .. })]),
                "{report:?}"
            );
            assert_eq!((report.counted[0].item.sku(), report.counted[0].stock), ("B", 5));
        }
    });
}

#[test]
fn a_count_from_before_the_backorders_keeps_them() {
    let shop = Shop::with(&[("A", 0)]);
    let before = read(&shop, "A");
    owe_ten(&shop);
    let count = || shop.stocktake_many([Count::as_of("A", 5, before)]).run().unwrap();
    assert_eq!(count().counted[0].stock, -5);
    assert!(matches!(count().refused[..], [(_, Error::Conflict { .. })]));
    assert_eq!(shop.counters("A"), [-5, 0, 5]);
}

#[test]
fn a_delivery_since_the_read_does_not_make_a_count_clear() {
    let shop = Shop::with(&[("A", 0)]);
    owe_ten(&shop);
    let owing = read(&shop, "A");
    shop.restock([("A", 20)]).run().unwrap();
    let report = shop.stocktake_many([Count::as_of("A", 5, owing)]).run().unwrap();
    assert!(matches!(report.refused[..], [(_, Error::Backordered { .. })]), "{report:?}");
    assert_eq!(shop.stock("A"), 10);
}

#[test]
fn a_negative_count_is_the_net_figure() {
    in_every_way(&[("A", 0), ("B", 0)], |shop, tenant, way| {
        owe_ten(tenant);
        let counts = [("A", -8), ("B", 3)].map(|(sku, n)| Count::exact(sku, n, read(tenant, sku)));
        let report = way.finish(shop, || tenant.stocktake_many(counts.clone())).unwrap();
        assert!(report.counted.iter().map(|line| line.stock).eq([-8, 3]), "{report:?}");

        let owing = read(tenant, "A");
        let receipt = way.finish(shop, || tenant.stocktake("A", -12, owing)).unwrap();
        let line = &receipt.lines[0];
        assert_eq!((line.stock, line.available, line.shortfall), (-12, 0, 2));
    });
}

#[test]
fn a_negative_count_needs_a_limit_or_a_debt() {
    let shop = Shop::with(&[("A", 0)]);
    let count = |units| shop.stocktake("A", units, read(&shop, "A")).run();
    refused!(count(-1), Error::InvalidInput { .. });
    shop.set_backorder_limit("A", 5).run().unwrap();
    assert_eq!(count(-3).unwrap().lines[0].stock, -3);
    shop.set_backorder_limit("A", 0).run().unwrap();
    assert_eq!(count(-2).unwrap().lines[0].shortfall, 2);
    refused!(count(i64::MIN), Error::InvalidInput { .. });
}

#[test]
fn the_refusals_of_a_count_have_an_order() {
    let shop = Shop::with(&[("A", 0)]);
    let clear = read(&shop, "A");
    owe_ten(&shop);
    let owing = read(&shop, "A");
    refused!(shop.stocktake("A", 5, owing).run(), Error::Backordered { .. });
    shop.restock([("A", 1)]).run().unwrap();
    refused!(shop.stocktake("A", 5, owing).run(), Error::Conflict { .. });
    shop.delete("A").run().unwrap();
    refused!(shop.stocktake("A", 5, owing).run(), Error::NotFound { .. });
    refused!(shop.stocktake("A", -1, clear).run(), Error::InvalidInput { .. });
}

#[test]
fn no_bad_line_stops_the_others() {
    let items = ["good", "negative", "overflow", "twice"].map(|sku| (sku, 1));
    in_every_way(&items, |shop, tenant, way| {
        let count = |sku, units| Count::as_of(sku, units, read(tenant, sku));
        let counts = [
            count("twice", 2),
            count("good", 7),
            count("negative", -1),
            count("overflow", i64::MAX),
            count("twice", 3),
            Count::exact("", 1, read(tenant, "good")),
            Count::exact("nul\0", 1, read(tenant, "good")),
        ];
        tenant.restock([("overflow", 1)]).run().unwrap();
        for replayed in [false, true] {
            let request = || tenant.stocktake_many(counts.clone()).key("sync");
            let report = way.finish(shop, request).unwrap();
            let counted: Vec<_> =
                report.counted.iter().map(|line| (line.item.sku(), line.stock)).collect();
            assert_eq!((report.replayed, counted), (replayed, vec![("good", 7)]));
            let mut refused: Vec<_> = report.refused.iter().map(|(item, _)| item.sku()).collect();
            refused.dedup();
            assert_eq!(refused, ["", "negative", "nul\0", "overflow", "twice"]);
            for (_, error) in &report.refused {
                assert!(matches!(error, Error::InvalidInput { .. }), "{error:?}");
            }
        }
    });
}

#[test]
fn a_bulk_count_of_bad_lines_alone_has_a_report() {
    let shop = Shop::with(&[("A", 1)]);
    let report = shop.stocktake_many([Count::exact("", 1, read(&shop, "A"))]).run().unwrap();
    assert_eq!((report.counted.len(), report.refused.len()), (0, 1));
}

#[test]
fn a_bulk_count_that_is_empty_or_too_long_is_invalid() {
    let shop = Shop::with(&[("A", 1)]);
    let count = Count::exact("A", 1, read(&shop, "A"));
    for lines in [0, MAX_ITEMS + 1] {
        let counts = std::iter::repeat_n(count.clone(), lines);
        refused!(shop.stocktake_many(counts).run(), Error::InvalidInput { .. });
    }
}
