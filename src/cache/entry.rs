//! A cached answer and its ages.

use super::clock::{Moment, shorten};
use super::config::Config;
use super::tenants::Lease;

pub(super) struct Entry<V> {
    /// `None` is "not found".
    pub value: Option<V>,
    stale_at: Moment,
    /// Later than `stale_at` once a refresh has failed or been skipped.
    refresh_at: Moment,
    expires_at: Moment,
    lease: Lease,
}

impl<V> Entry<V> {
    pub fn new(value: Option<V>, lease: Lease, now: Moment, config: &Config) -> Self {
        let (fresh_for, usable_for) = match value {
            Some(_) => (config.refresh_after(), config.expire_after()),
            None => (config.not_found_for(), config.not_found_for()),
        };
        // Jitter only shortens, so the configured ages remain upper bounds.
        let jitter = config.jitter * fastrand::f64();
        let stale_at = now + shorten(fresh_for, jitter);
        Self {
            value,
            stale_at,
            refresh_at: stale_at,
            expires_at: now + shorten(usable_for, jitter),
            lease,
        }
    }

    pub fn is_usable(&self, now: Moment) -> bool {
        now < self.expires_at && !self.lease.is_revoked()
    }

    pub fn is_stale(&self, now: Moment) -> bool {
        now >= self.stale_at
    }

    pub fn is_due_for_refresh(&self, now: Moment) -> bool {
        now >= self.refresh_at
    }

    pub fn postpone_refresh(&mut self, until: Moment) {
        self.refresh_at = self.refresh_at.max(until);
    }
}
