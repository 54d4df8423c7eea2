//! Orders that are sourced from several locations, and availability over them.

use stockroom::{Error, InventoryRepository, ItemKey, Receipt, Rest, Split};

use super::shop::{HOUR, Shop, race, refused, sold};
use super::ways::in_every_way;

const BOTH: [&str; 2] = ["berlin", "paris"];

fn stock(shop: &InventoryRepository, levels: &[(&str, &str, i64)]) {
    let items = levels.iter().map(|(sku, location, units)| (ItemKey::at(sku, location), *units));
    shop.create_many(items).run().unwrap();
}

/// Each line as `mug@berlin -4`.
fn moved(receipt: &Receipt) -> String {
    let lines = receipt.lines.iter().filter(|line| line.change != 0).map(|line| {
        format!("{}@{} {}", line.item.sku(), line.item.location().unwrap_or(""), line.change)
    });
    Vec::from_iter(lines).join(", ")
}

#[test]
fn each_way_of_splitting_has_its_choice() {
    use Split::{BetweenLines, Freely, Never};
    let shop = Shop::new();
    // The mugs and pens that are ordered, the way of splitting, and what comes from where.
    let table = [
        (3, 1, Freely, "mug@berlin -3, pen@berlin -1"),
        (5, 1, Freely, "mug@paris -5, pen@paris -1"),
        (5, 3, Freely, "mug@berlin -4, mug@paris -1, pen@berlin -3"),
        (5, 3, BetweenLines, "mug@paris -5, pen@berlin -3"),
        (5, 3, Never, "mug@berlin -5, pen@berlin -3"),
        (10, 1, Freely, "mug@berlin -4, mug@paris -6, pen@berlin -1"),
        (11, 1, Freely, "mug@berlin -5, mug@paris -6, pen@berlin -1"),
        (12, 1, Freely, "mug: 12 of 11"),
        (7, 1, BetweenLines, "mug: 7 of 11, pen: 1 of 6"),
        (6, 3, Never, "mug: 6 of 11, pen: 3 of 6"),
    ];
    for (index, (mugs, pens, split, expected)) in table.into_iter().enumerate() {
        let shop = shop.tenant(index.to_string());
        stock(
            &shop,
            &[("mug", "berlin", 4), ("mug", "paris", 6), ("pen", "berlin", 5), ("pen", "paris", 1)],
        );
        shop.set_backorder_limit(ItemKey::at("mug", "berlin"), 1).run().unwrap();
        let order = shop.take([("mug", mugs), ("pen", pens)]).split(split);
        let found = match order.sourced_from(["rome", "berlin", "paris"]).run() {
            Ok(receipt) => moved(&receipt),
            Err(Error::InsufficientStock { shortages, .. }) => {
                let short = shortages
                    .iter()
                    .map(|it| format!("{}: {} of {}", it.item.sku(), it.wanted, it.available));
                Vec::from_iter(short).join(", ")
            }
            Err(error) => panic!("{error}"),
        };
        assert_eq!(found, expected, "{mugs} mugs and {pens} pens, split {split:?}");
    }
}

#[test]
fn repeats_and_returns_follow_the_first_choice() {
    in_every_way(&[("other", 1)], |database, shop, way| {
        stock(shop, &[("mug", "berlin", 4), ("mug", "paris", 8)]);
        let order = || shop.take([("mug", 10)]).sourced_from(BOTH).key("order");
        let first = way.finish(database, order).unwrap();
        assert_eq!(moved(&first), "mug@berlin -4, mug@paris -6");
        shop.restock([(ItemKey::at("mug", "berlin"), 50)]).run().unwrap();
        let again = way.finish(database, order).unwrap();
        assert_eq!((again.replayed, again.lines), (true, first.lines));
        let reversed = || shop.take([("mug", 10)]).sourced_from(["paris", "berlin"]).key("order");
        refused!(way.finish(database, reversed), Error::KeyReused { .. });

        let back = |units| way.finish(database, || shop.take_back("order", [("mug", units)]));
        assert_eq!(moved(&back(5).unwrap()), "mug@berlin 4, mug@paris 1");
        refused!(back(6), Error::ExceedsOrder { shortages, .. } if shortages[0].available == 5);
        assert_eq!(moved(&back(5).unwrap()), "mug@paris 5");
    });
}

