//! Kits and buyers' limits: the names that count orders, and have no stock.

use super::{InventoryRepository, Request, input};
use crate::limits::{self, MAX_PARTS};
use crate::rules::{Limit, Lines, Verb};
use crate::{Error, IntoLine, ItemKey, Result};

impl InventoryRepository {
    /// Makes `name` stand for `parts` wherever an order, a hold or a return names an item. A part
    /// with no location comes from that of the kit's line. The parts need not exist yet.
    ///
    /// Defining it again changes the recipe for later orders, and [`delete`](Self::delete) removes
    /// it. Earlier orders keep theirs. Refused with [`Error::AlreadyExists`] if an item has that
    /// SKU at any location, and with [`Error::InvalidInput`] if a part is a kit.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// inventory.create_many([("ticket", 100), ("parking", 10)]).run()?;
    /// inventory.define_kit("vip", [("ticket", 1), ("parking", 1)]).run()?;
    /// let receipt = inventory.take([("vip", 2), ("ticket", 1)]).run()?;
    /// assert_eq!((receipt.kits[0].change, receipt.line("ticket").unwrap().change), (-2, -3));
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn define_kit(
        &self,
        name: impl AsRef<str>,
        parts: impl IntoIterator<Item = impl IntoLine>,
    ) -> Request {
        let draft = input::items([name.as_ref()]).and_then(|kit| {
            let parts = input::order(limits::collect(parts.into_iter(), MAX_PARTS)?)?;
            check_recipe(&kit[0].0, &parts)?;
            Ok((Verb::DefineKit(parts.into()), kit))
        });
        Request::new(self, draft, |answer| answer.receipt)
    }

    /// Forgets the count of a [limit](Request::limit), as nothing else does. Refused with
    /// [`Error::ItemHeld`] while it has live holds.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// inventory.take([("mug", 2)]).limit("ann", 2).run()?;
    /// inventory.remove_limit("ann").run()?;
    /// assert_eq!(inventory.read().limit_count("ann").run()?, 0);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn remove_limit(&self, name: impl AsRef<str>) -> Request {
        self.request(Verb::RemoveLimit, ItemKey::of_limit(name.as_ref()).map(|row| vec![(row, 0)]))
    }
}

fn check_recipe(kit: &ItemKey, parts: &Lines) -> Result<()> {
    for same_sku in parts.chunk_by(|a, b| a.0.sku() == b.0.sku()) {
        let problem = match same_sku {
            [(part, _), ..] if part.sku() == kit.sku() => "is the kit itself",
            [(part, _), _, ..] if part.location().is_none() => {
                "is there with and without a location"
            }
            _ => continue,
        };
        return Err(Error::invalid(format!("part {} of kit {kit} {problem}", same_sku[0].0)));
    }
    Ok(())
}

impl<T> Request<T> {
    /// Counts the units of a sale or a new hold against `name`, such as a buyer and a show. A kit
    /// is one unit. It is refused with [`Error::LimitReached`] if more than `most` would then be
    /// held, or sold and not returned, under that name.
    ///
    /// A hold keeps its limit for its resizes and for a late payment.
    ///
    /// ```
    /// use stockroom::Error;
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("ticket", 100).run()?;
    /// let buy = || inventory.take([("ticket", 4)]).limit("ann/show-12", 6).run();
    /// buy()?;
    /// assert!(matches!(buy(), Err(Error::LimitReached { left: 2, .. })));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn limit(self, name: impl AsRef<str>, most: i64) -> Self {
        self.with_option("limit", |verb, _, options| {
            let limit = Limit { row: ItemKey::of_limit(name.as_ref())?, most };
            match options.terms.limit.replace(limit) {
                Some(_) => Err(Error::invalid("a request can have only one limit")),
                None if most < 0 => {
                    Err(Error::invalid(format!("the limit is {most}, and must be at least 0")))
                }
                None => Ok(verb.makes_order()),
            }
        })
    }
}
