//! Lets the next batch wait for the callers of the last one to order again.
//!
//! Callers that each wait for their answer fall into two groups, which take turns and pay for two
//! commits. A short delay makes them one.

use std::time::{Duration, Instant};

use super::{BatchResult, Class, Outcome, Running, cost};
use crate::commit::fast_path::FastPath;

const LONGEST: Duration = Duration::from_millis(3);

/// Above this cost, waking a batch's callers takes about as long as the commit that it would save.
const SMALL_COST: usize = 32;

#[derive(Default)]
pub struct CommitDelay {
    current: Option<Delay>,
    /// Whether enough callers of small batches have come back in time lately.
    history: FastPath,
}

struct Delay {
    /// Batches of other classes start as usual.
    class: Class,
    until: Instant,
    expected: usize,
    arrived: usize,
}

impl CommitDelay {
    /// When the delay ends at the latest, if there is one.
    pub fn until(&self) -> Option<Instant> {
        self.current.as_ref().map(|delay| delay.until)
    }

    pub fn holds_back(&self, class: Class) -> bool {
        self.current.as_ref().is_some_and(|delay| delay.class == class)
    }

    /// Starts a delay after `batch` if that is likely to pay. `is_last` says whether no other runs.
    pub(super) fn follow<C>(
        &mut self,
        batch: &Running<C>,
        result: &BatchResult,
        is_last: bool,
        now: Instant,
    ) {
        let expected = result.outcomes.iter().filter(|it| **it == Outcome::Answered).count();
        let pays = match batch.class {
            _ if expected == 0 || self.current.is_some() => false,
            // It costs nothing while other writers have their turns at the rows.
            Class::Contended => !result.shared_rows.is_empty(),
            Class::Plain => is_last && cost(&batch.entries) <= SMALL_COST && self.history.is_due(),
            _ => false,
        };
        if pays && now > batch.started {
            let until = now + LONGEST.min((now - batch.started) / 2);
            self.current = Some(Delay { class: batch.class, until, expected, arrived: 0 });
        }
    }

    /// Says whether the delay has ended.
    pub fn note_arrival(&mut self, now: Instant) -> bool {
        if let Some(delay) = self.current.as_mut().filter(|delay| now < delay.until) {
            delay.arrived += 1;
        }
        self.end_if_due(now)
    }

    /// Says whether it did.
    pub fn end_if_due(&mut self, now: Instant) -> bool {
        let is_due = |delay: &mut Delay| delay.arrived == delay.expected || now >= delay.until;
        let ended = self.current.take_if(is_due);
        if let Some(Delay { class: Class::Plain, expected, arrived, .. }) = ended {
            // Callers that come at random reach about a third.
            self.history.record(arrived * 3 >= expected * 2);
        }
        ended.is_some()
    }
}
