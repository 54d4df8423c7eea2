//! Payments, cancellations and refunds that come late, twice or too early.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;

use diesel::Connection;
use diesel::connection::SimpleConnection;
use futures_lite::future::block_on;
use stockroom::{EntryKind, Error, History, HoldState, InventoryRepository, Rest, Result, Subject};

use super::shop::{HOUR, Shop, refused, sold};
use super::ways::in_every_way;
use crate::Conn;

fn state(inventory: &InventoryRepository) -> HoldState {
    inventory.hold("cart").unwrap().unwrap().state
}

fn stock(inventory: &InventoryRepository, sku: &str) -> i64 {
    inventory.item(sku).unwrap().unwrap().stock
}

fn last_entry(inventory: &InventoryRepository, sku: &str) -> stockroom::Entry {
    inventory.history(sku, History::newest(1)).unwrap().items.remove(0)
}

/// The hold on the last seat lapses, and a rival holds the seat.
fn lose_the_seat(shop: &Shop, inventory: &InventoryRepository) {
    inventory.reserve([("seat", 1)], HOUR).key("cart").run().unwrap();
    shop.pass(HOUR);
    inventory.reserve([("seat", 1)], HOUR).key("rival").run().unwrap();
}

fn shop_that_lost_the_seat() -> Shop {
    let shop = Shop::with(&[("seat", 1)]);
    lose_the_seat(&shop, &shop);
    shop
}

#[track_caller]
fn assert_closed_for_good(inventory: &InventoryRepository) {
    for request in [inventory.confirm_or_take("cart"), inventory.confirm("cart")] {
        refused!(request.run(), Error::HoldClosed { state: HoldState::Released, .. });
    }
    assert_eq!(state(inventory), HoldState::Released);
}

#[test]
fn a_late_payment_that_was_refused_stays_refused() {
    in_every_way(&[("seat", 1)], |shop, tenant, way| {
        lose_the_seat(shop, tenant);
        assert!(!sold(way.finish(shop, || tenant.confirm_or_take("cart"))));
        tenant.release("rival").run().unwrap();
        assert_closed_for_good(tenant);
        assert_eq!(stock(tenant, "seat"), 1);
    });
}

#[test]
fn a_late_payment_for_a_deleted_item_stays_refused() {
    in_every_way(&[("A", 1), ("B", 1)], |shop, tenant, way| {
        tenant.reserve([("A", 1), ("B", 1)], HOUR).key("cart").run().unwrap();
        shop.pass(HOUR);
        tenant.delete("B").run().unwrap();
        refused!(
            way.finish(shop, || tenant.confirm_or_take("cart")),
            Error::NotFound { subject: Subject::Item(_), .. }
        );
        tenant.create("B", 1).run().unwrap();
        assert_closed_for_good(tenant);
    });
}

#[test]
fn a_confirm_that_finds_its_units_written_off_frees_the_other_lines() {
    in_every_way(&[("A", 1), ("B", 1)], |shop, tenant, way| {
        tenant.reserve([("A", 1), ("B", 1)], HOUR).key("cart").run().unwrap();
        tenant.adjust("B", -1).run().unwrap();
        assert!(!sold(way.finish(shop, || tenant.confirm("cart"))));
        tenant.restock([("B", 1)]).run().unwrap();
        assert_closed_for_good(tenant);
        assert!(sold(tenant.take([("A", 1), ("B", 1)]).run()));
    });
}

#[test]
fn the_closing_is_in_the_ledger_and_uses_no_key() {
    let shop = shop_that_lost_the_seat();
    assert!(!sold(shop.confirm_or_take("cart").key("payment").run()));
    let entry = last_entry(&shop, "seat");
    assert_eq!(
        (entry.kind, entry.change, entry.key, entry.order.as_deref()),
        (EntryKind::Release, 0, None, Some("cart"))
    );
    let release = shop.release("cart").run().unwrap();
    assert_eq!((release.replayed, release.lines), (true, vec![]));
    assert!(!shop.restock([("seat", 1)]).key("payment").run().unwrap().replayed);
}

#[test]
fn other_refusals_leave_the_hold_as_it_was() {
    let shop = Shop::with(&[("A", 2)]);
    shop.reserve([("A", 2)], HOUR).key("cart").run().unwrap();
    shop.adjust("A", -2).run().unwrap();
    assert!(!sold(shop.confirm_part("cart", [("A", 1)], Rest::Release).run()));
    assert_eq!(state(&shop), HoldState::Open);

    shop.restock([("A", 2)]).run().unwrap();
    shop.pass(HOUR);
    refused!(shop.confirm("cart").run(), Error::HoldClosed { state: HoldState::Lapsed, .. });
    assert!(sold(shop.confirm_or_take("cart").run()));
}

