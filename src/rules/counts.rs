//! The verbs that bring the records into line with a count, or with an audit.

use super::plan::{Plan, Step, Stop};
use super::state::RoundState;
use super::stock::difference;
use super::{Command, ItemState, Recorded, Verb, kits};
use crate::model::Basis;
use crate::{Count, Error, ItemKey, Result, Revision, Subject};

/// By how many microseconds a count's time may be ahead of the database's clock.
const CLOCK_SKEW: i64 = 500_000;

pub fn stocktake(
    state: &mut RoundState,
    command: &Command,
    counts: &[Count],
    each: bool,
    writes_all: bool,
) -> Result<Plan, Stop> {
    let new =
        counts.iter().filter(|count| count.creates && state.find(command, &count.item).is_err());
    state.require(command, new.map(|count| count.item.unlocated()))?;
    let mut steps = Vec::new();
    for count in counts {
        match recount(state, command, count) {
            Ok(step) if agrees(&step) && !writes_all || is_dry_run(command) => {}
            Ok(step) => steps.push(step),
            Err(Stop::Refused(_)) if each => {}
            Err(stop) => return Err(stop),
        }
    }
    Ok(steps.into())
}

fn agrees(step: &Step) -> bool {
    step.stock == 0 && step.deleted.is_none()
}

fn is_dry_run(command: &Command) -> bool {
    command.intent.options.as_ref().is_some_and(|it| it.is_dry_run)
}

fn recount(state: &mut RoundState, command: &Command, count: &Count) -> Result<Step, Stop> {
    let Count { item, units, basis, creates } = count;
    let found = state.find(command, item);
    let read = match *basis {
        Basis::Exact(read) | Basis::AsOf(read) => read,
        Basis::Time(_) if found.is_err() && !creates => Revision { id: 0, version: 0, stock: 0 },
        Basis::Time(micros) => read_at(state, command, item, micros)?,
    };
    let takes_backorders = found.as_ref().is_ok_and(|slot| state.item(*slot).backorder_limit > 0);
    if *units < 0 && read.stock >= 0 && !takes_backorders {
        let problem = format!("the count of item {item} is {units}, and it takes no backorders");
        return Err(Error::invalid(problem).into());
    }
    let counted_micros = if let Basis::Time(micros) = *basis { micros } else { 0 };
    if found.is_err() && *creates {
        return Ok(Step {
            counted_micros,
            ..super::stock::creation(state, command, item, *units)?
        });
    }
    let slot = found?;
    let now = state.item(slot);
    let is_fresh = match basis {
        Basis::Exact(_) => read == now.revision(),
        _ => follows(now, read),
    };
    if !is_fresh {
        return Err(conflict(item, now).into());
    }
    // A shelf count would forgive what is owed. Only a negative figure is sure to be net of it.
    if read.stock < 0 && *units >= 0 {
        return Err(
            Error::Backordered { item: item.clone(), owed: read.stock.saturating_neg() }.into()
        );
    }
    let step = Step {
        counted: true,
        counted_micros,
        ..Step::fact(slot, difference(item, *units, read.stock)?)
    };
    Ok(state.after(&step).map(|_| step)?)
}

/// Whether only movements have led from `read` to `now`. A count since has corrected the same error.
fn follows(now: &ItemState, read: Revision) -> bool {
    read.id == now.id && (now.counted_version..=now.version).contains(&read.version)
}

/// What a read of `item` would have shown at a time, if no count that was taken later is in the way.
fn read_at(
    state: &RoundState,
    command: &Command,
    item: &ItemKey,
    micros: i64,
) -> Result<Revision, Stop> {
    if micros > state.now().timestamp_micros() + CLOCK_SKEW {
        return Err(
            Error::invalid(format!("the count of item {item} has a time in the future")).into()
        );
    }
    // Sales until that time would pass for earlier ones, and a repeat would undo them.
    if micros > state.now().timestamp_micros() {
        return Err(Stop::Unread(Vec::new()));
    }
    let row = state.look(command, item)?;
    if row.is_none_or(|row| row.deleted)
        && let Some(kit) = kits::first_kit(state, command, [item].into_iter())?
    {
        return Err(Error::AlreadyExists { subject: Subject::Item(kit) }.into());
    }
    let Some(row) = row.filter(|row| row.version > 0) else {
        return Ok(Revision { id: 0, version: 0, stock: 0 });
    };
    match state.facts.baselines.get(&(command.item(item), micros)) {
        Some(it) if it.is_superseded => Err(conflict(item, row).into()),
        Some(it) if it.is_pruned => Err(Error::HistoryPruned { item: item.clone() }.into()),
        Some(it) if follows(row, it.read) && (!row.deleted || row.version == it.read.version) => {
            Ok(it.read)
        }
        // It has been counted, created or deleted since its ledger was read.
        _ => Err(Stop::Unread(Vec::new())),
    }
}

/// Adds the counts that have no entry to what a bulk stocktake has `recorded`, and gives those that
/// are refused.
pub fn report(
    state: &mut RoundState,
    command: &Command,
    recorded: &mut Recorded,
    replayed: bool,
) -> Result<Vec<(ItemKey, Error)>, Stop> {
    let Verb::Stocktake { counts, invalid, .. } = &command.intent.verb else {
        return Ok(Vec::new());
    };
    let (mut refused, written) = (invalid.clone(), recorded.lines.len());
    for count @ Count { item, .. } in counts {
        if recorded.lines[..written].binary_search_by(|line| line.item.cmp(item)).is_ok() {
            continue;
        }
        // It agreed with its read, whatever has happened to the item since the key's first use.
        if let Basis::Exact(read) | Basis::AsOf(read) = count.basis
            && replayed
            && count.units == read.stock
            && let Ok(slot) = state.find_row(command, item)
            && state.item(slot).id == read.id
        {
            let first =
                ItemState { stock: read.stock, version: read.version, ..state.item(slot).clone() };
            recorded.lines.push(first.to_line(item.clone(), 0));
            continue;
        }
        match recount(state, command, count) {
            Ok(step) if agrees(&step) => {
                recorded.lines.push(state.item(step.slot).to_line(item.clone(), 0))
            }
            Ok(step) if is_dry_run(command) => {
                recorded.created.extend(step.deleted.map(|_| item.clone()));
                recorded.lines.push(state.after(&step)?.to_line(item.clone(), step.stock));
            }
            // It was not recorded when the key was first used, and a repeat changes nothing.
            Ok(step) => refused.push((item.clone(), conflict(item, state.item(step.slot)))),
            Err(Stop::Refused(error)) => refused.push((item.clone(), error)),
            Err(stop) => return Err(stop),
        }
    }
    recorded.lines.sort_by(|a, b| a.item.cmp(&b.item));
    recorded.created.sort();
    refused.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(refused)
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
                allocated: finding.allocations - finding.allocated,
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
