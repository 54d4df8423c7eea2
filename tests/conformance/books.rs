//! Reads, tenants, history and the audit.

use std::sync::atomic::{AtomicBool, Ordering};

use stockroom::{EntryKind, Error, Finding, History, ItemKey, Listing};

use super::shop::{HOUR, Shop, race, refused};

fn audit(shop: &Shop) -> Vec<Finding> {
    let (mut next, mut findings) = (Some(Listing::first(2)), Vec::new());
    while let Some(listing) = next {
        let page = shop.audit(&listing).unwrap();
        findings.extend(page.items);
        next = page.next;
    }
    findings
}

#[test]
fn creating_is_all_or_nothing() {
    let shop = Shop::with(&[("B", 1)]);
    refused!(shop.create_many([("A", 1), ("B", 2)]).run(), Error::AlreadyExists { .. });
    let found = shop.items(["B", "A", "B"]).unwrap();
    assert!(found.iter().map(|item| item.as_ref().map(|item| item.stock)).eq([
        Some(1),
        None,
        Some(1)
    ]));
}

#[test]
fn of_many_creators_one_wins() {
    let shop = Shop::new();
    let instances = shop.instances(4);
    for sku in ["A", "B", "C", "D"] {
        let outcomes = race(8, |creator| instances[creator % 4].create(sku, 1).run());
        let lost =
            outcomes.iter().filter(|outcome| matches!(outcome, Err(Error::AlreadyExists { .. })));
        assert_eq!(lost.count(), 7, "{outcomes:?}");
    }
}

#[test]
fn a_listing_visits_each_live_item_once_in_order() {
    let shop = Shop::new();
    let mut keys = Vec::new();
    for sku in ["A", "A ", "B", "a", "é"] {
        keys.extend([None, Some("X"), Some("x")].map(|location| ItemKey::at(sku, location)));
    }
    shop.create_many(keys.iter().map(|key| (key, 1))).run().unwrap();
    shop.tenant("other").create("A", 1).run().unwrap();
    shop.delete(keys.remove(4)).run().unwrap();

    let walk = |first: Listing| {
        let pages = std::iter::successors(shop.list(&first).ok(), |page| {
            Some(shop.list(page.next.as_ref()?).unwrap())
        });
        pages.flat_map(|page| page.items).map(|item| item.key).collect::<Vec<_>>()
    };
    assert_eq!(walk(Listing::first(2)), keys);
    keys.retain(|key| key.location() == Some("x"));
    assert_eq!(walk(Listing::first(2).at("x")), keys);
}

#[test]
fn tenants_share_nothing_and_a_purge_spares_the_others() {
    let shop = Shop::new();
    let tenants = [(*shop).clone(), shop.tenant("acme"), shop.tenant("Acme"), shop.tenant("acme ")];
    for (stock, tenant) in (10..).zip(&tenants) {
        tenant.create_many((0..300).map(|index| (index.to_string(), stock))).run().unwrap();
        tenant.reserve([("0", 2)], HOUR).key("cart").run().unwrap();
        tenant.confirm("cart").run().unwrap();
        assert_eq!(tenant.take_back("cart", [("0", 1)]).run().unwrap().lines[0].stock, stock - 1);
    }
    assert_eq!(shop.tenants(None, 2).unwrap(), ["Acme", "acme"]);
    assert_eq!(shop.purge_tenant("acme").unwrap(), 300);
    assert_eq!(shop.tenants(Some("Acme"), 2).unwrap(), ["acme "]);
    for (table, rows_each) in [("items", 300), ("ledger", 303), ("holds", 1), ("returns", 1)] {
        let count = format!("SELECT COUNT(*) AS n FROM stockroom_{table}");
        assert_eq!(shop.sql().number(&count), 3 * rows_each, "{table}");
    }
    refused!(tenants[1].take([("0", 1)]).run(), Error::NotFound { .. });
}

#[test]
fn history_pages_in_both_directions() {
    let shop = Shop::with(&[("A", 10)]);
    shop.take([("A", 2)]).key("order").reason("web").actor("till 3").run().unwrap();
    shop.reserve([("A", 1)], HOUR).run().unwrap();
    shop.pass(HOUR);
    shop.delete("A").run().unwrap();

    let walk = |first| {
        let page = |page| shop.history("A", page).unwrap();
        let pages = std::iter::successors(Some(page(first)), |last| last.next.map(page));
        pages.flat_map(|page| page.items).collect::<Vec<_>>()
    };
    let entries = walk(History::oldest(2));
    assert!(walk(History::newest(2)).iter().eq(entries.iter().rev()));
    use EntryKind::{Create, Delete, Lapse, Reserve, Sale};
    assert_eq!(
        entries
            .iter()
            .map(|entry| (entry.kind, entry.change, entry.stock, entry.reserved))
            .collect::<Vec<_>>(),
        [
            (Create, 10, 10, 0),
            (Sale, -2, 8, 0),
            (Reserve, 0, 8, 1),
            (Lapse, 0, 8, 0),
            (Delete, -8, 0, 0)
        ]
    );
    assert_eq!(
        (entries[1].reason.as_deref(), entries[1].actor.as_deref()),
        (Some("web"), Some("till 3"))
    );
    assert_eq!(shop.order("order").unwrap(), entries[1..2]);
    assert!(shop.order("other").unwrap().is_empty());
    refused!(shop.history("B", History::newest(1)), Error::NotFound { .. });
}

