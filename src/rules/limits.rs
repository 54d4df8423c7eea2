//! Buyers' limits. A limit's row counts the units that are held, and those sold and not returned.

use std::collections::BTreeMap;

use super::item::UNLIMITED;
use super::plan::{Plan, Step};
use super::state::RoundState;
use super::{Command, ItemState, Limit, Terms};
use crate::{Error, ItemKey, Result};

impl ItemState {
    /// The count of the limit whose row this is.
    pub fn limit_count(&self) -> i64 {
        self.free().saturating_neg()
    }
}

/// What a request may have under its limit.
#[derive(Clone, Copy)]
pub struct Allowance<'l> {
    limit: &'l Limit,
    left: i64,
}

impl<'l> Allowance<'l> {
    /// `own` is what the request's hold has of the count already.
    pub fn new(state: &RoundState, command: &Command, limit: &'l Limit, own: i64) -> Self {
        let slot = state.find_row(command, &limit.row);
        let count = slot.map_or(0, |slot| state.item(slot).limit_count());
        Self { limit, left: limit.most.saturating_sub(count).max(0).saturating_add(own) }
    }

    pub fn check(self, wanted: i64) -> Result<()> {
        let Self { limit: Limit { row, most }, left } = self;
        if wanted <= left {
            return Ok(());
        }
        let name = row.limit().unwrap_or_default().to_owned();
        Err(Error::LimitReached { name, most: *most, wanted, left })
    }
}

/// A limit needs no set-up, so its first order makes its row.
pub fn add_row(state: &mut RoundState, command: &Command, limit: &Limit) {
    let slot = state.find_or_add(command, &limit.row);
    state.changes.items[slot].state.backorder_limit = UNLIMITED;
}

/// The units of `lines` as they were asked: a kit is one.
pub fn units(lines: &[(ItemKey, i64)]) -> i64 {
    lines.iter().map(|(_, units)| *units).fold(0, i64::saturating_add)
}

/// The same for what is `left` of an order, by row. A kit counts until all its parts are back.
pub fn units_left(terms: &Terms, left: &BTreeMap<ItemKey, i64>) -> i64 {
    let mut by_sku = BTreeMap::<&str, i64>::new();
    for (item, units) in left.iter().filter(|(item, _)| terms.is_item(item)) {
        let sum = by_sku.entry(item.sku()).or_default();
        *sum = sum.saturating_add(*units);
    }
    let mut kits = 0_i64;
    for (kit, recipe) in &terms.recipes {
        let begun = |(part, each): &(ItemKey, i64)| {
            by_sku.get(part.sku()).map_or(0, |units| units / each + (units % each).signum())
        };
        let sold = left.get(&ItemKey::from(kit)).copied().unwrap_or(0);
        let count = sold.min(recipe.iter().map(begun).max().unwrap_or(0));
        for (part, each) in recipe.iter() {
            let parts = each.saturating_mul(count);
            by_sku.entry(part.sku()).and_modify(|units| *units = (*units - parts).max(0));
        }
        kits = kits.saturating_add(count);
    }
    by_sku.into_values().fold(kits, i64::saturating_add)
}

/// Sets the count to zero. It is marked as counted, so that older orders' returns leave it alone.
pub fn remove(state: &RoundState, command: &Command) -> Result<Plan> {
    let (row, _) = &command.intent.lines[0];
    let Ok(slot) = state.find_row(command, row) else { return Ok(Plan::default()) };
    match state.item(slot) {
        it if it.held() > 0 => Err(Error::ItemHeld { item: row.clone(), reserved: it.held() }),
        it => Ok(vec![Step { counted: true, ..Step::fact(slot, it.limit_count()) }].into()),
    }
}
