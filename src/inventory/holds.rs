//! The verbs of a hold's life.

use std::time::Duration;

use super::{InventoryRepository, Request, input};
#[cfg(doc)]
use crate::Error;
use crate::rules::Verb;
use crate::{IntoLine, Rest};

/// A hold keeps units for one buyer until it is confirmed or released, or lapses by the database's
/// clock. A verb that finds it past that point is refused with
/// [`Error::HoldClosed`], except that repeating the confirm or release
/// that closed it is a replay.
impl InventoryRepository {
    /// Holds every line for `duration`, or none. The request's key names the hold.
    /// Refused with [`Error::InsufficientStock`].
    ///
    /// A repeat reports the hold as it is now, so it is refused if the hold has lapsed or was
    /// released.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("ticket", 100).run()?;
    /// inventory.reserve([("ticket", 2)], Duration::from_secs(600)).key("cart-9").run()?;
    /// assert_eq!(inventory.item("ticket")?.unwrap().available, 98);
    /// inventory.confirm("cart-9").run()?;
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn reserve(
        &self,
        lines: impl IntoIterator<Item = impl IntoLine>,
        duration: Duration,
    ) -> Request {
        let draft = input::duration(duration)
            .and_then(|time| Ok((Verb::Reserve(time), input::order(lines)?)));
        Request::new(self, draft, |answer| answer.receipt)
    }

