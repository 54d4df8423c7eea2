//! What must be read to decide a command. The scheduler and storage see nothing else of it.

use smol_str::SmolStr;

use super::fingerprint::Fingerprint;
use super::{Command, Options, TenantItem, TenantKey, Verb};
use crate::model::Basis;
use crate::{Count, ItemKey};

/// From this cost on, a request is slow enough to be kept out of the rounds of small ones.
pub const BULK_COST: usize = 64;

/// Reading more candidates than this takes as long as a bulk request.
const MANY_CANDIDATES: usize = 8192;

#[derive(Clone, Copy, Debug)]
pub struct Needs<'c> {
    pub tenant: &'c SmolStr,
    key: &'c SmolStr,
    order: &'c SmolStr,
    lines: &'c [(ItemKey, i64)],
    options: Option<&'c Options>,
    counts: &'c [Count],
    pub hold: HoldNeed,
    /// The sale that its order key may name, and what has been returned of its lines.
    pub returns: bool,
    /// The audit of its items.
    pub audit: bool,
    /// Whether its items are expected to be absent.
    pub creates: bool,
    /// The items of its SKUs at all locations.
    pub all_locations: bool,
    /// Whether a line may name a kit, and then needs its parts.
    pub kits: bool,
    /// Whether it reads and writes nothing but the counters of its items.
    pub counters_only: bool,
}

/// Whether it needs the hold that its order key names, with all of that hold's items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldNeed {
    No,
    /// Only to see that there is none. A hold outlives a key that is pruned from the ledger.
    Absent,
    Existing,
}

impl Command {
    pub fn needs(&self) -> Needs<'_> {
        let verb = &self.intent.verb;
        Needs {
            tenant: &self.tenant,
            key: &self.key,
            order: self.order_key(),
            lines: &self.intent.lines,
            options: self.intent.options.as_deref(),
            counts: if let Verb::Stocktake { counts, .. } = verb { counts } else { &[] },
            hold: match verb {
                Verb::Reserve(_) => HoldNeed::Absent,
                _ if self.intent.order.is_some() => HoldNeed::Existing,
                _ => HoldNeed::No,
            },
            returns: matches!(verb, Verb::Return),
            audit: matches!(verb, Verb::Repair),
            creates: matches!(verb, Verb::Create),
            all_locations: matches!(verb, Verb::DefineKit(_)),
            kits: matches!(verb, Verb::Take | Verb::Reserve(_) | Verb::Resize | Verb::Return),
            counters_only: matches!(
                verb,
                Verb::Take | Verb::Restock | Verb::Adjust | Verb::Transfer
            ),
        }
    }
}

impl<'c> Needs<'c> {
    /// The rows that it is sure to need. Its hold may have more, and so may its kits and its choice.
    pub fn items(self) -> impl Iterator<Item = TenantItem> + 'c {
        let lines = if self.chooses() { &[] } else { self.lines };
        let further = self.options.map_or_else(Vec::new, |options| options.rows(lines));
        let further =
            further.into_iter().map(|item| TenantItem { tenant: self.tenant.clone(), item });
        further.chain(lines.iter().map(|(item, _)| TenantItem::new(self.tenant, item)))
    }

    /// The items whose stock it needs as of a time, in microseconds since 1970.
    pub fn baselines(self) -> impl Iterator<Item = (TenantItem, i64)> + 'c {
        self.counts.iter().filter_map(|count| match count.basis {
            Basis::Time(micros) => Some((TenantItem::new(self.tenant, &count.item), micros)),
            _ => None,
        })
    }

    /// Whether it reads entries without a bound, which is too slow to repeat or to make others wait for.
    pub fn scans_ledger(self) -> bool {
        self.audit || self.counts.iter().any(|count| matches!(count.basis, Basis::Time(_)))
    }

    /// Whether it reads nothing that changes but items and holds. Only those are passed from a round
    /// to its successor.
    pub fn may_pipeline(self) -> bool {
        self.counters_only || self.hold != HoldNeed::No && !self.returns
    }

    /// Whether the rules pick its rows. They then ask for what they need to read and to lock.
    pub fn chooses(self) -> bool {
        self.options.is_some_and(|it| it.candidates.is_some() || it.terms.sourcing.is_some())
    }

    /// Its lines at the location that it prefers, for which it would wait.
    pub fn preferred_items(self) -> impl Iterator<Item = TenantItem> + 'c {
        let sourcing = self.options.and_then(|it| it.terms.sourcing.as_ref());
        sourcing.into_iter().flat_map(move |sourcing| {
            let first = sourcing.locations[0].name();
            self.lines.iter().map(move |(item, _)| TenantItem::new(self.tenant, &item.or_at(first)))
        })
    }

    /// The items of its alternatives, best first. It would not wait for one while another is free.
    pub fn candidates(self) -> impl Iterator<Item = TenantItem> + 'c {
        let lines =
            self.options.and_then(|it| it.candidates.as_ref()).map_or(&[][..], |it| &it.lines);
        lines.iter().map(|(item, _)| TenantItem::new(self.tenant, item))
    }

    /// What tells its candidates from those of other requests.
    pub fn list(self) -> Option<(&'c SmolStr, Fingerprint)> {
        Some((self.tenant, self.options?.candidates.as_ref()?.digest))
    }

    pub fn key(self) -> TenantKey {
        TenantKey::new(self.tenant, self.key)
    }

    /// The hold that it makes, or the hold or sale that it acts on.
    pub fn order(self) -> Option<TenantKey> {
        (self.hold != HoldNeed::No).then(|| TenantKey::new(self.tenant, self.order))
    }

    /// Roughly the rows that it reads and writes, given those of its hold.
    pub fn cost(self, hold_lines: usize) -> usize {
        let (mut lines, mut candidates) = (self.lines.len(), 0);
        if let Some(options) = self.options {
            let locations = options.terms.sourcing.as_ref().map_or(1, |it| it.locations.len());
            candidates = lines * locations;
            if let Some(list) = &options.candidates {
                let count = list.count.map(|count| list.len().min(count as usize));
                (lines, candidates) = (count.unwrap_or(list.ends[0]), list.lines.len() * locations);
            }
        }
        let least = if self.scans_ledger() || candidates > MANY_CANDIDATES { BULK_COST } else { 1 };
        lines.max(hold_lines).max(least)
    }
}
