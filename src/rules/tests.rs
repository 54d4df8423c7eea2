//! The rules as tables: the item `A` and its hold before, a command, and what comes of it.

use chrono::{DateTime, TimeDelta};

use super::plan::Step;
use super::*;
use crate::{Count, HoldState, Rest, Revision};

const NOW: DateTime<chrono::Utc> = DateTime::from_timestamp_nanos(1 << 60);
const HOUR: TimeDelta = TimeDelta::hours(1);

/// Where the hold `cart`, of two units, is in its life.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cart {
    Absent,
    Open,
    Lapsed,
    Confirmed,
    Released,
}

fn name() -> TenantItem {
    TenantItem::new(&"".into(), &"A".into())
}

fn facts(stock: i64, backorder_limit: i64, cart: Cart) -> Facts {
    let (state, held, confirmed, expires_at) = match cart {
        Cart::Absent | Cart::Released => (HoldState::Released, 0, 0, NOW + HOUR),
        Cart::Open => (HoldState::Open, 2, 0, NOW + HOUR),
        Cart::Lapsed => (HoldState::Open, 2, 0, NOW - HOUR),
        Cart::Confirmed => (HoldState::Confirmed, 0, 2, NOW + HOUR),
    };
    let lapsed = if cart == Cart::Lapsed { held } else { 0 };
    let item = ItemState {
        id: 1,
        version: 1,
        stock,
        reserved: held,
        lapsed,
        backorder_limit,
        read_at: NOW,
        ..ItemState::default()
    };
    let mut facts = Facts { now: NOW, ..Facts::default() };
    facts.items.insert(name(), item);
    if cart != Cart::Absent {
        let rows = vec![HoldRow { item: "A".into(), held, confirmed, expires_at, version: 1 }];
        facts.holds.insert(
            TenantKey::new(&"".into(), &"cart".into()),
            HoldRecord { rows, ..HoldRecord::empty(state) },
        );
    }
    facts
}

fn command(verb: Verb, units: Option<i64>, key: &str) -> Command {
    let names_order =
        units.is_none() || matches!(verb, Verb::Return | Verb::Resize | Verb::ConfirmPart(_));
    let lines = units.map(|units| ("A".into(), units)).into_iter().collect();
    let intent = Intent { verb, lines, order: names_order.then(|| "cart".into()), options: None };
    let fingerprint = intent.fingerprint();
    Command { intent, fingerprint, tenant: "".into(), key: key.into(), reason: None, actor: None }
}

fn count(units: i64, stock: i64) -> (Verb, Option<i64>) {
    let counts = vec![Count::exact("A", units, Revision { id: 1, version: 1, stock })];
    (Verb::Stocktake { counts, each: false, writes_all: true, invalid: Vec::new() }, Some(units))
}

/// The verdict, or the name of its error.
fn summary(verdict: &Verdict) -> String {
    let variant = |error| format!("{error:?}").split(' ').next().unwrap().to_owned();
    match verdict {
        Verdict::Accepted(answer) => {
            if answer.receipt.replayed { "replay" } else { "done" }.to_owned()
        }
        Verdict::Refused(error) => variant(error),
        Verdict::RefusedAndClosed(error) => variant(error) + ", closed",
        Verdict::Blocked(_) => "blocked".to_owned(),
        Verdict::Unfinished => "unfinished".to_owned(),
    }
}

