//! A request on the pool: its turn at the row, a connection, and a commit that it may share.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Instant;

use super::attempt::{Attempt, Connection};
use super::shared_transaction::SharedTransaction;
use super::verbs::{Answer, Verb};
use super::{Request, Versioned};
use crate::Error;
use crate::db::{Database, Fault, FaultKind, RowId, RowQueue, Session, Turn, Use};

/// What the repositories of the host's tables on one pool share.
pub struct Tables {
    pub database: Arc<Database>,
    /// Only one of a row's writers could win its version guard, so they take turns.
    pub writers: RowQueue<SharedTransaction>,
}

impl Tables {
    pub fn new(database: &Arc<Database>) -> Arc<Self> {
        Arc::new(Self {
            writers: RowQueue::new(database.settings.queue_size),
            database: database.clone(),
        })
    }
}

/// Where a request stands among its row's writers.
pub struct QueuePosition {
    /// Kept from one attempt to the next, unless it was passed on.
    pub turn: Option<Turn<SharedTransaction>>,
    /// After a shared commit fails, each writer retries alone, so that it gets its own error.
    pub shares: bool,
}

impl<T: Versioned, V: Verb<T>> Request<T, V> {
    /// What its writers queue for. SQLite has one queue for all rows, as it has one lock.
    pub(super) fn row(&self) -> RowId {
        let has_row_locks = self.tables.database.pool.dialect.has_row_locks();
        RowId::of(has_row_locks.then_some((TypeId::of::<T::Table>(), &self.id)))
    }

    pub(super) fn on_pool(
        mut self,
        mut position: QueuePosition,
        deadline: Instant,
    ) -> Answer<T, V> {
        let tables = self.tables.clone();
        tables.database.settings.retry.run(deadline, Fault::is_transient, || {
            if V::WRITES && position.turn.is_none() {
                match tables
                    .writers
                    .join(self.row(), position.shares)
                    .and_then(|place| place.into_turn(deadline))
                {
                    Ok(turn) => position.turn = Some(turn),
                    Err(error) => return Ok(Err(error)),
                }
            }
            self.take_turn(&mut position, deadline)
        })?
    }

    fn take_turn(
        &mut self,
        position: &mut QueuePosition,
        deadline: Instant,
    ) -> Result<Answer<T, V>, Fault> {
        let purpose = if V::WRITES { Use::Long } else { Use::Read };
        let mut transaction = match position.turn.as_mut().and_then(|turn| turn.payload.take()) {
            Some(transaction) => transaction,
            None => SharedTransaction::new(self.tables.database.pool.get(purpose, deadline)?),
        };
        let (mut is_shared, earlier_writes) =
            (transaction.is_shared(), transaction.uncommitted.writes);
        let answer = self.attempt_in(&mut transaction, deadline);
        let wrote = transaction.uncommitted.writes > earlier_writes;
        let outcome = answer.and_then(|answer| {
            // A refusal waits too, for it may rest on a neighbour's write.
            transaction.finish(|transaction| {
                let kept = match position.shares {
                    true => Turn::pass_on(&mut position.turn, transaction),
                    false => Some(transaction),
                };
                is_shared |= kept.is_none();
                kept
            })?;
            Ok(answer)
        });
        outcome.map_err(|fault| match fault.kind {
            FaultKind::InDoubt if wrote => fault,
            _ if is_shared => {
                position.shares = false;
                Fault::conflict()
            }
            _ => fault,
        })
    }

    fn attempt_in(
        &mut self,
        shared: &mut SharedTransaction,
        deadline: Instant,
    ) -> Result<Answer<T, V>, Fault> {
        let (database, SharedTransaction { lease, uncommitted, .. }) =
            (&self.tables.database, shared);
        let Some(cast) = T::CASTS.iter().find(|cast| cast(lease.as_any()).is_some()) else {
            return Ok(Err(Error::ConnectionMismatch {
                expected: database.pool.connection_type.1,
                found: "a model that is declared for other connections",
            }));
        };
        let attempt = Attempt {
            connection: Connection::Pooled(lease, *cast),
            uncommitted,
            database,
            deadline,
        };
        // Rolling back comes first: PostgreSQL answers nothing in a failed transaction, and would
        // seem to be dead.
        let outcome = attempt
            .run(&mut self.verb, &self.id)
            .or_else(|fault| uncommitted.finish(lease, Err(fault)));
        outcome.map_err(|fault| lease.diagnose(fault))
    }
}
