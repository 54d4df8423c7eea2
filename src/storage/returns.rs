//! Reads and writes of `stockroom_returns`.

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::db::batch::{self, Lookup};
use crate::db::{Fault, Lock, Row, Session};
use crate::rules::Changes;

/// An item's id, and the key of an order.
pub type OrderLine = (i64, SmolStr);

/// The units of each return of `lines`, by line and ledger version.
pub async fn read(
    session: &mut dyn Session,
    lines: &[OrderLine],
    lock: Lock,
) -> Result<HashMap<(OrderLine, i64), i64>, Fault> {
    let lookup = Lookup {
        select: "r.item_id, r.order_key, r.version, r.quantity",
        from: &format!("stockroom_returns r {}", session.dialect().force_index("PRIMARY")),
        columns: ["r.item_id", "r.order_key"],
        lock,
        with_time: false,
        is_frequent: false,
    };
    let wanted: Vec<_> =
        lines.iter().map(|(id, key)| [(*id).into(), key.as_str().into()]).collect();
    let mut returns = HashMap::default();
    let mut add = |row: &mut dyn Row| {
        returns.insert(((row.int()?, row.text()?.into()), row.int()?), row.int()?);
        Ok(())
    };
    lookup.run(session, &wanted, &mut add).await?;
    Ok(returns)
}

pub async fn write(session: &mut dyn Session, changes: &Changes<'_>) -> Result<(), Fault> {
    let rows = changes.returns.iter().map(|(index, units)| {
        let entry = &changes.entries[*index];
        let item = &changes.items[entry.slot];
        let (tenant, version) = (item.name.tenant.as_str(), entry.after.version);
        [tenant.into(), entry.order.into(), item.state.id.into(), version.into(), (*units).into()]
    });
    let (columns, rows) =
        (["tenant", "order_key", "item_id", "version", "quantity"], rows.collect::<Vec<_>>());
    batch::insert(session, "stockroom_returns", &columns, &rows, |insert| {
        insert.uncached_on_mysql()
    })
    .await
}
