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
        (_, Some(parts)) => search(session, applied, parts, fault).await?,
        (_, None) => return Ok(Written::NeedsSavepoint),
    };
    match rejected.is_empty() {
        // Each part has passed.
        true => fence.end(session).await.map(|()| Written::All),
        false => Ok(Written::Rejected(rejected)),
    }
}

/// Finds each failure in turn, by a binary search unless the error gives it away. Rows that pass
/// stay, as a later one may clash with them.
async fn search(
    session: &mut dyn Session,
    applied: &[Applied<'_>],
    mut parts: Parts,
    fault: Fault,
) -> Result<Vec<(usize, Fault)>, Fault> {
    let (mut rejected, mut start) = (Vec::new(), 0);
    // A failure lies before this index.
    let mut failure = Some((applied.len(), fault));
    // `None` until a failure has shown it.
    let mut errors_name_rows = None;
    while start < applied.len() {
        if let Some((end, fault)) = failure.as_ref().filter(|_| errors_name_rows != Some(false))
            && let Some(found) = culprit(session, &applied[start..*end], &parts, fault).await?
        {
            rejected.push((applied[start + found].index, fault.clone()));
            (start, failure, errors_name_rows) = (start + found + 1, None, Some(true));
            continue;
        }
        if failure.is_some() {
            errors_name_rows = Some(false);
        }
        let size = match &failure {
            Some((end, _)) => (end - start) / 2,
            None if errors_name_rows == Some(true) => applied.len(),
            // As far as the next failure is likely to be.
            None => start / rejected.len().max(1),
        };
        let end = applied.len().min(start + size.max(1));
        let outcome = own_fault(match call_writers(session, &applied[start..end]) {
            // The round is redone anyway.
            Ok(()) if end == applied.len() && !rejected.is_empty() => Ok(()),
            Ok(()) => parts.keep(session).await,
            failure => failure,
        })?;
        if outcome.is_err() {
            parts.undo(session).await?;
        }
        (start, failure) = match outcome {
            Ok(()) => (end, failure.filter(|(before, _)| *before > end)),
            Err(fault) if end - start > 1 => (start, Some((end, fault))),
            Err(fault) => {
                rejected.push((applied[start].index, fault));
                (end, None)
            }
        };
    }
    Ok(rejected)
}

/// An error often quotes its row, and a row often has its request's key. Gives the index of that
/// request, if its rows fail alone in the same way.
async fn culprit(
    session: &mut dyn Session,
    suspects: &[Applied<'_>],
    parts: &Parts,
    fault: &Fault,
) -> Result<Option<usize>, Fault> {
    let text = fault.full_text();
    let named = suspects.iter().enumerate().filter(|(_, it)| text.contains(&it.receipt.key));
    let Some((index, _)) = named.max_by_key(|(_, it)| it.receipt.key.len()) else {
        return Ok(None);
    };
    let alone = own_fault(call_writers(session, &suspects[index..=index]))?;
    parts.undo(session).await?;
    Ok(alone.is_err_and(|own| own.full_text() == text).then_some(index))
}

/// The inner error is the rows' own. The outer one is the round's, and may pass.
fn own_fault(outcome: Result<(), Fault>) -> Result<Result<(), Fault>, Fault> {
    match outcome {
        Err(fault) if fault.is_transient() || fault.kind == FaultKind::InDoubt => Err(fault),
        // A duplicate among the host's rows is no repeated key.
        outcome => Ok(outcome.map_err(|fault| fault.becomes(FaultKind::Other))),
    }
}

/// The writers go in the order of their first rows, so a request's later rows may refer to earlier
/// ones.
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
