//! Reads and writes of the items' checkpoints.

use foldhash::HashMap;

use super::items;
use crate::db::batch::{self, Values};
use crate::db::{Fault, Row, Session};
use crate::rules::Checkpoint;

/// Lets `change` edit the checkpoints of items that are locked, and writes them all.
///
/// Each row really changes, so that on Galera this conflicts with any other write of the item.
pub(super) async fn change(
    session: &mut dyn Session,
    ids: &[i64],
    change: impl FnOnce(&mut HashMap<i64, Checkpoint>),
) -> Result<(), Fault> {
    const COLUMNS: [&str; 6] =
        ["id", "checked_version", "checked_stock", "checked_gaps", "pruned_micros", "checkpoints"];
    let dialect = session.dialect();
    let ids: Vec<Values<1>> = ids.iter().map(|id| [(*id).into()]).collect();
    let (mut checkpoints, mut writes) = (HashMap::default(), Vec::new());
    let mut add = |row: &mut dyn Row| {
        let item_id = row.int()?;
        let checkpoint = Checkpoint {
            item_id,
            version: row.int()?,
            stock: row.int()?,
            gaps: row.int()?,
            pruned_micros: row.int()?,
        };
        checkpoints.insert(item_id, checkpoint);
        writes.push((item_id, row.int()?));
        Ok(())
    };
    for ids in batch::batches(dialect, &ids) {
        let mut select = batch::table(dialect, "wanted", &["id"], ids).uncached_on_mysql();
        let (columns, join) = (COLUMNS.join(", i."), items::join(dialect, "wanted.id"));
        select.sql = format!("SELECT i.{columns} FROM {} {join}", select.sql);
        session.query(&select, &mut add).await?;
    }
    change(&mut checkpoints);
    let row = |(id, writes): &(i64, i64)| {
        let Checkpoint { version, stock, gaps, pruned_micros, .. } = checkpoints[id];
        [*id, version, stock, gaps, pruned_micros, writes + 1].map(Into::into)
    };
    let rows: Vec<Values<6>> = writes.iter().map(row).collect();
    super::items::update_by_id(session, &COLUMNS, &rows).await
}

pub(super) async fn write(
    session: &mut dyn Session,
    checkpoints: &[Checkpoint],
) -> Result<(), Fault> {
    let ids: Vec<_> = checkpoints.iter().map(|it| it.item_id).collect();
    change(session, &ids, |all| {
        for new in checkpoints {
            all.entry(new.item_id)
                .and_modify(|it| *it = Checkpoint { pruned_micros: it.pruned_micros, ..*new });
        }
    })
    .await
}
