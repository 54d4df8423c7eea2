//! A read that has been described, and the ways to finish it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use super::InventoryRepository;
use super::feed::Reader;
use crate::db::{Access, Caller, Job, Session, SqlFuture, Use, block_on};
use crate::limits::deadline_after;
use crate::storage::Memory;
use crate::{Result, SupportedConnection};

/// Every read of one tenant, from [`InventoryRepository::read`]. They always go to the database.
///
/// Each fails with [`Error::InvalidInput`](crate::Error::InvalidInput) for a name or a page size
/// past the [limits](crate::limits), and otherwise as its own page says, or if the database does.
#[derive(Clone, Copy, Debug)]
pub struct Reads<'r>(pub(super) &'r InventoryRepository);

/// A read that does nothing until it is finished, in any of a [`Request`](crate::Request)'s ways.
///
/// On the caller's connection it sees what the open transaction has written, and what that
/// transaction's snapshot has of others' commits.
#[must_use = "a read does nothing until `.run()`, `.await` or `.run_on(..)`"]
pub struct Read<T> {
    inventory: InventoryRepository,
    job: Result<Job<Result<T>>>,
    timeout: Duration,
    /// Whether new commits must get their positions in the feed first.
    needs_positions: bool,
}

/// How a call reaches the database.
pub enum Way<'w> {
    Pool(Caller),
    On(&'w mut dyn Session),
}

impl<'w> Way<'w> {
    pub fn reborrow(&mut self) -> Way<'_> {
        match self {
            Self::Pool(caller) => Way::Pool(*caller),
            Self::On(session) => Way::On(&mut **session),
        }
    }

    pub fn access<'a>(self, inventory: &'a InventoryRepository, purpose: Use) -> Result<Access<'a>>
    where
        'w: 'a,
    {
        match self {
            Self::Pool(caller) => Ok(Access::pool(&inventory.shared.database, purpose, caller)),
            Self::On(session) => Access::connection(&inventory.shared.database, session),
        }
    }
}

/// The tenant, what the process remembers, and a read's own arguments.
pub type Arguments<A> = (SmolStr, Arc<Memory>, A);

impl Reads<'_> {
    pub(super) fn job<A: Send + Sync + 'static, T: 'static>(
        self,
        arguments: Result<A>,
        run: for<'a> fn(&'a mut dyn Session, &'a Arguments<A>) -> SqlFuture<'a, Result<T>>,
    ) -> Read<T> {
        let (inventory, shared) = (self.0.clone(), &self.0.shared);
        let job = inventory
            .tenant_name()
            .and_then(|tenant| Ok(Job::new((tenant, shared.memory.clone(), arguments?), run)));
        Read { inventory, job, timeout: shared.database.settings.deadline, needs_positions: false }
    }
}

impl<T: Send + 'static> Read<T> {
    pub(super) fn after_sequencing(self) -> Self {
        Self { needs_positions: true, ..self }
    }

    /// Ends this read's waits and retries on the pool after `deadline`, in place of the
    /// [repository's](crate::Builder::deadline). `entries` and `feed_end` first give new commits
    /// their positions, which it does not bound.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { timeout: deadline, ..self }
    }

    /// Blocks until it has the answer.
    pub fn run(self) -> Result<T> {
        block_on(self.finish(Way::Pool(Caller::Blocking)))
    }

    /// Reads on `connection`.
    pub fn run_on(self, connection: &mut impl SupportedConnection) -> Result<T> {
        block_on(self.finish(Way::On(connection)))
    }

    /// Reads on a `diesel-async` connection.
    #[cfg(feature = "diesel-async")]
    pub async fn run_on_async(
        self,
        connection: &mut impl crate::SupportedAsyncConnection,
    ) -> Result<T> {
        self.finish(Way::On(&mut crate::db::AsyncSession::new(connection)?)).await
    }

    async fn finish(self, mut way: Way<'_>) -> Result<T> {
        let (job, inventory) = (self.job?, self.inventory);
        if self.needs_positions {
            Reader::new(&inventory, way.reborrow())?.catch_up_fully().await?;
        }
        way.access(&inventory, Use::Read)?.until(deadline_after(self.timeout)?).read(job).await?
    }
}

impl<T: Send + 'static> IntoFuture for Read<T> {
    type Output = Result<T>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.finish(Way::Pool(Caller::Async)))
    }
}

impl<T> fmt::Debug for Read<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Read").finish_non_exhaustive()
    }
}
