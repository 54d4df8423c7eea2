//! An order's life after its cart: payment, renewal, shipment and return. Also safety stock.

use std::time::{Duration, SystemTime};

use stockroom::{
    EntryKind, Error, HoldState, InventoryRepository, ItemKey, Listing, Position, Request, Rest,
};

use super::shop::{HOUR, Shop, refused};
use super::ways::in_every_way;

/// Stock, units in carts, allocated units and available ones.
fn mugs(shop: &InventoryRepository) -> [i64; 4] {
    let item = shop.item("mug").unwrap().unwrap();
    [item.stock, item.in_carts, item.allocated, item.available]
}

fn cart(shop: &InventoryRepository, key: &str, units: i64) {
    shop.reserve([("mug", units)], HOUR).key(key).run().unwrap();
}

#[test]
fn an_allocation_keeps_its_units_in_stock_until_they_ship() {
    in_every_way(&[("mug", 10)], |database, shop, way| {
        let run = |request: &dyn Fn() -> Request| way.finish(database, request);
        cart(shop, "order", 4);
        cart(shop, "other", 1);
        let paid = [(); 2].map(|()| run(&|| shop.allocate("order")).unwrap());
        assert_eq!(
            (paid[0].replayed, paid[1].replayed, &paid[1].lines),
            (false, true, &paid[0].lines)
        );
        assert_eq!(mugs(shop), [10, 1, 4, 5]);
        database.pass(HOUR * 2);
        database.prune((SystemTime::now() + Duration::from_secs(9)).into()).unwrap();
        assert_eq!(mugs(shop), [10, 0, 4, 6]);

        run(&|| shop.resize("order", [("mug", 5)])).unwrap();
        let parcel =
            run(&|| shop.confirm_part("order", [("mug", 2)], Rest::Keep).key("parcel")).unwrap();
        assert_eq!((parcel.hold.unwrap().state, mugs(shop)), (HoldState::Allocated, [8, 0, 3, 5]));
        refused!(run(&|| shop.take_back("order", [("mug", 3)])), Error::NotSoldYet { .. });
        refused!(
            run(&|| shop.renew("order", HOUR)),
            Error::HoldClosed { state: HoldState::Allocated, .. }
        );
        run(&|| shop.confirm("order")).unwrap();
        assert!(run(&|| shop.allocate("order")).unwrap().replayed);
        assert_eq!(mugs(shop), [5, 0, 0, 5]);
        assert_eq!(shop.audit(&Listing::first(9)).unwrap().items, []);
    });
}

#[test]
fn a_late_allocation_is_served_or_closes_its_hold() {
    in_every_way(&[("mug", 3)], |database, shop, way| {
        for key in ["first", "second"] {
            cart(shop, key, 2);
            database.pass(HOUR * 2);
        }
        let pay = |key| way.finish(database, || shop.allocate(key));
        pay("first").unwrap();
        refused!(pay("second"), Error::InsufficientStock { .. });
        shop.release("first").run().unwrap();
        refused!(pay("second"), Error::HoldClosed { state: HoldState::Released, .. });
        assert_eq!(mugs(shop), [3, 0, 0, 3]);
    });
}

#[test]
fn after_a_loss_a_cart_cannot_have_what_is_paid_for() {
    let shop = Shop::with(&[("mug", 6)]);
    for key in ["paid", "cart", "late"] {
        cart(&shop, key, 2);
    }
    shop.allocate("paid").run().unwrap();
    shop.adjust("mug", -3).run().unwrap();
    refused!(shop.confirm("cart").run(), Error::InsufficientStock { .. });
    refused!(shop.allocate("late").run(), Error::InsufficientStock { .. });
    shop.confirm("paid").run().unwrap();
}

#[test]
fn the_audit_checks_allocations() {
    let shop = Shop::with(&[("mug", 6)]);
    cart(&shop, "paid", 2);
    shop.allocate("paid").run().unwrap();
    shop.sql().run("UPDATE stockroom_items SET allocated = 0");
    let finding = shop.audit(&Listing::first(9)).unwrap().items.remove(0);
    assert_eq!((finding.allocated, finding.allocations), (0, 2));
    shop.repair([finding.item]).run().unwrap();
    assert_eq!(mugs(&shop), [6, 0, 2, 4]);
}

#[test]
fn a_renewal_needs_its_units_and_its_limit() {
    in_every_way(&[("mug", 3)], |database, shop, way| {
        let renew = || way.finish(database, || shop.renew("cart", HOUR * 3));
        shop.reserve([("mug", 2)], HOUR).limit("ann", 2).key("cart").run().unwrap();
        renew().unwrap();
        database.pass(HOUR * 2);
        assert_eq!(mugs(shop), [3, 2, 0, 1]);
        database.pass(HOUR * 2);
        shop.take([("mug", 2)]).key("rival").run().unwrap();
        refused!(renew(), Error::InsufficientStock { .. });
        shop.take_back("rival", [("mug", 2)]).run().unwrap();
        shop.take([("mug", 1)]).limit("ann", 2).key("own").run().unwrap();
        refused!(renew(), Error::LimitReached { .. });
        shop.take_back("own", [("mug", 1)]).run().unwrap();
        assert_eq!(renew().unwrap().hold.unwrap().state, HoldState::Open);
        assert_eq!((mugs(shop), shop.read().limit_count("ann").run().unwrap()), ([3, 2, 0, 1], 2));
    });
}

