use std::fmt;

use chrono::{DateTime, Utc};

use crate::ItemKey;

/// Units set aside for one buyer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Hold {
    /// The key of the `reserve` that made it.
    pub key: String,
    /// Where it is in its life.
    pub state: HoldState,
    /// When it lapses unless it is allocated or closed first, by the database's clock.
    pub expires_at: DateTime<Utc>,
    /// The items with held or confirmed units, in the order of their keys.
    pub lines: Vec<HoldLine>,
    /// The kits that were asked for, in the same form. Their parts are in `lines`.
    pub kits: Vec<HoldLine>,
}

/// One item of a [`Hold`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct HoldLine {
    /// The item.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub item: ItemKey,
    /// Units still held. For a lapsed hold, the units that it lost.
    pub held: i64,
    /// Units sold out of the hold.
    pub confirmed: i64,
}

/// One item of one hold, in a [list](crate::Reads::holds).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct HeldItem {
    /// The hold's key.
    pub hold: String,
    /// Its state.
    pub state: HoldState,
    /// The item with its units.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub line: HoldLine,
    /// When the hold was made.
    pub reserved_at: DateTime<Utc>,
    /// When it lapses if it is open, or when it did.
    pub expires_at: DateTime<Utc>,
}

/// The state of a [`Hold`]. Confirmed and released are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum HoldState {
    /// It keeps its units from other buyers.
    Open,
    /// A confirm closed it.
    Confirmed,
    /// A release closed it, or a confirm that found its units gone.
    Released,
    /// Its time ran out. A late payment or a renewal can get its units back.
    Lapsed,
    /// It is paid for, and keeps its units until they are shipped.
    Allocated,
}

impl HoldState {
    /// The state's name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Confirmed => "confirmed",
            Self::Released => "released",
            Self::Lapsed => "lapsed",
            Self::Allocated => "allocated",
        }
    }

    /// Whether it keeps its units from other buyers.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Open | Self::Allocated)
    }
}

impl fmt::Display for HoldState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What [`confirm_part`](crate::InventoryRepository::confirm_part) does with the other units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Rest {
    /// They stay held, for a later shipment.
    Keep,
    /// They go back on sale, and the hold is closed.
    Release,
}
