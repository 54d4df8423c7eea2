//! Writes one step of pruning.

use chrono::{DateTime, Utc};

use super::orders::{self, key_of};
use super::{Step, kept};
use crate::db::batch::{self, Values};
use crate::db::{Fault, Lock, Session, Statement};
use crate::rules::TenantItem;
use crate::storage::feed::{self, runs};
use crate::storage::{checkpoints, items};

/// It changes with each step, and whenever a consumer is added or moved back.
pub async fn version(session: &mut dyn Session) -> Result<i64, Fault> {
    let sql = "SELECT version FROM stockroom_pruned WHERE tenant = ''";
    session.one(&Statement::new(sql, []).uncached_on_mysql(), |row| row.int()).await
}

/// The items whose entries it passes or removes.
pub fn item_ids(step: &Step) -> Vec<i64> {
    let reached = step.reached.entries.iter().map(|(id, _)| id);
    let removed = step.orders.old.values().flat_map(|order| &order.entries);
    let mut ids: Vec<_> = reached.chain(removed).map(|(item_id, _)| *item_id).collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// `items` are the names of the [`item_ids`], sorted. They are locked last, as buyers need them.
pub async fn remove(
    session: &mut dyn Session,
    tenant: &str,
    before: DateTime<Utc>,
    step: &Step,
    items: &[TenantItem],
) -> Result<(), Fault> {
    let Step { reached, orders, .. } = step;
    remove_feed_rows(session, tenant, step).await?;

    let removed = orders.old.values().flat_map(|order| &order.entries).chain(&orders.loose);
    let mut removed: Vec<_> = removed.collect();
    removed.sort_unstable();
    let removed: Vec<Values<2>> =
        removed.iter().map(|(id, version)| [(*id).into(), (*version).into()]).collect();
    batch::delete(session, ("stockroom_ledger", "PRIMARY"), ["item_id", "version"], &removed)
        .await?;
    let were_kept = orders.old.iter().filter(|(_, order)| order.was_kept);
    kept::delete(session, tenant, were_kept.map(|(key, _)| key)).await?;
    let keyed = reached.entries.iter().filter_map(|(id, entry)| Some((key_of(entry)?, *id)));
    kept::insert(session, tenant, keyed.filter(|(key, _)| orders.young.contains_key(*key))).await?;

    // Whoever adds to an order has its items locked, so from here on nobody can.
    items::rows(session, items, Lock::Wait).await?;
    let facts = orders::read_facts(session, tenant, &orders.old).await?;
    if !facts.iter().zip(orders.old.values()).all(|(now, order)| now.is_old(&order.entries, before))
    {
        return Err(Fault::conflict());
    }
    let (mut holds, mut returns): (Vec<Values<2>>, Vec<Values<2>>) = Default::default();
    for (key, order) in &orders.old {
        holds.extend(order.facts.hold.map(|_| [key.as_str().into(), tenant.into()]));
        let by_item = order.entries.chunk_by(|a, b| a.0 == b.0).filter(|_| order.facts.returns > 0);
        returns.extend(by_item.map(|entries| [entries[0].0.into(), key.as_str().into()]));
    }
    batch::delete(session, ("stockroom_holds", "PRIMARY"), ["order_key", "tenant"], &holds).await?;
    batch::delete(session, ("stockroom_returns", "PRIMARY"), ["item_id", "order_key"], &returns)
        .await?;

    checkpoints::change(session, &item_ids(step), |all| {
        for ((item_id, _), entry) in &reached.entries {
            all.entry(*item_id).and_modify(|checkpoint| checkpoint.add(entry));
        }
    })
    .await?;
    if items.first().is_some_and(|name| name.item.is_limit()) {
        remove_unused_limits(session, &item_ids(step)).await?;
    }
    Ok(())
}

/// A limit with no count and no entry left is the same as one that was never used.
async fn remove_unused_limits(session: &mut dyn Session, ids: &[i64]) -> Result<(), Fault> {
    let (dialect, mut unused) = (session.dialect(), Vec::new());
    let ids: Vec<Values<1>> = ids.iter().map(|id| [(*id).into()]).collect();
    for ids in batch::batches(dialect, &ids) {
        let mut select = batch::table(dialect, "wanted", &["id"], ids).uncached_on_mysql();
        select.sql = format!(
            "SELECT i.id FROM {} {} WHERE i.sku = '' AND i.stock = 0 AND i.reserved = 0
                 AND (SELECT MIN(l.version) FROM stockroom_ledger l WHERE l.item_id = i.id) IS NULL",
            select.sql,
            items::join(dialect, "wanted.id")
        );
        unused.extend(session.collect(&select, |row| Ok([row.int()?.into()])).await?);
    }
    batch::delete(session, ("stockroom_items", "PRIMARY"), ["id"], &unused).await.map(drop)
}

async fn remove_feed_rows(
    session: &mut dyn Session,
    tenant: &str,
    step: &Step,
) -> Result<(), Fault> {
    let rows = &step.reached.rows;
    let last = rows.last().map_or(0, |(position, _)| *position);
    let sql = "UPDATE stockroom_pruned SET version = version + 1,
            last_position = CASE WHEN last_position < ? THEN ? ELSE last_position END
        WHERE tenant = '' AND version = ?";
    let guard = Statement::new(sql, [last, last, step.version].map(Into::into));
    if session.execute(&guard.uncached_on_mysql()).await? == 0 {
        return Err(Fault::conflict());
    }
    if last > 0 && !tenant.is_empty() {
        let upsert = session.dialect().upsert("tenant", &["last_position"]);
        let sql =
            format!("INSERT INTO stockroom_pruned (tenant, last_position) VALUES (?, ?) {upsert}");
        session
            .execute(&Statement::new(sql, [tenant.into(), last.into()]).uncached_on_mysql())
            .await?;
    }
    let positions: Vec<Values<1>> = rows.iter().map(|(position, _)| [(*position).into()]).collect();
    batch::delete(session, ("stockroom_feed", "PRIMARY"), ["last_position"], &positions).await?;

    let left = rows.iter().filter_map(|(position, left)| left.map(|run| (position, run)));
    let left: Vec<_> =
        left.map(|(at, run)| (*at, run.last - run.first + 1, runs::encode(&[run]))).collect();
    let left = left.iter().map(|(position, entries, runs)| {
        [
            (*position).into(),
            (*entries).into(),
            0_i64.into(),
            tenant.into(),
            runs.as_str().into(),
            step.reached.migrated_at.into(),
        ]
    });
    feed::insert(session, &Vec::from_iter(left)).await
}
