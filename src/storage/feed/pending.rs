//! Commits on their way into the feed.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use foldhash::HashMap;

use super::runs::{self, Run};
use crate::Position;
use crate::db::batch::{self, Values};
use crate::db::{Dialect, Fault, Lock, Row, Session, Statement};
use crate::rules::Changes;
use crate::storage::items;

/// A step of sequencing takes no more rows than this, and no further row beyond as many entries.
const ROWS_PER_STEP: usize = 1024;
const ENTRIES_PER_STEP: i64 = 65_536;

/// One tenant's entries of one commit.
pub struct Pending<'a> {
    tenant: &'a str,
    entries: usize,
    runs: String,
}

impl<'a> Pending<'a> {
    pub fn of(changes: &'a Changes) -> Vec<Self> {
        let mut by_tenant: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for entry in &changes.entries {
            let item = &changes.items[entry.slot];
            by_tenant
                .entry(&item.name.tenant)
                .or_default()
                .push((item.state.id, entry.after.version));
        }
        let row = |(tenant, ids): (_, Vec<_>)| Self {
            tenant,
            entries: ids.len(),
            runs: runs::encode(&runs::of(ids)),
        };
        by_tenant.into_iter().map(row).collect()
    }

    pub fn purge(tenant: &'a str) -> Self {
        Self { tenant, entries: 1, runs: String::new() }
    }
}

/// Run these while the commit has its items locked. The ids then follow each item's versions.
pub fn inserts<'a>(dialect: Dialect, rows: &'a [Pending]) -> Vec<Statement<'a>> {
    let values =
        |row: &'a Pending| [row.entries.into(), row.tenant.into(), row.runs.as_str().into()];
    let rows: Vec<Values<3>> = rows.iter().map(values).collect();
    let insert = |rows| {
        batch::insert_statement(dialect, "stockroom_pending", &["entries", "tenant", "runs"], rows)
    };
    batch::batches(dialect, &rows).into_iter().map(insert).collect()
}

/// The end of the feed.
#[derive(Clone, Copy)]
pub struct Head {
    pub position: Position,
    /// Whether committed rows are waiting for positions.
    pub has_pending: bool,
    /// The database's clock.
    pub now: DateTime<Utc>,
}

pub async fn head(session: &mut dyn Session) -> Result<Head, Fault> {
    let sql = format!(
        "SELECT last_position, tag, (SELECT MIN(id) FROM stockroom_pending), {}
         FROM stockroom_feed_head WHERE id = 1",
        session.dialect().statement_time()
    );
    let read = |row: &mut dyn Row| {
        Ok(Head {
            position: read_position(row)?,
            has_pending: row.nullable_int()?.is_some(),
            now: row.time()?,
        })
    };
    session.one(&Statement::new(sql, []).uncached_on_mysql(), read).await
}

pub(super) fn read_position(row: &mut dyn Row) -> diesel::QueryResult<Position> {
    Ok(Position { number: row.int()?, tag: row.int()? })
}

/// Gives positions to the oldest committed rows. Returns the new end, and whether it left any that
/// were there when it began.
pub async fn sequence(session: &mut dyn Session) -> Result<(Position, bool), Fault> {
    let statement = |sql: String, values: &[i64]| {
        Statement::new(sql, Vec::from_iter(values.iter().map(|it| (*it).into())))
            .uncached_on_mysql()
    };
    let lock = session.dialect().lock(Lock::Wait);
    let head = format!("SELECT last_position, tag FROM stockroom_feed_head WHERE id = 1 {lock}");
    let head = session.one(&statement(head, &[]), read_position).await?;

    let oldest = |columns, rows: usize| {
        statement(
            format!("SELECT {columns} FROM stockroom_pending ORDER BY id LIMIT ?"),
            &[rows as i64],
        )
    };
    let size = |row: &mut dyn Row| Ok((row.int()?, row.int()?));
    let (known, sizes): (Vec<_>, Vec<_>) =
        session.collect(&oldest("id, entries", ROWS_PER_STEP + 1), size).await?.into_iter().unzip();
    let count = super::rows_for(&sizes, ENTRIES_PER_STEP).min(ROWS_PER_STEP);
    let read = |row: &mut dyn Row| Ok((row.int()?, row.int()?, row.text()?, row.text()?));
    let pending = session.collect(&oldest("id, entries, tenant, runs", count), read).await?;
    // A slower commit may have arrived between the two reads, and taken another's place.
    let has_more = known.last() > pending.last().map(|(id, ..)| id);
    if pending.is_empty() {
        return Ok((head, has_more));
    }

    let mut end = Position { number: head.number, tag: fastrand::u32(..).into() };
    let (mut ids, mut rows): (Vec<Values<1>>, Vec<Values<6>>) = Default::default();
    let times =
        first_times(session, &Vec::from_iter(pending.iter().map(|(.., runs)| runs.as_str())))
            .await?;
    for ((id, entries, tenant, runs), time) in pending.iter().zip(times) {
        end.number += entries;
        ids.push([(*id).into()]);
        rows.push([
            end.number.into(),
            (*entries).into(),
            end.tag.into(),
            tenant.as_str().into(),
            runs.as_str().into(),
            time.into(),
        ]);
    }
    // The lock does not reach the other nodes of a Galera cluster.
    let update = "UPDATE stockroom_feed_head SET last_position = ?, tag = ?
        WHERE id = 1 AND last_position = ?";
    if session.execute(&statement(update.into(), &[end.number, end.tag, head.number])).await? == 0
        || batch::delete(session, ("stockroom_pending", "PRIMARY"), ["id"], &ids).await? < ids.len()
    {
        return Err(Fault::conflict());
    }
    super::insert(session, &rows).await?;
    Ok((end, has_more))
}

/// The time of the first entry of each of these lists of runs. A purge has none, and gets the
/// present.
async fn first_times(
    session: &mut dyn Session,
    lists: &[&str],
) -> Result<Vec<DateTime<Utc>>, Fault> {
    let first = |list: &&str| {
        let run = runs::decode(list.split(' ').next()?).ok()?.pop()?;
        Some(Run { last: run.first, ..run })
    };
    let (firsts, mut times) = (Vec::from_iter(lists.iter().map(first)), HashMap::default());
    let (dialect, wanted) = (session.dialect(), Vec::from_iter(firsts.iter().flatten().copied()));
    for runs in batch::batches(dialect, &wanted) {
        let select = runs::select(dialect, runs, "l.item_id, l.version, l.recorded_at", "");
        times.extend(
            session.collect(&select, |row| Ok(((row.int()?, row.int()?), row.time()?))).await?,
        );
    }
    let now =
        if times.len() < lists.len() { items::now(session).await? } else { DateTime::default() };
    Ok(firsts
        .iter()
        .map(|run| run.and_then(|it| times.get(&(it.item_id, it.first)).copied()).unwrap_or(now))
        .collect())
}
