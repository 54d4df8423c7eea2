use crate::{Hold, ItemKey};

/// What a write did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Receipt {
    /// The idempotency key: the caller's, or a generated one. It names a sale or a new hold.
    pub key: String,
    /// Whether an earlier call made the change. If so, `lines` are those of that call.
    pub replayed: bool,
    /// One line for each item, in the order of their keys.
    pub lines: Vec<Line>,
    /// The kits that were asked for, in the order of their names. Their parts are in `lines`.
    pub kits: Vec<KitLine>,
    /// The hold that the request made or acted on, as it is now.
    pub hold: Option<Hold>,
}

impl Receipt {
    /// The line for `item`, if the write touched it.
    pub fn line(&self, item: impl Into<ItemKey>) -> Option<&Line> {
        let item = item.into();
        let found = self.lines.binary_search_by(|line| line.item.cmp(&item));
        found.ok().map(|index| &self.lines[index])
    }
}

/// What a write did to one item.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Line {
    /// The item.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub item: ItemKey,
    /// The signed change of its stock.
    pub change: i64,
    /// Its stock after the write, held units included.
    pub stock: i64,
    /// What the next buyer could get after the write. This is the figure to show as "left".
    pub available: i64,
    /// Its promised units that are not covered after the write. Normally zero.
    pub shortfall: i64,
    /// Its version after the write.
    pub version: i64,
}

/// How many of one [kit](crate::InventoryRepository::define_kit) a write has moved.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct KitLine {
    /// The kit's name.
    pub kit: String,
    /// Negative for kits that were sold, and positive for those that came back.
    pub change: i64,
    /// The signed change of the kits that are held.
    pub reserved_change: i64,
}
