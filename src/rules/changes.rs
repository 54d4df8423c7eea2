//! Everything that a round must write.

use chrono::{DateTime, Utc};
use smol_str::SmolStr;

use super::fingerprint::Fingerprint;
use super::{Checkpoint, HoldRecord, ItemState, TenantItem, TenantKey, Terms};
use crate::{EntryKind, KitLine};

#[derive(Default)]
pub struct Changes<'a> {
    /// Every item that the round knew of, changed or not. The others refer to them by index.
    pub items: Vec<ItemChange>,
    pub entries: Vec<NewEntry<'a>>,
    pub holds: Vec<HoldChange>,
    /// The index of each entry that is a return, with its units.
    pub returns: Vec<(usize, i64)>,
    pub checkpoints: Vec<Checkpoint>,
}

impl<'a> Changes<'a> {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.checkpoints.is_empty()
    }

    pub fn changed_items(&self) -> impl Iterator<Item = &ItemChange> {
        self.items.iter().filter(|item| item.is_changed())
    }

    /// Takes `units` out of the item's reserved ones, and gives its new version. A `hold` comes
    /// with the version of its previous entry.
    pub(super) fn add_lapse(
        &mut self,
        slot: usize,
        kind: EntryKind,
        units: i64,
        hold: Option<(&'a str, i64)>,
        line: usize,
    ) -> i64 {
        let item = &mut self.items[slot].state;
        (item.reserved, item.version) = (item.reserved - units, item.version.saturating_add(1));
        self.entries.push(NewEntry {
            slot,
            kind,
            key: None,
            line,
            order: hold.map(|(key, _)| key),
            previous_version: hold.map_or(0, |(_, version)| version),
            counted_micros: 0,
            reason: None,
            actor: None,
            stock_change: 0,
            reserved_change: -units,
            limit_change: 0,
            after: item.clone(),
            terms: None,
            kits: Vec::new(),
        });
        item.version
    }
}

pub struct ItemChange {
    pub name: TenantItem,
    /// The row as it was read, which the version guard compares. `None` if there was none.
    pub seen: Option<ItemState>,
    pub state: ItemState,
}

impl ItemChange {
    pub fn is_changed(&self) -> bool {
        self.state.version != self.seen_version()
    }

    pub fn seen_version(&self) -> i64 {
        self.seen.as_ref().map_or(0, |seen| seen.version)
    }

    /// If the clock has been set back, the time up to which the item's holds had lapsed by then.
    /// Their expiry must move to the new `lapsed_through`, or they would come back.
    pub fn rewound_from(&self) -> Option<DateTime<Utc>> {
        let before = self.seen.as_ref()?.lapsed_through;
        (before > self.state.lapsed_through).then_some(before)
    }
}

pub struct HoldChange {
    pub order: TenantKey,
    pub hold: HoldRecord,
    /// The index of each row's item.
    pub slots: Vec<usize>,
    pub is_new: bool,
}

pub struct NewEntry<'a> {
    pub slot: usize,
    pub kind: EntryKind,
    /// `None` for a lapse, and for a hold that a refusal has closed: neither uses up a key.
    pub key: Option<(&'a SmolStr, &'a Fingerprint)>,
    pub line: usize,
    pub order: Option<&'a str>,
    /// That of its hold's previous entry for the item, or zero.
    pub previous_version: i64,
    pub counted_micros: i64,
    pub reason: Option<&'a str>,
    pub actor: Option<&'a str>,
    pub stock_change: i64,
    pub reserved_change: i64,
    /// The change of the backorder limit, less that of the safety stock.
    pub limit_change: i64,
    pub after: ItemState,
    /// On the first entry of an order that has some, and no hold to keep them.
    pub terms: Option<Box<Terms>>,
    pub kits: Vec<KitLine>,
}
