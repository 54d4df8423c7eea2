//! Statements over many rows.
//!
//! PostgreSQL takes one array for each column, so one prepared statement serves any number of
//! rows. The others need a placeholder for each value. SQLite's batches come in powers of two,
//! which keeps the number of prepared statements small. MySQL prepares each batch anew.

use diesel::QueryResult;

use super::session::OnRow;
use super::statement::{Statement, Value};
use super::{Dialect, Fault, Lock, Row, Session};

/// The most rows in a write that has a placeholder for each value.
const MAX_ROWS: usize = 256;

/// MySQL prepares each of its writes anew, so they may as well be larger.
const MAX_MYSQL_ROWS: usize = 1024;

/// The most rows in such a read. Three values each stay within SQLite's 32,766.
const MAX_LOOKUP_ROWS: usize = 10_000;

/// The values of one row, in the order of its columns.
pub type Values<'a, const N: usize> = [Value<'a>; N];

/// A row to send. One that has many columns can work out its values as they are asked for.
pub trait Record<'a> {
    fn value(&self, column: usize) -> Value<'a>;
}

impl<'a, const N: usize> Record<'a> for Values<'a, N> {
    fn value(&self, column: usize) -> Value<'a> {
        self[column].clone()
    }
}

/// Splits `rows` into batches of at most `max` rows, each a power of two.
fn powers_of_two<T>(mut rows: &[T], max: usize) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || rows.split_off(..1 << rows.len().min(max).checked_ilog2()?))
}

/// Splits `rows` into what one statement can write.
pub fn batches<T>(dialect: Dialect, rows: &[T]) -> Vec<&[T]> {
    match dialect {
        Dialect::Postgres if !rows.is_empty() => vec![rows],
        Dialect::Sqlite => powers_of_two(rows, MAX_ROWS).collect(),
        _ => rows.chunks(MAX_MYSQL_ROWS).collect(),
    }
}

/// A statement whose text depends on its number of `rows`.
fn sized<'a>(sql: String, values: Vec<Value<'a>>, rows: usize) -> Statement<'a> {
    match rows {
        1 => Statement::new(sql, values),
        2..=MAX_ROWS => Statement::new(sql, values).uncached_on_mysql(),
        _ => Statement::new(sql, values).uncached(),
    }
}

/// A table named `alias`, for a `FROM` clause, that holds the first `columns` of `rows`.
pub fn table<'a>(
    dialect: Dialect,
    alias: &str,
    columns: &[&str],
    rows: &[impl Record<'a>],
) -> Statement<'a> {
    if dialect == Dialect::Postgres && rows.len() > 1 {
        return arrays(alias, columns, rows);
    }
    // MySQL parses each batch anew, so a column that is the same in all rows is named only once.
    let is_constant = |index: &usize| {
        dialect == Dialect::Mysql && rows.len() > 1 && *index > 0 && is_constant(rows, *index)
    };
    let (constant, varying): (Vec<_>, Vec<_>) = (0..columns.len()).partition(is_constant);
    let named = |indexes: &[usize]| {
        Vec::from_iter(indexes.iter().map(|index| format!("? AS {}", columns[*index]))).join(", ")
    };
    let others = format!(" UNION ALL SELECT ?{}", ", ?".repeat(varying.len() - 1));
    let mut sql = format!("(SELECT {}{})", named(&varying), others.repeat(rows.len() - 1));
    if !constant.is_empty() {
        sql = format!("(SELECT {}, u.* FROM {sql} u)", named(&constant));
    }
    let mut values = Vec::with_capacity(constant.len() + varying.len() * rows.len());
    values.extend(constant.iter().map(|index| rows[0].value(*index)));
    for row in rows {
        values.extend(varying.iter().map(|index| row.value(*index)));
    }
    sized(format!("{sql} {alias}"), values, rows.len())
}

fn is_constant<'a>(rows: &[impl Record<'a>], column: usize) -> bool {
    let first = rows[0].value(column);
    rows[1..].iter().all(|row| row.value(column) == first)
}

