//! Runs a caller's closure in a transaction that we own, and so may run again.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::closure::ClosureState;
use super::row_queue::Place;
use super::{Database, Fault, FaultKind, Guard, Lease, RowId, Session, Use, Wait, block_on};
use crate::limits::deadline_after;
use crate::{Error, PoolConnection, telemetry};

/// A closure that waits to be run by
/// [`InventoryRepository::transaction`](crate::InventoryRepository::transaction) or
/// [`Repository::transaction`](crate::Repository::transaction).
///
/// When awaited it runs on another thread, and to its end even if the future is dropped.
#[must_use = "a transaction does nothing until `.run()` or `.await`"]
pub struct Transaction<C, F> {
    database: Arc<Database>,
    work: F,
    timeout: Duration,
    connection: PhantomData<fn(&mut C)>,
}

impl<C, T, E, F> Transaction<C, F>
where
    C: PoolConnection,
    E: From<Error>,
    F: FnMut(&mut C) -> Result<T, E>,
{
    pub(crate) fn new(database: Arc<Database>, work: F) -> Self {
        Self { timeout: database.settings.deadline, database, work, connection: PhantomData }
    }

    /// Gives the transaction `deadline`, counted from when it is finished, in place of the
    /// [repository's](crate::Builder::deadline).
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { timeout: deadline, ..self }
    }

    /// Runs the transaction on this thread, so the closure may borrow.
    pub fn run(self) -> Result<T, E> {
        let deadline = deadline_after(self.timeout)?;
        self.run_until(deadline)
    }

    fn run_until(mut self, deadline: Instant) -> Result<T, E> {
        let _span = tracing::debug_span!("stockroom.transaction").entered();
        let (database, mut place) = (self.database.clone(), None::<(RowId, Place)>);
        let outcome = database.settings.retry.run(deadline, Fault::is_transient, || {
            if place.as_mut().is_some_and(|(_, place)| !place.wait(deadline)) {
                return Err(Fault::new(FaultKind::LockTimeout, "other transactions kept the row"));
            }
            let mut lease = database.pool.get(Use::Long, deadline)?;
            self.attempt(&mut lease, &mut place, deadline).map_err(|fault| lease.diagnose(fault))
        });
        // The connection is back in the pool by now, so the panic does not cost it its life.
        outcome?.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Commits if the closure succeeds. Fails if the database has asked for a restart, whatever the
    /// closure made of that error.
    fn attempt(
        &mut self,
        lease: &mut Lease,
        place: &mut Option<(RowId, Place)>,
        deadline: Instant,
    ) -> Result<thread::Result<Result<T, E>>, Fault> {
        let (database, started) = (self.database.clone(), Instant::now());
        let guard = block_on(Guard::begin_for_host(&database.pool, lease, Wait::Until(deadline)))?;
        let state = ClosureState::new(database, place.take());
        let (outcome, state) = state.during(|| catch_unwind(AssertUnwindSafe(|| self.call(lease))));
        let ClosureState { restart, obligations, mut after_commit, .. } = state;
        *place = state.place;
        let meet_obligations = |lease: &mut Lease, commits: bool| {
            let mut due = obligations.values().filter(|it| !(commits && it.is_superseded));
            let state = ClosureState::new(self.database.clone(), None);
            let (met, state) = state.during(|| due.try_for_each(|it| (it.write)(lease)));
            met.map(|()| state.after_commit).map_err(unmet)
        };

        if let Some(cause) = restart.filter(|_| outcome.is_ok()) {
            return block_on(
                guard.roll_back(lease, Err(Fault { kind: FaultKind::Restart, cause })),
            );
        }
        if matches!(outcome, Ok(Ok(_))) {
            let met = meet_obligations(lease, true).map(|tasks| after_commit.extend(tasks));
            let committed = block_on(guard.finish(lease, met));
            // A commit whose reply was lost may have happened all the same.
            if committed.as_ref().err().is_none_or(|fault| fault.kind == FaultKind::InDoubt) {
                after_commit.into_iter().for_each(|task| task());
            }
            committed?;
            telemetry::commit(started.elapsed());
            return Ok(outcome);
        }
        if block_on(guard.roll_back(lease, Ok(()))).is_err() || state.met_read_only_server {
            lease.discard();
        }
        // The closure's error must not reach its caller before these are committed.
        match meet_obligations(lease, false) {
            Ok(tasks) => tasks.into_iter().for_each(|task| task()),
            Err(fault) if outcome.is_ok() => return Err(fault),
            Err(_) => {}
        }
        Ok(outcome)
    }

    fn call(&mut self, lease: &mut Lease) -> Result<T, E> {
        let (expected, found) = (self.database.pool.connection_type.1, type_name::<C>());
        let connection = lease.as_any().downcast_mut();
        (self.work)(connection.ok_or(Error::ConnectionMismatch { expected, found })?)
    }
}

/// Running the closure again shows it what has kept an obligation from being met.
fn unmet(error: Error) -> Fault {
    Fault::new(FaultKind::Restart, error)
}

impl<C, T, E, F> IntoFuture for Transaction<C, F>
where
    C: PoolConnection,
    T: Send + 'static,
    E: From<Error> + Send + 'static,
    F: FnMut(&mut C) -> Result<T, E> + Send + 'static,
{
    type Output = Result<T, E>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (threads, deadline) =
                (self.database.write_threads.clone(), deadline_after(self.timeout)?);
            threads.run(deadline, move || self.run_until(deadline)).await?
        })
    }
}

impl<C, F> fmt::Debug for Transaction<C, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
