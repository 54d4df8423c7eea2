//! Drives the scheduler with random calls, against a database that has locks, failures and stalls.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::*;

const STEPS: u64 = 2_000_000;
const DEADLINE: u64 = 10_000;
const ITEMS: usize = 24;
const QUEUE_SIZE: usize = 200;

/// Each of three tenants has a third of the items. Nobody locks the first tenant's.
const QUIET_TENANT: usize = 0;

struct Call {
    items: Vec<usize>,
    arrived: u64,
    always_fails: bool,
    has_stalled: bool,
    /// Whether it has been set apart, or has let others go first.
    may_be_overtaken: bool,
    is_answered: bool,
    /// Whether the scheduler has timed it out or shed it.
    was_dropped: bool,
}

/// A batch in the database.
struct Work {
    batch: Batch<usize>,
    predecessor: Option<u64>,
    started: u64,
    ends: u64,
}

/// Times are milliseconds.
struct World {
    seed: u64,
    rng: Rng,
    /// With long locks, stalls and a flood, under which calls may rightly time out.
    is_harsh: bool,
    scheduler: Scheduler<usize>,
    epoch: Instant,
    now: u64,
    calls: Vec<Call>,
    /// For each item, the calls that have no answer yet.
    unanswered: [BTreeSet<usize>; ITEMS],
    locked_until: [u64; ITEMS],
    /// When each item was last locked from outside, or needed by a slow batch.
    impeded_at: [Option<u64>; ITEMS],
    work: Vec<Work>,
    /// The last batch that may have a successor, until it gets one.
    predecessor: Option<u64>,
    /// The batches that have ended, each with whether it has answered all its calls.
    ended: BTreeMap<u64, bool>,
    steps: u64,
    seen: BTreeMap<&'static str, u64>,
}

