//! Configuring a cache.

use std::fmt;
use std::time::Duration;

use super::clock::Clock;
use super::config::{Config, Defaults};
use super::engine::Engine;
use super::loader::Loader;
use super::{Cache, ConfigError, Key, ManualClock};

/// The settings of a [`Cache`], from [`Cache::builder`] or [`Cache::async_builder`].
///
/// ```
/// use std::time::Duration;
/// use stockroom::cache::{Cache, ConfigError};
///
/// let refused = Cache::builder(|id: &u64| Ok::<_, String>(Some(*id)))
///     .attempts(3)
///     .attempt_timeout(Duration::from_secs(1))
///     .read_budget(Duration::from_secs(2))
///     .build();
/// assert!(matches!(refused, Err(ConfigError::AttemptsExceedBudget { .. })));
/// ```
#[must_use = "call `build` to get the cache"]
pub struct Builder<K, V, E> {
    config: Config,
    clock: Clock,
    loader: Loader<K, V, E>,
}

impl<K: Key, V: Clone + Send + Sync + 'static, E: Send + Sync + 'static> Builder<K, V, E> {
    pub(super) fn new(loader: Loader<K, V, E>) -> Self {
        Self { config: Config::default(), clock: Clock::System, loader }
    }

    pub(crate) fn defaults(mut self, defaults: Defaults) -> Self {
        self.config.defaults = defaults;
        self
    }

    /// The same settings for a cache of other values, whose loader takes many keys at once.
    pub(crate) fn sibling<W>(
        &self,
        load: impl Fn(&[K]) -> Result<Vec<Option<W>>, E> + Send + Sync + 'static,
    ) -> Builder<K, W, E> {
        let mut loader = Loader::of_many(load);
        loader.is_transient = self.loader.is_transient;
        Builder { config: self.config.clone(), clock: self.clock.clone(), loader }
    }

    /// The `cache` label of this cache's metrics. Default: `"default"`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.config.name = name.into();
        self
    }

    /// The most entries to keep, "not found" included. Default: 10,000.
    pub fn capacity(mut self, entries: usize) -> Self {
        self.config.capacity = entries;
        self
    }

    /// The age from which a read starts a background refresh, and still gets the old value at once.
    /// Default: half of [`expire_after`](Self::expire_after). Make the two equal to never refresh.
    pub fn refresh_after(mut self, age: Duration) -> Self {
        self.config.refresh_after = Some(age);
        self
    }

    /// The age from which a value is never served, counted from the end of its load. Default: 60 s,
    /// or twice a [`refresh_after`](Self::refresh_after) that is longer than that.
    pub fn expire_after(mut self, age: Duration) -> Self {
        self.config.expire_after = Some(age);
        self
    }

    /// How long "not found" is served; zero for never. Default: 5 s, or
    /// [`refresh_after`](Self::refresh_after) if that is shorter.
    pub fn not_found_for(mut self, age: Duration) -> Self {
        self.config.not_found_for = Some(age);
        self
    }

    /// Shortens each entry's ages by a random share of up to `fraction`, so that entries loaded
    /// together do not lapse together. Default: 0.1.
    pub fn jitter(mut self, fraction: f64) -> Self {
        self.config.jitter = fraction;
        self
    }

    /// How many times a load may call the loader, after a timeout or a
    /// [transient](Self::transient_if) error. Default: 1.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.config.attempts = attempts;
        self
    }

    /// How long one call of the loader may take. Default: 5 s, or less if the attempts would not
    /// fit the [`read_budget`](Self::read_budget).
    ///
    /// An async loader is then dropped. A blocking one cannot be stopped: its answer is ignored,
    /// and a spare thread replaces its own. Misses and refreshes each have 32 spares, or as many as
    /// they have threads if that is more.
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.config.attempt_timeout = Some(timeout);
        self
    }

    /// The longest pause between attempts; each is random, from half of this up. Default: 50 ms.
    pub fn retry_pause(mut self, pause: Duration) -> Self {
        self.config.retry_pause = pause;
        self
    }

    /// How long a read may wait in all, for a thread and for every attempt. Default: 10 s, or
    /// as long as the attempts and their pauses can take.
    pub fn read_budget(mut self, budget: Duration) -> Self {
        self.config.read_budget = Some(budget);
        self
    }

    /// Picks out the errors that mean a failing source. Only those are retried and counted by the
    /// circuit breaker. Default: every error.
    pub fn transient_if(mut self, is_transient: fn(&E) -> bool) -> Self {
        self.loader.is_transient = is_transient;
        self
    }

    /// How many different keys must fail in a row to open the circuit breaker, and how many
    /// attempts of one key to pause that key alone. Default: 5.
    pub fn breaker_threshold(mut self, failures: u32) -> Self {
        self.config.breaker_threshold = failures;
        self
    }

    /// How long the circuit breaker stays open, or a key paused, before a probe. Default: 5 s.
    pub fn breaker_cooldown(mut self, cooldown: Duration) -> Self {
        self.config.breaker_cooldown = cooldown;
        self
    }

    /// How many misses are loaded at once. The threads start on demand. Default: 16.
    pub fn load_threads(mut self, threads: usize) -> Self {
        self.config.load_threads = threads;
        self
    }

    /// How many missed keys may wait for a thread before further ones fail with
    /// [`Overloaded`](super::Error::Overloaded). Default: 4,096.
    pub fn load_queue(mut self, keys: usize) -> Self {
        self.config.load_queue = keys;
        self
    }

    /// How many refreshes run at once. The threads start on demand. Default: 4.
    pub fn refresh_threads(mut self, threads: usize) -> Self {
        self.config.refresh_threads = threads;
        self
    }

    /// How many refreshes may wait for a thread before further ones are skipped. Default: 256.
    pub fn refresh_queue(mut self, keys: usize) -> Self {
        self.config.refresh_queue = keys;
        self
    }

    /// Takes the time from `clock` instead of the system, for tests.
    pub fn clock(mut self, clock: &ManualClock) -> Self {
        self.clock = Clock::Manual(clock.clone());
        self
    }

    /// Builds the cache, which has no threads until it first loads.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the attempts cannot fit the read budget.
    pub fn build(self) -> Result<Cache<K, V, E>, ConfigError> {
        self.config.validate()?;
        let engine = Engine::new(self.config, self.clock, self.loader);
        Ok(Cache { engine })
    }
}

impl<K, V, E> fmt::Debug for Builder<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Builder").field(&self.config).finish()
    }
}
