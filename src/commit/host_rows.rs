//! Writes the host's rows in a round, and finds the requests whose rows fail.

use std::any::{Any, TypeId};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use diesel::QueryResult;

use crate::db::{Fault, FaultKind, Fence, Parts, Session};
use crate::{Error, Receipt, Result};

/// Rows of 30 columns then stay within every backend's limit on parameters.
const MAX_BATCH: usize = 1024;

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
    let fence = Fence::begin(session, expects_failures).await?;
    let outcome = match call_writers(session, applied) {
        Ok(()) => fence.end(session).await,
        failure => failure,
    };
    let Err(fault) = own_fault(outcome)? else { return Ok(Written::All) };
    let parts = fence.restart(session).await?;
    let rejected = match (applied, parts) {
        ([only], _) => vec![(only.index, fault)],
        (_, Some(parts)) => search(session, applied, &parts).await?,
        (_, None) => return Ok(Written::NeedsSavepoint),
    };
    match rejected.is_empty() {
        // Each part has passed.
        true => fence.end(session).await.map(|()| Written::All),
        false => Ok(Written::Rejected(rejected)),
    }
}

/// A binary search for each failure in turn. Rows that pass stay, as a later one may clash with them.
async fn search(
    session: &mut dyn Session,
    applied: &[Applied<'_>],
    parts: &Parts,
) -> Result<Vec<(usize, Fault)>, Fault> {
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
        let outcome = own_fault(match call_writers(session, &applied[start..end]) {
            Ok(()) => parts.keep(session).await,
            failure => failure,
        })?;
        if outcome.is_err() {
            parts.undo(session).await?;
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
    Ok(rejected)
}

/// The inner error is the rows' own. The outer one is the round's, and may pass.
fn own_fault(outcome: Result<(), Fault>) -> Result<Result<(), Fault>, Fault> {
    match outcome {
        Err(fault) if fault.is_transient() || fault.kind == FaultKind::InDoubt => Err(fault),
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
    let outcome = Fence::run(session, |session| {
        let mut parts = batches
            .iter()
            .flat_map(|(writer, rows)| rows.chunks(MAX_BATCH).map(move |part| (writer, part)));
        catch_unwind(AssertUnwindSafe(|| {
            parts.try_for_each(|(writer, part)| writer.write(session.as_any(), part))
        }))
    })?;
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
