//! How much one buyer may have.

use std::time::{Duration, SystemTime};

use stockroom::{Error, HoldState, Listing, Rest};

use super::shop::{HOUR, Shop, race, refused};
use super::ways::in_every_way;

#[test]
fn a_limit_counts_across_items_carts_and_sales() {
    in_every_way(&[("A", 50), ("B", 50)], |database, shop, way| {
        let run = |request: &dyn Fn() -> stockroom::Request| way.finish(database, request);
        let buy = |units, key| run(&|| shop.take([("A", units)]).limit("ann", 6).key(key));
        let count = || shop.read().limit_count("ann").run().unwrap();
        run(&|| shop.reserve([("A", 1), ("B", 2)], HOUR).limit("ann", 6).key("cart")).unwrap();
        assert_eq!([buy(2, "sale"), buy(2, "sale")].map(|it| it.unwrap().lines.len()), [1, 1]);
        refused!(buy(2, "more"), Error::LimitReached { left: 1, most: 6, wanted: 2, .. });
        refused!(run(&|| shop.resize("cart", [("B", 5)])), Error::LimitReached { left: 4, .. });
        assert_eq!(run(&|| shop.resize("cart", [("B", 4)])).unwrap().hold.unwrap().lines.len(), 1);
        run(&|| shop.take_back("sale", [("A", 1)])).unwrap();
        assert_eq!(count(), 5);
        run(&|| shop.release("cart")).unwrap();
        assert_eq!(count(), 1);
        buy(5, "more").unwrap();
    });
}

#[test]
fn a_lapse_frees_units_and_a_late_payment_is_checked_again() {
    in_every_way(&[("A", 50)], |database, shop, way| {
        for cart in ["first", "second"] {
            way.finish(database, || shop.reserve([("A", 2)], HOUR).limit("ann", 3).key(cart))
                .unwrap();
            database.pass(HOUR * 2);
            assert_eq!(shop.read().limit_count("ann").run().unwrap(), 0);
        }
        let pay = |cart| way.finish(database, || shop.confirm_or_take(cart));
        pay("first").unwrap();
        refused!(pay("second"), Error::LimitReached { left: 1, .. });
        shop.take_back("first", [("A", 2)]).run().unwrap();
        refused!(pay("second"), Error::HoldClosed { state: HoldState::Released, .. });
    });
}

#[test]
fn a_kit_is_one_unit_until_all_its_parts_are_back() {
    let shop = Shop::with(&[("ticket", 50), ("parking", 50)]);
    shop.define_kit("family", [("ticket", 4), ("parking", 1)]).run().unwrap();
    shop.take([("family", 2), ("ticket", 1)]).limit("ann", 3).key("sale").run().unwrap();
    for (name, units, count) in
        [("parking", 1, 3), ("ticket", 1, 2), ("family", 1, 1), ("ticket", 3, 1), ("ticket", 1, 0)]
    {
        shop.take_back("sale", [(name, units)]).run().unwrap();
        assert_eq!(shop.read().limit_count("ann").run().unwrap(), count, "after {units} {name}");
    }
}

#[test]
fn instances_never_pass_a_limit_together() {
    let shop = Shop::with(&[("A", 500), ("B", 500), ("C", 500)]);
    let instances = shop.instances(3);
    let sales = race(9, |thread| {
        let buy = |buyer: &usize| match instances[thread % 3]
            .take([(["A", "B", "C"][thread / 3], 1)])
            .limit(buyer.to_string(), 2)
            .run()
        {
            Err(Error::LimitReached { .. }) => false,
            outcome => outcome.map(|_| true).unwrap(),
        };
        (0..10).filter(buy).count()
    });
    assert_eq!(sales.iter().sum::<usize>(), 20);
}

#[test]
fn only_the_host_lifts_a_limit() {
    let shop = Shop::with(&[("A", 50)]);
    let buy = |key| shop.take([("A", 2)]).limit("ann", 2).key(key).run();
    let prune = || shop.prune((SystemTime::now() + Duration::from_secs(60)).into()).unwrap();
    buy("pruned").unwrap();
    prune();
    refused!(buy("old"), Error::LimitReached { .. });
    shop.remove_limit("ann").run().unwrap();
    buy("old").unwrap();
    shop.remove_limit("ann").run().unwrap();
    buy("new").unwrap();
    shop.take_back("old", [("A", 2)]).run().unwrap();
    assert_eq!(shop.read().limit_count("ann").run().unwrap(), 2);

    shop.take_back("new", [("A", 2)]).run().unwrap();
    shop.reserve([("A", 1)], HOUR).limit("ann", 2).key("cart").run().unwrap();
    refused!(shop.remove_limit("ann").run(), Error::ItemHeld { .. });
    shop.release("cart").run().unwrap();
    prune();
    assert_eq!(shop.sql().number("SELECT COUNT(*) AS n FROM stockroom_items"), 1);
    buy("last").unwrap();
    assert!(shop.remove_limit("never used").run().is_ok());
}

#[test]
fn a_hold_that_was_confirmed_in_part_frees_nothing_of_a_later_count() {
    for is_recorded_first in [false, true] {
        let shop = Shop::with(&[("A", 50)]);
        shop.reserve([("A", 3)], HOUR).limit("ann", 3).key("cart").run().unwrap();
        shop.confirm_part("cart", [("A", 2)], Rest::Keep).key("part").run().unwrap();
        shop.pass(HOUR);
        if is_recorded_first {
            refused!(shop.confirm("cart").run(), Error::HoldClosed { .. });
        }
        shop.remove_limit("ann").run().unwrap();
        shop.take([("A", 3)]).limit("ann", 3).run().unwrap();
        shop.release("cart").run().unwrap();
        shop.take_back("cart", [("A", 2)]).run().unwrap();
        assert_eq!(shop.read().limit_count("ann").run().unwrap(), 3);
    }
}

#[test]
fn the_audit_checks_the_counts() {
    let shop = Shop::with(&[("A", 50)]);
    for buyer in ["ann", "bob"] {
        shop.reserve([("A", 2)], HOUR).limit(buyer, 2).run().unwrap();
    }
    shop.sql().run("UPDATE stockroom_items SET reserved = 0 WHERE location = 'bob'");
    let next = shop.audit(&Listing::first(1)).unwrap().next.unwrap();
    let finding = shop.audit(&next).unwrap().items.remove(0);
    assert_eq!((finding.item.limit(), finding.held), (Some("bob"), 2));
    shop.repair([finding.item]).run().unwrap();
    assert_eq!(shop.read().limit_count("bob").run().unwrap(), 2);
}

#[test]
fn a_kit_that_is_confirmed_by_its_parts_counts_once() {
    let shop = Shop::with(&[("ticket", 50), ("parking", 50)]);
    shop.define_kit("family", [("ticket", 4), ("parking", 1)]).run().unwrap();
    for (buyer, kits) in [("ann", 1), ("bob", 6)] {
        shop.reserve([("family", kits)], HOUR).limit(buyer, 6).key(buyer).run().unwrap();
    }
    shop.confirm_part("ann", [("parking", 1)], Rest::Keep).key("part").run().unwrap();
    shop.take_back("ann", [("parking", 1)]).run().unwrap();
    shop.confirm("ann").run().unwrap();
    shop.confirm_part("bob", [("ticket", 4)], Rest::Release).run().unwrap();
    assert_eq!(["ann", "bob"].map(|buyer| shop.read().limit_count(buyer).run().unwrap()), [1, 1]);
}
