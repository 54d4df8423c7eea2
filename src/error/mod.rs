//! The crate's error, and the values that it carries.

mod kind;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

pub use kind::ErrorKind;

use crate::{Hold, HoldState, ItemKey, Position};

/// A result whose error is [`Error`] unless stated otherwise.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// Every variant but [`OutcomeUnknown`](Self::OutcomeUnknown) means that the request was not
/// applied and never will be. A `key` is the request's idempotency key, and is `None` for calls that have none, such as reads.
#[derive(Clone, Debug, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(remote = "Self", tag = "kind", rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Error {
    /// There are too few units. Contention never causes this.
    #[error("insufficient stock: {}", Shortages(shortages))]
    #[non_exhaustive]
    InsufficientStock {
        /// Every line that is short.
        shortages: Vec<Shortage>,
    },

    /// The request would take the count of its [limit](crate::Request::limit) too far.
    #[error("limit {name:?} is reached: wanted {wanted}, and {left} of {most} are left")]
    #[non_exhaustive]
    LimitReached {
        /// The limit's name.
        name: String,
        /// What it allows in all.
        most: i64,
        /// The units asked for.
        wanted: i64,
        /// The units that this request could have had.
        left: i64,
    },

    /// There is no such item, hold, order, consumer or row.
    #[error("{subject} was not found")]
    #[non_exhaustive]
    NotFound {
        /// What is missing.
        subject: Subject,
    },

    /// The item or row exists already.
    #[error("{subject} already exists")]
    #[non_exhaustive]
    AlreadyExists {
        /// What exists.
        subject: Subject,
    },

    /// The write was based on a stale read. See [`Error::current`].
    #[error("{subject} has changed since it was read")]
    #[non_exhaustive]
    Conflict {
        /// What has changed.
        subject: Subject,
        /// How it is now.
        #[cfg_attr(feature = "serde", serde(skip))]
        current: CurrentRow,
    },

    /// The row's version is the largest that its column can hold. Widen the column.
    #[error("{subject} cannot be written: its version is the largest that its column can hold")]
    #[non_exhaustive]
    VersionOverflow {
        /// The row.
        subject: Subject,
    },

    /// The key was first used for a request with other content.
    #[error("the key {key:?} was already used for a different request")]
    #[non_exhaustive]
    KeyReused {
        /// The key.
        key: String,
    },

    /// The hold is past the point where this request could act on it.
    #[error("hold {hold:?} is {state}")]
    #[non_exhaustive]
    HoldClosed {
        /// The hold's key.
        hold: String,
        /// Any but open.
        state: HoldState,
    },

    /// The hold is not what the request was [expecting](crate::Request::expecting). It stays
    /// as it is.
    #[error("hold {:?} differs from what was expected", hold.key)]
    #[non_exhaustive]
    HoldDiffers {
        /// The hold as it is now.
        hold: Box<Hold>,
    },

    /// The movements since a count's time are no longer all in the ledger.
    #[error("the count of item {item} is older than the history that is kept")]
    #[non_exhaustive]
    HistoryPruned {
        /// The item.
        #[cfg_attr(feature = "serde", serde(flatten))]
        item: ItemKey,
    },

    /// A confirm asks for more than is held, or a return for more than is still sold.
    #[error("more than order {order:?} has left: {}", Shortages(shortages))]
    #[non_exhaustive]
    ExceedsOrder {
        /// The key of the hold or sale.
        order: String,
        /// Every line that asks for too much.
        shortages: Vec<Shortage>,
    },

    /// A return asks for units that are still only held. It can succeed after their confirm.
    #[error("order {order:?} is not sold yet")]
    #[non_exhaustive]
    NotSoldYet {
        /// The key of the hold.
        order: String,
    },

    /// A count of zero or more does not say whether it is net of the units that are owed.
    /// Give the net figure if it is negative, or record the difference with `adjust`.
    #[error(
        "item {item} owes {owed} units to backorders, which a count of the shelf would forgive"
    )]
    #[non_exhaustive]
    Backordered {
        /// The item.
        #[cfg_attr(feature = "serde", serde(flatten))]
        item: ItemKey,
        /// The units that were sold beyond its stock.
        owed: i64,
    },

    /// The item cannot be deleted while it has live holds.
    #[error("item {item} has {reserved} units on hold")]
    #[non_exhaustive]
    ItemHeld {
        /// The item.
        #[cfg_attr(feature = "serde", serde(flatten))]
        item: ItemKey,
        /// Its units in live holds.
        reserved: i64,
    },

    /// Events that follow this position have been pruned. Start again from a snapshot.
    #[error("the events after position {position} have been pruned")]
    #[non_exhaustive]
    PositionPruned {
        /// The position.
        position: Position,
    },

    /// The database never gave out this position, or has lost it in a failover or a restore.
    /// Start again from a snapshot.
    #[error("position {position} is not in this database's feed")]
    #[non_exhaustive]
    PositionLost {
        /// The position.
        position: Position,
    },

    /// The input is malformed or past one of the [limits](crate::limits).
    #[error("invalid input: {problem}")]
    #[non_exhaustive]
    InvalidInput {
        /// What is wrong, and with which value.
        problem: String,
    },

    /// A [confined](crate::InventoryRepository::confined) handle was used on another tenant.
    #[error("this handle is confined to one tenant")]
    #[non_exhaustive]
    Forbidden {},

    /// The queue is full.
    #[error("{} was turned away: the queue is full", Call(key))]
    #[non_exhaustive]
    Overloaded {
        /// The request's key.
        key: Option<String>,
    },

    /// The deadline passed.
    #[error("{} timed out{}", Call(key), Because(cause))]
    #[non_exhaustive]
    TimedOut {
        /// The request's key.
        key: Option<String>,
        /// The last thing that went wrong, if anything did.
        #[source]
        #[cfg_attr(feature = "serde", serde(skip))]
        cause: Option<DatabaseError>,
    },

    /// The commit was sent and no answer came. Repeating the key settles it.
    #[error("{} may or may not have been committed{}", Call(key), Because(cause))]
    #[non_exhaustive]
    OutcomeUnknown {
        /// The key to repeat.
        key: Option<String>,
        /// The last thing that went wrong, if anything did.
        #[source]
        #[cfg_attr(feature = "serde", serde(skip))]
        cause: Option<DatabaseError>,
    },

    /// The caller's transaction must be rolled back and run again from its start.
    #[error("{} needs its transaction restarted: {cause}", Call(key))]
    #[non_exhaustive]
    RestartTransaction {
        /// The request's key.
        key: Option<String>,
        /// The deadlock, stale snapshot or lock that is in the way.
        #[source]
        #[cfg_attr(feature = "serde", serde(skip))]
        cause: DatabaseError,
    },

    /// Stockroom's tables are not in the database, or lack a migration.
    #[error(
        "Stockroom's tables are missing or out of date: call `migrate()`, or run its migrations with the diesel CLI: {cause}"
    )]
    #[non_exhaustive]
    SchemaMissing {
        /// What the database said.
        #[source]
        #[cfg_attr(feature = "serde", serde(skip))]
        cause: DatabaseError,
    },

    /// The connection's type does not fit the repository's database.
    #[error("the repository uses {expected}, but the call names {found}")]
    #[non_exhaustive]
    ConnectionMismatch {
        /// What the repository uses.
        expected: &'static str,
        /// What the caller gave or asked for.
        found: &'static str,
    },

    /// The database cannot be reached, or has refused a statement.
    #[error("{} failed: {cause}", Call(key))]
    #[non_exhaustive]
    Database {
        /// The request's key.
        key: Option<String>,
        /// What went wrong.
        #[source]
        #[cfg_attr(feature = "serde", serde(skip))]
        cause: DatabaseError,
    },
}

