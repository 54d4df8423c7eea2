use std::fmt;
use std::str::FromStr;

use smol_str::SmolStr;

use crate::{Entry, Error};

/// One ledger entry, as the [feed](crate::Feed) delivers it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Event {
    /// Its place in the feed.
    pub position: Position,
    /// Its tenant, or `None` for the default one.
    pub tenant: Option<String>,
    /// What happened. For a [purge](crate::EntryKind::Purge), only the kind and the time are set.
    pub entry: Entry,
    /// The units of the item that could be bought before it.
    pub available_before: i64,
    /// The units that could be bought after it.
    pub available_after: i64,
}

/// Events in the order of their positions. There are none if the reader has caught up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct EventBatch {
    /// The events. It never ends in the middle of a request.
    pub events: Vec<Event>,
    /// The position to go on from.
    pub end: Position,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) start: Position,
    /// The tenant and the name of the consumer that read it.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) consumer: Option<(SmolStr, SmolStr)>,
}

/// A place in the feed. Later events have greater positions.
///
/// Store or send it as text, such as the id of a server-sent event:
///
/// ```
/// let position: stockroom::Position = "17-9f3a01c2".parse()?;
/// assert_eq!((position.number(), position.to_string().as_str()), (17, "17-9f3a01c2"));
/// # Ok::<(), stockroom::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub(crate) number: i64,
    /// Tells it from the same number, given out again after a failover.
    pub(crate) tag: i64,
}

impl Position {
    /// The place before the very first event.
    pub const START: Self = Self { number: 0, tag: 0 };

    /// How many events there have been up to here, over all tenants.
    pub fn number(self) -> i64 {
        self.number
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:08x}", self.number, self.tag)
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let position = text.split_once('-').and_then(|(number, tag)| {
            let tag = u32::from_str_radix(tag, 16).ok()?.into();
            Some(Self { number: number.parse().ok()?, tag })
        });
        position.ok_or_else(|| {
            let start: String = text.chars().take(40).collect();
            Error::invalid(format!("{start:?} is not a position of the feed"))
        })
    }
}

/// A named reader of the feed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Consumer {
    /// The tenant that it reads, or `None` if it reads all.
    pub tenant: Option<String>,
    /// Its name.
    pub name: String,
    /// The last position that it has acknowledged.
    pub position: Position,
    /// How many events it has yet to acknowledge.
    pub lag: i64,
}
