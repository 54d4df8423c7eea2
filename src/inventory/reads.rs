//! Reads of items, holds and the ledger.

use chrono::{DateTime, Utc};
use foldhash::HashMap;
use smol_str::SmolStr;

use super::{InventoryRepository, Read, Reads};
use crate::db::{Fault, Lock, Session};
use crate::limits::{self, MAX_ITEMS, check_name, check_page_size};
use crate::rules::{TenantItem, TenantKey};
use crate::storage::{self, Memory, lapses};
use crate::{
    Entry, Error, Finding, HeldItem, History, Hold, HoldListing, Item, ItemKey, Listing, Page,
    Result, Span, Subject,
};

impl Reads<'_> {
    /// The item as it is now, or `None` if there is none.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// assert_eq!(inventory.read().item("mug").run()?.unwrap().available, 10);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn item(self, item: impl Into<ItemKey>) -> Read<Option<Item>> {
        self.job(self.0.name(item), |session, (_, memory, name)| {
            Box::pin(async move { read_item(session, memory, name).await.map(Ok) })
        })
    }

    /// Many items, each at its place in `items`. Up to 10,000 take one query. Those that have
    /// both holds and a long history take a second.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// let items = inventory.read().items(["mug", "pen"]).run()?;
    /// assert!(items[0].is_some() && items[1].is_none());
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn items(
        self,
        items: impl IntoIterator<Item = impl Into<ItemKey>>,
    ) -> Read<Vec<Option<Item>>> {
        let items = limits::collect(items.into_iter(), MAX_ITEMS);
        let names: Result<Vec<_>> =
            items.and_then(|it| it.into_iter().map(|item| self.0.name(item)).collect());
        self.job(names, |session, (_, memory, names)| {
            Box::pin(async move {
                let mut distinct = names.clone();
                distinct.sort_unstable();
                distinct.dedup();
                let found = lapses::items(session, &distinct, memory).await?;
                let found: HashMap<_, _> =
                    found.into_iter().filter(|(_, state)| !state.deleted).collect();
                Ok(Ok(names
                    .iter()
                    .map(|name| Some(found.get(name)?.to_item(name.item.clone())))
                    .collect()))
            })
        })
    }

    /// A page of the tenant's items, in the order of their keys.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// let mut next = Some(stockroom::Listing::first(500));
    /// while let Some(listing) = next {
    ///     let page = inventory.read().list(&listing).run()?;
    ///     page.items.iter().for_each(|item| println!("{}: {}", item.key, item.available));
    ///     next = page.next;
    /// }
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn list(self, listing: &Listing) -> Read<Page<Item>> {
        self.job(listing.check().map(|()| listing.clone()), |session, (tenant, memory, listing)| {
            Box::pin(async move {
                let Page { items, next } = lapses::page(session, tenant, listing, memory).await?;
                let items = items.into_iter().map(|(name, state)| state.to_item(name.item));
                let items =
                    items.filter(|item| listing.below.is_none_or(|level| item.available < level));
                Ok(Ok(Page { items: items.collect(), next }))
            })
        })
    }

    /// The hold with this key, in whatever state, or `None` if there never was one or it has been
    /// pruned.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// # inventory.reserve([("mug", 2)], std::time::Duration::from_secs(600)).key("cart-9").run()?;
    /// let hold = inventory.read().hold("cart-9").run()?.unwrap();
    /// println!("{} until {}", hold.state, hold.expires_at);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn hold(self, key: impl AsRef<str>) -> Read<Option<Hold>> {
        self.job(order_key(key), |session, (tenant, _, key)| {
            Box::pin(async move {
                let name = [TenantKey::new(tenant, key)];
                let holds = storage::holds::read(session, &name, Lock::None).await?;
                let hold = holds.records.get(&name[0]);
                Ok(Ok(hold.map(|it| Hold { state: it.state_at(holds.now), ..it.to_hold(key) })))
            })
        })
    }

    /// A page of who holds what. A page looks at no more than 5,000 items, so it may be short or
    /// empty and have a next one.
    ///
    /// ```
    /// use stockroom::{HoldListing, Listing};
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// inventory.reserve([("mug", 2)], std::time::Duration::from_secs(600)).key("cart-9").run()?;
    /// let page = inventory.read().holds(&HoldListing::of(Listing::first(50).sku("mug"))).run()?;
    /// assert_eq!((page.items[0].hold.as_str(), page.items[0].line.held), ("cart-9", 2));
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn holds(self, listing: &HoldListing) -> Read<Page<HeldItem, HoldListing>> {
        let listing = listing.items.check_without_level().map(|()| listing.clone());
        self.job(listing, |session, (tenant, _, listing)| {
            Box::pin(
                async move { storage::hold_list::page(session, tenant, listing).await.map(Ok) },
            )
        })
    }

    /// The ledger entries of the request with this key, one for each item.
    ///
    /// Finding none does not settle an [`Error::OutcomeUnknown`], whose commit may still be on its
    /// way. Repeating the request does.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// inventory.take([("mug", 2)]).key("order-17").run()?;
    /// assert_eq!(inventory.read().order("order-17").run()?[0].change, -2);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn order(self, key: impl AsRef<str>) -> Read<Vec<Entry>> {
        self.job(order_key(key), |session, (tenant, _, key)| {
            Box::pin(async move {
                storage::ledger::of_requests(session, &[TenantKey::new(tenant, key)]).await.map(Ok)
            })
        })
    }

    /// A page of all the entries of the sale or hold with this key: its first request, and its
    /// changes, lapses, shipments and returns. There are none if it is unknown or has been pruned.
    ///
    /// ```
    /// use stockroom::History;
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// # inventory.reserve([("mug", 2)], std::time::Duration::from_secs(600)).key("cart-9").run()?;
    /// inventory.confirm("cart-9").run()?;
    /// assert_eq!(inventory.read().order_history("cart-9", History::oldest(50)).run()?.items.len(), 2);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn order_history(self, key: impl AsRef<str>, page: History) -> Read<Page<Entry, History>> {
        let arguments = check_page_size(page.size).and(order_key(key)).map(|key| (key, page));
        self.job(arguments, |session, (tenant, _, (key, page))| {
            Box::pin(async move {
                let all =
                    storage::order_history::read(session, &TenantKey::new(tenant, key)).await?;
                let mut numbered: Vec<_> = (1..).zip(all).collect();
                if page.newest_first {
                    numbered.reverse();
                }
                numbered.retain(|(number, _)| {
                    if page.newest_first { *number < page.past } else { *number > page.past }
                });
                Ok(Ok(page.page(numbered)))
            })
        })
    }

    /// A page of an item's ledger, also if it is deleted. Fails with [`Error::NotFound`] if it
    /// never existed.
    ///
    /// ```
    /// use stockroom::History;
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// let latest = inventory.read().history("mug", History::newest(20)).run()?;
    /// assert_eq!(latest.items[0].stock, 10);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn history(self, item: impl Into<ItemKey>, page: History) -> Read<Page<Entry, History>> {
        let arguments = check_page_size(page.size).and(self.0.name(item)).map(|name| (name, page));
        self.job(arguments, |session, (_, _, (name, page))| {
            Box::pin(async move {
                let entries = storage::ledger::history(session, name, *page).await?;
                let entries = entries
                    .ok_or_else(|| Error::NotFound { subject: Subject::Item(name.item.clone()) });
                Ok(entries
                    .map(|all| page.page(all.into_iter().map(|it| (it.version, it)).collect())))
            })
        })
    }

    /// A page of the entries of all the tenant's items, by the times of their commits. A page may be
    /// short or empty and have a next one. It reaches as far back as pruning has left the feed.
    ///
    /// A commit that is still open is missed, so follow the present with the [feed](crate::Feed).
    ///
    /// ```
    /// use stockroom::Span;
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// let now = inventory.read().now().run()?;
    /// let last_day = Span::new(now - chrono::TimeDelta::days(1)..now, 500);
    /// assert_eq!(inventory.read().entries(&last_day).run()?.items.len(), 1);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn entries(self, span: &Span) -> Read<Page<Entry, Span>> {
        // No backend stores all the times that chrono has.
        let within = |time: DateTime<Utc>| {
            time.clamp(DateTime::UNIX_EPOCH, DateTime::from_timestamp_nanos(i64::MAX))
        };
        let bounded =
            Span { times: within(span.times.start)..within(span.times.end), ..span.clone() };
        let read =
            self.job(check_page_size(span.size).map(|()| bounded), |session, (tenant, _, span)| {
                Box::pin(
                    async move { storage::feed::span::page(session, tenant, span).await.map(Ok) },
                )
            });
        if span.within.is_none() { read.after_sequencing() } else { read }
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
    ///     let page = inventory.read().audit(&listing).run()?;
    ///     for finding in page.items {
    ///         inventory.repair([finding.item]).reason("nightly audit").run()?;
    ///     }
    ///     next = page.next;
    /// }
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn audit(self, listing: &Listing) -> Read<Page<Finding>> {
        self.job(
            listing.check_without_level().map(|()| listing.clone()),
            |session, (tenant, _, listing)| {
                Box::pin(async move {
                    let mut page = listing
                        .page(storage::audit::page(session, tenant, listing).await?, |it| &it.item);
                    page.items.retain(|finding| !finding.is_clean());
                    Ok(Ok(page))
                })
            },
        )
    }

    /// Up to `count` names of tenants that have items, deleted or not, in order and starting after
    /// `after`. The default tenant has no name, and is not listed.
    ///
    /// A [confined](InventoryRepository::confined) handle gets [`Error::Forbidden`].
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// inventory.tenant("acme").create("mug", 10).run()?;
    /// assert_eq!(inventory.read().tenants(None, 100).run()?, ["acme"]);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn tenants(self, after: Option<&str>, count: usize) -> Read<Vec<String>> {
        let checked = self
            .0
            .check_unconfined()
            .and(after.map_or(Ok(()), |it| check_name("tenant", it)))
            .and(check_page_size(count));
        self.job(
            checked.map(|()| (after.unwrap_or_default().to_owned(), count)),
            |session, (_, _, (after, count))| {
                Box::pin(
                    async move { storage::items::tenants(session, after, *count).await.map(Ok) },
                )
            },
        )
    }

    /// The units that count against the [limit](crate::Request::limit) with this name.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// inventory.take([("mug", 2)]).limit("ann", 6).run()?;
    /// assert_eq!(inventory.read().limit_count("ann").run()?, 2);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn limit_count(self, name: impl AsRef<str>) -> Read<i64> {
        self.job(ItemKey::of_limit(name.as_ref()), |session, (tenant, memory, row)| {
            Box::pin(async move {
                let rows = lapses::items(session, &[TenantItem::new(tenant, row)], memory).await?;
                Ok(Ok(rows.first().map_or(0, |(_, row)| row.limit_count())))
            })
        })
    }

    /// The time by the database's clock, which stamps entries and ends holds.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// let counted_at = inventory.read().now().run()?;
    /// inventory.take([("mug", 1)]).run()?;
    /// let count = stockroom::Count::at_time("mug", 8, counted_at);
    /// assert_eq!(inventory.stocktake_many([count]).run()?.counted[0].stock, 7);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn now(self) -> Read<DateTime<Utc>> {
        self.job(Ok(()), |session, _| {
            Box::pin(async move { storage::items::now(session).await.map(Ok) })
        })
    }
}