/// Runs `work` after an insert of the host's, and gives how many such rows were committed.
fn close_in_a_transaction(work: impl Fn(&Shop, &mut Conn) -> Result<()>) -> i64 {
    let shop = shop_that_lost_the_seat();
    shop.sql().run("CREATE TABLE orders (id integer PRIMARY KEY)");
    let transaction = shop.transaction(|conn: &mut Conn| {
        conn.batch_execute("INSERT INTO orders VALUES (1)")?;
        work(&shop, conn)
    });
    let _ = catch_unwind(AssertUnwindSafe(|| transaction.run()));
    assert_eq!(last_entry(&shop, "seat").key, None);
    shop.release("rival").run().unwrap();
    assert_closed_for_good(&shop);
    shop.sql().number("SELECT COUNT(*) AS n FROM orders")
}

fn pay(inventory: &InventoryRepository, conn: &mut Conn) -> Result<()> {
    inventory.confirm_or_take("cart").run_on(conn).map(drop)
}

#[test]
fn a_closure_that_fails_still_closes_the_hold() {
    assert_eq!(close_in_a_transaction(|shop, conn| pay(shop, conn)), 0);
}

#[test]
fn a_closure_that_panics_still_closes_the_hold() {
    let panics = |shop: &Shop, conn: &mut Conn| {
        pay(shop, conn).map_err(|error| resume_unwind(Box::new(error)))
    };
    assert_eq!(close_in_a_transaction(panics), 0);
}

#[test]
fn a_closure_that_rolls_back_a_nested_transaction_still_closes_the_hold() {
    let nests = |shop: &Shop, conn: &mut Conn| {
        assert!(!sold(conn.transaction(|conn| pay(shop, conn))));
        Ok(())
    };
    assert_eq!(close_in_a_transaction(nests), 1);
}

#[test]
fn a_closure_that_releases_the_hold_itself_and_then_fails_still_closes_it() {
    let releases = |shop: &Shop, conn: &mut Conn| {
        let refusal = conn.transaction(|conn| pay(shop, conn)).unwrap_err();
        shop.release("cart").run_on(conn)?;
        Err(refusal)
    };
    assert_eq!(close_in_a_transaction(releases), 0);
}

#[test]
fn an_awaited_closure_that_fails_still_closes_the_hold() {
    let shop = shop_that_lost_the_seat();
    let inventory = (*shop).clone();
    let transaction = shop.transaction(move |conn: &mut Conn| pay(&inventory, conn));
    assert!(!sold(block_on(transaction.into_future())));
    shop.release("rival").run().unwrap();
    assert_closed_for_good(&shop);
}

/// The second payment may slip in between the closure's rollback and the closing.
#[test]
fn a_closure_and_a_second_payment_get_the_same_answer() {
    let shop = Shop::new();
    let other = shop.instance();
    for round in 0..10 {
        let [tenant, other] = [&*shop, &other].map(|instance| instance.tenant(round.to_string()));
        tenant.create("seat", 1).run().unwrap();
        lose_the_seat(&shop, &tenant);
        let pay_again = || {
            other.release("rival").run().unwrap();
            other.confirm_or_take("cart").run()
        };
        let (first, second) = thread::scope(|scope| {
            let mut second = None;
            let first = tenant.transaction(|conn: &mut Conn| {
                let outcome = pay(&tenant, conn);
                second.get_or_insert_with(|| scope.spawn(pay_again));
                outcome
            });
            (first.run(), second.unwrap().join().unwrap())
        });
        match (first, second) {
            (Ok(()), Ok(_)) => assert_eq!(stock(&tenant, "seat"), 0),
            (Err(_), Err(Error::HoldClosed { .. })) => assert_eq!(stock(&tenant, "seat"), 1),
            answers => panic!("{answers:?}"),
        }
    }
}

#[test]
fn the_hosts_rollback_undoes_the_closing() {
    let shop = shop_that_lost_the_seat();
    let rolled_back = shop.connection().transaction(|conn| {
        assert!(!sold(pay(&shop, conn)));
        pay(&shop, conn)
    });
    refused!(rolled_back, Error::HoldClosed { state: HoldState::Released, .. });
    assert_eq!(state(&shop), HoldState::Lapsed);
}

