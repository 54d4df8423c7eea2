//! A read of the feed, and the ways to finish it.

use std::pin::Pin;
use std::time::{Duration, Instant};

use futures_lite::future;
use futures_timer::Delay;
use smol_str::SmolStr;

use super::reader::Reader;
use crate::db::{Caller, Job, block_on, time_left};
use crate::inventory::read::Way;
use crate::limits::{MAX_HOLD, check_page_size};
use crate::storage::feed::events;
use crate::storage::feed::pending::Head;
use crate::{
    Error, Event, EventBatch, InventoryRepository, Position, Result, SupportedConnection, telemetry,
};

#[derive(Clone, Debug)]
pub enum Start {
    Consumer(SmolStr),
    After(Position),
}

/// A read of the feed that does nothing until it is finished, in any of a
/// [`Request`](crate::Request)'s ways. Dropping its future loses nothing.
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
        block_on(self.until_events(Way::Pool(Caller::Blocking)))
    }

    /// Reads the events on `connection`. In a transaction, it sees those that its snapshot has.
    ///
    /// On a server, new events get their positions on a connection of the pool, so that no other
    /// reader waits for this transaction. With none to spare, a read that needs one is refused.
    pub fn run_on(self, connection: &mut impl SupportedConnection) -> Result<EventBatch> {
        block_on(self.until_events(Way::On(connection)))
    }

    /// [`run_on`](Self::run_on) for a `diesel-async` connection.
    #[cfg(feature = "diesel-async")]
    pub async fn run_on_async(
        self,
        connection: &mut impl crate::SupportedAsyncConnection,
    ) -> Result<EventBatch> {
        self.until_events(Way::On(&mut crate::db::AsyncSession::new(connection)?)).await
    }

    async fn until_events(&self, mut way: Way<'_>) -> Result<EventBatch> {
        let until = Instant::now() + self.wait;
        loop {
            let (batch, head) = self.read(way.reborrow()).await?;
            if !batch.events.is_empty() || Instant::now() >= until {
                return Ok(batch);
            }
            let woken = self.inventory.watch(head.number)?;
            future::or(async { woken.await.unwrap_or(()) }, Delay::new(time_left(until))).await;
        }
    }

    /// Also gives a position up to which it has looked.
    async fn read<'r>(&'r self, way: Way<'r>) -> Result<(EventBatch, Position)> {
        let inventory = &self.inventory;
        check_page_size(self.size)?;
        inventory.tenant_name()?;
        let mut reader = Reader::new(inventory, way)?;

        // These come before the connection's first read, which may fix its snapshot.
        reader.record_lapses().await?;
        let mut head = reader.catch_up(self.size).await?;
        let (start, consumer) = match &self.start {
            Start::After(position) => (*position, None),
            Start::Consumer(name) => {
                let name = inventory.consumer_name(name)?;
                (reader.position(name.clone()).await?, Some(name))
            }
        };
        let mut batch = EventBatch { events: Vec::new(), end: start, start, consumer };
        loop {
            let from = batch.end;
            let arguments = (inventory.tenant.clone(), start, from, self.size);
            let read = Job::new(arguments, |session, (tenant, start, from, size)| {
                Box::pin(async move {
                    let (events, end) =
                        events::after(session, tenant.as_deref(), *from, *size).await?;
                    Ok((
                        events,
                        end,
                        events::check_position(session, tenant.as_deref(), *start).await?,
                    ))
                })
            });
            let (events, end, checked) = reader.main.read(read).await?;
            match checked {
                // Pruning waits for a consumer, so whatever is gone went before it came.
                Err(Error::PositionPruned { .. }) if batch.consumer.is_some() => {}
                checked => checked?,
            }
            (batch.events, batch.end) = (events, end);
            // The new positions may all be other tenants', or those of entries that make no event.
            if !batch.events.is_empty() || end == from && !head.has_pending {
                report_lag(&batch, head);
                return Ok((batch, head.position));
            }
            reader.check_can_go_on()?;
            head = reader.catch_up(self.size).await?;
        }
    }
}

fn report_lag(batch: &EventBatch, head: Head) {
    let Some((tenant, name)) = &batch.consumer else { return };
    let first = batch.events.first();
    let delay = first.and_then(|event| (head.now - event.entry.at).to_std().ok());
    telemetry::feed_delay(name, delay.unwrap_or_default());
    if tenant.is_empty() {
        let lag = |event: &Event| head.position.max(batch.end).number - event.position.number + 1;
        telemetry::feed_lag(name, first.map_or(0, lag));
    }
}

impl IntoFuture for FeedRead {
    type Output = Result<EventBatch>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.until_events(Way::Pool(Caller::Async)).await })
    }
}
