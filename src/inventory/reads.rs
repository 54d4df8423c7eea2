//! Reads, which always go to the database.

use chrono::{DateTime, Utc};
use foldhash::HashMap;

use super::{InventoryRepository, Shared};
use crate::db::{Database, Lock};
use crate::limits::{self, MAX_ITEMS, check_name, check_page_size};
use crate::rules::{TenantItem, TenantKey};
use crate::storage::{self, Memory, lapses};
use crate::{
    Entry, Error, HeldItem, History, Hold, HoldListing, Item, ItemKey, Listing, Page, Result, Span,
    Subject,
};

/// Reads block their thread. An async service wraps them in [`offload`](Self::offload).
impl InventoryRepository {
    /// The item as it is now, or `None` if there is none.
    pub fn item(&self, item: impl Into<ItemKey>) -> Result<Option<Item>> {
        read_item(&self.shared.database, &self.shared.memory, &self.name(item)?)
    }

    /// Many items, each at its place in `items`. Up to 10,000 take one query. Those that have
    /// both holds and a long history take a second.
    pub fn items(
        &self,
        items: impl IntoIterator<Item = impl Into<ItemKey>>,
    ) -> Result<Vec<Option<Item>>> {
        let names = limits::collect(items.into_iter(), MAX_ITEMS)?.into_iter();
        let names = names.map(|item| self.name(item)).collect::<Result<Vec<_>>>()?;
        let mut distinct = names.clone();
        distinct.sort_unstable();
        distinct.dedup();
        let Shared { database, memory, .. } = &*self.shared;
        let found =
            database.read(async |session| lapses::items(session, &distinct, memory).await)?;
        let found: HashMap<_, _> = found.into_iter().filter(|(_, state)| !state.deleted).collect();
        let item = |name: TenantItem| found.get(&name).map(|state| state.to_item(name.item));
        Ok(names.into_iter().map(item).collect())
    }

    /// A page of the tenant's items, in the order of their keys.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// let mut next = Some(stockroom::Listing::first(500));
    /// while let Some(listing) = next {
    ///     let page = inventory.list(&listing)?;
    ///     page.items.iter().for_each(|item| println!("{}: {}", item.key, item.available));
    ///     next = page.next;
    /// }
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn list(&self, listing: &Listing) -> Result<Page<Item>> {
        let Page { items, next } = self.list_states(listing)?;
        let items = items.into_iter().map(|(name, state)| state.to_item(name.item));
        let items =
            items.filter(|item| listing.below.is_none_or(|level| item.available < level)).collect();
        Ok(Page { items, next })
    }

    pub(super) fn list_states(&self, listing: &Listing) -> Result<Page<storage::items::Found>> {
        let tenant = self.tenant_name()?;
        listing.check()?;
        let Shared { database, memory, .. } = &*self.shared;
        let rows =
            database.read(async |session| lapses::page(session, &tenant, listing, memory).await)?;
        let mut page = listing.page(rows, |(name, _)| &name.item);
        // An item with holds is read a second time, and may have gone meanwhile.
        page.items.retain(|(_, state)| !state.deleted);
        Ok(page)
    }

    /// The hold with this key, in whatever state, or `None` if there never was one or it has been
    /// pruned.
    pub fn hold(&self, key: impl AsRef<str>) -> Result<Option<Hold>> {
        let name = [self.order_name(key.as_ref())?];
        let holds = self
            .shared
            .database
            .read(async |session| storage::holds::read(session, &name, Lock::None).await)?;
        let hold = holds.records.get(&name[0]);
        Ok(hold.map(|it| Hold { state: it.state_at(holds.now), ..it.to_hold(key.as_ref()) }))
    }

    /// The ledger entries of the request with this key, one for each item.
    ///
    /// Finding none does not settle an [`Error::OutcomeUnknown`], whose commit may still be on its
    /// way. Repeating the request does.
    pub fn order(&self, key: impl AsRef<str>) -> Result<Vec<Entry>> {
        let name = [self.order_name(key.as_ref())?];
        self.shared
            .database
            .read(async |session| storage::ledger::of_requests(session, &name).await)
    }