#[test]
fn a_cart_that_has_changed_is_not_sold_for_the_old_price() {
    in_every_way(&[("mug", 9), ("pen", 9)], |database, shop, way| {
        shop.define_kit("set", [("mug", 1), ("pen", 1)]).run().unwrap();
        cart(shop, "cart", 1);
        shop.resize("cart", [("mug", 3), ("set", 1)]).run().unwrap();
        let pay = |lines: &[(&str, i64)]| {
            way.finish(database, || shop.allocate("cart").expecting(lines.iter().copied()))
        };
        for paid in [&[("mug", 1)][..], &[("mug", 4)], &[("mug", 4), ("set", 1)]] {
            refused!(pay(paid), Error::HoldDiffers { hold, .. } if hold.state == HoldState::Open);
        }
        assert!(!pay(&[("mug", 3), ("set", 1)]).unwrap().replayed);
        assert!(pay(&[("mug", 4), ("pen", 1)]).unwrap().replayed);
        refused!(pay(&[("mug", 1)]), Error::HoldDiffers { .. });
        refused!(shop.confirm("cart").expecting([("pen", 1)]).run(), Error::HoldDiffers { .. });
        shop.confirm_or_take("cart").expecting([("mug", 3), ("set", 1)]).run().unwrap();
    });
}

#[test]
fn a_return_can_go_to_another_location() {
    in_every_way(&[("mug", 5), ("pen", 5)], |database, shop, way| {
        let store = ItemKey::at("mug", "store");
        shop.create(&store, 0).run().unwrap();
        shop.take([("mug", 3), ("pen", 1)]).key("sale").run().unwrap();
        let back = |sku, units, key| {
            way.finish(database, || {
                shop.take_back("sale", [(sku, units)]).returned_to("store").key(key)
            })
        };
        let receipt = back("mug", 2, "refund").unwrap();
        assert_eq!(Vec::from_iter(receipt.lines.iter().map(|it| it.stock)), [2, 2]);
        assert_eq!(back("mug", 2, "refund").unwrap().lines, receipt.lines);
        refused!(back("mug", 2, "too many"), Error::ExceedsOrder { .. });
        refused!(back("pen", 1, "nowhere"), Error::NotFound { .. });
        refused!(shop.take_back("sale", [("mug", 2)]).key("refund").run(), Error::KeyReused { .. });
        shop.delete("mug").run().unwrap();
        assert_eq!(back("mug", 1, "last").unwrap().line(&store).unwrap().stock, 3);
    });
}

#[test]
fn safety_stock_stops_new_orders_and_no_shipment() {
    in_every_way(&[("mug", 10)], |database, shop, way| {
        cart(shop, "cart", 3);
        way.finish(database, || shop.set_safety_stock("mug", 2)).unwrap();
        let buy = |units, key| way.finish(database, || shop.take([("mug", units)]).key(key));
        refused!(buy(6, "sale"), Error::InsufficientStock { shortages, .. } if shortages[0].available == 5);
        assert_eq!(buy(4, "sale").unwrap().lines[0].available, 1);
        let line = shop.set_safety_stock("mug", 99).run().unwrap().lines.remove(0);
        assert_eq!((line.stock, line.available, line.shortfall), (6, 0, 0));
        assert_eq!(buy(4, "sale").unwrap().lines[0].available, 1);
        shop.resize("cart", [("mug", 2)]).run().unwrap();
        shop.allocate("cart").run().unwrap();
        shop.confirm("cart").run().unwrap();
    });
}

#[test]
fn the_feed_tells_of_each_new_verb() {
    use EntryKind::{Allocate, Create, Lapse, Renew, Reserve, SafetyStock};
    let shop = Shop::with(&[("mug", 10)]);
    shop.set_safety_stock("mug", 2).run().unwrap();
    cart(&shop, "cart", 3);
    for request in [shop.renew("cart", HOUR), shop.allocate("cart")] {
        shop.pass(HOUR * 2);
        request.run().unwrap();
    }
    let events = shop.events_after(Position::START, 99).run().unwrap().events;
    let told = events.iter().map(|it| (it.entry.kind, it.available_before, it.available_after));
    let expected = [
        (Create, 0, 10),
        (SafetyStock, 10, 8),
        (Reserve, 8, 5),
        (Lapse, 5, 8),
        (Renew, 8, 5),
        (Lapse, 5, 8),
        (Allocate, 8, 5),
    ];
    assert_eq!(Vec::from_iter(told), expected);
}
