//! The circuit breaker, which takes the pressure off a failing source.
//!
//! Only the first failure of a key since its last success counts against the source. Further ones
//! may be the fault of the key, so they pause that key alone.

use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::unsync;

use super::clock::Moment;
use super::hashed::KeyHash;

/// How many failing keys are remembered. One that is forgotten counts against the source again.
const MAX_FAILING_KEYS: usize = 1024;

/// Whether the cache is asking its source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BreakerState {
    /// Loads go through, except those of a key that keeps failing.
    #[default]
    Closed,
    /// The cooldown is over, and one probe decides whether to close.
    HalfOpen,
    /// Loads are refused.
    Open,
}

/// Permission for one attempt, to be handed back with its outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ticket {
    Ordinary,
    /// Decides whether a half-open breaker closes or opens again.
    Probe,
    /// For a failing key while the breaker is half open. It can close the breaker, but neither
    /// opens it nor makes other keys wait.
    KeyProbe,
}

#[derive(Clone, Copy)]
enum Source {
    Closed { failed_keys: u32 },
    Open { until: Moment },
    Probing,
}

#[derive(Clone, Copy, Default)]
struct FailingKey {
    failures: u32,
    paused_until: Moment,
}

struct State {
    source: Source,
    failing: unsync::Cache<KeyHash, FailingKey>,
}

impl State {
    fn is_paused(&self, key: KeyHash, now: Moment) -> bool {
        self.failing.get(&key).is_some_and(|key| now < key.paused_until)
    }

    fn ticket(&self, key: KeyHash, now: Moment) -> Option<Ticket> {
        match self.source {
            _ if self.is_paused(key, now) => None,
            Source::Closed { .. } => Some(Ticket::Ordinary),
            Source::Open { until } if now < until => None,
            Source::Open { .. } if self.failing.contains_key(&key) => Some(Ticket::KeyProbe),
            Source::Open { .. } => Some(Ticket::Probe),
            Source::Probing => None,
        }
    }
}

pub(super) struct Breaker {
    threshold: u32,
    cooldown: Duration,
    state: Mutex<State>,
}

impl Breaker {
    pub fn new(threshold: u32, cooldown: Duration) -> Self {
        let failing = unsync::Cache::new(MAX_FAILING_KEYS);
        let state = Mutex::new(State { source: Source::Closed { failed_keys: 0 }, failing });
        Self { threshold, cooldown, state }
    }

    pub fn state(&self, now: Moment) -> BreakerState {
        match self.state.lock().source {
            Source::Closed { .. } => BreakerState::Closed,
            Source::Open { until } if now < until => BreakerState::Open,
            Source::Open { .. } | Source::Probing => BreakerState::HalfOpen,
        }
    }

    /// Whether the key is refused for failures of its own.
    pub fn is_paused(&self, key: KeyHash, now: Moment) -> bool {
        self.state.lock().is_paused(key, now)
    }

    /// Whether an attempt would be admitted, without using up the probe.
    pub fn would_admit(&self, key: KeyHash, now: Moment) -> bool {
        self.state.lock().ticket(key, now).is_some()
    }

    pub fn admit(&self, key: KeyHash, now: Moment) -> Option<Ticket> {
        let mut state = self.state.lock();
        let ticket = state.ticket(key, now)?;
        if ticket == Ticket::Probe {
            state.source = Source::Probing;
        }
        Some(ticket)
    }

    pub fn record_success(&self, key: KeyHash, ticket: Ticket) {
        let mut state = self.state.lock();
        state.failing.remove(&key);
        // An attempt from before the breaker opened says nothing about a recovery.
        if ticket != Ticket::Ordinary || matches!(state.source, Source::Closed { .. }) {
            state.source = Source::Closed { failed_keys: 0 };
        }
    }

    /// Unless the failure `blames_source`, it counts against the key alone.
    pub fn record_failure(&self, key: KeyHash, ticket: Ticket, blames_source: bool, now: Moment) {
        let mut state = self.state.lock();
        let mut failing = state.failing.get(&key).copied().unwrap_or_default();
        failing.failures = failing.failures.saturating_add(1);
        if failing.failures >= self.threshold || ticket != Ticket::Ordinary {
            failing.paused_until = now + self.cooldown;
        }
        state.failing.insert(key, failing);

        let open = Source::Open { until: now + self.cooldown };
        state.source = match state.source {
            Source::Probing if ticket == Ticket::Probe && blames_source => open,
            Source::Probing if ticket == Ticket::Probe => Source::Open { until: now },
            Source::Closed { failed_keys } if blames_source && failing.failures == 1 => {
                match failed_keys + 1 {
                    failed_keys if failed_keys < self.threshold => Source::Closed { failed_keys },
                    _ => open,
                }
            }
            unchanged => unchanged,
        };
    }
}
