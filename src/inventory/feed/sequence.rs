//! Gives committed entries their positions.

use crate::db::{Access, Job};
use crate::storage::feed::pending::{self, Head};
use crate::{Error, Result};

pub fn head() -> Job<Head> {
    Job::new((), |session, ()| Box::pin(pending::head(session)))
}

/// Goes on until it has done `events` of them, or all that were committed when it began.
pub async fn sequence(access: &mut Access<'_>, events: usize) -> Result<Head> {
    let mut head = access.read(head()).await?;
    let enough = head.position.number.saturating_add_unsigned(events as u64);
    while head.has_pending && head.position.number < enough {
        match access.write(Job::new((), |session, ()| Box::pin(pending::sequence(session)))).await {
            // It does no harm to repeat a step.
            Err(Error::OutcomeUnknown { cause, .. }) if access.is_overdue() => {
                return Err(Error::TimedOut { key: None, cause });
            }
            Err(Error::OutcomeUnknown { .. }) => {}
            step => (head.position, head.has_pending) = step?,
        }
    }
    Ok(head)
}
