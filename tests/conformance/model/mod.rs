//! Seeded sequences of all verbs, against an independent model.

mod choices;
mod shelf;
mod step;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use diesel::Connection;
use fastrand::Rng;
use futures_lite::future::block_on;
use stockroom::{Count, Error, InventoryRepository, Listing, Rest};

use super::shop::{Shop, race};
use shelf::{Shelf, outcome, refusal};
use step::{ITEMS, Read, Step, Verb, key, recount};

fn read(shop: &InventoryRepository, shelf: &Shelf, item: usize) -> Option<Read> {
    let (found, model, time) =
        (shop.item(key(item)).unwrap()?, shelf.items[item], shop.read().now().run().unwrap());
    let (writes, moved, clock) = (model.writes, model.moved, shelf.clock);
    Some(Read { revision: found.revision, stock: found.stock, writes, time, clock, moved })
}

fn assert_same_counters(shop: &InventoryRepository, shelf: &Shelf, seed: u64) {
    for (index, found) in shop.items((0..ITEMS).map(key)).unwrap().into_iter().enumerate() {
        let item = shelf.items[index];
        assert_eq!(
            found.map(|item| [item.stock, item.reserved, item.allocated, item.available]),
            item.exists.then(|| [
                item.stock,
                shelf.reserved(index),
                shelf.allocated(index),
                shelf.available(index)
            ]),
            "item {index} with seed {seed}"
        );
    }
}

/// Steps on an earlier order that chance alone would seldom bring together.
fn afterthought(rng: &mut Rng, shelf: &Shelf, earlier: &[Step]) -> Vec<Step> {
    let orders = earlier.iter().filter_map(|step| match &step.verb {
        Verb::Reserve(lines, _) if shelf.has_lapsed(&step.key) => Some((step, lines[0])),
        _ => None,
    });
    let Some((reserve, (item, units))) = rng.choice(orders.collect::<Vec<_>>()) else {
        return Vec::new();
    };
    let order = &reserve.key;
    let pay = Verb::ConfirmOrTake(order.clone());
    let refund = |units| Verb::Return(order.clone(), vec![(item, units)], None);
    let (delete, create) = (Verb::Delete(item), Verb::Create(item, 5));
    let verbs = match rng.u8(..11) {
        6 => vec![
            Verb::Renew(order.clone(), 1),
            Verb::Allocate(order.clone(), None),
            Verb::Extend(order.clone(), 1),
        ],
        7 => vec![Verb::Allocate(order.clone(), None), refund(units), pay],
        8 => vec![
            Verb::Take(vec![(item, shelf.available(item).max(1))]),
            Verb::Renew(order.clone(), 1),
            Verb::Allocate(order.clone(), None),
        ],
        0 => vec![Verb::Take(vec![(item, shelf.available(item).max(1))]), pay.clone(), pay],
        1 => vec![delete, pay, Verb::Release(order.clone()), create],
        2 | 9 | 10 => vec![refund(units + 9), refund(units), pay, delete, refund(units), create],
        3 => vec![Verb::Release(order.clone()), pay],
        4 => return vec![reserve.clone()],
        _ => vec![
            Verb::Confirm(order.clone()),
            Verb::Extend(order.clone(), 1),
            Verb::Resize(order.clone(), vec![(item, 1)]),
            Verb::ConfirmPart(order.clone(), vec![(item, 1)], Rest::Keep),
        ],
    };
    verbs.into_iter().map(|verb| Step { key: format!("{:x}", rng.u64(..)), verb }).collect()
}

/// The rare situation that `step` is in, if any.
fn situation(shelf: &Shelf, step: &Step) -> Option<&'static str> {
    let (hold, name) = match &step.verb {
        Verb::Stocktake(_, units, _) => return Some(kind_of_count(*units)),
        Verb::Reserve(..) => (&step.key, "lapsed reserve"),
        Verb::Confirm(hold) => (hold, "lapsed confirm"),
        Verb::ConfirmOrTake(hold) => (hold, "lapsed confirm_or_take"),
        Verb::ConfirmPart(hold, ..) => (hold, "lapsed confirm_part"),
        Verb::Release(hold) => (hold, "lapsed release"),
        Verb::Extend(hold, _) => (hold, "lapsed extend"),
        Verb::Resize(hold, _) => (hold, "lapsed resize"),
        Verb::Allocate(hold, _) => (hold, "lapsed allocate"),
        Verb::Renew(hold, _) => (hold, "lapsed renew"),
        Verb::Return(_, _, Some(_)) => return Some("take_back elsewhere"),
        Verb::Return(_, lines, _) if !shelf.items[lines[0].0].exists => {
            return Some("deleted take_back");
        }
        Verb::Return(hold, ..) => (hold, "lapsed take_back"),
        _ => return None,
    };
    shelf.has_lapsed(hold).then_some(name)
}

