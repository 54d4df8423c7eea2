//! A change of a consumer's position, and the ways to finish it.

use std::pin::Pin;

use smol_str::SmolStr;

use super::Feed;
use crate::db::{Access, Fault, Session, Use};
use crate::storage::feed::{consumers, events};
use crate::{Error, Position, Result, Subject, SupportedConnection};

#[derive(Debug)]
pub enum Change {
    Advance { from: Position, to: Position, read_by: Option<(SmolStr, SmolStr)> },
    Seek(Position),
    Remove,
}

/// A change of a consumer that does nothing until it is finished with [`run`](Self::run), `.await`
/// or [`run_on`](Self::run_on).
#[derive(Debug)]
#[must_use = "a request does nothing until `.run()`, `.await` or `.run_on(..)`"]
pub struct FeedWrite {
    feed: Feed,
    change: Change,
}

impl FeedWrite {
    pub(super) fn new(feed: &Feed, change: Change) -> Self {
        Self { feed: feed.clone(), change }
    }

    /// Blocks until it is committed. After an [`Error::OutcomeUnknown`], just read on.
    pub fn run(self) -> Result<()> {
        self.write(Access::pool(&self.feed.inventory.shared.database, Use::Long))
    }

    /// Runs it on `connection`, so that it commits with the caller's open transaction. If there is
    /// none, it commits by itself.
    ///
    /// Acknowledge first and work afterwards: a second worker then waits here, and does no work.
    pub fn run_on(self, connection: &mut impl SupportedConnection) -> Result<()> {
        self.write(Access::connection(&self.feed.inventory.shared.database, connection)?)
    }

    fn write(&self, mut access: Access) -> Result<()> {
        let consumer = self.feed.inventory.consumer_name(&self.feed.name)?;
        match &self.change {
            Change::Advance { read_by, .. } if read_by.as_ref() != Some(&consumer) => {
                Err(Error::invalid(format!("the batch was not read by consumer {:?}", consumer.1)))
            }
            Change::Advance { from, to, .. } if from == to => Ok(()),
            _ => access.write(async |it| self.apply(it, (&consumer.0, &consumer.1)).await)?,
        }
    }

    async fn apply(
        &self,
        session: &mut dyn Session,
        name: consumers::Name<'_>,
    ) -> Result<Result<()>, Fault> {
        let subject = Subject::Consumer(name.1.to_owned());
        Ok(match self.change {
            Change::Advance { from, to, .. } => {
                match consumers::advance(session, name, from, to).await? {
                    true => Ok(()),
                    false => Err(match consumers::position(session, name).await? {
                        Some(position) => Error::conflict(subject, position),
                        None => Error::NotFound { subject },
                    }),
                }
            }
            Change::Seek(position) => {
                consumers::stop_pruning(session).await?;
                let tenant = self.feed.inventory.tenant.as_deref();
                let checked = events::check_position(session, tenant, position).await?;
                if checked.is_ok() {
                    consumers::set(session, name, position).await?;
                }
                checked
            }
            Change::Remove => consumers::remove(session, name)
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
        let database = self.feed.inventory.shared.database.clone();
        Box::pin(
            async move { database.write_threads.run(database.deadline(), || self.run()).await? },
        )
    }
}
