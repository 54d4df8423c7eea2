//! Runs jobs on the pool or on a caller's connection, for code that serves both.

use std::sync::Arc;
use std::time::Instant;

use super::{Database, Fault, Guard, Job, Session, Use, Wait, closure};
use crate::Result;

pub struct Access<'a> {
    database: &'a Arc<Database>,
    target: Target<'a>,
    deadline: Instant,
}

enum Target<'a> {
    /// Transient faults are retried.
    Pool(Use, Caller),
    /// There is one attempt, and a write joins the open transaction.
    Connection(&'a mut dyn Session),
}

/// Whether the thread that makes a call may be kept waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Blocking,
    Async,
}

impl<'a> Access<'a> {
    pub fn pool(database: &'a Arc<Database>, purpose: Use, caller: Caller) -> Self {
        Self { database, target: Target::Pool(purpose, caller), deadline: database.deadline() }
    }

    pub fn connection(database: &'a Arc<Database>, session: &'a mut dyn Session) -> Result<Self> {
        database.pool.check_dialect(session)?;
        Ok(Self { database, target: Target::Connection(session), deadline: database.deadline() })
    }

    pub fn until(self, deadline: Instant) -> Self {
        Self { deadline, ..self }
    }

    pub fn is_overdue(&self) -> bool {
        Instant::now() >= self.deadline
    }

    pub async fn read<T: Send + 'static>(&mut self, job: Job<T>) -> Result<T> {
        let (database, deadline) = (self.database.clone(), self.deadline);
        match self.target {
            Target::Pool(purpose, caller) => {
                let read =
                    move || database.read_as(purpose, deadline, async |it| job.run(it).await);
                self.database.threads(purpose).run_for(caller, deadline, read).await?
            }
            Target::Connection(ref mut session) => reported(job.run(&mut **session).await),
        }
    }

    pub async fn write<T: Send + 'static>(&mut self, job: Job<T>) -> Result<T> {
        let (database, deadline) = (self.database.clone(), self.deadline);
        match self.target {
            Target::Pool(purpose, caller) => {
                let write =
                    move || database.write_as(purpose, deadline, async |it| job.run(it).await);
                self.database.write_threads.run_for(caller, deadline, write).await?
            }
            Target::Connection(ref mut session) => {
                // `write_on` takes an async closure, whose future is not known to be `Send`.
                let write = async {
                    let guard =
                        Guard::begin(&database.pool, &mut **session, Wait::Until(deadline)).await?;
                    let outcome = job.run(&mut **session).await;
                    guard.finish(&mut **session, outcome).await
                };
                reported(write.await)
            }
        }
    }
}

fn reported<T>(outcome: Result<T, Fault>) -> Result<T> {
    outcome.map_err(|fault| fault.into_error(None)).inspect_err(closure::note_error)
}
