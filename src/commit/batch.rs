//! Runs a batch on a worker: picks the cheapest kind of round that may work, and deals with
//! failures.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Context;
use super::call::Call;
use super::pipeline::Links;
use super::recovery::{Failure, Next, Stage, Strategy, next_step};
use super::round::{Decided, Round};
use super::scheduler::{Batch, BatchResult, Class, MAX_COST, Outcome};
use crate::db::{
    Fault, FaultKind, Lease, Pool, RowId, Scope, Session, Settings, Use, Wait, block_on,
};
use crate::rules::{Answer, BULK_COST, ItemChange, Verdict};
use crate::storage::{self, Locking};
use crate::{Result, telemetry};

/// How long a contended batch waits for each row. It holds its other rows meanwhile.
const BRIEF_WAIT: Duration = Duration::from_millis(250);

/// Into how many parts a failing group is split. Each failure may cost a lock wait.
const PARTS: usize = 16;

/// How many calls must fail alone, and alike, for a fault to count as everybody's.
const SAMPLE: usize = 8;

/// The longest that a batch waits for a connection.
pub fn connection_wait(settings: &Settings) -> Duration {
    (settings.deadline / 10).min(Duration::from_secs(1))
}

/// Whether a write can fail at once at a locked row. MySQL would wait for a second.
pub fn may_skip_locks(pool: &Pool) -> bool {
    pool.dialect.writes_in_one_statement() || pool.keeps_settings()
}

/// Gives the result for the scheduler, and each call's answer if it has one.
pub fn run(
    context: &Context,
    batch: &Batch<Arc<Call>>,
    links: Links,
) -> (BatchResult, Vec<Option<Result<Answer>>>) {
    let calls = batch.calls.len();
    let result = BatchResult {
        id: batch.id,
        outcomes: vec![Outcome::Answered; calls],
        shared_rows: Vec::new(),
    };
    let answers = std::iter::repeat_with(|| None).take(calls).collect();
    let mut run = BatchRun { context, batch, links, result, answers };
    let everybody: Vec<_> = (0..calls).collect();
    if catch_unwind(AssertUnwindSafe(|| run.start(&everybody))).is_err() {
        let fault = Fault::new(FaultKind::Other, "the round panicked");
        let unanswered = everybody.into_iter().filter(|index| run.answers[*index].is_none());
        run.fail(&Vec::from_iter(unanswered), &fault);
    }
    (run.result, run.answers)
}

/// A group is some of the batch's calls, by their indexes.
struct BatchRun<'b> {
    context: &'b Context,
    batch: &'b Batch<Arc<Call>>,
    /// The first round takes them.
    links: Links,
    result: BatchResult,
    answers: Vec<Option<Result<Answer>>>,
}

impl<'b> BatchRun<'b> {
    fn start(&mut self, everybody: &[usize]) {
        let _span = tracing::debug_span!("stockroom.round", calls = everybody.len()).entered();
        telemetry::round(self.batch.calls.iter().map(|call| call.arrived));
        if !self.is_too_large() {
            self.serve(everybody);
        }
    }

    /// Measures the holds that the scheduler knew nothing of, and says whether they make the batch
    /// too large.
    fn is_too_large(&mut self) -> bool {
        let calls = &self.batch.calls;
        let unknown: Vec<_> = calls.iter().filter(|call| call.hold_size.get().is_none()).collect();
        if unknown.is_empty() || calls.len() == 1 {
            return false;
        }
        let orders: Vec<_> =
            unknown.iter().filter_map(|call| call.command.needs().order()).collect();
        let database = &self.context.database;
        let deadline = Instant::now() + connection_wait(&database.settings);
        let sizes = database
            .read_as(Use::Round, deadline, async |it| storage::holds::sizes(it, &orders).await);
        // If this has failed, so will the round, which knows what to do about it.
        for (call, size) in unknown.iter().zip(sizes.unwrap_or_default()) {
            call.hold_size.get_or_init(|| size);
        }
        let costs = || {
            calls.iter().map(|call| call.command.needs().cost(*call.hold_size.get().unwrap_or(&0)))
        };
        let has_bulk = self.batch.class == Class::Plain && costs().any(|cost| cost >= BULK_COST);
        let is_too_large = has_bulk || costs().sum::<usize>() > MAX_COST;
        if is_too_large {
            self.result.outcomes = costs().map(|cost| Outcome::Measured { cost }).collect();
        }
        is_too_large
    }

    fn serve(&mut self, group: &[usize]) {
        let started = Instant::now();
        let Err((next, failure)) = self.attempt(group) else { return };
        tracing::debug!(cause = %failure.fault.cause, calls = group.len(), "a round failed");
        match next {
            Next::Isolate { .. } if group.len() > 1 => self.isolate(group, next, &failure),
            _ => self.give_up(group, next, &failure, started.elapsed()),
        }
    }

