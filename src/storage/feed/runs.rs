//! The lists by which the feed refers to ledger entries, and the reading of those entries.

use std::fmt::Write;

use diesel::QueryResult;
use foldhash::HashMap;

use crate::Entry;
use crate::db::batch::{self, Values};
use crate::db::{Dialect, Fault, FaultKind, Lock, Row, Session, Statement, Value, unreadable};
use crate::rules::EntryId;
use crate::storage::{items, ledger};

/// Consecutive versions of one item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub item_id: i64,
    pub first: i64,
    pub last: i64,
}

impl Run {
    pub fn ids(self) -> impl Iterator<Item = EntryId> {
        (self.first..=self.last).map(move |version| (self.item_id, version))
    }
}

/// The shortest list of runs that has `ids` in their order.
pub fn of(ids: impl IntoIterator<Item = EntryId>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (item_id, version) in ids {
        match runs.last_mut() {
            Some(run) if (run.item_id, run.last) == (item_id, version - 1) => run.last = version,
            _ => runs.push(Run { item_id, first: version, last: version }),
        }
    }
    runs
}

/// This text is stored, so its form never changes.
pub fn encode(runs: &[Run]) -> String {
    let mut text = String::new();
    for Run { item_id, first, last } in runs {
        let _ = write!(text, "{item_id}:{first}-{last} ");
    }
    text.pop();
    text
}

pub fn decode(text: &str) -> QueryResult<Vec<Run>> {
    let parse = |run: &str| {
        let (item_id, versions) = run.split_once(':')?;
        let (first, last) = versions.split_once('-')?;
        Some(Run {
            item_id: item_id.parse().ok()?,
            first: first.parse().ok()?,
            last: last.parse().ok()?,
        })
    };
    let runs: Option<_> = text.split_ascii_whitespace().map(parse).collect();
    runs.ok_or_else(|| unreadable("a row of the feed is malformed"))
}

/// A ledger entry, with what its public form leaves out.
pub struct StoredEntry {
    pub entry: Entry,
    pub starts_request: bool,
    pub limit_change: i64,
    pub previous_version: i64,
}

/// Reads those of `ids` that exist: an entry may have been purged.
pub async fn read(
    session: &mut dyn Session,
    mut ids: Vec<EntryId>,
) -> Result<HashMap<EntryId, StoredEntry>, Fault> {
    ids.sort_unstable();
    let (dialect, runs) = (session.dialect(), of(ids));
    let mut item_ids: Vec<_> = runs.iter().map(|run| run.item_id).collect();
    item_ids.dedup();
    let names = items::keys(session, &item_ids).await?;

    let mut entries = HashMap::default();
    let mut add = |row: &mut dyn Row| {
        let (item_id, line, limit_change, previous_version) =
            (row.int()?, row.int()?, row.int_or_zero()?, row.int_or_zero()?);
        if let Some(item) = names.get(&item_id) {
            let entry = ledger::read_entry(item.clone(), row)?;
            let id = (item_id, entry.version);
            entries.insert(
                id,
                StoredEntry { entry, starts_request: line == 0, limit_change, previous_version },
            );
        }
        Ok(())
    };
    let columns = format!(
        "l.item_id, {}, l.limit_change, l.previous_version, {}",
        dialect.int("l.line"),
        ledger::ENTRY
    );
    for runs in batch::batches(dialect, &runs) {
        session.query(&select(dialect, runs, &columns, ""), &mut add).await?;
    }
    Ok(entries)
}

/// Fails if a host's MySQL snapshot hides some of `run`. Once the transaction has written an item, it
/// sees the current row, and so nothing else would tell such entries from an outside write.
pub async fn check_visible(session: &mut dyn Session, run: Run) -> Result<(), Fault> {
    let count = |lock| {
        let sql = format!(
            "SELECT COUNT(*) FROM stockroom_ledger FORCE INDEX (PRIMARY)
             WHERE item_id = ? AND version BETWEEN ? AND ? {}",
            Dialect::Mysql.lock(lock)
        );
        Statement::new(sql, [run.item_id, run.first, run.last].map(Value::from)).uncached()
    };
    let visible = session.one(&count(Lock::None), |row| row.int()).await?;
    let has_gaps = visible <= run.last - run.first;
    if has_gaps && session.one(&count(Lock::Latest), |row| row.int()).await? > visible {
        return Err(Fault::new(FaultKind::Restart, "the snapshot hides entries of an item"));
    }
    Ok(())
}

/// Selects from the entries `l` of `runs`. `tail` may add to the condition, or group by item.
pub fn select(dialect: Dialect, runs: &[Run], columns: &str, tail: &str) -> Statement<'static> {
    // In a join, MySQL would seek only to the item, and then read all of its entries. It plans each
    // range of a list at some cost, so short runs are spelled out.
    if dialect == Dialect::Mysql {
        let (short, long): (Vec<&Run>, Vec<&Run>) =
            runs.iter().partition(|it| it.last - it.first < 4);
        let ids: Vec<_> = short.into_iter().flat_map(|run| run.ids()).collect();
        let mut any = vec!["l.item_id = ? AND l.version BETWEEN ? AND ?".to_owned(); long.len()];
        if !ids.is_empty() {
            any.push(format!("(l.item_id, l.version) IN ({})", batch::placeholders(2, ids.len())));
        }
        let ranges = long.iter().flat_map(|run| [run.item_id, run.first, run.last]);
        let values = ranges.chain(ids.into_iter().flat_map(<[i64; 2]>::from)).map(Value::from);
        let sql = format!(
            "SELECT {columns} FROM stockroom_ledger l FORCE INDEX (PRIMARY) WHERE ({}) {tail}",
            any.join(" OR ")
        );
        return Statement::new(sql, Vec::from_iter(values)).uncached();
    }
    let row = |run: &Run| [run.item_id, run.first, run.last].map(Value::from);
    let runs: &[Values<3>] = &Vec::from_iter(runs.iter().map(row));
    let mut select = batch::table(dialect, "r", &["item_id", "oldest", "newest"], runs);
    let (runs, range) =
        (&select.sql, "l.item_id = r.item_id AND l.version BETWEEN r.oldest AND r.newest");
    select.sql = match dialect {
        // `OFFSET 0` keeps this one index scan for each run, whatever the statistics.
        Dialect::Postgres => format!(
            "SELECT found.* FROM {runs},
                 LATERAL (SELECT {columns} FROM stockroom_ledger l WHERE {range} {tail} OFFSET 0) found"
        ),
        _ => format!("SELECT {columns} FROM {runs} CROSS JOIN stockroom_ledger l WHERE {range} {tail}"),
    };
    select
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_lists_keep_their_form_and_their_order() {
        for (ids, text) in [
            (vec![], ""),
            (vec![(7, 3), (7, 4), (7, 5)], "7:3-5"),
            (vec![(7, 3), (2, 9), (7, 4), (7, 6)], "7:3-3 2:9-9 7:4-4 7:6-6"),
        ] {
            assert_eq!(encode(&of(ids.clone())), text);
            assert_eq!(Vec::from_iter(decode(text).unwrap().into_iter().flat_map(Run::ids)), ids);
        }
        assert!(decode("7:3").is_err());
    }
}
