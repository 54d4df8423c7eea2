//! A database of its own for each test, and plain SQL on it.

#![allow(dead_code, reason = "each test binary uses a part")]

pub mod obstacles;
pub mod proxy;

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel::sql_types::BigInt;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Sqlite,
    Postgres,
    Mysql,
    /// The server of `Mysql`, through `mariadb://`.
    Mariadb,
}

impl Backend {
    pub fn is_mysql(self) -> bool {
        matches!(self, Self::Mysql | Self::Mariadb)
    }

    /// The server's URL. A test whose server is missing fails.
    fn server(self) -> String {
        let variable = match self {
            Self::Postgres => "STOCKROOM_POSTGRES_URL",
            _ => "STOCKROOM_MYSQL_URL",
        };
        let url = std::env::var(variable).unwrap_or_else(|_| {
            panic!("{variable} is not set: run `scripts/servers start; eval \"$(scripts/servers env)\"`")
        });
        match self {
            Self::Mariadb => url.replacen("mysql://", "mariadb://", 1),
            _ => url,
        }
    }
}

/// An empty database, which is dropped with this value.
pub struct Scratch {
    pub backend: Backend,
    pub url: String,
    name: String,
    _folder: Option<TempDir>,
}

impl Scratch {
    pub fn new(backend: Backend) -> Self {
        let name = format!("stockroom_{}", uuid::Uuid::now_v7().simple());
        let folder = (backend == Backend::Sqlite).then(|| tempfile::tempdir().unwrap());
        let url = match &folder {
            Some(folder) => folder.path().join("test.db").to_str().unwrap().to_owned(),
            None => {
                let server = backend.server();
                Sql::connect(&server).run(&format!("CREATE DATABASE {name}"));
                format!("{}/{name}", server.rsplit_once('/').unwrap().0)
            }
        };
        Self { backend, url, name, _folder: folder }
    }

    pub fn sql(&self) -> Sql {
        Sql::connect(&self.url)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let force = match self.backend {
            Backend::Sqlite => return,
            Backend::Postgres => " WITH (FORCE)",
            // A failed test may have left a transaction open, which MySQL would wait for.
            _ if std::thread::panicking() => return,
            _ => "",
        };
        Sql::connect(&self.backend.server()).run(&format!("DROP DATABASE {}{force}", self.name));
    }
}

/// A connection that bypasses Stockroom.
pub struct Sql(Box<dyn Plain>);

impl Sql {
    pub fn connect(url: &str) -> Self {
        Self::try_connect(url).unwrap()
    }

    pub fn try_connect(url: &str) -> ConnectionResult<Self> {
        match url.split_once("://").map(|(scheme, _)| scheme) {
            #[cfg(feature = "postgres")]
            Some("postgres") => {
                let mut sql = Self(Box::new(PgConnection::establish(url)?));
                let quiet = sql.try_run("SET client_min_messages = error");
                quiet.map_err(ConnectionError::CouldntSetupConfiguration).map(|()| sql)
            }
            #[cfg(feature = "mysql")]
            Some("mysql" | "mariadb") => {
                let url = url.replacen("mariadb://", "mysql://", 1);
                Ok(Self(Box::new(MysqlConnection::establish(&url)?)))
            }
            #[cfg(feature = "sqlite")]
            None => {
                let mut sql = Self(Box::new(SqliteConnection::establish(url)?));
                sql.run("PRAGMA busy_timeout = 10000");
                Ok(sql)
            }
            scheme => panic!("the feature for {scheme:?} is off"),
        }
    }

    pub fn try_run(&mut self, sql: &str) -> QueryResult<()> {
        self.0.batch_execute(sql)
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.try_run(sql).unwrap();
    }

    /// The column `n` of each row.
    #[track_caller]
    pub fn numbers(&mut self, sql: &str) -> Vec<i64> {
        self.0.numbers(sql).unwrap().into_iter().map(|row| row.n).collect()
    }

    /// The column `n` of the only row.
    #[track_caller]
    pub fn number(&mut self, sql: &str) -> i64 {
        let rows = self.numbers(sql);
        assert_eq!(rows.len(), 1, "{sql}");
        rows[0]
    }
}

#[derive(QueryableByName)]
struct Number {
    #[diesel(sql_type = BigInt)]
    n: i64,
}

trait Plain: SimpleConnection + Send {
    fn numbers(&mut self, sql: &str) -> QueryResult<Vec<Number>>;
}

impl<C: Connection> Plain for C
where
    for<'q> diesel::query_builder::SqlQuery: diesel::query_dsl::LoadQuery<'q, C, Number>,
{
    fn numbers(&mut self, sql: &str) -> QueryResult<Vec<Number>> {
        diesel::sql_query(sql).load(self)
    }
}

/// Runs `work` on another thread, and fails the test if it takes a minute.
#[track_caller]
pub fn without_hanging<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (alive, ended) = std::sync::mpsc::channel::<()>();
    let worker = std::thread::spawn(move || {
        let _alive = alive;
        work()
    });
    let waited = ended.recv_timeout(std::time::Duration::from_secs(60));
    assert_ne!(waited, Err(std::sync::mpsc::RecvTimeoutError::Timeout), "it hangs");
    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
