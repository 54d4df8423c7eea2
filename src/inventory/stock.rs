//! The verbs that change an item's own counters.

use std::borrow::Borrow;

use super::{InventoryRepository, Request, input};
use crate::limits::{self, MAX_ITEMS};
use crate::model::Basis;
use crate::rules::{Answer, Lines, Verb};
use crate::{Count, Error, IntoLine, ItemKey, Location, Result, Revision, StocktakeReport};

/// Each verb is refused with [`Error::InvalidInput`] first, then [`Error::KeyReused`], then
/// [`Error::NotFound`], and only then for the reasons that it names.
impl InventoryRepository {
    /// Creates an item with `stock` units, or brings back a deleted one with its history.
    /// Refused with [`Error::AlreadyExists`], also if the SKU is a kit's name.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// inventory.create("mug", 10).run()?;
    /// inventory.create(stockroom::ItemKey::at("mug", "berlin"), 40).run()?;
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn create(&self, item: impl Into<ItemKey>, stock: i64) -> Request {
        self.create_many([(item, stock)])
    }

    /// Creates all of `items`, or is refused with [`Error::AlreadyExists`] and creates none.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// let seats = (1..=5000).map(|seat| (format!("seat-{seat}"), 1));
    /// assert_eq!(inventory.create_many(seats).run()?.lines.len(), 5000);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn create_many(&self, items: impl IntoIterator<Item = impl IntoLine>) -> Request {
        self.request(Verb::Create, input::levels(items, "stock"))
    }

    /// Deletes a kit, or an item with a write-off of its stock. Its history and its keys stay.
    /// Refused with [`Error::ItemHeld`] while it has live holds.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// inventory.delete("mug").reason("discontinued").run()?;
    /// assert!(inventory.item("mug")?.is_none());
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn delete(&self, item: impl Into<ItemKey>) -> Request {
        self.request(Verb::Delete, input::items([item]))
    }

    /// Sells every line of an order, or none. Lines for the same item are added up, and held units
    /// are not for sale. Refused with [`Error::InsufficientStock`].
    ///
    /// ```
    /// use stockroom::Error;
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// inventory.create_many([("ticket", 100), ("parking", 1)]).run()?;
    /// match inventory.take([("ticket", 2), ("parking", 2)]).run() {
    ///     Err(Error::InsufficientStock { shortages, .. }) => assert_eq!(shortages[0].available, 1),
    ///     other => panic!("{other:?}"),
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn take(&self, lines: impl IntoIterator<Item = impl IntoLine>) -> Request {
        self.request(Verb::Take, input::order(lines))
    }

    /// Adds the units of a delivery. It creates no item, so an unknown one is [`Error::NotFound`].
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// let receipt = inventory.restock([("mug", 24)]).key("delivery-3").run()?;
    /// assert_eq!(receipt.lines[0].stock, 34);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn restock(&self, lines: impl IntoIterator<Item = impl IntoLine>) -> Request {
        self.request(Verb::Restock, input::order(lines))
    }

    /// Changes the stock by a signed amount, whatever it is now.
    ///
    /// A write-off may take held units, and the receipt then shows the shortfall. One of more than
    /// the stock and the backorder limit together is refused with [`Error::InsufficientStock`].
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// let receipt = inventory.adjust("mug", -1).reason("broken").actor("ann").run()?;
    /// assert_eq!(receipt.lines[0].stock, 9);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn adjust(&self, item: impl Into<ItemKey>, change: i64) -> Request {
        self.request(Verb::Adjust, input::change(item.into(), change))
    }

    /// Lets `limit` units be sold beyond the stock. A limit below what is backordered already is
    /// recorded, and the receipt shows the shortfall. A negative one is [`Error::InvalidInput`].
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// inventory.set_backorder_limit("mug", 5).run()?;
    /// assert_eq!(inventory.take([("mug", 12)]).run()?.lines[0].stock, -2);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn set_backorder_limit(&self, item: impl Into<ItemKey>, limit: i64) -> Request {
        self.request(Verb::Backorder, input::levels([(item, limit)], "backorder limit"))
    }

    /// Keeps `units` from new sales and holds, and out of what is shown as available. It moves
    /// nothing, may be more than the stock, and stops no confirm of a live hold and no transfer.
    /// A negative number is [`Error::InvalidInput`].
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// assert_eq!(inventory.set_safety_stock("mug", 2).run()?.lines[0].available, 8);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn set_safety_stock(&self, item: impl Into<ItemKey>, units: i64) -> Request {
        self.request(Verb::SafetyStock, input::levels([(item, units)], "safety stock"))
    }

    /// Moves units of each SKU between two locations, where `None` is the default one. The item
    /// must exist at both. Only units on hand that are not held can move, or else it is refused
    /// with [`Error::InsufficientStock`].
    ///
    /// ```
    /// use stockroom::ItemKey;
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// let (depot, shop) = (ItemKey::at("mug", "depot"), ItemKey::at("mug", "shop"));
    /// inventory.create_many([(&depot, 50), (&shop, 0)]).run()?;
    /// let receipt = inventory.transfer([("mug", 20)], "depot", "shop").run()?;
    /// assert_eq!(receipt.line(&shop).unwrap().stock, 20);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn transfer<S: AsRef<str>>(
        &self,
        lines: impl IntoIterator<Item = impl Borrow<(S, i64)>>,
        from: impl Into<Location>,
        to: impl Into<Location>,
    ) -> Request {
        let (from, to): (Location, Location) = (from.into(), to.into());
        let arriving =
            lines.into_iter().map(|line| (ItemKey::at(&line.borrow().0, &to), line.borrow().1));
        let lines = input::order(arriving).and_then(|arriving| with_source(arriving, from.name()));
        self.request(Verb::Transfer, lines)
    }

    /// Takes back units of the sale or confirmed hold whose key is `order`. Refused with
    /// [`Error::ExceedsOrder`] if the order's returns would add up to more than it sold, or with
    /// [`Error::NotSoldYet`] if its hold has yet to sell them. The return of an item that has been
    /// deleted is recorded, and adds no stock.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// inventory.take([("mug", 2)]).key("order-17").run()?;
    /// let refund = inventory.take_back("order-17", [("mug", 1)]).key("refund-1").run()?;
    /// assert_eq!(refund.lines[0].stock, 9);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn take_back(
        &self,
        order: impl AsRef<str>,
        lines: impl IntoIterator<Item = impl IntoLine>,
    ) -> Request {
        self.request(Verb::Return, input::order(lines)).on(order)
    }

    /// Sets the stock to `units`, provided that the item is as it was at `read`. If not, it is
    /// refused with an [`Error::Conflict`] that carries the current [`Item`](crate::Item).
    ///
    /// A count is net of backorders, so it may be negative for an item that takes them. While units
    /// are owed, one of zero or more is refused with [`Error::Backordered`].
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 12).run()?;
    /// let read = inventory.item("mug")?.unwrap();
    /// inventory.take([("mug", 5)]).run()?;
    /// let conflict = inventory.stocktake("mug", 12, read.revision).run().unwrap_err();
    /// assert_eq!(conflict.current::<stockroom::Item>().unwrap().stock, 7);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn stocktake(&self, item: impl Into<ItemKey>, units: i64, read: Revision) -> Request {
        let draft = stocktake([Count::exact(item, units, read)], false);
        Request::new(self, draft, |answer| answer.receipt)
    }

    /// Records many counts in one commit. One that is refused, for whatever reason, does not stop
    /// the rest. One that agrees is not written, unless the request has a value for a
    /// [writer](Request::with). If nothing is written, the key stays unused.
    ///
    /// ```
    /// use stockroom::Count;
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 12).run()?;
    /// let read = inventory.item("mug")?.unwrap();
    /// inventory.take([("mug", 5)]).run()?;
    /// // The warehouse found 10 where the read said 12. The sale since then still counts.
    /// let report = inventory.stocktake_many([Count::as_of("mug", 10, read.revision)]).run()?;
    /// assert_eq!(report.counted[0].stock, 5);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn stocktake_many(
        &self,
        counts: impl IntoIterator<Item = Count>,
    ) -> Request<StocktakeReport> {
        Request::new(
            self,
            stocktake(counts, true),
            |Answer { receipt, refused, created, .. }| StocktakeReport {
                key: receipt.key,
                replayed: receipt.replayed,
                counted: receipt.lines,
                created,
                refused,
            },
        )
    }
}

