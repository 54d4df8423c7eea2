//! What the round before will leave if it commits, for a round that does not wait to read it.

use foldhash::{HashMap, HashSet};

use super::items::Found;
use crate::db::Fault;
use crate::rules::{Changes, ItemState, TenantItem, TenantKey};

#[derive(Debug, Default)]
pub struct Uncommitted {
    /// Each changed item's version before, and its state after.
    items: HashMap<TenantItem, (i64, ItemState)>,
    holds: HashSet<TenantKey>,
}

impl Uncommitted {
    /// New items must have their ids.
    pub fn of(changes: &Changes) -> Self {
        let items = changes.changed_items();
        Self {
            items: items
                .map(|it| (it.name.clone(), (it.seen_version(), it.state.clone())))
                .collect(),
            holds: changes.holds.iter().map(|it| it.order.clone()).collect(),
        }
    }

    pub(super) fn state(&self, name: &TenantItem) -> Option<&ItemState> {
        self.items.get(name).map(|(_, state)| state)
    }

    pub(super) fn changes_hold(&self, order: &TenantKey) -> bool {
        self.holds.contains(order)
    }

    /// Whether it is what takes the item from one of these versions to the other.
    pub(super) fn changes_version(&self, name: &TenantItem, from: i64, to: i64) -> bool {
        self.items.get(name).is_some_and(|(before, after)| (*before, after.version) == (from, to))
    }

    /// Its states of those of `names` that were `read` before it has committed.
    pub(super) fn newer_than_read<'r>(
        &self,
        names: &[TenantItem],
        read: impl Fn(&TenantItem) -> Option<&'r ItemState>,
    ) -> Result<Vec<Found>, Fault> {
        let mut newer = Vec::new();
        for (name, state) in names.iter().filter_map(|name| Some((name, self.state(name)?))) {
            let read_at = match read(name) {
                Some(read) if read.version >= state.version => continue,
                // It may have settled some of these lapses.
                Some(read) if read.lapsed > 0 || state.lapsed > 0 => return Err(Fault::conflict()),
                read => read.map_or(state.read_at, |it| it.read_at.max(state.read_at)),
            };
            newer.push((name.clone(), ItemState { read_at, ..state.clone() }));
        }
        Ok(newer)
    }
}
