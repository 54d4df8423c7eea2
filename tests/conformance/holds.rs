//! The life of a hold, and returns.

use std::time::Duration;

use stockroom::{Error, HoldState, Listing, Rest, Subject};

use super::shop::{HOUR, Shop, eventually, race, refused, sold};

const SECOND: Duration = Duration::from_secs(1);

fn state(shop: &Shop, hold: &str) -> HoldState {
    shop.hold(hold).unwrap().unwrap().state
}

fn holding(stock: i64, held: i64) -> Shop {
    let shop = Shop::with(&[("A", stock)]);
    shop.reserve([("A", held)], HOUR).key("cart").run().unwrap();
    shop
}

#[test]
fn a_hold_keeps_its_units_from_other_buyers() {
    let shop = holding(5, 3);
    assert_eq!(shop.counters("A"), [5, 3, 2]);
    assert!(!sold(shop.take([("A", 3)]).run()));
    assert!(!sold(shop.reserve([("A", 3)], HOUR).run()));
    refused!(shop.delete("A").run(), Error::ItemHeld { reserved: 3, .. });
    assert_eq!(shop.confirm("cart").run().unwrap().hold.unwrap().state, HoldState::Confirmed);
    assert_eq!(shop.counters("A"), [2, 0, 2]);
    refused!(shop.confirm("other").run(), Error::NotFound { subject: Subject::Hold(_), .. });
}

#[test]
fn eight_confirms_of_one_hold_deduct_once() {
    let shop = Shop::with(&[("A", 100), ("B", 100)]);
    let instances = shop.instances(2);
    for _ in 0..10 {
        let hold = shop.reserve([("A", 2), ("B", 1)], HOUR).run().unwrap().key;
        let receipts = race(8, |caller| instances[caller % 2].confirm(&hold).run().unwrap());
        assert_eq!(receipts.iter().filter(|receipt| !receipt.replayed).count(), 1);
        assert!(receipts.iter().all(|receipt| receipt.lines == receipts[0].lines));
    }
    assert_eq!((shop.counters("A"), shop.stock("B")), ([80, 0, 80], 90));
}

#[test]
fn a_confirm_and_a_release_have_one_winner() {
    let shop = Shop::with(&[("A", 20)]);
    let (instances, mut confirmed) = (shop.instances(2), 0);
    for _ in 0..20 {
        let hold = shop.reserve([("A", 1)], HOUR).run().unwrap().key;
        let close = |side| {
            if side == 0 { instances[0].confirm(&hold) } else { instances[1].release(&hold) }
        };
        match &race(2, |side| close(side).run())[..] {
            [Ok(_), Err(Error::HoldClosed { .. })] => confirmed += 1,
            [Err(Error::HoldClosed { .. }), Ok(_)] => {}
            outcomes => panic!("{outcomes:?}"),
        }
    }
    assert_eq!(shop.stock("A"), 20 - confirmed);
}

#[test]
fn closing_twice_invents_no_stock() {
    let shop = holding(5, 2);
    shop.confirm("cart").run().unwrap();
    refused!(shop.release("cart").run(), Error::HoldClosed { state: HoldState::Confirmed, .. });

    let reserve = || shop.reserve([("A", 1)], HOUR).key("second").run();
    reserve().unwrap();
    assert!(!shop.release("second").run().unwrap().replayed);
    assert!(shop.release("second").run().unwrap().replayed);
    for outcome in [reserve(), shop.confirm("second").run(), shop.confirm_or_take("second").run()] {
        refused!(outcome, Error::HoldClosed { state: HoldState::Released, .. });
    }
    assert_eq!(shop.counters("A"), [3, 0, 3]);
}

#[test]
fn returns_never_exceed_the_sale() {
    let shop = holding(10, 3);
    shop.create("B", 1).run().unwrap();
    refused!(shop.take_back("cart", [("A", 1)]).run(), Error::NotSoldYet { .. });
    shop.confirm("cart").run().unwrap();
    shop.take([("A", 3)]).key("sale").run().unwrap();
    let instances = shop.instances(2);
    for order in ["cart", "sale"] {
        refused!(shop.take_back(order, [("B", 1)]).run(), Error::ExceedsOrder { .. });
        let returns = race(8, |caller| instances[caller % 2].take_back(order, [("A", 1)]).run());
        let excess =
            returns.iter().filter(|outcome| matches!(outcome, Err(Error::ExceedsOrder { .. })));
        assert_eq!(excess.count(), 5);
    }
    shop.restock([("B", 1)]).key("delivery").run().unwrap();
    refused!(
        shop.take_back("delivery", [("B", 1)]).run(),
        Error::NotFound { subject: Subject::Order(_), .. }
    );
    assert_eq!(shop.stock("A"), 10);
}

#[test]
fn a_lapsed_hold_cannot_touch_its_successor() {
    let shop = holding(1, 1);
    shop.pass(HOUR);
    shop.reserve([("A", 1)], HOUR).key("second").run().unwrap();
    for request in [
        shop.confirm("cart"),
        shop.extend("cart", HOUR),
        shop.resize("cart", [("A", 1)]),
        shop.reserve([("A", 1)], HOUR).key("cart"),
    ] {
        refused!(request.run(), Error::HoldClosed { state: HoldState::Lapsed, .. });
    }
    assert!(!sold(shop.confirm_or_take("cart").run()));
    assert_eq!((shop.counters("A"), state(&shop, "second")), ([1, 1, 0], HoldState::Open));
}

