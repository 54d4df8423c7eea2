//! Brings the ends of a tenant's holds nearer, for tests.

use chrono::TimeDelta;

use super::items;
use crate::db::batch::{self, Values};
use crate::db::{Fault, Lock, Row, Session, Statement};

pub async fn advance(
    session: &mut dyn Session,
    tenant: &str,
    time: TimeDelta,
) -> Result<(), Fault> {
    let held = Statement::new(
        "SELECT id FROM stockroom_items WHERE tenant = ? AND reserved > 0 ORDER BY sku, location",
        [tenant.into()],
    );
    let ids = session.collect(&held.uncached(), |row| row.int()).await?;
    // An expiry at or before the time up to which its item has settled would never be settled.
    // SQLite's clock may take a millisecond to get past that.
    let now = loop {
        let rows = items::lock_by_id(session, &ids, Lock::Wait).await?;
        let now = rows.iter().map(|(_, row)| row.read_at).max().unwrap_or_default();
        if rows.iter().all(|(_, row)| row.lapsed_through != now) {
            break now;
        }
    };
    let mut holds = Vec::new();
    for id in ids {
        let sql = "SELECT order_key, expires_at FROM stockroom_holds WHERE item_id = ? AND state = 'open' AND expires_at > ?";
        let (open, read) = (Statement::new(sql, [id.into(), now.into()]), |row: &mut dyn Row| {
            Ok((id, row.text()?, row.time()?))
        });
        holds.extend(session.collect(&open.uncached_on_mysql(), read).await?);
    }
    let rows = holds.iter().map(|(id, key, end)| {
        [(*id).into(), key.as_str().into(), tenant.into(), (*end - time).max(now).into()]
    });
    let (dialect, rows) = (session.dialect(), rows.collect::<Vec<Values<4>>>());
    for rows in batch::batches(dialect, &rows) {
        let ends =
            batch::table(dialect, "c", &["item_id", "order_key", "tenant", "expires_at"], rows)
                .uncached();
        let key = "i.order_key = c.order_key AND i.tenant = c.tenant AND i.item_id = c.item_id";
        session
            .execute(&batch::update(dialect, "stockroom_holds", ends, &["expires_at"], key))
            .await?;
    }
    Ok(())
}
