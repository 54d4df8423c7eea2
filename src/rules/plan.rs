//! What a command will do, once it is known that it can.

use super::HoldRecord;

#[derive(Default)]
pub struct Plan {
    /// Sorted by item.
    pub steps: Vec<Step>,
    /// The new state of the command's hold.
    pub hold: Option<HoldRecord>,
}

impl From<Vec<Step>> for Plan {
    fn from(steps: Vec<Step>) -> Self {
        Self { steps, hold: None }
    }
}

/// What it will do to one item.
#[derive(Default)]
pub struct Step {
    /// The item's index in the round's state.
    pub slot: usize,
    /// The change of the stock.
    pub stock: i64,
    /// The change of the reserved units.
    pub reserved: i64,
    pub backorder_limit: Option<i64>,
    pub deleted: Option<bool>,
    /// Whether the stock is now a counted figure, which makes earlier counts stale.
    pub counted: bool,
    /// Whether it records what is so, and not what is promised. Only that may raise the shortfall.
    pub states_fact: bool,
    /// A change of stock that has happened already, and only lacks its ledger entry.
    pub unrecorded: i64,
    /// Units that count as returned from the command's order.
    pub returned: i64,
}

impl Step {
    pub fn new(slot: usize, stock: i64, reserved: i64) -> Self {
        Self { slot, stock, reserved, ..Self::default() }
    }

    pub fn fact(slot: usize, stock: i64) -> Self {
        Self { states_fact: true, ..Self::new(slot, stock, 0) }
    }
}
