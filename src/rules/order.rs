//! Turns the lines that were asked for into the rows that they stand for.

use std::borrow::Cow;

use super::choice::{Chooser, Cursor};
use super::limits::{self, Allowance};
use super::plan::Stop;
use super::state::{RoundState, not_found};
use super::supply::{Fill, Supply, Units, add, sum};
use super::{Command, HoldRecord, Lines, Terms};
use crate::limits::check_lines;
use crate::{Error, ItemKey, Result, Shortage};

/// The rows of a sale or a hold: its items, its kits and its limit.
pub struct Order<'a> {
    /// Sorted by row.
    pub lines: Cow<'a, [(ItemKey, i64)]>,
    pub terms: Terms,
}

impl<'a> Order<'a> {
    /// The command's lines, taken for items.
    pub fn plain(command: &'a Command) -> Self {
        Self { lines: Cow::Borrowed(&command.intent.lines), terms: Terms::default() }
    }
}

pub fn quantities(lines: &[(ItemKey, i64)]) -> impl Iterator<Item = (&ItemKey, i64)> {
    lines.iter().map(|(item, units)| (item, *units))
}

/// Chooses the rows for a new order, or for the new lines of `hold`.
pub fn choose<'a>(
    state: &mut RoundState<'_, 'a>,
    command: &'a Command,
    hold: Option<&HoldRecord>,
) -> Result<Order<'a>, Stop> {
    let (asked, options) = (&command.intent.lines, command.intent.options.as_ref());
    let mut terms =
        hold.map(|it| &it.terms).or(options.map(|it| &it.terms)).cloned().unwrap_or_default();
    if options.is_none()
        && terms.is_empty()
        && asked.iter().all(|(item, _)| state.find(command, item).is_ok())
    {
        return Ok(Order::plain(command));
    }
    // What fits depends on the locations too, so such requests share no cursor.
    let list = command.candidates().filter(|_| terms.sourcing.is_none());
    let list = list.map(|it| (command.tenant.as_str(), it.digest));
    let mut cursor = list.and_then(|list| state.cursors.remove(&list)).unwrap_or_default();
    let chosen = fill(&Supply { state, command, terms: &terms, hold }, &mut cursor);
    state.cursors.extend(list.map(|list| (list, cursor)));
    let (Fill { mut rows, mut recipes }, units) = chosen?;

    check_lines(rows.len() - recipes.len())?;
    rows.extend(terms.limit.as_ref().map(|limit| (limit.row.clone(), units)));
    let lines = Lines::from_iter(rows);
    state.claim(command, &lines)?;
    terms.limit.iter().for_each(|limit| limits::add_row(state, command, limit));
    terms.recipes.append(&mut recipes);
    Ok(Order { lines: Cow::Owned(lines), terms })
}

/// Also gives the units that count against a limit.
fn fill(supply: &Supply, cursor: &mut Cursor) -> Result<(Fill, i64), Stop> {
    let Supply { state, command, terms, hold } = *supply;
    let allowance = terms.limit.as_ref().map(|limit| {
        Allowance::new(state, command, limit, hold.map_or(0, |hold| hold.units(&limit.row)))
    });
    if let Some(candidates) = command.candidates() {
        return Chooser { supply, candidates, allowance, cursor }.choose();
    }
    let (asked, units) = (&command.intent.lines, limits::units(&command.intent.lines));
    allowance.map_or(Ok(()), |it| it.check(units))?;
    let fill = match terms.sourcing {
        Some(_) => supply.fill(asked).and_then(|fill| match fill {
            Some(fill) => Ok(fill),
            None => Err(supply.refusal(asked)?.into()),
        }),
        // There is no choice, and the verb's own rule says what is missing or short.
        None => supply.expand(asked).and_then(|(parts, mut fill)| {
            let mut parts = sum(parts.iter().flatten(), None)?;
            // A part's name may have gone to a kit since, whose row must not pass for its item.
            let is_kit = |part: &&ItemKey| fill.rows.contains_key(part) || terms.is_kit(part);
            if let Some(part) = parts.keys().find(is_kit) {
                return Err(not_found(part).into());
            }
            fill.rows.append(&mut parts);
            Ok(fill)
        }),
    };
    fill.map(|fill| (fill, units)).map_err(|stop| supply.read_ahead(stop, asked))
}

/// The rows that `lines` stand for in an order with these `terms`. Each must be within
/// what the order has `left` of that row.
pub fn follow(
    command: &Command,
    lines: &[(ItemKey, i64)],
    terms: &Terms,
    left: impl Fn(&ItemKey) -> i64,
) -> Result<Units> {
    let (mut wanted, mut kits) = (Units::new(), Fill::default());
    for (line, units) in quantities(lines) {
        let parts = match terms.recipes.get(line.sku()) {
            Some(recipe) => kits.add_kit(line, recipe, units)?,
            None => vec![(line.clone(), units)],
        };
        parts.into_iter().try_for_each(|(part, units)| add(&mut wanted, part, units))?;
    }
    wanted.append(&mut kits.rows);
    let (mut rows, mut shortages) = (Units::new(), Vec::new());
    // A SKU's lines that name their location come first this way, as they have no other.
    for (item, wanted) in wanted.into_iter().rev() {
        let sources =
            if terms.is_kit(&item) { vec![item.clone()] } else { terms.sources(&item).collect() };
        let mut available = 0;
        for row in sources {
            let units = (left(&row) - rows.get(&row).unwrap_or(&0)).min(wanted - available);
            if units > 0 {
                add(&mut rows, row, units)?;
                available += units;
            }
        }
        if available < wanted {
            shortages.push(Shortage { item, wanted, available });
        }
    }
    shortages.reverse();
    if shortages.is_empty() {
        return Ok(rows);
    }
    Err(Error::ExceedsOrder { order: command.order_key().to_string(), shortages })
}