/// Decoding values is much of an order's cost, so a column that is the same in all rows is sent
/// once. `unnest` pads its short array with NULLs, which `COALESCE` fills.
fn arrays<'a>(alias: &str, columns: &[&str], rows: &[impl Record<'a>]) -> Statement<'a> {
    let (mut fillers, mut arrays, mut has_length) = (Vec::new(), Vec::new(), false);
    for index in (0..columns.len()).rev() {
        let first = rows[0].value(index);
        let is_constant = (has_length || index > 0) && is_constant(rows, index);
        let sent = if is_constant { &rows[..1] } else { rows };
        has_length |= !is_constant;
        fillers.push(if is_constant { first } else { first.null_if_possible() });
        arrays.push(Value::Array(sent.iter().map(|row| row.value(index)).collect()));
    }
    let filled: Vec<_> =
        columns.iter().map(|name| format!("COALESCE({name}, ?) AS {name}")).collect();
    // The subqueries hide the arrays' sizes, or small batches would be planned anew each time.
    // In a `FROM` clause, `unnest` would first copy each array into a temporary table.
    let unnested = columns.join(", unnest((SELECT ?)) AS ");
    let sql = format!(
        "(SELECT {} FROM (SELECT unnest((SELECT ?)) AS {unnested}) u) {alias}",
        filled.join(", ")
    );
    Statement::new(sql, Vec::from_iter(fillers.into_iter().rev().chain(arrays.into_iter().rev())))
}

fn flatten<'a>(rows: &[impl Record<'a>], columns: usize) -> Vec<Value<'a>> {
    let mut values = Vec::with_capacity(rows.len() * columns);
    rows.iter().for_each(|row| values.extend((0..columns).map(|column| row.value(column))));
    values
}

/// `(?, ?), (?, ?)` for two rows of two columns.
pub fn placeholders(columns: usize, rows: usize) -> String {
    let row = format!("(?{})", ", ?".repeat(columns - 1));
    vec![row.as_str(); rows].join(", ")
}

/// An `INSERT` of the first `columns` of one batch.
pub fn insert_statement<'a>(
    dialect: Dialect,
    into: &str,
    columns: &[&str],
    rows: &[impl Record<'a>],
) -> Statement<'a> {
    let insert = format!("INSERT INTO {into} ({})", columns.join(", "));
    if dialect == Dialect::Postgres {
        let source = table(dialect, "r", columns, rows);
        return Statement::new(format!("{insert} SELECT * FROM {}", source.sql), source.values);
    }
    let sql = format!("{insert} VALUES {}", placeholders(columns.len(), rows.len()));
    sized(sql, flatten(rows, columns.len()), rows.len())
}

/// Inserts `rows`. `finish` may add to each statement.
pub async fn insert<const N: usize>(
    session: &mut dyn Session,
    into: &str,
    columns: &[&str; N],
    rows: &[Values<'_, N>],
    finish: impl Fn(Statement) -> Statement + Sync,
) -> Result<(), Fault> {
    let dialect = session.dialect();
    for batch in batches(dialect, rows) {
        session.execute(&finish(insert_statement(dialect, into, columns, batch))).await?;
    }
    Ok(())
}

/// The `SET` list that copies `columns` from the table `c`.
pub fn assignments(prefix: &str, columns: &[&str]) -> String {
    let all = columns.iter().map(|column| format!("{prefix}{column} = c.{column}"));
    all.collect::<Vec<_>>().join(", ")
}

/// Copies `columns` from the table `c` of `changes` into the rows `i` of `target` that meet
/// `condition`, which must name their primary keys.
pub fn update<'a>(
    dialect: Dialect,
    target: &str,
    mut changes: Statement<'a>,
    columns: &[&str],
    condition: &str,
) -> Statement<'a> {
    let table = &changes.sql;
    let set = assignments(if dialect == Dialect::Mysql { "i." } else { "" }, columns);
    changes.sql = match dialect {
        Dialect::Mysql => format!(
            "UPDATE {table} STRAIGHT_JOIN {target} i FORCE INDEX (PRIMARY)
             SET {set} WHERE {condition}"
        ),
        _ => format!("UPDATE {target} AS i SET {set} FROM {table} WHERE {condition}"),
    };
    changes
}

