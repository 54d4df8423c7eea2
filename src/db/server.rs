//! What is checked and set on a connection before its first use.

use std::time::Duration;

use super::{Dialect, Fault, FaultKind, Session, Statement};

/// What sets a server apart from the others of its dialect.
#[derive(Clone, Copy, Debug, Default)]
pub struct Server {
    pub is_mariadb: bool,
    /// Whether MariaDB has its `transaction_*` variables under the older names `tx_*`.
    pub has_tx_variables: bool,
    /// A node of a Galera cluster lags, unless a session asks it to catch up first.
    pub is_galera: bool,
}

impl Server {
    /// Fails if the server is too old.
    pub async fn inspect(session: &mut dyn Session) -> Result<Self, Fault> {
        let dialect = session.dialect();
        let sql = match dialect {
            Dialect::Postgres => "SELECT current_setting('server_version')",
            Dialect::Mysql => "SELECT VERSION()",
            Dialect::Sqlite => "SELECT sqlite_version()",
        };
        let version = session.one(&Statement::new(sql, []).uncached(), |row| row.text()).await?;
        let is_mariadb = version.contains("MariaDB");
        let minimum = match dialect {
            Dialect::Postgres => "PostgreSQL 12",
            // These are the first with both CHECK constraints and SKIP LOCKED.
            Dialect::Mysql if is_mariadb => "MariaDB 10.6",
            Dialect::Mysql => "MySQL 8.0.16",
            // Earlier ones can corrupt a write-ahead log that has several writers.
            Dialect::Sqlite => "SQLite 3.51.3",
        };
        // Some proxies pass on the "5.5.5-" that MariaDB sends to old clients.
        let found = numbers(version.trim_start_matches("5.5.5-"));
        if found < numbers(minimum) {
            let problem = format!("Stockroom needs {minimum} or later, and this is {version}");
            return Err(Fault::new(FaultKind::Other, problem));
        }
        let is_galera = dialect == Dialect::Mysql && {
            let sql = "SHOW GLOBAL VARIABLES WHERE Variable_name = 'wsrep_on' AND Value = 'ON'";
            !session.collect(&Statement::new(sql, []).uncached(), |_| Ok(())).await?.is_empty()
        };
        Ok(Self { is_mariadb, has_tx_variables: is_mariadb && found < numbers("11.1"), is_galera })
    }

    /// Sets up a connection that Stockroom has opened.
    ///
    /// A PostgreSQL session gets no settings: a pooler could pass them on to other clients.
    pub async fn set_up(self, session: &mut dyn Session, deadline: Duration) -> Result<(), Fault> {
        match session.dialect() {
            Dialect::Postgres => Ok(()),
            Dialect::Mysql => {
                let seconds = deadline.as_millis().div_ceil(1000);
                let sync =
                    if self.is_galera { ", wsrep_sync_wait = @@wsrep_sync_wait | 1" } else { "" };
                let sql = format!("SET autocommit = 1, lock_wait_timeout = {seconds}{sync}");
                session.script(&sql).await
            }
            // With a write-ahead log, reads do not wait for the writer. Each commit is still
            // synced. SQLite's own pauses grow until a waiting process starves, so ours take over
            // early. A bulk insert journals each page that it changes, by default in a file.
            Dialect::Sqlite => {
                let sql = "PRAGMA busy_timeout = 10; PRAGMA journal_mode = WAL; \
                    PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; \
                    PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 16384; \
                    PRAGMA temp_store = MEMORY";
                session.script(sql).await
            }
        }
    }

    /// Whether a lone statement on a connection of the host's could read old data.
    pub async fn has_stale_reads(self, session: &mut dyn Session) -> Result<bool, Fault> {
        if session.dialect() != Dialect::Mysql {
            return Ok(false);
        }
        let sync = if self.is_galera { "@@wsrep_sync_wait" } else { "1" };
        let sql = format!("SELECT CAST(@@autocommit & {sync} AS SIGNED)");
        Ok(session.one(&Statement::new(sql, []).uncached(), |row| row.int()).await? == 0)
    }
}

/// The first three numbers in `text`.
fn numbers(text: &str) -> Vec<u32> {
    let pieces = text.split(|c: char| !c.is_ascii_digit());
    pieces.filter_map(|piece| piece.parse().ok()).take(3).collect()
}
