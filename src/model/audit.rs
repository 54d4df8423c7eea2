use std::fmt;

use crate::ItemKey;

/// An item whose row disagrees with its ledger or its holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Finding {
    /// The item.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub item: ItemKey,
    /// The version at which it was examined.
    pub version: i64,
    /// The stock in its row.
    pub stock: i64,
    /// The stock that its ledger adds up to.
    pub ledger_stock: i64,
    /// The reserved units in its row.
    pub reserved: i64,
    /// The units that its unsettled holds add up to.
    pub held: i64,
    /// The allocated units in its row.
    pub allocated: i64,
    /// The units that its allocated holds add up to.
    pub allocations: i64,
    /// How many of its versions have no ledger entry.
    pub unrecorded_versions: i64,
}

impl Finding {
    pub(crate) fn is_clean(&self) -> bool {
        self.stock == self.ledger_stock
            && self.reserved == self.held
            && self.allocated == self.allocations
            && self.unrecorded_versions == 0
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "item {} at version {}", self.item, self.version)?;
        if self.stock != self.ledger_stock {
            write!(f, "; stock {}, ledger {}", self.stock, self.ledger_stock)?;
        }
        if self.reserved != self.held {
            write!(f, "; reserved {}, holds {}", self.reserved, self.held)?;
        }
        if self.allocated != self.allocations {
            write!(f, "; allocated {}, allocations {}", self.allocated, self.allocations)?;
        }
        if self.unrecorded_versions != 0 {
            write!(f, "; {} versions unrecorded", self.unrecorded_versions)?;
        }
        Ok(())
    }
}