impl Error {
    /// Whether the same call may well succeed if it is made again, with the same key.
    ///
    /// An unknown outcome without a key is not retryable: the work might be done twice.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Overloaded { .. }
            | Self::TimedOut { .. }
            | Self::RestartTransaction { .. }
            | Self::NotSoldYet { .. } => true,
            Self::OutcomeUnknown { key, .. } => key.is_some(),
            _ => false,
        }
    }

    /// The current row that a [`Conflict`](Self::Conflict) carries. For a stocktake, `T` is
    /// [`Item`](crate::Item); for a [`Repository`](crate::Repository), its model; for a consumer,
    /// its [`Position`].
    pub fn current<T: Any>(&self) -> Option<&T> {
        match self {
            Self::Conflict { current, .. } => current.get(),
            _ => None,
        }
    }

    pub(crate) fn invalid(problem: impl Into<String>) -> Self {
        let problem = problem.into();
        Self::InvalidInput { problem }
    }

    pub(crate) fn no_thread(error: std::io::Error) -> Self {
        let cause = DatabaseError::new(format!("cannot start a thread: {error}"));
        Self::Database { key: None, cause }
    }

    pub(crate) fn conflict(subject: Subject, current: impl Any + Send + Sync) -> Self {
        let current = CurrentRow(Arc::new(current));
        Self::Conflict { subject, current }
    }
}

/// A line that asks for more than there is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Shortage {
    /// The item. It has no location if it could have come from any of several.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub item: ItemKey,
    /// The units asked for, with all lines for the item added up.
    pub wanted: i64,
    /// The units that could have been had, from all those locations together.
    pub available: i64,
}

/// What an error is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Subject {
    /// An item.
    Item(ItemKey),
    /// The hold with this key.
    Hold(String),
    /// The sale or hold with this key.
    Order(String),
    /// The feed's consumer with this name.
    Consumer(String),
    /// A row of one of your own tables.
    #[non_exhaustive]
    Row {
        /// The name of its model.
        model: &'static str,
        /// Its primary key, as `Debug` shows it.
        id: String,
    },
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Item(item) => write!(f, "item {item}"),
            Self::Hold(key) => write!(f, "hold {key:?}"),
            Self::Order(key) => write!(f, "order {key:?}"),
            Self::Consumer(name) => write!(f, "consumer {name:?}"),
            Self::Row { model, id } => write!(f, "{model} {id}"),
        }
    }
}

/// The row that won a [`Conflict`](Error::Conflict).
#[derive(Clone, Debug)]
pub struct CurrentRow(Arc<dyn Any + Send + Sync>);

impl CurrentRow {
    /// The row, if it is a `T`.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }
}

/// What the database or its driver reported. It never holds a password.
#[derive(Clone, Debug)]
pub struct DatabaseError(Arc<dyn std::error::Error + Send + Sync>);

impl fmt::Display for DatabaseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl std::error::Error for DatabaseError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0)
    }
}

impl DatabaseError {
    /// Diesel's own error, if a statement failed.
    pub fn as_diesel(&self) -> Option<&diesel::result::Error> {
        self.0.downcast_ref()
    }

    pub(crate) fn new(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(cause.into().into())
    }
}

struct Shortages<'a>(&'a [Shortage]);

impl fmt::Display for Shortages<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, short) in self.0.iter().enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            let (item, wanted, available) = (&short.item, short.wanted, short.available);
            write!(f, "{separator}{item} (wanted {wanted}, available {available})")?;
        }
        Ok(())
    }
}

struct Call<'a>(&'a Option<String>);

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(key) => write!(f, "request {key:?}"),
            None => f.write_str("the call"),
        }
    }
}

struct Because<'a>(&'a Option<DatabaseError>);

impl fmt::Display for Because<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}
