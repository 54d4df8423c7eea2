//! An operator's reads: holds, an order's history, filtered items, and a span of time.

use chrono::{DateTime, Utc};
use stockroom::{
    Entry, History, HoldListing, HoldState, InventoryRepository, ItemKey, Listing, Page, Rest,
    Result, Span,
};

use super::shop::{HOUR, Shop};

/// All pages, none of which may be larger than `size`.
pub fn all<T, N>(first: N, size: usize, read: impl Fn(&N) -> Result<Page<T, N>>) -> Vec<T> {
    let (mut next, mut found) = (Some(first), Vec::new());
    while let Some(step) = next {
        let page = read(&step).unwrap();
        assert!(page.items.len() <= size);
        found.extend(page.items);
        next = page.next;
    }
    found
}

/// Each entry as `kind sku change`.
pub fn summary(entries: &[Entry]) -> String {
    Vec::from_iter(entries.iter().map(|it| format!("{} {} {}", it.kind, it.item.sku(), it.change)))
        .join(", ")
}

#[test]
fn holds_are_listed_by_item_location_state_and_age() {
    let shop = Shop::with(&[("mug", 99), ("pen", 99)]);
    let depot = ItemKey::at("mug", "depot");
    shop.create(&depot, 99).run().unwrap();
    shop.tenant("other").create("mug", 9).run().unwrap();
    shop.tenant("other").reserve([("mug", 1)], HOUR).run().unwrap();
    shop.define_kit("set", [("pen", 2)]).run().unwrap();
    let hold = |key, item: ItemKey, hours| {
        drop(shop.reserve([(item, 1)], HOUR * hours).limit("ann", 99).key(key).run().unwrap())
    };
    for (key, hours) in
        [("recorded", 1), ("expired", 1), ("paid", 1), ("sold", 3), ("gone", 3), ("a", 3), ("b", 4)]
    {
        hold(key, "mug".into(), hours);
    }
    hold("far", depot, 3);
    hold("kit", "set".into(), 3);
    for request in [shop.allocate("paid"), shop.confirm("sold"), shop.release("gone")] {
        request.run().unwrap();
    }
    shop.pass(HOUR * 2);
    shop.extend("recorded", HOUR).run().unwrap_err();
    shop.sql().run(
        "UPDATE stockroom_ledger SET recorded_at = '2020-01-01 00:00:00' WHERE request_key = 'b'",
    );

    for size in [1, 2, 50] {
        let keys = |listing| {
            Vec::from_iter(
                all(listing, size, |it| shop.read().holds(it).run()).into_iter().map(|it| it.hold),
            )
            .join(" ")
        };
        let (items, of) = (|| Listing::first(size), HoldListing::of);
        assert_eq!(keys(of(items())), "a b paid far kit");
        assert_eq!(keys(of(items().sku("mug").at(None))), "a b paid");
        assert_eq!(keys(of(items().at("depot"))), "far");
        assert_eq!(keys(of(items()).older_than(HOUR)), "b");
        for (state, expected) in [
            (HoldState::Open, "a b far kit"),
            (HoldState::Lapsed, "expired recorded"),
            (HoldState::Allocated, "paid"),
            (HoldState::Confirmed, "sold"),
            (HoldState::Released, "gone"),
        ] {
            assert_eq!(keys(of(items()).in_state(state)), expected);
        }
    }
    let listed =
        shop.read().holds(&HoldListing::of(Listing::first(1))).run().unwrap().items.remove(0);
    assert_eq!(listed.expires_at, shop.hold("a").unwrap().unwrap().expires_at);
    assert_eq!(listed.reserved_at, shop.order("a").unwrap()[0].at);
}

#[test]
fn holds_of_one_commit_and_of_a_large_catalogue_are_each_listed_once() {
    let shop = Shop::new();
    shop.create_many((0..5100).map(|sku| (format!("{sku:04}"), 99))).run().unwrap();
    let carts = (0..30).map(|_| shop.reserve([("0000", 1), ("5099", 2)], HOUR).into_future());
    Vec::from_iter(carts)
        .into_iter()
        .for_each(|it| drop(futures_lite::future::block_on(it).unwrap()));
    let listed = all(HoldListing::of(Listing::first(7)), 7, |it| shop.read().holds(it).run());
    let distinct: std::collections::HashSet<_> =
        listed.iter().map(|it| (&it.hold, it.line.held)).collect();
    assert_eq!((listed.len(), distinct.len()), (60, 60));
}

