//! Random steps over a few items and keys, so that they often meet.

use std::time::Duration;

use chrono::{DateTime, Utc};
use fastrand::Rng;
use stockroom::{Count, Error, InventoryRepository, ItemKey, Request, Rest, Revision};

/// Two SKUs at two locations each. An item's twin is at `index ^ 1`.
pub const ITEMS: usize = 4;

/// An hour and a little, so that no hold ends just as time has passed.
pub fn hours(count: u64) -> Duration {
    Duration::from_secs(count * 3600 - 600)
}

pub fn key(item: usize) -> ItemKey {
    ItemKey::at(["A", "B"][item / 2], [None, Some("depot")][item % 2])
}

pub type Lines = Vec<(usize, i64)>;

/// A read of an item, with what the model knew of it then.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Read {
    pub revision: Revision,
    pub stock: i64,
    pub writes: u64,
    pub time: DateTime<Utc>,
    pub clock: u64,
    pub moved: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verb {
    Create(usize, i64),
    Delete(usize),
    Take(Lines),
    Restock(Lines),
    Adjust(usize, i64),
    Backorder(usize, i64),
    Transfer(usize, i64),
    Stocktake(usize, i64, Read),
    Repair(usize),
    /// Perhaps to the location with this index.
    Return(String, Lines, Option<usize>),
    Safety(usize, i64),
    /// Perhaps expecting these lines.
    Allocate(String, Option<Lines>),
    Renew(String, u64),
    Reserve(Lines, u64),
    Confirm(String),
    ConfirmOrTake(String),
    ConfirmPart(String, Lines, Rest),
    Release(String),
    Extend(String, u64),
    Resize(String, Lines),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub key: String,
    pub verb: Verb,
}

impl Step {
    /// Draws a step that may repeat, reuse the key of, or act on one of the `earlier` ones.
    pub fn draw(rng: &mut Rng, earlier: &[Step]) -> Self {
        let recent = &earlier[earlier.len().saturating_sub(25)..];
        let orders = recent.iter().filter_map(|step| match &step.verb {
            Verb::Take(lines) | Verb::Reserve(lines, _) => Some((step.key.clone(), lines.clone())),
            _ => None,
        });
        let (order, mut part) =
            rng.choice(orders.collect::<Vec<_>>()).unwrap_or(("none".into(), vec![(0, 1)]));
        part.truncate(rng.usize(1..3));
        part.iter_mut().for_each(|(_, units)| *units = rng.i64(1..=*units));
        let lines = (0..rng.usize(1..3)).map(|_| (rng.usize(..ITEMS), rng.i64(1..4))).collect();
        let (item, units, time) = (rng.usize(..ITEMS), rng.i64(1..6), rng.u64(1..4));
        let verb = match rng.u8(..43) {
            0..3 => Verb::Create(item, units * 2),
            3 => Verb::Delete(item),
            4..8 => Verb::Take(lines),
            8..11 => Verb::Restock(lines),
            11 => Verb::Adjust(item, if rng.bool() { units } else { -units }),
            12 | 34 => Verb::Backorder(item, units - 1),
            13 => Verb::Transfer(item, units),
            14 => Verb::Repair(item),
            15..18 => {
                Verb::Return(order, part, rng.choice([None, None, Some(0), Some(1)]).unwrap())
            }
            36 => Verb::Safety(item, (units - 3).max(0)),
            37..41 => Verb::Allocate(order, rng.bool().then_some(part)),
            41 | 42 => Verb::Renew(order, time),
            18..24 => Verb::Reserve(lines, time),
            24..26 => Verb::Confirm(order),
            26..28 => Verb::ConfirmOrTake(order),
            28..30 => {
                Verb::ConfirmPart(order, part, if rng.bool() { Rest::Keep } else { Rest::Release })
            }
            30 | 35 => Verb::Release(order),
            31 => Verb::Extend(order, time),
            _ => Verb::Resize(order, lines),
        };
        match (rng.u8(..12), rng.choice(recent)) {
            // Whether such a count is stale by now depends on lapses that the model cannot see.
            (0 | 1, Some(repeat)) if !repeat.is_ambiguous_count() => repeat.clone(),
            (2, Some(Self { key, .. })) => Self { key: key.clone(), verb },
            _ => Self { key: format!("{:x}", rng.u64(..)), verb },
        }
    }

    fn is_ambiguous_count(&self) -> bool {
        matches!(self.verb, Verb::Stocktake(_, 0.., Read { stock: ..0, .. }))
    }

    pub fn request(&self, shop: &InventoryRepository) -> Request {
        let named = |lines: &Lines| {
            lines.iter().map(|&(item, units)| (key(item), units)).collect::<Vec<_>>()
        };
        let request = match &self.verb {
            Verb::Create(item, stock) => shop.create(key(*item), *stock),
            Verb::Delete(item) => shop.delete(key(*item)),
            Verb::Take(lines) => shop.take(named(lines)),
            Verb::Restock(lines) => shop.restock(named(lines)),
            Verb::Adjust(item, change) => shop.adjust(key(*item), *change),
            Verb::Backorder(item, limit) => shop.set_backorder_limit(key(*item), *limit),
            Verb::Transfer(item, units) => {
                let (from, to) = (key(*item), key(item ^ 1));
                shop.transfer([(from.sku(), *units)], from.location(), to.location())
            }
            Verb::Stocktake(item, units, read) => shop.stocktake(key(*item), *units, read.revision),
            Verb::Repair(item) => shop.repair([key(*item)]),
            Verb::Return(order, lines, to) => {
                let back = shop.take_back(order, named(lines));
                to.iter().fold(back, |back, place| back.returned_to(key(*place).location()))
            }
            Verb::Safety(item, units) => shop.set_safety_stock(key(*item), *units),
            Verb::Allocate(hold, paid) => {
                paid.iter().map(named).fold(shop.allocate(hold), Request::expecting)
            }
            Verb::Renew(hold, time) => shop.renew(hold, hours(*time)),
            Verb::Reserve(lines, time) => shop.reserve(named(lines), hours(*time)),
            Verb::Confirm(hold) => shop.confirm(hold),
            Verb::ConfirmOrTake(hold) => shop.confirm_or_take(hold),
            Verb::ConfirmPart(hold, lines, rest) => shop.confirm_part(hold, named(lines), *rest),
            Verb::Release(hold) => shop.release(hold),
            Verb::Extend(hold, time) => shop.extend(hold, hours(*time)),
            Verb::Resize(hold, lines) => shop.resize(hold, named(lines)),
        };
        request.key(&self.key)
    }
}

/// Records `count` through the bulk path, and gives the refusal if there is one.
pub fn recount(shop: &InventoryRepository, count: Count) -> Option<Error> {
    shop.stocktake_many([count]).run().unwrap().refused.pop().map(|(_, error)| error)
}
