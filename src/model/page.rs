use crate::limits::check_page_size;
use crate::{ItemKey, Location, Result};

/// One step of a walk over items or entries.
#[derive(Clone, Debug, PartialEq, Eq)]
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
#[must_use]
pub struct Listing {
    pub(crate) size: usize,
    pub(crate) after: Option<ItemKey>,
    pub(crate) location: Option<Location>,
}

impl Listing {
    /// Up to `size` items from the start, at all locations.
    pub fn first(size: usize) -> Self {
        Self { size, after: None, location: None }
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

    pub(crate) fn check(&self) -> Result<()> {
        check_page_size(self.size)?;
        self.location.as_ref().map_or(Ok(()), Location::check)?;
        self.after.as_ref().map_or(Ok(()), ItemKey::check_row)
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

/// Selects a page of an item's ledger.
///
/// ```
/// use stockroom::History;
///
/// let latest = History::newest(20);
/// let before_version_100 = History::newest(20).past(100);
/// let after_version_100 = History::oldest(20).past(100);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    /// Starts just past `version`, in the direction of travel.
    pub fn past(mut self, version: i64) -> Self {
        self.past = version;
        self
    }
}
