//! Loaders that wait for other keys of their own cache.
//!
//! They could fill their pool, so the loads that they wait for run in a pool of their own. A loader
//! that waits in that pool releases its slot, so a nested load always gets a thread.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;

use super::flight::Lane;
use super::hashed::KeyHash;
use super::pool::Slot;

thread_local! {
    /// The call of a loader that this thread is running.
    static CURRENT: RefCell<Option<Arc<Call>>> = const { RefCell::new(None) };
}

/// For each key of one cache, the keys that its loader is waiting for. It never holds a cycle.
#[derive(Default)]
pub(super) struct WaitGraph(Mutex<HashMap<KeyHash, Vec<KeyHash>>>);

impl WaitGraph {
    /// The call of this cache's loader that this thread is running, if any.
    pub fn caller(self: &Arc<Self>) -> Option<Arc<Call>> {
        let call = CURRENT.try_with(|call| call.borrow().clone()).ok()??;
        Arc::ptr_eq(&call.graph, self).then_some(call)
    }

    /// Returns false if the edge would close a cycle.
    fn try_add(&self, from: KeyHash, to: KeyHash) -> bool {
        let mut edges = self.0.lock();
        let (mut next, mut seen) = (vec![to], HashSet::new());
        while let Some(key) = next.pop() {
            if key == from {
                return false;
            }
            if seen.insert(key) {
                next.extend(edges.get(&key).into_iter().flatten());
            }
        }
        edges.entry(from).or_default().push(to);
        true
    }

    fn remove(&self, from: KeyHash, to: KeyHash) {
        let mut edges = self.0.lock();
        let Some(targets) = edges.get_mut(&from) else { return };
        if let Some(index) = targets.iter().position(|&target| target == to) {
            targets.swap_remove(index);
        }
        if targets.is_empty() {
            edges.remove(&from);
        }
    }
}

/// One call of the loader.
pub(super) struct Call {
    graph: Arc<WaitGraph>,
    /// The first, if it loads several.
    pub key: KeyHash,
    /// The pool that runs it.
    lane: Lane,
    pub slot: Slot,
    /// Its reads of the cache that have failed or are still waiting.
    unanswered: AtomicUsize,
}

impl Call {
    pub fn new(graph: &Arc<WaitGraph>, key: KeyHash, lane: Lane, slot: Slot) -> Arc<Self> {
        Arc::new(Self { graph: Arc::clone(graph), key, lane, slot, unanswered: 0.into() })
    }

    /// Attributes the reads that `load` makes on this thread to this call.
    pub fn run<T>(self: Arc<Self>, load: impl FnOnce() -> T) -> T {
        CURRENT.set(Some(self));
        let outcome = load();
        CURRENT.set(None);
        outcome
    }

    /// Whether a failure of this call may be the fault of another key.
    pub fn has_unanswered_reads(&self) -> bool {
        self.unanswered.load(SeqCst) > 0
    }

    pub fn count_unanswered_read(&self) {
        self.unanswered.fetch_add(1, SeqCst);
    }

    /// Makes sure that this call does not keep a nested load from getting a thread.
    pub fn make_room(&self) -> Result<(), Refusal> {
        let has_room = self.lane != Lane::Nested || self.slot.try_release();
        has_room.then_some(()).ok_or(Refusal::NoRoom)
    }

    /// Starts to wait for the load of `key`, unless that might never end.
    pub fn wait_for(self: Arc<Self>, key: KeyHash) -> Result<Wait, Refusal> {
        self.count_unanswered_read();
        self.make_room()?;
        if !self.graph.try_add(self.key, key) {
            return Err(Refusal::Cycle);
        }
        Ok(Wait { call: self, key })
    }
}

/// Why a loader may not wait for another key.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the loaders would wait for each other in a cycle")]
    Cycle,
    #[error("there is no room for another nested load")]
    NoRoom,
}

/// An edge of the graph, until it is dropped.
pub(super) struct Wait {
    call: Arc<Call>,
    key: KeyHash,
}

impl Wait {
    pub fn answered(self) {
        self.call.unanswered.fetch_sub(1, SeqCst);
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.call.graph.remove(self.call.key, self.key);
    }
}
