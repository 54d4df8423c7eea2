//! Lets a round start before the one ahead of it, on the same items, has committed.
//!
//! The leader says what its items will be. The follower decides on that, and inserts its entries
//! meanwhile, which is most of its work. It touches the items only once it knows that the leader
//! has committed, behind the usual version guard. If the leader fails, so does the follower.
//!
//! A follower's entries take future versions without a lock, so another writer that gets the row in
//! between waits for them. The follower never waits for a row, and so is the one to give way.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use crate::rules::{Changes, ItemState, TenantItem};

/// The longest that a follower waits for its leader, with its entries in others' way.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

pub struct Forecast {
    /// The items as they will be, if the round commits.
    pub items: HashMap<TenantItem, ItemState>,
    has_committed: Mutex<Option<bool>>,
    ended: Condvar,
}

impl Forecast {
    /// Says whether the round has committed.
    pub fn wait(&self) -> bool {
        let mut has_committed = self.has_committed.lock();
        self.ended.wait_while_for(&mut has_committed, |it| it.is_none(), LONGEST_WAIT);
        *has_committed.get_or_insert(false)
    }

    fn end(&self, has_committed: bool) {
        self.has_committed.lock().get_or_insert(has_committed);
        self.ended.notify_all();
    }
}

/// The leader's side. Dropping it says that the round has failed.
pub struct Leader(pub Arc<Forecast>);

impl Leader {
    pub fn new(changes: &Changes) -> Self {
        let items = changes.changed_items().map(|item| (item.name.clone(), item.state)).collect();
        Self(Arc::new(Forecast { items, has_committed: Mutex::new(None), ended: Condvar::new() }))
    }

    pub fn committed(self) {
        self.0.end(true);
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.0.end(false);
    }
}

/// A round's place in a series of rounds on the same items.
#[derive(Clone, Copy, Default)]
pub struct Overlap<'o> {
    pub leader: Option<&'o Forecast>,
    /// Hears of the round's own forecast, if another may follow it.
    pub publish: Option<&'o (dyn Fn(Arc<Forecast>) + Sync)>,
}
