//! Names that stand for lists of parts.

use stockroom::{
    EntryKind, Error, History, HoldState, ItemKey, Listing, Position, Receipt, Rest, Split,
};

use super::shop::{HOUR, Shop, race, refused};
use super::ways::in_every_way;

const VIP: [(&str, i64); 2] = [("ticket", 1), ("parking", 1)];

/// The kits and then the items, as `vip -2`.
fn moved(receipt: stockroom::Result<Receipt>) -> String {
    let Receipt { kits, lines, .. } = receipt.unwrap();
    let kits = kits.iter().map(|it| format!("{} {}", it.kit, it.change));
    let lines = lines.iter().map(|it| format!("{} {}", it.item.sku(), it.change));
    Vec::from_iter(kits.chain(lines)).join(", ")
}

#[test]
fn shared_parts_are_added_up_before_the_check() {
    in_every_way(&[("quota", 5)], |database, shop, way| {
        for kit in ["adult", "child"] {
            way.finish(database, || shop.define_kit(kit, [("quota", 1)])).unwrap();
        }
        let buy = |adults, key| {
            way.finish(database, || shop.take([("adult", adults), ("child", 3)]).key(key))
        };
        refused!(buy(3, "a"), Error::InsufficientStock { shortages, .. } if shortages[0].wanted == 6);
        assert_eq!(moved(buy(2, "a")), "adult -2, child -3, quota -5");
        assert_eq!(moved(buy(2, "a")), "adult -2, child -3, quota -5");
    });
}

#[test]
fn an_order_keeps_its_recipe_and_later_ones_get_the_new_one_everywhere() {
    in_every_way(&[("ticket", 20), ("parking", 20), ("drink", 20)], |database, shop, way| {
        let other = database.instance().tenant(format!("{way:?}"));
        other.define_kit("vip", VIP).run().unwrap();
        way.finish(database, || shop.take([("vip", 2)]).key("sale")).unwrap();
        way.finish(database, || shop.reserve([("vip", 1)], HOUR).key("cart")).unwrap();
        other.define_kit("vip", [("ticket", 1), ("drink", 2)]).run().unwrap();

        let run = |request: &dyn Fn() -> stockroom::Request| way.finish(database, request);
        assert_eq!(moved(run(&|| shop.take([("vip", 1)]))), "vip -1, drink -2, ticket -1");
        assert_eq!(
            moved(run(&|| shop.take_back("sale", [("vip", 1)]))),
            "vip 1, parking 1, ticket 1"
        );
        refused!(run(&|| shop.take_back("sale", [("vip", 2)])), Error::ExceedsOrder { .. });
        let hold = run(&|| shop.resize("cart", [("vip", 3)])).unwrap().hold.unwrap();
        assert_eq!((hold.kits[0].held, hold.lines.len()), (3, 2));
        let part = || shop.confirm_part("cart", [("vip", 1)], Rest::Keep).key("part");
        assert_eq!(moved(run(&part)), "vip -1, parking -1, ticket -1");
        assert_eq!(moved(run(&|| shop.confirm("cart"))), "vip -2, parking -2, ticket -2");
        assert_eq!(
            moved(run(&|| shop.take_back("cart", [("vip", 3)]))),
            "vip 3, parking 3, ticket 3"
        );
    });
}

#[test]
fn a_kit_whose_parts_are_confirmed_by_name_closes_its_hold() {
    let shop = Shop::with(&VIP);
    shop.define_kit("vip", VIP).run().unwrap();
    shop.reserve([("vip", 1)], HOUR).limit("ann", 1).key("cart").run().unwrap();
    let ship = |part| shop.confirm_part("cart", [(part, 1)], Rest::Keep).key(part).run().unwrap();
    assert_eq!(
        [ship("ticket"), ship("parking")].map(|it| it.hold.unwrap().state),
        [HoldState::Open, HoldState::Confirmed]
    );
    assert_eq!(shop.read().limit_count("ann").run().unwrap(), 1);
}

