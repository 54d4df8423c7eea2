//! Lets a round do most of its work while the round before it, on the same items, commits.
//!
//! The successor is decided on the states that its predecessor will leave, and appends its ledger
//! entries. It then waits until the predecessor has committed, and only then passes the version
//! guard as any round does. So nothing that it commits rests on uncommitted data.

use std::time::Duration;

use crate::db::{Fault, FaultKind};
use crate::rules::Changes;
use crate::storage::Uncommitted;

/// How long a successor waits. It may have calls that do not need its predecessor's rows.
const LONGEST_WAIT: Duration = Duration::from_millis(20);

/// A round's channels to the rounds before and after it. Only its first attempt has any.
#[derive(Debug, Default)]
pub struct Links {
    pub predecessor: Option<FromPredecessor>,
    pub successor: Option<ToSuccessor>,
}

/// The two ends of the channel between a round and its successor.
pub fn link() -> (ToSuccessor, FromPredecessor) {
    let ((send_states, states), (send_commit, commit)) = (oneshot::channel(), oneshot::channel());
    let successor = ToSuccessor { states: Some(send_states), commit: send_commit };
    (successor, FromPredecessor { states, commit })
}

/// Dropping it tells the successor to give up. There may never be one.
#[derive(Debug)]
pub struct ToSuccessor {
    states: Option<oneshot::Sender<Uncommitted>>,
    commit: oneshot::Sender<()>,
}

impl ToSuccessor {
    /// Call this once new items have their ids.
    pub fn send_states(&mut self, changes: &Changes) {
        if let Some(sender) = self.states.take() {
            let _ = sender.send(Uncommitted::of(changes));
        }
    }

    pub fn send_commit(self) {
        let _ = self.commit.send(());
    }
}

/// Its methods block, which only a worker may.
#[derive(Debug)]
pub struct FromPredecessor {
    states: oneshot::Receiver<Uncommitted>,
    commit: oneshot::Receiver<()>,
}

impl FromPredecessor {
    pub fn wait_for_states(&self) -> Result<Uncommitted, Fault> {
        wait(&self.states)
    }

    pub fn wait_for_commit(&self) -> Result<(), Fault> {
        wait(&self.commit)
    }
}

fn wait<T>(receiver: &oneshot::Receiver<T>) -> Result<T, Fault> {
    let problem = "the round before has failed, or is slow";
    receiver.recv_timeout(LONGEST_WAIT).map_err(|_| Fault::new(FaultKind::Conflict, problem))
}
