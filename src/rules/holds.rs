//! The life of a hold.
//!
//! Every change to a hold makes an entry for each item that it holds, so the items' version
//! guards protect the hold too. A lapse has two parts, which need not come together. Buyers
//! get the units with `RoundState::settle_lapses`, and the feed the name with `record_lapse`.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};

use super::command::quantity;
use super::limits::{self, Allowance};
use super::order::{self, Order};
use super::plan::{Plan, Step, Stop};
use super::state::RoundState;
use super::stock::{Demand, all_or_nothing};
use super::{Command, HoldNeed, HoldRecord, HoldRow, ItemState, KeyRecord, Verb};
use crate::HoldState::{Allocated, Lapsed};
use crate::{EntryKind, Error, Hold, HoldState, Receipt, Rest, Result, Subject};

pub fn reserve<'a>(
    state: &mut RoundState<'_, 'a>,
    command: &'a Command,
    duration: TimeDelta,
) -> Result<Plan, Stop> {
    if state.hold(command).is_some() {
        // The ledger has been pruned of the key, but the name is still taken.
        return Err(Error::KeyReused { key: command.key.to_string() }.into());
    }
    let (order, empty) = (order::choose(state, command, None)?, HoldRecord::empty(HoldState::Open));
    Ok(hold_exactly(state, command, empty, order, state.now() + duration)?)
}

pub fn resize<'a>(state: &mut RoundState<'_, 'a>, command: &'a Command) -> Result<Plan, Stop> {
    let hold = open(state, command, &[Allocated])?;
    let (order, expires_at) = (order::choose(state, command, Some(&hold))?, hold.expires_at());
    Ok(hold_exactly(state, command, hold, order, expires_at)?)
}

/// Makes `hold` hold the order's lines and nothing else.
fn hold_exactly(
    state: &RoundState,
    command: &Command,
    mut hold: HoldRecord,
    Order { lines, terms }: Order,
    expires_at: DateTime<Utc>,
) -> Result<Plan> {
    let mut sizes: BTreeMap<_, _> = hold.held().map(|row| (&row.item, 0)).collect();
    sizes.extend(order::quantities(&lines));
    let steps = all_or_nothing(sizes, |item, wanted| {
        let (slot, own) = (state.find_line(command, &terms, item)?, hold.units(item));
        let available = state.item(slot).available().saturating_add(own);
        Ok((Step::new(slot, 0, wanted - own), Demand { wanted, available }))
    })?;

    let added = lines.iter().filter(|(item, _)| hold.row(item).is_none());
    let added = added.map(|(item, _)| HoldRow {
        item: item.clone(),
        held: 0,
        confirmed: 0,
        expires_at,
        version: 0,
    });
    let added: Vec<_> = added.collect();
    hold.rows.extend(added);
    hold.rows.sort_by(|a, b| a.item.cmp(&b.item));
    for row in &mut hold.rows {
        (row.held, row.expires_at) = (quantity(&lines, &row.item), expires_at);
    }
    Ok(Plan::with_hold(steps, HoldRecord { terms, ..hold }))
}

pub fn confirm<'a>(
    state: &mut RoundState<'_, 'a>,
    command: &'a Command,
    late: bool,
) -> Result<Plan> {
    let hold = open(state, command, if late { &[Allocated, Lapsed] } else { &[Allocated] })?;
    check_limit(state, command, &hold)?;
    sell(state, command, hold, |row| row.held, Rest::Release, HoldState::Confirmed)
}

pub fn allocate<'a>(state: &mut RoundState<'_, 'a>, command: &'a Command) -> Result<Plan> {
    let mut hold = open(state, command, &[Lapsed])?;
    let steps = keep(state, command, &hold, ItemState::unallocated)?;
    (hold.state, hold.closed_by) = (Allocated, Some(command.key.clone()));
    Ok(Plan::with_hold(steps, hold))
}

/// Never shortens a hold, so a late repeat cannot undo a longer time.
pub fn renew<'a>(
    state: &mut RoundState<'_, 'a>,
    command: &'a Command,
    duration: TimeDelta,
    or_lapsed: bool,
) -> Result<Plan> {
    let mut hold = open(state, command, if or_lapsed { &[Lapsed] } else { &[] })?;
    let steps = keep(state, command, &hold, |_| i64::MAX)?;
    let expires_at = hold.expires_at().max(state.now() + duration);
    hold.rows.iter_mut().for_each(|row| row.expires_at = expires_at);
    Ok(Plan::with_hold(steps, HoldRecord { state: HoldState::Open, ..hold }))
}

