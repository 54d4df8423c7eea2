//! Group commit: many calls, one compare-and-swap.
//!
//! A `call` waits in the `queue`, whose `scheduler` puts it into a batch. A worker runs the `batch`
//! as a `round`: load, decide, apply, commit. Calls that arrive meanwhile form the next batch.
//! `host_rows` adds the host's own rows to the round, and `pipeline` lets the next begin early. If a round fails,
//! `recovery` says what follows. `direct` runs a round on the caller's own connection. Nothing here
//! knows what a verb means.

mod batch;
mod call;
mod direct;
mod fast_path;
mod host_rows;
mod pipeline;
mod queue;
mod recovery;
mod round;
mod scheduler;
mod submissions;

use std::sync::Arc;

use parking_lot::Mutex;

pub use call::Awaited;
pub use host_rows::{HostRow, Writer};
pub use queue::Queue;

use fast_path::FastPaths;

use crate::db::Database;
use crate::rules::TenantItem;
use crate::storage::Memory;

/// Items with their new versions.
pub type Versions<'v> = dyn Iterator<Item = (&'v TenantItem, i64)> + 'v;

/// Hears of new versions after their commit, and before any caller does.
pub type Announce = dyn Fn(&mut Versions) + Send + Sync;

/// What every round works with.
pub struct Context {
    database: Arc<Database>,
    memory: Arc<Memory>,
    announce: Arc<Announce>,
    fast_paths: Mutex<FastPaths>,
}

impl Context {
    pub fn new(database: Arc<Database>, memory: Arc<Memory>, announce: Arc<Announce>) -> Self {
        Self { database, memory, announce, fast_paths: Mutex::default() }
    }
}