    /// Sells all that `hold` holds. Refused with [`Error::HoldClosed`] if it has lapsed or was
    /// released. Only a stocktake or a write-off can lead to [`Error::InsufficientStock`], which
    /// closes the hold, as it does for [`confirm_or_take`](Self::confirm_or_take).
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// # inventory.reserve([("mug", 2)], std::time::Duration::from_secs(600)).key("cart-9").run()?;
    /// assert_eq!(inventory.confirm("cart-9").run()?.lines[0].stock, 8);
    /// assert!(inventory.confirm("cart-9").run()?.replayed);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn confirm(&self, hold: impl AsRef<str>) -> Request {
        self.request(Verb::Confirm { late: false }, Ok(Vec::new())).on(hold)
    }

    /// For a late payment: confirms `hold`, or if it has lapsed, buys its units like any other
    /// buyer.
    ///
    /// [`Error::InsufficientStock`], [`Error::LimitReached`] and [`Error::NotFound`] for an item close
    /// the hold as released. So an order that has been refunded is not sold when the payment's
    /// message comes again: that gets [`Error::HoldClosed`].
    ///
    /// ```
    /// use stockroom::Error;
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// # inventory.reserve([("mug", 2)], std::time::Duration::from_secs(600)).key("cart-9").run()?;
    /// match inventory.confirm_or_take("cart-9").run() {
    ///     Ok(_) => println!("ship it"),
    ///     Err(Error::InsufficientStock { .. } | Error::HoldClosed { .. }) => println!("refund it"),
    ///     Err(other) => return Err(other),
    /// }
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn confirm_or_take(&self, hold: impl AsRef<str>) -> Request {
        self.request(Verb::Confirm { late: true }, Ok(Vec::new())).on(hold)
    }

    /// Marks `hold` as paid. It then never lapses, and its units stay in the stock until
    /// [`confirm`](Self::confirm) or [`confirm_part`](Self::confirm_part) ships them. It can still
    /// be resized or released.
    ///
    /// Like [`confirm_or_take`](Self::confirm_or_take), it serves a hold that has lapsed if its
    /// units are still there, and has the same refusals. For a hold that is allocated or
    /// confirmed already, it is a replay.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// # inventory.reserve([("mug", 2)], std::time::Duration::from_secs(600)).key("cart-9").run()?;
    /// inventory.allocate("cart-9").expecting([("mug", 2)]).run()?;
    /// let mug = inventory.item("mug")?.unwrap();
    /// assert_eq!((mug.stock, mug.allocated, mug.available), (10, 2, 8));
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn allocate(&self, hold: impl AsRef<str>) -> Request {
        self.request(Verb::Allocate, Ok(Vec::new())).on(hold)
    }

    /// [Extends](Self::extend) an open `hold`, or opens a lapsed one again for `duration`. After
    /// [`Error::InsufficientStock`] or [`Error::LimitReached`] it stays lapsed.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// # inventory.reserve([("mug", 2)], std::time::Duration::from_secs(600)).key("cart-9").run()?;
    /// let receipt = inventory.renew("cart-9", std::time::Duration::from_secs(600)).run()?;
    /// assert_eq!(receipt.hold.unwrap().state, stockroom::HoldState::Open);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn renew(&self, hold: impl AsRef<str>, duration: Duration) -> Request {
        let draft = input::duration(duration).map(|time| (Verb::Renew(time), Vec::new()));
        Request::new(self, draft, |answer| answer.receipt).on(hold)
    }

    /// Sells `lines` out of `hold`. More than it holds is refused with
    /// [`Error::ExceedsOrder`].
    ///
    /// With [`Rest::Keep`] the request needs a [key](Request::key) of its own: nothing else tells a
    /// second shipment from a repeat of the first.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// # inventory.reserve([("mug", 2)], std::time::Duration::from_secs(600)).key("cart-9").run()?;
    /// inventory.confirm_part("cart-9", [("mug", 1)], stockroom::Rest::Keep).key("parcel-1").run()?;
    /// assert_eq!(inventory.hold("cart-9")?.unwrap().lines[0].held, 1);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn confirm_part(
        &self,
        hold: impl AsRef<str>,
        lines: impl IntoIterator<Item = impl IntoLine>,
        rest: Rest,
    ) -> Request {
        self.request(Verb::ConfirmPart(rest), input::order(lines)).on(hold)
    }

    /// Puts all that `hold` holds back on sale. It also closes a lapsed hold, which no late payment
    /// can then buy. Refused with [`Error::HoldClosed`] if it was confirmed.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// # inventory.reserve([("mug", 2)], std::time::Duration::from_secs(600)).key("cart-9").run()?;
    /// assert_eq!(inventory.release("cart-9").run()?.lines[0].available, 10);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn release(&self, hold: impl AsRef<str>) -> Request {
        self.request(Verb::Release, Ok(Vec::new())).on(hold)
    }

    /// Makes `hold` last until `duration` from now, unless it lasts longer already. Refused with
    /// [`Error::HoldClosed`] if it has lapsed, which [`renew`](Self::renew) is not.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// # inventory.reserve([("mug", 2)], std::time::Duration::from_secs(600)).key("cart-9").run()?;
    /// let receipt = inventory.extend("cart-9", std::time::Duration::from_secs(900)).run()?;
    /// println!("pay by {}", receipt.hold.unwrap().expires_at);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn extend(&self, hold: impl AsRef<str>, duration: Duration) -> Request {
        let draft = input::duration(duration).map(|time| (Verb::Extend(time), Vec::new()));
        Request::new(self, draft, |answer| answer.receipt).on(hold)
    }

    /// Makes `hold` hold `lines` and nothing else, until the same time. After
    /// [`Error::InsufficientStock`] or [`Error::LimitReached`] it stays as it was.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// # inventory.reserve([("mug", 2)], std::time::Duration::from_secs(600)).key("cart-9").run()?;
    /// assert_eq!(inventory.resize("cart-9", [("mug", 3)]).run()?.lines[0].available, 7);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn resize(
        &self,
        hold: impl AsRef<str>,
        lines: impl IntoIterator<Item = impl IntoLine>,
    ) -> Request {
        self.request(Verb::Resize, input::order(lines)).on(hold)
    }
}

impl<T> Request<T> {
    /// Has a confirm or an allocation refused with [`Error::HoldDiffers`]
    /// unless its hold is for exactly `lines`, which were paid for. That refusal closes nothing.
    ///
    /// The lines are written as for a `reserve`, and include what has been shipped already.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// inventory.reserve([("mug", 4)], std::time::Duration::from_secs(600)).key("cart-9").run()?;
    /// let error = inventory.confirm("cart-9").expecting([("mug", 1)]).run().unwrap_err();
    /// assert_eq!(error.kind(), stockroom::ErrorKind::HoldDiffers);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn expecting(self, lines: impl IntoIterator<Item = impl IntoLine>) -> Self {
        self.with_option("expecting", |verb, _, options| {
            options.expected = Some(input::order(lines)?);
            Ok(matches!(verb, Verb::Confirm { .. } | Verb::ConfirmPart(_) | Verb::Allocate))
        })
    }
}
