//! Fills one order from the rows that could serve it: its kits' parts, at its locations.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::plan::Stop;
use super::state::{RoundState, overflow};
use super::{Command, HoldRecord, Lines, Recipe, Terms, kits};
use crate::limits::{self, MAX_CANDIDATES};
use crate::{Error, ItemKey, Result, Shortage, Split};

/// Units on hand go first, everywhere, and only then backorders.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    OnHand,
    Backorder,
}

pub const TIERS: [Tier; 2] = [Tier::OnHand, Tier::Backorder];

/// Units by row.
pub type Units = BTreeMap<ItemKey, i64>;

/// The rows that an order takes, those of its kits included.
#[derive(Default)]
pub struct Fill {
    pub rows: Units,
    pub recipes: BTreeMap<SmolStr, Recipe>,
}

impl Fill {
    /// Adds `units` of the kit that `line` names, and gives their parts.
    pub fn add_kit(&mut self, line: &ItemKey, recipe: &Recipe, units: i64) -> Result<Lines> {
        add(&mut self.rows, line.unlocated(), units)?;
        self.recipes.insert(line.sku().into(), recipe.clone());
        kits::parts(recipe, line, units)
    }
}

pub fn add(sums: &mut Units, item: ItemKey, units: i64) -> Result<()> {
    let sum = sums.get(&item).unwrap_or(&0).checked_add(units).ok_or_else(|| overflow(&item))?;
    sums.insert(item, sum);
    Ok(())
}

/// Adds up `parts`, and puts those with no location at `location`.
pub fn sum<'p>(
    parts: impl IntoIterator<Item = &'p (ItemKey, i64)>,
    location: Option<&str>,
) -> Result<Units> {
    let mut sums = Units::new();
    parts.into_iter().try_for_each(|(item, units)| add(&mut sums, item.or_at(location), *units))?;
    Ok(sums)
}

/// What is for sale to one command.
pub struct Supply<'s> {
    pub state: &'s RoundState<'s, 's>,
    pub command: &'s Command,
    pub terms: &'s Terms,
    /// The hold that it resizes, whose units it may keep.
    pub hold: Option<&'s HoldRecord>,
}