    /// Runs rounds for as long as each failure teaches us something.
    fn attempt(&mut self, group: &[usize]) -> Result<(), (Next, Failure)> {
        let calls: Vec<&Call> = group.iter().map(|index| &*self.batch.calls[*index]).collect();
        let database = &self.context.database;
        let purpose = if matches!(self.batch.class, Class::Plain | Class::Alone) {
            Use::Round
        } else {
            Use::SlowRound
        };
        let mut links = std::mem::take(&mut self.links);
        let is_successor = links.predecessor.is_some();
        let lease =
            database.pool.get(purpose, Instant::now() + connection_wait(&database.settings));
        let mut lease = lease.map_err(|fault| {
            let next = if fault.is_transient() { Next::Pause } else { Next::Fail(fault.kind) };
            (next, Failure { fault, stage: Stage::Read, scope: Scope::Own })
        })?;
        let mut strategy = match is_successor {
            true => Strategy::new(Locking::None, false, Wait::NONE),
            false => self.first_strategy(&calls, &mut lease),
        };
        let first = strategy.read;
        let outcome = loop {
            let round = Round::new(self.context, &mut lease, &calls, &mut strategy);
            let mut failure = match block_on(round.linked(std::mem::take(&mut links)).run()) {
                Ok(decided) => break Ok(decided),
                Err(failure) => failure,
            };
            failure.fault = lease.diagnose(failure.fault);
            telemetry::failed_attempt(failure.fault.kind == FaultKind::Conflict);
            // Its predecessor's calls may have to go again, and first.
            if is_successor && failure.fault.kind != FaultKind::InDoubt {
                self.result.outcomes.fill(Outcome::Postponed);
                return Ok(());
            }
            let has_row_locks = database.pool.dialect.has_row_locks();
            match next_step(&failure, &mut strategy, self.requeues(group), has_row_locks) {
                Next::Retry => {}
                next => break Err((next, failure)),
            }
        };
        drop(lease);
        let mut fast_paths = self.context.fast_paths.lock();
        if first.locking == Locking::None {
            fast_paths.skip_locks.record(strategy.read.locking == Locking::None);
        }
        if !first.keys {
            fast_paths.skip_key_read.record(!strategy.read.keys);
        }
        if !strategy.rejected.is_empty() {
            fast_paths.skip_savepoint.leave_out();
        }
        fast_paths.wrote_nothing =
            outcome.as_ref().is_ok_and(|it| !it.items.iter().any(ItemChange::is_changed));
        drop(fast_paths);
        outcome.map(|decided| self.accept(group, decided))
    }

    fn first_strategy(&self, calls: &[&Call], lease: &mut Lease) -> Strategy {
        let mut fast_paths = self.context.fast_paths.lock();
        let (locking, wait) = match self.batch.class {
            Class::Locked(row) => {
                let last =
                    calls.iter().map(|call| call.deadline).max().unwrap_or_else(Instant::now);
                (Locking::After(row), Wait::Until(last))
            }
            Class::Contended => {
                let longest = connection_wait(&self.context.database.settings);
                (Locking::All, Wait::Each(BRIEF_WAIT.min(longest)))
            }
            _ if !self.batch.is_retry
                && may_skip_locks(&self.context.database.pool)
                && !lease.in_transaction().unwrap_or(true)
                && calls.iter().all(|call| call.command.needs().counters_only)
                && fast_paths.skip_locks.is_due() =>
            {
                (Locking::None, Wait::NONE)
            }
            _ => (Locking::Free, Wait::NONE),
        };
        let needs_keys = |call: &&Call| call.command.needs().scans_ledger() || call.is_in_doubt();
        let keys = !fast_paths.skip_key_read.is_due() || calls.iter().any(needs_keys);
        Strategy {
            expects_duplicates: self.batch.is_retry
                && self.batch.calls.iter().any(|call| call.has_failed()),
            expects_bad_rows: !fast_paths.skip_savepoint.is_due(),
            expects_no_writes: keys && fast_paths.wrote_nothing,
            ..Strategy::new(locking, keys, wait)
        }
    }

