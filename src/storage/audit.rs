//! Adds up items' ledgers and holds, beside their counters.

use foldhash::HashMap;

use super::View;
use super::feed::runs::{self, Run};
use super::items::{self, page_clause, read_key};
use crate::db::batch::{self, Values};
use crate::db::{Fault, Session, Statement};
use crate::rules::{Checkpoint, Facts, ItemState, TenantItem};
use crate::{Finding, Listing};

/// The most entries of long ledgers that a repair adds up while it holds their rows.
const ENTRIES_PER_ROUND: i64 = 100_000;

/// From this many entries after its checkpoint, a ledger is long, and gets a new one.
const LONG_LEDGER: i64 = 1000;

/// Examines a page of items and one more, deleted ones included.
pub async fn page(
    session: &mut dyn Session,
    tenant: &str,
    page: &Listing,
) -> Result<Vec<Finding>, Fault> {
    let end = items::prefix_end(page);
    let mut select = page_clause(tenant, page, end.as_deref());
    select.sql =
        format!("SELECT i.id, i.checked_version FROM stockroom_items i WHERE {}", select.sql);
    let items = session.collect(&select, |row| Ok((row.int()?, row.int()? >= LONG_LEDGER))).await?;
    let mut findings: Vec<_> = examine_all(session, &items).await?.into_values().collect();
    findings.sort_unstable_by(|a, b| a.item.cmp(&b.item));
    Ok(findings)
}

/// Adds the findings of `names`, whose rows are locked, to `facts`. Long ledgers get a checkpoint,
/// from which the next round goes on if they are too long for this one.
pub(super) async fn for_repair(
    view: &mut View<'_>,
    names: &[TenantItem],
    facts: &mut Facts,
) -> Result<(), Fault> {
    let (may_be_stale, session) = (view.may_be_stale(), &mut *view.session);
    let (mut budget, mut findings, mut short) = (ENTRIES_PER_ROUND, HashMap::default(), Vec::new());
    let items: Vec<_> =
        names.iter().filter_map(|name| Some((name, facts.items.get(name)?.clone()))).collect();
    for (_, item) in &items {
        let may_be_long = item.version >= LONG_LEDGER;
        let most = budget.max(LONG_LEDGER);
        let (entries, last) =
            if may_be_long { next_entries(session, item.id, most).await? } else { (0, 0) };
        if may_be_stale {
            let first = checked_version(session, item.id).await? + 1;
            let last = if entries < LONG_LEDGER { item.version } else { last };
            runs::check_visible(session, Run { item_id: item.id, first, last }).await?;
        }
        if entries < LONG_LEDGER {
            short.push((item.id, may_be_long));
        } else if budget > 0
            && let Some(part) =
                examine(session, &[[item.id.into()]], Some(last)).await?.remove(&item.id)
        {
            budget -= entries;
            facts.checkpoints.push(checkpoint(item, last, &part));
            findings.extend((last == item.version).then_some((item.id, part)));
        }
    }
    findings.extend(examine_all(session, &short).await?);
    for (name, item) in items {
        let finding = findings.remove(&item.id);
        // A host's snapshot may be older than the row that we have locked.
        let counters = |it: &Finding| (it.version, it.stock, it.reserved);
        if finding
            .as_ref()
            .is_some_and(|it| counters(it) != (item.version, item.stock, item.reserved))
            || finding.is_none() && facts.checkpoints.is_empty()
        {
            return Err(Fault::conflict());
        }
        facts.findings.insert(name.clone(), finding);
    }
    Ok(())
}

fn checkpoint(item: &ItemState, version: i64, finding: &Finding) -> Checkpoint {
    Checkpoint {
        item_id: item.id,
        version,
        stock: finding.ledger_stock,
        gaps: finding.unrecorded_versions,
        pruned_micros: 0,
    }
}

/// Zero for an item that the session cannot see.
async fn checked_version(session: &mut dyn Session, id: i64) -> Result<i64, Fault> {
    let sql = "SELECT MAX(checked_version) FROM stockroom_items WHERE id = ?";
    session.one(&Statement::new(sql, [id.into()]).uncached(), |row| row.int_or_zero()).await
}

