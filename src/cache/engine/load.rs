//! Taking a flight from the queue, through its attempts, to its readers.

use std::slice;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::Engine;
use crate::cache::clock::{Moment, shorten};
use crate::cache::entry::Entry;
use crate::cache::flight::{Attempt, Flight, Lane, SharedFlight, Stage};
use crate::cache::loader::{Abandoned, Outcome, Verdict};
use crate::cache::nesting::Call;
use crate::cache::pool::Slot;
use crate::cache::stats::Count;
use crate::cache::{Error, Key};

impl<K: Key, V: Clone + Send + Sync + 'static, E: Send + Sync + 'static> Engine<K, V, E> {
    /// Queues the flights' next attempt, as one call of the loader. Returns false if there is no room.
    pub(super) fn enqueue(
        self: &Arc<Self>,
        flights: &[SharedFlight<K, V, E>],
        lane: Lane,
        delay: Duration,
    ) -> bool {
        let pool = match lane {
            Lane::Miss => &self.misses,
            Lane::Refresh => &self.refreshes,
            Lane::Nested => &self.nested,
        };
        let (engine, flights) =
            (Arc::downgrade(self), Vec::from_iter(flights.iter().map(Arc::downgrade)));
        pool.try_run(delay, move |slot| {
            Self::attempt(&engine, flights, lane, slot);
        })
    }

    /// A worker's job. It ends early if the engine is gone or others have claimed the flights.
    fn attempt(
        engine: &Weak<Self>,
        flights: Vec<Weak<Flight<K, V, E>>>,
        lane: Lane,
        slot: Slot,
    ) -> Option<()> {
        let (mut keys, mut begun, mut abandoned) = (Vec::new(), Vec::new(), None);
        // A loader that hangs must keep nothing alive but itself.
        let (loader, call) = {
            let (engine, mut flights) =
                (engine.upgrade()?, flights.iter().filter_map(Weak::upgrade).peekable());
            let call = Call::new(&engine.waits, flights.peek()?.hash, lane, slot);
            for flight in flights {
                let key = flight.key.clone();
                if let Some((number, signal)) = engine.begin(&flight, &call) {
                    keys.push(key);
                    begun.push((Arc::downgrade(&flight), number));
                    abandoned = Some(signal);
                }
            }
            (Arc::clone(&engine.loader), call)
        };
        let abandoned = abandoned?;
        let (mut outcomes, verdict) = call.run(|| loader.call(&keys, abandoned));

        let engine = engine.upgrade()?;
        for (index, (flight, number)) in begun.into_iter().enumerate() {
            let Some(flight) = flight.upgrade() else { continue };
            let attempt = {
                let mut progress = flight.progress.lock();
                let is_latest = progress.attempts == number;
                progress.claim_if(|_| is_latest)
            };
            if let Some(attempt) = attempt {
                let outcome = outcomes.as_mut().map(|values| values[index].take());
                engine.settle(&flight, attempt, outcome.map_err(|error| error.clone()), verdict);
            }
        }
        Some(())
    }

    /// Starts an attempt, and returns its number.
    fn begin(&self, flight: &SharedFlight<K, V, E>, call: &Arc<Call>) -> Option<(u32, Abandoned)> {
        let mut progress = flight.progress.lock();
        if !progress.is_queued() {
            return None;
        }
        let lease = flight.key.tenant().map(|name| self.tenants.lease(name));
        let now = self.clock.now();
        // The breaker may have opened while the flight was queued.
        let Some(ticket) = self.breaker.admit(flight.hash, now) else {
            progress.stage = Stage::Settling;
            let error = progress.last_error.take().unwrap_or(Error::CircuitOpen);
            drop(progress);
            self.land(flight, Err(error));
            return None;
        };
        let (_wanted, abandoned) = oneshot::channel();
        progress.stage = Stage::Running(Attempt {
            ticket,
            call: Arc::clone(call),
            started: Instant::now(),
            deadline: now + self.config.attempt_timeout(),
            _wanted,
        });
        progress.attempts += 1;
        progress.lease = lease.unwrap_or_default();
        self.counters.add(Count::Loads, 1);
        Some((progress.attempts, abandoned))
    }