/// [`read`](Self::read) has every read. The commonest have shorthands, which block their thread.
impl InventoryRepository {
    /// Starts a read, to be finished as a request is.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> stockroom::Result<()> {
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// inventory.create("mug", 10).await?;
    /// assert_eq!(inventory.read().item("mug").await?.unwrap().stock, 10);
    /// # Ok(())
    /// # }
    /// ```
    pub fn read(&self) -> Reads<'_> {
        Reads(self)
    }

    /// [`read().item(..)`](Reads::item), blocking.
    pub fn item(&self, item: impl Into<ItemKey>) -> Result<Option<Item>> {
        self.read().item(item).run()
    }

    /// [`read().items(..)`](Reads::items), blocking.
    pub fn items(
        &self,
        items: impl IntoIterator<Item = impl Into<ItemKey>>,
    ) -> Result<Vec<Option<Item>>> {
        self.read().items(items).run()
    }

    /// [`read().list(..)`](Reads::list), blocking.
    pub fn list(&self, listing: &Listing) -> Result<Page<Item>> {
        self.read().list(listing).run()
    }

    /// [`read().hold(..)`](Reads::hold), blocking.
    pub fn hold(&self, key: impl AsRef<str>) -> Result<Option<Hold>> {
        self.read().hold(key).run()
    }

    /// [`read().order(..)`](Reads::order), blocking.
    pub fn order(&self, key: impl AsRef<str>) -> Result<Vec<Entry>> {
        self.read().order(key).run()
    }

    /// [`read().history(..)`](Reads::history), blocking.
    pub fn history(&self, item: impl Into<ItemKey>, page: History) -> Result<Page<Entry, History>> {
        self.read().history(item, page).run()
    }

    /// [`read().audit(..)`](Reads::audit), blocking.
    pub fn audit(&self, listing: &Listing) -> Result<Page<Finding>> {
        self.read().audit(listing).run()
    }

    /// [`read().tenants(..)`](Reads::tenants), blocking.
    pub fn tenants(&self, after: Option<&str>, count: usize) -> Result<Vec<String>> {
        self.read().tenants(after, count).run()
    }

    /// Runs blocking calls, such as [`migrate`](Self::migrate), on another thread, so that an async service can await them.
    ///
    /// The number of threads follows the size of the pool. Further calls wait, within the queue
    /// size and the deadline. Dropping the future does not stop `work` once it has started.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> stockroom::Result<()> {
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// inventory.offload(|inventory| inventory.migrate()).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let inventory = self.clone();
        let database = &self.shared.database;
        database.read_threads.run(database.deadline(), move || work(&inventory)).await?
    }
}

fn order_key(key: impl AsRef<str>) -> Result<SmolStr> {
    check_name("key", key.as_ref()).map(|()| SmolStr::new(key))
}

pub(super) async fn read_item(
    session: &mut dyn Session,
    memory: &Memory,
    name: &TenantItem,
) -> Result<Option<Item>, Fault> {
    let found = lapses::items(session, std::slice::from_ref(name), memory).await?.pop();
    Ok(found.filter(|(_, state)| !state.deleted).map(|(name, state)| state.to_item(name.item)))
}
