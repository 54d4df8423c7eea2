//! Adds up items' ledgers and holds, beside their counters.

use foldhash::HashMap;

use super::items::{page_clause, read_key};
use super::or_outdated;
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
    let examined = examine(session, page_clause(tenant, page), None).await?;
    Ok(examined.into_iter().map(|(_, finding)| finding).collect())
}

/// Adds the findings of `names`, whose rows are locked, to `facts`. A ledger that is too long for
/// one round gets a checkpoint instead, from which the next goes on.
pub(super) async fn for_repair(
    session: &mut dyn Session,
    names: &[TenantItem],
    facts: &mut Facts,
) -> Result<(), Fault> {
    let (mut budget, mut whole) = (ENTRIES_PER_ROUND, HashMap::default());
    let mut findings = Vec::new();
    for name in names {
        let Some(&item) = facts.items.get(name) else { continue };
        if item.version >= LONG_LEDGER {
            // At least one long ledger's worth, or a short one could never be told from it.
            let (entries, last) = next_entries(session, item.id, budget.max(LONG_LEDGER)).await?;
            if entries >= LONG_LEDGER {
                let is_all = last >= item.version || entries < budget;
                let part = if budget > 0 {
                    examine_ids(session, &[item.id], Some(last)).await?.pop()
                } else {
                    None
                };
                budget -= entries;
                facts.checkpoints.extend(part.as_ref().map(|(_, it)| checkpoint(&item, last, it)));
                match part {
                    Some((_, finding)) if last == item.version => {
                        findings.push((name, finding));
                        continue;
                    }
                    Some(_) if is_all => {}
                    _ => {
                        facts.findings.insert(name.clone(), None);
                        continue;
                    }
                }
            }
        }
        whole.insert(item.id, name);
    }
    let ids: Vec<_> = whole.keys().copied().collect();
    findings.extend(
        examine_ids(session, &ids, None).await?.into_iter().map(|(id, it)| (whole[&id], it)),
    );
    for (name, finding) in findings {
        // A host's snapshot may be older than the row that we have locked.
        let item = facts.items[name];
        if (item.version, item.stock, item.reserved)
            != (finding.version, finding.stock, finding.reserved)
        {
            return Err(Fault::conflict());
        }
        facts.findings.insert(name.clone(), Some(finding));
    }
    Ok(())
}

fn checkpoint(item: &ItemState, version: i64, finding: &Finding) -> Checkpoint {
    Checkpoint {
        item_id: item.id,
        version,
        stock: finding.ledger_stock,
        gaps: finding.unrecorded_versions,
    }
}

/// Of up to `most` entries after the item's checkpoint: their number, and the last one's version.
async fn next_entries(session: &mut dyn Session, id: i64, most: i64) -> Result<(i64, i64), Fault> {
    let sql = "SELECT COUNT(*), COALESCE(MAX(version), 0) FROM (
        SELECT version FROM stockroom_ledger
        WHERE item_id = ? AND version > (SELECT checked_version FROM stockroom_items WHERE id = ?)
        ORDER BY version LIMIT ?) next";
    let statement = Statement::new(sql, [id.into(), id.into(), most.into()]).uncached_on_mysql();
    session.one(&statement, |row| Ok((row.int()?, row.int()?))).await.map_err(or_outdated)
}

pub(super) async fn write_checkpoints(
    session: &mut dyn Session,
    checkpoints: &[Checkpoint],
) -> Result<(), Fault> {
    let sql = "UPDATE stockroom_items SET checked_version = ?, checked_stock = ?, checked_gaps = ? WHERE id = ?";
    for it in checkpoints {
        let values = [it.version, it.stock, it.gaps, it.item_id].map(Into::into);
        session.execute(&Statement::new(sql, values).uncached_on_mysql()).await?;
    }
    Ok(())
}

async fn examine_ids(
    session: &mut dyn Session,
    ids: &[i64],
    until: Option<i64>,
) -> Result<Vec<(i64, Finding)>, Fault> {
    let dialect = session.dialect();
    let ids: Vec<Values<1>> = ids.iter().map(|id| [(*id).into()]).collect();
    let mut findings = Vec::with_capacity(ids.len());
    for ids in batch::batches(dialect, &ids) {
        let mut selection = batch::table(dialect, "w", &["id"], ids).uncached_on_mysql();
        selection.sql = format!("i.id IN (SELECT id FROM {}) ORDER BY i.id LIMIT ?", selection.sql);
        selection.values.push(ids.len().into());
        findings.extend(examine(session, selection, until).await?);
    }
    Ok(findings)
}

/// One statement is one snapshot, so running sales cause no false alarm, and it locks nothing.
///
/// An item's ledger is added up from its checkpoint, its last correction or its oldest entry,
/// whichever is latest, up to the version `until` if there is one. That entry's resulting stock is
/// believed, unless it is the very first, which starts from nothing.
///
/// `selection` must end in `ORDER BY` and `LIMIT`. Otherwise the planner may inline it, and work out
/// `since` anew for every entry.
async fn examine(
    session: &mut dyn Session,
    mut selection: Statement<'_>,
    until: Option<i64>,
) -> Result<Vec<(i64, Finding)>, Fault> {
    let dialect = session.dialect();
    let held = dialect.sum("h.held");
    let ledger_stock = dialect.sum(
        "CASE WHEN l.version > i.since THEN l.stock_change
             WHEN l.version = i.checked_version THEN i.checked_stock
             WHEN l.version > 1 OR l.kind = 'correction' THEN l.stock ELSE l.stock_change END",
    );
    let (last, bound) = match until {
        Some(version) => {
            selection = selection.uncached();
            (version.to_string(), format!("AND l.version <= {version}"))
        }
        None => ("i.version".to_owned(), String::new()),
    };
    let entries = format!("FROM stockroom_ledger l WHERE l.item_id = i.id {bound}");
    selection.sql = format!(
        "SELECT i.id, i.sku, i.location, i.version, i.stock,
             (SELECT {ledger_stock} {entries} AND l.version >= i.since),
             i.reserved,
             (SELECT {held} FROM stockroom_holds h
              WHERE h.item_id = i.id AND h.state = 'open' AND h.expires_at > i.lapsed_through),
             {last} - i.since + 1 - (SELECT COUNT(*) {entries} AND l.version >= i.since)
                 + CASE WHEN i.since = i.checked_version THEN i.checked_gaps ELSE 0 END
         FROM (
             SELECT i.*, (
                 SELECT COALESCE(
                     MAX(CASE WHEN l.kind = 'correction' THEN l.version END), MIN(l.version), 1)
                 {entries} AND l.version >= i.checked_version) AS since
             FROM stockroom_items i WHERE {}) i
         ORDER BY i.sku, i.location",
        selection.sql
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
            unrecorded_versions: row.int()?,
        };
        Ok((id, finding))
    });
    examined.await.map_err(or_outdated)
}
