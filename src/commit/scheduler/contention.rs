//! The rows that other writers have locked lately, and for how long.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::{BatchResult, Class, Outcome, Running, TICK, work_time};
use crate::db::RowId;

/// A row that we got within this time is locked only briefly.
const BRIEF: Duration = Duration::from_millis(100);

/// How long a row counts as contended without new evidence.
const EVIDENCE_LIFE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct ContendedRows {
    rows: HashMap<RowId, Contention>,
    checked_at: Option<Instant>,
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

    /// Until a wait shows otherwise, a locked row may stay locked for long.
    pub fn found_locked(&mut self, row: RowId, look_again: Instant) {
        self.rows.entry(row).or_insert(Contention { is_brief: false, expires: look_again });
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
            }
            Class::Contended => {
                let brief = |row: &RowId| (*row, Contention { is_brief: true, expires });
                self.rows.extend(result.shared_rows.iter().map(brief));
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
