//! The SQL with which each dialect opens and closes a guard's scope.
//!
//! Every setting is put back at the end, so the connection may be the host's, or behind a pooler.

use std::time::{Duration, Instant};

use super::server::Server;
use super::{Dialect, Fault, FaultKind, Session, fence, time_left};

/// After this long, the server frees the rows of a client that has gone silent.
const IDLE_SECONDS: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// A transaction of our own.
    Own,
    /// A savepoint in the host's transaction.
    Savepoint,
}

/// How long the statements in a scope may wait for locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// This long for each lock.
    Each(Duration),
    /// Until this time in all. A shorter lock timeout of the host's stays in force in its
    /// transaction.
    Until(Instant),
}

impl Wait {
    pub const NONE: Self = Self::Each(Duration::ZERO);

    pub fn duration(self) -> Duration {
        match self {
            Self::Each(duration) => duration,
            Self::Until(deadline) => time_left(deadline),
        }
    }

    /// PostgreSQL takes zero to mean for ever.
    pub fn millis(self) -> u128 {
        self.duration().as_millis().clamp(10, i32::MAX as u128)
    }
}

/// Whose statements run in a scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Stockroom's, at READ COMMITTED if the scope is our own.
    Ours,
    /// A host's closure's, which keep the connection's isolation level and planner.
    Hosts,
    /// Those of one round after another, on a MariaDB connection of our own.
    Rounds,
}

#[derive(Clone, Copy)]
pub struct GuardSql {
    pub dialect: Dialect,
    pub server: Server,
    pub scope: Scope,
    pub work: Work,
    pub wait: Wait,
    /// How many transactions Diesel's manager had open before.
    pub depth: u32,
}

impl GuardSql {
    pub fn for_rounds(server: Server) -> Self {
        Self {
            dialect: Dialect::Mysql,
            server,
            scope: Scope::Own,
            work: Work::Rounds,
            wait: Wait::NONE,
            depth: 0,
        }
    }

    /// Names the savepoint, and where settings are saved. A request may nest in a closure, and in a
    /// batch writer.
    pub fn name(&self) -> String {
        match self.work {
            Work::Ours => format!("stockroom_{}", self.depth / fence::DEPTH),
            Work::Hosts => "stockroom_host".to_owned(),
            Work::Rounds => "stockroom_rounds".to_owned(),
        }
    }

    /// Begins a transaction of our own. A closure gets a savepoint too, whose loss would show that
    /// the transaction has ended.
    pub fn begin(&self) -> String {
        let (settings, name) = (self.change_settings(), self.name());
        match (self.dialect, self.work) {
            // Without autocommit, the first statement begins it.
            (_, Work::Rounds) => String::new(),
            (Dialect::Postgres, Work::Ours) => {
                format!("BEGIN ISOLATION LEVEL READ COMMITTED; {settings}")
            }
            (Dialect::Postgres, Work::Hosts) => format!("BEGIN; {settings}"),
            // `START` would commit an open transaction. `SET TRANSACTION` fails in one, so it is
            // first.
            (Dialect::Mysql, Work::Ours) => format!(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {settings}; START TRANSACTION READ WRITE"
            ),
            (Dialect::Mysql, Work::Hosts) => {
                format!("SET TRANSACTION READ WRITE; {settings}; BEGIN; SAVEPOINT {name}")
            }
            (Dialect::Sqlite, Work::Ours) => "BEGIN IMMEDIATE".to_owned(),
            (Dialect::Sqlite, Work::Hosts) => format!("BEGIN IMMEDIATE; SAVEPOINT {name}"),
        }
    }

    /// Saves the settings that would outlast the scope, and changes them.
    pub fn change_settings(&self) -> String {
        let (name, settings) = (self.name(), self.settings());
        let list = |each: &dyn Fn(&str, &str) -> String, separator| {
            let all: Vec<_> =
                settings.iter().map(|(setting, value)| each(setting, value)).collect();
            all.join(separator)
        };
        match (self.dialect, self.scope, self.work) {
            (Dialect::Postgres, Scope::Own, Work::Ours) => {
                list(&|setting, value| format!("SET LOCAL {setting} = {value}"), "; ")
            }
            (Dialect::Postgres, ..) => {
                let change = |setting: &str, value: &str| {
                    format!(
                        "set_config('{name}.{setting}', current_setting('{setting}'), true), \
                         set_config('{setting}', {value}, true)"
                    )
                };
                format!("SELECT {}", list(&change, ", "))
            }
            (Dialect::Mysql, ..) => {
                let save = list(&|setting, _| format!("@{name}_{setting} = @@{setting}"), ", ");
                format!(
                    "SET {save}, {}",
                    list(&|setting, value| format!("SESSION {setting} = {value}"), ", ")
                )
            }
            (Dialect::Sqlite, ..) => String::new(),
        }
    }

    /// Lowers a limit that the scope puts back anyway.
    pub fn stop_waiting(&self) -> String {
        match self.dialect {
            Dialect::Postgres => format!("SET LOCAL lock_timeout = {}", Wait::NONE.millis()),
            Dialect::Mysql => {
                format!("SET innodb_lock_wait_timeout = {}", u8::from(!self.server.is_mariadb))
            }
            Dialect::Sqlite => String::new(),
        }
    }

