//! Reads items together with their holds that have lapsed and are not settled yet.

use diesel::QueryResult;
use foldhash::HashMap;

use super::Memory;
use super::items::{self, Found, NAME, STATE, read_found, read_state};
use crate::db::batch::{self, Lookup, Values};
use crate::db::{Dialect, Fault, Lock, Row, Session, Statement, Value};
use crate::rules::{ItemState, TenantItem};
use crate::{Listing, Page};

/// An item of up to this version has few holds, so its own query can add them up. For the others
/// the bounds must be parameters: MySQL would visit every hold, and memory could not help.
const SHORT_HISTORY: i64 = 256;

/// How many items share a statement on MySQL, which compares each lapsed hold with all of them.
const MYSQL_RANGES: usize = 64;

/// A sum of lapsed units that is worth remembering.
const MANY_LAPSES: i64 = 256;

/// The units in the holds of item `id` that expired in `(since, until]`, and are not settled.
fn sum(dialect: Dialect, [id, since, until]: [&str; 3], lock: Lock) -> String {
    format!(
        "(SELECT {} FROM stockroom_holds h {}
          WHERE h.item_id = {id} AND h.state = 'open' AND h.expires_at > {since}
              AND h.expires_at <= {until} AND h.expires_at > i.lapsed_through {})",
        dialect.sum("h.held"),
        dialect.force_index("stockroom_holds_expiry"),
        dialect.lock(lock)
    )
}

/// The unsettled lapses of the item `i`, or NULL if it may have many holds.
pub(super) fn sum_if_short_history(dialect: Dialect) -> String {
    let sum = sum(dialect, ["i.id", "i.lapsed_through", dialect.statement_time()], Lock::None);
    format!("CASE WHEN i.reserved = 0 THEN 0 WHEN i.version <= {SHORT_HISTORY} THEN {sum} END")
}

/// The columns that [`read_counted`] expects.
fn counted_columns(dialect: Dialect) -> String {
    format!("{NAME}, {STATE}, {}, {}", dialect.statement_time(), sum_if_short_history(dialect))
}

fn read_counted(row: &mut dyn Row) -> QueryResult<(Found, Option<i64>)> {
    Ok((read_found(row)?, row.nullable_int()?))
}

/// The rows of `names`, which are sorted, tombstones included.
pub async fn items(
    session: &mut dyn Session,
    names: &[TenantItem],
    memory: &Memory,
) -> Result<Vec<Found>, Fault> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let lookup = Lookup {
        select: &counted_columns(session.dialect()),
        from: &items::by_name(session.dialect()),
        columns: items::NAME_COLUMNS,
        lock: Lock::None,
        with_time: false,
        is_frequent: true,
    };
    let wanted: Vec<_> = names.iter().map(items::name_values).collect();
    let rows = lookup.collect(session, &wanted, read_counted).await?;
    count_the_rest(session, rows, memory).await
}

/// The rows of the SKUs of `names` at all locations, tombstones included. No SKU may be there twice.
pub async fn at_all_locations(
    session: &mut dyn Session,
    names: &[TenantItem],
    memory: &Memory,
) -> Result<Vec<Found>, Fault> {
    let dialect = session.dialect();
    let lookup = Lookup {
        select: &counted_columns(dialect),
        from: &items::by_name(dialect),
        columns: ["i.tenant", "i.sku"],
        lock: Lock::None,
        with_time: false,
        is_frequent: false,
    };
    let skus = names.iter().map(|name| [name.tenant.as_str(), name.item.sku()].map(Value::from));
    let rows = lookup.collect(session, &Vec::from_iter(skus), read_counted).await?;
    count_the_rest(session, rows, memory).await
}

/// A page of the items that exist.
pub async fn page(
    session: &mut dyn Session,
    tenant: &str,
    listing: &Listing,
    memory: &Memory,
) -> Result<Page<Found>, Fault> {
    let dialect = session.dialect();
    let (columns, index) = (counted_columns(dialect), dialect.force_index("stockroom_items_name"));
    let end = items::prefix_end(listing);
    let mut page = items::page_clause(tenant, listing, end.as_deref());
    // The bound on the SKU takes the scan past the rows of the limits.
    page.sql = format!(
        "SELECT {columns} FROM stockroom_items i {index}
         WHERE i.sku > '' AND NOT i.deleted AND {}",
        page.sql
    );
    let rows = session.collect(&page, read_counted).await?;
    let mut page =
        listing.page(count_the_rest(session, rows, memory).await?, |(name, _)| &name.item);
    // An item with holds is read a second time, and may have gone meanwhile.
    page.items.retain(|(_, state)| !state.deleted);
    Ok(page)
}

