//! Picks the calls of the next batch.

use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::{Class, Entry, Scheduler};
use crate::db::RowId;
use crate::rules::BULK_COST;

/// A batch takes no call that would bring its cost above this, unless it is empty.
pub const MAX_COST: usize = 4096;

/// Plain calls wait for a running plain batch, so that they share the next. They wait no longer
/// than this, unless they need its rows.
const LONGEST_HOLD_BACK: Duration = Duration::from_millis(5);

/// Nor do they wait once there are this many. Two batches keep more of the database busy than one.
pub(super) const ENOUGH_CALLS: usize = 40;

/// Whether a batch of some class may start now.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    Yes,
    /// If it has [`ENOUGH_CALLS`].
    IfLarge,
    No,
}

/// Which calls a search may pick.
#[derive(Clone, Copy)]
enum Search {
    Any,
    NoPlain,
    /// Those for a successor of the batch with this id.
    Successor(u64),
}

pub(super) struct Selected<C> {
    pub class: Class,
    pub entries: Vec<Entry<C>>,
    pub is_successor: bool,
}

#[derive(Default)]
struct Selection {
    class: Option<Class>,
    /// Each tenant that was searched, with the places of its calls that were picked.
    picks: Vec<(RowId, Vec<usize>)>,
    calls: usize,
    /// Calls whose rows are all known.
    known: usize,
    cost: usize,
    is_full: bool,
    wake_at: Option<Instant>,
}

/// The calls of one tenant that the search has passed over, and that later ones must not overtake.
struct Ahead<'s, C> {
    rows: HashSet<RowId>,
    /// Bulk calls. Looking at their rows is left until a later call makes it necessary.
    bulk: Vec<(&'s Entry<C>, Class)>,
    /// The locked rows that they wait for.
    locked: HashSet<RowId>,
}

impl<C: Clone> Scheduler<C> {
    /// Takes the calls of the next batch out of the queue.
    pub(super) fn select(&mut self, now: Instant) -> Option<Selected<C>> {
        let plain = self.start(Class::Plain, now);
        let mut selection =
            self.search(if plain == Start::No { Search::NoPlain } else { Search::Any }, now);
        if (selection.class, plain) == (Some(Class::Plain), Start::IfLarge)
            && selection.known < ENOUGH_CALLS
        {
            selection = self.search(Search::NoPlain, now);
        }
        let successor = selection.class.is_none().then(|| self.search_successor(now)).flatten();
        let is_successor = successor.is_some();
        let held_back = self.hold_back_until().filter(|time| *time > now && self.waiting > 0);
        self.wake_at = selection.wake_at.into_iter().chain(held_back).min();

        let selection = successor.unwrap_or(selection);
        let (class, mut entries) = (selection.class?, Vec::with_capacity(selection.calls));
        // Those that were not reached go first next time.
        let searched = selection.picks.len();
        for (tenant, places) in &selection.picks {
            self.dequeue(*tenant, places, &mut entries);
        }
        let gone = selection.picks.iter().filter(|(it, _)| !self.tenants.contains_key(it)).count();
        let turned = if searched - gone < self.turns.len() { searched - gone } else { 1 };
        self.turns.rotate_left(turned.min(self.turns.len()));
        Some(Selected { class, entries, is_successor })
    }

    fn search_successor(&self, now: Instant) -> Option<Selection> {
        let predecessor = self.pipelining.predecessor(&self.running, self.waiting, now)?;
        let selection = self.search(Search::Successor(predecessor), now);
        (selection.calls >= ENOUGH_CALLS).then_some(selection)
    }

    /// Notes a call that no running batch stands in the way of.
    pub(super) fn note_arrival(&mut self, class: Class, now: Instant) {
        self.free_arrivals += usize::from(class == Class::Plain);
        match self.start(class, now) {
            Start::Yes => self.has_work = true,
            Start::IfLarge if self.free_arrivals >= ENOUGH_CALLS => self.has_work = true,
            _ if class == Class::Plain => {
                let held_back = self.hold_back_until().filter(|time| *time > now);
                self.wake_at = self.wake_at.into_iter().chain(held_back).min();
            }
            _ => {}
        }
    }

    fn start(&self, class: Class, now: Instant) -> Start {
        let of_class = || self.running.iter().filter(|batch| batch.class == class);
        let running = of_class().count();
        let may_start = match class {
            _ if self.delay.holds_back(class) => false,
            Class::Plain if running == 0 => true,
            Class::Plain if running >= self.limits.plain_batches => false,
            Class::Plain if self.hold_back_until().is_some_and(|time| now < time) => {
                let knows_rows =
                    of_class().flat_map(|batch| &batch.entries).all(|it| it.submission.knows_rows);
                return if running == 1 && knows_rows { Start::IfLarge } else { Start::No };
            }
            Class::Plain => true,
            Class::Bulk => running < self.limits.bulk_batches,
            Class::Contended | Class::Alone => running == 0,
            Class::Locked(_) => {
                let locked = self.running.iter().filter(|it| matches!(it.class, Class::Locked(_)));
                running == 0 && locked.count() < self.limits.locked_batches
            }
        };
        if may_start { Start::Yes } else { Start::No }
    }

