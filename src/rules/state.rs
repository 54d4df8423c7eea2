//! The running state of a round. Rules read it and hand back a plan, which `record.rs` carries out.

use std::ops::Range;

use chrono::{DateTime, Utc};
use foldhash::{HashMap, HashMapExt, HashSet};
use smol_str::SmolStr;

use super::choice::Cursor;
use super::fingerprint::Fingerprint;
use super::plan::Stop;
use super::{
    Changes, Command, Facts, HoldChange, HoldRecord, ItemChange, ItemState, KeyRecord, Missing,
    Recorded, TenantItem, TenantKey, Terms,
};
use crate::{Error, Finding, ItemKey, Result, Subject};

pub struct RoundState<'f, 'a> {
    pub(super) facts: &'f Facts,
    pub(super) changes: Changes<'a>,
    pub(super) missing: Missing,
    pub(super) slots: HashMap<TenantItem, usize>,
    /// The keys used in this round, by tenant and key, with their entries.
    pub(super) used_keys: HashMap<(&'a str, &'a str), (&'a Command, Range<usize>)>,
    pub(super) changed_holds: HashMap<TenantKey, HoldRecord>,
    /// The units returned in this round, by order and item.
    pub(super) returned: HashMap<(TenantKey, ItemKey), i64>,
    /// How far each list of candidates is known not to fit, by tenant and digest.
    pub(super) cursors: HashMap<(&'a str, Fingerprint), Cursor>,
    /// How many commands the round has.
    pub(super) commands: usize,
    repaired: HashSet<TenantItem>,
}

impl<'f, 'a> RoundState<'f, 'a> {
    pub fn new(facts: &'f Facts, commands: usize) -> Self {
        let changes = Changes {
            items: Vec::with_capacity(facts.items.len()),
            entries: Vec::with_capacity(commands),
            checkpoints: facts.checkpoints.clone(),
            ..Changes::default()
        };
        let mut state = Self {
            facts,
            changes,
            missing: Missing::default(),
            slots: HashMap::with_capacity(facts.items.len()),
            used_keys: HashMap::with_capacity(commands),
            changed_holds: HashMap::new(),
            returned: HashMap::new(),
            cursors: HashMap::new(),
            commands,
            repaired: HashSet::default(),
        };
        for (name, seen) in &facts.items {
            state.add_slot(name.clone(), Some(seen));
        }
        state
    }

    /// A row that never existed starts as a tombstone at version 0.
    fn add_slot(&mut self, name: TenantItem, seen: Option<&ItemState>) -> usize {
        let state = match seen {
            // The clock may have been set back.
            Some(seen) => {
                ItemState { lapsed_through: seen.lapsed_through.min(seen.read_at), ..seen.clone() }
            }
            None => ItemState { deleted: true, read_at: self.facts.now, ..ItemState::default() },
        };
        self.slots.insert(name.clone(), self.changes.items.len());
        self.changes.items.push(ItemChange { name, seen: seen.cloned(), state });
        self.changes.items.len() - 1
    }

    pub fn now(&self) -> DateTime<Utc> {
        self.facts.now
    }

    /// The first row that `command` is sure to need, and somebody else has locked.
    pub fn locked_item(&self, command: &Command) -> Option<TenantItem> {
        if self.facts.locked.is_empty() {
            return None;
        }
        let held = self.hold(command).into_iter().flat_map(|hold| &hold.rows);
        let mut needed = command.needs().items().chain(held.map(|row| command.item(&row.item)));
        needed.find(|item| self.facts.locked.contains(item))
    }

    pub fn awaits_audit(&self, command: &Command) -> bool {
        let is_pending = |item| matches!(self.facts.findings.get(&item), Some(None));
        command.needs().audit && command.needs().items().any(is_pending)
    }

    /// Any row, deleted or not, whether or not the command has named it.
    pub fn look(&self, command: &Command, item: &ItemKey) -> Result<Option<&ItemState>, Stop> {
        let name = command.item(item);
        match self.slots.get(&name) {
            Some(slot) => Ok(Some(self.item(*slot))),
            None if self.facts.locked.contains(&name) => Err(Stop::Locked(name)),
            None => match self.facts.previews.get(&name) {
                Some(row) => Ok(row.as_ref()),
                None => Err(Stop::Unread(vec![name])),
            },
        }
    }

    /// Fails unless all of `items` have been read, with those that have not.
    pub fn require(
        &self,
        command: &Command,
        items: impl IntoIterator<Item = ItemKey>,
    ) -> Result<(), Stop> {
        let unread = items.into_iter().flat_map(|item| match self.look(command, &item) {
            Err(Stop::Unread(names)) => names,
            _ => Vec::new(),
        });
        let unread: Vec<_> = unread.collect();
        if unread.is_empty() { Ok(()) } else { Err(Stop::Unread(unread)) }
    }

    /// Gives slots to the rows of `lines` that were only previewed, and asks for their locks.
    pub fn claim(&mut self, command: &Command, lines: &[(ItemKey, i64)]) -> Result<(), Stop> {
        self.require(command, lines.iter().map(|(item, _)| item.clone()))?;
        lines.iter().try_for_each(|(item, _)| self.look(command, item).map(drop))?;
        for name in lines.iter().map(|(item, _)| command.item(item)) {
            if !self.slots.contains_key(&name)
                && let Some(Some(seen)) = self.facts.previews.get(&name)
            {
                self.add_slot(name.clone(), Some(seen));
                match command.candidates() {
                    Some(_) => self.missing.chosen_if_free.push(name),
                    None => self.missing.chosen.push(name),
                }
            }
        }
        Ok(())
    }

    /// Whether `sku` is that of an item, at any location that has been read.
    pub fn has_item(&self, command: &Command, sku: &str) -> bool {
        let names = self.slots.keys().chain(self.facts.previews.keys());
        names.filter(|it| it.item.sku() == sku && it.tenant == command.tenant).any(|name| {
            let row = self.slots.get(name).map(|slot| self.item(*slot));
            row.or_else(|| self.facts.previews[name].as_ref()).is_some_and(|row| !row.deleted)
        })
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

    /// The slot of an order's line, if the row is still the item, kit or limit that it stands for.
    pub fn find_line(&self, command: &Command, terms: &Terms, item: &ItemKey) -> Result<usize> {
        if terms.is_item(item) {
            return self.find(command, item);
        }
        let slot = self.find_row(command, item)?;
        let exists = item.is_limit() || self.item(slot).recipe.is_some();
        if exists { Ok(slot) } else { Err(not_found(item)) }
    }

    /// The slot of a row that the command has named, and may have to create.
    pub fn find_or_add(&mut self, command: &Command, item: &ItemKey) -> usize {
        let name = command.item(item);
        self.slots.get(&name).copied().unwrap_or_else(|| self.add_slot(name, None))
    }

    pub fn item(&self, slot: usize) -> &ItemState {
        &self.changes.items[slot].state
    }

    /// The item before this round changed it.
    pub fn seen(&self, slot: usize) -> ItemState {
        self.changes.items[slot].seen.clone().unwrap_or_default()
    }

    pub fn hold(&self, command: &Command) -> Option<&HoldRecord> {
        let order = command.needs().order()?;
        self.changed_holds.get(&order).or_else(|| self.facts.holds.get(&order))
    }

    /// A copy of the command's hold. What it had sold before its limit was removed has left that count.
    pub fn hold_to_change(&self, command: &Command) -> Option<HoldRecord> {
        let mut hold = self.hold(command)?.clone();
        for row in hold.rows.iter_mut().take_while(|row| row.item.is_limit()) {
            let limit = self.find_row(command, &row.item).map(|slot| self.item(slot));
            if limit.is_ok_and(|limit| limit.counted_version > row.version) {
                row.confirmed = 0;
            }
        }
        Some(hold)
    }

    /// What `key` was first used for, in this round or an earlier one.
    pub fn key_record(&self, tenant: &SmolStr, key: &SmolStr) -> Option<KeyRecord> {
        if let Some((first, entries)) = self.used_keys.get(&(tenant.as_str(), key.as_str())) {
            return Some(KeyRecord {
                key: key.clone(),
                kind: first.intent.verb.kind(),
                fingerprint: first.fingerprint,
                attempt: None,
                recorded: self.recorded(entries.clone()),
                terms: self.changes.entries[entries.start]
                    .terms
                    .as_deref()
                    .cloned()
                    .unwrap_or_default(),
            });
        }
        if self.facts.keys.is_empty() {
            return None;
        }
        self.facts.keys.get(&TenantKey::new(tenant, key)).cloned()
    }

    pub fn returned(&self, order: &TenantKey, item: &ItemKey) -> i64 {
        let line = (order.clone(), item.clone());
        [&self.facts.returned, &self.returned].iter().filter_map(|sums| sums.get(&line)).sum()
    }

    /// Hands out an item's finding once, so that two repairs do not both apply it.
    pub fn take_finding(&mut self, item: &TenantItem) -> Option<Finding> {
        self.repaired.insert(item.clone()).then(|| self.facts.findings.get(item)?.clone())?
    }

    pub(super) fn recorded(&self, entries: Range<usize>) -> Recorded {
        let lines = Vec::with_capacity(entries.len());
        let mut recorded = Recorded { lines, ..Recorded::default() };
        for entry in &self.changes.entries[entries] {
            let item = self.changes.items[entry.slot].name.item.clone();
            let line = entry.after.to_line(item, entry.stock_change);
            recorded.push(entry.kind, line, entry.reserved_change);
        }
        recorded
    }

    pub fn finish(self) -> (Changes<'a>, Missing) {
        let holds = self.changed_holds.into_iter().map(|(order, hold)| {
            let slots = hold.rows.iter().map(|row| self.slots[&order.item(&row.item)]).collect();
            HoldChange { is_new: !self.facts.holds.contains_key(&order), order, hold, slots }
        });
        (Changes { holds: holds.collect(), ..self.changes }, self.missing)
    }
}

pub fn overflow(item: &ItemKey) -> Error {
    Error::invalid(format!("the counters of item {item} would overflow"))
}

pub fn not_found(item: &ItemKey) -> Error {
    Error::NotFound { subject: Subject::Item(item.clone()) }
}
