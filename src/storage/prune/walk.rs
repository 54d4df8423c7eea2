//! Goes along a tenant's feed for as long as its entries are old and have been read.

use chrono::{DateTime, Utc};

use crate::db::{Fault, Session};
use crate::rules::EntryId;
use crate::storage::feed::runs::{self, Run};
use crate::storage::feed::{self, FeedRow, consumers};
use crate::{Consumer, Entry};

const ENTRIES_PER_STEP: usize = 2048;

#[derive(Clone, Copy)]
pub struct Cursor {
    /// The last row that has been dealt with.
    after: i64,
    /// What is left of a row from before the feed. A dry run does not store that.
    rest: Option<Run>,
    /// Whether an entry from before the feed was too young. All that follows is younger still.
    has_met_young: bool,
}

impl Cursor {
    pub const START: Self = Self { after: i64::MIN, rest: None, has_met_young: false };
}

/// What one step has come past.
#[derive(Default)]
pub struct Reached {
    /// In the order of each item's versions.
    pub entries: Vec<(EntryId, Entry)>,
    /// The feed's rows, by their last positions. One from before the feed may have a part left.
    pub rows: Vec<(i64, Option<Run>)>,
    /// Whether these are from before the feed, and so go by item, and not by request.
    pub is_by_item: bool,
    /// For those, when the feed began.
    pub migrated_at: DateTime<Utc>,
    pub held_back_by: Vec<Consumer>,
}

/// Also gives where to go on, unless this is the end.
pub async fn next(
    session: &mut dyn Session,
    tenant: &str,
    before: DateTime<Utc>,
    cursor: Cursor,
) -> Result<(Reached, Option<Cursor>), Fault> {
    let mut rows = feed::rows(session, Some(tenant), cursor.after, ENTRIES_PER_STEP).await?;
    match rows.first().map(|row| row.last_position < 0) {
        Some(true) => {
            rows.retain(|row| row.last_position < 0);
            by_item(session, &rows, before, cursor).await
        }
        Some(false) if !cursor.has_met_young => {
            by_commit(session, tenant, &rows, before, cursor).await
        }
        _ => Ok((Reached::default(), None)),
    }
}

async fn by_commit(
    session: &mut dyn Session,
    tenant: &str,
    rows: &[FeedRow],
    before: DateTime<Utc>,
    mut cursor: Cursor,
) -> Result<(Reached, Option<Cursor>), Fault> {
    let ids = |row: &FeedRow| Vec::from_iter(row.runs.iter().copied().flat_map(Run::ids));
    let mut stored = runs::read(session, rows.iter().flat_map(ids).collect()).await?;
    let consumers = consumers::list(session, Some(["", tenant])).await?;
    let mut reached = Reached::default();
    for row in rows {
        let entries = ids(row).into_iter().filter_map(|id| Some((id, stored.remove(&id)?.entry)));
        let entries: Vec<_> = entries.collect();
        if entries.iter().map(|(_, entry)| entry.at).max().unwrap_or(row.at) >= before {
            return Ok((reached, None));
        }
        let behind = consumers.iter().filter(|it| it.position.number < row.last_position);
        reached.held_back_by = behind.cloned().collect();
        if !reached.held_back_by.is_empty() {
            return Ok((reached, None));
        }
        reached.entries.extend(entries);
        reached.rows.push((row.last_position, None));
        cursor.after = row.last_position;
    }
    Ok((reached, Some(cursor)))
}

async fn by_item(
    session: &mut dyn Session,
    rows: &[FeedRow],
    before: DateTime<Utc>,
    mut cursor: Cursor,
) -> Result<(Reached, Option<Cursor>), Fault> {
    let mut runs: Vec<_> =
        rows.iter().filter_map(|row| Some((row.last_position, *row.runs.first()?))).collect();
    // Another pruner may have finished that row.
    if let Some(((_, run), rest)) = runs.first_mut().zip(cursor.rest)
        && run.item_id == rest.item_id
    {
        run.first = run.first.max(rest.first);
    }
    let ids = runs.iter().flat_map(|(_, run)| run.ids().take(ENTRIES_PER_STEP));
    let mut stored = runs::read(session, ids.collect()).await?;
    let mut reached = Reached { is_by_item: true, migrated_at: rows[0].at, ..Reached::default() };
    for (position, run) in runs {
        let (mut rest, mut is_young) = (run, false);
        for id in run.ids().take(ENTRIES_PER_STEP) {
            let entry = stored.remove(&id).map(|it| it.entry);
            is_young = entry.as_ref().is_some_and(|entry| entry.at >= before);
            if is_young {
                break;
            }
            reached.entries.extend(entry.map(|entry| (id, entry)));
            rest.first += 1;
        }
        let is_left = rest.first <= rest.last;
        if rest != run {
            reached.rows.push((position, is_left.then_some(rest)));
        }
        if is_left && !is_young {
            return Ok((reached, Some(Cursor { rest: Some(rest), ..cursor })));
        }
        cursor =
            Cursor { after: position, rest: None, has_met_young: cursor.has_met_young || is_young };
    }
    Ok((reached, Some(cursor)))
}