#[test]
fn kits_combine_with_locations() {
    let shop = Shop::new();
    let levels =
        [("cup", "berlin", 9), ("lid", "paris", 9), ("cup", "rome", 2), ("lid", "rome", 2)];
    shop.create_many(levels.map(|(sku, at, units)| (ItemKey::at(sku, at), units))).run().unwrap();
    shop.define_kit("set", [("cup", 1), ("lid", 1)]).run().unwrap();
    let from = |request: stockroom::Request| {
        Vec::from_iter(request.run().unwrap().lines.iter().map(|it| it.item.location().unwrap()))
            .join(" ")
    };
    let sourced = |split| shop.take([("set", 1)]).sourced_from(["berlin", "paris"]).split(split);
    assert_eq!(from(shop.take([(ItemKey::at("set", "rome"), 1)]).key("fixed")), "rome rome");
    assert_eq!(from(shop.take_back("fixed", [(ItemKey::at("set", "rome"), 1)])), "rome rome");
    assert_eq!(from(sourced(Split::Freely).key("split")), "berlin paris");
    assert_eq!(from(shop.take_back("split", [("set", 1)])), "berlin paris");
    refused!(sourced(Split::BetweenLines).run(), Error::InsufficientStock { .. });
    refused!(shop.take([("set", 1)]).run(), Error::NotFound { .. });
}

#[test]
fn a_kit_and_an_item_never_share_a_name() {
    let shop = Shop::with(&VIP);
    shop.create(ItemKey::at("mug", "berlin"), 1).run().unwrap();
    shop.define_kit("vip", VIP).run().unwrap();
    for request in [
        shop.define_kit("mug", VIP),
        shop.define_kit("ticket", [("mug", 1)]),
        shop.create("vip", 1),
        shop.create(ItemKey::at("vip", "berlin"), 1),
    ] {
        refused!(request.run(), Error::AlreadyExists { .. });
    }
    refused!(shop.define_kit("nested", [("vip", 1)]).run(), Error::InvalidInput { .. });
    refused!(shop.restock([("vip", 1)]).run(), Error::NotFound { .. });

    let instances = shop.instances(2);
    for name in (0..10).map(|round| format!("raced-{round}")) {
        let won = race(2, |side| {
            [instances[0].create(&name, 1), instances[1].define_kit(&name, VIP)]
                .into_iter()
                .nth(side)
                .unwrap()
                .run()
                .is_ok()
        });
        assert_ne!(won[0], won[1]);
    }
}

#[test]
fn a_deleted_kits_name_is_free_and_its_orders_still_come_back() {
    let shop = Shop::with(&[("ticket", 5), ("parking", 5)]);
    shop.define_kit("vip", VIP).run().unwrap();
    shop.take([("vip", 2)]).key("sale").run().unwrap();
    shop.reserve([("vip", 1)], HOUR).key("cart").run().unwrap();
    refused!(shop.delete("vip").run(), Error::ItemHeld { .. });
    shop.pass(HOUR * 2);
    shop.delete("vip").run().unwrap();
    shop.create("vip", 7).run().unwrap();
    refused!(shop.confirm_or_take("cart").run(), Error::NotFound { .. });
    shop.take_back("sale", [("vip", 2)]).run().unwrap();
    assert_eq!([shop.counters("vip"), shop.counters("ticket")], [[7, 0, 7], [5, 0, 5]]);
}

#[test]
fn reads_show_what_was_asked_beside_what_moved() {
    let shop = Shop::with(&VIP);
    shop.define_kit("vip", VIP).run().unwrap();
    let receipt = shop.take([("vip", 1)]).limit("ann", 1).key("sale").run().unwrap();
    let entries = shop.order("sale").unwrap();
    assert_eq!(Vec::from_iter(entries.iter().map(|it| it.item.sku())), ["parking", "ticket"]);
    assert!(entries.iter().all(|entry| entry.kits == receipt.kits));

    let (mut position, mut events) = (Position::START, Vec::new());
    for _ in 0..2 {
        let batch = shop.events_after(position, 1).run().unwrap();
        events.extend(batch.events.into_iter().map(|event| event.entry));
        position = batch.end;
    }
    assert_eq!(events[2..], entries);
    assert_eq!(shop.list(&Listing::first(9)).unwrap().items.len(), 2);
    assert_eq!(shop.item("vip").unwrap(), None);
    let own = shop.history("vip", History::newest(1)).unwrap().items.remove(0);
    assert_eq!((own.kind, own.change), (EntryKind::Kit, -1));
}
