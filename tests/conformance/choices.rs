//! The first alternative that fits, and any few of many.

use std::collections::BTreeSet;

use futures_lite::future::block_on;
use stockroom::{Choice, Error, InventoryRepository, Receipt};

use super::shop::{HOUR, Shop, race, refused};
use super::ways::in_every_way;

pub fn seat(number: usize) -> String {
    format!("seat-{number:05}")
}

pub fn add_seats(shop: &InventoryRepository, count: usize) {
    shop.create_many((0..count).map(|number| (seat(number), 1))).run().unwrap();
}

/// Blocks of `size` seats that do not overlap.
pub fn blocks(seats: usize, size: usize) -> Choice {
    Choice::first(
        (0..seats / size).map(|block| (0..size).map(move |it| (seat(block * size + it), 1))),
    )
}

pub fn skus(receipt: &Receipt) -> Vec<&str> {
    receipt.lines.iter().map(|line| line.item.sku()).collect()
}

#[test]
fn the_first_that_fits_is_taken_and_repeated() {
    in_every_way(&[("A1", 1), ("A2", 0), ("A3", 1), ("A4", 1)], |database, shop, way| {
        let pairs =
            [["A0", "A1"], ["A1", "A2"], ["A3", "A4"]].map(|pair| pair.map(|seat| (seat, 1)));
        let hold = |key| way.finish(database, || shop.reserve_first(pairs, HOUR).key(key));
        assert_eq!(skus(&hold("first").unwrap()), ["A3", "A4"]);
        refused!(hold("second"), Error::InsufficientStock { shortages, .. } if shortages[0].item.sku() == "A0");
        shop.restock([("A2", 1)]).run().unwrap();
        let again = hold("first").unwrap();
        assert_eq!((again.replayed, skus(&again)), (true, vec!["A3", "A4"]));
        assert_eq!(skus(&hold("second").unwrap()), ["A1", "A2"]);
        refused!(shop.reserve_first([pairs[2]], HOUR).key("first").run(), Error::KeyReused { .. });
        assert_eq!(skus(&way.finish(database, || shop.confirm("first")).unwrap()), ["A3", "A4"]);
    });
}

#[test]
fn any_takes_from_each_in_turn_and_backorders_last() {
    in_every_way(&[("may", 2), ("june", 0), ("july", 3)], |database, shop, way| {
        shop.set_backorder_limit("may", 1).run().unwrap();
        let take =
            |count| way.finish(database, || shop.take_any(count, ["may", "june", "gone", "july"]));
        let changes = |count| Vec::from_iter(take(count).unwrap().lines.iter().map(|it| it.change));
        refused!(take(7), Error::InsufficientStock { shortages, .. } if shortages[0].available == 6);
        assert_eq!([changes(4), changes(2)], [[-2, -2], [-1, -1]]);
    });
}

#[test]
fn a_seat_that_comes_free_is_the_next_buyers() {
    let shop = Shop::new();
    add_seats(&shop, 300);
    let choice = blocks(300, 1);
    let hold = |key: &str| shop.reserve_first(&choice, HOUR).key(key).into_future();
    let carts: Vec<_> = (0..290).map(|cart| hold(&cart.to_string())).collect();
    let (release, next, last) = (shop.release("7").into_future(), hold("next"), hold("last"));
    carts.into_iter().chain([release]).for_each(|it| drop(block_on(it).unwrap()));
    let taken = [next, last].map(|it| skus(&block_on(it).unwrap()).concat());
    // The release shares no row that the scheduler knows of, so it may come later.
    assert!(taken[0] == seat(7) || taken[0] == seat(290), "{taken:?}");
    shop.pass(HOUR * 2);
    assert_eq!(skus(&block_on(hold("after the lapse")).unwrap()), [seat(0)]);
}

#[test]
fn remembered_seats_are_not_taken_for_sold() {
    let shop = Shop::new();
    add_seats(&shop, 1200);
    let other = shop.instance();
    other.take_any(600, (0..1200).map(seat)).key("sale").run().unwrap();
    other.reserve_any(500, (0..1200).map(seat), HOUR).run().unwrap();
    let next = || skus(&shop.take_first(blocks(1200, 1)).run().unwrap()).concat();
    assert_eq!([next(), next()], [seat(1100), seat(1101)]);
    other.take_back("sale", [(seat(500), 1)]).run().unwrap();
    assert_eq!(next(), seat(500));
    // Plain SQL leaves the version alone.
    shop.sql().run(&format!("UPDATE stockroom_items SET stock = 1 WHERE sku = '{}'", seat(300)));
    assert_eq!(next(), seat(300));
    shop.sql().run(&format!(
        "UPDATE stockroom_items SET stock = -1, shortfall = 1 WHERE sku = '{}'",
        seat(300)
    ));
    shop.pass(HOUR * 2);
    assert_eq!(next(), seat(600));
}

#[test]
fn buyers_on_several_instances_all_get_seats_of_their_own() {
    let shop = Shop::new();
    add_seats(&shop, 800);
    let (instances, choice) = (shop.instances(3), blocks(800, 4));
    let answers = race(3, |thread| {
        let buyers: Vec<_> =
            (0..70).map(|_| instances[thread].reserve_first(&choice, HOUR).into_future()).collect();
        Vec::from_iter(buyers.into_iter().map(block_on))
    });
    let (mut seats, mut refusals) = (BTreeSet::new(), 0);
    for answer in answers.into_iter().flatten() {
        match answer {
            Ok(receipt) => seats.extend(receipt.lines.into_iter().map(|line| line.item)),
            Err(Error::InsufficientStock { .. }) => refusals += 1,
            Err(error) => panic!("{error}"),
        }
    }
    assert_eq!((seats.len(), refusals), (800, 10));
}

#[test]
fn alternatives_combine_with_kits_and_limits() {
    let shop = Shop::with(&[("box", 1), ("seat", 9), ("drink", 9)]);
    shop.define_kit("lounge", [("box", 1), ("drink", 2)]).run().unwrap();
    let buy =
        || shop.take_first([[("lounge", 1)], [("seat", 3)], [("seat", 1)]]).limit("ann", 3).run();
    assert_eq!(skus(&buy().unwrap()), ["box", "drink"]);
    assert_eq!([buy(), buy()].map(|it| it.unwrap().lines[0].change), [-1, -1]);
    refused!(buy(), Error::LimitReached { left: 0, .. });
}
