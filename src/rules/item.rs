//! An item's counters, and the figures that follow from them.

use chrono::{DateTime, Utc};

use super::Recipe;
use crate::{Item, ItemKey, Line, Revision};

/// The backorder limit of a kit's or a limit's row, whose counters only count.
pub const UNLIMITED: i64 = 1 << 62;

/// An item's row, and what was true of its holds when the row was read.
///
/// Kits and limits have such rows too, marked as deleted. As lines of an order they get version
/// guards, holds, lapses, returns and the audit from the code that serves items.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ItemState {
    /// Zero until the row has been inserted.
    pub id: i64,
    pub version: i64,
    pub stock: i64,
    /// Includes `lapsed`.
    pub reserved: i64,
    /// A part of `reserved`.
    pub allocated: i64,
    pub backorder_limit: i64,
    pub safety_stock: i64,
    pub deleted: bool,
    pub counted_version: i64,
    pub lapsed_through: DateTime<Utc>,
    /// The database's clock at the read.
    pub read_at: DateTime<Utc>,
    /// Units in holds that expired after `lapsed_through` and by `read_at`.
    pub lapsed: i64,
    /// Only a kit has one.
    pub recipe: Option<Recipe>,
}

impl ItemState {
    /// Units in live holds. Only a corrupted `reserved` is below `lapsed`.
    pub fn held(&self) -> i64 {
        (self.reserved - self.lapsed).max(0)
    }

    /// Units on hand that no live hold claims.
    pub fn free(&self) -> i64 {
        self.stock.saturating_sub(self.held())
    }

    /// The same, without the safety stock.
    pub fn spare(&self) -> i64 {
        self.free().saturating_sub(self.safety_stock)
    }

    pub fn available(&self) -> i64 {
        self.spare().saturating_add(self.backorder_limit).max(0)
    }

    /// Units that can leave when holds have no say: for an allocation's confirm, or a write-off.
    pub fn deliverable(&self) -> i64 {
        self.stock.saturating_add(self.backorder_limit).max(0)
    }

    /// The same for a cart, which must leave what others have paid for.
    pub fn unallocated(&self) -> i64 {
        self.deliverable().saturating_sub(self.allocated).max(0)
    }

    pub fn shortfall(&self) -> i64 {
        let cover = self.free().saturating_add(self.backorder_limit);
        cover.min(0).saturating_neg()
    }

    pub fn revision(&self) -> Revision {
        Revision { id: self.id, version: self.version, stock: self.stock }
    }

    /// The receipt's line for a change of stock that led to this state.
    pub fn to_line(&self, item: ItemKey, change: i64) -> Line {
        let (available, shortfall) = (self.available(), self.shortfall());
        Line { item, change, stock: self.stock, available, shortfall, version: self.version }
    }

    pub fn to_item(&self, key: ItemKey) -> Item {
        Item {
            key,
            stock: self.stock,
            reserved: self.held(),
            in_carts: (self.held() - self.allocated).max(0),
            allocated: self.allocated,
            safety_stock: self.safety_stock,
            available: self.available(),
            backorder_limit: self.backorder_limit,
            shortfall: self.shortfall(),
            version: self.version,
            revision: self.revision(),
        }
    }
}
