use std::time::Duration;

use chrono::{DateTime, Utc};
use smol_str::SmolStr;

use crate::limits::{MAX_NAME_BYTES, check_page_size, check_text};
use crate::{Error, HoldState, ItemKey, Location, Result};

/// One step of a walk over items or entries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Page<T, Next = Listing> {
    /// What this step found.
    pub items: Vec<T>,
    /// The argument for the next step, or `None` at the end.
    pub next: Option<Next>,
}

/// Selects a page of a tenant's items, in the order of their keys.
///
/// ```
/// use stockroom::Listing;
///
/// let listing = Listing::first(50).at("berlin").after("ticket");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[must_use]
pub struct Listing {
    pub(crate) size: usize,
    pub(crate) after: Option<ItemKey>,
    pub(crate) location: Option<Location>,
    /// The SKUs to keep to: one, or all with a prefix.
    pub(crate) sku: SmolStr,
    pub(crate) is_prefix: bool,
    pub(crate) below: Option<i64>,
}

impl Listing {
    /// Up to `size` items from the start, at all locations.
    pub fn first(size: usize) -> Self {
        Self {
            size,
            after: None,
            location: None,
            sku: SmolStr::default(),
            is_prefix: true,
            below: None,
        }
    }

    /// Starts after `item`, which need not exist.
    pub fn after(mut self, item: impl Into<ItemKey>) -> Self {
        self.after = Some(item.into());
        self
    }

    /// Keeps to `location`, which is a string, or `None` for the default location.
    pub fn at(mut self, location: impl Into<Location>) -> Self {
        self.location = Some(location.into());
        self
    }

    /// Keeps to the SKUs that start with `prefix`.
    pub fn prefix(self, prefix: impl AsRef<str>) -> Self {
        Self { sku: SmolStr::new(prefix), is_prefix: true, ..self }
    }

    /// Keeps to one SKU.
    pub fn sku(self, sku: impl AsRef<str>) -> Self {
        Self { sku: SmolStr::new(sku), is_prefix: false, ..self }
    }

    /// Has [`list`](crate::InventoryRepository::list) leave out the items with `units` or more
    /// available. It still reads them, so a page may be short or empty and have a next one.
    pub fn below(self, units: i64) -> Self {
        Self { below: Some(units), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_page_size(self.size)?;
        check_text("SKU", &self.sku, MAX_NAME_BYTES)?;
        self.location.as_ref().map_or(Ok(()), Location::check)?;
        self.after.as_ref().map_or(Ok(()), ItemKey::check_row)
    }

    pub(crate) fn check_without_level(&self) -> Result<()> {
        match self.below {
            Some(_) => Err(Error::invalid("`below` applies only to a list of items")),
            None => self.check(),
        }
    }

    /// Makes a page of `rows`, which hold one row more than the page if another page follows.
    pub(crate) fn page<T>(&self, mut rows: Vec<T>, key: impl Fn(&T) -> &ItemKey) -> Page<T> {
        let more = rows.len() > self.size;
        rows.truncate(self.size);
        let last = rows.last().filter(|_| more);
        let next = last.map(|row| self.clone().after(key(row)));
        Page { items: rows, next }
    }
}

/// Selects a page of an item's ledger, or of an order's.
///
/// ```
/// use stockroom::History;
///
/// let latest = History::newest(20);
/// let before_version_100 = History::newest(20).past(100);
/// let after_version_100 = History::oldest(20).past(100);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[must_use]
pub struct History {
    pub(crate) size: usize,
    pub(crate) newest_first: bool,
    pub(crate) past: i64,
}

impl History {
    /// Up to `size` entries, going forward from the first.
    pub fn oldest(size: usize) -> Self {
        Self { size, newest_first: false, past: i64::MIN }
    }

    /// Up to `size` entries, going back from the latest.
    pub fn newest(size: usize) -> Self {
        Self { size, newest_first: true, past: i64::MAX }
    }

    /// Starts just past `version`, in the direction of travel. In an order's history, the entries
    /// are numbered from one instead.
    pub fn past(mut self, version: i64) -> Self {
        self.past = version;
        self
    }

    /// Makes a page of numbered `rows`, which hold more than the page if another page follows.
    pub(crate) fn page<T>(self, rows: Vec<(i64, T)>) -> Page<T, Self> {
        let next = (rows.len() > self.size).then(|| self.past(rows[self.size - 1].0));
        Page { items: rows.into_iter().take(self.size).map(|(_, row)| row).collect(), next }
    }
}

/// Selects a page of the items of holds: by item, then by state, and then by expiry.
///
/// ```
/// use std::time::Duration;
/// use stockroom::{HoldListing, HoldState, Listing};
///
/// let who_has_mugs = HoldListing::of(Listing::first(50).sku("mug"));
/// let overdue = HoldListing::of(Listing::first(50).at("berlin"))
///     .in_state(HoldState::Allocated)
///     .older_than(Duration::from_secs(3 * 86_400));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[must_use]
pub struct HoldListing {
    pub(crate) items: Listing,
    pub(crate) state: Option<HoldState>,
    pub(crate) age: Duration,
    /// How far the first item after `items.after` has been listed.
    pub(crate) within: Option<HoldCursor>,
}

/// A place in the index of an item's holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct HoldCursor {
    pub item_id: i64,
    /// Which of the state's ranges.
    pub range: usize,
    pub expires_at: DateTime<Utc>,
    pub held: i64,
    pub hold: String,
}

impl HoldListing {
    /// The open and the allocated holds of the items that `listing` selects, in pages of its size.
    pub fn of(listing: Listing) -> Self {
        Self { items: listing, state: None, age: Duration::ZERO, within: None }
    }

    /// Lists the holds in `state` instead.
    pub fn in_state(self, state: HoldState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Keeps to the holds that were made at least `age` ago.
    pub fn older_than(self, age: Duration) -> Self {
        Self { age, ..self }
    }
}

/// Selects a page of the entries of all items in a span of time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[must_use]
pub struct Span {
    pub(crate) times: std::ops::Range<DateTime<Utc>>,
    pub(crate) size: usize,
    pub(crate) within: Option<SpanCursor>,
}

/// A row of the feed, and how many of its entries are yet to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct SpanCursor {
    pub at: DateTime<Utc>,
    pub last_position: i64,
    pub left: i64,
}

impl Span {
    /// Up to `size` entries from the start of `times`.
    pub fn new(times: std::ops::Range<DateTime<Utc>>, size: usize) -> Self {
        Self { times, size, within: None }
    }
}