    fn accept(&mut self, group: &[usize], decided: Decided) {
        let is_contended = matches!(self.batch.class, Class::Contended | Class::Locked(_));
        if is_contended {
            let known = |name| self.context.memory.states.get(name).map(|state| state.version);
            let shared = decided
                .items
                .iter()
                .filter(|it| known(&it.name) != it.seen.as_ref().map(|seen| seen.version));
            self.result.shared_rows.extend(shared.map(|item| RowId::of(&item.name)));
        }
        if is_contended || may_skip_locks(&self.context.database.pool) {
            decided.remember(self.context);
        }
        (self.context.announce)(&mut decided.versions());
        for (&index, verdict) in group.iter().zip(decided.verdicts) {
            let call = &self.batch.calls[index];
            match verdict {
                None => {}
                Some(Verdict::Accepted(answer)) => self.answers[index] = Some(Ok(answer)),
                // An earlier commit of the call could still arrive, and prove the refusal wrong.
                Some(Verdict::Refused(_) | Verdict::RefusedAndClosed(_)) if call.is_in_doubt() => {
                    self.requeue(
                        index,
                        Outcome::Failed { pause: self.pause(&[index]), alone: true },
                        None,
                    );
                }
                Some(Verdict::Refused(error) | Verdict::RefusedAndClosed(error)) => {
                    self.answers[index] = Some(Err(error));
                }
                Some(Verdict::Blocked(item)) => {
                    let (row, pause) = (RowId::of(&item), self.pause(&[index]));
                    call.await_row(item);
                    self.requeue(index, Outcome::Blocked { row, pause }, None);
                }
                Some(Verdict::Unfinished) => self.result.outcomes[index] = Outcome::Unfinished,
            }
        }
    }

    /// Splits a group that has failed, so that each caller gets its own error.
    ///
    /// That takes more attempts than there are calls if the fault is everybody's, as a full disk
    /// is. So a sample is tried first, unless the fault is plainly about some values, or a batch
    /// writer has ended the transaction.
    fn isolate(&mut self, group: &[usize], next: Next, failure: &Failure) {
        let mut rest = group.to_vec();
        if group.len() > PARTS && !failure.fault.is_about_data() && failure.stage != Stage::HostRows
        {
            let (mut alike, text) = (Vec::new(), failure.fault.cause.to_string());
            for index in self.sample(group) {
                rest.retain(|other| *other != index);
                match self.attempt(&[index]) {
                    Err((_, own)) if own.fault.cause.to_string() == text => alike.push(index),
                    Err((next, own)) => {
                        self.give_up(&[index], next, &own, Duration::ZERO);
                        break;
                    }
                    Ok(()) => break,
                }
            }
            if alike.len() == SAMPLE {
                let may_pass = next == Next::Isolate { may_pass: true };
                let next = if may_pass { Next::Pause } else { Next::Fail(failure.fault.kind) };
                return self.give_up(group, next, failure, Duration::ZERO);
            }
            self.give_up(&alike, next, failure, Duration::ZERO);
        }
        rest.chunks(rest.len().div_ceil(PARTS)).for_each(|part| self.serve(part));
    }

    /// Calls that are as unlike as can be told: those for the rarest items, from all over the
    /// group.
    fn sample(&self, group: &[usize]) -> Vec<usize> {
        let first_item = |index: &usize| self.batch.calls[*index].command.needs().items().next();
        let mut counts: HashMap<_, usize> = HashMap::default();
        group.iter().for_each(|index| *counts.entry(first_item(index)).or_default() += 1);
        let mut sample = group.to_vec();
        fastrand::shuffle(&mut sample);
        // Each call of an item ranks lower than the one before, so that all items get a turn.
        let mut taken: HashMap<_, usize> = HashMap::default();
        let mut rank = |index: &usize| {
            let taken = taken.entry(first_item(index)).and_modify(|it| *it += 1).or_default();
            (*taken, counts[&first_item(index)])
        };
        let mut ranked: Vec<_> = sample.into_iter().map(|index| (rank(&index), index)).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().take(SAMPLE).map(|(_, index)| index).collect()
    }

    /// Ends the attempts at `group` in this batch, the last of which `took` so long.
    fn give_up(&mut self, group: &[usize], next: Next, failure: &Failure, took: Duration) {
        let outcome = match next {
            Next::Fail(kind) => return self.fail(group, &failure.fault.clone().becomes(kind)),
            Next::Isolate { may_pass: false } => return self.fail(group, &failure.fault),
            // It has kept others from its rows, so they get at least as long.
            Next::Isolate { may_pass: true } => {
                Outcome::Failed { pause: took + self.pause(group), alone: true }
            }
            Next::Pause | Next::Retry => Outcome::Failed { pause: self.pause(group), alone: false },
        };
        group.iter().for_each(|index| self.requeue(*index, outcome, Some(&failure.fault)));
    }

    fn requeue(&mut self, index: usize, outcome: Outcome, fault: Option<&Fault>) {
        let call = &self.batch.calls[index];
        if !call.is_answered() {
            call.note_requeue(fault.map(|fault| &fault.cause));
            self.result.outcomes[index] = outcome;
        }
    }

    fn fail(&mut self, group: &[usize], fault: &Fault) {
        for &index in group {
            self.answers[index] = Some(Err(self.batch.calls[index].error(fault.clone())));
            self.result.outcomes[index] = Outcome::Answered;
        }
    }

    fn requeues(&self, group: &[usize]) -> u32 {
        group.iter().map(|index| self.batch.calls[*index].requeues()).max().unwrap_or(0)
    }

    fn pause(&self, group: &[usize]) -> Duration {
        self.context.database.settings.retry.pause(self.requeues(group))
    }
}
