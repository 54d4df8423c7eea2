//! A validated request.

use std::sync::Arc;

use chrono::TimeDelta;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::fingerprint::Fingerprint;
use super::{Candidates, Recipe, TenantItem, Terms};
use crate::{Count, EntryKind, Error, ItemKey, Location, Rest};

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
    /// [`Lines`], kept in place if there is one: a worker reads them for each call of a round.
    pub lines: SmallVec<(ItemKey, i64), 1>,
    /// The key of the hold or sale to act on.
    pub order: Option<SmolStr>,
    pub options: Option<Box<Options>>,
}

/// What few requests have.
#[derive(Debug, Default)]
pub struct Options {
    /// They have no recipes yet.
    pub terms: Terms,
    /// These stand in for the lines.
    pub candidates: Option<Arc<Candidates>>,
    /// What its hold must be.
    pub expected: Option<Lines>,
    /// Where a return goes, if not to where it came from.
    pub destination: Option<Location>,
    /// Whether a stocktake only reports.
    pub is_dry_run: bool,
}

impl Options {
    /// The rows that they add to those of `lines`: the limit's, and those where a return goes.
    pub fn rows(&self, lines: &[(ItemKey, i64)]) -> Vec<ItemKey> {
        let mut rows = Vec::from_iter(self.terms.limit.iter().map(|limit| limit.row.clone()));
        if let Some(location) = &self.destination {
            rows.extend(lines.iter().map(|(item, _)| ItemKey::at(item.sku(), location)));
        }
        rows
    }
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
    SafetyStock,
    /// Its one line names the kit.
    DefineKit(Recipe),
    /// Its one line names the limit's row.
    RemoveLimit,
    /// One count for each line. With `each`, a refused count does not stop the others.
    Stocktake {
        counts: Vec<Count>,
        each: bool,
        /// Whether a count that changes nothing gets its entry too.
        writes_all: bool,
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
    Allocate,
    Renew(TimeDelta),
    Release,
    /// Releases a hold as a refused confirm does, without using a key.
    Close,
    Extend(TimeDelta),
    Resize,
    /// Settles the lapses of its items, or records that of its hold.
    Sweep,
}

impl Verb {
    pub fn makes_order(&self) -> bool {
        matches!(self, Self::Take | Self::Reserve(_))
    }

    pub fn kind(&self) -> EntryKind {
        match self {
            Self::Create => EntryKind::Create,
            Self::Delete => EntryKind::Delete,
            Self::Take => EntryKind::Sale,
            Self::Restock => EntryKind::Restock,
            Self::Adjust => EntryKind::Adjust,
            Self::Transfer => EntryKind::Transfer,
            Self::Backorder => EntryKind::Backorder,
            Self::SafetyStock => EntryKind::SafetyStock,
            Self::Allocate => EntryKind::Allocate,
            Self::Renew(_) => EntryKind::Renew,
            Self::DefineKit(_) => EntryKind::Kit,
            Self::RemoveLimit => EntryKind::Limit,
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

    pub fn candidates(&self) -> Option<&Candidates> {
        self.intent.options.as_ref()?.candidates.as_deref()
    }

    /// The key of the hold or sale that it acts on, or else its own.
    pub fn order_key(&self) -> &SmolStr {
        self.intent.order.as_ref().unwrap_or(&self.key)
    }
}

/// The quantity of `item` among sorted `lines`, or zero.
pub fn quantity(lines: &[(ItemKey, i64)], item: &ItemKey) -> i64 {
    lines.binary_search_by(|(own, _)| own.cmp(item)).map_or(0, |index| lines[index].1)
}
