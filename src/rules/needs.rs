//! What must be read to decide a command. The scheduler and storage see nothing else of it.

use smol_str::SmolStr;

use super::{Command, TenantItem, TenantKey, Verb};
use crate::ItemKey;

/// From this cost on, a request is slow enough to be kept out of the rounds of small ones.
pub const BULK_COST: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Needs<'c> {
    pub tenant: &'c SmolStr,
    key: &'c SmolStr,
    order: &'c SmolStr,
    lines: &'c [(ItemKey, i64)],
    pub hold: HoldNeed,
    /// The sale that its order key may name, and what has been returned of its lines.
    pub returns: bool,
    /// The audit of its items.
    pub audit: bool,
    /// Whether its items are expected to be absent.
    pub creates: bool,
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
            hold: match verb {
                Verb::Reserve(_) => HoldNeed::Absent,
                _ if self.intent.order.is_some() => HoldNeed::Existing,
                _ => HoldNeed::No,
            },
            returns: matches!(verb, Verb::Return),
            audit: matches!(verb, Verb::Repair),
            creates: matches!(verb, Verb::Create),
            counters_only: matches!(
                verb,
                Verb::Take | Verb::Restock | Verb::Adjust | Verb::Transfer
            ),
        }
    }
}

impl<'c> Needs<'c> {
    /// The items that it names. Its hold may have more.
    pub fn items(self) -> impl ExactSizeIterator<Item = TenantItem> + 'c {
        self.lines.iter().map(|(item, _)| TenantItem::new(self.tenant, item))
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
        self.lines.len().max(hold_lines).max(if self.audit { BULK_COST } else { 1 })
    }
}
