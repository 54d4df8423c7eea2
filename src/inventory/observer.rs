//! Hands committed changes to the host, on a thread that no commit waits for.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use crate::ItemKey;
use crate::commit::Versions;
use crate::rules::TenantItem;

/// How far an observer may fall behind before it is told that everything has changed.
const MAX_BACKLOG: usize = 100_000;

/// Says that cached reads may be out of date. Changes may come late, twice or in any order.
///
/// An [observer](crate::Builder::on_commit) gets them, and
/// [`invalidate`](crate::InventoryRepository::invalidate) takes them. They are hints: one may name
/// a version whose commit failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(tag = "kind", rename_all = "snake_case")
)]
pub enum Change {
    /// An item has reached a version.
    Item {
        /// Its tenant, or `None` for the default one.
        tenant: Option<String>,
        /// The item.
        #[cfg_attr(feature = "serde", serde(flatten))]
        item: ItemKey,
        /// Its new version.
        version: i64,
    },
    /// A tenant was purged.
    Tenant {
        /// Its name.
        tenant: String,
    },
    /// Some changes were missed, so any item may have changed.
    Everything,
}

pub type Observe = dyn FnMut(&[Change]) + Send;

/// Dropping it ends the thread, after the last batch.
pub struct Observer(Arc<Mailbox>);

#[derive(Default)]
struct Mailbox {
    backlog: Mutex<Backlog>,
    filled: Condvar,
}

#[derive(Default)]
struct Backlog {
    versions: HashMap<TenantItem, i64>,
    others: Vec<Change>,
    closed: bool,
}

impl Observer {
    pub fn start(observe: Box<Observe>) -> io::Result<Self> {
        let mailbox = Arc::new(Mailbox::default());
        let observer = Self(mailbox.clone());
        thread::Builder::new()
            .name("stockroom-tell".into())
            .spawn(move || mailbox.deliver(observe))?;
        Ok(observer)
    }

    pub fn post_versions(&self, versions: &mut Versions) {
        self.post(|backlog| {
            for (name, version) in versions {
                let latest = backlog.versions.entry(name.clone()).or_default();
                *latest = version.max(*latest);
            }
        });
    }

    pub fn post_change(&self, change: Change) {
        self.post(|backlog| backlog.others.push(change));
    }

    fn post(&self, add: impl FnOnce(&mut Backlog)) {
        let mut backlog = self.0.backlog.lock();
        add(&mut backlog);
        if backlog.versions.len() + backlog.others.len() > MAX_BACKLOG {
            (backlog.versions, backlog.others) = (HashMap::default(), vec![Change::Everything]);
        }
        drop(backlog);
        self.0.filled.notify_one();
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.post(|backlog| backlog.closed = true);
    }
}

impl Mailbox {
    fn deliver(&self, mut observe: Box<Observe>) {
        let mut tell = |batch: &[Change]| catch_unwind(AssertUnwindSafe(|| observe(batch))).is_ok();
        let mut missed = false;
        while let Some(batch) = self.next_batch() {
            missed = missed || batch.contains(&Change::Everything) || !tell(&batch);
            // Once for each batch, so an observer that always panics does not spin.
            missed = missed && !tell(&[Change::Everything]);
        }
    }

    fn next_batch(&self) -> Option<Vec<Change>> {
        let mut backlog = self.backlog.lock();
        while backlog.versions.is_empty() && backlog.others.is_empty() {
            if backlog.closed {
                return None;
            }
            self.filled.wait(&mut backlog);
        }
        let versions = std::mem::take(&mut backlog.versions);
        let mut batch = std::mem::take(&mut backlog.others);
        drop(backlog);
        batch.extend(versions.into_iter().map(|(TenantItem { tenant, item }, version)| {
            let tenant = (!tenant.is_empty()).then(|| tenant.into());
            Change::Item { tenant, item, version }
        }));
        Some(batch)
    }
}
