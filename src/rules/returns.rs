//! Sold units coming back.

use super::plan::{Plan, Step};
use super::state::RoundState;
use super::stock::each_line;
use super::{Command, TenantKey};
use crate::{EntryKind, Error, HoldState, ItemKey, Result, Shortage, Subject};

pub fn take_back(state: &RoundState, command: &Command) -> Result<Plan> {
    let order = TenantKey::new(&command.tenant, command.order_key());
    let sale = state.key_record(&order.tenant, &order.key).filter(|it| it.kind == EntryKind::Sale);
    match (state.hold(command), sale) {
        (Some(hold), _) => {
            let left = |item: &_| {
                hold.row(item).map_or(0, |row| row.confirmed) - state.returned(&order, item)
            };
            within_order(command, left).map_err(|excess| {
                let held = |item: &_| hold.row(item).map_or(0, |row| row.held);
                let fits_once_sold =
                    within_order(command, |item| left(item).saturating_add(held(item)));
                match (hold.state, fits_once_sold) {
                    (HoldState::Open | HoldState::Lapsed, Ok(())) => {
                        Error::NotSoldYet { order: order.key.to_string() }
                    }
                    _ => excess,
                }
            })?;
        }
        (None, Some(sale)) => within_order(command, |item| {
            let line = sale.lines.binary_search_by(|line| line.item.cmp(item));
            line.map_or(0, |index| -sale.lines[index].change) - state.returned(&order, item)
        })?,
        (None, None) => return Err(Error::NotFound { subject: Subject::Order(order.key.into()) }),
    }
    each_line(command, |item, returned| {
        let slot = state.find_row(command, item)?;
        let restocked = if state.item(slot).deleted { 0 } else { returned };
        Ok(Step { returned, ..Step::new(slot, restocked, 0) })
    })
}

/// Refuses unless each line is within what the command's order has `left` of that item.
pub fn within_order(command: &Command, left: impl Fn(&ItemKey) -> i64) -> Result<()> {
    let excess = command.quantities().filter_map(|(item, wanted)| {
        let available = left(item);
        (wanted > available).then(|| Shortage { item: item.clone(), wanted, available })
    });
    let shortages: Vec<_> = excess.collect();
    if shortages.is_empty() {
        return Ok(());
    }
    Err(Error::ExceedsOrder { order: command.order_key().to_string(), shortages })
}
