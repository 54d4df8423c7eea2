//! Which of the ways to save round trips have worked lately.

/// The most rounds between two tries of a fast path that keeps failing.
const LONGEST_BACKOFF: u32 = 64;

/// Each saves round trips when it works, and costs a wasted attempt when it does not.
#[derive(Default)]
pub struct FastPaths {
    /// It fails when others write the same items.
    pub skip_locks: FastPath,
    /// It fails on refusals and repeats.
    pub skip_key_read: FastPath,
    /// It fails when one of the host's rows does.
    pub skip_savepoint: FastPath,
    /// Whether the last round wrote nothing. Reads outside a transaction lack its planner
    /// settings, which matter only while the tables grow.
    pub wrote_nothing: bool,
}

/// Left out for longer after each failure, and for less long after each success.
#[derive(Default)]
pub struct FastPath {
    rounds_left: u32,
    backoff: u32,
}

impl FastPath {
    /// Whether to try it in this round.
    pub fn is_due(&mut self) -> bool {
        let is_due = self.rounds_left == 0;
        self.rounds_left = self.rounds_left.saturating_sub(1);
        is_due
    }

    /// For one that saves little, and costs much when it fails.
    pub fn leave_out(&mut self) {
        self.rounds_left = LONGEST_BACKOFF;
    }

    pub fn record(&mut self, worked: bool) {
        if worked {
            self.backoff /= 2;
        } else {
            self.rounds_left = self.backoff;
            self.backoff = (self.backoff * 2 + 1).min(LONGEST_BACKOFF);
        }
    }
}
