//! Requests that choose their items inside the commit.

use std::sync::Arc;
use std::time::Duration;

use super::{InventoryRepository, Request, input};
use crate::limits::{self, MAX_LOCATIONS};
use crate::rules::{Candidates, Sourcing, Verb};
use crate::{Error, IntoLine, ItemKey, Location, Result, Split};

/// What [`take_first`](InventoryRepository::take_first) and
/// [`reserve_first`](InventoryRepository::reserve_first) choose from.
///
/// Any iterator of orders converts into one. A long list that many buyers share is best made into
/// a `Choice` once, as it is then checked and fingerprinted once. Clones are cheap. A list that is
/// malformed makes each request with it an [`Error::InvalidInput`].
///
/// ```
/// use stockroom::Choice;
///
/// let pairs = Choice::first((1..50).map(|seat| [(format!("A{seat}"), 1), (format!("A{}", seat + 1), 1)]));
/// let any_two = Choice::any(2, (1..=50).map(|seat| format!("A{seat}")));
/// ```
#[derive(Clone, Debug)]
pub struct Choice(Result<Arc<Candidates>>);

impl Choice {
    /// The first of `orders` that can be filled.
    pub fn first(
        orders: impl IntoIterator<Item = impl IntoIterator<Item = impl IntoLine>>,
    ) -> Self {
        Self(candidates(orders.into_iter().map(input::order), None))
    }

    /// `count` units in all, as many as it has from each of `items` in turn. Backorders come last.
    pub fn any(count: i64, items: impl IntoIterator<Item = impl Into<ItemKey>>) -> Self {
        Self(match count {
            1.. => candidates(items.into_iter().map(|item| input::order([(item, 1)])), Some(count)),
            _ => Err(Error::invalid(format!("the count is {count}, and must be at least 1"))),
        })
    }
}

fn candidates(
    orders: impl Iterator<Item = Result<Vec<(ItemKey, i64)>>>,
    count: Option<i64>,
) -> Result<Arc<Candidates>> {
    let (mut lines, mut ends) = (Vec::new(), Vec::new());
    for order in orders {
        lines.extend(order?);
        ends.push(lines.len());
        limits::check_candidates(lines.len())?;
    }
    if ends.is_empty() {
        return Err(Error::invalid("there is nothing to choose from"));
    }
    Ok(Arc::new(Candidates::new(lines, ends, count)))
}

impl<I: IntoIterator<Item: IntoIterator<Item: IntoLine>>> From<I> for Choice {
    fn from(orders: I) -> Self {
        Self::first(orders)
    }
}

impl From<&Choice> for Choice {
    fn from(choice: &Choice) -> Self {
        choice.clone()
    }
}

/// A choice is made inside the commit, so buyers who want the same seats never race. The receipt
/// shows what was chosen, and a repeat of its key gets the same.
///
/// A candidate that does not exist has no units, and one that somebody has locked is passed over
/// if another will do. If none fits, the [`Error::InsufficientStock`] is about the first.
impl InventoryRepository {
    /// Sells the first of `alternatives` that can be filled.
    /// Refused with [`Error::InsufficientStock`].
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// inventory.create_many([("milk-may", 2), ("milk-june", 50)]).run()?;
    /// let receipt = inventory.take_first([[("milk-may", 6)], [("milk-june", 6)]]).run()?;
    /// assert_eq!(receipt.lines[0].item.sku(), "milk-june");
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn take_first(&self, alternatives: impl Into<Choice>) -> Request {
        self.request(Verb::Take, Ok(Vec::new())).choosing(alternatives.into())
    }

    /// Holds the first of `alternatives` that can be filled, for `duration`.
    /// Refused with [`Error::InsufficientStock`].
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create_many([("A1", 0), ("A2", 1), ("A3", 1)]).run()?;
    /// let pairs = [[("A1", 1), ("A2", 1)], [("A2", 1), ("A3", 1)]];
    /// let receipt = inventory.reserve_first(pairs, std::time::Duration::from_secs(600)).run()?;
    /// assert!(receipt.line("A3").is_some());
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn reserve_first(&self, alternatives: impl Into<Choice>, duration: Duration) -> Request {
        let draft = input::duration(duration).map(|time| (Verb::Reserve(time), Vec::new()));
        Request::new(self, draft, |answer| answer.receipt).choosing(alternatives.into())
    }

