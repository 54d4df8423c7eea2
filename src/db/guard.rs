//! The transaction guard: the one place that begins, bounds, commits and rolls back.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::guard_sql::{self, GuardSql, Work};
use super::row_queue::Place;
use super::session::Origin;
use super::{Dialect, Fault, FaultKind, Pool, RowQueue, Scope, Session, Wait};

/// SQLite has no queue for its one write lock, so the writers of this process form one.
static SQLITE_WRITERS: LazyLock<RowQueue> = LazyLock::new(|| RowQueue::new(usize::MAX));

/// How long a writer waits for its turn, and then for the lock, before it lets others try.
const SQLITE_WAIT: Duration = Duration::from_secs(1);

/// How long a caller's connection waits for its turn. It may have the lock already.
const SQLITE_CALLERS_WAIT: Duration = Duration::from_millis(10);

/// An open transaction, or a savepoint if the connection was in a transaction already.
///
/// Ending it takes the connection and may wait, so dropping it cannot.
#[must_use = "end it with `finish` or `roll_back`"]
pub struct Guard {
    sql: GuardSql,
    /// The mutex only makes the guard `Sync`, so that a future which borrows it is `Send`.
    _sqlite_turn: Mutex<Option<Place>>,
}

impl Guard {
    /// For Stockroom's own statements.
    pub async fn begin(pool: &Pool, session: &mut dyn Session, wait: Wait) -> Result<Self, Fault> {
        let is_set_up = session.origin() == Origin::SetUpForRounds && wait == Wait::NONE;
        Self::open(pool, session, if is_set_up { Work::Rounds } else { Work::Ours }, wait).await
    }

    /// For a host's closure.
    pub async fn begin_for_host(
        pool: &Pool,
        session: &mut dyn Session,
        wait: Wait,
    ) -> Result<Self, Fault> {
        Self::open(pool, session, Work::Hosts, wait).await
    }

    pub fn scope(&self) -> Scope {
        self.sql.scope
    }

    /// From now on, statements do not wait for locks.
    pub async fn stop_waiting(&self, session: &mut dyn Session) -> Result<(), Fault> {
        session.script(&self.sql.stop_waiting()).await
    }

    /// Commits if `outcome` is a success, and otherwise rolls back.
    pub async fn finish<T>(
        self,
        session: &mut dyn Session,
        outcome: Result<T, Fault>,
    ) -> Result<T, Fault> {
        let fault = match outcome {
            Ok(value) => match self.commit(session).await {
                Ok(()) => return Ok(value),
                Err(fault) => fault,
            },
            Err(fault) => fault,
        };
        self.roll_back(session, Err(fault)).await
    }

    /// Undoes the scope, and passes `outcome` on. If that fails, so has the connection or the
    /// host's whole transaction, and the fault says which.
    pub async fn roll_back<T>(
        self,
        session: &mut dyn Session,
        outcome: Result<T, Fault>,
    ) -> Result<T, Fault> {
        let is_doomed =
            |fault: &Fault| fault.kind == FaultKind::Restart && !fault.sqlstate().is_empty();
        if (self.sql.dialect, self.sql.scope) == (Dialect::Postgres, Scope::Savepoint)
            && outcome.as_ref().is_err_and(is_doomed)
        {
            // The host's transaction stays failed, so that it cannot be committed by mistake.
            return outcome;
        }
        let Err(failure) = self.undo(session).await else {
            return outcome;
        };
        if self.sql.scope == Scope::Own {
            session.discard();
        }
        let fault = outcome.err().unwrap_or(failure);
        Err(match self.sql.scope {
            _ if fault.kind == FaultKind::InDoubt => fault,
            Scope::Own => fault.becomes(FaultKind::Disconnected),
            Scope::Savepoint => fault.becomes(FaultKind::Restart),
        })
    }

