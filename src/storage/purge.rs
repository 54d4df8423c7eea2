//! Removes a tenant's rows, in steps that each make a short transaction.

use super::feed::pending::{self, Pending};
use super::items;
use super::prune::kept::{self, Kept};
use crate::db::{Fault, Lock, Session, Statement, Value, batch};

const ITEMS_PER_STEP: usize = 256;
const ENTRIES_PER_STEP: i64 = 20_000;

/// Removes some of the tenant's rows. Gives how many items went, or `None` if none is left.
///
/// An item goes last and together with the rest of its rows, so an interrupted purge leaves
/// nothing that the next one cannot find.
pub async fn step(session: &mut dyn Session, tenant: &str) -> Result<Option<usize>, Fault> {
    let kept = Kept::Table.page(session, tenant, "").await?;
    if kept::delete(session, tenant, &kept).await? > 0 {
        return Ok(Some(0));
    }
    let dialect = session.dialect();
    let index = dialect.force_index("stockroom_items_name");
    let sql = format!(
        "SELECT id FROM stockroom_items {index} WHERE tenant = ? ORDER BY sku, location LIMIT {}",
        ITEMS_PER_STEP + 1
    );
    let ids =
        session.collect(&Statement::new(sql, [tenant.into()]).uncached(), |row| row.int()).await?;
    if ids.is_empty() {
        let sql = "DELETE FROM stockroom_consumers WHERE tenant = ?";
        session.execute(&Statement::new(sql, [tenant.into()]).uncached()).await?;
        return Ok(None);
    }

    let mut budget = ENTRIES_PER_STEP;
    let (mut doomed, mut limits) = (Vec::new(), 0);
    // By id, because a range of names would also lock the next tenant's first row on MySQL.
    for (name, item) in
        items::lock_by_id(session, &ids[..ids.len().min(ITEMS_PER_STEP)], Lock::Wait).await?
    {
        let oldest = match item.version > budget {
            true => oldest_version(session, item.id).await?.unwrap_or(item.version),
            false => 1,
        };
        budget -= (item.version - oldest).max(0);
        if budget >= 0 {
            doomed.push([Value::from(item.id)]);
            limits += usize::from(name.item.is_limit());
            continue;
        }
        if doomed.is_empty() {
            let sql = "DELETE FROM stockroom_ledger WHERE item_id = ? AND version < ?";
            let before = oldest.saturating_add(ENTRIES_PER_STEP);
            session
                .execute(&Statement::new(sql, [item.id.into(), before.into()]).uncached())
                .await?;
        }
        break;
    }
    if doomed.is_empty() {
        return Ok(Some(0));
    }
    for (table, index, column) in [
        ("stockroom_returns", "PRIMARY", "item_id"),
        ("stockroom_holds", "stockroom_holds_expiry", "item_id"),
        ("stockroom_ledger", "PRIMARY", "item_id"),
        ("stockroom_items", "PRIMARY", "id"),
    ] {
        batch::delete(session, (table, index), [column], &doomed).await?;
    }
    if doomed.len() == ids.len() {
        for insert in pending::inserts(dialect, &[Pending::purge(tenant)]) {
            session.execute(&insert).await?;
        }
    }
    Ok(Some(doomed.len() - limits))
}

async fn oldest_version(session: &mut dyn Session, id: i64) -> Result<Option<i64>, Fault> {
    let statement =
        Statement::new("SELECT MIN(version) FROM stockroom_ledger WHERE item_id = ?", [id.into()]);
    session.one(&statement.uncached_on_mysql(), |row| row.nullable_int()).await
}