/// Of up to `most` entries after the item's checkpoint: their number, and the last one's version.
async fn next_entries(session: &mut dyn Session, id: i64, most: i64) -> Result<(i64, i64), Fault> {
    let sql = "SELECT COUNT(*), COALESCE(MAX(version), 0) FROM (
        SELECT version FROM stockroom_ledger
        WHERE item_id = ? AND version > (SELECT checked_version FROM stockroom_items WHERE id = ?)
        ORDER BY version LIMIT ?) next";
    let statement = Statement::new(sql, [id.into(), id.into(), most.into()]).uncached_on_mysql();
    session.one(&statement, |row| Ok((row.int()?, row.int()?))).await
}

/// Each id comes with whether its item may have many entries before its checkpoint. MySQL seeks
/// past those only if the statement has a single item.
async fn examine_all(
    session: &mut dyn Session,
    items: &[(i64, bool)],
) -> Result<HashMap<i64, Finding>, Fault> {
    let ids = |alone| {
        Vec::from_iter(items.iter().filter(|it| it.1 == alone).map(|(id, _)| [(*id).into()]))
    };
    let (alone, together): (Vec<Values<1>>, _) = (ids(true), ids(false));
    let mut findings = HashMap::default();
    for ids in
        [Vec::from_iter(alone.chunks(1)), batch::batches(session.dialect(), &together)].concat()
    {
        findings.extend(examine(session, ids, None).await?);
    }
    Ok(findings)
}

/// One statement is one snapshot, so running sales cause no false alarm, and it locks nothing.
///
/// An item's ledger is added up from its checkpoint or its last correction, whichever is later, up
/// to the version `until` if there is one. With neither, it starts from the oldest entry. An entry
/// that it starts from is believed, unless it is the very first, which starts from nothing.
async fn examine(
    session: &mut dyn Session,
    ids: &[Values<'_, 1>],
    until: Option<i64>,
) -> Result<HashMap<i64, Finding>, Fault> {
    let dialect = session.dialect();
    let mut selection = batch::table(dialect, "wanted", &["id"], ids).uncached_on_mysql();
    // Without the `LIMIT`, and on SQLite the `OFFSET`, the planner may inline the subquery, and so
    // work out `since` anew for every entry.
    selection.values.push(ids.len().into());
    let held = dialect.sum("h.held");
    let ledger_stock = dialect.sum(
        "CASE WHEN l.version > i.since THEN l.stock_change
             WHEN l.version > 1 OR l.kind = 'correction' THEN l.stock ELSE l.stock_change END",
    );
    let (last, bound) = match until {
        Some(version) => {
            selection = selection.uncached();
            (version.to_string(), format!("AND l.version <= {version}"))
        }
        None => ("i.version".to_owned(), String::new()),
    };
    let entries = format!(
        "FROM stockroom_ledger l WHERE l.item_id = i.id AND l.version > i.checked_version {bound}"
    );
    selection.sql = format!(
        "SELECT i.id, i.sku, i.location, i.version, i.stock,
             (SELECT {ledger_stock} {entries} AND l.version >= i.since)
                 + CASE WHEN i.since = i.checked_version THEN i.checked_stock ELSE 0 END,
             i.reserved,
             (SELECT {held} FROM stockroom_holds h
              WHERE h.item_id = i.id AND h.state = 'open' AND h.expires_at > i.lapsed_through),
             i.allocated,
             (SELECT {held} FROM stockroom_holds h WHERE h.item_id = i.id AND h.state = 'allocated'),
             {last} - i.since - (SELECT COUNT(*) {entries} AND l.version >= i.since)
                 + CASE WHEN i.since = i.checked_version THEN i.checked_gaps ELSE 1 END
         FROM (
             SELECT i.id, i.sku, i.location, i.version, i.stock, i.reserved, i.allocated, i.lapsed_through,
                 i.checked_version, i.checked_stock, i.checked_gaps, (
                 SELECT COALESCE(MAX(CASE WHEN l.kind = 'correction' THEN l.version END),
                     NULLIF(i.checked_version, 0), MIN(l.version), 1)
                 {entries}) AS since
             FROM {} {} LIMIT ? OFFSET 0) i",
        selection.sql,
        items::join(dialect, "wanted.id")
    );
    let examined = session.collect(&selection, |row| {
        let id = row.int()?;
        let finding = Finding {
            item: read_key(row)?,
            version: row.int()?,
            stock: row.int()?,
            ledger_stock: row.int()?,
            reserved: row.int()?,
            held: row.int()?,
            allocated: row.int()?,
            allocations: row.int()?,
            unrecorded_versions: row.int()?,
        };
        Ok((id, Finding { held: finding.held + finding.allocations, ..finding }))
    });
    examined.await.map(HashMap::from_iter)
}
