//! Cached reads of items, and what keeps them current.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use smol_str::SmolStr;

use super::availability::{Sku, read_skus};
use super::observer::{Change, Observe, Observer};
use super::reads::read_item;
use super::{InventoryRepository, Reach};
use crate::cache::{self, Cache};
use crate::commit::Versions;
use crate::db::Database;
use crate::rules::TenantItem;
use crate::storage::Memory;
use crate::{DatabaseError, Error, Item, ItemKey, Line, Result};

/// The settings of the cache of items, for [`Builder::cache`](crate::Builder::cache).
pub type ItemCacheBuilder = cache::Builder<ItemCacheKey, Item, Error>;

pub type TuneCache = dyn FnOnce(ItemCacheBuilder) -> ItemCacheBuilder + Send;

/// What the cache of items is keyed by: a tenant and an item.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ItemCacheKey(pub(super) TenantItem);

impl ItemCacheKey {
    /// The key of `item` in the cache of SKUs.
    pub(super) fn of_sku(tenant: &SmolStr, item: &ItemKey) -> Self {
        Self(TenantItem { tenant: tenant.clone(), item: item.unlocated() })
    }
}

impl cache::Key for ItemCacheKey {
    fn tenant(&self) -> Option<&str> {
        Some(&self.0.tenant)
    }
}

impl InventoryRepository {
    /// Reads an item through the cache. Finish with [`run`](CachedItem::run) or `.await`.
    ///
    /// It shows every commit that this repository has made. Other writers' changes and lapses show
    /// within 5 s by default, or as soon as [`invalidate`](Self::invalidate) is told of them. Use
    /// it for display: no write ever relies on it.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("ticket", 100).run()?;
    /// assert_eq!(inventory.cached_item("ticket").run()?.unwrap().available, 100);
    /// inventory.take([("ticket", 1)]).run()?;
    /// assert_eq!(inventory.cached_item("ticket").run()?.unwrap().available, 99);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn cached_item(&self, item: impl Into<ItemKey>) -> CachedItem {
        let cache = &self.shared.publisher.cache;
        CachedItem(self.name(item).map(|name| cache.get(&ItemCacheKey(name))))
    }

    /// Tells the cache and the observer of a receipt's `lines`, once the caller has committed its
    /// own transaction. Call it on the handle of the request's tenant.
    /// [`transaction`](Self::transaction) does this by itself.
    ///
    /// ```
    /// # use diesel::{Connection, SqliteConnection};
    /// # let folder = tempfile::tempdir()?;
    /// # let url = folder.path().join("shop.db").display().to_string();
    /// # let inventory = stockroom::InventoryRepository::connect(&url)?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// # let mut conn = SqliteConnection::establish(&url)?;
    /// # inventory.cached_item("mug").run()?;
    /// let receipt = conn.transaction(|conn| inventory.take([("mug", 1)]).run_on(conn))?;
    /// inventory.publish(&receipt.lines);
    /// assert_eq!(inventory.cached_item("mug").run()?.unwrap().stock, 9);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn publish(&self, lines: &[Line]) {
        let versions: Vec<_> = lines
            .iter()
            .filter_map(|line| Some((self.name(&line.item).ok()?, line.version)))
            .collect();
        let mut versions = versions.iter().map(|(name, version)| (name, *version));
        self.shared.publisher.announce(&mut versions);
    }

    /// Makes the cache forget what `change`, from another instance's
    /// [observer](crate::Builder::on_commit), has outdated. This instance's observer is not told.
    /// A [confined](Self::confined) handle forgets only its own tenant's items.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// let change = stockroom::Change::Item { tenant: None, item: "mug".into(), version: 2 };
    /// inventory.invalidate(&change);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn invalidate(&self, change: &Change) {
        let own = self.tenant.as_deref().unwrap_or_default();
        match change {
            _ if self.reach == Reach::Any => self.shared.publisher.invalidate(change),
            _ if self.reach == Reach::None => {}
            Change::Everything => self.invalidate(&Change::Tenant { tenant: own.into() }),
            Change::Item { tenant: Some(tenant), .. } | Change::Tenant { tenant }
                if tenant == own =>
            {
                self.shared.publisher.invalidate(change)
            }
            _ => {}
        }
    }

    /// The counters of the cache of items, which all tenants share.
    pub fn cache_stats(&self) -> cache::Stats {
        self.shared.publisher.cache.stats()
    }
}

