//! The feed's tables.
//!
//! Each commit adds a `pending` row that lists its entries as `runs`. Readers give the committed
//! rows their positions, and then read `events` from the ledger by its primary key. So writers
//! share no row, and a slow transaction delays only its own entries.

pub mod consumers;
pub mod events;
pub mod pending;
pub(super) mod runs;
pub mod span;

use chrono::{DateTime, Utc};

use runs::Run;

use crate::db::batch::{self, Values};
use crate::db::{Dialect, Fault, Row, Session, Statement, Value};

/// One tenant's entries of one commit.
pub(super) struct FeedRow {
    /// Negative for an item's entries from before the feed.
    pub last_position: i64,
    pub entries: i64,
    pub tag: i64,
    /// The time of its first entry. For one from before the feed, no entry is later.
    pub at: DateTime<Utc>,
    pub tenant: String,
    /// Empty for a purge.
    pub runs: Vec<Run>,
}

/// The fewest rows that have `entries` entries after the position `after`, or all that there are.
pub(super) async fn rows(
    session: &mut dyn Session,
    tenant: Option<&str>,
    after: i64,
    entries: usize,
) -> Result<Vec<FeedRow>, Fault> {
    // A row may be large, so their sizes are read first.
    let sizes = page(session.dialect(), "last_position, entries", tenant, after, entries);
    let unread = |row: &mut dyn Row| {
        let (last, entries) = (row.int()?, row.int()?);
        Ok(if last < 0 { entries } else { entries.min(last.saturating_sub(after)) })
    };
    let sizes = session.collect(&sizes, unread).await?;
    let count = rows_for(&sizes, entries as i64);
    if count == 0 {
        return Ok(Vec::new());
    }
    session.collect(&page(session.dialect(), ROW, tenant, after, count), read_row).await
}

/// The columns that [`read_row`] expects.
const ROW: &str = "last_position, entries, tag, recorded_at, tenant, runs";

fn read_row(row: &mut dyn Row) -> diesel::QueryResult<FeedRow> {
    Ok(FeedRow {
        last_position: row.int()?,
        entries: row.int()?,
        tag: row.int()?,
        at: row.time()?,
        tenant: row.text()?,
        runs: runs::decode(&row.text()?)?,
    })
}

/// How many rows of these sizes it takes to have `entries` entries.
fn rows_for(sizes: &[i64], mut entries: i64) -> usize {
    let is_needed = |size: &&i64| {
        entries -= **size;
        entries + **size > 0
    };
    sizes.iter().take_while(is_needed).count()
}

/// Each row has its last position, number of entries, tag, tenant, runs and time.
pub(super) async fn insert(session: &mut dyn Session, rows: &[Values<'_, 6>]) -> Result<(), Fault> {
    let columns = ["last_position", "entries", "tag", "tenant", "runs", "recorded_at"];
    batch::insert(session, "stockroom_feed", &columns, rows, |it| it.uncached_on_mysql()).await
}

fn page<'a>(
    dialect: Dialect,
    columns: &str,
    tenant: Option<&'a str>,
    after: i64,
    rows: usize,
) -> Statement<'a> {
    let (index, condition, mut values): (_, _, Vec<Value>) = match tenant {
        None => ("PRIMARY", "last_position > ? ORDER BY", vec![after.into()]),
        // Given `tenant = ?`, the planner may go through all tenants' rows in the primary key.
        Some(tenant) if dialect == Dialect::Postgres => (
            "",
            "(tenant, last_position) > (?, ?) AND tenant <= ? ORDER BY tenant,",
            vec![tenant.into(), after.into(), tenant.into()],
        ),
        Some(tenant) => (
            "stockroom_feed_tenant",
            "tenant = ? AND last_position > ? ORDER BY",
            vec![tenant.into(), after.into()],
        ),
    };
    values.push(rows.into());
    let index = dialect.force_index(index);
    let sql = format!(
        "SELECT {columns} FROM stockroom_feed {index} WHERE {condition} last_position LIMIT ?"
    );
    Statement::new(sql, values).uncached_on_mysql()
}

/// The tenants that have events after the position `after`, each with its last.
pub async fn tenants_after(
    session: &mut dyn Session,
    after: i64,
) -> Result<Vec<(String, i64)>, Fault> {
    const ROWS: usize = 10_000;
    let mut page = page(session.dialect(), "tenant, last_position", None, after, ROWS);
    page.sql =
        format!("SELECT tenant, MAX(last_position) FROM ({}) later GROUP BY tenant", page.sql);
    session.collect(&page, |row| Ok((row.text()?, row.int()?))).await
}