/// The steps by which `hold` keeps its units, which must be within `cover`, or gets them back.
fn keep(
    state: &RoundState,
    command: &Command,
    hold: &HoldRecord,
    cover: fn(&ItemState) -> i64,
) -> Result<Vec<Step>> {
    check_limit(state, command, hold)?;
    all_or_nothing(hold.held().map(|row| (&row.item, row.held)), |item, wanted| {
        let slot = state.find_line(command, &hold.terms, item)?;
        let (reserved, available) = match hold.state {
            Lapsed => (wanted, state.item(slot).available()),
            _ => (0, cover(state.item(slot))),
        };
        Ok((Step::new(slot, 0, reserved), Demand { wanted, available }))
    })
}

/// A lapsed hold has left its limit's count, so it must fit in again.
fn check_limit(state: &RoundState, command: &Command, hold: &HoldRecord) -> Result<()> {
    let limit = hold.terms.limit.as_ref().filter(|_| hold.state == Lapsed);
    limit.map_or(Ok(()), |it| Allowance::new(state, command, it, 0).check(hold.units(&it.row)))
}

/// Refuses unless the hold's items, sold or not, are those that the command expects.
pub fn check_expected(state: &RoundState, command: &Command) -> Result<()> {
    let expected = command.intent.options.as_ref().and_then(|it| it.expected.as_ref());
    let hold = state.hold(command).filter(|hold| hold.state != HoldState::Released);
    let Some((expected, hold)) = expected.zip(hold) else { return Ok(()) };
    let units = |item: &_| hold.row(item).map_or(0, |row| row.held + row.confirmed);
    let is_same = order::follow(command, expected, &hold.terms, units).is_ok_and(|rows| {
        let mut items = hold.rows.iter().map(|row| &row.item).filter(|it| hold.terms.is_item(it));
        items.all(|item| *rows.get(item).unwrap_or(&0) == units(item))
    });
    if is_same {
        return Ok(());
    }
    let state = hold.state_at(now(state, command, hold));
    Err(Error::HoldDiffers { hold: Box::new(Hold { state, ..hold.to_hold(command.order_key()) }) })
}

/// Whether `error` refuses an order that has been paid for. The shop will refund it, so no repeat
/// of the payment's message may sell it.
pub fn ends_order(command: &Command, error: &Error) -> bool {
    matches!(command.intent.verb, Verb::Confirm { .. } | Verb::Allocate)
        && matches!(
            error,
            Error::InsufficientStock { .. }
                | Error::LimitReached { .. }
                | Error::NotFound { subject: Subject::Item(_) }
        )
}

pub fn confirm_part<'a>(
    state: &mut RoundState<'_, 'a>,
    command: &'a Command,
    rest: Rest,
) -> Result<Plan> {
    let hold = open(state, command, &[Allocated])?;
    let mut rows =
        order::follow(command, &command.intent.lines, &hold.terms, |item| hold.units(item))?;
    let mut items = hold.held().filter(|row| hold.terms.is_item(&row.item));
    // Kits whose parts are sold by name are sold with the last of the items.
    let sells_all = items.all(|row| rows.get(&row.item) == Some(&row.held));
    drop(items);
    if let Some(limit) = hold.terms.limit.as_ref().and_then(|it| hold.row(&it.row)) {
        let after = |row: &HoldRow| match hold.terms.is_kit(&row.item) {
            true => row.confirmed + row.held,
            false => row.confirmed + rows.get(&row.item).unwrap_or(&0),
        };
        let sold = hold.rows.iter().map(|row| (row.item.clone(), after(row))).collect();
        let units = limits::units_left(&hold.terms, &sold) - limit.confirmed;
        rows.insert(limit.item.clone(), units.max(0));
    }
    let sold = |row: &HoldRow| match sells_all {
        true => row.held,
        false => rows.get(&row.item).map_or(0, |units| row.held.min(*units)),
    };
    sell(state, command, hold, sold, rest, HoldState::Confirmed)
}

/// A lapsed hold is closed too, or a late payment could still sell it.
pub fn release<'a>(state: &mut RoundState<'_, 'a>, command: &'a Command) -> Result<Plan> {
    let hold = open(state, command, &[Allocated, Lapsed])?;
    sell(state, command, hold, |_| 0, Rest::Release, HoldState::Released)
}

/// Releases the hold at once, and leaves the command's key unused.
pub fn close<'a>(state: &mut RoundState<'_, 'a>, command: &'a Command) -> Result<()> {
    let mut plan = release(state, command)?;
    plan.hold.iter_mut().for_each(|hold| hold.closed_by = None);
    state.add_entries(command, EntryKind::Release, plan).map(drop)
}

