//! Finds all the entries of one order, though the ledger has no index by order.
//!
//! Its first request and its returns are found by their keys. A hold's rows name its last entries,
//! and each of those the one before.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::feed::runs;
use super::{holds, ledger, returns};
use crate::Entry;
use crate::db::{Fault, Lock, Session, Statement};
use crate::rules::{EntryId, TenantKey};

/// Oldest first.
pub async fn read(session: &mut dyn Session, order: &TenantKey) -> Result<Vec<Entry>, Fault> {
    let name = std::slice::from_ref(order);
    let first: Vec<_> =
        ledger::entry_ids(session, name).await?.into_iter().map(|(_, id, _)| id).collect();
    let holds = holds::read(session, name, Lock::None).await?;
    let mut ids = first.clone();
    if let Some(hold) = holds.records.get(order) {
        let last = hold.rows.iter().map(|row| (holds.items[&order.item(&row.item)].0, row.version));
        ids.extend(last.clone());
        let records = ledger::records(session, name, Lock::None).await?;
        if records.get(order).is_none_or(|it| it.attempt == Some(0)) {
            for (item_id, _) in last {
                let since = first.iter().find(|id| id.0 == item_id).map_or(0, |id| id.1);
                ids.extend(search(session, order, (item_id, since)).await?);
            }
        }
    }
    let mut lines: Vec<_> = ids.iter().map(|(item_id, _)| (*item_id, order.key.clone())).collect();
    lines.sort_unstable();
    lines.dedup();
    let returned = returns::read(session, &lines, Lock::None).await?;
    ids.extend(returned.into_keys().map(|((item_id, _), version)| (item_id, version)));

    let mut entries = BTreeMap::new();
    while !ids.is_empty() {
        ids.sort_unstable();
        ids.dedup();
        let mut keys = Vec::new();
        for (id, stored) in runs::read(session, std::mem::take(&mut ids)).await? {
            ids.push((id.0, stored.previous_version));
            // A return to another location has entries that nothing else leads to.
            let is_return =
                stored.entry.kind == crate::EntryKind::Return && stored.entry.change == 0;
            keys.extend(
                stored
                    .entry
                    .key
                    .as_ref()
                    .filter(|_| is_return)
                    .map(|key| TenantKey::new(&order.tenant, &key.into())),
            );
            entries.insert(id, stored.entry);
        }
        keys.sort_unstable();
        keys.dedup();
        ids.extend(ledger::entry_ids(session, &keys).await?.into_iter().map(|(_, id, _)| id));
        ids.retain(|id| id.1 > 0 && !entries.contains_key(id));
    }
    Ok(in_order(entries))
}

/// A hold from before the feed has no such chain, so its items' ledgers are searched.
async fn search(
    session: &mut dyn Session,
    order: &TenantKey,
    (item_id, since): EntryId,
) -> Result<Vec<EntryId>, Fault> {
    let sql =
        "SELECT version FROM stockroom_ledger WHERE item_id = ? AND version > ? AND order_key = ?";
    let select = Statement::new(sql, [item_id.into(), since.into(), order.key.as_str().into()]);
    session.collect(&select.uncached(), |row| Ok((item_id, row.int()?))).await
}

/// By time, and within one commit by each item's versions.
fn in_order(entries: BTreeMap<EntryId, Entry>) -> Vec<Entry> {
    let mut ranks = HashMap::<_, usize>::default();
    let rank = |((item_id, _), entry): (EntryId, Entry)| {
        (*ranks.entry((item_id, entry.at)).and_modify(|it| *it += 1).or_default(), entry)
    };
    let mut ranked: Vec<_> =
        entries.into_iter().filter(|(_, it)| it.is_of_item()).map(rank).collect();
    ranked
        .sort_by(|(a_rank, a), (b_rank, b)| (a.at, a_rank, &a.item).cmp(&(b.at, b_rank, &b.item)));
    ranked.into_iter().map(|(_, entry)| entry).collect()
}
