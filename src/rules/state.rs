//! The running state of a round. Rules read it and hand back a plan; only this file changes it.

use std::ops::Range;

use chrono::{DateTime, Utc};
use foldhash::{HashMap, HashMapExt, HashSet};
use smol_str::SmolStr;

use super::plan::{Plan, Step};
use super::{
    Changes, Command, Facts, HoldRecord, ItemChange, ItemState, KeyRecord, NewEntry, TenantItem,
    TenantKey,
};
use crate::{DatabaseError, EntryKind, Error, Finding, HoldState, ItemKey, Line, Result, Subject};

pub struct RoundState<'a> {
    facts: Facts,
    changes: Changes<'a>,
    slots: HashMap<TenantItem, usize>,
    /// The keys used in this round, by tenant and key, with their entries.
    used_keys: HashMap<(&'a str, &'a str), (&'a Command, Range<usize>)>,
    changed_holds: HashSet<TenantKey>,
    /// The orders that wait for a locked item, by tenant and key.
    blocked: HashMap<(&'a str, &'a str), TenantItem>,
}

impl<'a> RoundState<'a> {
    pub fn new(mut facts: Facts, commands: usize) -> Self {
        let mut slots = HashMap::with_capacity(facts.items.len());
        let mut items = Vec::with_capacity(facts.items.len());
        for (name, seen) in facts.items.drain() {
            slots.insert(name.clone(), items.len());
            let state = ItemState { lapsed_through: seen.lapsed_through.min(seen.read_at), ..seen };
            items.push(ItemChange { name, seen: Some(seen), state });
        }
        // If the clock has been set back, what had lapsed by then stays lapsed.
        if items.iter().any(|item| item.rewound_from().is_some()) {
            for (order, hold) in &mut facts.holds {
                for row in &mut hold.rows {
                    if let Some(item) = slots.get(&order.item(&row.item)).map(|slot| &items[*slot])
                        && item.rewound_from().is_some_and(|time| row.expires_at <= time)
                    {
                        row.expires_at = row.expires_at.min(item.state.lapsed_through);
                    }
                }
            }
        }
        let (entries, checkpoints) =
            (Vec::with_capacity(commands), std::mem::take(&mut facts.checkpoints));
        Self {
            changes: Changes { items, entries, checkpoints, ..Changes::default() },
            facts,
            slots,
            used_keys: HashMap::with_capacity(commands),
            changed_holds: HashSet::default(),
            blocked: HashMap::new(),
        }
    }

    pub fn now(&self) -> DateTime<Utc> {
        self.facts.now
    }

    /// The locked item that `command` must wait for: one of its own, or one that an earlier step of
    /// its order waits for.
    pub fn locked_item(&mut self, command: &'a Command) -> Option<TenantItem> {
        if self.facts.locked.is_empty() {
            return None;
        }
        let order = (command.tenant.as_str(), command.order_key().as_str());
        let held = self.hold(command).into_iter().flat_map(|hold| &hold.rows);
        let mut needed = command.needs().items().chain(held.map(|row| command.item(&row.item)));
        let own = needed.find(|item| self.facts.locked.contains(item));
        drop(needed);
        let item = own.or_else(|| self.blocked.get(&order).cloned())?;
        self.blocked.insert(order, item.clone());
        Some(item)
    }

    pub fn awaits_audit(&self, command: &Command) -> bool {
        let is_pending = |item| matches!(self.facts.findings.get(&item), Some(None));
        command.needs().audit && command.needs().items().any(is_pending)
    }

    /// The slot of an item that has a row, deleted or not.
    pub fn find_row(&self, command: &Command, item: &ItemKey) -> Result<usize> {
        self.slots.get(&command.item(item)).copied().ok_or_else(|| not_found(item))
    }

    /// The slot of an item that exists.
    pub fn find(&self, command: &Command, item: &ItemKey) -> Result<usize> {
        let slot = self.find_row(command, item)?;
        if self.item(slot).deleted { Err(not_found(item)) } else { Ok(slot) }
    }

    /// The slot of an item to create. One that never existed starts as a tombstone at version 0.
    pub fn find_or_add(&mut self, command: &Command, item: &ItemKey) -> usize {
        *self.slots.entry(command.item(item)).or_insert_with(|| {
            let state =
                ItemState { deleted: true, read_at: self.facts.now, ..ItemState::default() };
            self.changes.items.push(ItemChange { name: command.item(item), seen: None, state });
            self.changes.items.len() - 1
        })
    }

    pub fn item(&self, slot: usize) -> &ItemState {
        &self.changes.items[slot].state
    }

    /// The item before this round changed it.
    pub fn seen(&self, slot: usize) -> ItemState {
        self.changes.items[slot].seen.unwrap_or_default()
    }

    pub fn hold(&self, command: &Command) -> Option<&HoldRecord> {
        self.facts.holds.get(&command.needs().order()?)
    }

    /// What `key` was first used for, in this round or an earlier one.
    pub fn key_record(&self, tenant: &SmolStr, key: &SmolStr) -> Option<KeyRecord> {
        if let Some((first, entries)) = self.used_keys.get(&(tenant.as_str(), key.as_str())) {
            return Some(KeyRecord {
                key: key.clone(),
                kind: first.intent.verb.kind(),
                fingerprint: first.fingerprint,
                attempt: None,
                lines: self.lines(entries.clone()),
            });
        }
        if self.facts.keys.is_empty() {
            return None;
        }
        self.facts.keys.get(&TenantKey::new(tenant, key)).cloned()
    }

