//! Carries out plans and lapses: changes the rows of a round's state, and adds their entries.

use std::ops::Range;

use super::plan::{Plan, Step};
use super::state::{RoundState, overflow};
use super::{Command, ItemChange, ItemState, NewEntry, Recorded, Terms, kits};
use crate::{DatabaseError, EntryKind, Error, HoldState, Result};

impl<'a> RoundState<'_, 'a> {
    /// Takes the item's expired holds out of `reserved`, however many, with one entry.
    pub fn settle_lapses(&mut self, slot: usize) {
        let ItemChange { name, state: item, .. } = &mut self.changes.items[slot];
        if item.lapsed == 0 {
            return;
        }
        let units = item.reserved - item.held();
        (item.lapsed, item.lapsed_through) = (0, item.read_at);
        let kind = if item.recipe.is_some() { EntryKind::Kit } else { EntryKind::Lapse };
        let kind = Terms::default().entry_kind(&name.item, kind);
        self.changes.add_lapse(slot, kind, units, None, 0);
    }

    /// Names the command's hold, which has lapsed, in an entry for each of its items. That happens
    /// once, and frees the units that have not been settled with others already.
    pub fn record_lapse(&mut self, command: &'a Command) {
        let open = self.hold_to_change(command).filter(|it| it.state == HoldState::Open);
        let Some((order, mut hold)) = command.needs().order().zip(open) else { return };
        hold.state = HoldState::Lapsed;
        for (line, row) in hold.rows.iter_mut().filter(|row| row.held > 0).enumerate() {
            let slot = self.slots[&order.item(&row.item)];
            let item = &mut self.changes.items[slot].state;
            let is_settled = row.expires_at <= item.lapsed_through;
            let units = if is_settled { 0 } else { row.held.min(item.reserved) };
            if row.expires_at <= item.read_at {
                item.lapsed = (item.lapsed - units).max(0);
            }
            let kind = hold.terms.entry_kind(&row.item, EntryKind::Lapse);
            row.version = self.changes.add_lapse(
                slot,
                kind,
                units,
                Some((command.order_key(), row.version)),
                line,
            );
        }
        self.changed_holds.insert(order, hold);
        self.cursors.clear();
    }

    /// Carries out `plan` under the command's key, and gives the lines for the receipt.
    pub fn carry_out(&mut self, command: &'a Command, plan: Plan) -> Result<Recorded> {
        let entries = self.add_entries(command, command.intent.verb.kind(), plan)?;
        for entry in &mut self.changes.entries[entries.clone()] {
            entry.key = Some((&command.key, &command.fingerprint));
        }
        if !entries.is_empty() {
            let key = (command.tenant.as_str(), command.key.as_str());
            self.used_keys.insert(key, (command, entries.clone()));
        }
        Ok(self.recorded(entries))
    }

    /// Does all of `plan` or nothing. The entries have no key.
    pub fn add_entries(
        &mut self,
        command: &'a Command,
        kind: EntryKind,
        mut plan: Plan,
    ) -> Result<Range<usize>> {
        if let Some(hold) = &plan.hold {
            for step in &mut plan.steps {
                let item = &self.changes.items[step.slot].name.item;
                step.allocated +=
                    hold.allocated(item) - self.hold(command).map_or(0, |it| it.allocated(item));
            }
        }
        plan.steps.iter().try_for_each(|step| self.after(step).map(drop))?;
        plan.steps.iter().for_each(|step| self.settle_lapses(step.slot));
        let (first, order) = (self.changes.entries.len(), command.needs().order());
        for (line, step) in plan.steps.iter().enumerate() {
            let after = self.after(step)?;
            let ItemChange { name, state, .. } = &mut self.changes.items[step.slot];
            let before = std::mem::replace(state, after.clone());
            if !name.item.is_limit()
                && (after.available() > before.available() || step.recipe.is_some())
            {
                self.cursors.clear();
            }
            let row = plan.hold.as_mut().and_then(|hold| hold.row_mut(&name.item));
            let previous_version =
                row.map_or(0, |row| std::mem::replace(&mut row.version, after.version));
            // A count may create its item.
            let kind = if step.deleted == Some(false) { EntryKind::Create } else { kind };
            if let Some(order) = order.as_ref().filter(|_| step.returned > 0) {
                *self.returned.entry((order.clone(), name.item.clone())).or_default() +=
                    step.returned;
                self.changes.returns.push((first + line, step.returned));
            }
            self.changes.entries.push(NewEntry {
                slot: step.slot,
                kind: plan.terms.entry_kind(&name.item, kind),
                key: None,
                line,
                order: command.intent.order.as_deref(),
                previous_version,
                counted_micros: step.counted_micros,
                reason: command.reason.as_deref(),
                actor: command.actor.as_deref(),
                stock_change: step.stock + step.unrecorded,
                reserved_change: after.reserved - before.reserved,
                limit_change: (after.backorder_limit - after.safety_stock)
                    .saturating_sub(before.backorder_limit - before.safety_stock),
                after,
                terms: None,
                kits: Vec::new(),
            });
        }
        if !plan.terms.recipes.is_empty() {
            kits::annotate(&mut self.changes.entries[first..], &self.changes.items, &plan.terms);
        }
        match (order, plan.hold) {
            (Some(order), Some(hold)) => drop(self.changed_holds.insert(order, hold)),
            (None, _) if !plan.terms.is_empty() => {
                self.changes.entries[first].terms = Some(Box::new(plan.terms));
            }
            _ => {}
        }
        Ok(first..self.changes.entries.len())
    }

    /// The item after `step`. Fails if a counter would overflow, or if a rule has promised units
    /// that are not there: the table's constraint would not notice, as it allows for the shortfall.
    pub fn after(&self, step: &Step) -> Result<ItemState> {
        let ItemChange { name, state: before, .. } = &self.changes.items[step.slot];
        let checked = || {
            let stock = before.stock.checked_add(step.stock)?;
            // Only a corrupted `reserved` could go below zero, and the audit reports that.
            let reserved = before.held().checked_add(step.reserved)?.max(0);
            // The table's constraint computes these, and a lapse may need a version of its own.
            stock.checked_sub(reserved)?.checked_neg()?;
            before.version.checked_add(1 + before.lapsed.signum())?;
            let version = before.version + 1;
            Some(ItemState {
                version,
                stock,
                reserved,
                lapsed: 0,
                backorder_limit: step.backorder_limit.unwrap_or(before.backorder_limit),
                allocated: before.allocated.checked_add(step.allocated)?.max(0),
                safety_stock: step.safety_stock.unwrap_or(before.safety_stock),
                deleted: step.deleted.unwrap_or(before.deleted),
                counted_version: if step.counted { version } else { before.counted_version },
                recipe: step.recipe.as_ref().unwrap_or(&before.recipe).clone(),
                ..*before
            })
        };
        let after = checked().ok_or_else(|| overflow(&name.item))?;
        if after.shortfall() > before.shortfall() && !step.states_fact {
            let cause =
                DatabaseError::new(format!("a bug in Stockroom would oversell item {}", name.item));
            return Err(Error::Database { key: None, cause });
        }
        Ok(after)
    }
}
