//! The settings, their defaults and their limits.

use std::time::Duration;

use super::ConfigError;

pub(crate) const MAX_THREADS: usize = 1024;

/// The defaults of the settings that limit one another. Each gives way to the settings that were
/// chosen, so only chosen settings can clash.
#[derive(Clone, Debug)]
pub(crate) struct Defaults {
    /// An upper limit on half of `expire_after`.
    pub refresh_after: Duration,
    pub expire_after: Duration,
    pub attempt_timeout: Duration,
    pub read_budget: Duration,
}

/// Each field is documented on the [`Builder`](super::Builder) method of the same name.
#[derive(Clone, Debug)]
pub(super) struct Config {
    pub defaults: Defaults,
    pub name: String,
    pub capacity: usize,
    pub refresh_after: Option<Duration>,
    pub expire_after: Option<Duration>,
    pub not_found_for: Option<Duration>,
    pub jitter: f64,
    pub attempts: u32,
    pub attempt_timeout: Option<Duration>,
    pub retry_pause: Duration,
    pub read_budget: Option<Duration>,
    pub breaker_threshold: u32,
    pub breaker_cooldown: Duration,
    pub load_threads: usize,
    pub load_queue: usize,
    pub refresh_threads: usize,
    pub refresh_queue: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            defaults: Defaults {
                refresh_after: Duration::MAX,
                expire_after: Duration::from_secs(60),
                attempt_timeout: Duration::from_secs(5),
                read_budget: Duration::from_secs(10),
            },
            name: "default".to_owned(),
            capacity: 10_000,
            refresh_after: None,
            expire_after: None,
            not_found_for: None,
            jitter: 0.1,
            attempts: 1,
            attempt_timeout: None,
            retry_pause: Duration::from_millis(50),
            read_budget: None,
            breaker_threshold: 5,
            breaker_cooldown: Duration::from_secs(5),
            load_threads: 16,
            load_queue: 4096,
            refresh_threads: 4,
            refresh_queue: 256,
        }
    }
}

impl Config {
    pub fn refresh_after(&self) -> Duration {
        self.refresh_after.unwrap_or(self.defaults.refresh_after.min(self.expire_after() / 2))
    }

    pub fn expire_after(&self) -> Duration {
        self.expire_after.unwrap_or(match self.refresh_after {
            Some(age) if age > self.defaults.expire_after => age.saturating_mul(2),
            _ => self.defaults.expire_after,
        })
    }

    pub fn not_found_for(&self) -> Duration {
        let default = self.refresh_after().min(Duration::from_secs(5));
        self.not_found_for.unwrap_or(default)
    }

    pub fn attempt_timeout(&self) -> Duration {
        let share = self
            .read_budget
            .and_then(|budget| budget.saturating_sub(self.pauses()).checked_div(self.attempts))
            // No timeout fits, and `validate` is to blame the budget.
            .filter(|share| !share.is_zero());
        let default = self.defaults.attempt_timeout.min(share.unwrap_or(Duration::MAX));
        self.attempt_timeout.unwrap_or(default)
    }

    pub fn read_budget(&self) -> Duration {
        self.read_budget.unwrap_or(self.defaults.read_budget.max(self.longest_load()))
    }

    fn longest_load(&self) -> Duration {
        self.attempt_timeout().saturating_mul(self.attempts).saturating_add(self.pauses())
    }

    fn pauses(&self) -> Duration {
        self.retry_pause.saturating_mul(self.attempts.saturating_sub(1))
    }

    /// How long a failed or skipped refresh puts off the next, so that a hot key does not hammer a
    /// source that is failing for that key alone.
    pub fn refresh_backoff(&self) -> Duration {
        self.refresh_after().min(Duration::from_secs(1))
    }

    /// How often deadlines and schedules are checked.
    pub fn tick(&self) -> Duration {
        (self.attempt_timeout() / 20).clamp(Duration::from_millis(1), Duration::from_millis(50))
    }

    pub fn validate(&self) -> Result<(), ConfigError> {
        for (setting, is_zero) in [
            ("capacity", self.capacity == 0),
            ("expire_after", self.expire_after().is_zero()),
            ("refresh_after", self.refresh_after().is_zero()),
            ("attempts", self.attempts == 0),
            ("attempt_timeout", self.attempt_timeout().is_zero()),
            ("breaker_threshold", self.breaker_threshold == 0),
            ("breaker_cooldown", self.breaker_cooldown.is_zero()),
            ("load_queue", self.load_queue == 0),
            ("refresh_queue", self.refresh_queue == 0),
        ] {
            ConfigError::unless(!is_zero, setting, "above zero")?;
        }
        for (setting, threads) in
            [("load_threads", self.load_threads), ("refresh_threads", self.refresh_threads)]
        {
            let fits = (1..=MAX_THREADS).contains(&threads);
            ConfigError::unless(fits, setting, "from 1 to 1024")?;
        }
        for (setting, age) in
            [("refresh_after", self.refresh_after()), ("not_found_for", self.not_found_for())]
        {
            let fits = self.expire_after.is_none_or(|limit| age <= limit);
            ConfigError::unless(fits, setting, "at most `expire_after`")?;
        }
        let is_fraction = (0.0..1.0).contains(&self.jitter);
        ConfigError::unless(is_fraction, "jitter", "at least 0 and below 1")?;

        let (needed, budget) = (self.longest_load(), self.read_budget());
        if needed > budget {
            return Err(ConfigError::AttemptsExceedBudget { needed, budget });
        }
        Ok(())
    }
}
