//! Old entries whose orders are not old yet: `stockroom_kept`.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use smol_str::SmolStr;

use super::orders::Orders;
use crate::db::batch::{self, Lookup, Values};
use crate::db::{Fault, Lock, Row, Session, Statement};
use crate::rules::EntryId;

const ORDERS_PER_STEP: usize = 512;

const COLUMNS: [&str; 4] = ["tenant", "order_key", "item_id", "version"];

type ByOrder = BTreeMap<SmolStr, Vec<EntryId>>;

pub enum Kept {
    Table,
    /// For a dry run, which changes only this.
    Copy(ByOrder),
}

impl Kept {
    pub async fn copy(session: &mut dyn Session, tenant: &str) -> Result<Self, Fault> {
        let mut all = ByOrder::new();
        loop {
            let after = all.last_key_value().map_or("", |(key, _)| key);
            let keys = Self::Table.page(session, tenant, after).await?;
            if keys.is_empty() {
                return Ok(Self::Copy(all));
            }
            all.extend(Self::Table.entries(session, tenant, &keys).await?);
        }
    }

    /// The keys of the next orders after `after`.
    pub async fn page(
        &self,
        session: &mut dyn Session,
        tenant: &str,
        after: &str,
    ) -> Result<Vec<SmolStr>, Fault> {
        if let Self::Copy(all) = self {
            let later = all.range::<str, _>((Excluded(after), Unbounded));
            return Ok(later.take(ORDERS_PER_STEP).map(|(key, _)| key.clone()).collect());
        }
        let sql = "SELECT order_key FROM stockroom_kept WHERE tenant = ? AND order_key > ?
            ORDER BY order_key LIMIT ?";
        let statement = Statement::new(sql, [tenant.into(), after.into(), ORDERS_PER_STEP.into()]);
        let mut keys = session
            .collect(&statement.uncached_on_mysql(), |row| Ok(SmolStr::from(row.text()?)))
            .await?;
        keys.dedup();
        Ok(keys)
    }

    pub async fn entries(
        &self,
        session: &mut dyn Session,
        tenant: &str,
        keys: &[SmolStr],
    ) -> Result<ByOrder, Fault> {
        if let Self::Copy(all) = self {
            return Ok(keys
                .iter()
                .filter_map(|key| Some((key.clone(), all.get(key)?.clone())))
                .collect());
        }
        let lookup = Lookup {
            select: "k.order_key, k.item_id, k.version",
            from: &format!("stockroom_kept k {}", session.dialect().force_index("PRIMARY")),
            columns: ["k.tenant", "k.order_key"],
            lock: Lock::None,
            with_time: false,
            is_frequent: false,
        };
        let mut found = ByOrder::new();
        let mut add = |row: &mut dyn Row| {
            found.entry(row.text()?.into()).or_default().push((row.int()?, row.int()?));
            Ok(())
        };
        lookup.run(session, &names(tenant, keys), &mut add).await?;
        Ok(found)
    }

    pub fn update_copy(&mut self, orders: Orders) {
        if let Self::Copy(all) = self {
            orders.old.keys().for_each(|key| drop(all.remove(key)));
            all.extend(orders.young.into_iter().map(|(key, order)| (key, order.entries)));
        }
    }
}

fn names<'a>(tenant: &'a str, keys: impl IntoIterator<Item = &'a SmolStr>) -> Vec<Values<'a, 2>> {
    keys.into_iter().map(|key| [tenant.into(), key.as_str().into()]).collect()
}

pub async fn insert<'a>(
    session: &mut dyn Session,
    tenant: &'a str,
    entries: impl Iterator<Item = (&'a str, EntryId)>,
) -> Result<(), Fault> {
    let row = |(key, (item_id, version)): (&'a str, EntryId)| {
        [tenant.into(), key.into(), item_id.into(), version.into()]
    };
    let rows = Vec::from_iter(entries.map(row));
    batch::insert(session, "stockroom_kept", &COLUMNS, &rows, |it| it.uncached_on_mysql()).await
}

pub async fn delete<'a>(
    session: &mut dyn Session,
    tenant: &'a str,
    keys: impl IntoIterator<Item = &'a SmolStr>,
) -> Result<usize, Fault> {
    batch::delete(
        session,
        ("stockroom_kept", "PRIMARY"),
        ["tenant", "order_key"],
        &names(tenant, keys),
    )
    .await
}
