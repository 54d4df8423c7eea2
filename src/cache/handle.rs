//! The public verbs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::engine::Engine;
use super::flight::Lane;
use super::loader::Loader;
use super::{Builder, ConfigError, KeepWarm, Key, Lookup, Pending, Prewarmed, Read, Stats, warm};

/// A bounded cache of `V` by `K`, filled by a loader that fails with `E`.
///
/// Clones are cheap and share everything. Dropping the last one ends the cache's threads and drops
/// its loader. Each hit clones the value, so wrap a large one in an [`Arc`].
///
/// Invalidation is strongly consistent: a read that starts after an invalidation has returned never
/// gets a value from a loader call that started before it. A read that was already waiting may.
/// Changes that the cache is not told of show once the entry is refreshed or expires.
pub struct Cache<K, V, E> {
    pub(super) engine: Arc<Engine<K, V, E>>,
}

impl<K: Key, V: Clone + Send + Sync + 'static, E: Send + Sync + 'static> Cache<K, V, E> {
    /// Configures a cache with a blocking loader, which returns `Ok(None)` for "not found".
    ///
    /// The loader runs on the cache's own threads, never on a reader's. It may read other keys of
    /// this cache, through a `static` or a [`Weak`](std::sync::Weak): a clone would keep the cache
    /// alive for good.
    pub fn builder(
        loader: impl Fn(&K) -> Result<Option<V>, E> + Send + Sync + 'static,
    ) -> Builder<K, V, E> {
        Builder::new(Loader::blocking(loader))
    }

    /// Configures a cache with an async loader, which returns `Ok(None)` for "not found".
    ///
    /// Each call is polled on one of the cache's own threads from start to end, so it need not be
    /// `Send`. A loader that needs tokio enters a runtime first:
    ///
    /// ```
    /// use stockroom::cache::Cache;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let runtime = tokio::runtime::Handle::current();
    /// let cache = Cache::async_builder(async move |id: &u64| {
    ///     let _context = runtime.enter();
    ///     tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    ///     Ok::<_, String>(Some(id * 2))
    /// })
    /// .build()?;
    ///
    /// assert_eq!(cache.get(&21).await?, Some(42));
    /// # Ok(())
    /// # }
    /// ```
    pub fn async_builder(
        loader: impl AsyncFn(&K) -> Result<Option<V>, E> + Send + Sync + 'static,
    ) -> Builder<K, V, E> {
        Builder::new(Loader::from_async(loader))
    }

    /// Starts a read, to be finished with [`wait`](Pending::wait) or `.await`.
    ///
    /// A hit allocates nothing beyond the clone of the value. A miss joins the key's load or starts
    /// one, and fails with that load's [`Error`](super::Error).
    #[inline]
    pub fn get<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> Read<V, E> {
        self.engine.get(key, None)
    }

    pub(crate) fn get_many(&self, keys: &[K]) -> Vec<Read<V, E>> {
        self.engine.get_many(keys)
    }

    /// Reloads the key in the background, while readers keep getting the old value. Drop the result
    /// if you do not need it.
    ///
    /// This joins a load that is under way, so to be sure of seeing a change,
    /// [`invalidate`](Self::invalidate) instead. It fails at once if the queue of refreshes is full
    /// or the circuit breaker is open.
    pub fn refresh<Q: Lookup<K> + ?Sized>(&self, key: &Q) -> Read<V, E> {
        self.engine.load(key, Lane::Refresh)
    }

    /// Loads those of `keys` that are not cached, on at most half of the load threads. The work
    /// advances only while the result is waited for or awaited.
    ///
    /// ```
    /// # let cache = stockroom::cache::Cache::builder(|id: &u64| Ok::<_, String>(Some(*id))).build()?;
    /// let report = cache.prewarm(1..=100).wait();
    /// assert_eq!((report.warm, report.failed), (100, 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn prewarm(&self, keys: impl IntoIterator<Item = K>) -> Pending<Prewarmed<E>> {
        let keys = keys.into_iter().collect();
        Pending::waiting(warm::prewarm(Arc::clone(&self.engine), keys))
    }

    /// Refreshes `keys` now and then once per `period`, read or not, until the guard is dropped.
    ///
    /// # Errors
    ///
    /// If the period is zero, or there are more keys than the cache can hold.
    pub fn keep_warm(
        &self,
        keys: impl IntoIterator<Item = K>,
        period: Duration,
    ) -> Result<KeepWarm<K>, ConfigError> {
        warm::keep_warm(&self.engine, keys, period)
    }

    /// Forgets the key's value, and discards the result of any load of it that is running.
    ///
    /// It never waits for a load, and takes only a read lock if the cache has nothing on the key.
    pub fn invalidate<Q: Lookup<K> + ?Sized>(&self, key: &Q) {
        self.invalidate_unless(key, |_| false);
    }

    /// Like [`invalidate`](Self::invalidate), but keeps a cached value that `is_current` accepts.
    /// "Not found" and a running load are always discarded.
    ///
    /// `is_current` runs under a lock, so it must be quick and must not use the cache.
    ///
    /// ```
    /// # let versions = stockroom::cache::Cache::builder(|_: &String| Ok::<_, String>(Some(8))).build()?;
    /// assert_eq!(versions.get("mug").wait()?, Some(8));
    /// versions.invalidate_unless("mug", |&cached| cached >= 7); // a late event costs nothing
    /// assert!(versions.get("mug").is_immediate());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn invalidate_unless<Q>(&self, key: &Q, is_current: impl FnOnce(&V) -> bool)
    where
        Q: Lookup<K> + ?Sized,
    {
        let key = &self.engine.store.hashed(key);
        let shard = self.engine.store.shard(key.hash);
        if shard.read().knows(key) {
            shard.write().invalidate_unless(key, is_current);
        }
    }

    /// Invalidates, in constant time, every key whose [`Key::tenant`] is `tenant`.
    pub fn invalidate_tenant(&self, tenant: &str) {
        self.engine.tenants.invalidate(tenant);
    }

    /// Invalidates the tenant if `version` is above every version seen for it, and says whether it
    /// was. Events may therefore arrive late, twice or in any order.
    ///
    /// Versions are remembered for as many tenants as the cache has capacity. A tenant that is
    /// forgotten loses its entries too, so the worst that a late event can cause is a reload.
    pub fn advance_tenant(&self, tenant: &str, version: u64) -> bool {
        self.engine.tenants.advance(tenant, version)
    }

    /// Invalidates every key. Tenant versions and counters are kept.
    pub fn clear(&self) {
        for shard in self.engine.store.shards() {
            let entries = shard.write().clear();
            drop(entries);
        }
    }

    /// The counters and gauges as they are now.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }
}

impl<K, V, E> Clone for Cache<K, V, E> {
    fn clone(&self) -> Self {
        let engine = Arc::clone(&self.engine);
        Self { engine }
    }
}

impl<K, V, E> fmt::Debug for Cache<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cache").field(&self.engine.config).finish()
    }
}