impl<T> Request<T> {
    /// Has a [return](InventoryRepository::take_back) restock the same SKUs at `location`. Its lines
    /// still name what was sold. Refused with [`Error::NotFound`] if one has no item there.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # use stockroom::ItemKey;
    /// # inventory.create("mug", 10).run()?;
    /// let in_shop = ItemKey::at("mug", "shop");
    /// inventory.create(&in_shop, 0).run()?;
    /// inventory.take([("mug", 2)]).key("order-17").run()?;
    /// let refund = inventory.take_back("order-17", [("mug", 1)]).returned_to("shop").run()?;
    /// assert_eq!(refund.line(&in_shop).unwrap().stock, 1);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn returned_to(self, location: impl Into<Location>) -> Self {
        self.with_option("returned_to", |verb, _, options| {
            options.destination.insert(location.into()).check()?;
            Ok(matches!(verb, Verb::Return))
        })
    }
}

impl Request<StocktakeReport> {
    /// Reports what the counts would do, and writes nothing.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// let count = stockroom::Count::at_time("mug", 8, inventory.read().now().run()?);
    /// assert_eq!(inventory.stocktake_many([count]).dry_run().run()?.counted[0].change, -2);
    /// assert_eq!(inventory.item("mug")?.unwrap().stock, 10);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn dry_run(self) -> Self {
        self.with_option("dry_run", |_, _, options| {
            options.is_dry_run = true;
            Ok(true)
        })
    }
}