#[test]
fn lapsed_units_are_for_sale_without_a_sweeper() {
    let shop = Shop::with(&[("A", 1)]);
    shop.reserve([("A", 1)], Duration::from_millis(20)).key("cart").run().unwrap();
    eventually(|| shop.counters("A") == [1, 0, 1]);
    assert_eq!(state(&shop, "cart"), HoldState::Lapsed);
    assert_eq!(shop.list(&Listing::first(1)).unwrap().items[0].available, 1);
    assert!(sold(shop.take([("A", 1)]).run()));
}

#[test]
fn a_lapse_is_settled_line_by_line() {
    let shop = Shop::with(&[("A", 1), ("B", 1)]);
    shop.reserve([("A", 1), ("B", 1)], HOUR).key("cart").run().unwrap();
    shop.pass(HOUR);
    let version = shop.version("B");
    shop.take([("A", 1)]).run().unwrap();
    assert_eq!(shop.version("B"), version);
    assert_eq!(shop.sweep(&Listing::first(10)).unwrap().items, ["B".into()]);
    assert!(shop.sweep(&Listing::first(10)).unwrap().items.is_empty());
}

#[test]
fn the_holder_of_the_last_unit_may_repeat_itself() {
    let shop = holding(1, 1);
    let again = shop.reserve([("A", 1)], HOUR * 2).key("cart").run().unwrap();
    assert_eq!((again.replayed, again.hold), (true, shop.hold("cart").unwrap()));
    shop.confirm("cart").run().unwrap();
    let after = shop.reserve([("A", 1)], HOUR).key("cart").run().unwrap();
    assert_eq!((after.hold.unwrap().state, shop.stock("A")), (HoldState::Confirmed, 0));
}

#[test]
fn a_late_payment_takes_the_units_if_they_are_still_there() {
    let shop = holding(3, 2);
    shop.pass(HOUR);
    assert!(!shop.confirm_or_take("cart").run().unwrap().replayed);
    assert!(shop.confirm_or_take("cart").run().unwrap().replayed);
    assert!(shop.confirm("cart").run().unwrap().replayed);
    assert_eq!(shop.counters("A"), [1, 0, 1]);
    shop.take_back("cart", [("A", 2)]).run().unwrap();
}

#[test]
fn shipments_are_told_apart_by_their_keys() {
    let shop = holding(10, 5);
    let ship = |units| shop.confirm_part("cart", [("A", units)], Rest::Keep);
    refused!(ship(1).run(), Error::InvalidInput { .. });
    for key in ["parcel-1", "parcel-1", "parcel-2"] {
        ship(1).key(key).run().unwrap();
    }
    assert_eq!(shop.counters("A"), [8, 3, 5]);
    refused!(ship(4).key("parcel-3").run(), Error::ExceedsOrder { .. });

    let last = || shop.confirm_part("cart", [("A", 1)], Rest::Release).run().unwrap();
    assert_eq!((last().replayed, last().replayed), (false, true));
    assert_eq!((shop.counters("A"), state(&shop, "cart")), ([7, 0, 7], HoldState::Confirmed));
}

#[test]
fn a_resize_that_does_not_fit_keeps_the_old_hold() {
    let shop = holding(5, 2);
    shop.create("B", 1).run().unwrap();
    shop.resize("cart", [("A", 5)]).run().unwrap();
    assert!(!sold(shop.resize("cart", [("A", 1), ("B", 2)]).run()));
    assert_eq!(shop.counters("A"), [5, 5, 0]);
    let hold = shop.resize("cart", [("B", 1)]).run().unwrap().hold.unwrap();
    assert_eq!(
        (hold.lines.len(), shop.counters("A"), shop.counters("B")),
        (1, [5, 0, 5], [1, 1, 0])
    );
}

#[test]
fn an_extension_never_shortens_a_hold() {
    let shop = holding(1, 1);
    shop.extend("cart", HOUR * 3).run().unwrap();
    shop.extend("cart", SECOND).run().unwrap();
    shop.pass(HOUR * 2);
    assert_eq!(state(&shop, "cart"), HoldState::Open);
    shop.pass(HOUR);
    assert_eq!(state(&shop, "cart"), HoldState::Lapsed);
}

#[test]
fn a_count_below_the_holds_is_recorded_with_its_shortfall() {
    let shop = holding(5, 2);
    shop.reserve([("A", 2)], HOUR).key("second").run().unwrap();
    let read = shop.item("A").unwrap().unwrap().revision;
    assert_eq!(shop.stocktake("A", 3, read).run().unwrap().lines[0].shortfall, 1);
    assert!(!sold(shop.take([("A", 1)]).run()));
    assert!(sold(shop.confirm("cart").run()));
    assert!(!sold(shop.confirm("second").run()));
    assert_eq!((shop.counters("A"), state(&shop, "second")), ([1, 0, 1], HoldState::Released));
}