#[test]
fn repair_recomputes_corrupted_reserved_units() {
    let shop = Shop::with(&[("A", 10), ("B", 10), ("C", 10)]);
    shop.reserve([("C", 3)], HOUR).run().unwrap();
    for corrupted in [7, 0] {
        shop.sql()
            .run(&format!("UPDATE stockroom_items SET reserved = {corrupted} WHERE sku = 'C'"));
        let findings = audit(&shop);
        let [finding] = &findings[..] else { panic!("{findings:?}") };
        assert_eq!((finding.item.sku(), finding.reserved, finding.held), ("C", corrupted, 3));

        let receipt = shop.repair(["A", "C"]).run().unwrap();
        assert_eq!((receipt.lines.len(), receipt.lines[0].version), (1, finding.version + 1));
        assert_eq!((shop.counters("C"), audit(&shop)), ([10, 3, 7], vec![]));
    }
}

#[test]
fn an_outside_change_shows_in_the_audit_until_it_is_recorded() {
    let shop = Shop::with(&[("A", 10)]);
    shop.sql().run("UPDATE stockroom_items SET stock = stock + 5");
    shop.take([("A", 1)]).run().unwrap();
    let finding = audit(&shop).remove(0);
    assert_eq!((finding.stock, finding.ledger_stock), (14, 9));

    let before = shop.history("A", History::oldest(10)).unwrap().items;
    shop.repair(["A"]).run().unwrap();
    let mut after = shop.history("A", History::oldest(10)).unwrap().items;
    let correction = after.pop().unwrap();
    assert_eq!(
        (correction.kind, correction.change, correction.stock),
        (EntryKind::Correction, 5, 14)
    );
    assert_eq!((after, audit(&shop)), (before, vec![]));
}

#[test]
fn the_audit_starts_from_any_entry_once_old_ones_are_pruned() {
    let shop = Shop::new();
    let acme = shop.tenant("acme");
    acme.create("A", 10).run().unwrap();
    for _ in 0..4 {
        acme.take([("A", 1)]).run().unwrap();
    }
    let findings = || acme.audit(&Listing::first(1)).unwrap().items;
    shop.sql().run("DELETE FROM stockroom_ledger WHERE version < 3");
    assert_eq!(findings(), []);
    shop.sql().run("DELETE FROM stockroom_ledger WHERE version = 4");
    assert_eq!(findings()[0].unrecorded_versions, 1);
    shop.purge_tenant("acme").unwrap();
}

#[test]
fn the_audit_raises_no_alarm_during_a_sale() {
    let shop = Shop::with(&[("A", 1_000_000), ("B", 1_000_000)]);
    let done = AtomicBool::new(false);
    let findings = race(9, |thread| {
        if thread == 0 {
            let findings: Vec<_> = (0..50).flat_map(|_| audit(&shop)).collect();
            done.store(true, Ordering::Relaxed);
            return findings;
        }
        // Each sale makes the next audit longer, so there must be an end to them.
        for _ in (0..300).take_while(|_| !done.load(Ordering::Relaxed)) {
            let hold = shop.reserve([("A", 1), ("B", 1)], HOUR).run().unwrap().key;
            shop.take([("A", 1)]).run().unwrap();
            shop.confirm(hold).run().unwrap();
        }
        Vec::new()
    });
    assert_eq!(findings[0], []);
}

#[test]
fn a_hold_outlives_its_pruned_entries() {
    let shop = Shop::with(&[("A", 10)]);
    let reserve = || shop.reserve([("A", 2)], HOUR).key("cart");
    reserve().run().unwrap();
    shop.confirm("cart").run().unwrap();
    shop.restock([("A", 1)]).run().unwrap();
    shop.sql().run("DELETE FROM stockroom_ledger WHERE version < 4");

    refused!(reserve().run(), Error::KeyReused { .. });
    refused!(reserve().run_on(&mut shop.connection()), Error::KeyReused { .. });
    assert!(shop.confirm("cart").run().unwrap().replayed);
    assert_eq!((shop.counters("A"), audit(&shop)), ([9, 0, 9], vec![]));
    // The fixture adds the ledger up from nothing.
    shop.sql().run("UPDATE stockroom_ledger SET stock_change = stock");
}

#[test]
fn one_call_repairs_hundreds_of_items() {
    let (shop, skus) = (Shop::new(), || (0..300).map(|item| format!("sku-{item}")));
    shop.create_many(skus().map(|sku| (sku, 5))).run().unwrap();
    shop.sql().run("UPDATE stockroom_items SET stock = 4 WHERE id > 10");
    assert_eq!(shop.repair(skus()).run().unwrap().lines.len(), 290);
    assert_eq!(shop.audit(&Listing::first(300)).unwrap().items, []);
}