fn kind_of_count(units: i64) -> &'static str {
    if units < 0 { "negative count" } else { "shelf count" }
}

/// Each of these must come up: the kinds of outcome, and those of the rare situations.
const EXPECTED: [&str; 42] = [
    "allocated",
    "differs",
    "lapsed allocate: done",
    "lapsed allocate: short",
    "lapsed renew: done",
    "lapsed renew: short",
    "take_back elsewhere: done",
    "timed shelf count: done",
    "timed shelf count: stale",
    "done",
    "replay",
    "short",
    "missing",
    "exists",
    "stale",
    "reused",
    "confirmed",
    "released",
    "lapsed",
    "excess",
    "held",
    "early",
    "owing",
    "invalid",
    "negative count: done",
    "negative count: invalid",
    "shelf count: owing",
    "bulk negative count: done",
    "bulk negative count: invalid",
    "bulk shelf count: owing",
    "lapsed reserve: lapsed",
    "lapsed confirm: lapsed",
    "lapsed confirm_or_take: done",
    "lapsed confirm_or_take: short",
    "lapsed confirm_part: lapsed",
    "lapsed release: done",
    "lapsed extend: lapsed",
    "lapsed resize: lapsed",
    "lapsed take_back: early",
    "lapsed take_back: excess",
    "lapsed confirm_or_take: missing",
    "deleted take_back: done",
];

/// Gives the kinds of outcome that it met.
fn play(database: &Shop, seed: u64) -> BTreeSet<String> {
    let (shop, mut connection) = (database.tenant(seed.to_string()), database.connection());
    let (mut rng, mut shelf) = (Rng::with_seed(seed), Shelf::default());
    let (mut steps, mut reads, mut met) = (Vec::new(), Vec::new(), BTreeSet::new());
    while steps.len() < 250 {
        let owing = (0..ITEMS).find(|item| shelf.items[*item].stock < 0);
        let (first, item) = (steps.len(), owing.unwrap_or(rng.usize(..ITEMS)));
        reads.extend(read(&shop, &shelf, item).map(|read| (item, read)));
        match (rng.u8(..12), rng.choice(&reads[reads.len().saturating_sub(4)..])) {
            (0 | 1, _) => {
                shelf.hour += 1;
                database.pass(Duration::from_secs(3600));
            }
            (2, _) => drop(shop.sweep(&Listing::first(2)).unwrap()),
            (3 | 6, Some(&(item, read))) => {
                let (units, model, is_timed) = (rng.i64(-4..9), shelf.items[item], rng.bool());
                let (count, read, fresh) = match is_timed {
                    // Counts that were taken earlier and recorded since belong to the stock of then.
                    true => {
                        let stock =
                            if model.exists { model.stock - model.moved + read.moved } else { 0 };
                        (
                            Count::at_time(key(item), units, read.time),
                            Read { stock, ..read },
                            model.counted_at <= read.clock,
                        )
                    }
                    false => (
                        Count::as_of(key(item), units, read.revision),
                        read,
                        model.counted <= read.writes,
                    ),
                };
                let expected = match is_timed && model.exists && !fresh {
                    true => Some("stale"),
                    false => shelf.check_count(item, units, read, fresh).err(),
                };
                assert_eq!(recount(&shop, count).map(refusal), expected, "seed {seed}");
                let way = if is_timed { "timed" } else { "bulk" };
                met.insert(format!(
                    "{way} {}: {}",
                    kind_of_count(units),
                    expected.unwrap_or("done")
                ));
                shelf.clock += 1;
                if expected.is_none() && units != read.stock {
                    let model = &mut shelf.items[item];
                    model.stock += units - read.stock;
                    (model.writes, model.counted) = (model.writes + 1, model.writes + 1);
                    model.counted_at = if is_timed { read.clock } else { shelf.clock };
                }
            }
            // The model does not know when a lapse takes a version, so the read is new or stale.
            (4 | 5 | 7, Some(&(item, old))) => {
                let stale = Some(old).filter(|old| old.writes < shelf.items[item].writes);
                let read = stale.filter(|_| rng.bool()).or_else(|| read(&shop, &shelf, item));
                let verb = read.map(|read| Verb::Stocktake(item, rng.i64(-4..9), read));
                steps.extend(verb.map(|verb| Step { key: format!("count-{first}"), verb }));
            }
            (8 | 9, _) => steps.extend(afterthought(&mut rng, &shelf, &steps)),
            _ => {}
        }
        for _ in 0..rng.usize(1..8) {
            steps.push(Step::draw(&mut rng, &steps));
        }

        let requests = steps[first..].iter().map(|step| step.request(&shop));
        let answers: Vec<_> = match rng.u8(..3) {
            0 => requests.map(|request| request.run()).collect(),
            // Queued together, so that they share rounds. A repair has a lane of its own.
            1 => {
                let is_repair = |step: &Step| matches!(step.verb, Verb::Repair(_));
                let groups = steps[first..].chunk_by(|a, b| !is_repair(a) && !is_repair(b));
                let queue = |step: &Step| step.request(&shop).into_future();
                groups
                    .flat_map(|group| Vec::from_iter(group.iter().map(queue)))
                    .map(block_on)
                    .collect()
            }
            _ => connection
                .transaction(|conn| {
                    Ok::<_, Error>(requests.map(|request| request.run_on(conn)).collect())
                })
                .unwrap(),
        };
        for (step, answer) in steps[first..].iter().zip(answers) {
            let (situation, expected) = (situation(&shelf, step), shelf.run(step));
            assert_eq!(outcome(answer), expected, "{step:?} with seed {seed}");
            let kind = expected.map_or_else(
                |refusal| refusal,
                |(replay, _)| if replay { "replay" } else { "done" },
            );
            met.insert(kind.to_owned());
            met.extend(situation.map(|situation| format!("{situation}: {kind}")));
        }
        assert_same_counters(&shop, &shelf, seed);
    }
    assert_eq!(shop.audit(&Listing::first(ITEMS)).unwrap().items, [], "seed {seed}");
    met
}

