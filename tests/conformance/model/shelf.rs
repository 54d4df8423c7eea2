//! The documented behaviour, in the plainest terms: no counters for holds, and no rounds.

use std::collections::{BTreeMap, HashMap};

use stockroom::{Error, HoldState, Receipt, Rest};

use super::step::{ITEMS, Lines, Read, Step, Verb, key};

type Units = BTreeMap<usize, i64>;

/// An item, its change, and the stock and the available units that result.
type Line = (usize, i64, i64, i64);

/// Whether it was a replay, and its lines; or the refusal.
pub type Outcome = Result<(bool, Vec<Line>), &'static str>;

pub fn refusal(error: Error) -> &'static str {
    match error {
        Error::InsufficientStock { .. } => "short",
        Error::LimitReached { .. } => "limit",
        Error::NotFound { .. } => "missing",
        Error::AlreadyExists { .. } => "exists",
        Error::Conflict { .. } => "stale",
        Error::KeyReused { .. } => "reused",
        Error::HoldClosed { state, .. } => state.as_str(),
        Error::HoldDiffers { .. } => "differs",
        Error::ExceedsOrder { .. } => "excess",
        Error::ItemHeld { .. } => "held",
        Error::NotSoldYet { .. } => "early",
        Error::Backordered { .. } => "owing",
        Error::InvalidInput { .. } => "invalid",
        error => panic!("{error}"),
    }
}

pub fn outcome(answer: stockroom::Result<Receipt>) -> Outcome {
    let receipt = answer.map_err(refusal)?;
    let index = |item| (0..ITEMS).position(|index| key(index) == item).unwrap();
    let lines = receipt
        .lines
        .into_iter()
        .map(|line| (index(line.item), line.change, line.stock, line.available));
    Ok((receipt.replayed, lines.collect()))
}

#[derive(Clone, Copy, Default)]
pub struct Item {
    pub exists: bool,
    pub stock: i64,
    pub limit: i64,
    pub safety: i64,
    /// The sum of its changes that were no counts.
    pub moved: i64,
    /// When the last count that changed it was taken, by `Shelf::clock`.
    pub counted_at: u64,
    pub writes: u64,
    /// `writes` after its last count.
    pub counted: u64,
}

#[derive(Clone)]
struct Hold {
    held: Units,
    /// The units that it has sold.
    confirmed: Units,
    until: u64,
    allocated_by: Option<String>,
    /// With the key that closed it. A refusal has none.
    closed: Option<(HoldState, Option<String>)>,
}

#[derive(Clone, Default)]
pub struct Shelf {
    pub hour: u64,
    /// Orders the steps and the reads.
    pub clock: u64,
    pub items: [Item; ITEMS],
    holds: HashMap<String, Hold>,
    /// What each sale or hold has sold and not had back.
    sold: HashMap<String, Units>,
    used: HashMap<String, FirstUse>,
}

/// What a key was used for, and the lines of its receipt.
type FirstUse = (Verb, Vec<Line>);

fn summed(lines: &Lines) -> Units {
    let mut units = Units::new();
    lines.iter().for_each(|(item, count)| *units.entry(*item).or_default() += count);
    units
}

fn negated(units: &Units) -> Units {
    units.iter().map(|(item, count)| (*item, -count)).collect()
}

fn unchanged(units: &Units) -> Units {
    units.keys().map(|item| (*item, 0)).collect()
}

fn ensure(holds: bool, refusal: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(refusal)
}

/// Takes `part` out of `whole`, if it is all there.
fn subtract(whole: &mut Units, part: &Units) -> Result<(), &'static str> {
    part.iter().for_each(|(item, count)| *whole.entry(*item).or_default() -= count);
    whole.retain(|_, count| *count != 0);
    ensure(whole.values().all(|count| *count > 0), "excess")
}

/// A verb without what a repeat may vary.
fn content(verb: &Verb) -> Verb {
    let sorted = |lines| summed(lines).into_iter().collect();
    match verb {
        Verb::Take(lines) => Verb::Take(sorted(lines)),
        Verb::Restock(lines) => Verb::Restock(sorted(lines)),
        Verb::Return(order, lines, to) => Verb::Return(order.clone(), sorted(lines), *to),
        Verb::Reserve(lines, _) => Verb::Reserve(sorted(lines), 0),
        Verb::ConfirmOrTake(hold) => Verb::Confirm(hold.clone()),
        Verb::ConfirmPart(hold, lines, rest) => {
            Verb::ConfirmPart(hold.clone(), sorted(lines), *rest)
        }
        Verb::Extend(hold, _) => Verb::Extend(hold.clone(), 0),
        Verb::Renew(hold, _) => Verb::Renew(hold.clone(), 0),
        Verb::Allocate(hold, paid) => Verb::Allocate(hold.clone(), paid.as_ref().map(sorted)),
        Verb::Resize(hold, lines) => Verb::Resize(hold.clone(), sorted(lines)),
        verb => verb.clone(),
    }
}

