//! Reads and writes of `stockroom_holds`.

use chrono::{DateTime, Utc};
use diesel::QueryResult;
use foldhash::HashMap;

use super::items::{self, read_key};
use super::json;
use crate::HoldState;
use crate::db::batch::{self, Lookup, Values};
use crate::db::{Dialect, Fault, Lock, Row, Session, Statement, Value, unreadable};
use crate::rules::{Changes, HoldChange, HoldRecord, HoldRow, TenantItem, TenantKey};

#[derive(Default)]
pub struct Holds {
    pub records: HashMap<TenantKey, HoldRecord>,
    /// Their items, each with its id, and its version in the snapshot that its rows were read in.
    pub items: HashMap<TenantItem, (i64, i64)>,
    /// The database's clock, or a later time up to which one of the items has settled lapses.
    pub now: DateTime<Utc>,
}

pub(super) fn key_values(order: &TenantKey) -> Values<'_, 2> {
    [order.key.as_str(), &order.tenant].map(Value::from)
}

pub async fn read(
    session: &mut dyn Session,
    orders: &[TenantKey],
    lock: Lock,
) -> Result<Holds, Fault> {
    let wanted: Vec<_> = orders.iter().map(key_values).collect();
    select(session, ["h.order_key", "h.tenant"], &wanted, lock).await
}

/// Locks the rows with these orders and item ids, and no gap beside them.
pub(super) async fn lock_rows(
    session: &mut dyn Session,
    rows: &[(TenantKey, i64)],
) -> Result<Holds, Fault> {
    let values = rows
        .iter()
        .map(|(order, id)| [order.key.as_str().into(), order.tenant.as_str().into(), (*id).into()]);
    let wanted: Vec<_> = values.collect();
    select(session, ["h.order_key", "h.tenant", "h.item_id"], &wanted, Lock::Wait).await
}

async fn select<const N: usize>(
    session: &mut dyn Session,
    columns: [&str; N],
    wanted: &[Values<'_, N>],
    lock: Lock,
) -> Result<Holds, Fault> {
    let mut holds = Holds::default();
    if wanted.is_empty() {
        return Ok(holds);
    }
    let dialect = session.dialect();
    let (index, join) = (dialect.force_index("PRIMARY"), items::join(dialect, "h.item_id"));
    let lookup = Lookup {
        select: "h.order_key, h.tenant, i.sku, i.location, i.id, i.version, h.held, h.confirmed, \
                 h.expires_at, h.version, h.state, h.closed_by, h.terms, i.lapsed_through",
        from: &format!("stockroom_holds h {index} {join}"),
        columns,
        lock,
        with_time: true,
        is_frequent: lock == Lock::None,
    };
    lookup.run(session, wanted, &mut |row| holds.add(row)).await?;
    for hold in holds.records.values_mut() {
        hold.rows.sort_by(|a, b| a.item.cmp(&b.item));
    }
    Ok(holds)
}

impl Holds {
    fn add(&mut self, row: &mut dyn Row) -> QueryResult<()> {
        let (key, tenant) = (row.text()?.into(), row.text()?.into());
        let (order, item) = (TenantKey { key, tenant }, read_key(row)?);
        let (id, version) = (row.int()?, row.int()?);
        // A long list takes several snapshots. Only the oldest version shows that they differ.
        let (_, oldest) = self.items.entry(order.item(&item)).or_insert((id, version));
        *oldest = version.min(*oldest);
        let hold_row = HoldRow {
            item,
            held: row.int()?,
            confirmed: row.int()?,
            expires_at: row.time()?,
            version: row.int()?,
        };
        let (state, closed_by) = (parse_state(&row.text()?)?, row.nullable_text()?.map(Into::into));
        let (terms, lapsed_through, now) = (json::read_terms(row)?, row.time()?, row.time()?);
        self.now = self.now.max(if hold_row.held > 0 { now.max(lapsed_through) } else { now });
        let hold = self
            .records
            .entry(order)
            .or_insert(HoldRecord { closed_by, ..HoldRecord::empty(state) });
        hold.rows.push(hold_row);
        if let Some(terms) = terms {
            hold.terms = terms;
        }
        Ok(())
    }
}

fn parse_state(stored: &str) -> QueryResult<HoldState> {
    let states = [
        HoldState::Open,
        HoldState::Confirmed,
        HoldState::Released,
        HoldState::Lapsed,
        HoldState::Allocated,
    ];
    let state = states.into_iter().find(|state| state.as_str() == stored);
    state.ok_or_else(|| unreadable(format!("unknown hold state {stored:?}")))
}

/// How many rows each of `orders` has.
pub async fn sizes(session: &mut dyn Session, orders: &[TenantKey]) -> Result<Vec<usize>, Fault> {
    let dialect = session.dialect();
    let rows = orders
        .iter()
        .enumerate()
        .map(|(index, it)| [index.into(), it.key.as_str().into(), it.tenant.as_str().into()]);
    let (rows, mut sizes): (Vec<Values<3>>, _) = (rows.collect(), vec![0; orders.len()]);
    for rows in batch::batches(dialect, &rows) {
        let mut table = batch::table(dialect, "w", &["place", "order_key", "tenant"], rows);
        table.sql = format!(
            "SELECT w.place, (SELECT COUNT(*) FROM stockroom_holds h {}
                 WHERE h.order_key = w.order_key AND h.tenant = w.tenant) FROM {}",
            dialect.force_index("PRIMARY"),
            table.sql
        );
        let counted =
            session.collect(&table.uncached_on_mysql(), |row| Ok((row.int()?, row.int()?))).await?;
        counted.into_iter().for_each(|(index, size)| sizes[index as usize] = size as usize);
    }
    Ok(sizes)
}