    /// Sells [any](Choice::any) `count` units of `items`.
    /// Refused with [`Error::InsufficientStock`].
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create_many([("A1", 0), ("A2", 1), ("A3", 1)]).run()?;
    /// let receipt = inventory.take_any(1, ["A1", "A2", "A3"]).run()?;
    /// assert_eq!(receipt.lines[0].item.sku(), "A2");
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn take_any(
        &self,
        count: i64,
        items: impl IntoIterator<Item = impl Into<ItemKey>>,
    ) -> Request {
        self.take_first(Choice::any(count, items))
    }

    /// Holds [any](Choice::any) `count` units of `items`, for `duration`.
    /// Refused with [`Error::InsufficientStock`].
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create_many([("A1", 0), ("A2", 1), ("A3", 1)]).run()?;
    /// let ten_minutes = std::time::Duration::from_secs(600);
    /// assert_eq!(inventory.reserve_any(2, ["A1", "A2", "A3"], ten_minutes).run()?.lines.len(), 2);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn reserve_any(
        &self,
        count: i64,
        items: impl IntoIterator<Item = impl Into<ItemKey>>,
        duration: Duration,
    ) -> Request {
        self.reserve_first(Choice::any(count, items), duration)
    }
}

impl<T> Request<T> {
    /// Has a sale or a new hold take each line that names no location from `locations`, best first.
    ///
    /// The first that has the whole order on hand gets it. Otherwise each line is filled from them
    /// in turn, with backorders only after the units on hand at all of them. The order's partial
    /// confirms, returns and resizes can then name SKUs without a location too.
    ///
    /// ```
    /// use stockroom::ItemKey;
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// inventory.create_many([(ItemKey::at("mug", "berlin"), 4), (ItemKey::at("mug", "paris"), 8)]).run()?;
    /// let receipt = inventory.take([("mug", 10)]).sourced_from(["berlin", "paris"]).run()?;
    /// assert_eq!((receipt.lines[0].change, receipt.lines[1].change), (-4, -6));
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn sourced_from(self, locations: impl IntoIterator<Item = impl Into<Location>>) -> Self {
        self.with_option("sourced_from", |verb, lines, options| {
            let all = limits::collect(locations.into_iter().map(Into::into), MAX_LOCATIONS)?;
            let mut locations: Vec<Location> = Vec::with_capacity(all.len());
            for location in all {
                location.check()?;
                if !locations.contains(&location) {
                    locations.push(location);
                }
            }
            if locations.is_empty() {
                return Err(Error::invalid("the order is sourced from no location"));
            }
            let candidates = options.candidates.as_ref();
            limits::check_candidates(
                candidates.map_or(lines, |it| &it.lines).len() * locations.len(),
            )?;
            let applies = verb.makes_order() && candidates.is_none_or(|it| it.count.is_none());
            let split = options.terms.sourcing.as_ref().map(|it| it.split).unwrap_or_default();
            options.terms.sourcing = Some(Arc::new(Sourcing { locations, split }));
            Ok(applies)
        })
    }

    /// Restricts how a [sourced](Self::sourced_from) order is split over its locations.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # use stockroom::{ItemKey, Split};
    /// inventory.create_many([(ItemKey::at("mug", "berlin"), 4), (ItemKey::at("mug", "paris"), 5)]).run()?;
    /// let order = || inventory.take([("mug", 6)]).sourced_from(["berlin", "paris"]);
    /// assert!(order().split(Split::Never).run().is_err());
    /// assert_eq!(order().run()?.lines.len(), 2);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn split(self, split: Split) -> Self {
        self.with_option("split", |_, _, options| {
            let locations = options.terms.sourcing.take().map(|it| it.locations.clone());
            options.terms.sourcing =
                Some(Arc::new(Sourcing { locations: locations.unwrap_or_default(), split }));
            Ok(true)
        })
    }

    fn choosing(self, choice: Choice) -> Self {
        self.with_option("a choice", |_, _, options| {
            options.candidates = Some(choice.0?);
            Ok(true)
        })
    }
}
