//! The rows that other writers have locked lately, and for how long.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::{BatchResult, Class, Outcome, Running, TICK, work_time};
use crate::db::RowId;

/// A row that we got within this time is locked only briefly.
const BRIEF: Duration = Duration::from_millis(100);

/// How long a row counts as contended without new evidence.
const EVIDENCE_LIFE: Duration = Duration::from_secs(1);

/// A batch that shares this many rows with other writers shows that they sell the same catalogue.
const MANY: usize = 16;

/// For how long after a long lock no other is taken for brief without a wait that shows it.
const DISTRUST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct ContendedRows {
    rows: HashMap<RowId, Contention>,
    checked_at: Option<Instant>,
    /// Until when `MANY` rows count as contended.
    many_until: Option<Instant>,
    /// When a contended batch last waited in vain.
    failed_at: Option<Instant>,
}

struct Contention {
    is_brief: bool,
    /// From then on its calls are plain again, so that one of them finds out whether it is free.
    expires: Instant,
}

impl ContendedRows {
    /// The class of a call for `rows`, if any is contended. Of several locked ones, it waits for
    /// that on which it was last `blocked`.
    pub fn class(&self, rows: &[RowId], blocked: Option<RowId>) -> Option<Class> {
        if self.rows.is_empty() {
            return None;
        }
        let mut class = None;
        let mut consider = |row: &RowId, contention: &Contention| {
            class = match class {
                Some(Class::Locked(_)) if contention.is_brief => class,
                _ if contention.is_brief => Some(Class::Contended),
                Some(Class::Locked(other)) if Some(other) == blocked => class,
                Some(Class::Locked(other)) if other < *row && Some(*row) != blocked => class,
                _ => Some(Class::Locked(*row)),
            }
        };
        if rows.len() <= self.rows.len() {
            rows.iter()
                .filter_map(|row| self.rows.get_key_value(row))
                .for_each(|(row, it)| consider(row, it));
        } else {
            let shared = self.rows.iter().filter(|(row, _)| rows.binary_search(row).is_ok());
            shared.for_each(|(row, it)| consider(row, it));
        }
        class
    }

    /// Until a wait shows otherwise, a locked row may stay locked for long. But where other
    /// instances lock many rows briefly, it is most likely one more of those.
    pub fn found_locked(&mut self, row: RowId, look_again: Instant, now: Instant) {
        let is_brief = self.many_until.is_some_and(|time| now < time)
            && self.failed_at.is_none_or(|time| now > time + DISTRUST);
        let expires = if is_brief { now + EVIDENCE_LIFE } else { look_again };
        self.rows.entry(row).or_insert(Contention { is_brief, expires });
    }

    /// Takes note of how a batch's wait for its rows went.
    pub fn learn<C>(&mut self, batch: &Running<C>, result: &BatchResult, now: Instant) {
        let has_failed = result.outcomes.iter().any(|it| matches!(it, Outcome::Failed { .. }));
        let expires = now + EVIDENCE_LIFE;
        match batch.class {
            // It may have had no connection to wait on. A plain batch will find out.
            Class::Locked(row) if has_failed => drop(self.rows.remove(&row)),
            Class::Locked(row) => {
                let is_brief = now - batch.started < BRIEF + work_time(&batch.entries);
                self.rows.insert(row, Contention { is_brief, expires });
            }
            // One of them has stayed locked. A plain batch will find out which.
            Class::Contended if has_failed => {
                self.rows.retain(|row, it| !(it.is_brief && batch.claims.contains(row)));
                self.failed_at = Some(now);
            }
            Class::Contended => {
                let brief = |row: &RowId| (*row, Contention { is_brief: true, expires });
                self.rows.extend(result.shared_rows.iter().map(brief));
                if result.shared_rows.len() >= MANY {
                    self.many_until = Some(expires);
                }
            }
            _ => {}
        }
    }

    /// Forgets old evidence, but not of a row that a batch is waiting for. Says whether it did.
    pub fn expire<C>(&mut self, now: Instant, running: &[Running<C>]) -> bool {
        if self.checked_at.is_some_and(|time| now < time + TICK / 2) {
            return false;
        }
        self.checked_at = Some(now);
        let before = self.rows.len();
        let is_awaited = |row| running.iter().any(|batch| batch.class == Class::Locked(row));
        self.rows.retain(|row, it| now < it.expires || is_awaited(*row));
        self.rows.len() < before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_locked_row_passes_for_brief_only_among_many_and_not_after_a_long_lock() {
        let failed = Outcome::Failed { pause: Duration::ZERO, alone: false };
        // The contended batches so far, by outcome and shared rows; and whether it passes.
        for (batches, is_brief) in [
            (vec![], false),
            (vec![(Outcome::Answered, MANY - 1)], false),
            (vec![(Outcome::Answered, MANY)], true),
            (vec![(failed, 0), (Outcome::Answered, MANY)], false),
        ] {
            let (mut rows, now, row) = (ContendedRows::default(), Instant::now(), RowId(1000));
            for (outcome, shared) in batches {
                let (class, entries, claims) = (Class::Contended, Vec::new(), Default::default());
                let batch = Running::<()> {
                    id: 1,
                    class,
                    is_successor: false,
                    entries,
                    claims,
                    started: now,
                    stalls_at: now,
                };
                let shared_rows = (0..shared as u64).map(RowId).collect();
                rows.learn(
                    &batch,
                    &BatchResult { id: 1, outcomes: vec![outcome], shared_rows },
                    now,
                );
            }
            rows.found_locked(row, now, now);
            let expected = if is_brief { Class::Contended } else { Class::Locked(row) };
            assert_eq!(rows.class(&[row], None), Some(expected));
        }
    }
}
