//! What a command will do, once it is known that it can.

use super::{HoldRecord, Recipe, TenantItem, Terms};
use crate::Error;

#[derive(Default)]
pub struct Plan {
    /// Sorted by item.
    pub steps: Vec<Step>,
    /// The new state of the command's hold.
    pub hold: Option<HoldRecord>,
    /// Those of the order that it makes or acts on.
    pub terms: Terms,
}

/// Why a command has no plan.
#[derive(Debug)]
pub enum Stop {
    Refused(Error),
    /// It needs this row, which somebody else has locked.
    Locked(TenantItem),
    /// These rows must be read first. With none, it needs the facts of a later round.
    Unread(Vec<TenantItem>),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Plan {
    pub fn with_hold(steps: Vec<Step>, hold: HoldRecord) -> Self {
        Self { steps, terms: hold.terms.clone(), hold: Some(hold) }
    }
}

impl From<Vec<Step>> for Plan {
    fn from(steps: Vec<Step>) -> Self {
        Self { steps, ..Self::default() }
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
    /// The change of the allocated units, beyond what follows from the plan's hold.
    pub allocated: i64,
    pub backorder_limit: Option<i64>,
    pub safety_stock: Option<i64>,
    pub deleted: Option<bool>,
    pub recipe: Option<Option<Recipe>>,
    /// Whether the stock is now a counted figure, which makes earlier counts stale.
    pub counted: bool,
    /// When that count was taken, in microseconds since 1970. Zero means now.
    pub counted_micros: i64,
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