/// Deletes the rows whose `columns`, a prefix of `index`, equal any of `rows`, and counts them.
pub async fn delete<const N: usize>(
    session: &mut dyn Session,
    (from, index): (&str, &str),
    columns: [&str; N],
    rows: &[Values<'_, N>],
) -> Result<usize, Fault> {
    let (dialect, names, mut deleted) = (session.dialect(), columns.join(", "), 0);
    for rows in batches(dialect, rows) {
        let mut delete = table(dialect, "doomed", &columns, rows).uncached_on_mysql();
        let (doomed, index) = (&delete.sql, dialect.force_index(index));
        delete.sql = match dialect {
            // MySQL waits for every locked row that it reads, and for the one after a range too.
            Dialect::Mysql => {
                format!("DELETE t FROM {doomed} STRAIGHT_JOIN {from} t {index} USING ({names})")
            }
            _ => format!("DELETE FROM {from} WHERE ({names}) IN (SELECT {names} FROM {doomed})"),
        };
        deleted += session.execute(&delete).await?;
    }
    Ok(deleted)
}

/// Finds the rows whose `columns`, a prefix of an index, equal any of the wanted values.
pub struct Lookup<'s, const N: usize> {
    pub select: &'s str,
    pub from: &'s str,
    pub columns: [&'s str; N],
    pub lock: Lock,
    /// Whether to add the clock as the last column, read after any wait for the row.
    pub with_time: bool,
    /// Whether a sale needs it, which earns it a place in MySQL's cache.
    pub is_frequent: bool,
}

impl<const N: usize> Lookup<'_, N> {
    /// Rows are locked in the order of `wanted`, which must be sorted like the index.
    pub async fn run(
        &self,
        session: &mut dyn Session,
        wanted: &[Values<'_, N>],
        on_row: &mut OnRow<'_>,
    ) -> Result<(), Fault> {
        let dialect = session.dialect();
        let size = match (dialect, self.lock) {
            (Dialect::Postgres, _) => usize::MAX,
            // Given a longer list, MySQL may give up on the index and lock unrelated rows.
            (Dialect::Mysql, lock) if lock != Lock::None => MAX_ROWS,
            _ => MAX_LOOKUP_ROWS,
        };
        for batch in wanted.chunks(size) {
            let mut statement = self.statement(dialect, batch);
            if dialect == Dialect::Mysql && !self.is_frequent {
                statement = statement.uncached();
            }
            session.query(&statement, on_row).await?;
        }
        Ok(())
    }

    pub async fn collect<T: Send>(
        &self,
        session: &mut dyn Session,
        wanted: &[Values<'_, N>],
        read: fn(&mut dyn Row) -> QueryResult<T>,
    ) -> Result<Vec<T>, Fault> {
        let mut found = Vec::with_capacity(wanted.len());
        self.run(session, wanted, &mut |row| read(row).map(|row| found.push(row))).await?;
        Ok(found)
    }

    fn statement<'a>(&self, dialect: Dialect, wanted: &[Values<'a, N>]) -> Statement<'a> {
        let Self { select, from, .. } = self;
        let (columns, lock) = (self.columns.join(", "), dialect.lock(self.lock));
        let time = if self.with_time { format!(", {}", dialect.now()) } else { String::new() };
        if dialect == Dialect::Postgres {
            let names = self.columns.map(|column| column.replace('.', "_"));
            let mut rows = table(dialect, "wanted", &names.each_ref().map(String::as_str), wanted);
            // `OFFSET 0` keeps this one index probe for each wanted row. The clock is outside it,
            // because a query computes its columns before it waits for the lock.
            rows.sql = format!(
                "SELECT found.*{time} FROM {}, LATERAL (
                     SELECT {select} FROM {from} WHERE ({columns}) = ({}) OFFSET 0 {lock}) found",
                rows.sql,
                names.join(", ")
            );
            return rows;
        }
        let count = match dialect {
            Dialect::Sqlite if wanted.len() <= MAX_ROWS => wanted.len().next_power_of_two(),
            _ => wanted.len(),
        };
        let values = wanted.iter().cycle().take(count).flatten().cloned().collect();
        let list = placeholders(N, count);
        let matches = match dialect {
            _ if count == 1 && self.lock != Lock::Skip => format!("= {list}"),
            // SQLite scans the table for a bare list of rows.
            Dialect::Sqlite => format!("IN (SELECT * FROM (VALUES {list}))"),
            _ => format!("IN ({list})"),
        };
        let prefix = dialect.lock_prefix(self.lock);
        let sql =
            format!("{prefix}SELECT {select}{time} FROM {from} WHERE ({columns}) {matches} {lock}");
        sized(sql, values, count)
    }
}
