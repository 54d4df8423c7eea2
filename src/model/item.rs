use std::fmt;

use smol_str::SmolStr;

use crate::limits::check_name;
use crate::{Location, Result, Revision};

/// Names an item within a tenant: a SKU, and optionally a location.
///
/// A plain `&str` or `String` converts into the SKU at the default location. Names compare byte
/// for byte.
///
/// ```
/// use stockroom::ItemKey;
///
/// let key = ItemKey::at("ticket", "berlin");
/// assert_eq!((key.sku(), key.location()), ("ticket", Some("berlin")));
/// assert_ne!(key, ItemKey::from("ticket"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ItemKey {
    sku: SmolStr,
    location: Option<SmolStr>,
}

impl ItemKey {
    /// The item `sku` at `location`, which is a string, or `None` for the default location.
    pub fn at(sku: impl AsRef<str>, location: impl Into<Location>) -> Self {
        Self { sku: SmolStr::new(sku), location: location.into().0 }
    }

    /// The stock-keeping unit.
    pub fn sku(&self) -> &str {
        &self.sku
    }

    /// The location, or `None` for the default one.
    pub fn location(&self) -> Option<&str> {
        self.location.as_deref()
    }

    /// The name of the [limit](crate::Request::limit), if this is the key of one. Only an audit
    /// and an error can give such a key. Its SKU is empty.
    pub fn limit(&self) -> Option<&str> {
        self.location().filter(|_| self.sku.is_empty())
    }

    pub(crate) fn of_limit(name: &str) -> Result<Self> {
        check_name("limit's name", name).map(|()| Self::at("", name))
    }

    pub(crate) fn is_limit(&self) -> bool {
        self.sku.is_empty()
    }

    /// The same SKU at the default location, where a kit of that name would have its row.
    pub(crate) fn unlocated(&self) -> Self {
        Self { sku: self.sku.clone(), location: None }
    }

    /// Itself if it has a location, and otherwise the same SKU at `location`.
    pub(crate) fn or_at(&self, location: Option<&str>) -> Self {
        let location = self.location.clone().or_else(|| location.map(SmolStr::new));
        Self { sku: self.sku.clone(), location }
    }

    /// For a key that an audit may have given.
    pub(crate) fn check_row(&self) -> Result<()> {
        self.limit().map_or_else(|| self.check(), |name| Self::of_limit(name).map(drop))
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_name("SKU", &self.sku)?;
        self.location().map_or(Ok(()), |location| check_name("location", location))
    }
}

impl<S: AsRef<str> + ?Sized> From<&S> for ItemKey {
    fn from(sku: &S) -> Self {
        Self::at(sku, None)
    }
}

impl From<String> for ItemKey {
    fn from(sku: String) -> Self {
        Self::at(sku, None)
    }
}

impl From<&ItemKey> for ItemKey {
    fn from(key: &ItemKey) -> Self {
        key.clone()
    }
}

/// Quotes and escapes the names, so that they are safe in a log line.
impl fmt::Display for ItemKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.location() {
            Some(name) if self.is_limit() => write!(f, "of limit {name:?}"),
            Some(location) => write!(f, "{:?} at {location:?}", self.sku()),
            None => write!(f, "{:?}", self.sku()),
        }
    }
}

/// An item as it was at one moment. Holds that had lapsed by then are not counted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Item {
    /// Its SKU and location.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub key: ItemKey,
    /// Units on hand, held ones included. Negative while backordered.
    pub stock: i64,
    /// Units in live holds: `in_carts` and `allocated` together.
    pub reserved: i64,
    /// Units in open holds, which may lapse.
    pub in_carts: i64,
    /// Units that are paid for and not yet shipped.
    pub allocated: i64,
    /// Units that new sales and holds cannot have.
    pub safety_stock: i64,
    /// What the next buyer can get: `stock - reserved - safety_stock + backorder_limit`, and at
    /// least zero.
    pub available: i64,
    /// How many units may be promised beyond the stock.
    pub backorder_limit: i64,
    /// Promised units that are not covered. Nothing is sold while this is above zero.
    pub shortfall: i64,
    /// Rises by one with each change, and never goes back.
    pub version: i64,
    /// Identifies this read, for a [stocktake](crate::InventoryRepository::stocktake).
    pub revision: Revision,
}
