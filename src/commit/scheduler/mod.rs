//! Decides which calls share a batch, and when it starts. Events go in with the time, and batches
//! come out: there is no thread, clock or database here.
//!
//! There is one rule. **A batch holds calls of one [`Class`], and a call's class is what it might
//! have to wait for.** So nobody shares a wait that is not theirs. Within that, tenants take turns,
//! and each tenant's calls go in the order of their arrival wherever they share a row.

mod commit_delay;
mod contention;
mod pipelining;
mod select;
mod shedding;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet, HashSetExt};
use smallvec::SmallVec;

pub use select::MAX_COST;

use commit_delay::CommitDelay;
use contention::ContendedRows;
use pipelining::Pipelining;
use select::Selected;

use crate::db::RowId;
use crate::rules::BULK_COST;

/// A call is told this long before its deadline that it has timed out, rather than after it.
pub const TICK: Duration = Duration::from_millis(5);

/// The time that a batch is granted for each unit of its cost.
const TIME_PER_COST: Duration = Duration::from_micros(100);

/// After this many different rows were found locked in turn, a call waits for all of its rows.
const MAX_BOUNCES: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub queue_size: usize,
    pub round_size: usize,
    pub deadline: Duration,
    /// How many batches of each class may run at once.
    pub plain_batches: usize,
    pub bulk_batches: usize,
    pub locked_batches: usize,
    /// Whether a batch may have a successor, which takes a second connection and no locks.
    pub may_pipeline: bool,
    /// How long a batch may be silent, beyond its work and its waits, before it counts as stalled.
    pub stall_after: Duration,
}

/// A small order's fit without an allocation.
pub type Rows = SmallVec<RowId, 4>;

/// A call, as the scheduler sees it.
#[derive(Clone)]
pub struct Submission<C> {
    pub call: C,
    pub tenant: RowId,
    /// Its items and keys, sorted.
    pub rows: Rows,
    /// Whether `rows` is all that it needs.
    pub knows_rows: bool,
    /// Whether it may be in a successor, or in a batch that has one.
    pub may_pipeline: bool,
    pub cost: usize,
    pub deadline: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Waits for nothing.
    Plain,
    /// Waits for nothing, but takes long.
    Bulk,
    /// Needs rows that other writers lock briefly and often. It waits for all its rows, briefly.
    Contended,
    /// Waits for this row for as long as it takes, and holds no other meanwhile.
    Locked(RowId),
    /// Has failed by itself, and would fail a whole batch.
    Alone,
}

impl Class {
    /// Whether a batch may take long. A call that waits for one holds up nobody on its other rows.
    fn is_slow(self) -> bool {
        !matches!(self, Self::Plain | Self::Contended)
    }
}

pub struct Batch<C> {
    pub id: u64,
    pub class: Class,
    pub calls: Vec<C>,
    /// Whether something has gone wrong lately, so that a fast path is likely to fail.
    pub is_retry: bool,
    /// Whether it may need the rows of the last batch that `may_have_successor`.
    pub is_successor: bool,
    pub may_have_successor: bool,
}

/// What has become of one call of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Answered,
    /// Somebody else has locked `row`. If no batch can wait for it, look again after `pause`.
    Blocked {
        row: RowId,
        pause: Duration,
    },
    /// Try again after `pause`, perhaps `alone`.
    Failed {
        pause: Duration,
        alone: bool,
    },
    /// It has not been tried, as the batch has turned out too large. This is its real cost.
    Measured {
        cost: usize,
    },
    /// Its batch was a successor, and has given up. It keeps its place.
    Postponed,
    /// It has done a part of its work. The others go first before it does the next.
    Unfinished,
}

pub struct BatchResult {
    pub id: u64,
    /// One for each call.
    pub outcomes: Vec<Outcome>,
    /// The batch's rows that another writer had changed since we last saw them.
    pub shared_rows: Vec<RowId>,
}

#[derive(Clone)]
struct Entry<C> {
    submission: Submission<C>,
    /// Its place in the order of arrival.
    number: u64,
    paused_until: Option<Instant>,
    blocked_on: Option<RowId>,
    bounces: u8,
    is_alone: bool,
    is_retry: bool,
    /// Whether it arrived with none of its rows taken.
    was_free: bool,
    has_timed_out: bool,
}

struct Running<C> {
    id: u64,
    class: Class,
    is_successor: bool,
    entries: Vec<Entry<C>>,
    /// The rows that no other batch may have.
    claims: HashSet<RowId>,
    started: Instant,
    stalls_at: Instant,
}

