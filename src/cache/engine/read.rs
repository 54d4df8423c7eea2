//! Answering a read: from memory, from a load under way, or from a new one.

use std::slice;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Engine;
use crate::cache::clock::Moment;
use crate::cache::flight::{Answer, Flight, Lane, SharedFlight, Stage};
use crate::cache::hashed::{HashedRef, KeyHash};
use crate::cache::loader::Outcome;
use crate::cache::nesting::{Call, Refusal};
use crate::cache::stats::Count;
use crate::cache::store::Shard;
use crate::cache::{Error, Key, Lookup, Pending, Read};

/// Collects the flights that a read of many keys starts, instead of queuing each.
type Group<'g, K, V, E> = Option<&'g mut Vec<SharedFlight<K, V, E>>>;

impl<K: Key, V: Clone + Send + Sync + 'static, E: Send + Sync + 'static> Engine<K, V, E> {
    /// Those of `keys` that are missing or stale share one call of the loader.
    pub fn get_many(self: &Arc<Self>, keys: &[K]) -> Vec<Read<V, E>> {
        let mut flights = Vec::new();
        let reads = keys.iter().map(|key| self.get(key, Some(&mut flights))).collect();
        let lane = flights.iter().map(|flight| flight.progress.lock().lane).max();
        if lane.is_some_and(|lane| !self.enqueue(&flights, lane, Duration::ZERO)) {
            for flight in flights {
                let mut progress = flight.progress.lock();
                if progress.is_queued() {
                    progress.stage = Stage::Settling;
                    drop(progress);
                    self.land(&flight, Err(Error::Overloaded));
                }
            }
        }
        reads
    }

    #[inline]
    pub fn get<Q: Lookup<K> + ?Sized>(
        self: &Arc<Self>,
        key: &Q,
        group: Group<K, V, E>,
    ) -> Read<V, E> {
        let key = &self.store.hashed(key);
        let now = self.clock.now();
        let shard = self.store.shard(key.hash).read();
        let Some(entry) = shard.usable(key, now) else {
            drop(shard);
            return self.miss(key, group);
        };
        let value = entry.value.clone();
        self.counters.add(Count::Hits, 1);
        if entry.is_stale(now) {
            self.counters.add(Count::StaleHits, 1);
            if wants_refresh(&shard, key, now) {
                drop(shard);
                self.refresh_stale(key, now, group);
            }
        }
        Pending::immediate(Ok(value))
    }

    #[cold]
    fn miss<Q: Lookup<K> + ?Sized>(
        self: &Arc<Self>,
        key: &HashedRef<Q>,
        group: Group<K, V, E>,
    ) -> Read<V, E> {
        let mut shard = self.store.shard(key.hash).write();
        // A load may have landed between the two locks.
        if let Some(entry) = shard.usable(key, self.clock.now()) {
            self.counters.add(Count::Hits, 1);
            return Pending::immediate(Ok(entry.value.clone()));
        }
        self.counters.add(Count::Misses, 1);
        if let Some(flight) = self.join(&mut shard, key.key, Lane::Miss) {
            self.counters.add(Count::JoinedLoads, 1);
            return self.wait_for(&flight);
        }
        match self.start(&mut shard, key, Lane::Miss, group) {
            Ok(flight) => self.wait_for(&flight),
            Err(refusal) => {
                self.counters.add(Count::RefusedMisses, 1);
                self.refuse(refusal)
            }
        }
    }

    #[cold]
    fn refresh_stale<Q: Lookup<K> + ?Sized>(
        self: &Arc<Self>,
        key: &HashedRef<Q>,
        now: Moment,
        group: Group<K, V, E>,
    ) {
        let mut shard = self.store.shard(key.hash).write();
        if wants_refresh(&shard, key, now)
            && self.start(&mut shard, key, Lane::Refresh, group).is_err()
        {
            self.counters.add(Count::SkippedRefreshes, 1);
            shard.postpone_refresh(key, now + self.config.refresh_backoff());
        }
    }

    pub fn is_cached(&self, key: &K) -> bool {
        let key = &self.store.hashed(key);
        let shard = self.store.shard(key.hash).read();
        shard.usable(key, self.clock.now()).is_some()
    }

    /// Loads the key whatever its age, or joins the load under way.
    pub fn load<Q: Lookup<K> + ?Sized>(self: &Arc<Self>, key: &Q, lane: Lane) -> Read<V, E> {
        let key = &self.store.hashed(key);
        let mut shard = self.store.shard(key.hash).write();
        let joined = self.join(&mut shard, key.key, lane);
        match joined.map_or_else(|| self.start(&mut shard, key, lane, None), Ok) {
            Ok(flight) => self.wait_for(&flight),
            Err(refusal) => self.refuse(refusal),
        }
    }

