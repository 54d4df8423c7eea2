//! Runs statements on the pool or on a caller's connection, for code that serves both.

use std::time::Instant;

use super::{Database, Fault, Session, Use, Wait, block_on, closure};
use crate::Result;

pub struct Access<'a> {
    database: &'a Database,
    target: Target<'a>,
    deadline: Instant,
}

enum Target<'a> {
    /// Transient faults are retried.
    Pool(Use),
    /// There is one attempt, and a write joins the open transaction.
    Connection(&'a mut dyn Session),
}

impl<'a> Access<'a> {
    pub fn pool(database: &'a Database, purpose: Use) -> Self {
        Self { database, target: Target::Pool(purpose), deadline: database.deadline() }
    }

    pub fn connection(database: &'a Database, session: &'a mut dyn Session) -> Result<Self> {
        database.pool.check_dialect(session)?;
        Ok(Self { database, target: Target::Connection(session), deadline: database.deadline() })
    }

    pub fn is_overdue(&self) -> bool {
        Instant::now() >= self.deadline
    }

    pub fn read<T>(
        &mut self,
        read: impl AsyncFn(&mut dyn Session) -> Result<T, Fault>,
    ) -> Result<T> {
        match &mut self.target {
            Target::Pool(purpose) => self.database.read_as(*purpose, self.deadline, read),
            Target::Connection(session) => reported(block_on(read(&mut **session))),
        }
    }

    pub fn write<T>(
        &mut self,
        write: impl AsyncFn(&mut dyn Session) -> Result<T, Fault>,
    ) -> Result<T> {
        let (database, wait) = (self.database, Wait::Until(self.deadline));
        match &mut self.target {
            Target::Pool(purpose) => database.with_lease(*purpose, self.deadline, |it| {
                block_on(database.write_on(it, wait, &write))
            }),
            Target::Connection(session) => {
                reported(block_on(database.write_on(&mut **session, wait, write)))
            }
        }
    }
}

fn reported<T>(outcome: Result<T, Fault>) -> Result<T> {
    outcome.map_err(|fault| fault.into_error(None)).inspect_err(closure::note_error)
}