fn with_source(arriving: Lines, from: Option<&str>) -> Result<Lines> {
    let mut lines = Vec::with_capacity(arriving.len() * 2);
    for (destination, units) in arriving {
        let source = ItemKey::at(destination.sku(), from);
        source.check()?;
        if source == destination {
            return Err(Error::invalid("the transfer's source is also its destination"));
        }
        lines.extend([(source, -units), (destination, units)]);
    }
    lines.sort_unstable();
    Ok(lines)
}

/// With `each`, a bad count is set aside, and otherwise it is the request's error.
fn stocktake(counts: impl IntoIterator<Item = Count>, each: bool) -> Result<(Verb, Lines)> {
    let mut all = limits::collect(counts.into_iter(), MAX_ITEMS)?;
    if all.is_empty() {
        return Err(input::no_lines());
    }
    all.sort_unstable_by(|a, b| a.item.cmp(&b.item));
    let (mut counts, mut invalid) = (Vec::with_capacity(all.len()), Vec::new());
    for same_item in all.chunk_by(|a, b| a.item == b.item) {
        let (count, item) = (&same_item[0], &same_item[0].item);
        let checked = item.check().and_then(|()| match count.basis {
            _ if same_item.len() > 1 => Err(input::listed_twice(item)),
            Basis::Time(1..) => Ok(()),
            Basis::Time(_) => {
                Err(Error::invalid(format!("the count of item {item} is from before 1970")))
            }
            _ if count.creates => {
                Err(Error::invalid(format!("the count of item {item} needs a time to create it")))
            }
            _ => Ok(()),
        });
        match checked {
            Ok(()) => counts.push(count.clone()),
            Err(error) if each => invalid.push((item.clone(), error)),
            Err(error) => return Err(error),
        }
    }
    let lines = counts.iter().map(|count| (count.item.clone(), count.units)).collect();
    Ok((Verb::Stocktake { counts, each, writes_all: !each, invalid }, lines))
}
