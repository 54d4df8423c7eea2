//! Load shedding: whom to turn away when there is more work than time or room.

use super::{Class, Entry, Scheduler};

/// How many of a tenant's latest calls are considered for making room.
const CANDIDATES: usize = 2048;

impl<C: Clone> Scheduler<C> {
    /// Gives the call that must leave so that `entry` can join. Fails if that is `entry` itself.
    pub(super) fn make_room(&mut self, entry: &Entry<C>, class: Class) -> Result<Option<C>, ()> {
        let own = self.tenants.get(&entry.submission.tenant);
        let (waiting, free) = own.map_or((0, 0), |queue| (queue.entries.len(), queue.free));
        // Were calls to reach the front as they expire, every round would be spent on lost causes.
        let rounds_ahead = (if entry.was_free { free } else { waiting }) / self.limits.round_size;
        let backlog = self.round_time().saturating_mul(rounds_ahead.try_into().unwrap_or(u32::MAX));
        if backlog > self.limits.deadline / 2
            && !class.is_slow()
            && !self.waits_for_slow_batch(entry)
        {
            return Err(());
        }
        if self.waiting < self.limits.queue_size {
            return Ok(None);
        }

        // First the tenant with the most calls, and then the calls that queue for one row.
        let is_below_average = (waiting + 1) * self.turns.len() < self.waiting;
        let largest = self.turns.iter().copied().filter(|_| is_below_average);
        let (tenant, takes_any) = match largest.max_by_key(|it| self.tenants[it].entries.len()) {
            Some(tenant) => (tenant, true),
            None if entry.was_free && free < waiting => (entry.submission.tenant, false),
            None => return Err(()),
        };
        let mut latest = self.tenants[&tenant].entries.iter().enumerate().rev().take(CANDIDATES);
        let (place, _) = latest.find(|(_, it)| takes_any || !it.was_free).ok_or(())?;
        let mut evicted = Vec::new();
        self.dequeue(tenant, &[place], &mut evicted);
        self.has_work = true;
        Ok(evicted.pop().map(|entry| entry.submission.call))
    }
}
