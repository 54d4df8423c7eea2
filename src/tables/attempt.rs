//! One try at a request: its reads and its write, in whatever transaction they need.

use std::any::type_name;
use std::sync::Arc;
use std::time::Instant;

use super::declaration::Cast;
use super::sql::Write;
use super::verbs::{Answer, Verb, VerbError};
use super::{ConnectionFor, Versioned};
use crate::db::{
    Database, Dialect, Fault, FaultKind, Guard, Job, Lease, Lock, Scope, Session, Wait, block_on,
};
use crate::telemetry;

pub enum Connection<'c, T> {
    Callers(&'c mut dyn ConnectionFor<T>),
    /// With the cast that recognises its type.
    Pooled(&'c mut Lease, Cast<T>),
}

impl<T: Versioned> Connection<'_, T> {
    fn table(&mut self) -> &mut dyn ConnectionFor<T> {
        match self {
            Self::Callers(connection) => *connection,
            Self::Pooled(lease, cast) => cast(lease.as_any()).expect("the cast has worked before"),
        }
    }

    fn session(&mut self) -> &mut dyn Session {
        match self {
            Self::Callers(connection) => connection.session(),
            Self::Pooled(lease, _) => *lease,
        }
    }
}

/// The writes that wait for a commit, and their transaction, which begins only if it is needed.
#[derive(Default)]
pub struct Uncommitted {
    guard: Option<(Guard, Instant)>,
    pub writes: u64,
}

impl Uncommitted {
    pub fn scope(&self) -> Option<Scope> {
        self.guard.as_ref().map(|(guard, _)| guard.scope())
    }

    /// Commits if `outcome` is a success, and otherwise rolls back.
    pub fn finish<R>(
        &mut self,
        session: &mut dyn Session,
        outcome: Result<R, Fault>,
    ) -> Result<R, Fault> {
        let writes = std::mem::take(&mut self.writes);
        let outcome = match self.guard.take() {
            None => outcome,
            // In the host's transaction, even a request that writes nothing keeps its row locked.
            Some((guard, _)) if guard.scope() == Scope::Savepoint => {
                block_on(guard.finish(session, outcome))
            }
            Some((guard, _)) if writes == 0 => block_on(guard.roll_back(session, outcome)),
            Some((guard, began)) => block_on(guard.finish(session, outcome))
                .inspect(|_| telemetry::commit(began.elapsed())),
        };
        if writes > 0 && outcome.is_ok() {
            telemetry::rows_written(writes);
        }
        outcome
    }

    /// After a panic, or when a shared transaction is given up.
    pub fn abandon(&mut self, session: &mut dyn Session) {
        if let Some((guard, _)) = self.guard.take()
            && block_on(guard.roll_back(session, Ok(()))).is_err()
            && !session.is_callers()
        {
            session.discard();
        }
    }
}

pub struct Attempt<'c, T> {
    pub connection: Connection<'c, T>,
    pub uncommitted: &'c mut Uncommitted,
    pub database: &'c Arc<Database>,
    pub deadline: Instant,
}

