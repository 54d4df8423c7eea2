//! What an order remembers of how it was asked for, so that its later steps can follow.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::SmolStr;

use crate::{EntryKind, ItemKey, Location, Split};

/// A kit's parts with the units of each, sorted by item.
pub type Recipe = Arc<[(ItemKey, i64)]>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub sourcing: Option<Arc<Sourcing>>,
    pub limit: Option<Limit>,
    /// The order's kits, as they were defined when it first asked for them.
    pub recipes: BTreeMap<SmolStr, Recipe>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Sourcing {
    /// In the order of preference. There is at least one, and none is there twice.
    pub locations: Vec<Location>,
    pub split: Split,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    /// The key of the row that has its count.
    pub row: ItemKey,
    pub most: i64,
}

impl Terms {
    pub fn is_empty(&self) -> bool {
        self.sourcing.is_none() && self.limit.is_none() && self.recipes.is_empty()
    }

    /// Whether the order's line for `row` counts a kit. The row itself may have become an item's.
    pub fn is_kit(&self, row: &ItemKey) -> bool {
        row.location().is_none() && self.recipes.contains_key(row.sku())
    }

    /// Whether the order's line for `row` is about stock.
    pub fn is_item(&self, row: &ItemKey) -> bool {
        !row.is_limit() && !self.is_kit(row)
    }

    /// The kind of the entry for `row`, in a request whose items get entries of `kind`.
    pub fn entry_kind(&self, row: &ItemKey, kind: EntryKind) -> EntryKind {
        match kind {
            // The audit starts afresh from it.
            EntryKind::Correction => kind,
            _ if row.is_limit() => EntryKind::Limit,
            _ if self.is_kit(row) => EntryKind::Kit,
            _ => kind,
        }
    }

    /// The rows that `item` may come from, best first.
    pub fn sources<'t>(&'t self, item: &'t ItemKey) -> impl Iterator<Item = ItemKey> + 't {
        const DEFAULT: &[Location] = &[Location(None)];
        let sourcing = self.sourcing.as_ref().filter(|_| item.location().is_none());
        sourcing.map_or(DEFAULT, |it| &it.locations).iter().map(|it| item.or_at(it.name()))
    }
}
