//! Moves blocking work off an async caller's executor.
//!
//! Work starts when its turn comes, not when its future is next polled, so a future that is left
//! alone holds nobody up.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Instant;

use futures_lite::future;
use futures_timer::Delay;
use parking_lot::{Mutex, MutexGuard};

use super::{Caller, Drained, InFlight, Token, time_left};
use crate::{Error, Result};

const TIMED_OUT: Error = Error::TimedOut { key: None, cause: None };

/// Called with its argument, or with the reason why it will not run.
type Work<A> = Box<dyn FnOnce(Result<A>) + Send>;

/// Work that takes an `A`. Whoever takes it out decides whether it runs.
pub struct Task<A>(Arc<Mutex<Option<Work<A>>>>);

/// Withdraws a task that has not started, at the latest when it is dropped.
struct Withdrawal<A>(Task<A>);

impl<A> Task<A> {
    fn take(&self) -> Option<Work<A>> {
        self.0.lock().take()
    }
}

impl<A> Drop for Withdrawal<A> {
    fn drop(&mut self) {
        drop(self.0.take());
    }
}

/// Makes a task of `work`, and the future of its outcome. Work that has started by `deadline` runs
/// to its end, even if the future is dropped. Otherwise it never runs.
pub fn task<A: Send + 'static, T: Send + 'static>(
    deadline: Instant,
    work: impl FnOnce(A) -> T + Send + 'static,
) -> (Task<A>, impl Future<Output = Result<T>> + Send) {
    let (sender, receiver) = oneshot::async_channel();
    let span = tracing::Span::current();
    let work = move |argument: Result<A>| {
        let argument =
            argument.and_then(|it| (Instant::now() < deadline).then_some(it).ok_or(TIMED_OUT));
        let run = |argument| catch_unwind(AssertUnwindSafe(|| span.in_scope(|| work(argument))));
        let _ = sender.send(argument.map(run));
    };
    let task = Task(Arc::new(Mutex::new(Some(Box::new(work) as Work<A>))));
    let withdrawal = Withdrawal(Task(task.0.clone()));
    let outcome = async move {
        let too_late = async move {
            if withdrawal.0.0.lock().is_some() {
                Delay::new(time_left(deadline)).await;
            }
            // This drops the sender, unless the work has started.
            drop(withdrawal);
            future::pending().await
        };
        let outcome = future::or(receiver, too_late).await.map_err(|_| TIMED_OUT)??;
        Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    };
    (task, outcome)
}

/// A bounded number of `blocking`'s threads, behind a bounded queue.
#[derive(Clone)]
pub struct Threads(Arc<Shared>);

struct Shared {
    queue_size: usize,
    in_flight: InFlight,
    state: Mutex<State>,
}

struct State {
    free_threads: usize,
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
}

impl Threads {
    pub fn new(threads: usize, queue_size: usize) -> Self {
        let state = Mutex::new(State { free_threads: threads, waiting: VecDeque::new() });
        Self(Arc::new(Shared { queue_size, in_flight: InFlight::default(), state }))
    }

    /// Runs `work` on another thread, unless there is no room or `deadline` comes first.
    pub async fn run<T: Send + 'static>(
        &self,
        deadline: Instant,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let (task, outcome) = task(deadline, |()| work());
        self.start(task, (), |()| {});
        outcome.await
    }

    /// The same for an async caller. A blocking one does the work itself.
    pub async fn run_for<T: Send + 'static>(
        &self,
        caller: Caller,
        deadline: Instant,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        match caller {
            Caller::Blocking => Ok(work()),
            Caller::Async => self.run(deadline, work).await,
        }
    }

    /// Gives `argument` back if the task has been withdrawn, or is turned away. If it must wait for
    /// a thread, `before_waiting` gets it first.
    pub fn start<A: Send + 'static>(
        &self,
        task: Task<A>,
        mut argument: A,
        before_waiting: fn(&mut A),
    ) -> Option<A> {
        if task.0.lock().is_none() {
            return Some(argument);
        }
        let mut state = self.0.state.lock();
        if state.free_threads == 0 {
            MutexGuard::unlocked(&mut state, || before_waiting(&mut argument));
        }
        if state.waiting.len() >= self.0.queue_size {
            drop(state);
            task.take().into_iter().for_each(|work| work(Err(Error::Overloaded { key: None })));
            return Some(argument);
        }
        let token = self.0.in_flight.token();
        let job = move || {
            task.take().into_iter().zip([argument]).for_each(|(work, it)| work(Ok(it)));
            drop(token);
        };
        if state.free_threads == 0 {
            state.waiting.push_back(Box::new(job));
            return None;
        }
        state.free_threads -= 1;
        drop(state);
        let shared = self.0.clone();
        blocking::unblock(move || shared.work(Box::new(job))).detach();
        None
    }

    /// Makes a drain wait for work that is not ready to start.
    pub fn token(&self) -> Token {
        self.0.in_flight.token()
    }

    pub fn drain(&self) -> Drained {
        self.0.in_flight.drain()
    }
}

impl Shared {
    fn work(&self, first: Box<dyn FnOnce() + Send>) {
        let next = || {
            let mut state = self.state.lock();
            let job = state.waiting.pop_front();
            state.free_threads += usize::from(job.is_none());
            job
        };
        for job in std::iter::once(first).chain(std::iter::from_fn(next)) {
            // A host's waker may panic.
            let _ = catch_unwind(AssertUnwindSafe(job));
        }
    }
}
