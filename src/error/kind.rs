//! An error without its details.

use std::fmt;

use super::Error;

macro_rules! kinds {
    ($($variant:ident $name:literal $status:literal,)+) => {
        /// Which variant an [`Error`] is, for comparing, counting and mapping it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
        #[non_exhaustive]
        pub enum ErrorKind {$(
            #[doc = concat!("[`Error::", stringify!($variant), "`], with HTTP status ", $status, ".")]
            $variant,
        )+}

        impl ErrorKind {
            /// Its name in snake case, as in JSON.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            /// The HTTP status that suits it.
            pub fn http_status(self) -> u16 {
                match self {
                    $(Self::$variant => $status,)+
                }
            }
        }

        impl Error {
            /// Which variant it is.
            pub fn kind(&self) -> ErrorKind {
                match self {
                    $(Self::$variant { .. } => ErrorKind::$variant,)+
                }
            }
        }
    };
}

kinds! {
    InsufficientStock "insufficient_stock" 409,
    LimitReached "limit_reached" 409,
    NotFound "not_found" 404,
    AlreadyExists "already_exists" 409,
    Conflict "conflict" 412,
    VersionOverflow "version_overflow" 500,
    KeyReused "key_reused" 422,
    HoldClosed "hold_closed" 410,
    HoldDiffers "hold_differs" 409,
    HistoryPruned "history_pruned" 410,
    ExceedsOrder "exceeds_order" 409,
    NotSoldYet "not_sold_yet" 409,
    Backordered "backordered" 409,
    ItemHeld "item_held" 409,
    PositionPruned "position_pruned" 410,
    PositionLost "position_lost" 410,
    InvalidInput "invalid_input" 400,
    Overloaded "overloaded" 503,
    TimedOut "timed_out" 503,
    OutcomeUnknown "outcome_unknown" 504,
    RestartTransaction "restart_transaction" 503,
    SchemaMissing "schema_missing" 500,
    ConnectionMismatch "connection_mismatch" 500,
    Database "database" 500,
    Forbidden "forbidden" 403,
}

impl Error {
    /// The HTTP status that suits its [kind](ErrorKind).
    pub fn http_status(&self) -> u16 {
        self.kind().http_status()
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