#[test]
fn each_verb_has_its_verdict_and_its_counters() {
    use Cart::*;
    let (confirm, late) =
        ((Verb::Confirm { late: false }, None), (Verb::Confirm { late: true }, None));
    // Stock, backorder limit and hold; the command; the verdict; stock and reserved units after it.
    for (before, (verb, units), expected, after) in [
        ((5, 0, Open), (Verb::Take, Some(3)), "done", (2, 2)),
        ((5, 0, Open), (Verb::Take, Some(4)), "InsufficientStock", (5, 2)),
        ((5, 0, Lapsed), (Verb::Take, Some(5)), "done", (0, 0)),
        ((0, 10, Absent), (Verb::Take, Some(10)), "done", (-10, 0)),
        ((0, 10, Absent), (Verb::Take, Some(11)), "InsufficientStock", (0, 0)),
        ((0, 10, Absent), (Verb::Transfer, Some(-1)), "InsufficientStock", (0, 0)),
        ((5, 0, Open), (Verb::Adjust, Some(-5)), "done", (0, 2)),
        ((5, 0, Open), (Verb::Adjust, Some(-6)), "InsufficientStock", (5, 2)),
        ((5, 0, Open), (Verb::Create, Some(1)), "AlreadyExists", (5, 2)),
        ((5, 0, Open), (Verb::Delete, Some(0)), "ItemHeld", (5, 2)),
        ((5, 0, Lapsed), (Verb::Delete, Some(0)), "done", (0, 0)),
        ((5, 0, Open), (Verb::Reserve(HOUR), Some(3)), "done", (5, 5)),
        ((5, 0, Open), (Verb::Resize, Some(5)), "done", (5, 5)),
        ((5, 0, Open), (Verb::Resize, Some(6)), "InsufficientStock", (5, 2)),
        ((5, 0, Lapsed), (Verb::Resize, Some(1)), "HoldClosed", (5, 0)),
        ((5, 0, Lapsed), (Verb::Extend(HOUR), None), "HoldClosed", (5, 0)),
        ((5, 0, Open), confirm.clone(), "done", (3, 0)),
        ((1, 0, Open), confirm.clone(), "InsufficientStock, closed", (1, 0)),
        ((5, 0, Lapsed), confirm.clone(), "HoldClosed", (5, 0)),
        ((5, 0, Absent), confirm, "NotFound", (5, 0)),
        ((5, 0, Lapsed), late.clone(), "done", (3, 0)),
        ((1, 0, Lapsed), late.clone(), "InsufficientStock, closed", (1, 0)),
        ((5, 0, Confirmed), late.clone(), "replay", (5, 0)),
        ((5, 0, Released), late, "HoldClosed", (5, 0)),
        ((5, 0, Open), (Verb::ConfirmPart(Rest::Keep), Some(1)), "done", (4, 1)),
        ((5, 0, Open), (Verb::ConfirmPart(Rest::Release), Some(3)), "ExceedsOrder", (5, 2)),
        ((5, 0, Open), (Verb::Release, None), "done", (5, 0)),
        ((5, 0, Lapsed), (Verb::Release, None), "done", (5, 0)),
        ((5, 0, Released), (Verb::Release, None), "replay", (5, 0)),
        ((5, 0, Confirmed), (Verb::Release, None), "HoldClosed", (5, 0)),
        ((5, 0, Confirmed), (Verb::Return, Some(2)), "done", (7, 0)),
        ((5, 0, Confirmed), (Verb::Return, Some(3)), "ExceedsOrder", (5, 0)),
        ((5, 0, Open), (Verb::Return, Some(2)), "NotSoldYet", (5, 2)),
        ((5, 0, Open), (Verb::Return, Some(3)), "ExceedsOrder", (5, 2)),
        ((5, 0, Open), count(1, 5), "done", (1, 2)),
        ((5, 0, Open), count(1, 4), "Conflict", (5, 2)),
        ((5, 0, Absent), count(-1, 5), "InvalidInput", (5, 0)),
        ((-10, 10, Absent), count(5, -10), "Backordered", (-10, 0)),
        ((-10, 10, Absent), count(-8, -10), "done", (-8, 0)),
    ] {
        let command = command(verb, units, "key");
        let (verdicts, changes, _) = decide(&facts(before.0, before.1, before.2), &[&command]);
        let item = &changes.items[0].state;
        let found = (summary(&verdicts[0]), (item.stock, item.reserved));
        assert_eq!(found, (expected.to_owned(), after), "{before:?}, {:?}", command.intent);
    }
}

