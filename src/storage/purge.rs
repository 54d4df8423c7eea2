//! Removes a tenant's rows, in steps that each make a short transaction.

use super::items;
use crate::db::{Dialect, Fault, Lock, Session, Statement, Value, batch};

const ITEMS_PER_STEP: usize = 256;
const ENTRIES_PER_STEP: i64 = 20_000;

/// Removes some of the tenant's rows. Gives how many items went, or `None` if none is left.
///
/// An item goes last and together with the rest of its rows, so an interrupted purge leaves
/// nothing that the next one cannot find.
pub async fn step(session: &mut dyn Session, tenant: &str) -> Result<Option<usize>, Fault> {
    let dialect = session.dialect();
    let index = dialect.force_index("stockroom_items_name");
    let sql = format!(
        "SELECT id FROM stockroom_items {index} WHERE tenant = ? ORDER BY sku, location LIMIT {ITEMS_PER_STEP}"
    );
    let ids =
        session.collect(&Statement::new(sql, [tenant.into()]).uncached(), |row| row.int()).await?;
    if ids.is_empty() {
        return Ok(None);
    }

    let mut budget = ENTRIES_PER_STEP;
    let mut doomed = Vec::new();
    // By id, because a range of names would also lock the next tenant's first row on MySQL.
    for (_, item) in items::lock_by_id(session, &ids, Lock::Wait).await? {
        let oldest = match item.version > budget {
            true => oldest_version(session, item.id).await?.unwrap_or(item.version),
            false => 1,
        };
        budget -= (item.version - oldest).max(0);
        if budget >= 0 {
            doomed.push([Value::from(item.id)]);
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
        let mut delete = batch::table(dialect, "doomed", &["id"], &doomed).uncached();
        delete.sql = match dialect {
            // MySQL waits for every locked row that it reads, and for the one after a range too.
            Dialect::Mysql => format!(
                "DELETE t FROM {} STRAIGHT_JOIN {table} t {} ON t.{column} = doomed.id",
                delete.sql,
                dialect.force_index(index)
            ),
            _ => format!("DELETE FROM {table} WHERE {column} IN (SELECT id FROM {})", delete.sql),
        };
        session.execute(&delete).await?;
    }
    Ok(Some(doomed.len()))
}

async fn oldest_version(session: &mut dyn Session, id: i64) -> Result<Option<i64>, Fault> {
    let statement =
        Statement::new("SELECT MIN(version) FROM stockroom_ledger WHERE item_id = ?", [id.into()]);
    session.one(&statement.uncached_on_mysql(), |row| row.nullable_int()).await
}
