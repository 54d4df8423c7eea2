//! The verbs that bring the records into line with a count, or with an audit.

use super::plan::{Plan, Step};
use super::state::RoundState;
use super::stock::difference;
use super::{Command, ItemState, Verb};
use crate::{Count, Error, ItemKey, Line, Result, Subject};

pub fn stocktake(
    state: &RoundState,
    command: &Command,
    counts: &[Count],
    each: bool,
) -> Result<Plan> {
    let steps = counts.iter().map(|count| recount(state, command, count));
    let steps: Result<Vec<_>> = steps.filter(|step| !each || step.is_ok()).collect();
    steps.map(Plan::from)
}

fn recount(state: &RoundState, command: &Command, count: &Count) -> Result<Step> {
    let Count { item, units, read, keeps_movements } = count;
    let found = state.find(command, item);
    let takes_backorders = found.as_ref().is_ok_and(|slot| state.item(*slot).backorder_limit > 0);
    if *units < 0 && read.stock >= 0 && !takes_backorders {
        let problem = format!("the count of item {item} is {units}, and it takes no backorders");
        return Err(Error::invalid(problem));
    }
    let slot = found?;
    let now = state.item(slot);
    let is_fresh = match keeps_movements {
        // A later count has corrected the same error already.
        true => read.id == now.id && (now.counted_version..=now.version).contains(&read.version),
        false => *read == now.revision(),
    };
    if !is_fresh {
        return Err(conflict(item, now));
    }
    // A shelf count would forgive what is owed. Only a negative figure is sure to be net of it.
    if read.stock < 0 && *units >= 0 {
        return Err(Error::Backordered { item: item.clone(), owed: read.stock.saturating_neg() });
    }
    let step = Step { counted: true, ..Step::fact(slot, difference(item, *units, read.stock)?) };
    state.after(&step).map(|_| step)
}

/// The counts of a bulk stocktake that are not among its `recorded` lines, each with the reason.
pub fn refused(state: &RoundState, command: &Command, recorded: &[Line]) -> Vec<(ItemKey, Error)> {
    let Verb::Stocktake { counts, invalid, .. } = &command.intent.verb else {
        return Vec::new();
    };
    let is_missing =
        |count: &&Count| recorded.binary_search_by(|line| line.item.cmp(&count.item)).is_err();
    let reason = |count: &Count| match recount(state, command, count) {
        // It was refused when the key was first used, and a repeat changes nothing.
        Ok(step) => conflict(&count.item, state.item(step.slot)),
        Err(error) => error,
    };
    let missing = counts.iter().filter(is_missing).map(|count| (count.item.clone(), reason(count)));
    let mut refused: Vec<_> = missing.chain(invalid.iter().cloned()).collect();
    refused.sort_by(|a, b| a.0.cmp(&b.0));
    refused
}

/// Believes the row about the stock, and the holds about what is reserved.
pub fn repair(state: &mut RoundState, command: &Command) -> Result<Plan> {
    let slots = command.quantities().map(|(item, _)| Ok((item, state.find_row(command, item)?)));
    let mut steps = Vec::new();
    for (item, slot) in slots.collect::<Result<Vec<_>>>()? {
        let finding = state.take_finding(&command.item(item));
        if let Some(finding) = finding.filter(|finding| !finding.is_clean()) {
            // Settling lapses stops `reserved` at zero, which already mends part of a deficit.
            let seen = state.seen(slot);
            let mended = (seen.lapsed - seen.reserved).max(0);
            steps.push(Step {
                reserved: finding.held - finding.reserved - mended,
                unrecorded: difference(item, finding.stock, finding.ledger_stock)?,
                ..Step::fact(slot, 0)
            });
        }
    }
    Ok(steps.into())
}

fn conflict(item: &ItemKey, state: &ItemState) -> Error {
    Error::conflict(Subject::Item(item.clone()), state.to_item(item.clone()))
}
