//! One thread that looks for new events on behalf of all the readers that wait for some.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::sequence::sequence;
use crate::db::{Access, Caller, Job, Use, block_on};
use crate::inventory::Shared;
use crate::{Error, InventoryRepository, Result, storage};

const INTERVAL: Duration = Duration::from_millis(15);

/// `None` while no thread runs.
#[derive(Default)]
pub struct Watcher(Mutex<Option<Vec<Waiter>>>);

struct Waiter {
    tenant: Option<SmolStr>,
    /// It has no events up to this position.
    seen: i64,
    wake: oneshot::Sender<()>,
}

impl InventoryRepository {
    /// Ends when this handle may have events after the position `seen`.
    pub(super) fn watch(&self, seen: i64) -> Result<oneshot::AsyncReceiver<()>> {
        let (wake, woken) = oneshot::async_channel();
        let mut waiters = self.shared.watcher.0.lock();
        if waiters.is_none() {
            let shared = Arc::downgrade(&self.shared);
            let thread = thread::Builder::new().name("stockroom-feed".into());
            thread.spawn(move || watch(&shared)).map_err(Error::no_thread)?;
        }
        waiters.get_or_insert_default().push(Waiter { tenant: self.tenant.clone(), seen, wake });
        Ok(woken)
    }

    /// The last position of each tenant that has events after `seen`, or `None` if it cannot tell.
    fn look(&self, seen: i64) -> Option<HashMap<String, i64>> {
        let access = &mut Access::pool(&self.shared.database, Use::Read, Caller::Blocking);
        self.record_lapses(access, Duration::ZERO).ok()?;
        if block_on(sequence(access, 1)).ok()?.position.number == seen {
            return Some(HashMap::default());
        }
        let tenants =
            block_on(access.read(Job::new(seen, |it, seen| {
                Box::pin(storage::feed::tenants_after(it, *seen))
            })))
            .ok()?;
        // There are none if they have been pruned, or if a failover has set the feed back.
        (!tenants.is_empty()).then(|| tenants.into_iter().collect())
    }
}

fn watch(shared: &Weak<Shared>) {
    loop {
        thread::sleep(INTERVAL);
        let Some(shared) = shared.upgrade() else { return };
        let mut guard = shared.watcher.0.lock();
        let waiters = guard.get_or_insert_default();
        waiters.retain(|waiter| !waiter.wake.is_closed());
        let Some(seen) = waiters.iter().map(|waiter| waiter.seen).min() else {
            *guard = None;
            return;
        };
        drop(guard);

        let inventory = InventoryRepository::root(shared);
        // After a failure everybody is woken, and meets it in a read of their own.
        let last_positions = inventory.look(seen);
        let end = last_positions
            .iter()
            .flat_map(|last_positions| last_positions.values())
            .copied()
            .max()
            .unwrap_or(seen);
        let has_news = |waiter: &mut Waiter| {
            let Some(last_positions) = &last_positions else { return true };
            let last =
                waiter.tenant.as_ref().map_or(Some(&end), |it| last_positions.get(it.as_str()));
            // One that has come since, from further back, has not been looked for.
            let has_news = waiter.seen < seen || last.is_some_and(|last| *last > waiter.seen);
            waiter.seen = waiter.seen.max(end);
            has_news
        };
        let mut guard = inventory.shared.watcher.0.lock();
        let woken: Vec<_> = guard.get_or_insert_default().extract_if(.., has_news).collect();
        drop(guard);
        for waiter in woken {
            // A host's waker may panic.
            let _ = catch_unwind(AssertUnwindSafe(|| waiter.wake.send(())));
        }
    }
}
