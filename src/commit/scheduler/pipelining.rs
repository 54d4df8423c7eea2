//! Decides when a batch gets a successor: one more on the same rows, which starts before it has
//! committed.
//!
//! That pays if the callers form two groups of one size, and the one that was answered last is back
//! early. If waking it takes most of a round, the processors have nothing to spare.

use std::time::Instant;

use super::select::ENOUGH_CALLS;
use super::{BatchResult, Class, Entry, Outcome, Running};
use crate::commit::fast_path::FastPath;

/// A successor starts with this percentage of all calls. Half would wait for the slowest caller.
const SHARE: usize = 45;

/// Two rounds share the processors, so each takes longer. Above this size, that would be felt by the
/// unrelated calls in them.
const MOST_CALLS: usize = 512;

pub struct Pipelining {
    most_calls: usize,
    /// The last plain batch, if it may have a successor.
    last: Option<u64>,
    /// How many calls the next successor needs.
    calls_wanted: usize,
    /// When it is too late for that one.
    latest_start: Option<Instant>,
    /// Whether successors have committed lately.
    history: FastPath,
}

impl<C> Entry<C> {
    pub(super) fn may_pipeline(&self) -> bool {
        self.submission.may_pipeline && !self.is_retry
    }
}

impl Pipelining {
    pub fn new(round_size: usize) -> Self {
        Self {
            most_calls: round_size.min(MOST_CALLS),
            last: None,
            calls_wanted: 0,
            latest_start: None,
            history: FastPath::default(),
        }
    }

    /// Notes a plain batch, and says whether it may have a successor.
    pub(super) fn note_start<C>(&mut self, id: u64, entries: &[Entry<C>]) -> bool {
        let may_have_successor = (ENOUGH_CALLS..=self.most_calls).contains(&self.calls_wanted)
            && entries.iter().all(Entry::may_pipeline)
            && self.history.is_due();
        self.last = may_have_successor.then_some(id);
        may_have_successor
    }

    /// The batch that a successor may follow now, if there is one. No other plain batch runs.
    pub(super) fn predecessor<C>(
        &self,
        running: &[Running<C>],
        waiting: usize,
        now: Instant,
    ) -> Option<u64> {
        let oldest = running.iter().find(|batch| batch.class == Class::Plain)?;
        let is_due =
            waiting >= self.calls_wanted && self.latest_start.is_some_and(|time| now <= time);
        self.last.filter(|id| *id == oldest.id && is_due)
    }

    /// Whether the call that has just arrived is the last that a successor needs.
    pub fn has_enough_calls(&self, waiting: usize) -> bool {
        self.last.is_some() && waiting == self.calls_wanted
    }

    /// Takes note of a batch that has ended, while so many `other` calls wait or run.
    pub(super) fn learn<C>(
        &mut self,
        batch: &Running<C>,
        result: &BatchResult,
        other: usize,
        now: Instant,
    ) {
        if batch.class == Class::Plain {
            self.calls_wanted = (batch.entries.len() + other) * SHARE / 100;
            self.latest_start = Some(now + (now - batch.started) / 2);
        }
        if batch.is_successor {
            self.history.record(!result.outcomes.contains(&Outcome::Postponed));
        }
    }
}
