//! Why a read or a configuration failed.

use std::sync::Arc;
use std::time::Duration;

/// Why a read has no answer. Errors are shared by the readers of one load, and never cached.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error<E> {
    /// The loader's own error, from its last attempt.
    #[error("{0}")]
    Source(Arc<E>),
    /// The loader panicked. The panic hook has the message.
    #[error("the cache's loader panicked")]
    Panicked,
    /// The last attempt outlasted its timeout, or the read outlasted its budget.
    #[error("the cache's source did not answer in time")]
    TimedOut,
    /// The source has been failing, for this key or for all, so it was not asked.
    #[error("the cache's source is failing and its circuit breaker is open")]
    CircuitOpen,
    /// The queue of loads is full, or there is no thread for the load. A loader also gets this
    /// for a key whose load is waiting for that loader, and the cause is logged.
    #[error("the cache has no room for another load")]
    Overloaded,
}

// A derive would ask for `E: Clone`.
impl<E> Clone for Error<E> {
    fn clone(&self) -> Self {
        match self {
            Self::Source(error) => Self::Source(Arc::clone(error)),
            Self::Panicked => Self::Panicked,
            Self::TimedOut => Self::TimedOut,
            Self::CircuitOpen => Self::CircuitOpen,
            Self::Overloaded => Self::Overloaded,
        }
    }
}

/// A setting that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// A setting is outside its range.
    #[error("cache setting `{setting}` must be {expected}")]
    #[non_exhaustive]
    OutOfRange {
        /// The name of the setting.
        setting: &'static str,
        /// The values that it accepts.
        expected: &'static str,
    },
    /// The last attempt could never run to its timeout.
    #[error("the attempts and their pauses can take {needed:?}, but the read budget is {budget:?}")]
    #[non_exhaustive]
    AttemptsExceedBudget {
        /// The longest that all attempts and the pauses between them can take.
        needed: Duration,
        /// The configured budget.
        budget: Duration,
    },
}

impl ConfigError {
    pub(super) fn unless(
        holds: bool,
        setting: &'static str,
        expected: &'static str,
    ) -> Result<(), Self> {
        holds.then_some(()).ok_or(Self::OutOfRange { setting, expected })
    }
}
