//! Writes a round's changes behind the version guard.

use foldhash::HashMap;

use super::feed::pending::{self, Pending};
use super::items::{self, name_values};
use super::{checkpoints, holds, kits, new_entries, returns};
use crate::db::batch::{self, Values};
use crate::db::{Dialect, Fault, Lock, Origin, Row, Session, Statement, Wait};
use crate::rules::{Changes, ItemChange, ItemState, TenantItem};

/// Compares the row `i` with the change `c`. Plain SQL may change a counter and leave the version
/// alone, so the counters are compared too.
const GUARD: &str = "i.id = c.id AND i.version = c.seen_version
    AND i.stock = c.seen_stock AND i.reserved = c.seen_reserved
    AND i.backorder_limit = c.seen_limit AND i.safety_stock = c.seen_safety_stock
    AND i.deleted = c.seen_deleted";

/// Without a lock, a hold may have lapsed since the item was read, and the receipt would not show
/// it.
const NO_NEW_LAPSE: &str = "(c.seen_reserved = 0 OR NOT EXISTS (
    SELECT FROM stockroom_holds h WHERE h.item_id = c.id AND h.state = 'open' AND h.held > 0
        AND h.expires_at > c.lapsed_through AND h.expires_at <= statement_timestamp() OFFSET 0))";

/// A statement that commits by itself must lock its rows before it writes any. Beyond this many
/// items, that costs more than the two round trips of a transaction.
const ONE_STATEMENT_ITEMS: usize = 32;

/// A division by zero, which stands for a failed guard.
const SOME_GUARDS_FAILED: &str = "22012";

/// An item from memory must also have the name and the settled lapses that it had.
const UNLOCKED_GUARD: &str = "(i.tenant, i.sku, i.location) = (c.tenant, c.sku, c.location)
    AND i.lapsed_through <= c.seen_lapsed_through";

const NAME: [&str; 3] = ["tenant", "sku", "location"];

/// What the guards compare. Only `UNLOCKED_GUARD` needs the last `UNLOCKED_COLUMNS`.
const SEEN: [&str; 11] = [
    "id",
    "seen_version",
    "seen_stock",
    "seen_reserved",
    "seen_limit",
    "seen_safety_stock",
    "seen_deleted",
    "tenant",
    "sku",
    "location",
    "seen_lapsed_through",
];
const UNLOCKED_COLUMNS: usize = 4;

/// What a write may set. Most change only the first `COUNTERS`.
const STATE: [&str; 10] = [
    "version",
    "stock",
    "reserved",
    "shortfall",
    "allocated",
    "backorder_limit",
    "safety_stock",
    "last_count_version",
    "lapsed_through",
    "deleted",
];
const COUNTERS: usize = 4;

fn seen_values(item: &ItemChange) -> Values<'_, 11> {
    let ItemState {
        id,
        version,
        stock,
        reserved,
        backorder_limit,
        safety_stock,
        deleted,
        lapsed_through,
        ..
    } = item.seen.clone().unwrap_or_default();
    let [tenant, sku, location] = name_values(&item.name);
    let numbers = [id, version, stock, reserved, backorder_limit, safety_stock].map(Into::into);
    concat(numbers, [deleted.into(), tenant, sku, location, lapsed_through.into()])
}

fn state_values(state: &ItemState) -> Values<'static, 10> {
    [
        state.version.into(),
        state.stock.into(),
        state.reserved.into(),
        // The constraint counts the lapsed units that are not settled yet as reserved.
        ItemState { lapsed: 0, recipe: None, ..*state }.shortfall().into(),
        state.allocated.into(),
        state.backorder_limit.into(),
        state.safety_stock.into(),
        state.counted_version.into(),
        state.lapsed_through.into(),
        state.deleted.into(),
    ]
}

fn concat<T, const A: usize, const B: usize, const N: usize>(a: [T; A], b: [T; B]) -> [T; N] {
    const { assert!(A + B == N) };
    let mut all = a.into_iter().chain(b);
    std::array::from_fn(|_| all.next().expect("the lengths add up"))
}

/// How the changes are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    /// In the transaction that has locked their items.
    Locked,
    /// In a transaction that has not.
    Unlocked,
    /// The same, and it has [written ahead](write_ahead) already.
    AfterWriteAhead,
    /// In one statement that commits by itself, if they [fit one](fits_one_statement).
    AndCommit,
}

pub fn fits_one_statement(changes: &Changes) -> bool {
    changes.holds.is_empty()
        && changes.returns.is_empty()
        && changes.changed_items().count() <= ONE_STATEMENT_ITEMS
        && changes.changed_items().all(|item| item.seen.is_some() && item.rewound_from().is_none())
}

/// Writes the entries and the holds ahead of their items, which another transaction still has. Any
/// other writer of those items will wait for these rows, so ours must not wait long for theirs.
pub async fn write_ahead(
    session: &mut dyn Session,
    changes: &Changes<'_>,
    attempt: i64,
) -> Result<(), Fault> {
    let lists = new_entries::lists(changes);
    for insert in new_entries::inserts(session.dialect(), changes, &lists, attempt) {
        session.execute(&insert).await?;
    }
    holds::write(session, changes).await
}

