//! Checks that rows which were sold out still are, at a fraction of the cost of reading them. That
//! serves the many sold seats before the first free one.

use super::items::Found;
use super::lapses;
use crate::db::batch::{self, Values};
use crate::db::{Dialect, Fault, Session, Statement};
use crate::rules::ItemState;

/// Rows are checked in runs of consecutive ids. If one has changed, its whole run is read again.
const LONGEST_RUN: usize = 64;

/// Whether [`unchanged`] can vouch for it.
pub(super) fn is_sold_out(row: &ItemState) -> bool {
    !row.deleted && row.stock <= row.reserved && row.backorder_limit == 0 && row.lapsed == 0
}

/// Splits sold-out `rows` into those that are as they were, and those that may not be.
pub(super) async fn unchanged(
    session: &mut dyn Session,
    mut rows: Vec<Found>,
) -> Result<(Vec<Found>, Vec<Found>), Fault> {
    rows.sort_unstable_by_key(|(_, row)| row.id);
    rows.dedup_by_key(|(_, row)| row.id);
    let runs = rows.chunk_by(|a, b| a.1.id + 1 == b.1.id).flat_map(|it| it.chunks(LONGEST_RUN));
    let runs: Vec<_> = runs.collect();
    let bounds = |run: &&[Found]| [run[0].1.id.into(), run[run.len() - 1].1.id.into()];
    let (dialect, bounds) = (session.dialect(), Vec::from_iter(runs.iter().map(bounds)));
    let mut sums = Vec::with_capacity(runs.len());
    for bounds in batch::batches(dialect, &bounds) {
        let select = select(dialect, bounds);
        sums.extend(
            session.collect(&select, |row| Ok([row.int()?, row.int()?, row.int()?])).await?,
        );
    }
    sums.sort_unstable();

    // Versions never go back, so the same sum means the same versions.
    let is_same = |run: &&[Found]| {
        let versions = run.iter().map(|(_, row)| row.version).fold(0, i64::wrapping_add);
        sums.binary_search(&[run[0].1.id, run.len() as i64, versions]).is_ok()
    };
    let (same, changed): (Vec<_>, Vec<_>) = runs.into_iter().partition(is_same);
    Ok((same.concat(), changed.concat()))
}

/// For each range of ids: the first, and the number and the versions of its sold-out rows. Plain
/// SQL may have restocked a row and left its version alone.
fn select(dialect: Dialect, bounds: &[Values<'static, 2>]) -> Statement<'static> {
    let mut select = batch::table(dialect, "r", &["low", "high"], bounds).uncached_on_mysql();
    let sums = format!("COUNT(*), {}", dialect.sum("i.version"));
    let (range, lapsed) = ("i.id BETWEEN r.low AND r.high", lapses::sum_if_short_history(dialect));
    let is_sold_out = format!(
        "NOT i.deleted AND i.stock <= i.reserved AND i.backorder_limit = 0 AND {lapsed} = 0"
    );
    let (runs, join, index) = (&select.sql, dialect.ordered_join(), dialect.force_index("PRIMARY"));
    select.sql = match dialect {
        // Without the `LIMIT`, the planner expects a ninth of the table in each range.
        Dialect::Postgres => format!(
            "SELECT r.low, found.* FROM {runs}, LATERAL (
                 SELECT {sums} FROM (
                     SELECT * FROM stockroom_items i WHERE {range} ORDER BY i.id LIMIT {LONGEST_RUN}) i
                 WHERE {is_sold_out}) found"
        ),
        _ => format!(
            "SELECT r.low, {sums} FROM {runs} {join} stockroom_items i {index}
             WHERE {range} AND {is_sold_out} GROUP BY r.low"
        ),
    };
    select
}
