//! Appends a round's entries to `stockroom_ledger`.

use chrono::{DateTime, Utc};

use super::{items, json};
use crate::db::batch::{self, Record};
use crate::db::{Dialect, Statement, Value};
use crate::rules::{Changes, ItemChange, NewEntry};

/// A column's name, and an entry's value for it.
type Column = (&'static str, for<'a> fn(&NewRow<'a>) -> Value<'a>);

const REQUIRED: [Column; 8] = [
    ("item_id", |row| row.item.state.id.into()),
    ("version", |row| row.entry.after.version.into()),
    ("stock_change", |row| row.entry.stock_change.into()),
    ("stock", |row| row.entry.after.stock.into()),
    ("kind", |row| row.entry.kind.as_str().into()),
    ("request_key", |row| row.entry.key.map(|(key, _)| key.as_str()).into()),
    ("fingerprint", |row| Value::Bytes(row.entry.key.map(|(_, it)| it.as_slice()))),
    ("attempt", |row| row.attempt.into()),
];

/// These have a blank default.
const OPTIONAL: [Column; 14] = [
    ("line", |row| row.entry.line.into()),
    ("tenant", |row| row.item.name.tenant.as_str().into()),
    ("reserved_change", |row| row.entry.reserved_change.into()),
    ("reserved", |row| row.entry.after.reserved.into()),
    ("backorder_limit", |row| row.entry.after.backorder_limit.into()),
    ("limit_change", |row| row.entry.limit_change.into()),
    ("order_key", |row| row.entry.order.into()),
    ("reason", |row| row.entry.reason.into()),
    ("actor", |row| row.entry.actor.into()),
    ("terms", |row| row.lists.terms.as_deref().into()),
    ("kits", |row| row.lists.kits.as_deref().into()),
    ("safety_stock", |row| row.entry.after.safety_stock.into()),
    ("counted_micros", |row| row.entry.counted_micros.into()),
    ("previous_version", |row| row.entry.previous_version.into()),
];

/// A server has a clock of its own for this.
const TIME: Column = ("recorded_at", |row| row.now.into());

/// An entry's columns that hold JSON.
pub(super) struct Lists {
    terms: Option<String>,
    kits: Option<String>,
}

pub(super) fn lists(changes: &Changes) -> Vec<Lists> {
    let lists = |entry: &NewEntry| Lists {
        terms: entry.terms.as_deref().and_then(json::terms),
        kits: json::kits(&entry.kits),
    };
    changes.entries.iter().map(lists).collect()
}

struct NewRow<'a> {
    entry: &'a NewEntry<'a>,
    item: &'a ItemChange,
    lists: &'a Lists,
    attempt: i64,
    now: DateTime<Utc>,
}

impl<'a> Record<'a> for (&NewRow<'a>, &[Column]) {
    fn value(&self, column: usize) -> Value<'a> {
        let (row, columns) = self;
        columns[column].1(row)
    }
}

/// PostgreSQL needs only one statement.
pub(super) fn inserts<'a>(
    dialect: Dialect,
    changes: &'a Changes,
    lists: &'a [Lists],
    attempt: i64,
) -> Vec<Statement<'a>> {
    let now = items::local_time();
    let row = |(entry, lists): (&'a NewEntry, _)| NewRow {
        entry,
        item: &changes.items[entry.slot],
        lists,
        attempt,
        now,
    };
    let rows: Vec<_> = changes.entries.iter().zip(lists).map(row).collect();

    // Binding values is much of an order's cost, so columns that are blank throughout are left out.
    // A single row on MySQL has them all: each other set would be one more cached statement.
    let has_all = dialect == Dialect::Mysql && rows.len() == 1;
    let is_used = |(_, value): &Column| has_all || rows.iter().any(|row| !value(row).is_blank());
    let mut columns = REQUIRED.to_vec();
    columns.extend(OPTIONAL.into_iter().filter(is_used));
    columns.extend((dialect == Dialect::Sqlite).then_some(TIME));

    let names: Vec<_> = columns.iter().map(|(name, _)| *name).collect();
    let records: Vec<_> = rows.iter().map(|row| (row, columns.as_slice())).collect();
    let insert = |rows| batch::insert_statement(dialect, "stockroom_ledger", &names, rows);
    batch::batches(dialect, &records).into_iter().map(insert).collect()
}
