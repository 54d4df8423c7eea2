//! Removes a tenant's old orders, in steps that each make a short transaction.
//!
//! A step goes on along the feed (`walk`), finds the orders that it has now seen all of (`orders`),
//! and deletes them (`remove`). The entries of the others are `kept` in a table of their own, since
//! the ledger has no index by order. A last pass looks at those again.

pub(super) mod kept;
mod orders;
mod remove;
mod walk;

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use kept::Kept;
use orders::Orders;
use walk::{Cursor, Reached};

use super::items;
use crate::db::{Database, Fault, Lease, Lock, Session, Use, Wait, block_on};
use crate::rules::TenantItem;
use crate::{Pruned, Result};

/// How long a step waits for each row. It holds others meanwhile.
const BRIEF_WAIT: Wait = Wait::Each(Duration::from_millis(100));

pub struct Pruner<'p> {
    database: &'p Database,
    tenant: &'p str,
    before: DateTime<Utc>,
    kept: Kept,
    pass: Pass,
}

#[derive(Clone)]
enum Pass {
    Feed(Cursor),
    /// Goes through the kept orders that come after this one.
    Kept(String),
    Done,
}

/// What one step does.
struct Step {
    /// That of `stockroom_pruned`, as it was before anything else was read.
    version: i64,
    reached: Reached,
    orders: Orders,
    next: Pass,
}

impl<'p> Pruner<'p> {
    pub fn new(
        database: &'p Database,
        tenant: &'p str,
        before: DateTime<Utc>,
        is_dry_run: bool,
    ) -> Result<Self> {
        let kept = match is_dry_run {
            true => database.read(async |session| Kept::copy(session, tenant).await)?,
            false => Kept::Table,
        };
        Ok(Self { database, tenant, before, kept, pass: Pass::Feed(Cursor::START) })
    }

    /// Takes one step, and adds it to `total`. Says whether there is another.
    pub fn step(&mut self, total: &mut Pruned) -> Result<bool> {
        let deadline = self.database.deadline();
        let Step { reached, orders, next, .. } =
            self.database
                .with_lease(Use::Long, deadline, |lease| block_on(self.attempt(lease, deadline)))?;
        orders.count(total);
        for consumer in reached.held_back_by {
            let is_same =
                |it: &crate::Consumer| (&it.tenant, &it.name) == (&consumer.tenant, &consumer.name);
            if !total.held_back_by.iter().any(is_same) {
                total.held_back_by.push(consumer);
            }
        }
        self.kept.update_copy(orders);
        self.pass = next;
        Ok(!matches!(self.pass, Pass::Done))
    }

    async fn attempt(&self, lease: &mut Lease, deadline: Instant) -> Result<Step, Fault> {
        let database = self.database;
        let step =
            database.read_on(lease, deadline, async |session| self.plan(session).await).await?;
        if !matches!(self.kept, Kept::Table)
            || step.reached.rows.is_empty() && step.orders.old.is_empty()
        {
            return Ok(step);
        }
        let ids = remove::item_ids(&step);
        let keys =
            database.read_on(lease, deadline, async |it| items::keys(it, &ids).await).await?;
        let name = |item| TenantItem { tenant: self.tenant.into(), item };
        let mut names: Vec<_> = keys.into_values().map(name).collect();
        names.sort_unstable();
        self.await_rows(lease, &names, deadline).await?;
        let remove = async |it: &mut dyn Session| {
            remove::remove(it, self.tenant, self.before, &step, &names).await
        };
        database.write_on(lease, BRIEF_WAIT, remove).await?;
        Ok(step)
    }

    async fn plan(&self, session: &mut dyn Session) -> Result<Step, Fault> {
        let version = remove::version(session).await?;
        let (reached, keys, next) = match &self.pass {
            Pass::Feed(cursor) => {
                let (reached, next) =
                    walk::next(session, self.tenant, self.before, *cursor).await?;
                (reached, Vec::new(), next.map_or(Pass::Kept(String::new()), Pass::Feed))
            }
            Pass::Kept(after) => {
                let keys = self.kept.page(session, self.tenant, after).await?;
                let next = keys.last().map_or(Pass::Done, |last| Pass::Kept(last.to_string()));
                (Reached::default(), keys, next)
            }
            Pass::Done => (Reached::default(), Vec::new(), Pass::Done),
        };
        let orders =
            Orders::sort(session, self.tenant, self.before, &reached, keys, &self.kept).await?;
        Ok(Step { version, reached, orders, next })
    }

    /// Waits for each row that is locked, holding no other, so that no buyer shares that wait.
    async fn await_rows(
        &self,
        lease: &mut Lease,
        names: &[TenantItem],
        deadline: Instant,
    ) -> Result<(), Fault> {
        if !lease.dialect().has_row_locks() {
            return Ok(());
        }
        let mut lock = async |names, lock| {
            let rows = async |session: &mut dyn Session| items::rows(session, names, lock).await;
            self.database.write_on(lease, Wait::Until(deadline), rows).await
        };
        let locked = super::view::without(names, &mut lock(names, Lock::Skip).await?);
        for name in locked.chunks(1) {
            lock(name, Lock::Wait).await?;
        }
        Ok(())
    }
}

/// The first tenant after `after` that may have something to prune. It may have been purged.
pub async fn next_tenant(session: &mut dyn Session, after: &str) -> Result<Option<String>, Fault> {
    let in_feed = items::next_tenant(session, "stockroom_feed", after).await?;
    let in_kept = items::next_tenant(session, "stockroom_kept", after).await?;
    Ok(in_feed.into_iter().chain(in_kept).min())
}
