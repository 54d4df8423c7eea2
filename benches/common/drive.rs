//! Callers that each send their next order as soon as the last one is answered.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// PostgreSQL plans a prepared statement anew for its first five calls.
const WARM_UP_CALLS: u64 = 6;

/// The time in which answers count. Callers start before it, to warm up.
#[derive(Clone, Copy)]
pub struct Window {
    pub from: Instant,
    pub until: Instant,
}

impl Window {
    pub fn new(length: Duration) -> Self {
        Self::at(Instant::now() + length / 4, length)
    }

    pub fn at(from: Instant, length: Duration) -> Self {
        Self { from, until: from + length }
    }
}

#[derive(Default)]
pub struct Tally {
    /// Calls that succeeded, inside the window or not.
    pub acknowledged: u64,
    pub failed: u64,
    /// Microseconds, for each call that succeeded inside the window.
    pub latencies: Vec<u32>,
}

impl Tally {
    /// Records a call that ends now, and gives the start of the next one if there is time.
    fn record(&mut self, window: Window, started: Instant, succeeded: bool) -> Option<Instant> {
        let now = Instant::now();
        self.acknowledged += u64::from(succeeded);
        self.failed += u64::from(!succeeded);
        if succeeded && (window.from..window.until).contains(&now) {
            self.latencies.push((now - started).as_micros() as u32);
        }
        (now < window.until).then_some(now)
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.acknowledged += other.acknowledged;
        self.failed += other.failed;
        self.latencies.extend(other.latencies);
        self
    }

    /// In milliseconds.
    pub fn percentile(&mut self, percent: usize) -> f64 {
        if self.latencies.is_empty() {
            return f64::NAN;
        }
        let rank = self.latencies.len() * percent / 100;
        f64::from(*self.latencies.select_nth_unstable(rank).1) / 1000.0
    }
}

fn on_threads<S: Send>(
    states: impl IntoIterator<Item = S>,
    run: impl Fn(S) -> Tally + Sync,
) -> Tally {
    thread::scope(|scope| {
        let threads: Vec<_> = states.into_iter().map(|state| scope.spawn(|| run(state))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .fold(Tally::default(), Tally::merge)
    })
}

/// A thread for each caller.
pub fn threads(callers: usize, window: Window, call: impl Fn() -> bool + Sync) -> Tally {
    on_threads(0..callers, |_| {
        let (mut tally, mut next) = (Tally::default(), Some(Instant::now()));
        while let Some(started) = next {
            next = tally.record(window, started, call());
        }
        tally
    })
}

/// A task for each caller, on tokio's default runtime.
pub fn tasks<F>(
    callers: usize,
    window: Window,
    call: impl Fn() -> F + Clone + Send + 'static,
) -> Tally
where
    F: Future<Output = bool> + Send,
{
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let task = |_| {
        let call = call.clone();
        runtime.spawn(async move {
            let (mut tally, mut next) = (Tally::default(), Some(Instant::now()));
            while let Some(started) = next {
                next = tally.record(window, started, call().await);
            }
            tally
        })
    };
    let tasks: Vec<_> = (0..callers).map(task).collect();
    tasks
        .into_iter()
        .map(|task| runtime.block_on(task).unwrap())
        .fold(Tally::default(), Tally::merge)
}

/// Like [`pooled`], but each connection first makes enough calls to fill its server's caches and
/// settle its plans. Otherwise a short window would count against a large pool.
pub fn warmed_and_pooled<C: Send>(
    callers: usize,
    length: Duration,
    connections: &mut [C],
    call: impl Fn(&mut C) -> bool + Sync,
) -> Tally {
    let warm_up = on_threads(&mut *connections, |connection| {
        let acknowledged = (0..WARM_UP_CALLS).map(|_| u64::from(call(connection))).sum();
        Tally { acknowledged, failed: WARM_UP_CALLS - acknowledged, latencies: Vec::new() }
    });
    warm_up.merge(pooled(callers, Window::new(length), connections, call))
}

/// Callers that queue for `connections` in a perfect pool: first come, first served, and with no
/// thread to wake. A real pool can only be slower.
pub fn pooled<C: Send>(
    callers: usize,
    window: Window,
    connections: &mut [C],
    call: impl Fn(&mut C) -> bool + Sync,
) -> Tally {
    let queue = Mutex::new(VecDeque::from(vec![Instant::now(); callers]));
    on_threads(connections, |connection| {
        let (mut tally, mut next) = (Tally::default(), queue.lock().pop_front());
        while let Some(started) = next {
            next = tally.record(window, started, call(connection)).and_then(|now| {
                let mut queue = queue.lock();
                queue.push_back(now);
                queue.pop_front()
            });
        }
        tally
    })
}
