//! Works out from the ledger what items' stock was at the time of their counts.

use chrono::DateTime;
use foldhash::HashMap;

use super::feed::runs::{self, Run};
use super::items::name_values;
use crate::Revision;
use crate::db::batch::{self, Lookup, Values};
use crate::db::{Dialect, Fault, Lock, Row, Session};
use crate::rules::{Baseline, TenantItem};

/// An item, and a time in microseconds since 1970.
pub type Moment = (TenantItem, i64);

/// The baselines of those of `moments` that have a row. No item may be there twice.
///
/// It takes no lock, since later movements do not change a final baseline. It reads only the
/// entries after each time, and also gives those runs of which it has not found every entry.
pub(super) async fn read(
    session: &mut dyn Session,
    moments: &[Moment],
) -> Result<(Vec<(Moment, Baseline)>, Vec<Run>), Fault> {
    let (dialect, mut found, mut moved) = (session.dialect(), HashMap::default(), Vec::new());
    let rows = moments.iter().enumerate().map(|(place, (name, micros))| {
        let ([tenant, sku, location], at) =
            (name_values(name), DateTime::from_timestamp_micros(*micros));
        [place.into(), tenant, sku, location, at.unwrap_or_default().into()]
    });
    let mut add = |row: &mut dyn Row| {
        let (moment, read) = (
            &moments[row.int()? as usize],
            Revision { id: row.int()?, version: row.int()?, stock: row.int()? },
        );
        let first = row.int_or_zero()? + 1;
        let is_final = first <= read.version;
        moved.extend(is_final.then_some(Run { item_id: read.id, first, last: read.version }));
        found.insert(
            read.id,
            (moment, Baseline { read, is_final, is_superseded: false, is_pruned: false }),
        );
        Ok(())
    };
    let rows: Vec<Values<5>> = rows.collect();
    for rows in batch::batches(dialect, &rows) {
        let mut select =
            batch::table(dialect, "w", &["place", "tenant", "sku", "location", "moment"], rows);
        let name = "i.tenant = w.tenant AND i.sku = w.sku AND i.location = w.location";
        let item = match dialect {
            Dialect::Postgres => {
                format!(", LATERAL (SELECT * FROM stockroom_items i WHERE {name} OFFSET 0) i")
            }
            _ => format!(
                "{} stockroom_items i {} ON {name}",
                dialect.ordered_join(),
                dialect.force_index("stockroom_items_name")
            ),
        };
        select.sql = format!(
            "SELECT w.place, i.id, i.version, i.stock, (
                 SELECT l.version FROM stockroom_ledger l {} WHERE l.item_id = i.id AND l.recorded_at <= w.moment
                 ORDER BY l.version DESC LIMIT 1)
             FROM {} {item}",
            dialect.force_index("PRIMARY"),
            select.sql
        );
        session.query(&select.uncached_on_mysql(), &mut add).await?;
    }

    // A correction records a change that was made at a time unknown, so it is no movement either.
    let columns = format!(
        "l.item_id, COUNT(*), {}, MAX(CASE
             WHEN l.kind NOT IN ('create', 'stocktake', 'delete') OR l.kind = 'stocktake' AND l.stock_change = 0 THEN 0
             ELSE COALESCE(NULLIF(l.counted_micros, 0), {}) END)",
        dialect.sum("CASE WHEN l.kind IN ('create', 'stocktake', 'delete', 'correction') THEN 0 ELSE l.stock_change END"),
        i64::MAX
    );
    let mut counts = HashMap::default();
    for runs in batch::batches(dialect, &moved) {
        let mut subtract = |row: &mut dyn Row| {
            let id = row.int()?;
            counts.insert(id, row.int()?);
            if let Some(((_, micros), baseline)) = found.get_mut(&id) {
                baseline.read.stock = baseline.read.stock.saturating_sub(row.int()?);
                baseline.is_superseded = row.int()? > *micros;
            }
            Ok(())
        };
        session
            .query(&runs::select(dialect, runs, &columns, "GROUP BY l.item_id"), &mut subtract)
            .await?;
    }

    // This comes last, as pruning may overtake the other reads.
    let lookup = Lookup {
        select: "i.id, i.pruned_micros",
        from: &format!("stockroom_items i {}", dialect.force_index("PRIMARY")),
        columns: ["i.id"],
        lock: Lock::None,
        with_time: false,
        is_frequent: false,
    };
    let mut check = |row: &mut dyn Row| {
        if let Some(((_, micros), baseline)) = found.get_mut(&row.int()?) {
            baseline.is_pruned = row.int()? > *micros;
        }
        Ok(())
    };
    lookup
        .run(session, &Vec::from_iter(moved.iter().map(|run| [run.item_id.into()])), &mut check)
        .await?;
    moved.retain(|run| counts.get(&run.item_id) != Some(&(run.last - run.first + 1)));
    Ok((found.into_values().map(|(moment, baseline)| (moment.clone(), baseline)).collect(), moved))
}
