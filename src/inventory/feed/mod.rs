//! The feed of every committed ledger entry.
//!
//! Writers do next to nothing for it. Readers record the `lapses` that are due, give new commits
//! their positions (`sequence`), and then `read`. One `watcher` does the first two for all that
//! wait.

mod lapses;
mod read;
mod reader;
mod sequence;
mod watcher;
mod write;

use smol_str::SmolStr;

pub(super) use lapses::Lapses;
pub use read::FeedRead;
pub(super) use reader::Reader;
pub(super) use watcher::Watcher;
pub use write::FeedWrite;

use read::Start;
use write::ConsumerChange;

use super::{InventoryRepository, Read, Reads};
use crate::limits::check_name;
use crate::storage::feed::{consumers, events, pending};
use crate::{Consumer, EventBatch, Position, Result, telemetry};

/// The feed has every committed ledger entry, each item's in the order of their versions. The root
/// handle sees the events of all tenants, and a [tenant's](Self::tenant) only its own.
impl InventoryRepository {
    /// The feed as the consumer `name` reads it. Each tenant's handle has names of its own.
    ///
    /// Its position is stored in the database. A new consumer starts at the oldest event that is
    /// kept, and from its first read on, [pruning](Self::prune) waits for it.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("ticket", 100).run()?;
    /// let feed = inventory.feed("mailer");
    /// let batch = feed.next(500).run()?;
    /// assert_eq!(batch.events[0].available_after, 100);
    /// feed.acknowledge(&batch).run()?;
    /// assert!(feed.next(500).run()?.events.is_empty());
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn feed(&self, name: impl AsRef<str>) -> Feed {
        Feed { inventory: self.clone(), name: SmolStr::new(name) }
    }

    /// About `size` events that follow `position`, for a reader that keeps its own position and
    /// holds nothing back. Go on from the batch's [`end`](EventBatch::end).
    ///
    /// Fails with [`Error::PositionPruned`](crate::Error::PositionPruned) or
    /// [`Error::PositionLost`](crate::Error::PositionLost) rather than skip an event.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// let start = inventory.read().feed_start().run()?;
    /// let batch = inventory.events_after(start, 100).run()?;
    /// assert!(inventory.events_after(batch.end, 100).run()?.events.is_empty());
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn events_after(&self, position: Position, size: usize) -> FeedRead {
        FeedRead::new(self, Start::After(position), size)
    }
}

impl Reads<'_> {
    /// The position before the oldest event that is kept.
    ///
    /// [`InventoryRepository::events_after`] has an example.
    pub fn feed_start(self) -> Read<Position> {
        self.job(Ok(()), |session, (tenant, _, ())| {
            Box::pin(async move { events::start(session, tenant).await.map(Ok) })
        })
    }

    /// The position after everything that has been committed so far.
    ///
    /// Take it before a snapshot: the events that follow it then cover whatever the snapshot lacks.
    ///
    /// [`Feed::seek`] has an example.
    pub fn feed_end(self) -> Read<Position> {
        let read = self.job(Ok(()), |session, _| {
            Box::pin(async move { Ok(Ok(pending::head(session).await?.position)) })
        });
        read.after_sequencing()
    }

    /// The tenant's consumers, or on the root handle all, each with its lag.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// inventory.feed("mailer").next(100).run()?; // and not acknowledged
    /// let consumers = inventory.read().consumers().run()?;
    /// assert_eq!((consumers[0].name.as_str(), consumers[0].lag), ("mailer", 1));
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn consumers(self) -> Read<Vec<Consumer>> {
        self.job(Ok(()), |session, (tenant, _, ())| {
            Box::pin(async move {
                let mut all =
                    consumers::list(session, (!tenant.is_empty()).then_some([tenant.as_str(); 2]))
                        .await?;
                consumers::count_lags(session, &mut all).await?;
                for consumer in all.iter().filter(|it| it.tenant.is_none()) {
                    telemetry::feed_lag(&consumer.name, consumer.lag);
                }
                Ok(Ok(all))
            })
        })
    }
}

/// A named consumer of the feed. See [`InventoryRepository::feed`].
#[derive(Clone, Debug)]
pub struct Feed {
    inventory: InventoryRepository,
    name: SmolStr,
}

impl Feed {
    /// About `size` events that follow the consumer's position. It gives the same ones again until
    /// they are [acknowledged](Self::acknowledge).
    ///
    /// A batch has more than `size` only to finish a request, and is empty if there is nothing new.
    /// [`InventoryRepository::feed`] has an example.
    pub fn next(&self, size: usize) -> FeedRead {
        FeedRead::new(&self.inventory, Start::Consumer(self.name.clone()), size)
    }

    /// Moves the consumer past `batch`.
    ///
    /// If another worker has done so first, it fails with
    /// [`Error::Conflict`](crate::Error::Conflict). So work that is in one transaction with it is
    /// committed exactly once. [`InventoryRepository::feed`] has an example.
    pub fn acknowledge(&self, batch: &EventBatch) -> FeedWrite {
        let EventBatch { start, end, consumer, .. } = batch;
        FeedWrite::new(
            self,
            ConsumerChange::Advance { from: *start, to: *end, read_by: consumer.clone() },
        )
    }

    /// Puts the consumer at `position`, and adds it if it is new. Fails as
    /// [`events_after`](InventoryRepository::events_after) does.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// let feed = inventory.feed("mailer");
    /// feed.seek(inventory.read().feed_end().run()?).run()?;
    /// assert!(feed.next(100).run()?.events.is_empty());
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn seek(&self, position: Position) -> FeedWrite {
        FeedWrite::new(self, ConsumerChange::Seek(position))
    }

    /// Forgets the consumer, so that it no longer holds back pruning. Stop its workers first, as
    /// their next read adds it again. Fails with [`Error::NotFound`](crate::Error::NotFound) if
    /// there is none.
    ///
    /// ```
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("mug", 10).run()?;
    /// # inventory.feed("mailer").next(1).run()?;
    /// inventory.feed("mailer").remove().run()?;
    /// assert!(inventory.read().consumers().run()?.is_empty());
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    pub fn remove(&self) -> FeedWrite {
        FeedWrite::new(self, ConsumerChange::Remove)
    }
}

impl InventoryRepository {
    /// A consumer's tenant and name, as they are stored.
    fn consumer_name(&self, name: &SmolStr) -> Result<(SmolStr, SmolStr)> {
        check_name("consumer's name", name)?;
        Ok((self.tenant_name()?, name.clone()))
    }
}
