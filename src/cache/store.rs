//! Entries and the loads that will replace them.
//!
//! A key's entry and its flight sit under one lock, and a flight may store its value only while it
//! is still the key's *current* one. An invalidation removes the entry and detaches the flight in
//! one step, which is why an old value can never come back.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, PoisonError};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use foldhash::fast::RandomState;
use hashbrown::HashMap;
use quick_cache::UnitWeighter;
use quick_cache::unsync::{self, DefaultLifecycle};

use super::clock::Moment;
use super::entry::Entry;
use super::flight::{Flight, SharedFlight};
use super::hashed::{HashedKey, HashedRef, KeyHash, Prehashed};
use super::{Key, Lookup};

const MAX_SHARDS: usize = 32;
/// Small shards fill unevenly and evict badly.
const MIN_SHARD_CAPACITY: usize = 1024;

type Entries<K, V> = unsync::Cache<HashedKey<K>, Entry<V>, UnitWeighter, Prehashed>;

fn no_entries<K: Key, V>(capacity: usize) -> Entries<K, V> {
    let (hasher, lifecycle) = (Prehashed::default(), DefaultLifecycle::default());
    Entries::with(capacity as u64, UnitWeighter, hasher, lifecycle)
}

pub(super) struct Store<K, V, E> {
    hasher: RandomState,
    shards: Box<[LockedShard<K, V, E>]>,
}

impl<K: Key, V, E> Store<K, V, E> {
    pub fn new(capacity: usize) -> Self {
        let most = (capacity / MIN_SHARD_CAPACITY).clamp(1, MAX_SHARDS);
        let count = 1 << most.ilog2();
        let shard = |_| LockedShard(ShardedLock::new(Shard::new(capacity / count)));
        Self { hasher: RandomState::default(), shards: (0..count).map(shard).collect() }
    }

    #[inline]
    pub fn shard(&self, hash: KeyHash) -> &LockedShard<K, V, E> {
        // The number of shards is a power of two. Their tables use the lowest and highest bits.
        &self.shards[(hash.0 >> 32) as usize & (self.shards.len() - 1)]
    }

    #[inline]
    pub fn hashed<'a, Q: Hash + ?Sized>(&self, key: &'a Q) -> HashedRef<'a, Q> {
        HashedRef { hash: KeyHash(self.hasher.hash_one(key)), key }
    }

    pub fn shards(&self) -> impl Iterator<Item = &LockedShard<K, V, E>> {
        self.shards.iter()
    }
}

/// Threads take different read locks, so hits on one hot key do not fight over a cache line.
///
/// Poisoning is ignored: only the host's code can panic under the lock, and that must not take the
/// shard's other keys down.
pub(super) struct LockedShard<K, V, E>(ShardedLock<Shard<K, V, E>>);

impl<K, V, E> LockedShard<K, V, E> {
    pub fn read(&self) -> ShardedLockReadGuard<'_, Shard<K, V, E>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> ShardedLockWriteGuard<'_, Shard<K, V, E>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Shard<K, V, E> {
    capacity: usize,
    pub entries: Entries<K, V>,
    pub current: HashMap<K, SharedFlight<K, V, E>>,
    /// Overtaken by an invalidation. They still owe their earlier readers an answer or a timeout.
    detached: Vec<SharedFlight<K, V, E>>,
}

impl<K: Key, V, E> Shard<K, V, E> {
    fn new(capacity: usize) -> Self {
        Self {
            capacity,
            entries: no_entries(capacity),
            current: HashMap::new(),
            detached: Vec::new(),
        }
    }

    /// The key's entry, if it may be served. Counts as a use for eviction.
    #[inline]
    pub fn usable<Q: Lookup<K> + ?Sized>(
        &self,
        key: &HashedRef<Q>,
        now: Moment,
    ) -> Option<&Entry<V>> {
        self.entries.get(key).filter(|entry| entry.is_usable(now))
    }

    /// Stores an entry, and returns how many others it evicted.
    pub fn insert(&mut self, key: HashedKey<K>, entry: Entry<V>) -> usize {
        let without_eviction = self.entries.len() + usize::from(!self.entries.contains_key(&key));
        self.entries.insert(key, entry);
        without_eviction - self.entries.len()
    }

    pub fn postpone_refresh<Q: Lookup<K> + ?Sized>(&mut self, key: &HashedRef<Q>, until: Moment) {
        if let Some(mut entry) = self.entries.peek_mut(key) {
            entry.postpone_refresh(until);
        }
    }

    pub fn flights(&self) -> impl Iterator<Item = &SharedFlight<K, V, E>> {
        self.current.values().chain(&self.detached)
    }

    /// Whether there is anything to invalidate.
    pub fn knows<Q: Lookup<K> + ?Sized>(&self, key: &HashedRef<Q>) -> bool {
        self.entries.contains_key(key) || self.current.contains_key(key.key)
    }

    pub fn invalidate_unless<Q>(&mut self, key: &HashedRef<Q>, is_current: impl FnOnce(&V) -> bool)
    where
        Q: Lookup<K> + ?Sized,
    {
        self.detach(key.key);
        let value = self.entries.peek(key).and_then(|entry| entry.value.as_ref());
        if !value.is_some_and(is_current) {
            self.entries.remove(key);
        }
    }

    /// Bars the key's flight from storing its value and from taking new readers.
    ///
    /// A queued flight is spared, so a storm of invalidations queues one load for a key, not many.
    pub fn detach<Q: Lookup<K> + ?Sized>(&mut self, key: &Q) {
        if self.current.get(key).is_some_and(|flight| has_read(flight)) {
            self.detached.extend(self.current.remove(key));
        }
    }

    /// Forgets a finished flight, and returns its key if it was still current.
    pub fn retire(&mut self, flight: &SharedFlight<K, V, E>) -> Option<HashedKey<K>> {
        if let Some(index) = self.detached.iter().position(|f| Arc::ptr_eq(f, flight)) {
            self.detached.swap_remove(index);
            return None;
        }
        self.current.remove_entry(&flight.key).map(|(key, _)| HashedKey { hash: flight.hash, key })
    }

    /// Invalidates every key. Returns the entries, to be dropped outside the lock.
    pub fn clear(&mut self) -> Entries<K, V> {
        let overtaken = self.current.extract_if(|_, flight| has_read(flight));
        self.detached.extend(overtaken.map(|(_, flight)| flight));
        std::mem::replace(&mut self.entries, no_entries(self.capacity))
    }
}

fn has_read<K, V, E>(flight: &Flight<K, V, E>) -> bool {
    !flight.progress.lock().is_queued()
}