/// The holds of up to `rows` rows whose time has run out and whose lapse is not recorded, oldest
/// first. A hold is listed once for each of its rows.
pub async fn due(
    session: &mut dyn Session,
    tenant: Option<&str>,
    rows: usize,
) -> Result<Vec<TenantKey>, Fault> {
    let dialect = session.dialect();
    let sql = format!(
        "SELECT order_key, tenant FROM stockroom_holds {}
         WHERE state = 'open' AND order_key <> '' AND expires_at <= {} {} ORDER BY expires_at LIMIT ?",
        dialect.force_index("stockroom_holds_due"),
        dialect.statement_time(),
        if tenant.is_some() { "AND tenant = ?" } else { "" }
    );
    let values = Vec::from_iter(tenant.map(Value::from).into_iter().chain([rows.into()]));
    let read =
        |row: &mut dyn Row| Ok(TenantKey { key: row.text()?.into(), tenant: row.text()?.into() });
    session.collect(&Statement::new(sql, values).uncached_on_mysql(), read).await
}

/// The guards on the holds' items protect these rows, which need none of their own.
pub(super) async fn write(session: &mut dyn Session, changes: &Changes<'_>) -> Result<(), Fault> {
    const COLUMNS: [&str; 10] = [
        "order_key",
        "tenant",
        "item_id",
        "held",
        "confirmed",
        "expires_at",
        "version",
        "state",
        "closed_by",
        "terms",
    ];
    for item in &changes.items {
        if let Some((seen, until)) = item.seen.as_ref().zip(item.rewound_from())
            && item.is_changed()
        {
            let sql = "UPDATE stockroom_holds SET expires_at = ?
                WHERE item_id = ? AND state = 'open' AND expires_at > ? AND expires_at <= ?";
            let values = [seen.read_at.into(), seen.id.into(), seen.read_at.into(), until.into()];
            session.execute(&Statement::new(sql, values).uncached()).await?;
        }
    }
    let dialect = session.dialect();
    let (mut inserted, mut upserted) = (Vec::new(), Vec::new());
    let terms: Vec<_> = changes.holds.iter().map(|it| json::terms(&it.hold.terms)).collect();
    for (HoldChange { order, hold, slots, is_new }, terms) in changes.holds.iter().zip(&terms) {
        // PostgreSQL's upsert looks for each row before it inserts it.
        let rows =
            if *is_new && dialect == Dialect::Postgres { &mut inserted } else { &mut upserted };
        // Only the first row has them.
        let mut terms = terms.as_deref();
        rows.extend(hold.rows.iter().zip(slots).map(|(row, slot)| {
            [
                order.key.as_str().into(),
                order.tenant.as_str().into(),
                changes.items[*slot].state.id.into(),
                row.held.into(),
                row.confirmed.into(),
                row.expires_at.into(),
                row.version.into(),
                hold.state.as_str().into(),
                hold.closed_by.as_deref().into(),
                terms.take().into(),
            ]
        }));
    }
    batch::insert(session, "stockroom_holds", &COLUMNS, &inserted, |insert| insert).await?;
    batch::insert(session, "stockroom_holds", &COLUMNS, &upserted, |mut insert| {
        insert.sql.extend([" ", &dialect.upsert(&COLUMNS[..3].join(", "), &COLUMNS[3..])]);
        insert
    })
    .await
}