impl Shelf {
    pub fn reserved(&self, item: usize) -> i64 {
        let live = self.holds.values().filter(|hold| self.state(hold).is_live());
        live.filter_map(|hold| hold.held.get(&item)).sum()
    }

    pub fn allocated(&self, item: usize) -> i64 {
        let paid = self.holds.values().filter(|hold| self.state(hold) == HoldState::Allocated);
        paid.filter_map(|hold| hold.held.get(&item)).sum()
    }

    pub fn available(&self, item: usize) -> i64 {
        (self.on_hand(item) - self.reserved(item) - self.items[item].safety).max(0)
    }

    fn state(&self, hold: &Hold) -> HoldState {
        match &hold.closed {
            Some((state, _)) => *state,
            None if hold.allocated_by.is_some() => HoldState::Allocated,
            None if hold.until <= self.hour => HoldState::Lapsed,
            None => HoldState::Open,
        }
    }

    pub fn has_lapsed(&self, name: &str) -> bool {
        self.open(name).err() == Some("lapsed")
    }

    /// Whether `units` may be counted, given whether `read` is still `fresh`.
    pub fn check_count(
        &self,
        item: usize,
        units: i64,
        read: Read,
        fresh: bool,
    ) -> Result<(), &'static str> {
        let item = self.items[item];
        ensure(units >= 0 || read.stock < 0 || item.limit > 0, "invalid")?;
        ensure(item.exists, "missing")?;
        ensure(fresh, "stale")?;
        ensure(units < 0 || read.stock >= 0, "owing")
    }

    pub fn run(&mut self, step: &Step) -> Outcome {
        self.clock += 1;
        if let Some(lines) = self.repeated(step)? {
            return Ok((true, lines));
        }
        let mut next = self.clone();
        let mut lines = Vec::new();
        let changes = next.changes(step).inspect_err(|refusal| self.refuse(step, refusal))?;
        for (index, change) in changes {
            let item = &mut next.items[index];
            (item.stock, item.writes) = (item.stock + change, item.writes + 1);
            if matches!(step.verb, Verb::Create(..) | Verb::Stocktake(..)) {
                item.counted = item.writes;
            }
            match step.verb {
                Verb::Stocktake(..) if change == 0 => {}
                Verb::Create(..) | Verb::Delete(_) | Verb::Stocktake(..) => {
                    item.counted_at = self.clock
                }
                _ => item.moved += change,
            }
            lines.push((index, change, item.stock, next.available(index)));
        }
        if !lines.is_empty() {
            next.used.insert(step.key.clone(), (content(&step.verb), lines.clone()));
        }
        *self = next;
        Ok((false, lines))
    }

    /// A payment that cannot be served closes its hold.
    fn refuse(&mut self, step: &Step, refusal: &str) {
        if let (
            Verb::Confirm(name) | Verb::ConfirmOrTake(name) | Verb::Allocate(name, _),
            "short" | "missing",
        ) = (&step.verb, refusal)
            && let Some(hold) = self.holds.get_mut(name)
        {
            hold.closed = Some((HoldState::Released, None));
            hold.held.keys().for_each(|item| self.items[*item].writes += 1);
        }
    }

    /// The lines of the request that `step` repeats.
    fn repeated(&self, step: &Step) -> Result<Option<Vec<Line>>, &'static str> {
        if let Some((first, lines)) = self.used.get(&step.key) {
            ensure(*first == content(&step.verb), "reused")?;
            if let Some(state) = self.holds.get(&step.key).map(|hold| self.state(hold)) {
                ensure(state.is_live() || state == HoldState::Confirmed, state.as_str())?;
            }
            return Ok(Some(lines.clone()));
        }
        let closed = |hold: &String, wanted| match &self.holds.get(hold)?.closed {
            Some((state, by)) if *state == wanted => Some(by.as_ref().map(|by| &self.used[by])),
            _ => None,
        };
        let closer = match &step.verb {
            Verb::Confirm(hold) | Verb::ConfirmOrTake(hold) => closed(hold, HoldState::Confirmed),
            Verb::Release(hold) => closed(hold, HoldState::Released),
            Verb::ConfirmPart(hold, _, Rest::Release) => closed(hold, HoldState::Confirmed)
                .filter(|by| by.is_some_and(|(first, _)| *first == content(&step.verb))),
            Verb::Allocate(name, paid) if let Some(hold) = self.holds.get(name) => {
                let allocator = hold.allocated_by.as_ref().filter(|_| hold.closed.is_none());
                let first =
                    closed(name, HoldState::Confirmed).or(allocator.map(|by| Some(&self.used[by])));
                let is_same = first.flatten().is_some_and(|(verb, _)| *verb == content(&step.verb));
                let whole =
                    summed(&hold.held.clone().into_iter().chain(hold.confirmed.clone()).collect());
                let differs = paid.as_ref().is_some_and(|paid| summed(paid) != whole);
                ensure(is_same || !differs || self.state(hold) == HoldState::Released, "differs")?;
                first
            }
            _ => None,
        };
        Ok(closer.map(|by| by.map_or_else(Vec::new, |(_, lines)| lines.clone())))
    }

    /// Checks that the items exist, and that what leaves each is within `most`.
    fn within(&self, changes: Units, most: impl Fn(usize) -> i64) -> Result<Units, &'static str> {
        ensure(changes.keys().all(|item| self.items[*item].exists), "missing")?;
        ensure(changes.iter().all(|(item, change)| -change <= most(*item).max(0)), "short")?;
        Ok(changes)
    }

    fn open(&self, name: &str) -> Result<Hold, &'static str> {
        let hold = self.holds.get(name).ok_or("missing")?;
        ensure(self.state(hold).is_live(), self.state(hold).as_str())?;
        Ok(hold.clone())
    }

    /// Does all but change the stock, and says by how much that changes.
    fn changes(&mut self, Step { key, verb }: &Step) -> Result<Units, &'static str> {
        let one = |item: &usize, change: i64| Units::from([(*item, change)]);
        match verb {
            Verb::Create(item, stock) => {
                ensure(!std::mem::replace(&mut self.items[*item].exists, true), "exists")?;
                Ok(one(item, *stock))
            }
            Verb::Delete(item) => {
                ensure(std::mem::take(&mut self.items[*item].exists), "missing")?;
                ensure(self.reserved(*item) == 0, "held")?;
                (self.items[*item].limit, self.items[*item].safety) = (0, 0);
                Ok(one(item, -self.items[*item].stock))
            }
            Verb::Take(lines) => {
                self.sold.insert(key.clone(), summed(lines));
                self.within(negated(&summed(lines)), |item| self.available(item))
            }
            Verb::Restock(lines) => self.within(summed(lines), |_| 0),
            Verb::Adjust(item, change) => {
                self.within(one(item, *change), |item| self.on_hand(item))
            }
            Verb::Backorder(item, limit) => {
                self.items[*item].limit = *limit;
                self.within(one(item, 0), |_| 0)
            }
            Verb::Safety(item, units) => {
                self.items[*item].safety = *units;
                self.within(one(item, 0), |_| 0)
            }
            Verb::Allocate(name, _) | Verb::Renew(name, _) => {
                let has_lapsed = self.has_lapsed(name);
                let mut hold = if has_lapsed { self.holds[name].clone() } else { self.open(name)? };
                ensure(hold.allocated_by.is_none(), "allocated")?;
                self.within(negated(&hold.held), |item| match verb {
                    _ if has_lapsed => self.available(item),
                    Verb::Allocate(..) => self.on_hand(item) - self.allocated(item),
                    _ => i64::MAX,
                })?;
                match verb {
                    Verb::Renew(_, hours) => hold.until = hold.until.max(self.hour + hours),
                    _ => hold.allocated_by = Some(key.clone()),
                }
                Ok(unchanged(&self.holds.insert(name.clone(), hold).unwrap().held))
            }
            Verb::Transfer(from, units) => {
                let changes = Units::from([(*from, -units), (from ^ 1, *units)]);
                self.within(changes, |item| self.items[item].stock - self.reserved(item))
            }
            Verb::Stocktake(item, units, read) => {
                self.check_count(*item, *units, *read, self.items[*item].writes == read.writes)?;
                Ok(one(item, units - read.stock))
            }
            Verb::Repair(item) => {
                ensure(self.items[*item].writes > 0, "missing").map(|()| Units::new())
            }
            Verb::Return(order, lines, to) => {
                let sold = self.sold.get_mut(order).ok_or("missing")?;
                let mut promised = sold.clone();
                if let Some(hold) = self.holds.get(order).filter(|hold| hold.closed.is_none()) {
                    hold.held
                        .iter()
                        .for_each(|(item, units)| *promised.entry(*item).or_default() += units);
                }
                subtract(&mut promised, &summed(lines))?;
                subtract(sold, &summed(lines)).or(Err("early"))?;
                let (returned, mut changes) = (summed(lines), unchanged(&summed(lines)));
                for (item, units) in &returned {
                    *changes.entry(to.map_or(*item, |place| item / 2 * 2 + place)).or_default() +=
                        units;
                }
                for (item, units) in
                    changes.iter_mut().filter(|(item, _)| !self.items[**item].exists)
                {
                    ensure(*units <= *returned.get(item).unwrap_or(&0), "missing")?;
                    *units = 0;
                }
                Ok(changes)
            }
            Verb::Reserve(lines, hours) => {
                let held = summed(lines);
                let changes = self.within(negated(&held), |item| self.available(item))?;
                self.sold.insert(key.clone(), Units::new());
                self.holds.insert(
                    key.clone(),
                    Hold {
                        held,
                        confirmed: Units::new(),
                        until: self.hour + hours,
                        allocated_by: None,
                        closed: None,
                    },
                );
                Ok(unchanged(&changes))
            }
            Verb::Extend(name, hours) => {
                let mut hold = self.open(name)?;
                ensure(hold.allocated_by.is_none(), "allocated")?;
                hold.until = hold.until.max(self.hour + hours);
                Ok(unchanged(&self.holds.insert(name.clone(), hold).unwrap().held))
            }
            Verb::Resize(name, lines) => {
                let (old, held) = (self.open(name)?, summed(lines));
                let own = |item| old.held.get(&item).copied().unwrap_or(0);
                self.within(negated(&held), |item| self.available(item) + own(item))?;
                let touched = unchanged(&held).into_iter().chain(unchanged(&old.held)).collect();
                self.holds.insert(name.clone(), Hold { held, ..old });
                Ok(touched)
            }
            Verb::ConfirmOrTake(name) if self.has_lapsed(name) => {
                let hold = self.holds[name].clone();
                self.within(negated(&hold.held), |item| self.available(item))?;
                self.sell_from(name, hold.clone(), &hold.held, Rest::Release, key)
            }
            Verb::Confirm(name) | Verb::ConfirmOrTake(name) => {
                let hold = self.open(name)?;
                self.sell_from(name, hold.clone(), &hold.held, Rest::Release, key)
            }
            Verb::ConfirmPart(name, lines, rest) => {
                self.sell_from(name, self.open(name)?, &summed(lines), *rest, key)
            }
            Verb::Release(name) => {
                let mut hold =
                    if self.has_lapsed(name) { self.holds[name].clone() } else { self.open(name)? };
                hold.closed = Some((HoldState::Released, Some(key.clone())));
                Ok(unchanged(&self.holds.insert(name.clone(), hold).unwrap().held))
            }
        }
    }

    fn on_hand(&self, item: usize) -> i64 {
        self.items[item].stock + self.items[item].limit
    }

    fn sell_from(
        &mut self,
        name: &str,
        mut hold: Hold,
        part: &Units,
        rest: Rest,
        by: &str,
    ) -> Result<Units, &'static str> {
        let changes = unchanged(&hold.held).into_iter().chain(negated(part)).collect();
        let (is_cart, before) = (self.state(&hold) == HoldState::Open, self.clone());
        subtract(&mut hold.held, part)?;
        part.iter().for_each(|(item, units)| *hold.confirmed.entry(*item).or_default() += units);
        if rest == Rest::Release {
            hold.held.clear();
        }
        if hold.held.is_empty() {
            hold.closed = Some((HoldState::Confirmed, Some(by.to_owned())));
        }
        self.holds.insert(name.to_owned(), hold);
        let sold = self.sold.get_mut(name).unwrap();
        part.iter().for_each(|(item, units)| *sold.entry(*item).or_default() += units);
        self.within(changes, |item| {
            self.on_hand(item) - i64::from(is_cart) * before.allocated(item)
        })
    }
}
