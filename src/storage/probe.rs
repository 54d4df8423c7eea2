//! Asks about rows that an ordinary read cannot see.

use super::holds::key_values;
use super::items::{self, name_values};
use crate::db::batch::{self, Lookup, Values};
use crate::db::{Dialect, Fault, Lock, Session, Statement};
use crate::rules::{Changes, TenantItem, TenantKey};

/// Fails at once if `changes` would have to wait for somebody's uncommitted key or item.
///
/// Only MySQL needs this. Its inserts cannot be told to wait for less than a second.
pub async fn uncommitted_duplicates(
    session: &mut dyn Session,
    changes: &Changes<'_>,
) -> Result<(), Fault> {
    let dialect = session.dialect();
    if dialect != Dialect::Mysql {
        return Ok(());
    }
    let keys = changes.entries.iter().filter(|entry| entry.line == 0).filter_map(|entry| {
        let (key, tenant) = (entry.key?.0, &changes.items[entry.slot].name.tenant);
        Some([key.as_str().into(), tenant.as_str().into(), entry.line.into()])
    });
    let keys: Vec<Values<3>> = keys.collect();
    // These are the entries that a second use of a key would collide with.
    let lookup = Lookup {
        select: "1",
        from: &format!("stockroom_ledger {}", dialect.force_index("stockroom_ledger_key")),
        columns: ["request_key", "tenant", "line"],
        lock: Lock::Now,
        with_time: false,
        is_frequent: false,
    };
    lookup.run(session, &keys, &mut |_| Ok(())).await?;
    let new = changes.changed_items().filter(|item| item.seen.is_none());
    let names: Vec<_> = new.map(|item| item.name.clone()).collect();
    items::rows(session, &names, Lock::Now).await.map(drop)
}

/// Asks for a restart if any of these is absent only from the caller's PostgreSQL snapshot.
///
/// No read gets past that snapshot, but an insert fails if it meets a newer row. It is undone.
pub(super) async fn absences(
    session: &mut dyn Session,
    items: &[&TenantItem],
    orders: &[TenantKey],
) -> Result<(), Fault> {
    if items.is_empty() && orders.is_empty() || !keeps_snapshot(session).await? {
        return Ok(());
    }
    session.script("SAVEPOINT stockroom_probe").await?;
    let names: Vec<_> = items.iter().copied().map(name_values).collect();
    let item = "stockroom_items (tenant, sku, location, stock) SELECT *, 0";
    try_insert(session, item, ["tenant", "sku", "location"], &names).await?;
    let keys: Vec<_> = orders.iter().map(key_values).collect();
    let entry =
        "stockroom_ledger (request_key, tenant, item_id, version, stock_change, stock, kind)
        SELECT *, 0, 0, 0, 0, ''";
    try_insert(session, entry, ["request_key", "tenant"], &keys).await?;
    session.script("ROLLBACK TO stockroom_probe; RELEASE stockroom_probe").await
}

/// Whether all reads of this PostgreSQL transaction use one snapshot.
pub(super) async fn keeps_snapshot(session: &mut dyn Session) -> Result<bool, Fault> {
    let level = Statement::new("SELECT current_setting('transaction_isolation')", []);
    Ok(session.one(&level, |row| row.text()).await? != "read committed")
}

async fn try_insert<const N: usize>(
    session: &mut dyn Session,
    insert: &str,
    columns: [&str; N],
    rows: &[Values<'_, N>],
) -> Result<(), Fault> {
    if !rows.is_empty() {
        let mut table = batch::table(Dialect::Postgres, "r", &columns, rows);
        table.sql = format!("INSERT INTO {insert} FROM {} ON CONFLICT DO NOTHING", table.sql);
        session.execute(&table).await?;
    }
    Ok(())
}