struct TenantQueue<C> {
    /// By `number`.
    entries: VecDeque<Entry<C>>,
    /// How many of them have `was_free`.
    free: usize,
}

pub struct Scheduler<C> {
    limits: Limits,
    tenants: HashMap<RowId, TenantQueue<C>>,
    /// The tenants that have calls waiting, in the order of their turns.
    turns: VecDeque<RowId>,
    waiting: usize,
    running: Vec<Running<C>>,
    /// Batches that were given up and may still finish. Their calls are in the queue again.
    stalled: Vec<Running<C>>,
    contended: ContendedRows,
    delay: CommitDelay,
    pipelining: Pipelining,
    /// How long the last two batches took that were not slow by their class.
    round_times: [Duration; 2],
    last_number: u64,
    /// Whether a batch might start. It saves most events a search of the queue.
    has_work: bool,
    /// Plain calls that have arrived since the last search, and could start beside a running batch.
    free_arrivals: usize,
    /// When the mere passing of time may let a batch start.
    wake_at: Option<Instant>,
    /// No call has an earlier deadline.
    first_deadline: Option<Instant>,
}

impl<C: Clone> Scheduler<C> {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            tenants: HashMap::default(),
            turns: VecDeque::new(),
            waiting: 0,
            running: Vec::new(),
            stalled: Vec::new(),
            contended: ContendedRows::default(),
            delay: CommitDelay::default(),
            pipelining: Pipelining::new(limits.round_size),
            round_times: [Duration::ZERO; 2],
            last_number: 0,
            has_work: false,
            free_arrivals: 0,
            wake_at: None,
            first_deadline: None,
        }
    }

    /// Whether [`next_batch`](Self::next_batch) may give one.
    pub fn has_work(&self) -> bool {
        self.has_work
    }

    /// When a commit delay ends, which may be before the next tick.
    pub fn delayed_until(&self) -> Option<Instant> {
        self.delay.until()
    }

    pub fn is_idle(&self) -> bool {
        self.waiting == 0 && self.running.is_empty()
    }

    /// When [`tick`](Self::tick) is next due, unless it is idle.
    pub fn next_tick(&self, now: Instant) -> Instant {
        self.wake_at.into_iter().fold(now + TICK, Instant::min)
    }

    /// Queues a call. Gives the call, this one or another, that there is no room for.
    pub fn submit(&mut self, submission: Submission<C>, now: Instant) -> Option<C> {
        self.has_work |= self.contended.expire(now, &self.running);
        self.has_work |= self.delay.note_arrival(now);
        let mut entry = Entry {
            submission,
            number: self.next_number(),
            paused_until: None,
            blocked_on: None,
            bounces: 0,
            is_alone: false,
            is_retry: false,
            was_free: false,
            has_timed_out: false,
        };
        let class = self.class(&entry);
        let is_claimed = self.running.iter().any(|batch| batch.claims_any(&entry));
        entry.was_free = class == Class::Plain && !is_claimed;
        let shed = match self.make_room(&entry, class) {
            Ok(evicted) => evicted,
            Err(()) => return Some(entry.submission.call),
        };
        if !is_claimed {
            self.note_arrival(class, now);
        }
        self.enqueue(entry);
        self.has_work |= self.pipelining.has_enough_calls(self.waiting);
        shed
    }

    /// Starts a batch, if one may start.
    pub fn next_batch(&mut self, now: Instant) -> Option<Batch<C>> {
        self.has_work |= self.delay.end_if_due(now);
        if !std::mem::take(&mut self.has_work) {
            return None;
        }
        self.free_arrivals = 0;
        let Selected { class, entries, is_successor } = self.select(now)?;
        self.has_work = self.waiting > 0;
        let id = self.next_number();
        let batch = Batch {
            id,
            class,
            calls: entries.iter().map(|entry| entry.submission.call.clone()).collect(),
            is_retry: !self.stalled.is_empty() || entries.iter().any(|entry| entry.is_retry),
            is_successor,
            may_have_successor: self.limits.may_pipeline
                && class == Class::Plain
                && self.pipelining.note_start(id, &entries),
        };
        let (claims, waits_until) = match class {
            Class::Locked(row) => {
                ([row].into_iter().collect(), entries.iter().map(|it| it.submission.deadline).max())
            }
            _ => {
                let rows = entries.iter().map(|entry| entry.submission.rows.len()).sum();
                let mut claims = HashSet::with_capacity(rows);
                entries
                    .iter()
                    .for_each(|entry| claims.extend(entry.submission.rows.iter().copied()));
                (claims, None)
            }
        };
        // A database that has been slow lately is more likely slow again than silent.
        let silence = self.limits.stall_after.max(self.round_time() * 2);
        let stalls_at = waits_until.unwrap_or(now) + silence + work_time(&entries);
        self.running.push(Running {
            id,
            class,
            is_successor,
            entries,
            claims,
            started: now,
            stalls_at,
        });
        Some(batch)
    }

    pub fn finish(&mut self, result: BatchResult, now: Instant) {
        let take = |batches: &mut Vec<Running<C>>| {
            batches
                .iter()
                .position(|batch| batch.id == result.id)
                .map(|index| batches.remove(index))
        };
        let (running, stalled) = (take(&mut self.running), take(&mut self.stalled));
        if let Some(batch) = running.as_ref().or(stalled.as_ref()).filter(|it| !it.class.is_slow())
        {
            self.round_times = [now - batch.started, self.round_times[0]];
        }
        if let Some(batch) = stalled {
            let outcomes = batch.entries.iter().zip(&result.outcomes);
            let answered = outcomes.filter(|(_, outcome)| **outcome == Outcome::Answered);
            let answered: HashSet<_> = answered.map(|(entry, _)| entry.number).collect();
            self.remove_waiting(|entry| answered.contains(&entry.number));
        }
        if let Some(batch) = running {
            self.contended.learn(&batch, &result, now);
            let others =
                self.running.iter().map(|it| it.entries.len()).sum::<usize>() + self.waiting;
            self.pipelining.learn(&batch, &result, others, now);
            self.delay.follow(&batch, &result, self.running.is_empty(), now);
            // Last first, as most go back to the front.
            for (entry, outcome) in batch.entries.into_iter().zip(result.outcomes).rev() {
                self.requeue(entry, outcome, now);
            }
        }
        self.has_work = self.waiting > 0;
    }

    /// Lets time pass. Gives the calls whose deadline comes before the next tick.
    pub fn tick(&mut self, now: Instant) -> Vec<C> {
        self.has_work |= self.delay.end_if_due(now);
        let is_due = self.wake_at.take_if(|time| *time <= now).is_some();
        let has_expired = self.contended.expire(now, &self.running);
        // A stalled batch may still finish. Its calls' keys make it harmless that they are retried.
        let stalled: Vec<_> = self.running.extract_if(.., |batch| batch.stalls_at <= now).collect();
        self.has_work |= is_due || has_expired || !stalled.is_empty();
        for batch in stalled {
            for entry in batch.entries.iter().rev() {
                self.requeue(
                    entry.clone(),
                    Outcome::Failed { pause: Duration::ZERO, alone: false },
                    now,
                );
            }
            self.stalled.push(batch);
        }
        self.time_out(now + TICK)
    }

    fn time_out(&mut self, time: Instant) -> Vec<C> {
        if self.first_deadline.is_none_or(|first| first > time) {
            return Vec::new();
        }
        let overdue = self.remove_waiting(|entry| entry.submission.deadline <= time);
        self.has_work |= !overdue.is_empty();
        let mut overdue: Vec<_> = overdue.into_iter().map(|entry| entry.submission.call).collect();
        for entry in self.running.iter_mut().flat_map(|batch| &mut batch.entries) {
            if entry.submission.deadline <= time
                && !std::mem::replace(&mut entry.has_timed_out, true)
            {
                overdue.push(entry.submission.call.clone());
            }
        }
        let waiting = self.tenants.values().flat_map(|tenant| &tenant.entries);
        let all = waiting.chain(self.running.iter().flat_map(|batch| &batch.entries));
        self.first_deadline =
            all.filter(|it| !it.has_timed_out).map(|it| it.submission.deadline).min();
        overdue
    }

    fn requeue(&mut self, mut entry: Entry<C>, outcome: Outcome, now: Instant) {
        match outcome {
            _ if entry.has_timed_out => return,
            Outcome::Answered => return,
            Outcome::Blocked { row, pause } => {
                self.contended.found_locked(row, now + pause, now);
                entry.bounces +=
                    u8::from(entry.blocked_on.replace(row).is_some_and(|last| last != row));
                (entry.is_alone, entry.is_retry) = (false, true);
                if let Err(place) = entry.submission.rows.binary_search(&row) {
                    entry.submission.rows.insert(place, row);
                }
            }
            Outcome::Failed { pause, alone } => {
                entry.paused_until = Some(now + pause);
                (entry.bounces, entry.is_retry) = (0, true);
                entry.is_alone |= alone;
                if entry.is_alone {
                    // Or several of them could keep their rows from everybody else.
                    entry.number = self.next_number();
                }
            }
            Outcome::Measured { cost } => entry.submission.cost = cost,
            Outcome::Postponed => {}
            Outcome::Unfinished => entry.number = self.next_number(),
        }
        entry.bounces = entry.bounces.min(MAX_BOUNCES);
        self.enqueue(entry);
    }

    fn class(&self, entry: &Entry<C>) -> Class {
        let can_wait = self.limits.locked_batches > 0;
        match self.contended.class(&entry.submission.rows, entry.blocked_on) {
            _ if entry.is_alone => Class::Alone,
            _ if entry.bounces >= MAX_BOUNCES && can_wait => Class::Contended,
            Some(Class::Locked(row)) => Class::Locked(row),
            // It would delay the brief waits of the others.
            Some(_) if entry.submission.cost >= BULK_COST && entry.blocked_on.is_none() => {
                Class::Bulk
            }
            Some(class) => class,
            None if entry.submission.cost >= BULK_COST => Class::Bulk,
            None => Class::Plain,
        }
    }

    fn enqueue(&mut self, entry: Entry<C>) {
        let deadline = entry.submission.deadline;
        self.first_deadline =
            Some(self.first_deadline.map_or(deadline, |first| first.min(deadline)));
        let tenant = self.tenants.entry(entry.submission.tenant).or_insert_with(|| {
            self.turns.push_back(entry.submission.tenant);
            TenantQueue { entries: VecDeque::new(), free: 0 }
        });
        self.waiting += 1;
        tenant.free += usize::from(entry.was_free);
        match tenant.entries.back() {
            Some(last) if last.number > entry.number => {
                let place = tenant.entries.partition_point(|other| other.number < entry.number);
                tenant.entries.insert(place, entry);
            }
            _ => tenant.entries.push_back(entry),
        }
    }

    /// Takes the entries at `places`, which ascend, out of a tenant's queue.
    fn dequeue(&mut self, tenant: RowId, places: &[usize], into: &mut Vec<Entry<C>>) {
        let (Some(queue), Some(&last)) = (self.tenants.get_mut(&tenant), places.last()) else {
            return;
        };
        let (start, mut places_left) = (into.len(), places.iter().peekable());
        if let [only] = places {
            into.extend(queue.entries.remove(*only));
        } else {
            let mut staying = Vec::new();
            for (place, entry) in queue.entries.drain(..=last).enumerate() {
                if places_left.next_if_eq(&&place).is_some() {
                    into.push(entry)
                } else {
                    staying.push(entry)
                }
            }
            staying.into_iter().rev().for_each(|entry| queue.entries.push_front(entry));
        }
        self.waiting -= places.len();
        queue.free -= into[start..].iter().filter(|entry| entry.was_free).count();
        if queue.entries.is_empty() {
            self.tenants.remove(&tenant);
            if let Some(turn) = self.turns.iter().position(|other| *other == tenant) {
                self.turns.remove(turn);
            }
        }
    }

    fn remove_waiting(&mut self, is_wanted: impl Fn(&Entry<C>) -> bool) -> Vec<Entry<C>> {
        let mut removed = Vec::new();
        for tenant in self.turns.clone() {
            let entries = self.tenants[&tenant].entries.iter().enumerate();
            let places: Vec<_> =
                entries.filter(|(_, it)| is_wanted(it)).map(|(place, _)| place).collect();
            self.dequeue(tenant, &places, &mut removed);
        }
        removed
    }

    /// One slow batch alone is no evidence.
    fn round_time(&self) -> Duration {
        self.round_times[0].min(self.round_times[1])
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

impl<C> Running<C> {
    fn claims_any(&self, entry: &Entry<C>) -> bool {
        entry.submission.rows.iter().any(|row| self.claims.contains(row))
    }
}

fn cost<C>(entries: &[Entry<C>]) -> usize {
    entries.iter().map(|entry| entry.submission.cost).sum()
}

fn work_time<C>(entries: &[Entry<C>]) -> Duration {
    TIME_PER_COST.saturating_mul(cost(entries).try_into().unwrap_or(u32::MAX))
}