    pub(super) fn time_out_overdue(self: &Arc<Self>, now: Moment) {
        let mut flights = Vec::new();
        for shard in self.store.shards() {
            flights.extend(shard.read().flights().cloned());
        }
        let mut hung = Vec::new();
        for flight in flights {
            hung.extend(self.time_out_attempt(&flight, now));
            self.time_out_readers(&flight, now);
        }
        // Last, so that no replacement starts a load whose readers are about to give up.
        hung.iter().for_each(Slot::release);
    }

    /// Returns the slot of the attempt, if it was overdue.
    fn time_out_attempt(
        self: &Arc<Self>,
        flight: &SharedFlight<K, V, E>,
        now: Moment,
    ) -> Option<Slot> {
        let attempt = flight.progress.lock().claim_if(|a| now >= a.deadline)?;
        let slot = attempt.call.slot.clone();
        self.settle(flight, attempt, Err(Error::TimedOut), Verdict::Transient);
        Some(slot)
    }

    fn time_out_readers(&self, flight: &SharedFlight<K, V, E>, now: Moment) {
        let mut progress = flight.progress.lock();
        let Some(readers) = progress.readers.take_if(|r| now >= r.deadline) else {
            return;
        };
        // A miss that nobody waits for is not worth starting.
        let is_pointless = progress.lane != Lane::Refresh && progress.is_queued();
        if is_pointless {
            progress.stage = Stage::Settling;
        }
        drop(progress);
        if is_pointless {
            self.land(flight, Err(Error::TimedOut));
        }
        readers.wake(Err(Error::TimedOut));
    }

    /// Records a claimed attempt, then retries or lands its flight.
    fn settle(
        self: &Arc<Self>,
        flight: &SharedFlight<K, V, E>,
        attempt: Attempt,
        outcome: Outcome<V, E>,
        verdict: Verdict,
    ) {
        let (now, took) = (self.clock.now(), attempt.started.elapsed());
        if verdict == Verdict::Answered {
            self.breaker.record_success(flight.hash, attempt.ticket);
        } else {
            // One call is one failure, however many keys it has.
            let blames_source =
                attempt.call.key == flight.hash && !attempt.call.has_unanswered_reads();
            self.breaker.record_failure(flight.hash, attempt.ticket, blames_source, now);
        }
        self.counters.add_load_time(took);
        self.counters.add(Count::LoadFailures, outcome.is_err().into());
        drop(attempt);

        match outcome {
            Err(ref error) if verdict == Verdict::Transient && self.retry(flight, error) => {}
            outcome => self.land(flight, outcome),
        }
        self.telemetry.record_load(took);
    }

    /// Queues another attempt, if one is allowed and there is room.
    fn retry(self: &Arc<Self>, flight: &SharedFlight<K, V, E>, error: &Error<E>) -> bool {
        let pause = shorten(self.config.retry_pause, fastrand::f64() / 2.0);
        let mut progress = flight.progress.lock();
        let is_queued = progress.attempts < self.config.attempts
            && self.enqueue(slice::from_ref(flight), progress.lane, pause);
        if is_queued {
            progress.stage = Stage::Queued;
            progress.last_error = Some(error.clone());
        }
        is_queued
    }

    /// Stores the outcome before waking the readers, so that their next read finds it.
    pub(super) fn land(&self, flight: &SharedFlight<K, V, E>, outcome: Outcome<V, E>) {
        let now = self.clock.now();
        let lease = flight.progress.lock().lease.clone();
        let mut shard = self.store.shard(flight.hash).write();
        match (shard.retire(flight), &outcome) {
            (Some(key), Ok(value)) => {
                let entry = Entry::new(value.clone(), lease, now, &self.config);
                let evicted = shard.insert(key, entry);
                self.counters.add(Count::Evictions, evicted as u64);
            }
            (Some(key), Err(_)) => {
                shard.postpone_refresh(&key.as_ref(), now + self.config.refresh_backoff());
            }
            (None, _) => {}
        }
        drop(shard);
        let readers = flight.progress.lock().readers.take();
        if let Some(readers) = readers {
            readers.wake(outcome);
        }
    }
}
