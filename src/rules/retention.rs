//! What pruning may remove, and what it must remember of it.

use chrono::{DateTime, Utc};

use crate::{Entry, EntryKind, HoldState};

/// Names a ledger entry: its item's id, and its version.
pub type EntryId = (i64, i64);

/// What the tables say of an order, apart from the entries that pruning has reached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OrderFacts {
    /// The state of its hold, if it has one.
    pub hold: Option<HoldState>,
    /// When it ended, if its `entries` may not show that.
    pub ended_at: Option<DateTime<Utc>>,
    /// Its lines, its returns, and the last entry of its hold for each item.
    pub entries: Vec<EntryId>,
    /// How many of those are returns.
    pub returns: usize,
}

impl OrderFacts {
    /// Whether all of the order is among the `old` entries, which are sorted.
    pub fn is_old(&self, old: &[EntryId], before: DateTime<Utc>) -> bool {
        !self.hold.is_some_and(HoldState::is_live)
            && self.ended_at.is_none_or(|time| time < before)
            && self.entries.iter().all(|entry| old.binary_search(entry).is_ok())
    }
}

/// The sum of an item's ledger up to a version, from which the next audit goes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub item_id: i64,
    /// Zero if there is none yet.
    pub version: i64,
    pub stock: i64,
    /// Versions that have no entry.
    pub gaps: i64,
    /// The time of the latest entry that pruning has reached, in microseconds since 1970.
    pub pruned_micros: i64,
}

impl Checkpoint {
    /// Adds the item's next entry as the audit would, so that a finding outlives the entries.
    pub fn add(&mut self, entry: &Entry) {
        self.pruned_micros = self.pruned_micros.max(entry.at.timestamp_micros());
        if entry.version <= self.version {
            return;
        }
        let starts_afresh =
            entry.kind == EntryKind::Correction || self.version == 0 && entry.version > 1;
        (self.stock, self.gaps) = match starts_afresh {
            true => (entry.stock, 0),
            false => (
                self.stock.saturating_add(entry.change),
                self.gaps + entry.version - self.version - 1,
            ),
        };
        self.version = entry.version;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_is_old_once_all_of_it_is() {
        use HoldState::{Allocated, Confirmed, Lapsed, Open};
        let time = |seconds| DateTime::from_timestamp(seconds, 0).unwrap();
        // The hold, the time of its end, the order's entries, and whether it is old at time 10.
        for (hold, ended_at, entries, expected) in [
            (None, None, vec![], true),
            (None, None, vec![(1, 5), (2, 7)], true),
            (None, None, vec![(1, 5), (1, 6)], false),
            (Some(Open), None, vec![(1, 5)], false),
            (Some(Allocated), None, vec![(1, 5)], false),
            (Some(Lapsed), Some(9), vec![(1, 5)], true),
            (Some(Lapsed), Some(10), vec![(1, 5)], false),
            (Some(Confirmed), None, vec![(2, 7)], true),
            (Some(Confirmed), None, vec![(2, 8)], false),
        ] {
            let facts = OrderFacts { hold, ended_at: ended_at.map(time), entries, returns: 0 };
            assert_eq!(facts.is_old(&[(1, 5), (2, 7)], time(10)), expected, "{facts:?}");
        }
    }
}
