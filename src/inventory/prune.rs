//! Removing old orders.

use std::fmt;

use chrono::{DateTime, Utc};

use super::InventoryRepository;
use crate::storage::feed::consumers;
use crate::storage::prune::{self, Pruner};
use crate::{Pruned, Result};

impl InventoryRepository {
    /// Removes every order whose last entry was recorded before `before`: its ledger entries, its
    /// hold and its returns. The root handle does so for all tenants.
    ///
    /// Open holds stay, and so do events that a [consumer](Self::feed) has not acknowledged. Stock
    /// and the audit's findings are not affected. A pruned key is as good as new, so keep orders
    /// for longer than your longest retry and your returns period.
    ///
    /// It works in short transactions, each with a deadline of its own, and may run during a sale.
    /// If it fails part of the way, no order is left in half, and the next call goes on.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # let now = chrono::DateTime::<chrono::Utc>::from(std::time::SystemTime::now());
    /// let pruned = inventory.prune(now - chrono::TimeDelta::days(90))?;
    /// for consumer in pruned.held_back_by {
    ///     eprintln!("{} is {} events behind", consumer.name, consumer.lag);
    /// }
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn prune(&self, before: DateTime<Utc>) -> Result<Pruned> {
        self.pruning(before).run()
    }

    /// [`prune`](Self::prune), with options.
    pub fn pruning(&self, before: DateTime<Utc>) -> Pruning<'_> {
        Pruning { inventory: self, before, is_dry_run: false, on_progress: Box::new(|_| {}) }
    }
}

/// A call of [`prune`](InventoryRepository::prune) that has not started.
#[must_use = "it does nothing until `.run()`"]
pub struct Pruning<'p> {
    inventory: &'p InventoryRepository,
    before: DateTime<Utc>,
    is_dry_run: bool,
    on_progress: Box<dyn FnMut(&Pruned) + 'p>,
}

impl<'p> Pruning<'p> {
    /// Only counts what would be removed. It keeps the ids of a tenant's unfinished orders in
    /// memory.
    pub fn dry_run(mut self, is_dry_run: bool) -> Self {
        self.is_dry_run = is_dry_run;
        self
    }

    /// Calls `on_progress` after each step, with the totals so far. No lock is held meanwhile.
    pub fn on_progress(mut self, on_progress: impl FnMut(&Pruned) + 'p) -> Self {
        self.on_progress = Box::new(on_progress);
        self
    }

    /// Blocks until it is done.
    pub fn run(mut self) -> Result<Pruned> {
        let (inventory, mut total) = (self.inventory, Pruned::default());
        let (database, mut tenant) =
            (&inventory.shared.database, inventory.tenant_name()?.to_string());
        if !self.is_dry_run {
            inventory.record_all_lapses()?;
        }
        inventory.sequence_all()?;
        loop {
            let mut pruner = Pruner::new(database, &tenant, self.before, self.is_dry_run)?;
            let mut has_more = true;
            while has_more {
                has_more = pruner.step(&mut total)?;
                (self.on_progress)(&total);
            }
            let next = match inventory.tenant {
                Some(_) => None,
                None => {
                    database.read(async |session| prune::next_tenant(session, &tenant).await)?
                }
            };
            let Some(next) = next else { break };
            tenant = next;
        }
        // A consumer of all tenants tells of their traffic.
        total.held_back_by.retain(|it| it.tenant.is_some() || inventory.check_unconfined().is_ok());
        total.held_back_by = database.read(async |session| {
            let mut behind = total.held_back_by.clone();
            consumers::count_lags(session, &mut behind).await.map(|()| behind)
        })?;
        Ok(total)
    }
}

impl fmt::Debug for Pruning<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pruning")
            .field("before", &self.before)
            .field("is_dry_run", &self.is_dry_run)
            .finish_non_exhaustive()
    }
}
