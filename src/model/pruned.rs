use crate::Consumer;

/// What [`prune`](crate::InventoryRepository::prune) has removed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Pruned {
    /// Whole orders. A request that belongs to no sale or hold, such as a restock, counts as one.
    pub orders: u64,
    /// Ledger entries, those of returns included.
    pub entries: u64,
    /// Holds.
    pub holds: u64,
    /// Returned lines.
    pub returns: u64,
    /// The consumers that have not read events which are old enough to go.
    pub held_back_by: Vec<Consumer>,
}
