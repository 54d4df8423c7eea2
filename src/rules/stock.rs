//! The verbs that change an item's own counters.

use super::order::{self, Order};
use super::plan::{Plan, Step, Stop};
use super::state::{RoundState, overflow};
use super::{Command, ItemState, Terms, kits};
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
    Order { lines, terms }: Order,
    step: fn(usize, i64) -> Step,
    available: fn(&ItemState) -> i64,
) -> Result<Plan> {
    let steps = all_or_nothing(order::quantities(&lines), |item, quantity| {
        let step = step(state.find_line(command, &terms, item)?, quantity);
        let demand = Demand { wanted: -step.stock, available: available(state.item(step.slot)) };
        Ok((step, demand))
    })?;
    Ok(Plan { steps, terms, hold: None })
}

pub fn take<'a>(state: &mut RoundState<'_, 'a>, command: &'a Command) -> Result<Plan, Stop> {
    let order = order::choose(state, command, None)?;
    Ok(shift(
        state,
        command,
        order,
        |slot, units| Step::new(slot, -units, 0),
        ItemState::available,
    )?)
}

/// A write-off states a fact, so it may take held units. It cannot take units that are not there.
pub fn adjust(state: &RoundState, command: &Command) -> Result<Plan> {
    shift(state, command, Order::plain(command), Step::fact, ItemState::deliverable)
}

/// Only units on the shelf can travel, so the backorder limit does not count.
pub fn transfer(state: &RoundState, command: &Command) -> Result<Plan> {
    shift(
        state,
        command,
        Order::plain(command),
        |slot, change| Step::new(slot, change, 0),
        |item| item.free().max(0),
    )
}

pub fn create(state: &mut RoundState, command: &Command) -> Result<Plan, Stop> {
    if let Some(kit) = kits::first_kit(state, command, command.intent.lines.iter().map(|it| &it.0))?
    {
        return Err(Error::AlreadyExists { subject: Subject::Item(kit) }.into());
    }
    Ok(each_line(command, |item, stock| creation(state, command, item, stock))?)
}

pub fn creation(
    state: &mut RoundState,
    command: &Command,
    item: &ItemKey,
    stock: i64,
) -> Result<Step> {
    let slot = state.find_or_add(command, item);
    if !state.item(slot).deleted {
        return Err(Error::AlreadyExists { subject: Subject::Item(item.clone()) });
    }
    let change = difference(item, stock, state.item(slot).stock)?;
    Ok(Step { deleted: Some(false), counted: true, ..Step::fact(slot, change) })
}

/// Deletes an item or a kit.
pub fn delete(state: &RoundState, command: &Command) -> Result<Plan> {
    let (item, _) = &command.intent.lines[0];
    let row = state.item(state.find_row(command, item)?);
    let terms = row.recipe.as_ref().map_or_else(Terms::default, |it| kits::terms_of(item, it));
    let slot = state.find_line(command, &terms, item)?;
    if row.held() > 0 {
        return Err(Error::ItemHeld { item: item.clone(), reserved: row.held() });
    }
    let step = Step {
        deleted: Some(true),
        recipe: Some(None),
        backorder_limit: Some(0),
        safety_stock: Some(0),
        ..Step::fact(slot, difference(item, 0, row.stock)?)
    };
    Ok(Plan { steps: vec![step], terms, hold: None })
}

pub fn set_backorder_limit(state: &RoundState, command: &Command) -> Result<Plan> {
    each_line(command, |item, limit| {
        Ok(Step { backorder_limit: Some(limit), ..Step::fact(state.find(command, item)?, 0) })
    })
}

pub fn set_safety_stock(state: &RoundState, command: &Command) -> Result<Plan> {
    each_line(command, |item, units| {
        Ok(Step { safety_stock: Some(units), ..Step::new(state.find(command, item)?, 0, 0) })
    })
}

fn each_line(
    command: &Command,
    mut rule: impl FnMut(&ItemKey, i64) -> Result<Step>,
) -> Result<Plan> {
    let steps = command.quantities().map(|(item, quantity)| rule(item, quantity));
    steps.collect::<Result<Vec<_>>>().map(Plan::from)
}

pub fn difference(item: &ItemKey, new: i64, old: i64) -> Result<i64> {
    new.checked_sub(old).ok_or_else(|| overflow(item))
}
