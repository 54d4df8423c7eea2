//! What the database holds on a round's commands.

use chrono::{DateTime, Utc};
use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::fingerprint::Fingerprint;
use super::{Checkpoint, ItemState, Terms};
use crate::{EntryKind, Finding, Hold, HoldLine, HoldState, ItemKey, KitLine, Line, Revision};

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

/// A hold, key or return that is not here does not exist.
#[derive(Debug, Default)]
pub struct Facts {
    /// The database's clock, once the round had all its rows.
    pub now: DateTime<Utc>,
    /// The rows that the round may change.
    pub items: HashMap<TenantItem, ItemState>,
    /// Rows that were read without a lock, to choose among them. `None` if there is no such row.
    pub previews: HashMap<TenantItem, Option<ItemState>>,
    /// Items that somebody else has locked.
    pub locked: HashSet<TenantItem>,
    pub holds: HashMap<TenantKey, HoldRecord>,
    pub keys: HashMap<TenantKey, KeyRecord>,
    /// Units returned so far, by order and item.
    pub returned: HashMap<(TenantKey, ItemKey), i64>,
    /// The audit of the items to repair. `None` if the ledger is too long for one round.
    pub findings: HashMap<TenantItem, Option<Finding>>,
    /// By item and time, for the counts that were taken at a time.
    pub baselines: HashMap<(TenantItem, i64), Baseline>,
    /// How far long ledgers have now been added up.
    pub checkpoints: Vec<Checkpoint>,
}

impl Facts {
    /// If the clock has been set back, what had lapsed by then stays lapsed.
    pub fn keep_lapses(&mut self) {
        for (order, hold) in &mut self.holds {
            for row in &mut hold.rows {
                if let Some(item) = self.items.get(&order.item(&row.item))
                    && row.expires_at <= item.lapsed_through
                {
                    row.expires_at = row.expires_at.min(item.read_at);
                }
            }
        }
    }
}

/// What must be added to the facts before the round's verdicts can stand.
#[derive(Debug, Default)]
pub struct Missing {
    /// Rows to preview.
    pub unread: Vec<TenantItem>,
    /// Previewed rows that were chosen, and must be locked.
    pub chosen: Vec<TenantItem>,
    /// The same, for commands that would rather choose again than wait.
    pub chosen_if_free: Vec<TenantItem>,
}

/// What an item's ledger says of the time at which it was counted.
#[derive(Clone, Copy, Debug)]
pub struct Baseline {
    /// The item as it was read, but with the stock less the movements since that time.
    pub read: Revision,
    /// Whether it has an entry after that time. If not, its next may still turn out to be earlier.
    pub is_final: bool,
    /// Whether a count that was taken later has changed, created or deleted the item.
    pub is_superseded: bool,
    /// Whether some of the movements may have been pruned.
    pub is_pruned: bool,
}

/// What a key was first used for.
#[derive(Clone, Debug)]
pub struct KeyRecord {
    pub key: SmolStr,
    pub kind: EntryKind,
    pub fingerprint: Fingerprint,
    /// The attempt that stored it, or `None` if that is this one.
    pub attempt: Option<i64>,
    pub recorded: Recorded,
    /// Those of a sale.
    pub terms: Terms,
}

/// A request's entries, in the order of their items.
#[derive(Clone, Debug, Default)]
pub struct Recorded {
    pub lines: Vec<Line>,
    pub kits: Vec<KitLine>,
    pub limit: Option<Line>,
    /// The items of those lines that created them.
    pub created: Vec<ItemKey>,
}

impl Recorded {
    pub fn push(&mut self, kind: EntryKind, line: Line, reserved_change: i64) {
        if kind == EntryKind::Create {
            self.created.push(line.item.clone());
        }
        match kind {
            EntryKind::Limit => self.limit = Some(line),
            EntryKind::Kit => {
                let kit = line.item.sku().to_owned();
                self.kits.push(KitLine { kit, change: line.change, reserved_change });
            }
            _ => self.lines.push(line),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.kits.is_empty() && self.limit.is_none()
    }

    /// Each of its rows, with the change of its stock.
    pub fn changes(&self) -> impl Iterator<Item = (ItemKey, i64)> {
        let lines = self.lines.iter().chain(&self.limit).map(|it| (it.item.clone(), it.change));
        lines.chain(self.kits.iter().map(|it| (ItemKey::from(&it.kit), it.change)))
    }
}

/// A hold as it is stored.
#[derive(Clone, Debug)]
pub struct HoldRecord {
    /// `Lapsed` once that is in the ledger. Until then, it follows from the time.
    pub state: HoldState,
    /// The request that closed or allocated it. `None` if a refusal has closed it.
    pub closed_by: Option<SmolStr>,
    /// Sorted by item. A row stays when its units are gone.
    pub rows: Vec<HoldRow>,
    pub terms: Terms,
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
    pub fn empty(state: HoldState) -> Self {
        Self { state, closed_by: None, rows: Vec::new(), terms: Terms::default() }
    }

    /// The units of `item` that it holds, or did when it lapsed.
    pub fn units(&self, item: &ItemKey) -> i64 {
        self.row(item).map_or(0, |row| row.held)
    }

    /// The rows that still hold units, or did when they lapsed.
    pub fn held(&self) -> impl Iterator<Item = &HoldRow> {
        self.rows.iter().filter(|row| row.held > 0)
    }

    /// A hold that has lapsed for one item has lapsed.
    pub fn expires_at(&self) -> DateTime<Utc> {
        let first = self.held().map(|row| row.expires_at).min();
        first.or(self.rows.iter().map(|row| row.expires_at).max()).unwrap_or_default()
    }

    pub fn allocated(&self, item: &ItemKey) -> i64 {
        if self.state == HoldState::Allocated { self.units(item) } else { 0 }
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
        let rows = || self.rows.iter().filter(|row| row.held > 0 || row.confirmed > 0);
        let line = |row: &HoldRow| HoldLine {
            item: row.item.clone(),
            held: row.held,
            confirmed: row.confirmed,
        };
        Hold {
            key: key.to_owned(),
            state: self.state,
            expires_at: self.expires_at(),
            lines: rows().filter(|row| self.terms.is_item(&row.item)).map(line).collect(),
            kits: rows().filter(|row| self.terms.is_kit(&row.item)).map(line).collect(),
        }
    }
}