    async fn open(
        pool: &Pool,
        session: &mut dyn Session,
        work: Work,
        wait: Wait,
    ) -> Result<Self, Fault> {
        let depth = session.transaction_depth()?;
        let is_open =
            depth > 0 || session.is_callers() && guard_sql::finds_transaction(session).await?;
        let scope = if is_open { Scope::Savepoint } else { Scope::Own };
        let server = pool.server(session).await?;
        let _sqlite_turn = sqlite_turn(pool, session.is_callers() || is_open, wait)?.into();
        let sql = GuardSql { dialect: session.dialect(), server, scope, work, wait, depth };
        let mut guard = Self { sql, _sqlite_turn };
        if !is_open {
            match guard.begin_transaction(session).await {
                Ok(()) => {
                    // So a host's transactions nest in it, and r2d2 closes it after a panic.
                    session.set_transaction_depth(1);
                    return Ok(guard);
                }
                Err(fault) if !guard_sql::is_already_open(&fault) => {
                    return guard.roll_back(session, Err(fault)).await;
                }
                Err(_) if !session.is_callers() => return Err(guard_sql::untracked_transaction()),
                Err(_) => guard.sql.scope = Scope::Savepoint,
            }
        }
        guard.begin_savepoint(session).await.map(|()| guard)
    }

    async fn begin_transaction(&self, session: &mut dyn Session) -> Result<(), Fault> {
        let sql = self.sql.begin();
        if sql.is_empty() {
            return Ok(());
        }
        let give_up =
            Instant::now() + SQLITE_WAIT.min(self.sql.wait.duration().max(SQLITE_WAIT / 10));
        loop {
            match session.script(&sql).await {
                // Holding on to the turn is what gets us the lock between two of the host's writes.
                Err(fault) if self.waits_for_sqlite(&fault) && Instant::now() < give_up => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                outcome => return outcome,
            }
        }
    }

    fn waits_for_sqlite(&self, fault: &Fault) -> bool {
        self.sql.dialect == Dialect::Sqlite && fault.kind == FaultKind::LockTimeout
    }

    /// A failure is not rolled back: an earlier savepoint of the same name may still be there.
    async fn begin_savepoint(&self, session: &mut dyn Session) -> Result<(), Fault> {
        let (savepoint, settings) =
            (format!("SAVEPOINT {}", self.sql.name()), self.sql.change_settings());
        match self.sql.dialect {
            Dialect::Postgres => session.script(&format!("{savepoint}; {settings}")).await,
            // A Galera node can end a transaction silently between two statements of one script.
            Dialect::Mysql => {
                session.script(&settings).await?;
                let outcome = self.on_savepoint(session, &savepoint).await;
                if outcome.is_err() {
                    self.restore_mysql_or_discard(session).await?;
                    refuse_writes(session).await?;
                }
                outcome.map_err(|fault| fault.becomes(FaultKind::Restart))
            }
            Dialect::Sqlite => session.script(&savepoint).await,
        }
    }

    /// MySQL cannot prepare such a statement, and may say so in the host's language.
    async fn on_savepoint(&self, session: &mut dyn Session, sql: &str) -> Result<(), Fault> {
        if self.sql.server.is_mariadb {
            session.control(sql).await
        } else {
            session.script(sql).await
        }
    }

    async fn commit(&self, session: &mut dyn Session) -> Result<(), Fault> {
        if self.sql.scope == Scope::Savepoint {
            return self.release_savepoint(session).await;
        }
        let is_closure = self.sql.work == Work::Hosts;
        if is_closure && self.sql.dialect != Dialect::Postgres {
            let release = format!("RELEASE SAVEPOINT {}", self.sql.name());
            session.script(&release).await.map_err(blame_closure)?;
        }
        let commit = match self.sql.dialect {
            // After an error that the host has swallowed, `COMMIT` alone would report success.
            Dialect::Postgres => session.script("SELECT; COMMIT"),
            // Galera can end a transaction silently while it prepares a statement.
            _ if self.sql.server.is_galera => session.script("COMMIT"),
            _ => session.control("COMMIT"),
        };
        commit.await.map_err(|fault| match fault.at_commit() {
            fault if is_closure => blame_closure(fault),
            fault => fault,
        })?;
        session.set_transaction_depth(0);
        // A Galera node may give the news of a conflict with the next statement.
        self.restore_mysql(session).await.map_err(|fault| fault.becomes(FaultKind::InDoubt))
    }

