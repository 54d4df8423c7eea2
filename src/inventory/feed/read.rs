//! A read of the feed, and the ways to finish it.

use std::pin::Pin;
use std::time::{Duration, Instant};

use futures_lite::future;
use futures_timer::Delay;
use smol_str::SmolStr;

use super::lapses::STEP_WAIT;
use crate::db::{Fault, Session, Use, Wait, block_on, closure, time_left};
use crate::limits::{MAX_HOLD, check_page_size};
use crate::storage::feed::pending::{self, Head};
use crate::storage::feed::{consumers, events};
use crate::{
    Error, EventBatch, InventoryRepository, Position, Result, SupportedConnection, telemetry,
};

#[derive(Clone, Debug)]
pub enum Start {
    Consumer(SmolStr),
    After(Position),
}

/// A read of the feed that does nothing until it is finished with [`run`](Self::run), `.await` or
/// [`run_on`](Self::run_on). Dropping its future loses nothing.
#[derive(Clone, Debug)]
#[must_use = "a read does nothing until `.run()`, `.await` or `.run_on(..)`"]
pub struct FeedRead {
    inventory: InventoryRepository,
    start: Start,
    size: usize,
    wait: Duration,
}

impl FeedRead {
    pub(super) fn new(inventory: &InventoryRepository, start: Start, size: usize) -> Self {
        Self { inventory: inventory.clone(), start, size, wait: Duration::ZERO }
    }

    /// If there are no events yet, waits up to `longest` for some.
    ///
    /// It holds no connection meanwhile, and when awaited no thread. One thread of the repository
    /// looks for all who wait, every 15 ms.
    pub fn wait(mut self, longest: Duration) -> Self {
        self.wait = longest.min(MAX_HOLD);
        self
    }

    /// Blocks until it has the batch.
    pub fn run(self) -> Result<EventBatch> {
        block_on(self.until_events(|| future::ready(self.read(None))))
    }

    /// Reads the events on `connection`. In a transaction, it sees those that its snapshot has, and
    /// never the transaction's own.
    ///
    /// New events get their positions on a connection of the pool. That is left to other readers if
    /// the pool has none to spare, or if this one is in a SQLite transaction.
    pub fn run_on(self, connection: &mut impl SupportedConnection) -> Result<EventBatch> {
        self.inventory.shared.database.pool.check_dialect(connection)?;
        let batch = self.until_events(|| future::ready(self.read(Some(&mut *connection))));
        block_on(batch).inspect_err(closure::note_error)
    }

    async fn until_events<F>(&self, mut read: impl FnMut() -> F) -> Result<EventBatch>
    where
        F: Future<Output = Result<(EventBatch, Position)>>,
    {
        let until = Instant::now() + self.wait;
        loop {
            let (batch, head) = read().await?;
            if !batch.events.is_empty() || Instant::now() >= until {
                return Ok(batch);
            }
            let woken = self.inventory.watch(head.number)?;
            future::or(async { woken.await.unwrap_or(()) }, Delay::new(time_left(until))).await;
        }
    }

    /// Also gives a position up to which it has looked.
    fn read(&self, mut connection: Option<&mut dyn Session>) -> Result<(EventBatch, Position)> {
        let inventory = &self.inventory;
        let (database, tenant) = (&inventory.shared.database, inventory.tenant.as_deref());
        check_page_size(self.size)?;
        inventory.tenant_name()?;
        let deadline = database.deadline();
        let has_pool = connection.as_mut().is_none_or(|session| {
            let may_block_pool =
                !session.dialect().has_row_locks() && session.in_transaction().unwrap_or(true);
            database.pool.can_spare_one() && !may_block_pool
        });
        let mut via = Via { read: self, connection, has_pool, deadline };

        // These come before the connection's first read, which may fix its snapshot.
        if has_pool {
            inventory.record_lapses(STEP_WAIT, deadline)?;
        }
        let mut head = via.catch_up()?;
        let (start, consumer) = match &self.start {
            Start::After(position) => (*position, None),
            Start::Consumer(name) => {
                let (tenant, name) = inventory.consumer_name(name)?;
                (via.position((&tenant, &name))?, Some((tenant, name)))
            }
        };
        let mut batch = EventBatch { events: Vec::new(), end: start, start, consumer };
        loop {
            let from = batch.end;
            let checked;
            (batch.events, batch.end, checked) = via.read(async |session| {
                let (events, end) = events::after(session, tenant, from, self.size).await?;
                Ok((events, end, events::check_position(session, tenant, start).await?))
            })?;
            match checked {
                // Pruning waits for a consumer, so whatever is gone went before it came.
                Err(Error::PositionPruned { .. }) if batch.consumer.is_some() => {}
                checked => checked?,
            }
            // The new positions may all be other tenants', or those of entries that were purged.
            let is_caught_up = batch.end == from && !(head.has_pending && has_pool);
            if is_caught_up || !batch.events.is_empty() {
                break;
            }
            if Instant::now() >= deadline {
                return Err(Error::TimedOut { key: None, cause: None });
            }
            head = via.catch_up()?;
        }
        report_lag(&batch, head);
        Ok((batch, head.position))
    }
}

fn report_lag(batch: &EventBatch, head: Head) {
    let Some((tenant, name)) = &batch.consumer else { return };
    let first = batch.events.first();
    let delay = first.and_then(|event| (head.now - event.entry.at).to_std().ok());
    telemetry::feed_delay(name, delay.unwrap_or_default());
    if tenant.is_empty() {
        let lag =
            |event: &crate::Event| head.position.max(batch.end).number - event.position.number + 1;
        telemetry::feed_lag(name, first.map_or(0, lag));
    }
}

/// Where the statements of one read run.
struct Via<'r, 'c> {
    read: &'r FeedRead,
    connection: Option<&'c mut dyn Session>,
    /// Whether the pool can be used beside that connection.
    has_pool: bool,
    deadline: Instant,
}

impl Via<'_, '_> {
    fn read<T>(&mut self, read: impl AsyncFn(&mut dyn Session) -> Result<T, Fault>) -> Result<T> {
        match &mut self.connection {
            Some(session) => block_on(read(&mut **session)).map_err(|fault| fault.into_error(None)),
            None => self.read.inventory.shared.database.read_as(Use::Read, self.deadline, read),
        }
    }

    /// The consumer's position. A new one is added.
    fn position(&mut self, name: consumers::Name<'_>) -> Result<Position> {
        if let Some(position) =
            self.read(async |session| consumers::position(session, name).await)?
        {
            return Ok(position);
        }
        let database = &self.read.inventory.shared.database;
        let register = async |session: &mut dyn Session| consumers::register(session, name).await;
        match self.connection.as_mut().filter(|_| !self.has_pool) {
            Some(session) => {
                block_on(database.write_on(&mut **session, Wait::Until(self.deadline), register))
                    .map_err(|fault| fault.into_error(None))
            }
            None => database.write_as(Use::Read, self.deadline, register),
        }
    }

    fn catch_up(&mut self) -> Result<Head> {
        match self.has_pool {
            true => self.read.inventory.sequence(self.read.size, self.deadline),
            false => self.read(async |session| pending::head(session).await),
        }
    }
}

impl IntoFuture for FeedRead {
    type Output = Result<EventBatch>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let read = || {
                let read = self.clone();
                self.inventory.offload(move |_| read.read(None))
            };
            self.until_events(read).await
        })
    }
}
