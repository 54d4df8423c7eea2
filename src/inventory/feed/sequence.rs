//! Gives committed entries their positions.

use crate::db::{Access, Use};
use crate::storage::feed::pending::{self, Head};
use crate::{Error, InventoryRepository, Position, Result};

/// Goes on until it has done `events` of them, or all that were committed when it began.
pub fn sequence(access: &mut Access, events: usize) -> Result<Head> {
    let mut head = access.read(async |session| pending::head(session).await)?;
    let enough = head.position.number.saturating_add_unsigned(events as u64);
    while head.has_pending && head.position.number < enough {
        match access.write(async |session| pending::sequence(session).await) {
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

impl InventoryRepository {
    /// Each step has a deadline of its own, as nobody may have read the feed for long.
    pub(in crate::inventory) fn sequence_all(&self) -> Result<Position> {
        loop {
            let head = sequence(&mut Access::pool(&self.shared.database, Use::Read), 1)?;
            if !head.has_pending {
                return Ok(head.position);
            }
        }
    }
}