/// A [cached read](InventoryRepository::cached_item). If it missed, its load has begun.
#[must_use = "finish the read with `.run()` or `.await`"]
pub struct CachedItem(Result<cache::Read<Item, Error>>);

impl CachedItem {
    /// Gives the item, or `None` if there is none. It blocks only on a miss.
    pub fn run(self) -> Result<Option<Item>> {
        self.0?.wait().map_err(from_cache)
    }
}

impl Future for CachedItem {
    type Output = Result<Option<Item>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Ok(read) => Pin::new(read).poll(context).map_err(from_cache),
            Err(error) => Poll::Ready(Err(error.clone())),
        }
    }
}

impl fmt::Debug for CachedItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedItem").finish_non_exhaustive()
    }
}

pub(super) fn from_cache(error: cache::Error<Error>) -> Error {
    let (key, cause) = (None, DatabaseError::new(error.to_string()));
    match error {
        cache::Error::Source(error) => Arc::unwrap_or_clone(error),
        cache::Error::Overloaded => Error::Overloaded { key },
        cache::Error::TimedOut | cache::Error::CircuitOpen => {
            Error::TimedOut { key, cause: Some(cause) }
        }
        cache::Error::Panicked => Error::Database { key, cause },
    }
}

/// Those who must hear of each commit: the caches, and the host's observer.
pub struct Publisher {
    cache: Cache<ItemCacheKey, Item, Error>,
    pub(super) skus: Cache<ItemCacheKey, Sku, Error>,
    observer: Option<Observer>,
}

impl Publisher {
    pub fn new(
        database: &Arc<Database>,
        memory: &Arc<Memory>,
        tune: Option<Box<TuneCache>>,
        observe: Option<Box<Observe>>,
    ) -> Result<Self> {
        let (source, known) = (database.clone(), memory.clone());
        let load =
            move |key: &ItemCacheKey| source.read(async |it| read_item(it, &known, &key.0).await);
        let mut builder = Cache::builder(load)
            .name("stockroom_items")
            .capacity(100_000)
            .defaults(cache::Defaults {
                refresh_after: Duration::from_secs(1),
                expire_after: Duration::from_secs(5),
                attempt_timeout: database.settings.deadline,
                read_budget: database.settings.deadline,
            })
            .transient_if(Error::is_retryable)
            // Readers leave half of the connections to the sales.
            .load_threads(database.pool.size.div_ceil(2).min(cache::MAX_THREADS))
            .refresh_threads(1);
        if let Some(tune) = tune {
            builder = tune(builder);
        }
        let (source, known) = (database.clone(), memory.clone());
        let skus =
            builder.sibling(move |keys| source.read(async |it| read_skus(it, &known, keys).await));
        let invalid = |error: cache::ConfigError| Error::invalid(error.to_string());
        Ok(Self {
            cache: builder.build().map_err(invalid)?,
            skus: skus.name("stockroom_skus").build().map_err(invalid)?,
            observer: observe.map(Observer::start).transpose().map_err(Error::no_thread)?,
        })
    }

    pub fn announce(&self, versions: &mut Versions) {
        let versions: Vec<_> = versions.collect();
        // Whatever its version: the cached item may be from before another instance's purge.
        for &(name, _) in &versions {
            self.cache.invalidate(&ItemCacheKey(name.clone()));
            self.skus.invalidate(&ItemCacheKey::of_sku(&name.tenant, &name.item));
        }
        if let Some(observer) = &self.observer {
            observer.post_versions(&mut versions.into_iter());
        }
    }

    pub fn announce_change(&self, change: Change) {
        self.invalidate(&change);
        if let Some(observer) = &self.observer {
            observer.post_change(change);
        }
    }

    fn invalidate(&self, change: &Change) {
        match change {
            Change::Item { tenant, item, version } => {
                let (tenant, item) = (tenant.as_deref().unwrap_or_default().into(), item.clone());
                self.skus.invalidate(&ItemCacheKey::of_sku(&tenant, &item));
                let key = ItemCacheKey(TenantItem { tenant, item });
                self.cache.invalidate_unless(&key, |cached| cached.version >= *version);
            }
            Change::Tenant { tenant } => {
                self.cache.invalidate_tenant(tenant);
                self.skus.invalidate_tenant(tenant);
            }
            Change::Everything => {
                self.cache.clear();
                self.skus.clear();
            }
        }
    }
}
