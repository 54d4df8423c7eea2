//! Threads behind a bounded queue, which start on demand and end with their owner.
//!
//! A blocking job cannot be stopped, but its [`Slot`] can be released. Its thread then no longer
//! counts towards the pool's size, and a spare thread takes over.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

type Job = Box<dyn FnOnce(Slot) + Send>;

pub(super) struct Pool(Arc<Shared>);

struct Shared {
    name: &'static str,
    size: usize,
    spares: usize,
    queue_size: usize,
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    /// By the time that each is due, and then by arrival.
    queue: BTreeMap<(Instant, u64), Job>,
    arrivals: u64,
    /// The threads that count towards the size.
    workers: usize,
    /// The workers that are running a job.
    busy: usize,
    /// The threads that are running a job whose slot was released.
    released: usize,
    is_closed: bool,
}

impl Pool {
    /// It has `min_spares` spare threads, or `size` if that is more.
    pub fn new(name: &'static str, size: usize, min_spares: usize, queue_size: usize) -> Self {
        let (spares, state, has_work) = (min_spares.max(size), Mutex::default(), Condvar::new());
        Self(Arc::new(Shared { name, size, spares, queue_size, state, has_work }))
    }

    /// Queues `job` to run after `delay`. Returns false if there is no room or no thread for it.
    pub fn try_run(&self, delay: Duration, job: impl FnOnce(Slot) + Send + 'static) -> bool {
        let mut state = self.0.state.lock();
        let has_room = state.queue.len() < self.0.queue_size;
        let Some(due) = Instant::now().checked_add(delay).filter(|_| has_room) else {
            return false;
        };
        state.arrivals += 1;
        let place = (due, state.arrivals);
        state.queue.insert(place, Box::new(job));
        self.0.spawn_workers(&mut state);
        if state.workers == 0 {
            state.queue.remove(&place);
            return false;
        }
        self.0.has_work.notify_one();
        true
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.has_work.notify_all();
    }
}

impl Shared {
    /// Starts as many threads as the jobs need, and the limits and the system allow.
    fn spawn_workers(self: &Arc<Self>, state: &mut State) {
        let allowed = self.size.min(self.size + self.spares - state.released);
        while state.workers < allowed.min(state.busy + state.queue.len()) {
            let pool = Arc::clone(self);
            if thread::Builder::new().name(self.name.into()).spawn(move || pool.work()).is_err() {
                return;
            }
            state.workers += 1;
        }
    }

    fn work(self: Arc<Self>) {
        let mut state = self.state.lock();
        while let Some(job) = self.next_job(&mut state) {
            let slot = Slot { pool: Arc::clone(&self), is_held: Arc::new(AtomicBool::new(true)) };
            state.busy += 1;
            MutexGuard::unlocked(&mut state, || {
                // The host's `Clone`, `Hash` or `Drop` may panic.
                let _ = catch_unwind(AssertUnwindSafe(|| job(slot.clone())));
            });
            if slot.is_held.swap(false, Relaxed) {
                state.busy -= 1;
                continue;
            }
            state.released -= 1;
            if state.workers == self.size {
                return;
            }
            state.workers += 1;
        }
    }

    /// Waits for a job to fall due, or for the pool to close.
    fn next_job(&self, state: &mut MutexGuard<'_, State>) -> Option<Job> {
        while !state.is_closed {
            match state.queue.keys().next() {
                None => self.has_work.wait(state),
                Some(&(due, _)) if due > Instant::now() => {
                    self.has_work.wait_until(state, due);
                }
                Some(_) => {
                    // This may have been the only worker that knew when the next job is due.
                    if state.queue.len() > 1 {
                        self.has_work.notify_one();
                    }
                    return state.queue.pop_first().map(|(_, job)| job);
                }
            }
        }
        None
    }
}

/// A running job's share of the pool's size.
#[derive(Clone)]
pub(super) struct Slot {
    pool: Arc<Shared>,
    /// Changes only under the pool's lock.
    is_held: Arc<AtomicBool>,
}

impl Slot {
    /// Lets another job start in place of this one. Does nothing once the job has ended.
    pub fn release(&self) {
        self.release_locked(&mut self.pool.state.lock());
    }

    /// Releases the slot only if a spare thread can replace it. Returns false if it is still held.
    pub fn try_release(&self) -> bool {
        let mut state = self.pool.state.lock();
        if state.released < self.pool.spares {
            self.release_locked(&mut state);
        }
        !self.is_held.load(Relaxed)
    }

    fn release_locked(&self, state: &mut State) {
        if self.is_held.swap(false, Relaxed) {
            state.workers -= 1;
            state.busy -= 1;
            state.released += 1;
            self.pool.spawn_workers(state);
        }
    }
}
