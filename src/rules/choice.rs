//! Chooses among a request's candidates. One that is locked is passed over, if another will do.

use super::limits::{self, Allowance};
use super::plan::Stop;
use super::supply::{Fill, Supply, TIERS, Tier, sum};
use super::{Candidates, TenantItem, kits};
use crate::{Error, ItemKey, Shortage};

/// The fewest candidates that are read at a time.
const READ_AHEAD: usize = 64;

/// Where the next request with the same candidates can start. Many buyers want the same seats.
#[derive(Clone, Default)]
pub struct Cursor {
    /// All before this one are sold out or locked.
    next: usize,
    /// The first locked row among those.
    locked: Option<TenantItem>,
    /// Whether the next has yet to be read.
    is_unread: bool,
}

pub struct Chooser<'c> {
    pub supply: &'c Supply<'c>,
    pub candidates: &'c Candidates,
    pub allowance: Option<Allowance<'c>>,
    pub cursor: &'c mut Cursor,
}

impl Chooser<'_> {
    /// Gives the rows, and the units that count against a limit.
    pub fn choose(mut self) -> Result<(Fill, i64), Stop> {
        if self.cursor.is_unread {
            return Err(Stop::Unread(Vec::new()));
        }
        match self.candidates.count {
            Some(count) => self.any(count).map(|fill| (fill, count)),
            None => self.first(),
        }
    }

    fn first(&mut self) -> Result<(Fill, i64), Stop> {
        let (mut locked, mut over_limit) = (self.cursor.locked.clone(), None);
        for index in self.cursor.next..self.candidates.len() {
            let lines = self.candidates.get(index);
            let units = limits::units(lines);
            if let Some(Err(error)) = self.allowance.map(|it| it.check(units)) {
                over_limit.get_or_insert(error);
                continue;
            }
            if let Some(fill) =
                self.unless_locked(index, self.supply.fill(lines), &mut locked)?.flatten()
            {
                return Ok((fill, units));
            }
            self.pass(index, &locked);
        }
        Err(match (locked, over_limit) {
            (Some(row), _) => Stop::Locked(row),
            (None, Some(error)) => error.into(),
            (None, None) => {
                let best = self.candidates.get(0);
                self.supply.refusal(best).map_err(|stop| self.supply.read_ahead(stop, best))?.into()
            }
        })
    }

    fn any(&mut self, count: i64) -> Result<Fill, Stop> {
        self.allowance.map_or(Ok(()), |it| it.check(count))?;
        let (mut fill, mut wanted, mut locked) =
            (Fill::default(), count, self.cursor.locked.clone());
        for tier in TIERS {
            for index in self.cursor.next..self.candidates.len() {
                let (item, _) = &self.candidates.get(index)[0];
                let drawn = self.draw(item, wanted, tier, &mut fill);
                match self.unless_locked(index, drawn, &mut locked)?.flatten() {
                    Some(units) if units == wanted => return Ok(fill),
                    Some(units) => wanted -= units,
                    None => self.pass(index, &locked),
                }
            }
        }
        let (item, available) = (self.candidates.lines[0].0.clone(), count - wanted);
        let shortages = vec![Shortage { item, wanted: count, available }];
        Err(locked.map_or(Error::InsufficientStock { shortages }.into(), Stop::Locked))
    }

    /// Takes up to `most` of an item or a kit. Gives `None` if it has none for anybody.
    fn draw(
        &self,
        item: &ItemKey,
        most: i64,
        tier: Tier,
        fill: &mut Fill,
    ) -> Result<Option<i64>, Stop> {
        let recipe = self.supply.recipe(item)?;
        let rows = match recipe {
            Some(recipe) => sum(&kits::parts(recipe, item, 1)?, None)?,
            None => [(item.clone(), 1)].into(),
        };
        if self.supply.draw(&rows, 1, Tier::Backorder, &mut Default::default())? == 0 {
            return Ok(None);
        }
        let units = self.supply.draw(&rows, most, tier, &mut fill.rows)?;
        if let Some(recipe) = recipe.filter(|_| units > 0) {
            fill.add_kit(item, recipe, units)?;
        }
        Ok(Some(units))
    }

    /// Gives `None` for a candidate that is `locked`. For one that is unread, it asks for so many
    /// more that a long list takes few reads.
    fn unless_locked<T>(
        &mut self,
        index: usize,
        outcome: Result<T, Stop>,
        locked: &mut Option<TenantItem>,
    ) -> Result<Option<T>, Stop> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(Stop::Locked(row)) => {
                locked.get_or_insert(row);
                Ok(None)
            }
            Err(stop) => {
                let Candidates { lines, ends, count, .. } = self.candidates;
                let wanted = self.supply.state.commands.saturating_mul(count.unwrap_or(1) as usize);
                let last =
                    index.saturating_add(READ_AHEAD.max(index * 3).max(wanted)).min(ends.len() - 1);
                let start = ends[index] - self.candidates.get(index).len();
                self.cursor.is_unread = matches!(stop, Stop::Unread(_));
                Err(self.supply.read_ahead(stop, &lines[start..ends[last]]))
            }
        }
    }

    fn pass(&mut self, index: usize, locked: &Option<TenantItem>) {
        if self.cursor.next == index {
            self.cursor.next += 1;
            self.cursor.locked.clone_from(locked);
        }
    }
}
