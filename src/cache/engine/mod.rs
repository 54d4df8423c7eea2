//! The state behind a cache handle.
//!
//! Only handles and waiting reads own the engine. Its threads hold it weakly, and never while the
//! loader runs, so dropping the last handle ends them.
//!
//! Locks are taken in this order: schedule, shard, flight, then any one of the rest.

mod load;
mod read;

use std::sync::Arc;

use parking_lot::Mutex;

use super::Key;
use super::breaker::Breaker;
use super::clock::{Clock, Moment, Tick};
use super::config::Config;
use super::flight::Lane;
use super::loader::Loader;
use super::nesting::WaitGraph;
use super::pool::Pool;
use super::stats::{Counters, Stats};
use super::store::Store;
use super::telemetry::Telemetry;
use super::tenants::Tenants;
use super::warm::Schedules;

/// Threads to replace those of hung loaders: as many as the connections that a repository replaces.
const SPARES: usize = 32;
/// Threads to replace those of nested loaders that wait for yet another key.
const NESTED_SPARES: usize = 256;

pub(super) struct Engine<K, V, E> {
    pub config: Config,
    pub clock: Clock,
    pub store: Store<K, V, E>,
    pub tenants: Tenants,
    pub schedules: Schedules<K>,
    loader: Arc<Loader<K, V, E>>,
    breaker: Breaker,
    misses: Pool,
    refreshes: Pool,
    nested: Pool,
    waits: Arc<WaitGraph>,
    is_ticking: Mutex<bool>,
    counters: Counters,
    telemetry: Telemetry,
}

impl<K: Key, V: Clone + Send + Sync + 'static, E: Send + Sync + 'static> Engine<K, V, E> {
    pub fn new(config: Config, clock: Clock, loader: Loader<K, V, E>) -> Arc<Self> {
        Arc::new(Self {
            clock,
            store: Store::new(config.capacity),
            tenants: Tenants::new(config.capacity),
            schedules: Schedules::new(),
            loader: Arc::new(loader),
            breaker: Breaker::new(config.breaker_threshold, config.breaker_cooldown),
            misses: Pool::new("cache-load", config.load_threads, SPARES, config.load_queue),
            refreshes: Pool::new(
                "cache-refresh",
                config.refresh_threads,
                SPARES,
                config.refresh_queue,
            ),
            nested: Pool::new(
                "cache-nested",
                config.load_threads,
                NESTED_SPARES,
                config.load_queue,
            ),
            waits: Arc::default(),
            is_ticking: Mutex::new(false),
            counters: Counters::default(),
            telemetry: Telemetry::new(&config.name),
            config,
        })
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.counters.snapshot();
        stats.breaker = self.breaker.state(self.clock.now());
        for shard in self.store.shards() {
            let shard = shard.read();
            stats.entries += shard.entries.len();
            stats.loads_in_flight += shard.flights().count();
        }
        stats
    }

    pub fn run_schedules(self: &Arc<Self>, now: Moment) {
        let try_refresh = |key: &K| {
            // A paused key is skipped, or it would hold up the keys after it.
            self.breaker.is_paused(self.store.hashed(key).hash, now)
                // Only a refusal is immediate.
                || !self.load(key, Lane::Refresh).is_immediate()
        };
        self.schedules.run(now, try_refresh);
    }

    /// Starts the timer on first use. Returns false if there is no thread for it.
    fn ensure_ticking(self: &Arc<Self>) -> bool {
        let mut is_ticking = self.is_ticking.lock();
        if !*is_ticking {
            let engine = Arc::downgrade(self);
            *is_ticking = self.clock.drive(engine, self.config.tick());
        }
        *is_ticking
    }
}

impl<K: Key, V: Clone + Send + Sync + 'static, E: Send + Sync + 'static> Tick for Engine<K, V, E> {
    fn tick(self: Arc<Self>) {
        let now = self.clock.now();
        self.time_out_overdue(now);
        self.run_schedules(now);
        if self.telemetry.is_due(now) {
            self.telemetry.publish(|| self.stats());
        }
    }
}

// Otherwise the last second's counts would be lost.
impl<K, V, E> Drop for Engine<K, V, E> {
    fn drop(&mut self) {
        if *self.is_ticking.get_mut() {
            self.telemetry.publish(|| self.counters.snapshot());
        }
    }
}