#[test]
fn an_orders_history_has_all_its_steps_and_no_others() {
    let shop = Shop::with(&[("mug", 9), ("pen", 9)]);
    shop.create(ItemKey::at("mug", "store"), 0).run().unwrap();
    shop.reserve([("mug", 2)], HOUR).limit("ann", 9).key("order").run().unwrap();
    shop.resize("order", [("mug", 3), ("pen", 1)]).run().unwrap();
    shop.pass(HOUR * 2);
    for request in [
        shop.take([("mug", 1)]).key("sale"),
        shop.allocate("order"),
        shop.confirm_part("order", [("mug", 2)], Rest::Keep).key("parcel"),
        shop.take_back("order", [("mug", 1)]).returned_to("store"),
        shop.take_back("sale", [("mug", 1)]),
        shop.release("order"),
    ] {
        request.run().unwrap();
    }
    let history = |key, first| all(first, 3, |page| shop.read().order_history(key, *page).run());
    let mut entries = history("order", History::oldest(3));
    let expected = "reserve mug 0, resize mug 0, resize pen 0, lapse mug 0, lapse pen 0, allocate mug 0, allocate pen 0, \
        confirm mug -2, confirm pen 0, return mug 0, return mug 1, release mug 0, release pen 0";
    assert_eq!(summary(&entries), expected);
    entries.reverse();
    assert_eq!(history("order", History::newest(3)), entries);
    assert_eq!(summary(&history("sale", History::oldest(3))), "sale mug -1, return mug 1");
    assert_eq!(history("unknown", History::oldest(3)), []);
}

#[test]
fn items_are_listed_by_prefix_and_by_level() {
    let last = "mug\u{10ffff}";
    let shop = Shop::with(&[
        ("mu", 1),
        ("mug", 9),
        ("mug%", 2),
        ("mug-é", 7),
        (last, 1),
        ("muh", 1),
        ("pen", 0),
    ]);
    shop.reserve([("mug", 7)], HOUR).run().unwrap();
    let skus = |listing| {
        Vec::from_iter(all(listing, 2, |it| shop.list(it)).iter().map(|it| it.key.sku().to_owned()))
    };
    assert_eq!(skus(Listing::first(2).prefix("mug")), ["mug", "mug%", "mug-é", last]);
    assert_eq!(skus(Listing::first(2).prefix("mug%")), ["mug%"]);
    assert_eq!(skus(Listing::first(2).prefix(last)), [last]);
    assert_eq!(skus(Listing::first(2).sku("mug")), ["mug"]);
    assert_eq!(skus(Listing::first(2).prefix("mug").below(3)), ["mug", "mug%", last]);
}

pub fn span(
    shop: &InventoryRepository,
    from: DateTime<Utc>,
    to: DateTime<Utc>,
    size: usize,
) -> Vec<Entry> {
    all(Span::new(from..to, size), size, |it| shop.read().entries(it).run())
}

#[test]
fn a_span_has_the_entries_of_all_items_in_its_time() {
    let shop = Shop::with(&[("mug", 9), ("pen", 9)]);
    let from = shop.read().now().run().unwrap();
    shop.take([("mug", 1), ("pen", 2)]).limit("ann", 9).run().unwrap();
    shop.tenant("other").create("mug", 1).run().unwrap();
    shop.restock([("pen", 5)]).run().unwrap();
    let to = shop.read().now().run().unwrap();
    shop.adjust("mug", -3).run().unwrap();
    for size in [1, 2, 50] {
        assert_eq!(
            summary(&span(&shop, from, to, size)),
            "sale mug -1, sale pen -2, restock pen 5"
        );
        assert_eq!(summary(&span(&shop, to, DateTime::<Utc>::MAX_UTC, size)), "adjust mug -3");
        assert_eq!(span(&shop, DateTime::<Utc>::MIN_UTC, from, size).len(), 2);
    }
}
