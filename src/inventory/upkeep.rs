//! What an operator does: migrate, audit, repair, sweep and purge.

use super::{Change, InventoryRepository, Request, input};
use crate::limits::{check_name, check_page_size};
use crate::rules::Verb;
use crate::{Finding, ItemKey, Listing, Page, Result, storage};

impl InventoryRepository {
    /// Creates or updates Stockroom's tables, as the diesel CLI would from the same migrations.
    ///
    /// It leaves the host's own migrations alone, and many instances may call it at once. With
    /// nothing pending, it only reads the table of migrations.
    pub fn migrate(&self) -> Result<()> {
        storage::migrate(&self.shared.database)
    }

    /// Compares a page of items, kits and limits with their ledgers and holds, and gives those that disagree. A page
    /// without findings may still have a next one.
    ///
    /// It locks nothing, and sales that run meanwhile cause no false alarm.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// let mut next = Some(stockroom::Listing::first(1000));
    /// while let Some(listing) = next {
    ///     let page = inventory.audit(&listing)?;
    ///     for finding in page.items {
    ///         inventory.repair([finding.item]).reason("nightly audit").run()?;
    ///     }
    ///     next = page.next;
    /// }
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn audit(&self, listing: &Listing) -> Result<Page<Finding>> {
        let tenant = self.tenant_name()?;
        listing.check_without_level()?;
        let examined = self
            .shared
            .database
            .read(async |session| storage::audit::page(session, &tenant, listing).await)?;
        let mut page = listing.page(examined, |finding| &finding.item);
        page.items.retain(|finding| !finding.is_clean());
        Ok(page)
    }

    /// Mends what an audit would find in `items`: recomputes the reserved units from the holds, and
    /// records an outside change of the stock as a correcting entry. History is never rewritten.
    ///
    /// The receipt has a line for each item that needed it. A long ledger is added up in
    /// steps, between which its buyers are served. The sum so far is stored, so a later audit or
    /// repair reads only what is new, and one that times out goes on from there when repeated.
    pub fn repair(&self, items: impl IntoIterator<Item = impl Into<ItemKey>>) -> Request {
        self.request(Verb::Repair, input::rows(items))
    }

    /// Frees the units of the lapsed holds of a page of items, and gives the items that had some.
    ///
    /// Nothing depends on this: lapsed units are for sale at once. It brings the `reserved` column
    /// up to date for those who read the table with SQL.
    pub fn sweep(&self, listing: &Listing) -> Result<Page<ItemKey>> {
        listing.check_without_level()?;
        let Page { items, next } = self.list_states(listing)?;
        let lapsed = items.into_iter().filter(|(_, state)| state.lapsed > 0);
        let items: Vec<_> = lapsed.map(|(name, _)| name.item).collect();
        if !items.is_empty() {
            self.request(Verb::Sweep, input::items(&items)).run()?;
        }
        Ok(Page { items, next })
    }

    /// Up to `count` names of tenants that have items, deleted or not, in order and starting after
    /// `after`. The default tenant has no name, and is not listed.
    pub fn tenants(&self, after: Option<&str>, count: usize) -> Result<Vec<String>> {
        after.map_or(Ok(()), |tenant| check_name("tenant", tenant))?;
        check_page_size(count)?;
        self.shared.database.read(async |session| {
            storage::items::tenants(session, after.unwrap_or_default(), count).await
        })
    }

    /// Removes every row of `tenant` for good, history, keys and consumers included, and gives the
    /// number of items. Its events go too, read or not, and the feed gets one of kind
    /// [`Purge`](crate::EntryKind::Purge).
    ///
    /// It works in short transactions, each with a deadline of its own. Stop the tenant's traffic
    /// first, and call it again if it fails part of the way.
    pub fn purge_tenant(&self, tenant: impl AsRef<str>) -> Result<usize> {
        let (tenant, database) = (tenant.as_ref(), &self.shared.database);
        check_name("tenant", tenant)?;
        let step = || {
            database.write(async |session| storage::purge::step(session, tenant).await).transpose()
        };
        let purged = std::iter::from_fn(step).sum();
        self.shared.publisher.announce_change(Change::Tenant { tenant: tenant.to_owned() });
        purged
    }
}