#[test]
fn random_sequences_agree_with_the_model() {
    let seeds = std::env::var("STOCKROOM_SEEDS").map_or(12, |count| count.parse().unwrap());
    let shop = Shop::new();
    let met: BTreeSet<_> = (0..seeds).flat_map(|seed| play(&shop, seed)).collect();
    let missed: Vec<_> = EXPECTED.iter().filter(|kind| !met.contains(**kind)).collect();
    assert!(missed.is_empty(), "these never came up: {missed:?}");
}

#[test]
fn random_steps_on_several_instances_keep_the_invariants() {
    let shop = Shop::new();
    let (instances, steps) = (shop.instances(3), parking_lot::Mutex::new(Vec::new()));
    let receipts = race(12, |thread| {
        let mut rng = Rng::with_seed(thread as u64);
        let mut next = || {
            let mut step = Step::draw(&mut rng, &steps.lock());
            steps.lock().push(step.clone());
            let request = match &mut step.verb {
                // Short enough to lapse while others confirm them.
                Verb::Reserve(lines, 1) => instances[thread % 3]
                    .reserve(
                        lines.iter().map(|&(item, units)| (key(item), units)),
                        Duration::from_millis(15),
                    )
                    .key(&step.key),
                _ => step.request(&instances[thread % 3]),
            };
            let answer = request.run();
            outcome(answer.clone()).ok().and(answer.ok())
        };
        (0..80).filter_map(|_| next()).collect::<Vec<_>>()
    });

    let mut by_key: HashMap<_, Vec<_>> = HashMap::new();
    for receipt in receipts.into_iter().flatten().filter(|receipt| !receipt.lines.is_empty()) {
        by_key.entry(receipt.key.clone()).or_default().push(receipt);
    }
    for (key, receipts) in &by_key {
        assert_eq!(receipts.iter().filter(|receipt| !receipt.replayed).count(), 1, "{key}");
        assert!(receipts.iter().all(|receipt| receipt.lines == receipts[0].lines), "{key}");
    }
    let mut sql = shop.sql();
    let keys = sql.number("SELECT COUNT(DISTINCT request_key) AS n FROM stockroom_ledger");
    assert_eq!(keys, by_key.len() as i64);
    let oversold = "SELECT version AS n FROM stockroom_ledger
        WHERE kind IN ('sale', 'reserve') AND stock - reserved < -backorder_limit";
    assert_eq!(sql.numbers(oversold), [0; 0]);
    assert_eq!(shop.audit(&Listing::first(ITEMS)).unwrap().items, []);
}
