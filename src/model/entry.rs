use std::fmt;

use chrono::{DateTime, Utc};

use crate::{ItemKey, KitLine};

/// One change to one item, as the ledger recorded it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Entry {
    /// The item.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub item: ItemKey,
    /// The item's version after this change.
    pub version: i64,
    /// What happened.
    pub kind: EntryKind,
    /// The signed change of the stock.
    pub change: i64,
    /// The stock after this change.
    pub stock: i64,
    /// The signed change of the reserved units.
    pub reserved_change: i64,
    /// The reserved units after this change.
    pub reserved: i64,
    /// The backorder limit after this change.
    pub backorder_limit: i64,
    /// The safety stock after this change.
    pub safety_stock: i64,
    /// The request's idempotency key. A lapse has none, and nor has the release with which a
    /// refused confirm closes its hold.
    pub key: Option<String>,
    /// The key of the hold or sale that the request acted on.
    pub order: Option<String>,
    /// The request's kits that this item is a part of.
    pub kits: Vec<KitLine>,
    /// Why, in the caller's words.
    pub reason: Option<String>,
    /// Who, in the caller's words.
    pub actor: Option<String>,
    /// When, by the database's clock. Entries of orders that ran at the same moment may be a few
    /// milliseconds out of order, so sort by `version`.
    pub at: DateTime<Utc>,
}

impl Entry {
    /// One with no numbers and no names.
    pub(crate) fn blank(item: ItemKey, kind: EntryKind, at: DateTime<Utc>) -> Self {
        let [version, change, stock, reserved_change, reserved, backorder_limit, safety_stock] =
            [0; 7];
        let (key, order, reason, actor, kits) = Default::default();
        Self {
            item,
            version,
            kind,
            change,
            stock,
            reserved_change,
            reserved,
            backorder_limit,
            safety_stock,
            key,
            order,
            kits,
            reason,
            actor,
            at,
        }
    }

    /// Whether it is about stock, and not about the count of a kit or a limit.
    pub(crate) fn is_of_item(&self) -> bool {
        self.kind != EntryKind::Kit && !self.item.is_limit()
    }
}

/// What an [`Entry`] records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum EntryKind {
    /// The item was created, or re-created.
    Create,
    /// The item was deleted.
    Delete,
    /// Units were sold.
    Sale,
    /// Units were delivered.
    Restock,
    /// The stock was changed by a signed amount.
    Adjust,
    /// The stock was counted.
    Stocktake,
    /// The backorder limit was set.
    Backorder,
    /// Units moved to or from another location.
    Transfer,
    /// Sold units came back.
    Return,
    /// A hold was made.
    Reserve,
    /// Held units were sold.
    Confirm,
    /// A hold was given up.
    Release,
    /// A hold got more time.
    Extend,
    /// A hold's lines were replaced.
    Resize,
    /// A hold ran out. Each of its lines gets one such entry, whose [`order`](Entry::order) names
    /// it.
    ///
    /// A buyer who comes first frees the units of all such holds at once, in an entry that names
    /// none. The entries that name them then follow with no [change](Entry::reserved_change).
    Lapse,
    /// A repair recorded what had been changed behind the ledger's back.
    Correction,
    /// A hold was marked as paid.
    Allocate,
    /// A hold got a new time, and its units back if it had lapsed.
    Renew,
    /// The safety stock was set.
    SafetyStock,
    /// A kit was defined, deleted, sold, held or returned. Only the kit's own
    /// [history](crate::InventoryRepository::history) has these entries.
    Kit,
    /// A limit's count has changed. No read gives these entries.
    Limit,
    /// A tenant was purged. This is only ever in an [`Event`](crate::Event), and has no item.
    Purge,
    /// A later version of Stockroom wrote this entry.
    #[cfg_attr(feature = "serde", serde(other))]
    Unknown,
}

impl EntryKind {
    /// These names are stored in the ledger, so they never change.
    const NAMES: [(Self, &str); 23] = [
        (Self::Create, "create"),
        (Self::Delete, "delete"),
        (Self::Sale, "sale"),
        (Self::Restock, "restock"),
        (Self::Adjust, "adjust"),
        (Self::Stocktake, "stocktake"),
        (Self::Backorder, "backorder"),
        (Self::Transfer, "transfer"),
        (Self::Return, "return"),
        (Self::Reserve, "reserve"),
        (Self::Confirm, "confirm"),
        (Self::Release, "release"),
        (Self::Extend, "extend"),
        (Self::Resize, "resize"),
        (Self::Lapse, "lapse"),
        (Self::Correction, "correction"),
        (Self::Allocate, "allocate"),
        (Self::Renew, "renew"),
        (Self::SafetyStock, "safety_stock"),
        (Self::Kit, "kit"),
        (Self::Limit, "limit"),
        (Self::Purge, "purge"),
        (Self::Unknown, "unknown"),
    ];

    /// The kind's name in the ledger's `kind` column.
    pub fn as_str(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    pub(crate) fn parse(stored: &str) -> Self {
        let known = Self::NAMES.iter().find(|(_, name)| *name == stored);
        known.map_or(Self::Unknown, |(kind, _)| *kind)
    }
}

impl fmt::Display for EntryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::EntryKind;

    #[test]
    fn names_are_listed_in_the_order_of_the_variants() {
        for (kind, name) in EntryKind::NAMES {
            assert_eq!(kind.as_str(), name);
        }
    }
}
