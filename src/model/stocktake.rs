use std::fmt;
use std::str::FromStr;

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
    pub(crate) read: Revision,
    pub(crate) keeps_movements: bool,
}

impl Count {
    /// Sets the stock to `units`, unless the item has changed since `read`.
    pub fn exact(item: impl Into<ItemKey>, units: i64, read: Revision) -> Self {
        Self { item: item.into(), units, read, keeps_movements: false }
    }

    /// Says that there were `units` at the time of `read`, and keeps the movements made since.
    ///
    /// It is stale only if the item has been counted or re-created since `read`.
    pub fn as_of(item: impl Into<ItemKey>, units: i64, read: Revision) -> Self {
        Self { keeps_movements: true, ..Self::exact(item, units, read) }
    }
}

/// The outcome for each item of a stocktake. Both lists are in the order of the items' keys.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "some counts may have been refused"]
pub struct StocktakeReport {
    /// The idempotency key: the caller's, or a generated one.
    pub key: String,
    /// Whether an earlier call with this key recorded the counts.
    pub replayed: bool,
    /// The counts that were recorded.
    pub counted: Vec<Line>,
    /// The others, each with an [`Error::Conflict`], [`NotFound`](Error::NotFound),
    /// [`Backordered`](Error::Backordered) or [`InvalidInput`](Error::InvalidInput).
    pub refused: Vec<(ItemKey, Error)>,
}