#[test]
fn each_command_of_a_round_sees_those_before_it() {
    let late = || Verb::Confirm { late: true };
    let table = [
        (Verb::Take, Some(4), "first", "done"),
        (Verb::Take, Some(4), "first", "replay"),
        (Verb::Take, Some(1), "first", "KeyReused"),
        (late(), None, "payment", "InsufficientStock, closed"),
        // The refusal has not used up its key.
        (Verb::Restock, Some(9), "payment", "done"),
        (late(), None, "again", "HoldClosed"),
    ];
    let commands = table.clone().map(|(verb, units, key, _)| command(verb, units, key));
    let (verdicts, changes, _) = decide(&facts(5, 0, Cart::Lapsed), &commands.each_ref());
    assert_eq!(Vec::from_iter(verdicts.iter().map(summary)), table.map(|row| row.3));
    let entries = changes
        .entries
        .iter()
        .map(|entry| (entry.kind.as_str(), entry.after.version, entry.key.is_some()));
    assert!(entries.eq([
        ("lapse", 2, false),
        ("sale", 3, true),
        ("lapse", 4, false),
        ("release", 5, false),
        ("restock", 6, true)
    ]));
}

#[test]
fn a_command_whose_facts_are_missing_changes_nothing() {
    let (mut locked, mut unaudited) = (facts(5, 0, Cart::Open), facts(5, 0, Cart::Open));
    locked.locked.extend(locked.items.drain().map(|(name, _)| name));
    unaudited.findings.insert(name(), None);
    for (facts, verb, units, expected) in
        [(locked, Verb::Release, None, "blocked"), (unaudited, Verb::Repair, Some(0), "unfinished")]
    {
        let command = command(verb, units, "key");
        let (verdicts, changes, _) = decide(&facts, &[&command]);
        assert_eq!((summary(&verdicts[0]).as_str(), changes.is_empty()), (expected, true));
    }
}

#[test]
fn a_confirm_waits_behind_its_reserve() {
    let mut facts = facts(5, 0, Cart::Absent);
    facts.locked.extend(facts.items.drain().map(|(name, _)| name));
    let reserve = command(Verb::Reserve(HOUR), Some(1), "cart");
    let confirm = command(Verb::Confirm { late: false }, None, "payment");
    let (verdicts, ..) = decide(&facts, &[&reserve, &confirm]);
    assert_eq!(Vec::from_iter(verdicts.iter().map(summary)), ["blocked"; 2]);
}

/// These plans stand for a rule that has got its sums wrong.
#[test]
fn only_a_fact_may_raise_the_shortfall() {
    // The stock before, with two units held; the step; whether it may be written.
    for (stock, step, is_allowed) in [
        (5, Step::new(0, -3, 0), true),
        (5, Step::new(0, -4, 0), false),
        (5, Step::new(0, 0, 4), false),
        (1, Step::new(0, -1, 0), false),
        (1, Step::new(0, -1, -1), true),
        (5, Step::fact(0, -4), true),
    ] {
        let command = command(Verb::Take, Some(1), "key");
        let facts = facts(stock, 0, Cart::Open);
        let mut state = RoundState::new(&facts, 1);
        let outcome = state.carry_out(&command, vec![step].into());
        assert_eq!(outcome.is_ok(), is_allowed, "{outcome:?}");
        assert_eq!(state.finish().0.is_empty(), !is_allowed);
    }
}

#[test]
fn needs_and_costs_follow_from_the_intent() {
    use HoldNeed::{Absent, Existing, No};
    // The command; its hold; whether counters are all that it needs; its cost with a hold of three.
    for (verb, units, hold, counters_only, cost) in [
        (Verb::Take, Some(1), No, true, 1),
        (Verb::Create, Some(1), No, false, 1),
        (Verb::Reserve(HOUR), Some(1), Absent, false, 1),
        (Verb::Release, None, Existing, false, 3),
        (Verb::Return, Some(1), Existing, false, 3),
        (Verb::Repair, Some(0), No, false, BULK_COST),
    ] {
        let command = command(verb, units, "key");
        let needs = command.needs();
        let hold_rows = if hold == Existing { 3 } else { 0 };
        assert_eq!(
            (needs.hold, needs.counters_only, needs.cost(hold_rows)),
            (hold, counters_only, cost)
        );
    }
}