/// Until an item's version changes, only the lapses since its last read need adding.
async fn count_the_rest(
    session: &mut dyn Session,
    mut rows: Vec<(Found, Option<i64>)>,
    memory: &Memory,
) -> Result<Vec<Found>, Fault> {
    let mut rest = Vec::new();
    for ((_, state), lapsed) in &mut rows {
        match lapsed {
            Some(lapsed) => state.lapsed = *lapsed,
            None => rest.push(state),
        }
    }
    let is_same = |a: &ItemState, b: &ItemState| {
        (a.version, a.lapsed_through) == (b.version, b.lapsed_through)
    };
    let recall = |now: &&mut ItemState| {
        let earlier = memory
            .lapses
            .get(&now.id)
            .filter(|it| is_same(it, now) && it.read_at <= now.read_at)?;
        Some((now.id, earlier))
    };
    let earlier: HashMap<_, _> = rest.iter().filter_map(recall).collect();
    for state in &mut rest {
        state.lapsed_through = earlier.get(&state.id).map_or(state.lapsed_through, |it| it.read_at);
    }
    count(session, &mut rest, Lock::None).await?;
    let mut changed = Vec::new();
    for state in rest {
        match earlier.get(&state.id) {
            Some(earlier) if !is_same(earlier, state) => changed.push(state),
            earlier => {
                state.lapsed += earlier.map_or(0, |it| it.lapsed);
                if state.lapsed >= MANY_LAPSES {
                    memory.lapses.insert(state.id, state.clone());
                }
            }
        }
    }
    count(session, &mut changed, Lock::None).await?;
    Ok(rows.into_iter().map(|(found, _)| found).collect())
}

/// Sets `lapsed` to the units that expired between each item's `lapsed_through` and `read_at`.
///
/// It reads the row again beside the sum, so that the two agree without a lock.
pub(super) async fn count(
    session: &mut dyn Session,
    states: &mut [&mut ItemState],
    lock: Lock,
) -> Result<(), Fault> {
    let dialect = session.dialect();
    let bounds = |it: &&mut ItemState| [it.id.into(), it.lapsed_through.into(), it.read_at.into()];
    let bounds: Vec<Values<3>> = states.iter().map(bounds).collect();
    let batches = match (dialect, lock) {
        (Dialect::Mysql, Lock::None) => bounds.chunks(MYSQL_RANGES).collect(),
        (Dialect::Mysql, _) => bounds.chunks(1).collect(),
        _ => batch::batches(dialect, &bounds),
    };
    states.iter_mut().for_each(|state| state.lapsed = 0);
    let mut by_id: HashMap<_, _> = states.iter_mut().map(|state| (state.id, state)).collect();
    for batch in batches {
        let mut on_row = |row: &mut dyn Row| {
            let (fresh, lapsed) = (read_state(row)?, row.int()?);
            if let Some(state) = by_id.get_mut(&fresh.id) {
                // MySQL may give an item twice, once without its sum.
                let lapsed = lapsed.max(state.lapsed);
                ***state = ItemState { read_at: state.read_at, lapsed, ..fresh };
            }
            Ok(())
        };
        session.query(&count_statement(dialect, batch, lock), &mut on_row).await?;
    }
    Ok(())
}

fn count_statement<'a>(dialect: Dialect, bounds: &[Values<'a, 3>], lock: Lock) -> Statement<'a> {
    let columns = format!("{STATE}, {}", dialect.statement_time());
    if dialect != Dialect::Mysql {
        let mut table = batch::table(dialect, "b", &["id", "since", "until"], bounds);
        let (sum, join) =
            (sum(dialect, ["b.id", "b.since", "b.until"], lock), items::join(dialect, "b.id"));
        table.sql = format!("SELECT {columns}, {sum} FROM {} {join}", table.sql);
        return table;
    }
    // In a join, MySQL would visit all the holds of each item. So the bounds are parameters.
    let ids = bounds.iter().map(|[id, ..]| id);
    let values = Vec::from_iter(bounds.iter().flatten().chain(ids).cloned());
    if bounds.len() == 1 {
        let (sum, locked) = (sum(dialect, ["?"; 3], lock), dialect.lock(lock));
        let sql = format!("SELECT {columns}, {sum} FROM stockroom_items i WHERE i.id = ? {locked}");
        let statement = Statement::new(sql, values);
        return if lock == Lock::None { statement } else { statement.uncached() };
    }
    let range = "h.item_id = ? AND h.state = 'open' AND h.expires_at > ? AND h.expires_at <= ?";
    let sql = format!(
        "SELECT {columns}, s.units FROM (
             SELECT h.item_id, {} AS units FROM stockroom_holds h {} {}
             WHERE ({}) AND h.expires_at > i.lapsed_through GROUP BY h.item_id) s {}
         UNION ALL SELECT {columns}, 0 FROM stockroom_items i WHERE i.id IN {}",
        dialect.sum("h.held"),
        dialect.force_index("stockroom_holds_expiry"),
        items::join(dialect, "h.item_id"),
        vec![range; bounds.len()].join(" OR "),
        items::join(dialect, "s.item_id"),
        batch::placeholders(bounds.len(), 1)
    );
    Statement::new(sql, values).uncached()
}
