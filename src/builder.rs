//! The settings of a repository of either kind.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use r2d2::ManageConnection;

use crate::db::{self, Database, Pool, PoolConnection, Settings};
use crate::limits::{MAX_DEADLINE, check_deadline};
use crate::{Change, Error, InventoryRepository, ItemCacheBuilder, Result, RetryPolicy};

const MAX_CONNECTIONS: u32 = 10_000;

/// The settings of an [`InventoryRepository`] or a [`Repository`](crate::Repository). The defaults
/// suit a flash sale.
///
/// ```
/// use std::time::Duration;
///
/// let inventory = stockroom::InventoryRepository::builder()
///     .deadline(Duration::from_secs(2))
///     .connect(":memory:")?;
/// # Ok::<(), stockroom::Error>(())
/// ```
#[must_use = "call `connect` or `pool` to get the repository"]
pub struct Builder<R: Build = InventoryRepository> {
    settings: Settings,
    connections: u32,
    behind_pooler: bool,
    extras: R::Extras,
}

/// A kind of repository. No other crate can name this trait, which seals it.
pub trait Build: Sized {
    /// The settings that only this kind has.
    type Extras: Default;

    fn build(database: Arc<Database>, extras: Self::Extras) -> Result<Self>;
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl<R: Build> Builder<R> {
    pub(crate) fn new() -> Self {
        Self {
            settings: Settings {
                deadline: Duration::from_secs(10),
                queue_size: 32_768,
                round_size: 1024,
                retry: RetryPolicy::default(),
            },
            connections: 10,
            behind_pooler: false,
            extras: R::Extras::default(),
        }
    }

    /// How long a call may take in all, from 1 ms to a day. Default: 10 s.
    ///
    /// It is firm for an inventory request's `.run()` and `.await`. For `run_on`, transactions and
    /// writes to your own tables, it ends the waits for locks and the retries. Those calls and
    /// reads block on the driver, so a silent network holds them until it gives up.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.settings.deadline = deadline;
        self
    }

    /// How many calls may wait. Beyond that, the latest calls of the tenant that has the most fail
    /// with [`Error::Overloaded`], and first those that queue for one row. A call is also turned
    /// away if those ahead of it would take over half the deadline to serve. Default: 32,768.
    pub fn queue_size(mut self, calls: usize) -> Self {
        self.settings.queue_size = calls;
        self
    }

    /// The pauses between attempts.
    pub fn retry(mut self, policy: RetryPolicy) -> Self {
        self.settings.retry = policy;
        self
    }

    /// The most connections that [`connect`](Self::connect) opens, up to 10,000. One that has been
    /// in use for longer than the deadline is written off, and no longer counts. Default: 10.
    pub fn connections(mut self, connections: u32) -> Self {
        self.connections = connections;
        self
    }

    /// Keeps no prepared statement on a connection, as PgBouncer and its like need in transaction
    /// mode. On a host's [pool](Self::pool) this turns off Diesel's statement cache for the host's
    /// queries too, but only after r2d2 has tested the connection. So turn it off in that pool's
    /// `on_acquire` as well. Default: off.
    pub fn behind_pooler(mut self, behind_pooler: bool) -> Self {
        self.behind_pooler = behind_pooler;
        self
    }

    /// Opens a pool of its own, and its first connection at once.
    ///
    /// `url` starts with `postgres://`, `postgresql://`, `mysql://`, `mariadb://` or `sqlite://`,
    /// or is the path or `file:` URI of a SQLite file, or `:memory:`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] for a malformed URL, a backend whose feature is off or a setting
    /// out of range; [`Error::Database`] if the database cannot be reached, or is too old.
    pub fn connect(self, url: impl AsRef<str>) -> Result<R> {
        self.check()?;
        let pool = db::connect(
            url.as_ref(),
            self.connections,
            !self.behind_pooler,
            self.settings.deadline,
        )?;
        self.build(pool)
    }

    /// Uses the host's own r2d2 pool, of any size. No connection is held between rounds.
    ///
    /// On SQLite, the host sets the journal mode and the busy timeout. Each connection to
    /// `:memory:` is a database of its own, so use [`connect`](Self::connect) for that.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidInput`] for a setting out of range.
    pub fn pool<M>(self, pool: r2d2::Pool<M>) -> Result<R>
    where
        M: ManageConnection<Connection: PoolConnection>,
    {
        self.check()?;
        let size = pool.max_size();
        let pool = Pool::new(move || pool.clone(), size, !self.behind_pooler);
        self.build(pool)
    }

    fn check(&self) -> Result<()> {
        let Settings { deadline, queue_size, round_size, retry } = self.settings;
        check_deadline(deadline)?;
        let problem = if queue_size == 0 || round_size == 0 || self.connections == 0 {
            "the queue size, the round size and the number of connections must be at least 1"
        } else if self.connections > MAX_CONNECTIONS {
            "the number of connections must be at most 10,000"
        } else if retry.first.is_zero() || !(retry.first..=MAX_DEADLINE).contains(&retry.longest) {
            "the first pause must be above zero, and the longest from the first to a day"
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }

    fn build(self, pool: Pool) -> Result<R> {
        R::build(Arc::new(Database::new(pool, self.settings)), self.extras)
    }
}

/// The settings that only the inventory has.
impl Builder<InventoryRepository> {
    /// The most calls in one commit. Default: 1,024.
    pub fn round_size(mut self, calls: usize) -> Self {
        self.settings.round_size = calls;
        self
    }

    /// Changes the settings of the cache behind
    /// [`cached_item`](InventoryRepository::cached_item). It starts with room for 100,000 items,
    /// refreshes them after 1 s, and serves none for longer than 5 s.
    pub fn cache(
        mut self,
        tune: impl FnOnce(ItemCacheBuilder) -> ItemCacheBuilder + Send + 'static,
    ) -> Self {
        self.extras.tune_cache = Some(Box::new(tune));
        self
    }

    /// Tells `observer` what this repository has committed, to pass on to other instances'
    /// [`invalidate`](InventoryRepository::invalidate).
    ///
    /// It runs on a thread of its own, so it cannot stall or fail a commit. While it is busy, the
    /// changes of each item are merged into the latest. If it falls 100,000 items behind or
    /// panics, its next batch is [`Change::Everything`]. It must not own a clone of the
    /// repository, which would then never be dropped.
    pub fn on_commit(mut self, observer: impl FnMut(&[Change]) + Send + 'static) -> Self {
        self.extras.observer = Some(Box::new(observer));
        self
    }
}

impl<R: Build> fmt::Debug for Builder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("settings", &self.settings)
            .field("connections", &self.connections)
            .field("behind_pooler", &self.behind_pooler)
            .finish_non_exhaustive()
    }
}
