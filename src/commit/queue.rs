//! The threads around the scheduler: workers that run its batches, and a timer.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::call::{Call, Reply};
use super::pipeline::{self, FromPredecessor, Links};
use super::scheduler::{Batch, Limits, Outcome, Scheduler, TICK};
use super::submissions::Submissions;
use super::{Context, HostRow, batch, host_rows};
use crate::db::{Database, Drained, InFlight};
use crate::rules::Command;

/// Workers beyond those that run a batch: one answers the last while another starts the next.
const SPARE_WORKERS: usize = 2;

/// Answering this many calls takes less time than waking another worker for the next batch.
const SMALL_BATCH: usize = 8;

/// How long a worker stays awake after a small batch. Waking it again would cost a lone caller a
/// fifth of its time.
const LINGER: Duration = Duration::from_micros(100);

/// Dropping it waits for the calls that it has accepted, and ends the threads.
pub struct Queue(pub(super) Arc<Shared>);

pub struct Shared {
    pub context: Context,
    pub submissions: Submissions,
    pub in_flight: InFlight,
    state: Mutex<State>,
    wake_worker: Condvar,
    wake_timer: Condvar,
}

struct State {
    scheduler: Scheduler<Arc<Call>>,
    /// The next successor's end of the channel to its predecessor.
    open_link: Option<FromPredecessor>,
    is_closed: bool,
    timer_sleeps: bool,
    workers: usize,
    /// Workers that run a batch, stalled ones included.
    busy: usize,
    /// Workers that wait to be woken.
    parked: usize,
    /// Whether a worker is about to look for work again, and so needs no waking.
    lingering: bool,
    threads: Vec<JoinHandle<()>>,
}

impl State {
    fn link(&mut self, batch: &Batch<Arc<Call>>) -> Links {
        let predecessor = self.open_link.take_if(|_| batch.is_successor);
        let successor = batch.may_have_successor.then(|| {
            let (sender, receiver) = pipeline::link();
            self.open_link = Some(receiver);
            sender
        });
        Links { predecessor, successor }
    }
}

impl Queue {
    pub fn start(context: Context) -> io::Result<Self> {
        context.database.pool.reserve_for_rounds();
        let state = State {
            scheduler: Scheduler::new(limits(&context.database)),
            open_link: None,
            is_closed: false,
            timer_sleeps: false,
            workers: 0,
            busy: 0,
            parked: 0,
            lingering: false,
            threads: Vec::new(),
        };
        let queue = Self(Arc::new(Shared {
            submissions: Submissions::new(context.memory.clone()),
            context,
            in_flight: InFlight::default(),
            state: Mutex::new(state),
            wake_worker: Condvar::new(),
            wake_timer: Condvar::new(),
        }));
        let mut state = queue.0.state.lock();
        queue.0.spawn(&mut state, "stockroom-timer", Shared::keep_time)?;
        queue.0.add_worker(&mut state)?;
        drop(state);
        Ok(queue)
    }

    pub fn submit(&self, command: Command, rows: Vec<HostRow>, timeout: Duration) -> Reply {
        let pool = &self.0.context.database.pool;
        let (call, reply) = Call::new(command, rows, timeout, self.0.in_flight.token());
        match host_rows::check_connection(&call.host_rows, pool.connection_type) {
            Ok(()) => self.0.push(call),
            Err(mismatch) => call.answer(Err(mismatch)),
        }
        reply
    }

    /// Ends when every call that has been accepted so far is answered.
    pub fn drain(&self) -> Drained {
        self.0.in_flight.drain()
    }
}

fn limits(Database { settings, pool, .. }: &Database) -> Limits {
    let connections = if pool.dialect.has_row_locks() { pool.size } else { 1 };
    // Two connections are kept for plain batches and reads. Half of the rest may wait for rows.
    let locked_batches = connections.saturating_sub(2) / 2;
    Limits {
        queue_size: settings.queue_size,
        round_size: settings.round_size,
        deadline: settings.deadline,
        plain_batches: connections.div_ceil(2).min(3),
        bulk_batches: (locked_batches / 2).max(1),
        locked_batches,
        may_pipeline: connections > 2 && batch::may_skip_locks(pool),
        stall_after: batch::connection_wait(settings) * 3 + pool.dialect.lock_overrun(),
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // A waker may drop the last handle on one of these very threads.
        let is_ours = |thread: &JoinHandle<()>| thread.thread().id() == thread::current().id();
        let may_wait = !thread::panicking() && !self.0.state.lock().threads.iter().any(is_ours);
        if may_wait {
            let _ = self.drain().recv();
        }
        let mut state = self.0.state.lock();
        state.is_closed = true;
        // A worker may be stuck on a silent socket.
        let threads = std::mem::take(&mut state.threads);
        let is_idle = state.scheduler.is_idle() && state.busy == 0;
        drop(state);
        self.0.wake_worker.notify_all();
        self.0.wake_timer.notify_all();
        if may_wait && is_idle {
            threads.into_iter().for_each(|thread| drop(thread.join()));
        }
    }
}

