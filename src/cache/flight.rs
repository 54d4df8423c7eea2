//! One load of one key, shared by its readers across all its attempts.
//!
//! A worker and the timer race to end each attempt. Whichever moves the flight to
//! [`Stage::Settling`] decides what happens next, and the other finds nothing to do.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use async_lock::OnceCell;
use parking_lot::Mutex;

use super::Error;
use super::breaker::Ticket;
use super::clock::Moment;
use super::hashed::KeyHash;
use super::loader::Outcome;
use super::nesting::Call;
use super::tenants::Lease;

/// Where a flight's readers wait.
pub(super) type Answer<V, E> = Arc<OnceCell<Outcome<V, E>>>;

pub(super) type SharedFlight<K, V, E> = Arc<Flight<K, V, E>>;

/// Which pool runs a flight, from the least urgent up. No lane waits for the threads of a lower
/// one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Refresh,
    Miss,
    /// A loader of this cache reads it.
    Nested,
}

pub(super) struct Flight<K, V, E> {
    pub key: K,
    pub hash: KeyHash,
    pub progress: Mutex<Progress<V, E>>,
}

pub(super) struct Progress<V, E> {
    pub stage: Stage,
    pub lane: Lane,
    /// `None` while nobody waits, as for most refreshes.
    pub readers: Option<Readers<V, E>>,
    /// How many attempts have started.
    pub attempts: u32,
    /// The lease under which the latest attempt started.
    pub lease: Lease,
    pub last_error: Option<Error<E>>,
}

pub(super) enum Stage {
    Queued,
    Running(Attempt),
    Settling,
}

pub(super) struct Attempt {
    pub ticket: Ticket,
    pub call: Arc<Call>,
    pub started: Instant,
    pub deadline: Moment,
    /// Dropped with the attempt, which stops an async loader.
    pub _wanted: oneshot::Sender<Infallible>,
}

impl<K, V, E> Flight<K, V, E> {
    pub fn new(key: K, hash: KeyHash, lane: Lane) -> Self {
        Self {
            key,
            hash,
            progress: Mutex::new(Progress {
                stage: Stage::Queued,
                lane,
                readers: None,
                attempts: 0,
                lease: Lease::default(),
                last_error: None,
            }),
        }
    }

    /// Adds a reader, who shares the deadline of any that came earlier.
    pub fn subscribe(&self, deadline: Moment) -> Answer<V, E> {
        let mut progress = self.progress.lock();
        let readers =
            progress.readers.get_or_insert_with(|| Readers { answer: Answer::default(), deadline });
        Arc::clone(&readers.answer)
    }
}

/// Those who wait for a flight. The read budget is theirs and not the flight's: an attempt that
/// started late runs on when they give up, so that a backlog does not waste the source's work.
pub(super) struct Readers<V, E> {
    answer: Answer<V, E>,
    pub deadline: Moment,
}

impl<V, E> Readers<V, E> {
    /// Only the first outcome counts.
    pub fn wake(&self, outcome: Outcome<V, E>) {
        let _ = self.answer.set_blocking(outcome);
    }
}

// A panic in the host's `Clone`, `Hash` or `Drop` while a flight lands must strand nobody.
impl<V, E> Drop for Readers<V, E> {
    fn drop(&mut self) {
        self.wake(Err(Error::Panicked));
    }
}

impl<V, E> Progress<V, E> {
    /// A queued flight has yet to read what it will return, so no invalidation so far concerns it.
    pub fn is_queued(&self) -> bool {
        matches!(self.stage, Stage::Queued)
    }

    /// Claims the running attempt, if there is one and `is_mine` says so.
    pub fn claim_if(&mut self, is_mine: impl FnOnce(&Attempt) -> bool) -> Option<Attempt> {
        match std::mem::replace(&mut self.stage, Stage::Settling) {
            Stage::Running(attempt) if is_mine(&attempt) => Some(attempt),
            other => {
                self.stage = other;
                None
            }
        }
    }
}
