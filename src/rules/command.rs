//! A validated request.

use chrono::TimeDelta;
use smol_str::SmolStr;

use super::TenantItem;
use super::fingerprint::Fingerprint;
use crate::{Count, EntryKind, Error, ItemKey, Rest};

/// Items with a quantity each, sorted by item and with no item twice.
pub type Lines = Vec<(ItemKey, i64)>;

#[derive(Debug)]
pub struct Command {
    pub intent: Intent,
    pub tenant: SmolStr,
    pub key: SmolStr,
    pub fingerprint: Fingerprint,
    pub reason: Option<SmolStr>,
    pub actor: Option<SmolStr>,
}

/// What the caller asked.
#[derive(Debug)]
pub struct Intent {
    pub verb: Verb,
    pub lines: Lines,
    /// The key of the hold or sale to act on.
    pub order: Option<SmolStr>,
}

#[derive(Clone, Debug)]
pub enum Verb {
    Create,
    Delete,
    Take,
    Restock,
    Adjust,
    /// The lines are negative at the source and positive at the destination.
    Transfer,
    Backorder,
    /// One count for each line. With `each`, a refused count does not stop the others.
    Stocktake {
        counts: Vec<Count>,
        each: bool,
        /// The counts that were refused for their form alone.
        invalid: Vec<(ItemKey, Error)>,
    },
    Repair,
    Return,
    Reserve(TimeDelta),
    /// With `late`, a lapsed hold is bought from the free stock.
    Confirm {
        late: bool,
    },
    ConfirmPart(Rest),
    Release,
    /// Releases a hold as a refused confirm does, without using a key.
    Close,
    Extend(TimeDelta),
    Resize,
    /// Settles the lapses of its items, or records that of its hold.
    Sweep,
}

impl Verb {
    pub fn kind(&self) -> EntryKind {
        match self {
            Self::Create => EntryKind::Create,
            Self::Delete => EntryKind::Delete,
            Self::Take => EntryKind::Sale,
            Self::Restock => EntryKind::Restock,
            Self::Adjust => EntryKind::Adjust,
            Self::Transfer => EntryKind::Transfer,
            Self::Backorder => EntryKind::Backorder,
            Self::Stocktake { .. } => EntryKind::Stocktake,
            Self::Repair => EntryKind::Correction,
            Self::Return => EntryKind::Return,
            Self::Reserve(_) => EntryKind::Reserve,
            Self::Confirm { .. } | Self::ConfirmPart(_) => EntryKind::Confirm,
            Self::Release | Self::Close => EntryKind::Release,
            Self::Extend(_) => EntryKind::Extend,
            Self::Resize => EntryKind::Resize,
            Self::Sweep => EntryKind::Lapse,
        }
    }
}

impl Command {
    pub fn item(&self, item: &ItemKey) -> TenantItem {
        TenantItem::new(&self.tenant, item)
    }

    pub fn quantities(&self) -> impl Iterator<Item = (&ItemKey, i64)> {
        self.intent.lines.iter().map(|(item, quantity)| (item, *quantity))
    }

    /// Its quantity of `item`, or zero.
    pub fn quantity(&self, item: &ItemKey) -> i64 {
        let lines = &self.intent.lines;
        lines.binary_search_by(|(own, _)| own.cmp(item)).map_or(0, |index| lines[index].1)
    }

    /// The key of the hold or sale that it acts on, or else its own.
    pub fn order_key(&self) -> &SmolStr {
        self.intent.order.as_ref().unwrap_or(&self.key)
    }
}
