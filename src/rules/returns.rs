//! Sold units coming back.

use super::command::quantity;
use super::order::follow;
use super::plan::{Plan, Step, Stop};
use super::state::RoundState;
use super::supply::{Units, add};
use super::{Command, Lines, TenantKey, Terms, limits};
use crate::{EntryKind, Error, HoldState, ItemKey, Result, Subject};

/// What a sale or a hold has sold.
struct Sold {
    /// The units that have not come back.
    left: Units,
    terms: Terms,
    /// The version that it gave to its limit's row.
    limit_version: i64,
}

pub fn take_back(state: &mut RoundState, command: &Command) -> Result<Plan, Stop> {
    let Sold { mut left, terms, limit_version } = sold(state, command)?;
    if !terms.is_empty() {
        // What has come back of a locked row is not known.
        left.keys().try_for_each(|row| state.look(command, row).map(drop))?;
    }
    let left_of = |item: &ItemKey| left.get(item).copied().unwrap_or(0);
    let mut rows = follow(command, &command.intent.lines, &terms, left_of).map_err(|excess| {
        let is_pending = |state| !matches!(state, HoldState::Confirmed | HoldState::Released);
        let fits_once_sold =
            state.hold(command).filter(|it| is_pending(it.state)).is_some_and(|hold| {
                follow(command, &command.intent.lines, &terms, |item| {
                    left_of(item).saturating_add(hold.units(item))
                })
                .is_ok()
            });
        let order = command.order_key().to_string();
        if fits_once_sold { Error::NotSoldYet { order } } else { excess }
    })?;
    if let Some(limit) = &terms.limit
        && let Some(row) = state.look(command, &limit.row)?
        && row.counted_version < limit_version
    {
        rows.iter().for_each(|(item, units)| *left.entry(item.clone()).or_default() -= units);
        let most = left.get(&limit.row).map_or(0, |sold| -row.stock.max(-sold));
        // A kit that is still held in part goes on counting.
        for row in state.hold(command).into_iter().flat_map(|hold| hold.held()) {
            *left.entry(row.item.clone()).or_default() += row.held;
        }
        let freed =
            most.min(left.get(&limit.row).unwrap_or(&0) - limits::units_left(&terms, &left));
        rows.extend((freed > 0).then(|| (limit.row.clone(), freed)));
    }

    // A row that gets nothing back still records the return, so its version guards the order.
    let (returned, mut arriving) = (Lines::from_iter(rows), Units::new());
    let destination = command.intent.options.as_ref().and_then(|it| it.destination.as_ref());
    for (row, units) in &returned {
        let target =
            destination.filter(|_| terms.is_item(row)).map(|it| ItemKey::at(row.sku(), it));
        add(&mut arriving, row.clone(), 0)?;
        add(&mut arriving, target.unwrap_or_else(|| row.clone()), *units)?;
    }
    let arriving = Lines::from_iter(arriving);
    state.claim(command, &arriving)?;
    let step = |(row, units): &(ItemKey, i64)| {
        let returned = quantity(&returned, row);
        let restocked = match state.find_line(command, &terms, row) {
            Ok(_) => *units,
            Err(missing) if *units > returned => return Err(missing),
            Err(_) => 0,
        };
        Ok(Step { returned, ..Step::new(state.find_row(command, row)?, restocked, 0) })
    };
    let steps = arriving.iter().map(step).collect::<Result<_>>()?;
    Ok(Plan { steps, terms, hold: None })
}

fn sold(state: &RoundState, command: &Command) -> Result<Sold> {
    let order = TenantKey::new(&command.tenant, command.order_key());
    let sale = state.key_record(&order.tenant, &order.key).filter(|it| it.kind == EntryKind::Sale);
    let mut sold = match (state.hold(command), sale) {
        (Some(hold), _) => Sold {
            left: hold.rows.iter().map(|row| (row.item.clone(), row.confirmed)).collect(),
            terms: hold.terms.clone(),
            limit_version: hold
                .rows
                .iter()
                .find(|it| it.item.is_limit())
                .map_or(0, |it| it.version),
        },
        (None, Some(sale)) => Sold {
            left: sale.recorded.changes().map(|(item, change)| (item, -change)).collect(),
            terms: sale.terms,
            limit_version: sale.recorded.limit.map_or(0, |line| line.version),
        },
        (None, None) => return Err(Error::NotFound { subject: Subject::Order(order.key.into()) }),
    };
    sold.left.iter_mut().for_each(|(item, units)| *units -= state.returned(&order, item));
    Ok(sold)
}
