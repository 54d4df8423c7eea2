//! Reads the entries of a span of time through the feed's rows, as the ledger has no index for it.

use super::runs::{self, Run};
use super::{FeedRow, ROW, read_row, rows_for};
use crate::db::{Fault, Session, Statement};
use crate::model::SpanCursor;
use crate::{Entry, Page, Span};

pub async fn page(
    session: &mut dyn Session,
    tenant: &str,
    span: &Span,
) -> Result<Page<Entry, Span>, Fault> {
    // The entries from before the feed are listed by item, so all of them must be looked at.
    let mut rows = Vec::new();
    if span.within.is_none_or(|it| it.last_position < 0) {
        let after = span
            .within
            .map_or(i64::MIN, |it| it.last_position.saturating_sub((it.left > 0).into()));
        rows = super::rows(session, Some(tenant), after, span.size).await?;
        rows.retain(|row| row.last_position < 0 && row.at >= span.times.start);
    }
    let is_by_item = !rows.is_empty();
    if !is_by_item {
        rows = by_time(session, tenant, span).await?;
    }
    let (mut ids, mut within) = (Vec::new(), None);
    for row in &rows {
        let begun = span.within.filter(|it| it.last_position == row.last_position);
        let left = begun.map_or(row.entries, |it| it.left.clamp(0, row.entries));
        let taken = left.min((span.size - ids.len()) as i64);
        ids.extend(skip(&row.runs, row.entries - left).take(taken as usize));
        within =
            Some(SpanCursor { at: row.at, last_position: row.last_position, left: left - taken });
        if ids.len() == span.size {
            break;
        }
    }
    let mut stored = runs::read(session, ids.clone()).await?;
    let entries = ids.iter().filter_map(|id| Some(stored.remove(id)?.entry));
    let items = entries
        .filter(|it| it.is_of_item() && (!is_by_item || span.times.contains(&it.at)))
        .collect();
    Ok(Page { items, next: within.map(|it| Span { within: Some(it), ..span.clone() }) })
}

/// The entries of `runs` after the first `count`.
fn skip(runs: &[Run], mut count: i64) -> impl Iterator<Item = (i64, i64)> {
    runs.iter().flat_map(move |run| {
        let skipped = count.min(run.last - run.first + 1);
        count -= skipped;
        Run { first: run.first + skipped, ..*run }.ids()
    })
}

/// The next commits that began in the span.
async fn by_time(
    session: &mut dyn Session,
    tenant: &str,
    span: &Span,
) -> Result<Vec<FeedRow>, Fault> {
    let within = span.within.filter(|it| it.last_position > 0);
    let (at, after) = within.map_or((span.times.start, 0), |it| {
        (it.at, it.last_position.saturating_sub((it.left > 0).into()))
    });
    let index = session.dialect().force_index("stockroom_feed_time");
    let select = |columns, rows: usize| {
        let sql = format!(
            "SELECT {columns} FROM stockroom_feed {index}
             WHERE tenant = ? AND recorded_at >= ? AND recorded_at < ?
                 AND last_position > CASE WHEN recorded_at > ? THEN 0 ELSE ? END
             ORDER BY recorded_at, last_position LIMIT ?"
        );
        Statement::new(
            sql,
            [tenant.into(), at.into(), span.times.end.into(), at.into(), after.into(), rows.into()],
        )
        .uncached_on_mysql()
    };
    // A row may be large, so their sizes are read first.
    let mut sizes = session.collect(&select("entries", span.size), |row| row.int()).await?;
    if let Some((first, within)) = sizes.first_mut().zip(within.filter(|it| it.left > 0)) {
        *first = within.left.min(*first);
    }
    session.collect(&select(ROW, rows_for(&sizes, span.size as i64)), read_row).await
}
