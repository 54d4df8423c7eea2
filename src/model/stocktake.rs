use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Utc};

use crate::{Error, ItemKey, Line};

/// Identifies one read of an item, so that a stocktake can tell whether it is stale.
///
/// It prints as an opaque ASCII token that is safe in a form field, a URL or an `ETag`.
///
/// ```
/// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
/// # inventory.migrate()?;
/// # inventory.create("ticket", 12).run()?;
/// let token = inventory.item("ticket")?.unwrap().revision.to_string();
/// // ...the form comes back...
/// inventory.stocktake("ticket", 11, token.parse()?).run()?;
/// # Ok::<(), stockroom::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Revision {
    pub(crate) id: i64,
    pub(crate) version: i64,
    /// Plain SQL may change the stock without raising the version.
    pub(crate) stock: i64,
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.id, self.version, self.stock)
    }
}

impl FromStr for Revision {
    type Err = Error;

    fn from_str(token: &str) -> Result<Self, Error> {
        let mut numbers = token.splitn(3, '.').map(str::parse);
        match (numbers.next(), numbers.next(), numbers.next()) {
            (Some(Ok(id)), Some(Ok(version)), Some(Ok(stock))) => Ok(Self { id, version, stock }),
            _ => Err(Error::invalid("the revision does not come from an item")),
        }
    }
}

/// One item's count in [`stocktake_many`](crate::InventoryRepository::stocktake_many).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Count {
    pub(crate) item: ItemKey,
    pub(crate) units: i64,
    pub(crate) basis: Basis,
    pub(crate) creates: bool,
}

/// What a count was taken against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    Exact(Revision),
    AsOf(Revision),
    /// In microseconds since 1970, which is as fine as the ledger's times.
    Time(i64),
}

impl Count {
    /// Sets the stock to `units`, unless the item has changed since `read`.
    pub fn exact(item: impl Into<ItemKey>, units: i64, read: Revision) -> Self {
        Self { item: item.into(), units, basis: Basis::Exact(read), creates: false }
    }

    /// Says that there were `units` at the time of `read`, and keeps the movements made since.
    ///
    /// It is stale only if the item has been counted or re-created since `read`.
    pub fn as_of(item: impl Into<ItemKey>, units: i64, read: Revision) -> Self {
        Self { item: item.into(), units, basis: Basis::AsOf(read), creates: false }
    }

    /// Says that there were `units` at `time`, and keeps the movements recorded since, by the
    /// database's [clock](crate::Reads::now). Applying it again changes nothing.
    ///
    /// It is refused with [`Error::Conflict`] if a later count has changed, created or deleted the
    /// item, and with [`Error::HistoryPruned`] if pruning has reached past `time`.
    pub fn at_time(item: impl Into<ItemKey>, units: i64, time: DateTime<Utc>) -> Self {
        Self {
            item: item.into(),
            units,
            basis: Basis::Time(time.timestamp_micros()),
            creates: false,
        }
    }

    /// Has a count [at a time](Self::at_time) create its item if that is missing.
    #[must_use]
    pub fn or_create(self) -> Self {
        Self { creates: true, ..self }
    }
}

/// The outcome for each item of a stocktake. The lists are in the order of the items' keys.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
#[must_use = "some counts may have been refused"]
pub struct StocktakeReport {
    /// The idempotency key: the caller's, or a generated one.
    pub key: String,
    /// Whether an earlier call with this key recorded the counts.
    pub replayed: bool,
    /// The counts that were accepted. One that agrees has a change of zero, and is not written.
    pub counted: Vec<Line>,
    /// Those of the counted items that were created.
    pub created: Vec<ItemKey>,
    /// The others, each with an [`Error::Conflict`], [`NotFound`](Error::NotFound),
    /// [`Backordered`](Error::Backordered), [`HistoryPruned`](Error::HistoryPruned),
    /// [`InvalidInput`](Error::InvalidInput), or [`AlreadyExists`](Error::AlreadyExists) for a kit's
    /// name.
    #[cfg_attr(feature = "serde", serde(serialize_with = "crate::serialize::refusals"))]
    pub refused: Vec<(ItemKey, Error)>,
}
