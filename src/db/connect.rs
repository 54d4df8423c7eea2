//! Opens a pool from a URL.

// With no backend feature on, every URL is refused.
#![cfg_attr(not(any(feature = "sqlite", feature = "mysql", feature = "postgres")), allow(unused))]

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use diesel::r2d2::R2D2Connection;
use parking_lot::{Mutex, RecursiveRwLock};
use r2d2::ManageConnection;
use scheduled_thread_pool::{OnPoolDropBehavior, ScheduledThreadPool};

use super::closure::ErrorWatch;
use super::password::mask_password;
use super::url::{self, Target};
use super::{Fault, Pool, PoolConnection, RetryPolicy, RowId, Use};
use crate::{DatabaseError, Error, Result};

/// The least time to wait for a server. The URL may ask for more.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(6);

/// Lets a driver's own timeout come first, as its error says more.
const GRACE: Duration = Duration::from_secs(1);

/// The most threads that may be stuck in connecting to a silent server.
const MAX_CONNECTING: usize = 32;

/// A connection that is out for longer than `deadline` is written off, and no longer counts
/// towards `size`.
pub fn connect(url: &str, size: u32, cache_statements: bool, deadline: Duration) -> Result<Pool> {
    let timeout = url::connect_timeout(url).unwrap_or_default().max(CONNECT_TIMEOUT) + GRACE;
    let options = Options { deadline, timeout, size, cache_statements };
    #[allow(unreachable_patterns, reason = "depends on the features")]
    let feature = match url::parse(url)? {
        #[cfg(feature = "postgres")]
        Target::Postgres(url) => return options.open::<diesel::PgConnection>(url, None),
        #[cfg(feature = "mysql")]
        Target::Mysql(url) => return options.open::<diesel::MysqlConnection>(url, None),
        #[cfg(feature = "mysql")]
        Target::Mariadb(url) => return options.open::<diesel::MariadbConnection>(url, None),
        #[cfg(feature = "sqlite")]
        Target::SqliteFile(path) => return options.open::<diesel::SqliteConnection>(path, None),
        #[cfg(feature = "sqlite")]
        Target::SqliteMemory => return options.open_in_memory(),
        Target::Postgres(_) => "postgres",
        Target::Mysql(_) | Target::Mariadb(_) => "mysql",
        Target::SqliteFile(_) | Target::SqliteMemory => "sqlite",
    };
    Err(Error::invalid(format!(
        "this database URL needs Stockroom's `{feature}` feature, which is off"
    )))
}

struct Options {
    deadline: Duration,
    timeout: Duration,
    size: u32,
    cache_statements: bool,
}

impl Options {
    /// The database lives as long as any connection to it, so an idle one anchors it.
    #[cfg(feature = "sqlite")]
    fn open_in_memory(self) -> Result<Pool> {
        let name = format!("file:{}?mode=memory&cache=shared", uuid::Uuid::now_v7());
        let anchor = establish::<diesel::SqliteConnection>(&name).map_err(unreachable_database)?;
        Self { size: 1, ..self }.open(name, Some(anchor))
    }

    fn open<C>(self, url: String, anchor: Option<C>) -> Result<Pool>
    where
        C: PoolConnection + R2D2Connection,
    {
        let dialler = Arc::new(Dialler {
            url: url.as_str().into(),
            timeout: self.timeout,
            dialling: Arc::default(),
            first: Mutex::new(None),
            _anchor: Mutex::new(anchor),
        });
        // r2d2 would keep trying a wrong URL, and then report only that it timed out.
        let first = Manager(dialler.clone()).connect().map_err(unreachable_database)?;
        *dialler.first.lock() = Some(first);
        let dialling = dialler.dialling.clone();
        let threads = ScheduledThreadPool::builder()
            .num_threads(2)
            .thread_name_pattern("stockroom-pool")
            .on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled)
            .build();
        let threads = Arc::new(threads);
        // With a pool for each connection, one that has gone silent can be replaced alone.
        let pool_of_one = move || {
            r2d2::Pool::builder()
                .max_size(1)
                // A spare would be opened in the background, and libpq can abort a process that
                // exits meanwhile.
                .min_idle(Some(0))
                // The test would cost each round a round trip. A dead one is replaced on use.
                .test_on_check_out(false)
                // r2d2 pauses for up to half of this between attempts to reconnect.
                .connection_timeout(Duration::from_secs(1))
                .error_handler(Box::new(r2d2::NopErrorHandler))
                .thread_pool(threads.clone())
                .build_unchecked(Manager(dialler.clone()))
        };
        let mut pool = Pool::new(pool_of_one, self.size, self.cache_statements);
        (pool.dialling, pool.own_deadline) = (dialling, Some(self.deadline));
        pool.file = RowId::of(&url);
        // The first checkout finds out whether the server will do.
        let deadline = Instant::now() + self.timeout;
        RetryPolicy::default()
            .run(deadline, Fault::is_transient, || pool.get(Use::Read, deadline))?;
        Ok(pool)
    }
}

fn unreachable_database(cause: DatabaseError) -> Error {
    Error::Database { key: None, cause }
}

struct Manager<C>(Arc<Dialler<C>>);

struct Dialler<C> {
    /// Each thread that is connecting holds a reference, which is how they are counted.
    url: Arc<str>,
    timeout: Duration,
    dialling: Arc<RecursiveRwLock<()>>,
    first: Mutex<Option<C>>,
    _anchor: Mutex<Option<C>>,
}

impl<C: PoolConnection + R2D2Connection> ManageConnection for Manager<C> {
    type Connection = C;
    type Error = DatabaseError;

    /// Connects on another thread, because Diesel has no timeout for MySQL.
    fn connect(&self) -> Result<C, DatabaseError> {
        if let Some(connection) = self.0.first.lock().take() {
            return Ok(connection);
        }
        let _dialling = self.0.dialling.read();
        let silent = || DatabaseError::new("cannot connect: the server does not answer");
        if Arc::strong_count(&self.0.url) > MAX_CONNECTING {
            return Err(silent());
        }
        let (sender, receiver) = oneshot::channel();
        let url = self.0.url.clone();
        thread::Builder::new()
            .name("stockroom-dial".into())
            .spawn(move || drop(sender.send(establish(&url))))
            .map_err(DatabaseError::new)?;
        receiver.recv_timeout(self.0.timeout).map_err(|_| silent())?
    }

    fn is_valid(&self, connection: &mut C) -> Result<(), DatabaseError> {
        connection.ping().map_err(DatabaseError::new)
    }

    fn has_broken(&self, connection: &mut C) -> bool {
        thread::panicking() || connection.is_broken()
    }
}

fn establish<C: PoolConnection>(url: &str) -> Result<C, DatabaseError> {
    let mut connection = C::establish(url).map_err(|error| {
        DatabaseError::new(format!("cannot connect: {}", mask_password(&error.to_string(), url)))
    })?;
    connection.set_instrumentation(ErrorWatch::new());
    Ok(connection)
}