    pub fn returned(&self, order: &TenantKey, item: &ItemKey) -> i64 {
        self.facts.returned.get(&(order.clone(), item.clone())).copied().unwrap_or(0)
    }

    /// Hands out an item's finding once, so that two repairs do not both apply it.
    pub fn take_finding(&mut self, item: &TenantItem) -> Option<Finding> {
        self.facts.findings.remove(item).flatten()
    }

    /// Takes the item's expired holds out of `reserved`, however many, with one entry.
    pub fn settle_lapses(&mut self, slot: usize) {
        let item = &mut self.changes.items[slot].state;
        if item.lapsed == 0 {
            return;
        }
        let units = item.reserved - item.held();
        (item.lapsed, item.lapsed_through) = (0, item.read_at);
        self.changes.add_lapse(slot, units, None, 0);
    }

    /// Names the command's hold, which has lapsed, in an entry for each of its items. That happens
    /// once, and frees the units that have not been settled with others already.
    pub fn record_lapse(&mut self, command: &'a Command) {
        let Some(order) = command.needs().order() else { return };
        let Some(hold) = self.facts.holds.get_mut(&order).filter(|it| it.state == HoldState::Open)
        else {
            return;
        };
        hold.state = HoldState::Lapsed;
        for (line, row) in hold.rows.iter_mut().filter(|row| row.held > 0).enumerate() {
            let slot = self.slots[&order.item(&row.item)];
            let item = &mut self.changes.items[slot].state;
            let is_settled = row.expires_at <= item.lapsed_through;
            let units = if is_settled { 0 } else { row.held.min(item.reserved) };
            if row.expires_at <= item.read_at {
                item.lapsed = (item.lapsed - units).max(0);
            }
            row.version = self.changes.add_lapse(slot, units, Some(command.order_key()), line);
        }
        self.changed_holds.insert(order);
    }

    /// Carries out `plan` under the command's key, and gives the lines for the receipt.
    pub fn carry_out(&mut self, command: &'a Command, plan: Plan) -> Result<Vec<Line>> {
        let entries = self.add_entries(command, command.intent.verb.kind(), plan)?;
        for entry in &mut self.changes.entries[entries.clone()] {
            entry.key = Some((&command.key, &command.fingerprint));
        }
        if !entries.is_empty() {
            let key = (command.tenant.as_str(), command.key.as_str());
            self.used_keys.insert(key, (command, entries.clone()));
        }
        Ok(self.lines(entries))
    }

    /// Does all of `plan` or nothing. The entries have no key.
    pub fn add_entries(
        &mut self,
        command: &'a Command,
        kind: EntryKind,
        mut plan: Plan,
    ) -> Result<Range<usize>> {
        plan.steps.iter().try_for_each(|step| self.after(step).map(drop))?;
        plan.steps.iter().for_each(|step| self.settle_lapses(step.slot));
        let (first, order) = (self.changes.entries.len(), command.needs().order());
        for (line, step) in plan.steps.iter().enumerate() {
            let after = self.after(step)?;
            let item = &mut self.changes.items[step.slot];
            let before = std::mem::replace(&mut item.state, after);
            if let Some(row) = plan.hold.as_mut().and_then(|hold| hold.row_mut(&item.name.item)) {
                row.version = after.version;
            }
            if let Some(order) = order.as_ref().filter(|_| step.returned > 0) {
                *self.facts.returned.entry((order.clone(), item.name.item.clone())).or_default() +=
                    step.returned;
                self.changes.returns.push((first + line, step.returned));
            }
            self.changes.entries.push(NewEntry {
                slot: step.slot,
                kind,
                key: None,
                line,
                order: command.intent.order.as_deref(),
                reason: command.reason.as_deref(),
                actor: command.actor.as_deref(),
                stock_change: step.stock + step.unrecorded,
                reserved_change: after.reserved - before.reserved,
                limit_change: after.backorder_limit - before.backorder_limit,
                after,
            });
        }
        if let Some((order, hold)) = order.zip(plan.hold) {
            self.changed_holds.insert(order.clone());
            self.facts.holds.insert(order, hold);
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
                deleted: step.deleted.unwrap_or(before.deleted),
                counted_version: if step.counted { version } else { before.counted_version },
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

    fn lines(&self, entries: Range<usize>) -> Vec<Line> {
        let line = |entry: &NewEntry| {
            let item = self.changes.items[entry.slot].name.item.clone();
            entry.after.to_line(item, entry.stock_change)
        };
        self.changes.entries[entries].iter().map(line).collect()
    }

    pub fn into_changes(mut self) -> Changes<'a> {
        let holds = self.changed_holds.into_iter().filter_map(|order| {
            let hold = self.facts.holds.remove(&order)?;
            let slots = hold.rows.iter().map(|row| self.slots[&order.item(&row.item)]).collect();
            Some((order, hold, slots))
        });
        Changes { holds: holds.collect(), ..self.changes }
    }
}

pub fn overflow(item: &ItemKey) -> Error {
    Error::invalid(format!("the counters of item {item} would overflow"))
}

fn not_found(item: &ItemKey) -> Error {
    Error::NotFound { subject: Subject::Item(item.clone()) }
}
