//! What this process remembers of items, to save reads. Each use of it is checked by the database.

use quick_cache::UnitWeighter;
use quick_cache::sync::Cache;

use super::kits::Recipes;
use crate::rules::{ItemState, TenantItem};

/// How many items each of the caches holds.
const ITEMS: u64 = 131_072;

pub struct Memory {
    /// The last committed state that a round has seen. The version guard checks it.
    pub states: Cache<TenantItem, ItemState>,
    pub recipes: Recipes,
    /// The ids by which rows are locked in a MySQL snapshot. The row's name is checked.
    pub(super) ids: Cache<TenantItem, i64>,
    /// By id, the last read of an item with many unsettled lapses. Its version is checked.
    pub(super) lapses: Cache<i64, ItemState>,
}

impl Memory {
    pub fn new() -> Self {
        // Each starts small, and grows with use.
        Self {
            states: Cache::with_weighter(1024, ITEMS, UnitWeighter),
            recipes: Recipes::new(),
            ids: Cache::with_weighter(64, ITEMS, UnitWeighter),
            lapses: Cache::with_weighter(64, ITEMS, UnitWeighter),
        }
    }
}
