//! Sorts the databases' errors by what can be done about them.

use diesel::result::{DatabaseErrorKind, Error as DieselError};

use crate::{DatabaseError, Error};

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub cause: DatabaseError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// A version guard matched no row, or two reads disagree: somebody else got there first.
    Conflict,
    /// A deadlock or a stale snapshot has doomed the transaction.
    Restart,
    LockTimeout,
    /// A unique index refused a row.
    Duplicate,
    /// There is no connection to be had, or it has died.
    Disconnected,
    /// A commit was sent, and nobody knows what became of it.
    InDoubt,
    NoSchema,
    Other,
}

impl FaultKind {
    /// Diesel's kinds cover few of these, and MySQL and SQLite tell some apart by text alone.
    pub fn of(error: &DieselError) -> Self {
        let (kind, info) = match error {
            DieselError::DatabaseError(kind, info) => (kind, info),
            DieselError::BrokenTransactionManager => return Self::Disconnected,
            _ => return Self::Other,
        };
        let (state, message) = (info.sqlstate(), info.message());
        let starts = |text| message.starts_with(text);
        match (kind, state.as_ref().map_or("", |state| state.as_str())) {
            (DatabaseErrorKind::SerializationFailure, _) | (_, "40001" | "40P01") => Self::Restart,
            (DatabaseErrorKind::UniqueViolation, _) => Self::Duplicate,
            (DatabaseErrorKind::ClosedConnection, _) => Self::Disconnected,
            // A Galera node that has lost its cluster answers this, and stays connected.
            (_, "08S01") => Self::Disconnected,
            // The second is a statement timeout, which is how a series of waits is bounded.
            (_, "55P03" | "57014") => Self::LockTimeout,
            (_, "HY000") if starts("Record has changed since last read") => Self::Restart,
            (_, "HY000") if starts("Lock wait timeout exceeded") => Self::LockTimeout,
            (_, "70100") if message.contains("max_statement_time") => Self::LockTimeout,
            (_, "HY000") if message.contains("maximum statement execution time") => {
                Self::LockTimeout
            }
            (_, "HY000") if message.contains("NOWAIT is set") => Self::LockTimeout,
            (_, "") if starts("database is locked") => Self::LockTimeout,
            (_, "42P01") if message.contains("stockroom_") => Self::NoSchema,
            // MySQL also names the database, which may be called anything.
            (_, "42S02") if message.contains(".stockroom_") => Self::NoSchema,
            (_, "42000") if starts("Key 'stockroom_") => Self::NoSchema,
            (_, "") if starts("no such table: stockroom_") => Self::NoSchema,
            _ => Self::Other,
        }
    }
}

impl From<DieselError> for Fault {
    fn from(error: DieselError) -> Self {
        let fault = Self::new(FaultKind::of(&error), error);
        match fault.sqlstate().as_str() {
            // A prepared statement exists already, or has gone.
            "42P05" | "26000" => Self::new(
                FaultKind::Other,
                format!(
                    "{}; a pooler in transaction mode needs `behind_pooler(true)`",
                    fault.cause
                ),
            ),
            _ => fault,
        }
    }
}

/// Whether a write was refused because the server, or the transaction, is read-only.
pub fn is_read_only(error: &DieselError) -> bool {
    let DieselError::DatabaseError(_, info) = error else {
        return false;
    };
    match info.sqlstate().as_ref().map(|state| state.as_str()) {
        Some("25006") => true,
        Some("HY000") => info.message().contains("read-only"),
        _ => false,
    }
}

impl Fault {
    pub fn new(
        kind: FaultKind,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self { kind, cause: DatabaseError::new(cause) }
    }

    pub fn conflict() -> Self {
        Self::new(FaultKind::Conflict, "another writer changed the row first")
    }

    /// The same cause, with another meaning.
    pub fn becomes(self, kind: FaultKind) -> Self {
        Self { kind, ..self }
    }

    /// Whether a fresh attempt, in a transaction of its own, may succeed.
    pub fn is_transient(&self) -> bool {
        use FaultKind::{Conflict, Disconnected, LockTimeout, Restart};
        matches!(self.kind, Conflict | Restart | LockTimeout | Disconnected)
    }

    /// Whether the database objects to particular values, such as those that break a constraint.
    pub fn is_about_data(&self) -> bool {
        let state = self.sqlstate();
        ["22", "23"].iter().any(|class| state.starts_with(class)) || self.says("constraint failed")
    }

    /// Whether a statement names a column that does not exist.
    pub fn is_missing_column(&self) -> bool {
        ["42703", "42S22"].contains(&self.sqlstate().as_str())
            || self.says("no such column")
            || self.says("has no column named")
    }

    /// Whether an earlier error has doomed the PostgreSQL transaction.
    pub fn is_failed_transaction(&self) -> bool {
        self.sqlstate() == "25P02"
    }

    pub fn is_missing_savepoint(&self) -> bool {
        self.says("no such savepoint")
            || self.says("SAVEPOINT") && ["42000", "25P01"].contains(&self.sqlstate().as_str())
    }

    /// Empty if there is none, as on SQLite.
    pub fn sqlstate(&self) -> String {
        let state = match self.cause.as_diesel() {
            Some(DieselError::DatabaseError(_, info)) => info.sqlstate(),
            _ => None,
        };
        state.map(|state| state.as_str().to_owned()).unwrap_or_default()
    }

    /// The message, with the details that PostgreSQL adds.
    pub fn full_text(&self) -> String {
        let details = match self.cause.as_diesel() {
            Some(DieselError::DatabaseError(_, info)) => info.details(),
            _ => None,
        };
        format!("{} {}", self.cause, details.unwrap_or_default())
    }

    pub fn says(&self, text: &str) -> bool {
        self.cause.to_string().contains(text)
    }

    /// What this fault means if it is the answer to a commit: a doubt, unless it is a plain "no".
    pub fn at_commit(self) -> Self {
        // Connections, interruptions, the server's own failures, and "completion unknown".
        const UNCERTAIN: [&str; 7] = ["08", "57", "58", "70", "HY", "XX", "40003"];
        let state = self.sqlstate();
        let is_refusal = match self.kind {
            FaultKind::Disconnected | FaultKind::InDoubt => false,
            FaultKind::LockTimeout => !["57014", "70100"].contains(&state.as_str()),
            FaultKind::Other if state.is_empty() => {
                self.is_about_data() || self.says("disk is full") || self.says("behind_pooler")
            }
            FaultKind::Other => !UNCERTAIN.iter().any(|class| state.starts_with(class)),
            _ => true,
        };
        if is_refusal { self } else { self.becomes(FaultKind::InDoubt) }
    }

    /// The error for a caller when there will be no further attempt.
    pub fn into_error(self, key: Option<&str>) -> Error {
        let (key, cause) = (key.map(str::to_owned), self.cause);
        match self.kind {
            FaultKind::Conflict | FaultKind::Restart => Error::RestartTransaction { key, cause },
            FaultKind::LockTimeout => Error::TimedOut { key, cause: Some(cause) },
            FaultKind::InDoubt => Error::OutcomeUnknown { key, cause: Some(cause) },
            FaultKind::NoSchema => Error::SchemaMissing { cause },
            FaultKind::Duplicate | FaultKind::Disconnected | FaultKind::Other => {
                Error::Database { key, cause }
            }
        }
    }
}