    fn refuse(&self, refusal: Error<E>) -> Read<V, E> {
        if let Some(caller) = self.waits.caller() {
            caller.count_unanswered_read();
        }
        Pending::immediate(Err(refusal))
    }

    /// Call this under the shard's lock, so that the flight cannot land first.
    fn wait_for(self: &Arc<Self>, flight: &SharedFlight<K, V, E>) -> Read<V, E> {
        let answer = flight.subscribe(self.clock.now() + self.config.read_budget());
        // The load needs the engine's threads, even if every handle is dropped meanwhile.
        let engine = Arc::clone(self);
        // Weak, because dropping the flight is what wakes its readers after a panic.
        let (hash, flight) = (flight.hash, Arc::downgrade(flight));
        Pending::waiting(async move {
            // Asked at the first poll, because a loader may start a read that it never waits for.
            match engine.waits.caller() {
                None => answer.wait().await.clone(),
                Some(caller) => engine.wait_in_loader(caller, hash, flight, answer).await,
            }
        })
    }

    async fn wait_in_loader(
        self: &Arc<Self>,
        caller: Arc<Call>,
        hash: KeyHash,
        flight: Weak<Flight<K, V, E>>,
        answer: Answer<V, E>,
    ) -> Outcome<V, E> {
        let wait = caller.wait_for(hash).map_err(|cause| self.log_refusal(cause))?;
        if flight.upgrade().is_some_and(|flight| !self.promote(&flight, Lane::Nested)) {
            return Err(self.log_refusal(Refusal::NoRoom));
        }
        let outcome = answer.wait().await.clone();
        outcome.inspect(|_| wait.answered())
    }

    fn log_refusal(&self, cause: Refusal) -> Error<E> {
        tracing::warn!(cache = self.config.name, %cause, "refused a loader's read of its cache");
        Error::Overloaded
    }

    /// Moves a flight and its retries up to `lane`. Returns false if there is no room.
    ///
    /// A queued flight stays in its old queue too, and the first thread to reach it runs it.
    fn promote(self: &Arc<Self>, flight: &SharedFlight<K, V, E>, lane: Lane) -> bool {
        let mut progress = flight.progress.lock();
        if progress.lane < lane {
            if progress.is_queued() && !self.enqueue(slice::from_ref(flight), lane, Duration::ZERO)
            {
                return false;
            }
            progress.lane = lane;
        }
        true
    }

    fn join<Q: Lookup<K> + ?Sized>(
        self: &Arc<Self>,
        shard: &mut Shard<K, V, E>,
        key: &Q,
        lane: Lane,
    ) -> Option<SharedFlight<K, V, E>> {
        // Invalidating a tenant cannot visit its flights, so they are detached here.
        if shard.current.get(key)?.progress.lock().lease.is_revoked() {
            shard.detach(key);
        }
        let flight = shard.current.get(key)?;
        // A reader must not wait behind a backlog of refreshes.
        self.promote(flight, lane);
        Some(Arc::clone(flight))
    }

    fn start<Q: Lookup<K> + ?Sized>(
        self: &Arc<Self>,
        shard: &mut Shard<K, V, E>,
        key: &HashedRef<Q>,
        lane: Lane,
        group: Group<K, V, E>,
    ) -> Result<SharedFlight<K, V, E>, Error<E>> {
        let HashedRef { hash, key } = *key;
        if !self.breaker.would_admit(hash, self.clock.now()) {
            return Err(Error::CircuitOpen);
        }
        let lane = match self.waits.caller() {
            // A loader's misses must not fill a queue that only its own thread could empty.
            Some(caller) if lane == Lane::Miss => {
                // Before the load starts, or endless nesting would go on with nobody waiting.
                caller.make_room().map_err(|cause| self.log_refusal(cause))?;
                Lane::Nested
            }
            _ => lane,
        };
        let flight = Arc::new(Flight::new(key.to_key(), hash, lane));
        match group {
            _ if !self.ensure_ticking() => return Err(Error::Overloaded),
            Some(group) => group.push(Arc::clone(&flight)),
            None if self.enqueue(slice::from_ref(&flight), lane, Duration::ZERO) => {}
            None => return Err(Error::Overloaded),
        }
        shard.current.insert(flight.key.clone(), Arc::clone(&flight));
        Ok(flight)
    }
}

fn wants_refresh<K: Key, V, E, Q>(shard: &Shard<K, V, E>, key: &HashedRef<Q>, now: Moment) -> bool
where
    Q: Lookup<K> + ?Sized,
{
    let entry = shard.entries.peek(key);
    entry.is_some_and(|entry| entry.is_due_for_refresh(now)) && !shard.current.contains_key(key.key)
}