impl<T: Versioned> Attempt<'_, T> {
    /// Leaves the commit to the owner of `uncommitted`.
    pub fn run<V: Verb<T>>(mut self, verb: &mut V, id: &T::Id) -> Result<Answer<T, V>, Fault> {
        let _span = tracing::debug_span!("stockroom.row", model = type_name::<T>()).entered();
        match verb.attempt(&mut self, id) {
            Ok(output) => Ok(Ok(Ok(output))),
            Err(VerbError::Declined(error)) => Ok(Ok(Err(error))),
            Err(VerbError::Refused(error)) => Ok(Err(error)),
            // A SQLite transaction that has read cannot get the lock by waiting.
            Err(VerbError::Fault(fault))
                if fault.kind == FaultKind::LockTimeout
                    && self.is_in_hosts()
                    && self.dialect() == Dialect::Sqlite =>
            {
                Err(fault.becomes(FaultKind::Restart))
            }
            Err(VerbError::Fault(fault)) => Err(fault),
        }
    }

    /// Reads the row as any query on the caller's connection would, or else as it is now.
    pub fn read(&mut self, id: &T::Id) -> Result<Option<T>, Fault> {
        if let Connection::Pooled(lease, _) = &mut self.connection
            && lease.reads_need_guard()
        {
            self.begin()?;
        }
        self.connection.table().select_row(id, Lock::None)
    }

    /// Reads the row that a write has just met, which may be newer than the host's snapshot.
    pub fn read_latest(&mut self, id: &T::Id) -> Result<Option<T>, Fault> {
        self.begin()?;
        let lock = if self.is_in_hosts() { Lock::Latest } else { Lock::None };
        self.connection.table().select_row(id, lock)
    }

    pub fn lock(&mut self, id: &T::Id) -> Result<Option<T>, Fault> {
        self.begin()?;
        // On SQLite, a transaction of our own has had the lock from its start.
        let has_lock = !self.dialect().has_row_locks() && !self.is_in_hosts();
        self.connection.table().select_row(id, if has_lock { Lock::None } else { Lock::Wait })
    }

    /// Reads the row for a closure, and says whether it has locked it. Where it can, it does not,
    /// so that a slow closure holds up no other process.
    pub fn read_for_closure(&mut self, id: &T::Id) -> Result<(Option<T>, bool), Fault> {
        // This bounds the read's wait for a table lock. On SQLite it would take the write lock.
        if self.dialect().has_row_locks() || self.connection.session().in_transaction()? {
            self.begin()?;
        }
        match self.is_in_hosts() || self.uncommitted.writes > 0 {
            true => Ok((self.lock(id)?, true)),
            false => Ok((self.read(id)?, false)),
        }
    }

    /// Says whether the row was there at `version`.
    pub fn write(
        &mut self,
        id: &T::Id,
        version: T::Version,
        write: Write<T>,
    ) -> Result<bool, Fault> {
        let is_bare = self.uncommitted.guard.is_none() && self.commits_by_itself()?;
        if !is_bare {
            self.begin()?;
        }
        let wrote = self.connection.table().write_row(id, version.into(), write);
        let wrote = wrote.map_err(|fault| match fault.kind {
            _ if !is_bare => fault,
            // A connection that still answers has delivered the statement's real fate.
            FaultKind::Other if block_on(self.connection.session().script("SELECT 1")).is_ok() => {
                fault
            }
            _ => fault.at_commit(),
        })?;
        match wrote {
            true => self.uncommitted.writes += 1,
            false => telemetry::conflict(),
        }
        Ok(wrote)
    }

    /// A duplicate leaves the transaction usable.
    pub fn insert(&mut self, row: &T) -> Result<(), Fault> {
        self.begin()?;
        let needs_savepoint = self.dialect() == Dialect::Postgres;
        if needs_savepoint {
            block_on(self.connection.session().script("SAVEPOINT stockroom_insert"))?;
        }
        let inserted = self.connection.table().insert_row(row);
        if needs_savepoint && inserted.is_err() {
            // If this fails, so will the guard.
            let _ = block_on(self.connection.session().script("ROLLBACK TO stockroom_insert"));
        }
        inserted.inspect(|()| self.uncommitted.writes += 1)
    }

    /// Whether a lone statement will do. It then waits as long as the caller's own settings say.
    fn commits_by_itself(&mut self) -> Result<bool, Fault> {
        let session = self.connection.session();
        Ok(session.is_callers()
            && !session.in_transaction()?
            && !block_on(self.database.pool.server(session))?.is_galera)
    }

    fn begin(&mut self) -> Result<(), Fault> {
        if self.uncommitted.guard.is_none() {
            let (session, began) = (self.connection.session(), Instant::now());
            let guard =
                block_on(Guard::begin(&self.database.pool, session, Wait::Until(self.deadline)))?;
            self.uncommitted.guard = Some((guard, began));
            if self.is_in_hosts()
                && self.database.pool.is_galera()
                && let Some(mut second) = self.database.beside(self.connection.session())
            {
                // Only the start of a transaction makes a node catch up with its cluster.
                let _ = block_on(second.read(Job::new((), |it, ()| it.script("SELECT 1"))));
            }
        }
        Ok(())
    }

    fn is_in_hosts(&self) -> bool {
        self.uncommitted.scope() == Some(Scope::Savepoint)
    }

    fn dialect(&self) -> Dialect {
        self.database.pool.dialect
    }
}