impl Supply<'_> {
    /// The recipe of the kit that `line` names, if it names one. An order keeps its own.
    pub fn recipe(&self, line: &ItemKey) -> Result<Option<&Recipe>, Stop> {
        if let Some(recipe) = self.terms.recipes.get(line.sku()) {
            return Ok(Some(recipe));
        }
        for row in self.terms.sources(line).take(1).chain([line.unlocated()]) {
            match self.state.look(self.command, &row)? {
                Some(row) if !row.deleted || row.recipe.is_some() => {
                    return Ok(row.recipe.as_ref());
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// The parts of each of `lines`, and a fill that has only their kits.
    pub fn expand(&self, lines: &[(ItemKey, i64)]) -> Result<(Vec<Lines>, Fill), Stop> {
        let (mut parts, mut fill) = (Vec::with_capacity(lines.len()), Fill::default());
        let (locations, mut count) =
            (self.terms.sourcing.as_ref().map_or(1, |it| it.locations.len()), 0);
        for (line, units) in lines {
            parts.push(match self.recipe(line)? {
                Some(recipe) => fill.add_kit(line, recipe, *units)?,
                None => vec![(line.clone(), *units)],
            });
            count += parts.last().map_or(0, Vec::len);
            limits::check_lines(count).and(limits::check_candidates(count * locations))?;
        }
        Ok((parts, fill))
    }

    pub fn units(&self, row: &ItemKey, tier: Tier) -> Result<i64, Stop> {
        let Some(state) = self.state.look(self.command, row)?.filter(|it| !it.deleted) else {
            return Ok(0);
        };
        let units = if tier == Tier::OnHand { state.spare() } else { state.available() };
        Ok(units.saturating_add(self.hold.map_or(0, |hold| hold.units(row))).max(0))
    }

    /// Adds `rows` to `taken` as often as they fit, up to `most` times, and says how often.
    pub fn draw(
        &self,
        rows: &Units,
        most: i64,
        tier: Tier,
        taken: &mut Units,
    ) -> Result<i64, Stop> {
        let mut times = most;
        for (row, each) in rows {
            times = times.min((self.units(row, tier)? - taken.get(row).unwrap_or(&0)) / each);
            if times <= 0 {
                return Ok(0);
            }
        }
        rows.iter().try_for_each(|(row, each)| add(taken, row.clone(), each * times))?;
        Ok(times)
    }

    /// The rows for all of `lines`, or `None` if they do not fit.
    pub fn fill(&self, lines: &[(ItemKey, i64)]) -> Result<Option<Fill>, Stop> {
        if self.is_sold_out(lines) {
            return Ok(None);
        }
        let (parts, mut fill) = self.expand(lines)?;
        let (all, taken) = (parts.concat(), &mut Units::new());
        let fits = match self.terms.sourcing.as_ref().map(|it| it.split) {
            None => self.draw(&sum(&all, None)?, 1, Tier::Backorder, taken)? == 1,
            Some(_) if self.draw_whole(&all, &[Tier::OnHand], taken)? => true,
            Some(Split::Freely) => self.draw_split(&all, taken)?,
            Some(Split::BetweenLines) if self.draw_lines(&parts, taken)? => true,
            Some(_) => {
                taken.clear();
                self.draw_whole(&all, &[Tier::Backorder], taken)?
            }
        };
        fill.rows.append(taken);
        Ok(fits.then_some(fill))
    }

    /// A quick look at the first of `lines`, for the many sold seats before a free one.
    fn is_sold_out(&self, lines: &[(ItemKey, i64)]) -> bool {
        let row = lines.first().filter(|_| self.terms.sourcing.is_none() && self.hold.is_none());
        let row = row.and_then(|(item, _)| self.state.look(self.command, item).ok()?);
        row.is_some_and(|row| !row.deleted && row.available() == 0)
    }

    /// Takes `parts` from the first location that has them all.
    fn draw_whole(&self, parts: &Lines, tiers: &[Tier], taken: &mut Units) -> Result<bool, Stop> {
        for tier in tiers {
            for location in self.terms.sourcing.iter().flat_map(|it| &it.locations) {
                if self.draw(&sum(parts, location.name())?, 1, *tier, taken)? == 1 {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn draw_lines(&self, lines: &[Lines], taken: &mut Units) -> Result<bool, Stop> {
        // Those with the least choice go first.
        let mut lines = Vec::from_iter(lines);
        lines.sort_by_key(|parts| {
            (parts.iter().any(|(it, _)| it.location().is_none()), Reverse(parts.len()))
        });
        for parts in lines {
            if !self.draw_whole(parts, &TIERS, taken)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn draw_split(&self, parts: &Lines, taken: &mut Units) -> Result<bool, Stop> {
        // A SKU's parts that name their location come first this way, as they have no other.
        for (part, mut wanted) in sum(parts, None)?.into_iter().rev() {
            for (tier, row) in
                TIERS.iter().flat_map(|tier| self.terms.sources(&part).map(move |row| (tier, row)))
            {
                if wanted > 0 {
                    wanted -= self.draw(&[(row, 1)].into(), wanted, *tier, taken)?;
                }
            }
            if wanted > 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The refusal of `lines`. If only a ban on splitting is to blame, it lists every part.
    pub fn refusal(&self, lines: &[(ItemKey, i64)]) -> Result<Error, Stop> {
        let mut shortages = Vec::new();
        for (item, wanted) in sum(self.expand(lines)?.0.iter().flatten(), None)? {
            let mut available = 0_i64;
            for row in self.terms.sources(&item) {
                available = available.saturating_add(self.units(&row, Tier::Backorder)?);
            }
            shortages.push(Shortage { item, wanted, available });
        }
        if shortages.iter().any(|it| it.wanted > it.available) {
            shortages.retain(|it| it.wanted > it.available);
        }
        Ok(Error::InsufficientStock { shortages })
    }

    /// Adds to an unread row the others that `lines` are likely to need, to save round trips.
    pub fn read_ahead(&self, stop: Stop, lines: &[(ItemKey, i64)]) -> Stop {
        let Stop::Unread(mut names) = stop else { return stop };
        // Most orders get no further than their first location.
        let first = self.terms.sourcing.as_ref().map(|it| it.locations[0].name());
        let reach = if first == Some(names[0].item.location()) { 1 } else { usize::MAX };
        let mut rows = Vec::new();
        for (line, _) in lines {
            if rows.len() > MAX_CANDIDATES {
                break;
            }
            match self.recipe(line) {
                Ok(Some(recipe)) => {
                    for (part, _) in recipe.iter() {
                        rows.extend(self.terms.sources(&part.or_at(line.location())).take(reach));
                    }
                }
                recipe => {
                    rows.extend(self.terms.sources(line).take(reach));
                    if let Err(Stop::Unread(unread)) = recipe {
                        names.extend(unread);
                    }
                }
            }
        }
        if first.is_some() && self.command.candidates().is_none() {
            // All in one read, or units that are being transferred could be seen nowhere.
            names.extend(rows.iter().map(|row| self.command.item(row)));
        } else if let Err(Stop::Unread(unread)) = self.state.require(self.command, rows) {
            names.extend(unread);
        }
        Stop::Unread(names)
    }
}