/// Sells `sold` units of each row, and closes the hold as `closed` if nothing stays held.
fn sell(
    state: &RoundState,
    command: &Command,
    mut hold: HoldRecord,
    sold: impl Fn(&HoldRow) -> i64,
    rest: Rest,
    closed: HoldState,
) -> Result<Plan> {
    let given_up = |row: &HoldRow| if rest == Rest::Keep { sold(row) } else { row.held };
    let steps = all_or_nothing(hold.held().map(|row| (&row.item, row)), |item, row| {
        let wanted = sold(row);
        // The item of a lapsed hold may have been deleted, which stops only a sale.
        let slot = if wanted > 0 {
            state.find_line(command, &hold.terms, item)
        } else {
            state.find_row(command, item)
        }?;
        let (reserved, available) = match hold.state {
            // It has no claim left, and competes like any other buyer.
            Lapsed => (0, state.item(slot).available()),
            Allocated => (-given_up(row), state.item(slot).deliverable()),
            _ => (-given_up(row), state.item(slot).unallocated()),
        };
        Ok((Step::new(slot, -wanted, reserved), Demand { wanted, available }))
    })?;

    for row in &mut hold.rows {
        (row.confirmed, row.held) =
            (row.confirmed.saturating_add(sold(row)), row.held - given_up(row));
    }
    if hold.held().next().is_none() {
        (hold.state, hold.closed_by) = (closed, Some(command.key.clone()));
    }
    Ok(Plan::with_hold(steps, hold))
}

pub fn sweep(state: &mut RoundState, command: &Command) -> Result<Plan> {
    for (item, _) in command.quantities() {
        if let Ok(slot) = state.find_row(command, item) {
            state.settle_lapses(slot);
        }
    }
    Ok(Plan::default())
}

/// The receipt of the request that closed or allocated the hold, if `command` asks for the same again.
pub fn repeated_close(state: &RoundState, command: &Command) -> Option<KeyRecord> {
    let hold = state.hold(command).filter(|hold| hold.state != HoldState::Open)?;
    let key = hold.closed_by.as_ref().unwrap_or(&command.key);
    // The receipt has no lines if a refusal closed the hold, or if the ledger has been pruned.
    let first = state.key_record(&command.tenant, key).unwrap_or_else(|| KeyRecord {
        key: key.clone(),
        kind: command.intent.verb.kind(),
        fingerprint: Default::default(),
        attempt: None,
        recorded: Default::default(),
        terms: Default::default(),
    });
    let repeats = match command.intent.verb {
        Verb::Confirm { .. } => hold.state == HoldState::Confirmed,
        Verb::Allocate => matches!(hold.state, Allocated | HoldState::Confirmed),
        Verb::Release | Verb::Close => hold.state == HoldState::Released,
        Verb::ConfirmPart(Rest::Release) => first.fingerprint == command.fingerprint,
        _ => false,
    };
    repeats.then_some(first)
}

/// The command's hold as it is now.
pub fn report<'a>(state: &mut RoundState<'_, 'a>, command: &'a Command) -> Result<Option<Hold>> {
    let needs = command.needs();
    if needs.hold == HoldNeed::No || needs.returns {
        return Ok(None);
    }
    Ok(Some(find(state, command)?.to_hold(command.order_key())))
}

/// A repeated `reserve` fails if its units are gone.
pub fn refuse_repeat(command: &Command, receipt: &Receipt) -> Option<Error> {
    let state = receipt.hold.as_ref()?.state;
    let is_repeat = receipt.replayed && matches!(command.intent.verb, Verb::Reserve(_));
    let is_gone = matches!(state, Lapsed | HoldState::Released);
    (is_repeat && is_gone).then(|| closed(command, state))
}

/// The command's hold. Whoever is told of a lapse must be able to rely on it, so that is recorded.
fn find<'s, 'a>(state: &'s mut RoundState<'_, 'a>, command: &'a Command) -> Result<&'s HoldRecord> {
    let hold = state.hold(command);
    if hold.is_some_and(|hold| hold.state_at(now(state, command, hold)) == Lapsed) {
        state.record_lapse(command);
    }
    let missing = || Error::NotFound { subject: Subject::Hold(command.order_key().to_string()) };
    state.hold(command).ok_or_else(missing)
}

/// A copy of the command's hold, if it is open or in one of the `other` states.
fn open<'a>(
    state: &mut RoundState<'_, 'a>,
    command: &'a Command,
    other: &[HoldState],
) -> Result<HoldRecord> {
    let found = find(state, command)?.state;
    let is_allowed = found == HoldState::Open || other.contains(&found);
    state.hold_to_change(command).filter(|_| is_allowed).ok_or_else(|| closed(command, found))
}

fn closed(command: &Command, state: HoldState) -> Error {
    Error::HoldClosed { hold: command.order_key().to_string(), state }
}

/// The time by which `hold` is judged: the latest at which one of the items was read.
fn now(state: &RoundState, command: &Command, hold: &HoldRecord) -> DateTime<Utc> {
    let items = hold.held().map(|row| &row.item).chain(command.quantities().map(|(item, _)| item));
    let slots = items.filter_map(|item| state.find_row(command, item).ok());
    slots.map(|slot| state.item(slot).read_at).max().unwrap_or_default()
}