    fn hold_back_until(&self) -> Option<Instant> {
        let latest = self.running.iter().rfind(|batch| batch.class == Class::Plain)?;
        Some(latest.started + LONGEST_HOLD_BACK)
    }

    /// The first call that may start decides the class.
    fn search(&self, search: Search, now: Instant) -> Selection {
        let predecessor = if let Search::Successor(id) = search { Some(id) } else { None };
        let mut selection = Selection::default();
        for tenant in &self.turns {
            let mut ahead =
                Ahead { rows: HashSet::default(), bulk: Vec::new(), locked: HashSet::default() };
            let mut places = Vec::new();
            for (place, entry) in self.tenants[tenant].entries.iter().enumerate() {
                let class = self.class(entry);
                let paused_until = entry.paused_until.filter(|time| *time > now);
                selection.wake_at = selection.wake_at.into_iter().chain(paused_until).min();
                // One successor after another would keep it from ever getting its turn.
                if predecessor.is_some() && class == Class::Plain && !entry.may_pipeline() {
                    return Selection::default();
                }
                let is_eligible = paused_until.is_none()
                    && match (search, selection.class) {
                        (Search::Successor(_), _) => class == Class::Plain,
                        (_, Some(chosen)) => chosen == class,
                        (Search::Any, None) if class == Class::Plain => true,
                        _ if class == Class::Plain => false,
                        _ => self.start(class, now) == Start::Yes,
                    };
                if !is_eligible || self.must_wait(entry, &ahead, predecessor, now) {
                    self.pass_over(entry, class, &mut ahead, now);
                } else if selection.add(entry, class, self.limits.round_size) {
                    places.push(place);
                }
                if selection.is_full {
                    break;
                }
            }
            selection.picks.push((*tenant, places));
            if selection.is_full {
                break;
            }
        }
        selection
    }

    /// Whether an earlier call, or a running batch other than its `predecessor`, has one of its rows.
    fn must_wait(
        &self,
        entry: &Entry<C>,
        ahead: &Ahead<C>,
        predecessor: Option<u64>,
        now: Instant,
    ) -> bool {
        let is_taken = |rows: &HashSet<RowId>| {
            !rows.is_empty() && entry.submission.rows.iter().any(|row| rows.contains(row))
        };
        self.running.iter().any(|batch| Some(batch.id) != predecessor && batch.claims_any(entry))
            || is_taken(&ahead.rows)
            || is_taken(&ahead.locked)
            || ahead.bulk.iter().any(|(bulk, class)| {
                share_a_row(&bulk.submission.rows, &entry.submission.rows)
                    && self.keeps_its_place(bulk, *class, ahead, now)
            })
    }

    fn pass_over<'s>(
        &self,
        entry: &'s Entry<C>,
        class: Class,
        ahead: &mut Ahead<'s, C>,
        now: Instant,
    ) {
        if entry.submission.cost >= BULK_COST {
            ahead.bulk.push((entry, class));
        } else if self.keeps_its_place(entry, class, ahead, now) {
            ahead.rows.extend(entry.submission.rows.iter());
            return;
        }
        if let Class::Locked(row) = class {
            ahead.locked.insert(row);
        }
    }

    /// A call keeps its place on all its rows, unless it waits for something slow.
    fn keeps_its_place(
        &self,
        entry: &Entry<C>,
        class: Class,
        ahead: &Ahead<C>,
        now: Instant,
    ) -> bool {
        let own = if let Class::Locked(row) = class { Some(row) } else { None };
        let is_behind_lock = |row: &RowId| Some(*row) != own && ahead.locked.contains(row);
        match class {
            Class::Alone if entry.paused_until.is_some_and(|time| time > now) => false,
            Class::Alone | Class::Locked(_) if self.start(class, now) == Start::No => false,
            _ if !ahead.locked.is_empty() && entry.submission.rows.iter().any(is_behind_lock) => {
                false
            }
            _ => !self.waits_for_slow_batch(entry),
        }
    }

    pub(super) fn waits_for_slow_batch(&self, entry: &Entry<C>) -> bool {
        self.running.iter().any(|batch| batch.class.is_slow() && batch.claims_any(entry))
    }
}

impl Selection {
    /// Says whether there was room.
    fn add<C>(&mut self, entry: &Entry<C>, class: Class, round_size: usize) -> bool {
        if self.calls > 0 && self.cost + entry.submission.cost > MAX_COST {
            self.is_full = true;
            return false;
        }
        self.class = Some(class);
        self.calls += 1;
        self.known += usize::from(entry.submission.knows_rows);
        self.cost += entry.submission.cost;
        self.is_full = self.calls >= round_size || class == Class::Alone;
        true
    }
}

fn share_a_row(a: &[RowId], b: &[RowId]) -> bool {
    let (short, long) = if a.len() < b.len() { (a, b) } else { (b, a) };
    short.iter().any(|row| long.binary_search(row).is_ok())
}
