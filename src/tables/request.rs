//! A call on a row that has been described, and the three ways to finish it.

use std::any::type_name;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::attempt::{Attempt, Connection, Uncommitted};
use super::pooled::QueuePosition;
use super::shared_transaction::SharedTransaction;
use super::verbs::{Answer, Modify, Touch, Verb};
use super::{ConnectionFor, Tables, Versioned};
use crate::db::{Dialect, Fault, FaultKind, Scope, Turn, closure, offload};
use crate::limits::deadline_after;
use crate::{Error, Result, telemetry};

/// A call on one row, which does nothing until it is finished, in one of three ways.
///
/// | Finish with | It runs | It commits |
/// |---|---|---|
/// | [`run`](Self::run) | on the caller's thread and a pooled connection | with the row's other waiting writers |
/// | `.await` | on another thread, and to its end once it has started | the same |
/// | [`run_on`](Self::run_on) | on the caller's thread and connection | with the caller's transaction |
///
/// Rows have no idempotency key, so a write whose commit goes unanswered is never tried again. It
/// fails with [`Error::OutcomeUnknown`].
#[must_use = "a request does nothing until `.run()`, `.await` or `.run_on(..)`"]
pub struct Request<T: Versioned, V> {
    pub(super) tables: Arc<Tables>,
    pub(super) id: T::Id,
    pub(super) verb: V,
    pub(super) timeout: Duration,
}

impl<T: Versioned, V: Verb<T>> Request<T, V> {
    /// Gives this request `deadline`, counted from when it is finished, in place of the
    /// [repository's](crate::Builder::deadline).
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { timeout: deadline, ..self }
    }

    /// Blocks until the request is committed, refused, or past its deadline.
    pub fn run(self) -> Result<V::Output, V::Error> {
        let deadline = deadline_after(self.timeout).inspect_err(telemetry::rejected)?;
        reported(self.on_pool(QueuePosition { turn: None, shares: true }, deadline))
    }

    /// Runs the request on `connection`, so that it commits with the caller's open transaction.
    /// If there is none, it commits by itself.
    ///
    /// In a transaction it is tried once: `modify` and `touch` lock the row as they read it, and a
    /// deadlock or a stale snapshot is [`Error::RestartTransaction`]. A wait for a lock ends at the
    /// deadline, or at the connection's own timeout if that is shorter.
    ///
    /// `find`, and outside a transaction `update` and `delete`, are one statement like any of the
    /// caller's own, under the connection's settings.
    pub fn run_on(mut self, connection: &mut impl ConnectionFor<T>) -> Result<V::Output, V::Error> {
        reported(self.on_connection(connection).inspect_err(closure::note_error))
    }

    fn on_connection(&mut self, connection: &mut dyn ConnectionFor<T>) -> Answer<T, V> {
        let (tables, session) = (self.tables.clone(), connection.session());
        let database = &tables.database;
        database.pool.check_dialect(session)?;
        let is_in_hosts = session.in_transaction().map_err(|fault| fault.into_error(None))?;
        let rows = Vec::from_iter(V::WRITES.then(|| self.row()));
        let _places = closure::queue_for(rows).map_err(|fault| fault.into_error(None))?;
        let deadline = deadline_after(self.timeout)?;
        database.settings.retry.run(deadline, Fault::is_transient, || {
            let uncommitted = &mut Uncommitted::default();
            let attempt = Attempt {
                connection: Connection::Callers(connection),
                uncommitted,
                database,
                deadline,
            };
            let outcome = catch_unwind(AssertUnwindSafe(|| attempt.run(&mut self.verb, &self.id)));
            let outcome = outcome.unwrap_or_else(|panic| {
                uncommitted.abandon(connection.session());
                resume_unwind(panic)
            });
            let may_retry = match uncommitted.scope() {
                Some(scope) => scope == Scope::Own,
                // On MySQL, a lone statement's failure may have ended a transaction that SQL began.
                None => !is_in_hosts && database.pool.dialect != Dialect::Mysql,
            };
            // We cannot replace this connection, nor restart a transaction on it.
            uncommitted.finish(connection.session(), outcome).or_else(|fault| match fault.kind {
                FaultKind::Disconnected => Ok(Err(fault.into_error(None))),
                _ if may_retry => Err(fault),
                _ => Ok(Err(fault.into_error(None))),
            })
        })?
    }
}

fn reported<R, E: From<Error>>(answer: Result<Result<R, E>>) -> Result<R, E> {
    answer.inspect_err(telemetry::rejected)?
}

impl<T: Versioned, F> Request<T, Modify<T, F>> {
    /// Acts only on the row at `version`, as a form or an `ETag` gave it. At any other the request
    /// fails with [`Error::Conflict`].
    pub fn if_version(mut self, version: T::Version) -> Self {
        self.verb.touch.expected = Some(version);
        self
    }
}

impl<T: Versioned> Request<T, Touch<T>> {
    /// Acts only on the row at `version`. At any other the request fails with [`Error::Conflict`].
    pub fn if_version(mut self, version: T::Version) -> Self {
        self.verb.expected = Some(version);
        self
    }
}

impl<T, V> IntoFuture for Request<T, V>
where
    T: Versioned,
    V: Verb<T, Output: Send, Error: Send> + Send + 'static,
{
    type Output = Result<V::Output, V::Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let answer = async move {
            let (tables, row) = (self.tables.clone(), self.row());
            let deadline = deadline_after(self.timeout)?;
            let work = move |turn| self.on_pool(QueuePosition { turn, shares: true }, deadline);
            if !V::WRITES {
                return tables.database.read_threads.run(deadline, || work(None)).await?;
            }
            // It gets a thread only with its turn, so a hot row takes none from the other rows.
            let threads = tables.database.write_threads.clone();
            let token = threads.token();
            let (task, outcome) = offload::task(deadline, |turn| (work(Some(turn)), token).0);
            tables.writers.join_with(row, move |turn| threads.start(task, turn, commit_early))?;
            outcome.await?
        };
        Box::pin(async move { reported(answer.await) })
    }
}

/// A shared transaction must not wait for a thread, as its writers may hold them all.
fn commit_early(turn: &mut Turn<SharedTransaction>) {
    // Its writers hear the outcome.
    let _ = turn.payload.take().map(SharedTransaction::commit);
}

impl<T: Versioned, V> fmt::Debug for Request<T, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("verb", &type_name::<V>())
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
