//! Lists holds by going through the items, and through each one's part of the index of holds. So
//! its cost does not grow with the holds that it leaves out, and no sale pays for another index.

use chrono::{DateTime, TimeDelta, Utc};

use super::items::{self, read_key};
use crate::db::{Fault, Row, Session, Statement};
use crate::model::HoldCursor;
use crate::{HeldItem, HoldLine, HoldListing, HoldState, ItemKey, Listing, Page};

/// A page ends, full or not, once it has looked at this many items, or at as many holds that are
/// too young.
const MOST_SKIPPED: usize = 5000;

/// What a query counts as whose first hold is left out.
const QUERY_COST: usize = 25;

/// The holds of one item that have one stored state, and an expiry that meets a condition.
struct Range {
    state: HoldState,
    stored: HoldState,
    /// How the expiry compares with the present.
    expiry: Option<&'static str>,
}

fn ranges(state: Option<HoldState>) -> Vec<Range> {
    use HoldState::{Allocated, Lapsed, Open};
    let whole = |state| Range { state, stored: state, expiry: None };
    let open = |state, expiry| Range { state, stored: Open, expiry: Some(expiry) };
    match state {
        None => vec![open(Open, ">"), whole(Allocated)],
        Some(Open) => vec![open(Open, ">")],
        // A lapse that is recorded meanwhile moves ahead of the cursor.
        Some(Lapsed) => vec![open(Lapsed, "<="), whole(Lapsed)],
        Some(state) => vec![whole(state)],
    }
}

impl Range {
    fn condition(&self) -> String {
        let expiry = self.expiry.map(|compares| format!("AND h.expires_at {compares} ?"));
        format!("h.state = '{}' {}", self.stored, expiry.unwrap_or_default())
    }
}

struct Item {
    id: i64,
    key: ItemKey,
    /// For each range, whether it may have any holds.
    has_holds: Vec<bool>,
}

pub async fn page(
    session: &mut dyn Session,
    tenant: &str,
    listing: &HoldListing,
) -> Result<Page<HeldItem, HoldListing>, Fault> {
    let (ranges, now) = (ranges(listing.state), items::now(session).await?);
    let oldest = TimeDelta::from_std(listing.age).ok().and_then(|age| now.checked_sub_signed(age));
    let items = next_items(session, tenant, &listing.items, &ranges, now).await?;
    let (mut found, mut next, mut skipped) = (Vec::new(), listing.clone(), 0);
    for item in items.iter().take(MOST_SKIPPED) {
        let begun = listing.within.as_ref().filter(|it| it.item_id == item.id);
        let first = begun.map_or(0, |it| it.range);
        for (index, range) in
            ranges.iter().enumerate().skip(first).filter(|(index, _)| item.has_holds[*index])
        {
            let mut after = begun.filter(|it| it.range == index).cloned();
            loop {
                let room = listing.items.size - found.len();
                let limit = if listing.age.is_zero() { room } else { room.max(MOST_SKIPPED / 10) };
                let holds =
                    read_range(session, (tenant, item), range, after.as_ref(), now, limit).await?;
                let is_last = holds.len() < limit;
                for (place, hold) in holds.into_iter().enumerate() {
                    let (item_id, expires_at, held) = (item.id, hold.expires_at, hold.line.held);
                    after = Some(HoldCursor {
                        item_id,
                        range: index,
                        expires_at,
                        held,
                        hold: hold.hold.clone(),
                    });
                    let is_old = listing.age.is_zero()
                        || oldest.is_some_and(|time| hold.reserved_at <= time);
                    // A line that was resized away keeps its row.
                    let is_listed = is_old
                        && (held > 0
                            || hold.line.confirmed > 0
                            || hold.state == HoldState::Released);
                    if is_listed {
                        found.push(hold)
                    } else {
                        skipped += if place == 0 { QUERY_COST } else { 1 }
                    }
                    if found.len() == listing.items.size || skipped >= MOST_SKIPPED {
                        return Ok(Page {
                            items: found,
                            next: Some(HoldListing { within: after, ..next }),
                        });
                    }
                }
                if is_last {
                    break;
                }
            }
        }
        (next.items.after, next.within) = (Some(item.key.clone()), None);
    }
    Ok(Page { items: found, next: (items.len() > MOST_SKIPPED).then_some(next) })
}