/// Writes `changes`, whose new items have been [inserted](insert_items), and marks their entries
/// with `attempt`.
pub async fn apply(
    session: &mut dyn Session,
    changes: &Changes<'_>,
    attempt: i64,
    write: WriteMode,
) -> Result<(), Fault> {
    let dialect = session.dialect();
    let updated: Vec<_> = changes.changed_items().filter(|item| item.seen.is_some()).collect();
    let lists = (write != WriteMode::AfterWriteAhead).then(|| new_entries::lists(changes));
    let entries = lists.iter().flat_map(|it| new_entries::inserts(dialect, changes, it, attempt));
    let (mut inserts, pending) = (Vec::from_iter(entries), Pending::of(changes));
    inserts.extend(pending::inserts(dialect, &pending));
    if dialect.writes_in_one_statement() && !updated.is_empty() {
        match session.execute(&update_and_insert(dialect, &updated, inserts, write)).await {
            Ok(0) => return Err(Fault::conflict()),
            outcome => drop(outcome.map_err(or_conflict)?),
        }
    } else {
        if let ([_], Origin::SetUpForRounds) = (&updated[..], session.origin()) {
            // MariaDB is slow to prepare a long statement inside another.
            let cached = inserts.extract_if(.., |insert| insert.is_cached(dialect)).collect();
            session.execute(&compound(&updated, cached, write)).await.map_err(or_conflict)?;
        } else {
            for rows in batch::batches(dialect, &updated) {
                if session.execute(&update(dialect, rows, write)).await? != rows.len() {
                    return Err(Fault::conflict());
                }
            }
        }
        for insert in &inserts {
            session.execute(insert).await?;
        }
    }
    kits::write(session, changes).await?;
    if write != WriteMode::AfterWriteAhead {
        holds::write(session, changes).await?;
    }
    returns::write(session, changes).await?;
    checkpoints::write(session, &changes.checkpoints).await
}

/// Updates the items, and runs the `inserts` only if every guard has passed.
///
/// A statement that commits by itself cannot be rolled back, so it first locks all of its rows or
/// changes none.
fn update_and_insert<'a>(
    dialect: Dialect,
    updated: &[&'a ItemChange],
    inserts: Vec<Statement<'a>>,
    write: WriteMode,
) -> Statement<'a> {
    let alone = write == WriteMode::AndCommit;
    let ChangedRows { table: Statement { sql: source, mut values, .. }, mut guard, columns } =
        ChangedRows::new(dialect, updated, write);
    let (count, set) = (|| updated.len().into(), batch::assignments("", columns));
    if write != WriteMode::Locked && updated.iter().any(|item| has_holds(item)) {
        guard += &format!(" AND {NO_NEW_LAPSE}");
    }
    if alone {
        // Bounds the wait for a row, or for another transaction's uncommitted use of a key.
        let millis = Wait::NONE.millis();
        guard += &format!(" AND (SELECT set_config('lock_timeout', '{millis}', true)) IS NOT NULL");
    }
    let locks_first = match write {
        WriteMode::AndCommit => updated.len() > 1,
        // Whoever has one of the rows may be waiting for our entries.
        WriteMode::AfterWriteAhead => updated.len() <= ONE_STATEMENT_ITEMS,
        WriteMode::Locked | WriteMode::Unlocked => false,
    };
    // With a `LIMIT` the planner expects one row, and so updates through the index.
    let update = match updated.len() {
        1 if !locks_first => {
            format!("updated AS (UPDATE stockroom_items i SET {set} FROM {source} WHERE {guard}")
        }
        _ if locks_first => {
            values.extend([count(), count()]);
            format!(
                "unchanged AS (
                     SELECT c.* FROM {source},
                         LATERAL (SELECT FROM stockroom_items i WHERE {guard} {}) locked
                     LIMIT (SELECT ?)),
                 updated AS (
                     UPDATE stockroom_items i SET {set} FROM unchanged c
                     WHERE i.id = c.id AND i.version = c.seen_version
                         AND (SELECT count(*) FROM unchanged) = ?",
                dialect.lock(Lock::Skip)
            )
        }
        _ => {
            values.push(count());
            format!(
                "updated AS (
                     UPDATE stockroom_items i SET {set}
                     FROM (SELECT * FROM {source} LIMIT (SELECT ?)) c WHERE {guard}"
            )
        }
    };
    let (mut sql, last) = (format!("WITH {update} RETURNING 1)"), inserts.len() - 1);
    for (index, insert) in inserts.into_iter().enumerate() {
        values.extend(insert.values);
        let passed = if updated.len() == 1 {
            "EXISTS (SELECT FROM updated)"
        } else {
            // A trigger could skip some of the updates. Only an error would then undo the others.
            values.push(count());
            "(SELECT 1 / (count(*) IN (0, ?))::int = 1 AND count(*) > 0 FROM updated)"
        };
        sql += &match index < last {
            true => format!(", insert_{index} AS ({} WHERE {passed})", insert.sql),
            false => format!(" {} WHERE {passed}", insert.sql),
        };
    }
    Statement::new(sql, values)
}

