//! Sorts the entries that a step has reached into orders, and the orders into old and young.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use foldhash::HashMap;
use smol_str::SmolStr;

use super::kept::Kept;
use super::walk::Reached;
use crate::db::{Fault, Lock, Session};
use crate::rules::{EntryId, OrderFacts, TenantKey};
use crate::storage::{holds, ledger, returns};
use crate::{Entry, EntryKind, HoldState, Pruned};

#[derive(Default)]
pub struct Orders {
    pub old: BTreeMap<SmolStr, Order>,
    pub young: BTreeMap<SmolStr, Order>,
    /// Entries of no order: those that settle many lapses at once.
    pub loose: Vec<EntryId>,
}

#[derive(Default)]
pub struct Order {
    /// Its old entries, sorted.
    pub entries: Vec<EntryId>,
    /// Whether some of those were kept by an earlier step.
    pub was_kept: bool,
    /// The kind of the request that began it, if this step has reached that, with all its lines.
    begun_by: Option<EntryKind>,
    pub facts: OrderFacts,
}

/// The key of the order that `entry` belongs to.
pub fn key_of(entry: &Entry) -> Option<&str> {
    entry.order.as_deref().or(entry.key.as_deref())
}

impl Orders {
    /// Takes the orders of the `reached` entries, and those with the `keys`.
    pub async fn sort(
        session: &mut dyn Session,
        tenant: &str,
        before: DateTime<Utc>,
        reached: &Reached,
        keys: Vec<SmolStr>,
        kept: &Kept,
    ) -> Result<Self, Fault> {
        let mut all: BTreeMap<_, _> = keys.into_iter().map(|key| (key, Order::default())).collect();
        let mut loose = Vec::new();
        for (id, entry) in &reached.entries {
            let Some(key) = key_of(entry) else {
                loose.push(*id);
                continue;
            };
            let order = all.entry(key.into()).or_default();
            order.entries.push(*id);
            if entry.order.is_none() && entry.is_of_item() && !reached.is_by_item {
                order.begun_by = Some(entry.kind);
            }
        }
        let earlier = all.iter().filter(|(_, order)| order.begun_by.is_none());
        let earlier: Vec<_> = earlier.map(|(key, _)| key.clone()).collect();
        let mut earlier = kept.entries(session, tenant, &earlier).await?;
        for (key, order) in &mut all {
            if let Some(entries) = earlier.remove(key) {
                order.entries.extend(entries);
                order.was_kept = true;
            }
            order.entries.sort_unstable();
        }

        let facts = read_facts(session, tenant, &all).await?;
        all.values_mut().zip(facts).for_each(|(order, facts)| order.facts = facts);
        let is_old = |(_, order): &(_, Order)| {
            // Nothing lists a hold's entries, so they are all there only when every item is done.
            let may_lack_some = reached.is_by_item && order.facts.hold.is_some();
            !may_lack_some && order.facts.is_old(&order.entries, before)
        };
        let (old, young) = all.into_iter().partition(is_old);
        Ok(Self { old, young, loose })
    }

    pub fn count(&self, total: &mut Pruned) {
        total.entries += self.loose.len() as u64;
        for order in self.old.values() {
            total.orders += 1;
            total.entries += order.entries.len() as u64;
            total.holds += u64::from(order.facts.hold.is_some());
            total.returns += order.facts.returns as u64;
        }
    }
}

/// The facts of each of `orders`.
pub async fn read_facts(
    session: &mut dyn Session,
    tenant: &str,
    orders: &BTreeMap<SmolStr, Order>,
) -> Result<Vec<OrderFacts>, Fault> {
    let tenant = SmolStr::new(tenant);
    let name = |key: &SmolStr| TenantKey::new(&tenant, key);
    let may_be = |kind, order: &Order| order.begun_by.is_none_or(|begun_by| begun_by == kind);
    let held = orders.iter().filter(|(_, order)| may_be(EntryKind::Reserve, order));
    let held: Vec<_> = held.map(|(key, _)| name(key)).collect();
    let holds = holds::read(session, &held, Lock::None).await?;

    let mut all: HashMap<&str, OrderFacts> = HashMap::default();
    let (mut lines, mut last_requests) = (Vec::new(), HashMap::default());
    for (key, order) in orders {
        let (facts, hold) = (all.entry(key).or_default(), holds.records.get(&name(key)));
        if let Some(hold) = hold {
            facts.hold = Some(hold.state);
            facts.ended_at = (hold.state == HoldState::Lapsed).then(|| hold.expires_at());
            let rows = hold.rows.iter().filter(|row| row.version > 0);
            facts
                .entries
                .extend(rows.map(|row| (holds.items[&name(key).item(&row.item)].0, row.version)));
        }
        let last_request = match hold {
            // A hold from before the feed does not say which entries are its last.
            Some(hold) => hold.closed_by.as_ref().filter(|_| facts.entries.is_empty()),
            None => order.begun_by.is_none().then_some(key),
        };
        last_requests.extend(last_request.map(|request| (name(request), key.as_str())));
        if may_be(EntryKind::Sale, order) || hold.is_some() {
            let by_item = order.entries.chunk_by(|a, b| a.0 == b.0);
            lines.extend(by_item.map(|entries| (entries[0].0, key.clone())));
        }
    }
    let requests: Vec<_> = last_requests.keys().cloned().collect();
    for (request, id, at) in ledger::entry_ids(session, &requests).await? {
        if let Some(facts) = last_requests.get(&name(&request)).and_then(|key| all.get_mut(key)) {
            facts.entries.push(id);
            facts.ended_at = facts.ended_at.max(Some(at));
        }
    }
    for ((item_id, key), version) in returns::read(session, &lines, Lock::None).await?.into_keys() {
        if let Some(facts) = all.get_mut(key.as_str()) {
            facts.entries.push((item_id, version));
            facts.returns += 1;
        }
    }
    Ok(orders.keys().map(|key| all.remove(key.as_str()).unwrap_or_default()).collect())
}