#[test]
fn a_hold_keeps_its_locations() {
    in_every_way(&[("other", 1)], |database, shop, way| {
        stock(shop, &[("mug", "berlin", 4), ("mug", "paris", 8)]);
        way.finish(database, || shop.reserve([("mug", 3)], HOUR).sourced_from(BOTH).key("cart"))
            .unwrap();
        let hold =
            way.finish(database, || shop.resize("cart", [("mug", 9)])).unwrap().hold.unwrap();
        assert_eq!(Vec::from_iter(hold.lines.iter().map(|line| line.held)), [4, 5]);
        let part = || shop.confirm_part("cart", [("mug", 6)], Rest::Keep).key("parcel");
        assert_eq!(moved(&way.finish(database, part).unwrap()), "mug@berlin -4, mug@paris -2");
        assert_eq!(moved(&way.finish(database, || shop.confirm("cart")).unwrap()), "mug@paris -3");
    });
}

#[test]
fn a_restock_by_another_instance_is_not_passed_over() {
    let shop = Shop::new();
    stock(&shop, &[("mug", "berlin", 1), ("mug", "paris", 9)]);
    let buy = || moved(&shop.take([("mug", 1)]).sourced_from(BOTH).run().unwrap());
    assert_eq!([buy(), buy()], ["mug@berlin -1", "mug@paris -1"]);
    shop.instance().restock([(ItemKey::at("mug", "berlin"), 1)]).run().unwrap();
    assert_eq!(buy(), "mug@berlin -1");
}

#[test]
fn instances_sell_out_every_location_and_no_more() {
    let shop = Shop::new();
    stock(&shop, &[("mug", "berlin", 41), ("mug", "paris", 40)]);
    let instances = shop.instances(3);
    let sales = race(12, |thread| {
        let order = || instances[thread % 3].take([("mug", 3)]).sourced_from(BOTH).run();
        (0..4).filter(|_| sold(order())).count()
    });
    assert_eq!(sales.iter().sum::<usize>(), 27);
}

#[test]
fn availability_covers_some_or_all_locations_and_kits() {
    let shop = Shop::new();
    stock(&shop, &[("mug", "berlin", 4), ("mug", "paris", 8), ("box", "depot", 3)]);
    shop.define_kit("pair", [(ItemKey::from("mug"), 2), (ItemKey::at("box", "depot"), 1)])
        .run()
        .unwrap();
    let names = ["pair", "nothing", "mug", "mug"];
    let figures = || {
        let read = shop.read().availability(names).run().unwrap();
        assert_eq!(shop.cached_availability(names).run().unwrap(), read);
        Vec::from_iter(read.iter().map(|it| it.as_ref().map(|it| (it.total(), it.at(["berlin"])))))
    };
    assert_eq!(figures(), [Some((3, 2)), None, Some((12, 4)), Some((12, 4))]);
    shop.reserve([(ItemKey::at("mug", "berlin"), 3)], HOUR).run().unwrap();
    shop.define_kit("pair", [("mug", 2)]).run().unwrap();
    assert_eq!(figures(), [Some((4, 0)), None, Some((9, 1)), Some((9, 1))]);
}

#[test]
fn options_that_do_not_apply_are_refused() {
    let shop = Shop::with(&[("mug", 1)]);
    let (line, nowhere) = ([("mug", 1)], [""; 0]);
    for request in [
        shop.restock(line).sourced_from(BOTH),
        shop.confirm("cart").limit("ann", 1),
        shop.take(line).sourced_from(nowhere),
        shop.take(line).sourced_from([""]),
        shop.take(line).sourced_from((0..).map(|number: u64| number.to_string())),
        shop.take(line).split(Split::Never),
        shop.take(line).limit("", 1),
        shop.take(line).limit("ann", -1),
        shop.take(line).limit("ann", 1).limit("bob", 1),
        shop.take_any(1, ["mug"]).sourced_from(BOTH),
        shop.take_any(0, ["mug"]),
        shop.take_any(1, nowhere),
        shop.take_first(std::iter::repeat([("mug", 1)])),
        shop.define_kit("kit", [("kit", 1)]),
        shop.define_kit("kit", [("mug", 0)]),
    ] {
        refused!(request.run(), Error::InvalidInput { .. });
    }
}