    /// PostgreSQL needs this only when a savepoint is released.
    pub fn restore_settings(&self) -> String {
        let name = self.name();
        let restore = self.settings().into_iter().map(|(setting, _)| match self.dialect {
            Dialect::Postgres => {
                format!("set_config('{setting}', current_setting('{name}.{setting}'), true)")
            }
            _ => format!("SESSION {setting} = @{name}_{setting}"),
        });
        let verb = if self.dialect == Dialect::Postgres { "SELECT" } else { "SET" };
        format!("{verb} {}", restore.collect::<Vec<_>>().join(", "))
    }

    /// Each setting, with the SQL of its value.
    fn settings(&self) -> Vec<(&'static str, String)> {
        match self.dialect {
            Dialect::Postgres => self.postgres_settings(),
            Dialect::Mysql => self.mysql_settings(),
            Dialect::Sqlite => Vec::new(),
        }
    }

    fn postgres_settings(&self) -> Vec<(&'static str, String)> {
        let millis = self.wait.millis();
        if self.work == Work::Hosts {
            let hosts = "extract(epoch FROM current_setting('lock_timeout')::interval) * 1000";
            return vec![(
                "lock_timeout",
                format!("LEAST(NULLIF({hosts}, 0), {millis})::int::text"),
            )];
        }
        // The lock timeout starts again whenever a row changes hands, so it cannot keep a deadline.
        let limit = match self.wait {
            Wait::Each(_) => "lock_timeout",
            Wait::Until(_) => "statement_timeout",
        };
        let mut settings = vec![
            (limit, format!("'{millis}'")),
            // A plan that scans a table while it is small would be kept when it has grown.
            ("enable_seqscan", "'off'".to_owned()),
            // A host's trigger that must scan a table would look costly enough to compile.
            ("jit", "'off'".to_owned()),
        ];
        if self.scope == Scope::Own {
            settings.push(("idle_in_transaction_session_timeout", format!("'{IDLE_SECONDS}s'")));
        }
        settings
    }

    fn mysql_settings(&self) -> Vec<(&'static str, String)> {
        // These count in seconds. MySQL starts from one, and MariaDB can do without waiting.
        let seconds = self.wait.millis().div_ceil(1000);
        let limit = |setting| match (self.work, self.scope) {
            (Work::Ours | Work::Rounds, Scope::Own) => (setting, seconds.to_string()),
            _ => (setting, format!("CAST(LEAST(@@{setting}, {seconds}) AS UNSIGNED)")),
        };
        let mut settings = vec![limit("innodb_lock_wait_timeout"), limit("lock_wait_timeout")];
        if self.server.is_mariadb && self.wait == Wait::NONE {
            settings[0].1 = "0".to_owned();
        }
        // The lock timeouts count for each row, so they cannot keep a deadline.
        if self.work == Work::Ours {
            let millis = if let Wait::Until(_) = self.wait { self.wait.millis() } else { 0 };
            settings.push(match self.server.is_mariadb {
                true => ("max_statement_time", format!("{millis} / 1000")),
                false => ("max_execution_time", millis.to_string()),
            });
        }
        if self.server.is_galera {
            settings.push(("wsrep_sync_wait", "@@wsrep_sync_wait | 1".to_owned()));
        }
        // A deadlock ends the transaction, and a Galera node can end it without a word, if a
        // conflict arrives while it prepares a statement or is between two of one script. Later
        // statements must not commit one by one. Ours are made to fail, and a closure's are rolled
        // back.
        match (self.work, self.scope) {
            (Work::Ours, _) => {
                // Some errors can be told apart only by their English text.
                settings.push(("lc_messages", "'en_US'".to_owned()));
                settings.push(("wait_timeout", IDLE_SECONDS.to_string()));
                let has_tx_variables = self.server.has_tx_variables;
                let read_only =
                    if has_tx_variables { "tx_read_only" } else { "transaction_read_only" };
                settings.push((read_only, "1".to_owned()));
            }
            (Work::Rounds, _) => {
                let isolation = if self.server.has_tx_variables {
                    "tx_isolation"
                } else {
                    "transaction_isolation"
                };
                settings.push(("lc_messages", "'en_US'".to_owned()));
                settings.push(("idle_transaction_timeout", IDLE_SECONDS.to_string()));
                settings.push((isolation, "'READ-COMMITTED'".to_owned()));
                settings.push(("autocommit", "0".to_owned()));
            }
            (Work::Hosts, Scope::Own) => settings.push(("autocommit", "0".to_owned())),
            (Work::Hosts, Scope::Savepoint) => {}
        }
        settings
    }
}

/// Whether a transaction is open, which Diesel does not know if SQL began it. MySQL is not asked,
/// as it says so by refusing to begin one.
pub async fn finds_transaction(session: &mut dyn Session) -> Result<bool, Fault> {
    match session.dialect() {
        Dialect::Postgres => session.finds_postgres_transaction().await,
        Dialect::Mysql => Ok(false),
        // `BEGIN IMMEDIATE` would report a lock first.
        Dialect::Sqlite => match session.script("BEGIN; ROLLBACK").await {
            Err(fault) if is_already_open(&fault) => Ok(true),
            outcome => outcome.map(|()| false),
        },
    }
}

/// Whether `begin` has failed because a transaction is open.
pub fn is_already_open(fault: &Fault) -> bool {
    fault.sqlstate() == "25001" || fault.says("cannot start a transaction within a transaction")
}

/// Nobody would commit such a transaction, so nothing written in it could be acknowledged.
pub fn untracked_transaction() -> Fault {
    let problem = "a pooled connection is in a transaction that was not begun through Diesel";
    Fault::new(FaultKind::Disconnected, problem)
}
