//! Lets the waiting writers of one row share a commit.

use std::mem;

use super::attempt::Uncommitted;
use crate::db::{Fault, Lease};

/// Bounds how long the first writer waits, and how long other processes find the row locked.
const MAX_WRITERS: usize = 64;

/// A pooled connection that a row's writers pass on with their turn.
///
/// Each runs its own closure and its own guarded statement, on its own thread, and gives no answer
/// before the last has committed. Dropping it rolls all of them back.
pub struct SharedTransaction {
    pub lease: Lease,
    pub uncommitted: Uncommitted,
    /// Those who have had their turn.
    waiting: Vec<oneshot::Sender<Result<(), Fault>>>,
}

impl SharedTransaction {
    pub fn new(lease: Lease) -> Self {
        Self { lease, uncommitted: Uncommitted::default(), waiting: Vec::new() }
    }

    pub fn is_shared(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Commits, or lets `pass_on` give the transaction to somebody who will, and waits for that.
    pub fn finish(mut self, pass_on: impl FnOnce(Self) -> Option<Self>) -> Result<(), Fault> {
        if self.uncommitted.writes == 0 || self.waiting.len() + 1 >= MAX_WRITERS {
            return self.commit();
        }
        let (sender, committed) = oneshot::channel();
        self.waiting.push(sender);
        match pass_on(self) {
            Some(kept) => kept.commit(),
            None => committed.recv().unwrap_or_else(|_| Err(Fault::conflict())),
        }
    }

    pub fn commit(mut self) -> Result<(), Fault> {
        let committed = self.uncommitted.finish(&mut self.lease, Ok(()));
        let committed = committed.map_err(|fault| self.lease.diagnose(fault));
        let waiting = mem::take(&mut self.waiting);
        drop(self);
        for writer in waiting {
            let _ = writer.send(committed.clone());
        }
        committed
    }
}

impl Drop for SharedTransaction {
    fn drop(&mut self) {
        self.uncommitted.abandon(&mut self.lease);
    }
}
