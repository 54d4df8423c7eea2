use std::sync::Arc;

use crate::{Item, Location};

/// What can be bought of a SKU or a kit, by location.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Availability {
    /// The SKU, or the kit's name.
    pub sku: String,
    /// A SKU is its own only part.
    pub(crate) parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    pub units: i64,
    /// Whether the recipe names its location.
    pub is_fixed: bool,
    pub items: Arc<[Item]>,
}

impl Availability {
    /// How many an order could get from all locations together.
    pub fn total(&self) -> i64 {
        self.among(|_| true)
    }

    /// How many an order could get that is [sourced](crate::Request::sourced_from) from
    /// `locations`.
    pub fn at(&self, locations: impl IntoIterator<Item = impl Into<Location>>) -> i64 {
        let locations: Vec<Location> = locations.into_iter().map(Into::into).collect();
        self.among(|item| locations.iter().any(|it| it.name() == item.key.location()))
    }

    /// The SKU's item at each location, or those of the kit's parts, in the order of their keys.
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.parts.iter().flat_map(|part| &*part.items)
    }

    fn among(&self, is_included: impl Fn(&Item) -> bool) -> i64 {
        let covered = |part: &Part| {
            let items = part.items.iter().filter(|item| part.is_fixed || is_included(item));
            items.map(|item| item.available).fold(0, i64::saturating_add) / part.units
        };
        self.parts.iter().map(covered).min().unwrap_or(0)
    }
}
