//! Writes the host's rows in a round, and finds the requests whose rows fail.

use std::any::{Any, TypeId};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use diesel::QueryResult;

use crate::db::{Dialect, Fault, FaultKind, Session};
use crate::{Error, Receipt, Result};

/// Rows of 30 columns then stay within every backend's limit on parameters.
const MAX_BATCH: usize = 1024;

const RELEASE: &str = "RELEASE SAVEPOINT stockroom_rows";

/// A `BatchWriter`, with its types erased.
pub trait Writer: Send + Sync {
    fn connection_type(&self) -> &'static str;
    fn takes(&self, connection: TypeId) -> bool;
    fn write(&self, connection: &mut dyn Any, batch: &[(&Receipt, &dyn Any)]) -> QueryResult<()>;
}

pub struct HostRow {
    pub writer: Arc<dyn Writer>,
    pub value: Box<dyn Any + Send + Sync>,
}

/// Fails unless all of `rows` can be written on a connection of this type.
pub fn check_connection(rows: &[HostRow], (id, name): (TypeId, &'static str)) -> Result<()> {
    match rows.iter().find(|row| !row.writer.takes(id)) {
        Some(row) => {
            Err(Error::ConnectionMismatch { expected: name, found: row.writer.connection_type() })
        }
        None => Ok(()),
    }
}

/// A request that is newly applied.
pub struct Applied<'r> {
    /// Its index in the round.
    pub index: usize,
    pub receipt: &'r Receipt,
    pub rows: &'r [HostRow],
}

pub enum Written {
    All,
    /// The rows of these requests fail, so the round must be redone without them.
    Rejected(Vec<(usize, Fault)>),
    /// Some fail, and it takes a savepoint to find out whose.
    NeedsSavepoint,
}

/// Calls each writer once, unless some of the rows fail.
pub async fn write(
    session: &mut dyn Session,
    applied: &[Applied<'_>],
    expects_failures: bool,
) -> Result<Written, Fault> {
    // Elsewhere only a savepoint can show that the transaction is still there.
    let has_savepoint = expects_failures || session.dialect() != Dialect::Postgres;
    if has_savepoint {
        session.control("SAVEPOINT stockroom_rows").await?;
    }
    let check = if has_savepoint { RELEASE } else { "SELECT 1" };
    match try_rows(session, applied, check).await? {
        Ok(()) => Ok(Written::All),
        Err(fault) if applied.len() == 1 => Ok(Written::Rejected(vec![(applied[0].index, fault)])),
        Err(_) if !has_savepoint => Ok(Written::NeedsSavepoint),
        Err(_) => search(session, applied).await,
    }
}

/// A binary search for each failure in turn. Rows that pass stay, as a later one may clash with them.
async fn search(session: &mut dyn Session, applied: &[Applied<'_>]) -> Result<Written, Fault> {
    const KEEP: &str = "SAVEPOINT stockroom_part";
    session.script(&format!("ROLLBACK TO stockroom_rows; {KEEP}")).await?;
    let (mut rejected, mut start) = (Vec::new(), 0);
    // A failure lies before this index.
    let mut failure_before = Some(applied.len());
    while start < applied.len() {
        let size = match failure_before {
            Some(end) => (end - start) / 2,
            // As far as the next failure is likely to be.
            None => start / rejected.len().max(1),
        };
        let end = applied.len().min(start + size.max(1));
        let outcome = try_rows(session, &applied[start..end], KEEP).await?;
        if outcome.is_err() {
            session.script("ROLLBACK TO stockroom_part").await?;
        }
        (start, failure_before) = match outcome {
            Ok(()) => (end, failure_before.filter(|before| *before > end)),
            Err(_) if end - start > 1 => (start, Some(end)),
            Err(fault) => {
                rejected.push((applied[start].index, fault));
                (end, None)
            }
        };
    }
    if rejected.is_empty() {
        // Each part has passed, but the check of the whole has yet to.
        session.control(RELEASE).await?;
        return Ok(Written::All);
    }
    Ok(Written::Rejected(rejected))
}

/// Writes the rows, and then runs `check`, which fails if a writer has swallowed an error that
/// ended the transaction. The inner error is the rows' own. The outer one may pass, and is the round's.
async fn try_rows(
    session: &mut dyn Session,
    applied: &[Applied<'_>],
    check: &'static str,
) -> Result<Result<(), Fault>, Fault> {
    let outcome = match call_writers(session, applied) {
        Ok(()) => session.control(check).await,
        failure => failure,
    };
    match outcome {
        Err(fault) if fault.is_transient() => Err(fault),
        // A duplicate among the host's rows is no repeated key.
        outcome => Ok(outcome.map_err(|fault| fault.becomes(FaultKind::Other))),
    }
}

/// The writers go in the order of their first rows, so a request's later rows may refer to earlier ones.
fn call_writers(session: &mut dyn Session, applied: &[Applied]) -> Result<(), Fault> {
    let mut batches: Vec<(&Arc<dyn Writer>, Vec<_>)> = Vec::new();
    for Applied { receipt, rows, .. } in applied {
        let mut earliest = 0;
        for HostRow { writer, value } in *rows {
            let found =
                batches[earliest..].iter().position(|(other, _)| Arc::ptr_eq(writer, other));
            earliest = found.map_or(batches.len(), |offset| earliest + offset);
            if found.is_none() {
                batches.push((writer, Vec::with_capacity(applied.len())));
            }
            batches[earliest].1.push((*receipt, &**value as &dyn Any));
        }
    }
    // Diesel must know of the transaction, so that one that a writer begins is a savepoint.
    let depth = session.transaction_depth()?;
    session.set_transaction_depth(depth.max(1));
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let mut parts = batches
            .iter()
            .flat_map(|(writer, rows)| rows.chunks(MAX_BATCH).map(move |part| (writer, part)));
        parts.try_for_each(|(writer, part)| writer.write(session.as_any(), part))
    }));
    session.set_transaction_depth(depth);
    match outcome {
        Ok(written) => Ok(written.inspect_err(|_| session.forget_statements())?),
        Err(panic) => {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref().copied());
            Err(Fault::new(
                FaultKind::Other,
                format!("a batch writer panicked: {}", text.unwrap_or("no message")),
            ))
        }
    }
}
