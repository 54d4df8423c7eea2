//! The verbs that change an item's own counters.

use super::plan::{Plan, Step};
use super::state::{RoundState, overflow};
use super::{Command, ItemState};
use crate::{Error, ItemKey, Result, Shortage, Subject};

/// What a line asks of an item: `wanted` units, out of `available`.
pub struct Demand {
    pub wanted: i64,
    pub available: i64,
}

/// Makes a step of each line, or refuses with every line that is short.
pub fn all_or_nothing<'l, L>(
    lines: impl IntoIterator<Item = (&'l ItemKey, L)>,
    rule: impl Fn(&ItemKey, L) -> Result<(Step, Demand)>,
) -> Result<Vec<Step>> {
    let lines = lines.into_iter();
    let mut steps = Vec::with_capacity(lines.size_hint().0);
    let mut shortages = Vec::new();
    for (item, line) in lines {
        let (step, Demand { wanted, available }) = rule(item, line)?;
        if wanted > available {
            shortages.push(Shortage { item: item.clone(), wanted, available });
        }
        steps.push(step);
    }
    if shortages.is_empty() { Ok(steps) } else { Err(Error::InsufficientStock { shortages }) }
}

/// Makes a `step` of each line. What leaves an item must be within `available`.
fn shift(
    state: &RoundState,
    command: &Command,
    step: fn(usize, i64) -> Step,
    available: fn(&ItemState) -> i64,
) -> Result<Plan> {
    let steps = all_or_nothing(command.quantities(), |item, quantity| {
        let step = step(state.find(command, item)?, quantity);
        let demand = Demand { wanted: -step.stock, available: available(state.item(step.slot)) };
        Ok((step, demand))
    });
    steps.map(Plan::from)
}

pub fn take(state: &RoundState, command: &Command) -> Result<Plan> {
    shift(state, command, |slot, units| Step::new(slot, -units, 0), ItemState::available)
}

/// A write-off states a fact, so it may take held units. It cannot take units that are not there.
pub fn adjust(state: &RoundState, command: &Command) -> Result<Plan> {
    shift(state, command, Step::fact, ItemState::deliverable)
}

/// Only units on the shelf can travel, so the backorder limit does not count.
pub fn transfer(state: &RoundState, command: &Command) -> Result<Plan> {
    shift(state, command, |slot, change| Step::new(slot, change, 0), |item| item.free().max(0))
}

pub fn create(state: &mut RoundState, command: &Command) -> Result<Plan> {
    each_line(command, |item, stock| {
        let slot = state.find_or_add(command, item);
        if !state.item(slot).deleted {
            return Err(Error::AlreadyExists { subject: Subject::Item(item.clone()) });
        }
        let change = difference(item, stock, state.item(slot).stock)?;
        Ok(Step { deleted: Some(false), counted: true, ..Step::fact(slot, change) })
    })
}

pub fn delete(state: &RoundState, command: &Command) -> Result<Plan> {
    each_line(command, |item, _| {
        let slot = state.find(command, item)?;
        let reserved = state.item(slot).held();
        if reserved > 0 {
            return Err(Error::ItemHeld { item: item.clone(), reserved });
        }
        let change = difference(item, 0, state.item(slot).stock)?;
        Ok(Step { deleted: Some(true), backorder_limit: Some(0), ..Step::fact(slot, change) })
    })
}

pub fn set_backorder_limit(state: &RoundState, command: &Command) -> Result<Plan> {
    each_line(command, |item, limit| {
        Ok(Step { backorder_limit: Some(limit), ..Step::fact(state.find(command, item)?, 0) })
    })
}

pub fn each_line(
    command: &Command,
    mut rule: impl FnMut(&ItemKey, i64) -> Result<Step>,
) -> Result<Plan> {
    let steps = command.quantities().map(|(item, quantity)| rule(item, quantity));
    steps.collect::<Result<Vec<_>>>().map(Plan::from)
}

pub fn difference(item: &ItemKey, new: i64, old: i64) -> Result<i64> {
    new.checked_sub(old).ok_or_else(|| overflow(item))
}
