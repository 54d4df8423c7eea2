//! Each line of a hold that lapses is one event.

use std::collections::HashSet;

use futures_lite::future::block_on;
use stockroom::{EntryKind, Error, Event, Feed, HoldState, Listing};

use super::feed::drain;
use super::shop::{HOUR, Shop, race, refused};
use super::ways::in_every_way;
use crate::support::obstacles::LONG;

/// Waits for `count` events that name a lapsed hold, and gives all lapse events that there are
/// then.
fn lapses(feed: &Feed, count: usize) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    while events
        .iter()
        .filter(|it| it.entry.kind == EntryKind::Lapse && it.entry.order.is_some())
        .count()
        < count
    {
        let batch = feed.next(1000).wait(LONG).run().unwrap();
        feed.acknowledge(&batch).run().unwrap();
        assert_ne!(batch.events, []);
        events.extend(batch.events);
    }
    events.extend(drain(feed));
    events.retain(|event| event.entry.kind == EntryKind::Lapse);
    events
}

/// The hold, the item, and the available units before and after.
fn briefly(events: &[Event]) -> Vec<(Option<&str>, &str, i64, i64)> {
    events
        .iter()
        .map(|it| {
            (
                it.entry.order.as_deref(),
                it.entry.item.sku(),
                it.available_before,
                it.available_after,
            )
        })
        .collect()
}

#[test]
fn a_reader_finds_a_lapse_that_nobody_has_swept() {
    let shop = Shop::with(&[("A", 10), ("B", 10), ("C", 10)]);
    shop.reserve([("A", 1), ("C", 1)], HOUR).key("cart").run().unwrap();
    shop.resize("cart", [("A", 2), ("B", 3)]).run().unwrap();
    shop.reserve([("A", 1)], HOUR * 3).key("live").run().unwrap();
    shop.reserve([("A", 1)], HOUR).key("paid").run().unwrap();
    shop.confirm("paid").run().unwrap();
    shop.pass(HOUR);
    let events = lapses(&shop.feed("mailer"), 2);
    assert_eq!(briefly(&events), [(Some("cart"), "A", 6, 8), (Some("cart"), "B", 7, 10)]);
    assert_eq!(shop.counters("A"), [9, 1, 8]);
    assert_eq!(shop.hold("cart").unwrap().unwrap().state, HoldState::Lapsed);
    refused!(shop.take_back("cart", [("A", 1)]).run(), Error::NotSoldYet { .. });
}

#[test]
fn a_lapse_is_one_event_whoever_meets_it_first() {
    in_every_way(&[("A", 10)], |shop, tenant, way| {
        let holds = ["cancelled", "late", "read", "refused"];
        holds.iter().for_each(|key| drop(tenant.reserve([("A", 1)], HOUR).key(key).run().unwrap()));
        shop.pass(HOUR);
        refused!(way.finish(shop, || tenant.extend("refused", HOUR)), Error::HoldClosed { .. });
        way.finish(shop, || tenant.confirm_or_take("late")).unwrap();
        way.finish(shop, || tenant.release("cancelled")).unwrap();

        let events = lapses(&tenant.feed("mailer"), 4);
        let mut named: Vec<_> = events.iter().filter_map(|it| it.entry.order.as_deref()).collect();
        named.sort_unstable();
        assert_eq!(named, holds);
        assert_eq!(events.iter().map(|it| it.entry.reserved_change).sum::<i64>(), -4);
        way.finish(shop, || tenant.confirm_or_take("read")).unwrap();
        assert_eq!(lapses(&tenant.feed("mailer"), 0), []);
        assert_eq!(tenant.item("A").unwrap().unwrap().available, 8);
    });
}

#[test]
fn a_buyer_frees_any_number_of_lapses_with_one_entry_and_their_names_follow_once() {
    let shop = Shop::with(&[("A", 1200)]);
    let holds: Vec<_> = (0..1200).map(|_| shop.reserve([("A", 1)], HOUR).into_future()).collect();
    let holds: HashSet<_> = holds.into_iter().map(|hold| block_on(hold).unwrap().key).collect();
    shop.pass(HOUR);
    assert_eq!(shop.take([("A", 1000)]).run().unwrap().lines[0].version, 1203);

    let instances = shop.instances(3);
    for events in race(3, |index| lapses(&instances[index].feed(index.to_string()), 1200)) {
        assert_eq!((briefly(&events[..1]), events.len()), (vec![(None, "A", 0, 1200)], 1201));
        assert!(
            events[1..].iter().all(|it| (it.available_before, it.available_after) == (200, 200))
        );
        assert_eq!(HashSet::from_iter(events.into_iter().filter_map(|it| it.entry.order)), holds);
    }
}

#[test]
fn lapses_are_recorded_one_by_one_after_their_units_were_written_off() {
    let shop = Shop::with(&[("A", 2)]);
    ["first", "second"]
        .iter()
        .for_each(|key| drop(shop.reserve([("A", 1)], HOUR).key(key).run().unwrap()));
    shop.adjust("A", -2).run().unwrap();
    shop.pass(HOUR);
    refused!(shop.confirm("first").run(), Error::HoldClosed { .. });
    assert_eq!(lapses(&shop.feed("mailer"), 2).len(), 2);
    assert_eq!(
        (shop.counters("A"), shop.audit(&Listing::first(1)).unwrap().items),
        ([0, 0, 0], vec![])
    );
}

#[test]
fn a_tenants_lapse_does_not_wait_for_thousands_of_another() {
    let shop = Shop::with(&[("A", 5000)]);
    let holds: Vec<_> = (0..5000).map(|_| shop.reserve([("A", 1)], HOUR).into_future()).collect();
    holds.into_iter().for_each(|hold| drop(block_on(hold).unwrap()));
    shop.pass(HOUR);
    let acme = shop.tenant("acme");
    acme.create("anvil", 1).run().unwrap();
    acme.reserve([("anvil", 1)], HOUR).key("cart").run().unwrap();
    shop.pass(HOUR);
    acme.feed("mailer").next(1).run().unwrap();
    (*shop).clone().close().run();
    let recorded =
        shop.sql().numbers("SELECT item_id AS n FROM stockroom_holds WHERE state = 'lapsed'");
    assert!(recorded.contains(&2) && recorded.len() < 1000, "{} lapses", recorded.len());
}