#[test]
fn every_call_is_answered_once_in_time_and_in_turn() {
    let (mut steps, mut seen) = (0, BTreeMap::<_, u64>::new());
    for seed in 0.. {
        let mut world = World::new(seed);
        world.run();
        steps += world.steps;
        world.seen.into_iter().for_each(|(what, count)| *seen.entry(what).or_default() += count);
        if steps > STEPS {
            break;
        }
    }
    let all = [
        "alone",
        "blocked",
        "bulk",
        "contended",
        "locked",
        "overtaken",
        "postponed",
        "shed",
        "stall",
        "successor",
        "timeout",
    ];
    assert!(all.iter().all(|what| seen.get(what).is_some_and(|count| *count > 10)), "{seen:?}");
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let limits = Limits {
            queue_size: QUEUE_SIZE,
            // A burst then fills a batch and its successor.
            round_size: if seed.is_multiple_of(4) { 64 } else { rng.usize(16..64) },
            deadline: Duration::from_millis(DEADLINE),
            plain_batches: rng.usize(1..=3),
            bulk_batches: rng.usize(1..=2),
            locked_batches: rng.usize(0..=4),
            may_pipeline: rng.u8(..4) > 0,
            stall_after: Duration::from_secs(1),
        };
        Self {
            seed,
            rng,
            is_harsh: seed % 4 == 3,
            scheduler: Scheduler::new(limits),
            epoch: Instant::now(),
            now: 0,
            calls: Vec::new(),
            unanswered: Default::default(),
            locked_until: [0; ITEMS],
            impeded_at: [None; ITEMS],
            work: Vec::new(),
            predecessor: None,
            ended: BTreeMap::new(),
            steps: 0,
            seen: BTreeMap::new(),
        }
    }

    fn run(&mut self) {
        let mut next_tick = self.epoch;
        while self.now < 20_000 || !self.scheduler.is_idle() {
            if self.now < 20_000 {
                self.disturb();
            }
            let due: Vec<_> = self.work.extract_if(.., |work| work.ends <= self.now).collect();
            due.into_iter().for_each(|work| self.execute(work));
            if self.instant() >= next_tick {
                self.steps += 1;
                self.scheduler
                    .tick(self.instant())
                    .into_iter()
                    .for_each(|call| self.drop_call(call, "timeout"));
                next_tick = self.scheduler.next_tick(self.instant());
            }
            while let Some(batch) = self.scheduler.next_batch(self.instant()) {
                self.start(batch);
            }
            self.now += 1;
        }
        assert!(self.calls.iter().all(|call| call.is_answered), "seed {}", self.seed);
    }

    fn instant(&self) -> Instant {
        self.epoch + Duration::from_millis(self.now)
    }

    fn disturb(&mut self) {
        if !self.seed.is_multiple_of(4) && self.rng.u32(..40) == 0 {
            let longest = if self.is_harsh && self.rng.u32(..100) == 0 { 15_000 } else { 150 };
            let item = self.rng.usize(ITEMS / 3..ITEMS);
            self.locked_until[item] =
                self.locked_until[item].max(self.now + self.rng.u64(..longest));
        }
        for item in (0..ITEMS).filter(|item| self.locked_until[*item] > self.now) {
            self.impeded_at[item] = self.impeded_at[item].max(Some(self.now));
        }
        let is_flood = self.is_harsh && self.now % 5000 < 100;
        for _ in 0..if is_flood { 20 } else { 0 } {
            self.submit(2);
        }
        if self.seed.is_multiple_of(4) && self.now.is_multiple_of(250) {
            (0..QUEUE_SIZE * 2 / 3).for_each(|_| self.submit(1));
        }
        if self.rng.u32(..4) == 0 {
            let tenant = self.rng.usize(..3);
            self.submit(tenant);
        }
    }

    fn submit(&mut self, tenant: usize) {
        let (count, id) = (*self.rng.choice(&[1, 1, 1, 2, 3]).unwrap(), self.calls.len());
        let mut items =
            self.rng.choose_multiple(tenant * ITEMS / 3..(tenant + 1) * ITEMS / 3, count);
        items.sort_unstable();
        let submission = Submission {
            call: id,
            tenant: RowId(tenant as u64),
            rows: items.iter().map(|item| RowId(*item as u64)).collect(),
            knows_rows: true,
            may_pipeline: self.rng.u32(..300) > 0,
            cost: if self.rng.u32(..200) == 0 { 500 } else { count },
            deadline: self.instant() + Duration::from_millis(DEADLINE),
        };
        items.iter().for_each(|item| _ = self.unanswered[*item].insert(id));
        self.calls.push(Call {
            items,
            arrived: self.now,
            always_fails: self.rng.u32(..2000) == 0,
            has_stalled: false,
            may_be_overtaken: false,
            is_answered: false,
            was_dropped: false,
        });
        self.steps += 1;
        if let Some(shed) = self.scheduler.submit(submission, self.instant()) {
            self.drop_call(shed, "shed");
        }
    }

    fn start(&mut self, batch: Batch<usize>) {
        self.steps += 1;
        let mut took = self.rng.u64(1..12);
        match batch.class {
            Class::Plain => {}
            Class::Bulk => (took, _) = (took * 8, self.count("bulk")),
            Class::Contended => self.count("contended"),
            Class::Locked(_) => self.count("locked"),
            Class::Alone => self.count("alone"),
        }
        let may_stall =
            self.is_harsh && batch.calls.iter().all(|call| !self.calls[*call].has_stalled);
        if may_stall && self.rng.u32(..1500) == 0 {
            batch.calls.iter().for_each(|call| self.calls[*call].has_stalled = true);
            took = *self.rng.choice(&[1500, u64::from(u32::MAX)]).unwrap();
            self.count("stall");
        }
        self.note_impeded(&batch, self.now + took);
        let predecessor = batch.is_successor.then(|| self.predecessor.take().unwrap());
        self.predecessor = batch.may_have_successor.then_some(batch.id).or(self.predecessor);
        self.work.push(Work { batch, predecessor, started: self.now, ends: self.now + took });
    }

    fn note_impeded(&mut self, batch: &Batch<usize>, until: u64) {
        for call in batch.calls.iter().filter(|_| batch.class.is_slow()) {
            for item in &self.calls[*call].items {
                self.impeded_at[*item] = self.impeded_at[*item].max(Some(until));
            }
        }
    }

    /// What a worker and the database would make of a batch.
    fn execute(&mut self, work: Work) {
        let Work { batch, predecessor, started, .. } = work;
        let may_commit = predecessor.map_or(Some(true), |id| self.ended.get(&id).copied());
        let is_locked = |item: &usize| self.locked_until[*item] > self.now;
        let items = || batch.calls.iter().flat_map(|call| &self.calls[*call].items);
        let longest_wait = match batch.class {
            Class::Locked(row) if is_locked(&(row.0 as usize)) => Some(DEADLINE),
            Class::Contended if items().any(is_locked) => Some(250),
            _ if may_commit.is_none() => Some(20),
            _ => None,
        };
        if longest_wait.is_some_and(|longest| self.now < started + longest) {
            return self.work.push(Work { batch, predecessor, started, ends: self.now + 1 });
        }
        let shared_rows =
            items().filter(|_| self.seed % 2 == 1).map(|item| RowId(*item as u64)).collect();
        let has_failed = longest_wait.is_some() || self.rng.u32(..50) == 0;
        let is_postponed = batch.is_successor
            && (has_failed || may_commit != Some(true) || items().any(is_locked));
        if batch.is_successor {
            self.count(if is_postponed { "postponed" } else { "successor" });
        }
        let pause = Duration::from_millis(self.rng.u64(1..50));
        let outcome = |call: &usize| match has_failed {
            _ if is_postponed => Outcome::Postponed,
            true => Outcome::Failed { pause, alone: false },
            false => self.decide(*call, pause),
        };
        let outcomes: Vec<_> = batch.calls.iter().map(outcome).collect();
        self.ended.insert(batch.id, outcomes.iter().all(|it| *it == Outcome::Answered));
        self.note_impeded(&batch, self.now);
        self.steps += 1;
        self.scheduler.finish(BatchResult { id: batch.id, outcomes, shared_rows }, self.instant());
    }

    fn decide(&mut self, id: usize, pause: Duration) -> Outcome {
        let call = &mut self.calls[id];
        if call.is_answered {
            return Outcome::Answered;
        }
        if let Some(&item) = call.items.iter().find(|item| self.locked_until[**item] > self.now) {
            self.count("blocked");
            return Outcome::Blocked { row: RowId(item as u64), pause };
        }
        if call.always_fails || self.rng.u32(..1000) == 0 {
            call.may_be_overtaken = true;
            return if call.always_fails {
                Outcome::Failed { pause, alone: true }
            } else {
                Outcome::Unfinished
            };
        }
        self.check_order(id);
        self.answer(id);
        Outcome::Answered
    }

    /// An earlier call for one of its items must be waiting for another row, or be set apart.
    fn check_order(&mut self, id: usize) {
        let mut overtaken = 0;
        for item in &self.calls[id].items {
            for earlier in self.unanswered[*item].range(..id) {
                let call = &self.calls[*earlier];
                // A row counts as contended for a second after the evidence.
                let is_impeded = |other: &usize| {
                    other != item
                        && self.impeded_at[*other].is_some_and(|time| time + 1000 >= call.arrived)
                };
                let is_excused = call.may_be_overtaken || call.items.iter().any(is_impeded);
                assert!(is_excused, "call {id} overtook call {earlier} with seed {}", self.seed);
                overtaken += 1;
            }
        }
        *self.seen.entry("overtaken").or_default() += overtaken;
    }

    fn drop_call(&mut self, id: usize, how: &'static str) {
        let (call, seed) = (&mut self.calls[id], self.seed);
        assert!(
            !std::mem::replace(&mut call.was_dropped, true),
            "call {id} twice with seed {seed}"
        );
        // A stalled batch may have answered it meanwhile.
        if call.is_answered {
            return assert!(call.has_stalled, "call {id} was answered already with seed {seed}");
        }
        let is_quiet = call.items[0] / (ITEMS / 3) == QUIET_TENANT;
        // Behind a stalled batch, even the quiet tenant can come to fill its share of the queue.
        let quiet_calls =
            self.unanswered[..ITEMS / 3].iter().flatten().collect::<BTreeSet<_>>().len();
        let is_over_share = how == "shed" && quiet_calls >= QUEUE_SIZE / 3;
        let may_fail = call.always_fails || self.is_harsh && (!is_quiet || is_over_share);
        assert!(may_fail, "call {id} has starved ({how}) with seed {seed}");
        self.count(how);
        self.answer(id);
    }

    fn answer(&mut self, id: usize) {
        let call = &mut self.calls[id];
        assert!(self.now <= call.arrived + DEADLINE, "call {id} is late with seed {}", self.seed);
        call.is_answered = true;
        call.items.iter().for_each(|item| _ = self.unanswered[*item].remove(&id));
    }

    fn count(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }
}