impl Shared {
    pub fn push(self: &Arc<Self>, call: Arc<Call>) {
        let (now, submission) = (call.arrived, self.submissions.describe(call));
        let mut state = self.state.lock();
        if std::mem::take(&mut state.timer_sleeps) {
            self.wake_timer.notify_one();
        }
        let had_work = state.scheduler.has_work();
        let shed = state.scheduler.submit(submission, now);
        if had_work {
            drop(state)
        } else {
            self.dispatch(state)
        }
        if let Some(call) = shed {
            call.shed();
        }
    }

    /// Finds a worker if there is work. If all are busy, the first to finish comes.
    fn dispatch(self: &Arc<Self>, mut state: MutexGuard<State>) {
        if state.lingering || !state.scheduler.has_work() {
            return;
        }
        let most_busy = self.context.database.pool.most_leases();
        if state.parked > 0 {
            drop(state);
            self.wake_worker.notify_one();
        } else if state.workers < state.busy.min(most_busy) + SPARE_WORKERS
            && let Err(error) = self.add_worker(&mut state)
        {
            drop(state);
            shielded(|| tracing::warn!(%error, "cannot start another worker"));
        }
    }

    fn add_worker(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        self.spawn(state, "stockroom-round", Self::work)?;
        state.workers += 1;
        Ok(())
    }

    fn spawn(
        self: &Arc<Self>,
        state: &mut State,
        name: &str,
        run: fn(&Arc<Self>),
    ) -> io::Result<()> {
        let shared = self.clone();
        state.threads.push(thread::Builder::new().name(name.into()).spawn(move || run(&shared))?);
        Ok(())
    }

    fn work(self: &Arc<Self>) {
        let mut linger = false;
        while let Some((batch, links)) = self.next_batch(linger) {
            let (result, answers) = batch::run(&self.context, &batch, links);
            if result.outcomes.iter().any(|outcome| *outcome != Outcome::Answered) {
                // A pause may be shorter than a tick.
                self.wake_timer.notify_one();
            }
            let mut state = self.state.lock();
            state.busy -= 1;
            state.scheduler.finish(result, Instant::now());
            linger = batch.calls.len() <= SMALL_BATCH && !state.lingering && state.busy == 0;
            state.lingering |= linger;
            // Waking hundreds of callers takes a while, so the next batch starts first.
            self.dispatch(state);
            for (call, answer) in batch.calls.iter().zip(answers) {
                answer.into_iter().for_each(|answer| shielded(|| call.answer(answer)));
            }
        }
    }

    fn next_batch(self: &Arc<Self>, linger: bool) -> Option<(Batch<Arc<Call>>, Links)> {
        let mut state = self.state.lock();
        let mut lingers_until = linger.then(|| Instant::now() + LINGER);
        loop {
            let now = Instant::now();
            let batch = state.scheduler.next_batch(now);
            if lingers_until.take_if(|until| batch.is_some() || now >= *until).is_some() {
                state.lingering = false;
            }
            if let Some(batch) = batch {
                let links = state.link(&batch);
                state.busy += 1;
                self.dispatch(state);
                return Some((batch, links));
            }
            if lingers_until.is_some() {
                MutexGuard::unlocked(&mut state, thread::yield_now);
                continue;
            }
            if state.is_closed && state.scheduler.is_idle() {
                state.workers -= 1;
                self.wake_worker.notify_all();
                return None;
            }
            state.parked += 1;
            match state.scheduler.delayed_until() {
                Some(time) => drop(self.wake_worker.wait_until(&mut state, time)),
                None => self.wake_worker.wait(&mut state),
            }
            state.parked -= 1;
        }
    }

    /// Keeps the deadlines. Diesel cannot cancel a query, so a worker cannot be trusted to.
    fn keep_time(self: &Arc<Self>) {
        loop {
            let mut state = self.state.lock();
            if !state.scheduler.is_idle() {
                let next_tick = state.scheduler.next_tick(Instant::now());
                self.wake_timer.wait_until(&mut state, next_tick);
            } else if state.is_closed {
                self.wake_worker.notify_all();
                return;
            } else {
                state.timer_sleeps = true;
                self.wake_timer.wait(&mut state);
                if !state.is_closed {
                    // Under light load, this is what keeps each call from having to wake us.
                    self.wake_timer.wait_for(&mut state, TICK);
                }
            }
            let overdue = state.scheduler.tick(Instant::now());
            self.dispatch(state);
            overdue.iter().for_each(|call| shielded(|| call.time_out()));
        }
    }
}

/// An answer runs the host's recorder and waker, whose panic must not end one of our threads.
fn shielded(answer: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(answer));
}
