//! The words of SQL on which the databases differ.

use std::time::Duration;

/// MariaDB speaks `Mysql`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    Mysql,
    Sqlite,
}

/// What a read does about locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    None,
    /// Locks the rows, waiting for them if need be.
    Wait,
    /// Locks the rows that are free, and leaves out the others.
    Skip,
    /// Locks the rows or fails at once, on MySQL.
    Now,
    /// Sees past an old snapshot on MySQL, at the price of gap locks.
    Latest,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "PostgreSQL",
            Self::Mysql => "MySQL or MariaDB",
            Self::Sqlite => "SQLite",
        }
    }

    /// Whether one statement can check every guard without waiting for a lock, write, and commit.
    pub fn writes_in_one_statement(self) -> bool {
        self == Self::Postgres
    }

    /// Whether writers lock rows, and not the whole database.
    pub fn has_row_locks(self) -> bool {
        self != Self::Sqlite
    }

    /// By how much a wait for a lock may outlast the limit that it was given.
    pub fn lock_overrun(self) -> Duration {
        // MySQL counts in whole seconds.
        Duration::from_secs((self == Self::Mysql).into())
    }

    /// The database's clock in UTC. It runs on while a statement waits for a lock.
    pub fn now(self) -> &'static str {
        match self {
            Self::Postgres => "clock_timestamp()",
            Self::Mysql => {
                "UTC_TIMESTAMP(6) \
                 + INTERVAL TIMESTAMPDIFF(MICROSECOND, NOW(6), SYSDATE(6)) MICROSECOND"
            }
            Self::Sqlite => "strftime('%Y-%m-%d %H:%M:%f', 'now')",
        }
    }

    /// The database's clock in UTC at the start of the statement. An index can seek to it.
    pub fn statement_time(self) -> &'static str {
        match self {
            Self::Postgres => "statement_timestamp()",
            Self::Mysql => "UTC_TIMESTAMP(6)",
            Self::Sqlite => self.now(),
        }
    }

    /// `expression` as a 64-bit integer.
    pub fn int(self, expression: &str) -> String {
        format!("CAST({expression} AS {})", if self == Self::Mysql { "SIGNED" } else { "BIGINT" })
    }

    /// A sum that is a 64-bit integer, and zero over no rows.
    pub fn sum(self, expression: &str) -> String {
        self.int(&format!("COALESCE(SUM({expression}), 0)"))
    }

    pub fn lock(self, lock: Lock) -> &'static str {
        match (self, lock) {
            // The weaker lock lets the host's foreign keys refer to an item while it sells.
            (Self::Postgres, Lock::Wait) => "FOR NO KEY UPDATE",
            (Self::Postgres, Lock::Skip) => "FOR NO KEY UPDATE SKIP LOCKED",
            (Self::Mysql, Lock::Wait) => "FOR UPDATE",
            (Self::Mysql, Lock::Skip) => "FOR UPDATE SKIP LOCKED",
            (Self::Mysql, Lock::Now) => "FOR UPDATE NOWAIT",
            (Self::Mysql, Lock::Latest) => "LOCK IN SHARE MODE",
            // A writing SQLite transaction has locked the whole database.
            _ => "",
        }
    }

    /// What a statement with this lock must start with.
    pub fn lock_prefix(self, lock: Lock) -> &'static str {
        match (self, lock) {
            // Under a lock wait of zero, MariaDB fails at a locked row instead of skipping it.
            (Self::Mysql, Lock::Skip) => "/*M! SET STATEMENT innodb_lock_wait_timeout = 1 FOR */ ",
            _ => "",
        }
    }

    /// MySQL locks every row that it scans, so it must not scan a table that looks small.
    pub fn force_index(self, index: &str) -> String {
        match self {
            Self::Mysql => format!("FORCE INDEX ({index})"),
            _ => String::new(),
        }
    }

    /// A join that goes from the left table to the right, and so locks in the left one's order.
    pub fn ordered_join(self) -> &'static str {
        match self {
            Self::Postgres => "JOIN",
            Self::Mysql => "STRAIGHT_JOIN",
            Self::Sqlite => "CROSS JOIN",
        }
    }

    /// Makes an `INSERT` set `columns` of the row that has its `key` already.
    pub fn upsert(self, key: &str, columns: &[&str]) -> String {
        let set = columns.iter().map(|column| match self {
            Self::Mysql => format!("{column} = VALUES({column})"),
            _ => format!("{column} = excluded.{column}"),
        });
        let set = set.collect::<Vec<_>>().join(", ");
        match self {
            Self::Mysql => format!("ON DUPLICATE KEY UPDATE {set}"),
            _ => format!("ON CONFLICT ({key}) DO UPDATE SET {set}"),
        }
    }
}
