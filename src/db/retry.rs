//! How long to pause between attempts. This is the only file that uses `backoff`.

use std::time::{Duration, Instant};

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff as _;

use super::{Fault, time_left};
use crate::{Error, Result, telemetry};

/// How long to pause before trying again after a lost race or a passing fault.
///
/// Pauses double from `first` up to `longest`, and each is jittered by up to half its length.
/// The call's [deadline](crate::Builder::deadline) ends them. The default is 1 ms to 50 ms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl RetryPolicy {
    /// Pauses that grow from `first` to `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The pause after a failure that follows `earlier` others.
    pub(crate) fn pause(self, earlier: u32) -> Duration {
        let mut backoff = ExponentialBackoffBuilder::new()
            .with_initial_interval(self.first)
            .with_max_interval(self.longest)
            .with_multiplier(2.0)
            .with_max_elapsed_time(None)
            .build();
        // After 64 doublings, any pause has reached the longest.
        let pauses = std::iter::from_fn(|| backoff.next_backoff());
        pauses.take(earlier.min(64) as usize + 1).last().unwrap_or(self.longest)
    }

    /// Runs `attempt`, and again after each fault that `may_pass`, until `deadline`.
    pub(crate) fn run<T>(
        self,
        deadline: Instant,
        may_pass: impl Fn(&Fault) -> bool,
        mut attempt: impl FnMut() -> Result<T, Fault>,
    ) -> Result<T> {
        let mut failures = 0;
        loop {
            let fault = match attempt() {
                Ok(value) => return Ok(value),
                Err(fault) if may_pass(&fault) => fault,
                Err(fault) => return Err(fault.into_error(None)),
            };
            let resume = deadline.min(Instant::now() + self.pause(failures));
            std::thread::sleep(time_left(resume));
            if resume == deadline {
                return Err(Error::TimedOut { key: None, cause: Some(fault.cause) });
            }
            failures += 1;
            telemetry::retry();
        }
    }
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self::new(Duration::from_millis(1), Duration::from_millis(50))
    }
}
