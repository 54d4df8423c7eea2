//! What the database holds on a round's commands.

use chrono::{DateTime, Utc};
use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::fingerprint::Fingerprint;
use super::{Checkpoint, ItemState};
use crate::{EntryKind, Finding, Hold, HoldLine, HoldState, ItemKey, Line};

/// Names an item across tenants. Rows are locked in this type's order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TenantItem {
    pub tenant: SmolStr,
    pub item: ItemKey,
}

impl TenantItem {
    pub fn new(tenant: &SmolStr, item: &ItemKey) -> Self {
        Self { tenant: tenant.clone(), item: item.clone() }
    }
}

/// Names a request, and so the sale or hold that it made, across tenants.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TenantKey {
    pub key: SmolStr,
    pub tenant: SmolStr,
}

impl TenantKey {
    pub fn new(tenant: &SmolStr, key: &SmolStr) -> Self {
        Self { key: key.clone(), tenant: tenant.clone() }
    }

    pub fn item(&self, item: &ItemKey) -> TenantItem {
        TenantItem::new(&self.tenant, item)
    }
}

/// What is not here does not exist.
#[derive(Debug, Default)]
pub struct Facts {
    /// The database's clock, once the round had all its rows.
    pub now: DateTime<Utc>,
    pub items: HashMap<TenantItem, ItemState>,
    /// Items that somebody else has locked.
    pub locked: HashSet<TenantItem>,
    pub holds: HashMap<TenantKey, HoldRecord>,
    pub keys: HashMap<TenantKey, KeyRecord>,
    /// Units returned so far, by order and item.
    pub returned: HashMap<(TenantKey, ItemKey), i64>,
    /// The audit of the items to repair. `None` if the ledger is too long for one round.
    pub findings: HashMap<TenantItem, Option<Finding>>,
    /// How far long ledgers have now been added up.
    pub checkpoints: Vec<Checkpoint>,
}

/// What a key was first used for.
#[derive(Clone, Debug)]
pub struct KeyRecord {
    pub key: SmolStr,
    pub kind: EntryKind,
    pub fingerprint: Fingerprint,
    /// The attempt that stored it, or `None` if that is this one.
    pub attempt: Option<i64>,
    /// Sorted by item.
    pub lines: Vec<Line>,
}

/// A hold as it is stored.
#[derive(Clone, Debug)]
pub struct HoldRecord {
    /// `Lapsed` once that is in the ledger. Until then, it follows from the time.
    pub state: HoldState,
    /// `None` while it is open, and if a refusal has closed it.
    pub closed_by: Option<SmolStr>,
    /// Sorted by item. A row stays when its units are gone.
    pub rows: Vec<HoldRow>,
}

#[derive(Clone, Debug)]
pub struct HoldRow {
    pub item: ItemKey,
    pub held: i64,
    pub confirmed: i64,
    /// The same in all of a hold's rows, unless the clock was set back after one had lapsed.
    pub expires_at: DateTime<Utc>,
    /// The item's version at the hold's last entry. Zero if that was before the feed.
    pub version: i64,
}

impl HoldRecord {
    /// The rows that still hold units, or did when they lapsed.
    pub fn held(&self) -> impl Iterator<Item = &HoldRow> {
        self.rows.iter().filter(|row| row.held > 0)
    }

    /// A hold that has lapsed for one item has lapsed.
    pub fn expires_at(&self) -> DateTime<Utc> {
        let first = self.held().map(|row| row.expires_at).min();
        first.or(self.rows.iter().map(|row| row.expires_at).max()).unwrap_or_default()
    }

    pub fn state_at(&self, now: DateTime<Utc>) -> HoldState {
        match self.state {
            HoldState::Open if self.expires_at() <= now => HoldState::Lapsed,
            state => state,
        }
    }

    pub fn row(&self, item: &ItemKey) -> Option<&HoldRow> {
        let found = self.rows.binary_search_by(|row| row.item.cmp(item));
        found.ok().map(|index| &self.rows[index])
    }

    pub fn row_mut(&mut self, item: &ItemKey) -> Option<&mut HoldRow> {
        let found = self.rows.binary_search_by(|row| row.item.cmp(item));
        found.ok().map(|index| &mut self.rows[index])
    }

    pub fn to_hold(&self, key: &str) -> Hold {
        let rows = self.rows.iter().filter(|row| row.held > 0 || row.confirmed > 0);
        let line = |row: &HoldRow| HoldLine {
            item: row.item.clone(),
            held: row.held,
            confirmed: row.confirmed,
        };
        Hold {
            key: key.to_owned(),
            state: self.state,
            expires_at: self.expires_at(),
            lines: rows.map(line).collect(),
        }
    }
}
