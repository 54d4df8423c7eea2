//! A change of a consumer's position, and the ways to finish it.

use std::pin::Pin;
use std::time::Duration;

use smol_str::SmolStr;

use super::Feed;
use crate::db::{Caller, Fault, Job, Session, Use, block_on};
use crate::inventory::read::Way;
use crate::limits::deadline_after;
use crate::storage::feed::{consumers, events};
use crate::{Error, Position, Result, Subject, SupportedConnection};

#[derive(Debug)]
pub enum ConsumerChange {
    Advance { from: Position, to: Position, read_by: Option<(SmolStr, SmolStr)> },
    Seek(Position),
    Remove,
}

/// A change of a consumer that does nothing until it is finished, in any of a
/// [`Request`](crate::Request)'s ways.
#[derive(Debug)]
#[must_use = "a request does nothing until `.run()`, `.await` or `.run_on(..)`"]
pub struct FeedWrite {
    feed: Feed,
    change: ConsumerChange,
    timeout: Duration,
}

impl FeedWrite {
    pub(super) fn new(feed: &Feed, change: ConsumerChange) -> Self {
        let timeout = feed.inventory.shared.database.settings.deadline;
        Self { feed: feed.clone(), change, timeout }
    }

    /// Gives it `deadline`, counted from when it is finished, in place of the
    /// [repository's](crate::Builder::deadline).
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { timeout: deadline, ..self }
    }

    /// Blocks until it is committed. After an [`Error::OutcomeUnknown`], just read on.
    pub fn run(self) -> Result<()> {
        block_on(self.write(Way::Pool(Caller::Blocking)))
    }

    /// Runs it on `connection`, so that it commits with the caller's open transaction. If there is
    /// none, it commits by itself.
    ///
    /// Acknowledge first and work afterwards: a second worker then waits here, and does no work.
    pub fn run_on(self, connection: &mut impl SupportedConnection) -> Result<()> {
        block_on(self.write(Way::On(connection)))
    }

    /// [`run_on`](Self::run_on) for a `diesel-async` connection. Dropping the future before it ends
    /// fails the open transaction.
    #[cfg(feature = "diesel-async")]
    pub async fn run_on_async(
        self,
        connection: &mut impl crate::SupportedAsyncConnection,
    ) -> Result<()> {
        let mut session = crate::db::AsyncSession::for_write(connection)?;
        let outcome = self.write(Way::On(&mut session)).await;
        session.end_write();
        outcome
    }

    async fn write(self, way: Way<'_>) -> Result<()> {
        let inventory = self.feed.inventory.clone();
        let consumer = inventory.consumer_name(&self.feed.name)?;
        let mut access = way.access(&inventory, Use::Long)?.until(deadline_after(self.timeout)?);
        match &self.change {
            ConsumerChange::Advance { read_by, .. } if read_by.as_ref() != Some(&consumer) => {
                Err(Error::invalid(format!("the batch was not read by consumer {:?}", consumer.1)))
            }
            ConsumerChange::Advance { from, to, .. } if from == to => Ok(()),
            _ => {
                access
                    .write(Job::new((self, consumer), |it, (write, (tenant, name))| {
                        Box::pin(write.apply(it, (tenant, name)))
                    }))
                    .await?
            }
        }
    }

    async fn apply(
        &self,
        session: &mut dyn Session,
        name: consumers::Name<'_>,
    ) -> Result<Result<()>, Fault> {
        let subject = Subject::Consumer(name.1.to_owned());
        Ok(match self.change {
            ConsumerChange::Advance { from, to, .. } => {
                match consumers::advance(session, name, from, to).await? {
                    true => Ok(()),
                    false => Err(match consumers::position(session, name).await? {
                        Some(position) => Error::conflict(subject, position),
                        None => Error::NotFound { subject },
                    }),
                }
            }
            ConsumerChange::Seek(position) => {
                consumers::stop_pruning(session).await?;
                let tenant = self.feed.inventory.tenant.as_deref();
                let checked = events::check_position(session, tenant, position).await?;
                if checked.is_ok() {
                    consumers::set(session, name, position).await?;
                }
                checked
            }
            ConsumerChange::Remove => consumers::remove(session, name)
                .await?
                .then_some(())
                .ok_or(Error::NotFound { subject }),
        })
    }
}

impl IntoFuture for FeedWrite {
    type Output = Result<()>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.write(Way::Pool(Caller::Async)))
    }
}