fn has_holds(item: &ItemChange) -> bool {
    item.seen.as_ref().is_some_and(|it| it.reserved > 0)
}

/// The table `c` of the changes.
struct ChangedRows<'a> {
    table: Statement<'a>,
    /// The condition on which each applies to its row `i`.
    guard: String,
    /// The columns to copy.
    columns: &'static [&'static str],
}

impl<'a> ChangedRows<'a> {
    fn new(dialect: Dialect, items: &[&'a ItemChange], write: WriteMode) -> Self {
        // A single row on MySQL always gets the longest form, to save cached statements.
        let is_longest = dialect == Dialect::Mysql && items.len() == 1;
        let keeps_the_rest = |item: &&ItemChange| {
            let (before, after) =
                (state_values(&item.seen.clone().unwrap_or_default()), state_values(&item.state));
            let checks_lapses = write != WriteMode::Locked && has_holds(item);
            before[COUNTERS..] == after[COUNTERS..] && !checks_lapses
        };
        let count =
            if !is_longest && items.iter().all(keeps_the_rest) { COUNTERS } else { STATE.len() };
        let (skipped, guard) = match write {
            WriteMode::Locked if !is_longest => (UNLOCKED_COLUMNS, GUARD.to_owned()),
            _ => (0, format!("{GUARD} AND {UNLOCKED_GUARD}")),
        };
        let row = |item: &&'a ItemChange| {
            let mut row: Values<21> = concat(seen_values(item), state_values(&item.state));
            row[SEEN.len() - skipped..].rotate_left(skipped);
            row
        };
        let rows: Vec<_> = items.iter().map(row).collect();
        let names = [&SEEN[..SEEN.len() - skipped], &STATE[..count]].concat();
        Self { table: batch::table(dialect, "c", &names, &rows), guard, columns: &STATE[..count] }
    }
}

fn update<'a>(dialect: Dialect, items: &[&'a ItemChange], write: WriteMode) -> Statement<'a> {
    let ChangedRows { table, guard, columns } = ChangedRows::new(dialect, items, write);
    batch::update(dialect, "stockroom_items", table, columns, &guard)
}

/// The update, its check and the `inserts` in one round trip to MariaDB.
fn compound<'a>(
    updated: &[&'a ItemChange],
    inserts: Vec<Statement<'a>>,
    write: WriteMode,
) -> Statement<'a> {
    let check = format!("IF ROW_COUNT() <> ? THEN SIGNAL SQLSTATE '{SOME_GUARDS_FAILED}'; END IF");
    let first =
        [update(Dialect::Mysql, updated, write), Statement::new(check, [updated.len().into()])];
    let mut block = Statement::new("BEGIN NOT ATOMIC ", []);
    for statement in first.into_iter().chain(inserts) {
        block.sql.extend([&statement.sql, "; "]);
        block.values.extend(statement.values);
    }
    block.sql += "END";
    block
}

fn or_conflict(fault: Fault) -> Fault {
    if fault.sqlstate() == SOME_GUARDS_FAILED { Fault::conflict() } else { fault }
}

/// Inserts the rows of the new items, and gives them their ids.
pub async fn insert_items(
    session: &mut dyn Session,
    changes: &mut Changes<'_>,
) -> Result<(), Fault> {
    let items = changes.items.iter_mut();
    let mut new: Vec<_> = items.filter(|item| item.is_changed() && item.seen.is_none()).collect();
    if new.is_empty() {
        return Ok(());
    }
    // In one order, so that two instances that create the same items do not deadlock.
    new.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let rows = new.iter().map(|item| concat(name_values(&item.name), state_values(&item.state)));
    let rows: Vec<Values<13>> = rows.collect();
    let columns = concat::<_, 3, 10, 13>(NAME, STATE);
    let (dialect, mut ids) = (session.dialect(), HashMap::default());
    let read = |row: &mut dyn Row| {
        Ok((TenantItem { tenant: row.text()?.into(), item: items::read_key(row)? }, row.int()?))
    };
    for rows in batch::batches(dialect, &rows) {
        let mut statement =
            batch::insert_statement(dialect, "stockroom_items", &columns, rows).uncached_on_mysql();
        if dialect == Dialect::Mysql {
            session.execute(&statement).await?;
            // That is the id of the first row. Others' rows may be among those that follow.
            let select = "SELECT tenant, sku, location, id FROM stockroom_items
                FORCE INDEX (PRIMARY) WHERE id >= LAST_INSERT_ID()";
            statement = Statement::new(select, []).uncached();
        } else {
            statement.sql += " RETURNING tenant, sku, location, id";
        }
        ids.extend(session.collect(&statement, read).await?);
    }
    for item in new {
        item.state.id = *ids.get(&item.name).ok_or_else(Fault::conflict)?;
    }
    Ok(())
}
