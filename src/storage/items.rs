//! Reads of `stockroom_items`.

use std::time::SystemTime;

use chrono::{DateTime, SubsecRound, Utc};
use diesel::QueryResult;
use foldhash::HashMap;

use super::json;
use crate::db::batch::{self, Lookup, Values};
use crate::db::{Dialect, Fault, Lock, Row, Session, Statement, Value};
use crate::rules::{ItemState, TenantItem};
use crate::{ItemKey, Listing};

pub type Found = (TenantItem, ItemState);

pub(super) const NAME: &str = "i.tenant, i.sku, i.location";
pub(super) const NAME_COLUMNS: [&str; 3] = ["i.tenant", "i.sku", "i.location"];

/// The columns that [`read_state`] expects before the clock.
pub(super) const STATE: &str = "i.id, i.version, i.stock, i.reserved, i.allocated, \
    i.backorder_limit, i.safety_stock, i.deleted, i.last_count_version, i.lapsed_through, i.recipe";

pub(super) fn read_state(row: &mut dyn Row) -> QueryResult<ItemState> {
    Ok(ItemState {
        id: row.int()?,
        version: row.int()?,
        stock: row.int()?,
        reserved: row.int()?,
        allocated: row.int()?,
        backorder_limit: row.int()?,
        safety_stock: row.int()?,
        deleted: row.flag()?,
        counted_version: row.int()?,
        lapsed_through: row.time()?,
        recipe: json::read_recipe(row)?,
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

/// The items as `i`, for a query that finds them by name.
pub(super) fn by_name(dialect: Dialect) -> String {
    format!("stockroom_items i {}", dialect.force_index("stockroom_items_name"))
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

/// The rows of `names`, which are sorted, tombstones included. Lapses are not counted yet.
pub(super) async fn rows(
    session: &mut dyn Session,
    names: &[TenantItem],
    lock: Lock,
) -> Result<Vec<Found>, Fault> {
    let lookup = Lookup {
        select: &format!("{NAME}, {STATE}"),
        from: &by_name(session.dialect()),
        columns: NAME_COLUMNS,
        lock,
        with_time: true,
        is_frequent: matches!(lock, Lock::Wait | Lock::Skip),
    };
    lookup.collect(session, &Vec::from_iter(names.iter().map(name_values)), read_found).await
}

/// The keys of the items with these ids.
pub(super) async fn keys(
    session: &mut dyn Session,
    ids: &[i64],
) -> Result<HashMap<i64, ItemKey>, Fault> {
    let lookup = Lookup {
        select: "i.id, i.sku, i.location",
        from: &format!("stockroom_items i {}", session.dialect().force_index("PRIMARY")),
        columns: ["i.id"],
        lock: Lock::None,
        with_time: false,
        is_frequent: false,
    };
    let (ids, mut keys) = (Vec::from_iter(ids.iter().map(|id| [(*id).into()])), HashMap::default());
    let mut add = |row: &mut dyn Row| {
        keys.insert(row.int()?, read_key(row)?);
        Ok(())
    };
    lookup.run(session, &ids, &mut add).await?;
    Ok(keys)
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
        let of = if dialect == Dialect::Postgres { "OF i" } else { "" };
        let (now, join, lock) = (dialect.now(), join(dialect, "wanted.id"), dialect.lock(lock));
        wanted.sql =
            format!("SELECT {NAME}, {STATE}, {now} FROM {} {join} {lock} {of}", wanted.sql);
        found.extend(session.collect(&wanted, read_found).await?);
    }
    Ok(found)
}

/// Locks the first of `ids` that nobody else has locked, and gives its place, or else their number.
pub(super) async fn first_free(session: &mut dyn Session, ids: &[i64]) -> Result<usize, Fault> {
    let dialect = session.dialect();
    let rows: Vec<Values<2>> =
        ids.iter().enumerate().map(|(place, id)| [place.into(), (*id).into()]).collect();
    for rows in batch::batches(dialect, &rows) {
        let mut wanted =
            batch::table(dialect, "wanted", &["place", "id"], rows).uncached_on_mysql();
        let of = if dialect == Dialect::Postgres { "OF i " } else { "" };
        let lock = dialect.lock(Lock::Skip).replace("SKIP", &format!("{of}SKIP"));
        let (prefix, join) = (dialect.lock_prefix(Lock::Skip), join(dialect, "wanted.id"));
        wanted.sql =
            format!("{prefix}SELECT wanted.place FROM {} {join} LIMIT 1 {lock}", wanted.sql);
        if let Some(place) = session.collect(&wanted, |row| row.int()).await?.pop() {
            return Ok(place as usize);
        }
    }
    Ok(ids.len())
}

/// Takes SQLite's write lock. After a read, a transaction would not wait for it.
pub(super) async fn lock_database(session: &mut dyn Session) -> Result<(), Fault> {
    session.script("UPDATE stockroom_items SET stock = stock WHERE false").await
}

/// The first text after all those that start with the listing's prefix, if there is one.
pub(super) fn prefix_end(listing: &Listing) -> Option<String> {
    let mut end = listing.sku.trim_end_matches(char::MAX).to_owned();
    let next = (end.pop()?..=char::MAX).nth(1)?;
    Some(end + next.encode_utf8(&mut [0; 4]))
}

/// The end of a query for the rows of `i` in a page, with one more to tell if another follows.
pub(super) fn page_clause<'a>(
    tenant: &'a str,
    listing: &'a Listing,
    end: Option<&'a str>,
) -> Statement<'a> {
    let after = listing.after.as_ref();
    let sku = after.map_or("", ItemKey::sku);
    let location = after.and_then(ItemKey::location).unwrap_or_default();
    // MySQL cannot seek to a row value, so the comparison is spelled out.
    let mut clause = Statement::new(
        "i.tenant = ? AND i.sku >= ? AND (i.sku > ? OR i.location > ?)",
        [tenant, sku.max(&listing.sku), sku, location].map(Value::from),
    );
    if !listing.is_prefix {
        clause.sql += " AND i.sku <= ?";
        clause.values.push(listing.sku.as_str().into());
    } else if let Some(end) = end {
        clause.sql += " AND i.sku < ?";
        clause.values.push(end.into());
    }
    if let Some(location) = &listing.location {
        clause.sql += " AND i.location = ?";
        clause.values.push(location.name().unwrap_or_default().into());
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
    let mut tenants: Vec<String> = Vec::new();
    while tenants.len() < count {
        let last = tenants.last().map_or(after, String::as_str);
        match next_tenant(session, "stockroom_items", last).await? {
            Some(tenant) => tenants.push(tenant),
            None => break,
        }
    }
    Ok(tenants)
}

/// The first tenant after `after` in a table that has an index on them.
pub(super) async fn next_tenant(
    session: &mut dyn Session,
    table: &str,
    after: &str,
) -> Result<Option<String>, Fault> {
    let sql = format!("SELECT tenant FROM {table} WHERE tenant > ? ORDER BY tenant LIMIT 1");
    let next = Statement::new(sql, [after.into()]).uncached_on_mysql();
    Ok(session.collect(&next, |row| row.text()).await?.pop())
}

/// SQLite's clock is this machine's, but its own functions cut that to milliseconds. A sale and a
/// count can be closer.
pub(super) fn local_time() -> DateTime<Utc> {
    DateTime::from(SystemTime::now()).trunc_subsecs(6)
}

pub async fn now(session: &mut dyn Session) -> Result<DateTime<Utc>, Fault> {
    if session.dialect() == Dialect::Sqlite {
        return Ok(local_time());
    }
    let statement = Statement::new(format!("SELECT {}", session.dialect().now()), []);
    session.one(&statement.uncached_on_mysql(), |row| row.time()).await
}

/// Sets the other `columns` of each row whose id is the first.
pub(super) async fn update_by_id<const N: usize>(
    session: &mut dyn Session,
    columns: &[&str; N],
    rows: &[batch::Values<'_, N>],
) -> Result<(), Fault> {
    let dialect = session.dialect();
    for rows in batch::batches(dialect, rows) {
        let changes = batch::table(dialect, "c", columns, rows).uncached_on_mysql();
        session
            .execute(&batch::update(
                dialect,
                "stockroom_items",
                changes,
                &columns[1..],
                "i.id = c.id",
            ))
            .await?;
    }
    Ok(())
}
