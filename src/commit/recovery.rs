//! What follows a failed attempt at a round.

use crate::db::{Fault, FaultKind, Scope, Wait};
use crate::storage::{Locking, ReadPlan};

/// Attempts in a row, without a pause. A round can meet a lost guard, a taken key and a bad row.
const ATTEMPTS: usize = 6;

/// After this many pauses, a fault that usually passes is suspected of being one call's.
const SUSPECT_AFTER: u32 = 3;

/// The same for deadlocks, which are common among the nodes of a Galera cluster.
const SUSPECT_DEADLOCKS_AFTER: u32 = 8;

/// How to attempt a round.
#[derive(Debug)]
pub struct Strategy {
    pub read: ReadPlan,
    pub wait: Wait,
    /// Whether the calls have failed before, perhaps by waiting for somebody's uncommitted key or item.
    pub expects_duplicates: bool,
    /// Whether some of the host's rows are likely to fail.
    pub expects_bad_rows: bool,
    /// Whether all calls are likely to be refused or replayed, which takes no transaction.
    pub expects_no_writes: bool,
    /// The calls whose rows have failed, by their indexes. Later attempts leave them out.
    pub rejected: Vec<(usize, Fault)>,
    /// The attempts so far, since the last pause.
    pub attempts: usize,
}

impl Strategy {
    pub fn new(locking: Locking, keys: bool, wait: Wait) -> Self {
        Self {
            read: ReadPlan { locking, keys },
            wait,
            expects_duplicates: false,
            expects_bad_rows: false,
            expects_no_writes: false,
            rejected: Vec::new(),
            attempts: 0,
        }
    }
}

/// An attempt that did not go through. Unless it is in doubt, it has left nothing behind.
#[derive(Clone, Debug)]
pub struct Failure {
    pub fault: Fault,
    pub stage: Stage,
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Read,
    Write,
    /// A batch writer has ended the transaction, so no savepoint can find its row.
    HostRows,
    /// One of the calls must be left out: it has timed out, or its host's rows have failed.
    Withdrawn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// At once, with the strategy as it is now.
    Retry,
    /// After a pause.
    Pause,
    /// Find the calls that cause it. They are then paused, or else they fail.
    Isolate {
        may_pass: bool,
    },
    Fail(FaultKind),
}

/// Decides what follows `failure`, when its calls have had `pauses` pauses before.
pub fn next_step(
    failure: &Failure,
    strategy: &mut Strategy,
    pauses: u32,
    has_row_locks: bool,
) -> Next {
    use FaultKind::{
        Conflict, Disconnected, Duplicate, InDoubt, LockTimeout, NoSchema, Other, Restart,
    };

    strategy.attempts += 1;
    // An attempt that has rejected a call has made progress.
    let may_retry = strategy.attempts < ATTEMPTS + strategy.rejected.len();
    let is_hosts = failure.scope == Scope::Savepoint;
    let every = |count| {
        if pauses % count == count - 1 { Next::Isolate { may_pass: true } } else { Next::Pause }
    };
    match (failure.fault.kind, failure.stage) {
        (Conflict, Stage::Withdrawn) => {
            if may_retry {
                Next::Retry
            } else {
                Next::Pause
            }
        }
        // Reading the keys and items again will show whose it is.
        (Duplicate, _) if may_retry => {
            strategy.read.keys = true;
            Next::Retry
        }
        (Conflict | Restart | LockTimeout, _) if strategy.read.locking == Locking::None => {
            strategy.read.locking = Locking::Free;
            Next::Retry
        }
        // The host's snapshot hides the other row.
        (Duplicate, _) if is_hosts => Next::Fail(Restart),
        // A SQLite transaction that has read cannot get the lock by waiting.
        (LockTimeout, _) if is_hosts && !has_row_locks => Next::Fail(Restart),
        // A writer has ended the host's transaction, which is not ours to settle.
        (InDoubt, _) if is_hosts => Next::Fail(Restart),
        (kind, _) if is_hosts => Next::Fail(kind),
        (NoSchema, _) => Next::Fail(NoSchema),
        (Duplicate | Other, _) => Next::Isolate { may_pass: false },
        // The rows were ours, so somebody's uncommitted key is in the way of one of the calls. The
        // first time, it may be the entries of a successor, which is about to give way.
        (LockTimeout, Stage::Write) if has_row_locks && strategy.expects_duplicates => {
            Next::Isolate { may_pass: true }
        }
        (LockTimeout, _) | (Disconnected, Stage::Read | Stage::Withdrawn) => Next::Pause,
        (Conflict | InDoubt | Disconnected, _) => every(SUSPECT_AFTER),
        (Restart, _) => every(SUSPECT_DEADLOCKS_AFTER),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_failure_has_its_next_step() {
        use FaultKind::*;
        use Locking::{Free, None};
        use Next::{Fail, Isolate, Pause, Retry};
        use Scope::{Own, Savepoint};
        use Stage::{Read, Withdrawn, Write};

        let (passing, lasting) = (Isolate { may_pass: true }, Isolate { may_pass: false });
        // The fault and where it struck; the locking, earlier attempts and pauses; what follows.
        for (kind, stage, scope, locking, attempts, pauses, expected) in [
            (Conflict, Write, Own, None, 0, 0, Retry),
            (Conflict, Write, Own, Free, 0, 0, Pause),
            (Conflict, Write, Own, Free, 0, 2, passing),
            (Conflict, Withdrawn, Own, Free, 0, 0, Retry),
            (Conflict, Withdrawn, Own, Free, 5, 0, Pause),
            (Conflict, Read, Savepoint, Free, 0, 0, Fail(Conflict)),
            (Duplicate, Write, Own, Free, 0, 0, Retry),
            (Duplicate, Write, Own, Free, 5, 0, lasting),
            (Duplicate, Write, Savepoint, Free, 5, 0, Fail(Restart)),
            (Restart, Write, Own, Free, 0, 2, Pause),
            (Restart, Write, Own, Free, 0, 7, passing),
            (LockTimeout, Write, Own, None, 0, 0, Retry),
            (LockTimeout, Read, Own, Free, 0, 2, Pause),
            (LockTimeout, Write, Own, Free, 0, 0, Pause),
            (LockTimeout, Write, Own, Free, 0, 1, passing),
            (LockTimeout, Read, Savepoint, Free, 0, 0, Fail(LockTimeout)),
            (Disconnected, Read, Own, Free, 0, 2, Pause),
            (InDoubt, Write, Own, None, 0, 0, Pause),
            (InDoubt, Write, Own, Free, 0, 2, passing),
            (Other, Write, Own, None, 0, 0, lasting),
            (NoSchema, Read, Own, Free, 0, 0, Fail(NoSchema)),
        ] {
            let failure = Failure { fault: Fault::new(kind, "the cause"), stage, scope };
            let mut strategy = Strategy { attempts, ..Strategy::new(locking, false, Wait::NONE) };
            strategy.expects_duplicates = pauses > 0;
            let before = strategy.read;
            let next = next_step(&failure, &mut strategy, pauses, true);
            assert_eq!(next, expected, "{failure:?} with {before:?} after {pauses} pauses");
            assert_eq!(strategy.read != before, next == Retry && stage != Withdrawn, "{failure:?}");
        }
    }
}