    async fn release_savepoint(&self, session: &mut dyn Session) -> Result<(), Fault> {
        let release = format!("RELEASE SAVEPOINT {}", self.sql.name());
        match self.sql.dialect {
            Dialect::Postgres => {
                session.script(&format!("{}; {release}", self.sql.restore_settings())).await
            }
            Dialect::Mysql => {
                self.restore_mysql(session).await?;
                self.on_savepoint(session, &release).await
            }
            Dialect::Sqlite => session.script(&release).await,
        }
    }

    async fn undo(&self, session: &mut dyn Session) -> Result<(), Fault> {
        let name = self.sql.name();
        // A panic may have left savepoints open.
        session.set_transaction_depth(self.sql.depth);
        match (self.sql.dialect, self.sql.scope) {
            (Dialect::Postgres, Scope::Own) => session.script("ROLLBACK").await,
            (Dialect::Mysql, Scope::Own) => {
                // On Galera, any statement may bring the news of a conflict, and is then not run.
                if session.control("ROLLBACK").await.is_err() {
                    session.script("ROLLBACK").await?;
                }
                self.restore_mysql_or_discard(session).await
            }
            (Dialect::Sqlite, Scope::Own) => {
                // This fails only when there is no transaction: it never began, or undid itself.
                let _ = session.script("ROLLBACK").await;
                Ok(())
            }
            (Dialect::Postgres | Dialect::Sqlite, Scope::Savepoint) => {
                session.script(&format!("ROLLBACK TO {name}; RELEASE {name}")).await
            }
            (Dialect::Mysql, Scope::Savepoint) => {
                let restored = self.restore_mysql_or_discard(session).await;
                let undone = restored.and(session.script(&format!("ROLLBACK TO {name}")).await);
                if undone.is_err() {
                    refuse_writes(session).await?;
                }
                undone
            }
        }
    }

    async fn restore_mysql(&self, session: &mut dyn Session) -> Result<(), Fault> {
        match (self.sql.dialect, self.sql.work) {
            (Dialect::Mysql, Work::Ours) => session.control(&self.sql.restore_settings()).await,
            (Dialect::Mysql, Work::Hosts) => session.script(&self.sql.restore_settings()).await,
            _ => Ok(()),
        }
    }

    async fn restore_mysql_or_discard(&self, session: &mut dyn Session) -> Result<(), Fault> {
        if self.restore_mysql(session).await.is_ok() {
            return Ok(());
        }
        self.restore_mysql(session).await.inspect_err(|_| session.discard())
    }
}

/// Explains `fault` if it shows that the closure has ended its transaction.
fn blame_closure(fault: Fault) -> Fault {
    let kind = match fault {
        _ if fault.is_failed_transaction() => FaultKind::Other,
        // It may have committed.
        _ if fault.is_missing_savepoint() => FaultKind::InDoubt,
        _ => return fault,
    };
    let problem = "the closure has ended its own transaction, by an error that it ignored, a \
                   COMMIT, or DDL on MySQL";
    Fault::new(kind, format!("{problem} ({})", fault.cause))
}

/// For when MySQL has ended the host's transaction. If the host carried on regardless, each of its
/// writes would commit alone. This makes them fail instead.
async fn refuse_writes(session: &mut dyn Session) -> Result<(), Fault> {
    session.script("ROLLBACK; START TRANSACTION READ ONLY").await
}

/// Joins the queue of SQLite's writers. One that `may_have_lock` goes on without its turn, but
/// keeps its place, so that those behind it hold back.
fn sqlite_turn(pool: &Pool, may_have_lock: bool, wait: Wait) -> Result<Option<Place>, Fault> {
    if pool.dialect != Dialect::Sqlite || may_have_lock && super::closure::is_running() {
        return Ok(None);
    }
    let longest = match wait {
        _ if may_have_lock => SQLITE_CALLERS_WAIT,
        Wait::Each(_) => SQLITE_WAIT,
        Wait::Until(_) => wait.duration(),
    };
    let mut place = SQLITE_WRITERS.join(pool.file, false).ok();
    let has_turn = place.as_mut().is_some_and(|place| place.wait(Instant::now() + longest));
    match has_turn || may_have_lock {
        true => Ok(place),
        false => Err(Fault::new(FaultKind::LockTimeout, "another writer has the database")),
    }
}