/// The next items, and one more. Kits and limits are left out, as their holds have items too.
async fn next_items(
    session: &mut dyn Session,
    tenant: &str,
    listing: &Listing,
    ranges: &[Range],
    now: DateTime<Utc>,
) -> Result<Vec<Item>, Fault> {
    let (dialect, listing) = (session.dialect(), Listing { size: MOST_SKIPPED, ..listing.clone() });
    let probe = |range: &Range| {
        let (index, condition) = (dialect.force_index("stockroom_holds_expiry"), range.condition());
        format!(
            "(SELECT h.held FROM stockroom_holds h {index} WHERE h.item_id = i.id AND {condition} ORDER BY h.expires_at LIMIT 1)"
        )
    };
    let end = items::prefix_end(&listing);
    let mut select = items::page_clause(tenant, &listing, end.as_deref());
    select.sql = format!(
        "SELECT i.id, i.sku, i.location, {} FROM stockroom_items i {} WHERE i.sku > '' AND i.recipe IS NULL AND {}",
        Vec::from_iter(ranges.iter().map(probe)).join(", "),
        dialect.force_index("stockroom_items_name"),
        select.sql
    );
    select.values.splice(..0, ranges.iter().filter_map(|range| range.expiry.map(|_| now.into())));
    let read = |row: &mut dyn Row| {
        let (id, key) = (row.int()?, read_key(row)?);
        let has_holds = ranges.iter().map(|_| Ok(row.nullable_int()?.is_some()));
        Ok(Item { id, key, has_holds: has_holds.collect::<diesel::QueryResult<_>>()? })
    };
    session.collect(&select, read).await
}

async fn read_range(
    session: &mut dyn Session,
    (tenant, item): (&str, &Item),
    range: &Range,
    after: Option<&HoldCursor>,
    now: DateTime<Utc>,
    limit: usize,
) -> Result<Vec<HeldItem>, Fault> {
    let dialect = session.dialect();
    let (mut condition, mut values) = (range.condition(), vec![tenant.into(), item.id.into()]);
    values.extend(range.expiry.map(|_| now.into()));
    if let Some(HoldCursor { expires_at, held, hold, .. }) = after {
        condition += " AND h.expires_at >= ? AND (h.expires_at, h.held, h.order_key) > (?, ?, ?)";
        values.extend([
            (*expires_at).into(),
            (*expires_at).into(),
            (*held).into(),
            hold.as_str().into(),
        ]);
    }
    values.push(limit.into());
    // The hold's first entry says when it was made. The order is that of the index.
    let sql = format!(
        "SELECT h.order_key, h.held, h.confirmed, h.expires_at, COALESCE((
             SELECT l.recorded_at FROM stockroom_ledger l
             WHERE l.request_key = h.order_key AND l.tenant = ? AND l.line = 0), h.expires_at)
         FROM stockroom_holds h {} WHERE h.item_id = ? AND {condition}
         ORDER BY h.expires_at, h.held, h.order_key LIMIT ?",
        dialect.force_index("stockroom_holds_expiry")
    );
    let read = |row: &mut dyn Row| {
        let (hold, line) = (
            row.text()?,
            HoldLine { item: item.key.clone(), held: row.int()?, confirmed: row.int()? },
        );
        Ok(HeldItem {
            hold,
            state: range.state,
            line,
            expires_at: row.time()?,
            reserved_at: row.time()?,
        })
    };
    session.collect(&Statement::new(sql, values).uncached_on_mysql(), read).await
}