    /// A page of all the entries of the sale or hold with this key: its first request, and its
    /// changes, lapses, shipments and returns. There are none if it is unknown or has been pruned.
    pub fn order_history(
        &self,
        key: impl AsRef<str>,
        page: History,
    ) -> Result<Page<Entry, History>> {
        let name = self.order_name(key.as_ref())?;
        check_page_size(page.size)?;
        let all = self
            .shared
            .database
            .read(async |session| storage::order_history::read(session, &name).await)?;
        let mut numbered: Vec<_> = (1..).zip(all).collect();
        if page.newest_first {
            numbered.reverse();
        }
        numbered.retain(
            |(number, _)| if page.newest_first { *number < page.past } else { *number > page.past },
        );
        let next = (numbered.len() > page.size).then(|| page.past(numbered[page.size - 1].0));
        Ok(Page {
            items: numbered.into_iter().take(page.size).map(|(_, entry)| entry).collect(),
            next,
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
    /// let page = inventory.holds(&HoldListing::of(Listing::first(50).sku("mug")))?;
    /// assert_eq!((page.items[0].hold.as_str(), page.items[0].line.held), ("cart-9", 2));
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn holds(&self, listing: &HoldListing) -> Result<Page<HeldItem, HoldListing>> {
        let tenant = self.tenant_name()?;
        listing.items.check_without_level()?;
        self.shared
            .database
            .read(async |session| storage::hold_list::page(session, &tenant, listing).await)
    }

    /// A page of the entries of all the tenant's items, by the times of their commits. A page may be
    /// short or empty and have a next one. It reaches as far back as pruning has left the feed.
    ///
    /// A commit that is still open is missed, so follow the present with the [feed](crate::Feed).
    pub fn entries(&self, span: &Span) -> Result<Page<Entry, Span>> {
        let tenant = self.tenant_name()?;
        check_page_size(span.size)?;
        if span.within.is_none() {
            self.sequence_all()?;
        }
        // No backend stores all the times that chrono has.
        let within = |time: DateTime<Utc>| {
            time.clamp(DateTime::UNIX_EPOCH, DateTime::from_timestamp_nanos(i64::MAX))
        };
        let span = Span { times: within(span.times.start)..within(span.times.end), ..span.clone() };
        self.shared
            .database
            .read(async |session| storage::feed::span::page(session, &tenant, &span).await)
    }

    /// The time by the database's clock, which stamps entries and ends holds.
    pub fn now(&self) -> Result<DateTime<Utc>> {
        self.shared.database.read(async |session| storage::items::now(session).await)
    }

    /// A page of an item's ledger, also if it is deleted. Fails with [`Error::NotFound`] if it
    /// never existed.
    pub fn history(&self, item: impl Into<ItemKey>, page: History) -> Result<Page<Entry, History>> {
        let name = self.name(item)?;
        check_page_size(page.size)?;
        let entries = self
            .shared
            .database
            .read(async |session| storage::ledger::history(session, &name, page).await)?;
        let subject = Subject::Item(name.item);
        let mut items = entries.ok_or(Error::NotFound { subject })?;
        let next = (items.len() > page.size).then(|| page.past(items[page.size - 1].version));
        items.truncate(page.size);
        Ok(Page { items, next })
    }

    /// Runs blocking calls on another thread, so that an async service can await them.
    ///
    /// The number of threads follows the size of the pool. Further calls wait, within the queue
    /// size and the deadline. Dropping the future does not stop `work` once it has started.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> stockroom::Result<()> {
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// let item = inventory.offload(|inventory| inventory.item("ticket")).await?;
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

    fn order_name(&self, key: &str) -> Result<TenantKey> {
        check_name("key", key)?;
        Ok(TenantKey::new(&self.tenant_name()?, &key.into()))
    }
}

pub(super) fn read_item(
    database: &Database,
    memory: &Memory,
    name: &TenantItem,
) -> Result<Option<Item>> {
    let names = std::slice::from_ref(name);
    let found = database.read(async |session| lapses::items(session, names, memory).await)?.pop();
    Ok(found.filter(|(_, state)| !state.deleted).map(|(name, state)| state.to_item(name.item)))
}
