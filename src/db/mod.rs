//! Connections and transactions, for any table.
//!
//! | Files | Job |
//! |---|---|
//! | `url`, `password`, `connect`, `server` | opening and checking a connection |
//! | `pool`, `lease`, `access`, `job` | sharing the connections |
//! | `session`, `async_session`, `statement`, `batch`, `backend`, `dialect` | one way to run SQL on every backend |
//! | `guard`, `guard_sql` | beginning, bounding and ending a transaction |
//! | `transaction`, `closure`, `fence` | running a host's code in one |
//! | `fault`, `retry` | what an error means, and trying again |
//! | `row_queue`, `offload`, `in_flight` | waiting without a connection |

mod access;
#[cfg(feature = "diesel-async")]
mod async_session;
mod backend;
pub mod batch;
pub mod closure;
mod connect;
mod dialect;
mod fault;
mod fence;
mod guard;
mod guard_sql;
mod in_flight;
mod job;
mod lease;
pub mod offload;
mod password;
mod pool;
mod retry;
mod row_queue;
mod server;
mod session;
mod statement;
mod transaction;
pub mod url;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use access::{Access, Caller};
#[cfg(feature = "diesel-async")]
pub use async_session::{AsyncSession, SupportedAsyncConnection};
pub use connect::connect;
pub use dialect::{Dialect, Lock};
pub use fault::{Fault, FaultKind};
pub use fence::{Fence, Parts};
pub use futures_lite::future::block_on;
pub use guard::Guard;
pub use guard_sql::{Scope, Wait};
pub use in_flight::{Drained, InFlight, Token};
pub use job::Job;
pub use lease::{Lease, PoolConnection};
pub use pool::{Pool, Use};
pub use retry::RetryPolicy;
pub use row_queue::{RowId, RowQueue, Turn};
pub use session::{OnRow, Origin, Row, Session, SqlFuture, SupportedConnection, unreadable};
pub use statement::{Statement, Value};
pub use transaction::Transaction;

use offload::Threads;

use crate::Result;

/// Threads for awaited writes beyond those that can have a connection. They wait for a row.
const WAITING_THREADS: usize = 128;

const SECOND_CONNECTION_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub deadline: Duration,
    pub queue_size: usize,
    pub round_size: usize,
    pub retry: RetryPolicy,
}

/// A pool, with the settings and queues that every repository on it shares.
pub struct Database {
    pub pool: Pool,
    pub settings: Settings,
    /// Where `transaction` closures wait for a row.
    pub closures: RowQueue,
    /// These are apart, so that writes that wait for a lock cannot keep a read from its thread.
    pub read_threads: Threads,
    pub write_threads: Threads,
    /// For an async caller that has rows locked, and must not queue behind others' work.
    round_threads: Threads,
}

impl Database {
    pub fn new(pool: Pool, settings: Settings) -> Self {
        Self {
            closures: RowQueue::new(settings.queue_size),
            read_threads: Threads::new(pool.most_leases(), settings.queue_size),
            round_threads: Threads::new(pool.most_leases(), settings.queue_size),
            write_threads: Threads::new(pool.most_leases() + WAITING_THREADS, settings.queue_size),
            pool,
            settings,
        }
    }

    /// The deadline of a call that starts now.
    pub fn deadline(&self) -> Instant {
        Instant::now() + self.settings.deadline
    }

    /// Runs `work` on a pooled connection, and again after each transient fault until `deadline`.
    ///
    /// The connection goes back to the pool during each pause.
    pub fn with_lease<T>(
        &self,
        purpose: Use,
        deadline: Instant,
        mut work: impl FnMut(&mut Lease) -> Result<T, Fault>,
    ) -> Result<T> {
        self.settings.retry.run(deadline, Fault::is_transient, || {
            let mut lease = self.pool.get(purpose, deadline)?;
            work(&mut lease).map_err(|fault| lease.diagnose(fault))
        })
    }

    /// The threads that do an async caller's short work for `purpose`.
    pub fn threads(&self, purpose: Use) -> &Threads {
        match purpose {
            Use::Round => &self.round_threads,
            _ => &self.read_threads,
        }
    }

    /// Runs `read` on the latest committed data.
    pub fn read<T>(&self, read: impl AsyncFn(&mut dyn Session) -> Result<T, Fault>) -> Result<T> {
        self.read_as(Use::Read, self.deadline(), read)
    }

    pub fn read_as<T>(
        &self,
        purpose: Use,
        deadline: Instant,
        read: impl AsyncFn(&mut dyn Session) -> Result<T, Fault>,
    ) -> Result<T> {
        self.with_lease(purpose, deadline, |lease| block_on(self.read_on(lease, deadline, &read)))
    }

    /// One attempt at `read`.
    pub async fn read_on<T>(
        &self,
        lease: &mut Lease,
        deadline: Instant,
        read: impl AsyncFnOnce(&mut dyn Session) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if !lease.reads_need_guard() {
            return read(lease).await;
        }
        let guard = Guard::begin(&self.pool, lease, Wait::Until(deadline)).await?;
        let outcome = read(lease).await;
        guard.roll_back(lease, outcome).await
    }

    /// A second connection, beside a caller's `session`, if one can be had.
    pub fn beside<'d>(self: &'d Arc<Self>, session: &dyn Session) -> Option<Access<'d>> {
        // A pooled connection is in a transaction only in a host's test, and so are the others.
        let is_possible = session.is_callers() && self.pool.can_spare_one();
        is_possible.then(|| {
            Access::pool(self, Use::Round, session.caller())
                .until(Instant::now() + SECOND_CONNECTION_WAIT)
        })
    }

    /// Runs `write` in a transaction, and commits it.
    pub fn write<T>(&self, write: impl AsyncFn(&mut dyn Session) -> Result<T, Fault>) -> Result<T> {
        self.write_as(Use::Long, self.deadline(), write)
    }

    fn write_as<T>(
        &self,
        purpose: Use,
        deadline: Instant,
        write: impl AsyncFn(&mut dyn Session) -> Result<T, Fault>,
    ) -> Result<T> {
        self.with_lease(purpose, deadline, |it| {
            block_on(self.write_on(it, Wait::Until(deadline), &write))
        })
    }

    /// One attempt at `write`, in a transaction or a savepoint.
    pub async fn write_on<T>(
        &self,
        session: &mut dyn Session,
        wait: Wait,
        write: impl AsyncFnOnce(&mut dyn Session) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let guard = Guard::begin(&self.pool, session, wait).await?;
        let outcome = write(session).await;
        guard.finish(session, outcome).await
    }
}

/// The time from now to `deadline`, or zero.
pub fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}
