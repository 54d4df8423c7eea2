//! Reads of `stockroom_ledger`.

use chrono::{DateTime, Utc};
use diesel::QueryResult;
use foldhash::HashMap;
use smol_str::SmolStr;

use super::holds::key_values;
use super::items::{self, read_key};
use super::json;
use crate::db::batch::Lookup;
use crate::db::{Fault, Lock, OnRow, Row, Session, Statement, Value};
use crate::rules::{Changes, EntryId, ItemState, KeyRecord, TenantItem, TenantKey};
use crate::{Entry, EntryKind, History, ItemKey};

/// Whether the first of the round's entries is there, and was written by `attempt`.
pub async fn has_attempt(
    session: &mut dyn Session,
    changes: &Changes<'_>,
    attempt: i64,
) -> Result<bool, Fault> {
    let Some(entry) = changes.entries.first() else { return Ok(false) };
    let sql = "SELECT 1 FROM stockroom_ledger WHERE item_id = ? AND version = ? AND attempt = ?";
    let values =
        [changes.items[entry.slot].state.id, entry.after.version, attempt].map(Value::from);
    Ok(!session.collect(&Statement::new(sql, values).uncached(), |_| Ok(())).await?.is_empty())
}

/// The columns that [`read_entry`] expects.
pub(super) const ENTRY: &str = "l.version, l.kind, l.stock_change, l.stock, l.reserved_change, l.reserved, \
    l.backorder_limit, l.safety_stock, l.request_key, l.order_key, l.kits, l.reason, l.actor, l.recorded_at";

pub(super) fn read_entry(item: ItemKey, row: &mut dyn Row) -> QueryResult<Entry> {
    Ok(Entry {
        item,
        version: row.int()?,
        kind: EntryKind::parse(&row.text()?),
        change: row.int()?,
        stock: row.int()?,
        reserved_change: row.int()?,
        reserved: row.int()?,
        backorder_limit: row.int()?,
        safety_stock: row.int_or_zero()?,
        key: row.nullable_text()?,
        order: row.nullable_text()?,
        kits: json::read_kits(row)?,
        reason: row.nullable_text()?,
        actor: row.nullable_text()?,
        at: row.time()?,
    })
}

/// Each row is an item's key, an [`ENTRY`], the tenant, the fingerprint, the attempt and the
/// terms.
async fn by_key(
    session: &mut dyn Session,
    keys: &[TenantKey],
    lock: Lock,
    on_row: &mut OnRow<'_>,
) -> Result<(), Fault> {
    let dialect = session.dialect();
    let (index, join) =
        (dialect.force_index("stockroom_ledger_key"), items::join(dialect, "l.item_id"));
    let lookup = Lookup {
        select: &format!("i.sku, i.location, {ENTRY}, l.tenant, l.fingerprint, l.attempt, l.terms"),
        from: &format!("stockroom_ledger l {index} {join}"),
        columns: ["l.request_key", "l.tenant"],
        lock,
        with_time: false,
        is_frequent: lock == Lock::None,
    };
    let wanted: Vec<_> = keys.iter().map(key_values).collect();
    lookup.run(session, &wanted, on_row).await
}

/// What each of `keys` was first used for, if it has been used. No key may be listed twice.
pub(super) async fn records(
    session: &mut dyn Session,
    keys: &[TenantKey],
    lock: Lock,
) -> Result<HashMap<TenantKey, KeyRecord>, Fault> {
    let mut records = HashMap::default();
    if keys.is_empty() {
        return Ok(records);
    }
    let mut add = |row: &mut dyn Row| {
        let entry = read_entry(read_key(row)?, row)?;
        let name = TenantKey {
            key: entry.key.as_deref().unwrap_or_default().into(),
            tenant: row.text()?.into(),
        };
        let record = KeyRecord {
            key: name.key.clone(),
            kind: entry.kind,
            fingerprint: row.nullable_bytes()?.unwrap_or_default().try_into().unwrap_or_default(),
            // Entries from before the column was added have none.
            attempt: row.nullable_int()?.or(Some(0)),
            recorded: Default::default(),
            terms: Default::default(),
        };
        let after = ItemState {
            version: entry.version,
            stock: entry.stock,
            reserved: entry.reserved,
            backorder_limit: entry.backorder_limit,
            safety_stock: entry.safety_stock,
            ..ItemState::default()
        };
        let record = records.entry(name).or_insert(record);
        if entry.is_of_item() {
            record.kind = entry.kind;
        }
        if let Some(terms) = json::read_terms(row)? {
            record.terms = terms;
        }
        record.recorded.push(
            entry.kind,
            after.to_line(entry.item, entry.change),
            entry.reserved_change,
        );
        Ok(())
    };
    by_key(session, keys, lock, &mut add).await?;
    for record in records.values_mut() {
        record.recorded.lines.sort_by(|a, b| a.item.cmp(&b.item));
        record.recorded.kits.sort_by(|a, b| a.kit.cmp(&b.kit));
    }
    Ok(records)
}

/// The entries that the requests with these keys wrote, each with its key and its time.
pub(super) async fn entry_ids(
    session: &mut dyn Session,
    keys: &[TenantKey],
) -> Result<Vec<(SmolStr, EntryId, DateTime<Utc>)>, Fault> {
    let lookup = Lookup {
        select: "l.request_key, l.item_id, l.version, l.recorded_at",
        from: &format!(
            "stockroom_ledger l {}",
            session.dialect().force_index("stockroom_ledger_key")
        ),
        columns: ["l.request_key", "l.tenant"],
        lock: Lock::None,
        with_time: false,
        is_frequent: false,
    };
    let mut found = Vec::new();
    let mut add = |row: &mut dyn Row| {
        found.push((row.text()?.into(), (row.int()?, row.int()?), row.time()?));
        Ok(())
    };
    lookup.run(session, &Vec::from_iter(keys.iter().map(key_values)), &mut add).await?;
    Ok(found)
}

/// The entries that the requests with these keys wrote, sorted by item.
pub async fn of_requests(
    session: &mut dyn Session,
    keys: &[TenantKey],
) -> Result<Vec<Entry>, Fault> {
    let mut entries = Vec::new();
    let mut add =
        |row: &mut dyn Row| read_entry(read_key(row)?, row).map(|entry| entries.push(entry));
    by_key(session, keys, Lock::None, &mut add).await?;
    entries.retain(Entry::is_of_item);
    entries.sort_by(|a, b| a.item.cmp(&b.item));
    Ok(entries)
}

/// A page of an item's entries and one more, or `None` if it never existed.
pub async fn history(
    session: &mut dyn Session,
    name: &TenantItem,
    page: History,
) -> Result<Option<Vec<Entry>>, Fault> {
    let Some((_, item)) = items::rows(session, std::slice::from_ref(name), Lock::None).await?.pop()
    else {
        return Ok(None);
    };
    let (past, order) = if page.newest_first { ("<", "DESC") } else { (">", "ASC") };
    let index = session.dialect().force_index("PRIMARY");
    let sql = format!(
        "SELECT {ENTRY} FROM stockroom_ledger l {index}
         WHERE l.item_id = ? AND l.version {past} ? ORDER BY l.version {order} LIMIT ?"
    );
    let statement = Statement::new(sql, [item.id.into(), page.past.into(), (page.size + 1).into()]);
    let read = |row: &mut dyn Row| read_entry(name.item.clone(), row);
    session.collect(&statement.uncached_on_mysql(), read).await.map(Some)
}
