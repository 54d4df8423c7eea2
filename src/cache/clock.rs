//! Time, from the system or moved by hand.

use std::ops::Add;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

/// Nanoseconds since an arbitrary origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

impl Add<Duration> for Moment {
    type Output = Self;

    /// Saturates, so that `Duration::MAX` means "never".
    fn add(self, duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos))
    }
}

/// Shortens `duration` by `share` of itself.
pub(super) fn shorten(duration: Duration, share: f64) -> Duration {
    let cut = Duration::try_from_secs_f64(duration.as_secs_f64() * share);
    duration.saturating_sub(cut.unwrap_or_default())
}

/// Work that falls due as time passes.
pub(super) trait Tick: Send + Sync {
    fn tick(self: Arc<Self>);
}

#[derive(Clone)]
pub(super) enum Clock {
    System,
    Manual(ManualClock),
}

impl Clock {
    /// The system's time is coarse, a few milliseconds behind at worst, because reading the precise
    /// clock would cost more than the rest of a hit.
    #[inline]
    pub fn now(&self) -> Moment {
        match self {
            Self::System => {
                let ticks = coarsetime::Instant::now_without_cache_update().as_ticks();
                Moment(coarsetime::Duration::from_ticks(ticks).as_nanos())
            }
            Self::Manual(clock) => clock.0.lock().now,
        }
    }

    /// Ticks `target` for as long as it lives. Returns false if the system refuses a thread.
    pub fn drive(&self, target: Weak<dyn Tick>, period: Duration) -> bool {
        if let Self::Manual(clock) = self {
            clock.0.lock().targets.push(target);
            return true;
        }
        let timer = thread::Builder::new().name("cache-timer".into()).spawn(move || {
            loop {
                thread::sleep(period);
                let Some(target) = target.upgrade() else { return };
                // Every timeout depends on this thread, so it outlives a panic in the host's code.
                let _ = catch_unwind(AssertUnwindSafe(|| target.tick()));
            }
        });
        timer.is_ok()
    }
}

/// A clock for tests, which moves only when told to. Clones share one time.
///
/// It decides ages, timeouts, the circuit breaker's cooldown and schedules. The pause between
/// attempts and the measured load time stay real.
///
/// ```
/// use std::time::Duration;
/// use stockroom::cache::{Cache, ManualClock};
///
/// let clock = ManualClock::new();
/// let cache = Cache::builder(|id: &u64| Ok::<_, String>(Some(*id))).clock(&clock).build()?;
/// cache.get(&7).wait()?;
/// assert!(cache.get(&7).is_immediate());
///
/// clock.advance(Duration::from_secs(60));
/// assert!(!cache.get(&7).is_immediate());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<Mutex<Manual>>);

#[derive(Debug, Default)]
struct Manual {
    now: Moment,
    targets: Vec<Weak<dyn Tick>>,
}

impl ManualClock {
    /// A clock that stands still.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves time forward. By the time this returns, overdue attempts have timed out and scheduled
    /// refreshes are queued.
    pub fn advance(&self, by: Duration) {
        let targets: Vec<_> = {
            let mut manual = self.0.lock();
            manual.now = manual.now + by;
            manual.targets.retain(|target| target.strong_count() > 0);
            manual.targets.iter().filter_map(Weak::upgrade).collect()
        };
        targets.into_iter().for_each(Tick::tick);
    }
}
