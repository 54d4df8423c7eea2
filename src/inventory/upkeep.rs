//! What an operator does: migrate, repair, sweep and purge.

use super::{Change, InventoryRepository, Request, input};
use crate::limits::check_name;
use crate::rules::Verb;
use crate::{ItemKey, Listing, Page, Result, storage};

impl InventoryRepository {
    /// Creates or updates Stockroom's tables, as the diesel CLI would from the same migrations.
    ///
    /// It leaves the host's own migrations alone, and many instances may call it at once. With
    /// nothing pending, it only reads the table of migrations. A [confined](Self::confined) handle
    /// gets [`Error::Forbidden`](crate::Error::Forbidden).
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// inventory.migrate()?;
    /// assert!(inventory.item("mug")?.is_none());
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn migrate(&self) -> Result<()> {
        self.check_unconfined()?;
        storage::migrate(&self.shared.database)
    }

    /// Mends what an audit would find in `items`: recomputes the reserved units from the holds, and
    /// records an outside change of the stock as a correcting entry. History is never rewritten.
    ///
    /// The receipt has a line for each item that needed it. A long ledger is added up in
    /// steps, between which its buyers are served. The sum so far is stored, so a later audit or
    /// repair reads only what is new, and one that times out goes on from there when repeated.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// let receipt = inventory.repair(["mug"]).reason("nightly audit").run()?;
    /// assert!(receipt.lines.is_empty()); // nothing was wrong
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn repair(&self, items: impl IntoIterator<Item = impl Into<ItemKey>>) -> Request {
        self.request(Verb::Repair, input::rows(items))
    }

    /// Frees the units of the lapsed holds of a page of items, and gives the items that had some.
    ///
    /// Nothing depends on this: lapsed units are for sale at once. It brings the `reserved` column
    /// up to date for those who read the table with SQL.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// assert!(inventory.sweep(&stockroom::Listing::first(1000))?.items.is_empty());
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn sweep(&self, listing: &Listing) -> Result<Page<ItemKey>> {
        listing.check_without_level()?;
        let (tenant, shared) = (self.tenant_name()?, &self.shared);
        let Page { items, next } = shared
            .database
            .read(async |it| storage::lapses::page(it, &tenant, listing, &shared.memory).await)?;
        let lapsed = items.into_iter().filter(|(_, state)| state.lapsed > 0);
        let items: Vec<_> = lapsed.map(|(name, _)| name.item).collect();
        if !items.is_empty() {
            self.request(Verb::Sweep, input::items(&items)).run()?;
        }
        Ok(Page { items, next })
    }

    #[cfg(feature = "testing")]
    pub(crate) fn advance(&self, time: chrono::TimeDelta) -> Result<()> {
        let tenant = self.tenant_name()?;
        self.shared
            .database
            .write(async |it| storage::advance::advance(it, &tenant, time).await)?;
        self.invalidate(&Change::Tenant { tenant: tenant.into() });
        Ok(())
    }

    /// Removes every row of `tenant` for good, history, keys and consumers included, and gives the
    /// number of items. Its events go too, read or not, and the feed gets one of kind
    /// [`Purge`](crate::EntryKind::Purge).
    ///
    /// It works in short transactions, each with a deadline of its own. Stop the tenant's traffic
    /// first, and call it again if it fails part of the way. A [confined](Self::confined) handle
    /// gets [`Error::Forbidden`](crate::Error::Forbidden).
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// inventory.tenant("acme").create("anvil", 3).run()?;
    /// assert_eq!(inventory.purge_tenant("acme")?, 1);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn purge_tenant(&self, tenant: impl AsRef<str>) -> Result<usize> {
        let (tenant, database) = (tenant.as_ref(), &self.shared.database);
        self.check_unconfined()?;
        check_name("tenant", tenant)?;
        let step = || {
            database.write(async |session| storage::purge::step(session, tenant).await).transpose()
        };
        let purged = std::iter::from_fn(step).sum();
        self.shared.publisher.announce_change(Change::Tenant { tenant: tenant.to_owned() });
        purged
    }
}
