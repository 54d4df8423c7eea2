//! Reads of `stockroom_items`.

use chrono::{DateTime, Utc};
use diesel::QueryResult;

use crate::db::batch::{self, Lookup, Values};
use crate::db::{Dialect, Fault, Lock, Row, Session, Statement, Value};
use crate::rules::{ItemState, TenantItem};
use crate::{ItemKey, Listing};

pub type Found = (TenantItem, ItemState);

pub(super) const NAME: &str = "i.tenant, i.sku, i.location";

/// The columns that [`read_state`] expects before the clock.
pub(super) const STATE: &str = "i.id, i.version, i.stock, i.reserved, i.backorder_limit, \
    i.deleted, i.counted_version, i.lapsed_through";

pub(super) fn read_state(row: &mut dyn Row) -> QueryResult<ItemState> {
    Ok(ItemState {
        id: row.int()?,
        version: row.int()?,
        stock: row.int()?,
        reserved: row.int()?,
        backorder_limit: row.int()?,
        deleted: row.flag()?,
        counted_version: row.int()?,
        lapsed_through: row.time()?,
        read_at: row.time()?,
        lapsed: 0,
    })
}

/// Reads `i.sku, i.location`.
pub(super) fn read_key(row: &mut dyn Row) -> QueryResult<ItemKey> {
    let (sku, location) = (row.text()?, row.text()?);
    Ok(ItemKey::at(sku, Some(&*location).filter(|name| !name.is_empty())))
}

/// Reads [`NAME`], [`STATE`] and the clock.
pub(super) fn read_found(row: &mut dyn Row) -> QueryResult<Found> {
    let (tenant, item) = (row.text()?.into(), read_key(row)?);
    Ok((TenantItem { tenant, item }, read_state(row)?))
}

pub(super) fn name_values(name: &TenantItem) -> Values<'_, 3> {
    let location = name.item.location().unwrap_or_default();
    [name.tenant.as_str(), name.item.sku(), location].map(Value::from)
}

/// Joins each row of the table before it to the item whose id is `id`, as `i`.
pub(super) fn join(dialect: Dialect, id: &str) -> String {
    if dialect == Dialect::Postgres {
        // `OFFSET 0` keeps this one index probe for each row, whatever the statistics.
        return format!(", LATERAL (SELECT * FROM stockroom_items WHERE id = {id} OFFSET 0) i");
    }
    let (join, index) = (dialect.ordered_join(), dialect.force_index("PRIMARY"));
    format!("{join} stockroom_items i {index} ON i.id = {id}")
}

/// Selects from the rows of `names`, which are sorted, tombstones included.
pub(super) async fn select<T: Send>(
    session: &mut dyn Session,
    names: &[TenantItem],
    (select, with_time): (&str, bool),
    lock: Lock,
    read: fn(&mut dyn Row) -> QueryResult<T>,
) -> Result<Vec<T>, Fault> {
    let index = session.dialect().force_index("stockroom_items_name");
    let from = &format!("stockroom_items i {index}");
    let columns = ["i.tenant", "i.sku", "i.location"];
    let is_frequent = lock != Lock::Now;
    let lookup = Lookup { select, from, columns, lock, with_time, is_frequent };
    let wanted: Vec<_> = names.iter().map(name_values).collect();
    let mut found = Vec::with_capacity(wanted.len());
    lookup.run(session, &wanted, &mut |row| read(row).map(|row| found.push(row))).await?;
    Ok(found)
}

/// The rows of `names`, which are sorted, tombstones included. Lapses are not counted yet.
pub(super) async fn rows(
    session: &mut dyn Session,
    names: &[TenantItem],
    lock: Lock,
) -> Result<Vec<Found>, Fault> {
    select(session, names, (&format!("{NAME}, {STATE}"), true), lock, read_found).await
}

/// Locks the rows in the order of `ids`.
pub(super) async fn lock_by_id(
    session: &mut dyn Session,
    ids: &[i64],
    lock: Lock,
) -> Result<Vec<Found>, Fault> {
    let dialect = session.dialect();
    let ids: Vec<Values<1>> = ids.iter().map(|id| [(*id).into()]).collect();
    let mut found = Vec::with_capacity(ids.len());
    for ids in batch::batches(dialect, &ids) {
        let mut wanted = batch::table(dialect, "wanted", &["id"], ids);
        let (now, join, lock) = (dialect.now(), join(dialect, "wanted.id"), dialect.lock(lock));
        let of = if dialect == Dialect::Postgres { "OF i" } else { "" };
        wanted.sql =
            format!("SELECT {NAME}, {STATE}, {now} FROM {} {join} {lock} {of}", wanted.sql);
        found.extend(session.collect(&wanted, read_found).await?);
    }
    Ok(found)
}

/// Takes SQLite's write lock. After a read, a transaction would not wait for it.
pub(super) async fn lock_database(session: &mut dyn Session) -> Result<(), Fault> {
    session.script("UPDATE stockroom_items SET stock = stock WHERE false").await
}

/// The end of a query for the rows of `i` in a page, with one more to tell if another follows.
pub(super) fn page_clause<'a>(tenant: &'a str, listing: &'a Listing) -> Statement<'a> {
    let after = listing.after.as_ref();
    let sku = after.map_or("", ItemKey::sku);
    let location = after.and_then(ItemKey::location).unwrap_or_default();
    // MySQL cannot seek to a row value, so the comparison is spelled out.
    let mut clause = Statement::new(
        "i.tenant = ? AND i.sku >= ? AND (i.sku > ? OR i.location > ?)",
        [tenant, sku, sku, location].map(Value::from),
    );
    if let Some(location) = &listing.location {
        clause.sql += " AND i.location = ?";
        clause.values.push(location.as_deref().unwrap_or_default().into());
    }
    clause.sql += " ORDER BY i.sku, i.location LIMIT ?";
    clause.values.push((listing.size + 1).into());
    clause.uncached_on_mysql()
}

/// Up to `count` names of tenants that have rows, after `after`. Each costs one index probe.
pub async fn tenants(
    session: &mut dyn Session,
    after: &str,
    count: usize,
) -> Result<Vec<String>, Fault> {
    let sql = "SELECT tenant FROM stockroom_items WHERE tenant > ? ORDER BY tenant LIMIT 1";
    let mut tenants: Vec<String> = Vec::new();
    while tenants.len() < count {
        let last = tenants.last().map_or(after, String::as_str);
        let next = Statement::new(sql, [last.into()]).uncached_on_mysql();
        match session.collect(&next, |row| row.text()).await?.pop() {
            Some(tenant) => tenants.push(tenant),
            None => break,
        }
    }
    Ok(tenants)
}

pub(super) async fn now(session: &mut dyn Session) -> Result<DateTime<Utc>, Fault> {
    let statement = Statement::new(format!("SELECT {}", session.dialect().now()), []);
    session.one(&statement.uncached_on_mysql(), |row| row.time()).await
}