#[test]
fn cancelling_a_lapsed_hold_closes_it() {
    in_every_way(&[("A", 1), ("B", 1)], |shop, tenant, way| {
        tenant.reserve([("A", 1), ("B", 1)], HOUR).key("cart").run().unwrap();
        shop.pass(HOUR);
        tenant.delete("B").run().unwrap();
        for replayed in [false, true] {
            let receipt = way.finish(shop, || tenant.release("cart")).unwrap();
            let changes: Vec<_> = receipt.lines.iter().map(|line| line.change).collect();
            assert_eq!((receipt.replayed, changes), (replayed, vec![0, 0]));
        }
        assert_eq!(tenant.item("B").unwrap(), None);
        tenant.create("B", 1).run().unwrap();
        assert_closed_for_good(tenant);
    });
}

#[test]
fn cancelling_a_lapsed_hold_leaves_its_successor_alone() {
    let shop = shop_that_lost_the_seat();
    shop.release("cart").run().unwrap();
    assert_eq!(shop.counters("seat"), [1, 1, 0]);
    assert!(sold(shop.confirm("rival").run()));
}

#[test]
fn the_return_of_a_deleted_item_is_recorded_and_the_rest_restocked() {
    in_every_way(&[("A", 5), ("B", 5)], |shop, tenant, way| {
        let lines = [("A", 2), ("B", 2)];
        tenant.take(lines).key("sale").run().unwrap();
        tenant.reserve(lines, HOUR).key("cart").run().unwrap();
        tenant.confirm("cart").run().unwrap();
        tenant.delete("B").run().unwrap();
        for order in ["sale", "cart"] {
            let receipt = way.finish(shop, || tenant.take_back(order, lines)).unwrap();
            assert!(receipt.lines.iter().map(|line| line.change).eq([2, 0]), "{receipt:?}");
            let entry = last_entry(tenant, "B");
            assert_eq!((entry.kind, entry.order.as_deref()), (EntryKind::Return, Some(order)));
        }
        assert_eq!((stock(tenant, "A"), tenant.item("B").unwrap()), (5, None));

        tenant.create("B", 0).run().unwrap();
        for order in ["sale", "cart"] {
            refused!(tenant.take_back(order, [("B", 1)]).run(), Error::ExceedsOrder { .. });
        }
    });
}

#[test]
fn a_refund_that_overtakes_its_payment_can_be_retried() {
    in_every_way(&[("A", 5)], |shop, tenant, way| {
        let refund = |units| way.finish(shop, || tenant.take_back("cart", [("A", units)]).key("R"));
        tenant.reserve([("A", 3)], HOUR).key("cart").run().unwrap();
        tenant.confirm_part("cart", [("A", 1)], Rest::Keep).key("parcel").run().unwrap();
        for _open_then_lapsed in 0..2 {
            refused!(refund(3), Error::NotSoldYet { order, .. } if order == "cart");
            assert!(refund(2).unwrap_err().is_retryable());
            refused!(refund(4), Error::ExceedsOrder { .. });
            shop.pass(HOUR);
        }
        tenant.confirm_or_take("cart").run().unwrap();
        assert_eq!(refund(3).unwrap().lines[0].stock, 5);
    });
}

#[test]
fn a_refund_of_a_cancelled_order_is_not_worth_retrying() {
    let shop = Shop::with(&[("A", 5)]);
    shop.reserve([("A", 1)], HOUR).key("cart").run().unwrap();
    shop.release("cart").run().unwrap();
    refused!(shop.take_back("cart", [("A", 1)]).run(), Error::ExceedsOrder { .. });
}

#[test]
fn a_receipt_says_what_is_left_for_the_next_buyer() {
    in_every_way(&[("A", 100)], |shop, tenant, way| {
        let sell = |key| {
            let line =
                way.finish(shop, || tenant.take([("A", 1)]).key(key)).unwrap().lines.remove(0);
            (line.stock, line.available)
        };
        assert_eq!(tenant.reserve([("A", 99)], HOUR).run().unwrap().lines[0].available, 1);
        assert_eq!(sell("first"), (99, 0));
        shop.pass(HOUR);
        assert_eq!(sell("after the lapse"), (98, 98));
        assert_eq!(tenant.set_backorder_limit("A", 10).run().unwrap().lines[0].available, 108);
        assert_eq!((sell("first"), sell("after the lapse")), ((99, 0), (98, 98)));
    });
}
