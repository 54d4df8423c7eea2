//! Waiting for the calls that have been accepted, before a process ends.

use std::fmt;
use std::pin::Pin;

use super::InventoryRepository;
use crate::db::{Drained, block_on};

impl InventoryRepository {
    /// Gives up this handle, and waits for every call that any clone has accepted so far: requests
    /// whose futures were dropped, awaited transactions and awaited writes to your own tables.
    /// Finish with [`run`](Close::run) or `.await`. Other clones go on working.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> stockroom::Result<()> {
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # let other = inventory.clone();
    /// drop(inventory.create("ticket", 100).into_future());
    /// inventory.close().await;
    /// assert!(other.item("ticket")?.is_some());
    /// # Ok(())
    /// # }
    /// ```
    pub fn close(self) -> Close {
        let drains = [self.shared.queue.drain(), self.shared.database.write_threads.drain()];
        Close { inventory: self, drains }
    }
}

/// The wait of [`InventoryRepository::close`].
#[must_use = "finish it with `.run()` or `.await`"]
pub struct Close {
    inventory: InventoryRepository,
    drains: [Drained; 2],
}

impl Close {
    /// Blocks until the calls are done.
    pub fn run(self) {
        block_on(self.into_future());
    }
}

impl IntoFuture for Close {
    type Output = ();
    type IntoFuture = Pin<Box<dyn Future<Output = ()> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { inventory, drains } = self;
        Box::pin(async move {
            for drained in drains {
                let _ = drained.await;
            }
            // The last handle also waits for threads and connections to end.
            blocking::unblock(move || drop(inventory)).await;
        })
    }
}

impl fmt::Debug for Close {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Close").finish_non_exhaustive()
    }
}
