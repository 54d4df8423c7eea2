//! Gives committed entries their positions, always in a transaction of our own.

use std::time::Instant;

use crate::db::{FaultKind, Use, Wait, block_on};
use crate::storage::feed::pending::{self, Head};
use crate::{InventoryRepository, Position, Result};

impl InventoryRepository {
    /// Goes on until it has done `events` of them, or all that were committed when it began.
    pub(super) fn sequence(&self, events: usize, deadline: Instant) -> Result<Head> {
        let database = &self.shared.database;
        let mut head = database.read_as(Use::Read, deadline, async |it| pending::head(it).await)?;
        let enough = head.position.number.saturating_add_unsigned(events as u64);
        while head.has_pending && head.position.number < enough {
            (head.position, head.has_pending) =
                database.with_lease(Use::Read, deadline, |lease| {
                    let step = database.write_on(lease, Wait::Until(deadline), async |it| {
                        pending::sequence(it).await
                    });
                    // It does no harm to repeat a step whose commit went unanswered.
                    block_on(step).map_err(|fault| match fault.kind {
                        FaultKind::InDoubt => fault.becomes(FaultKind::Disconnected),
                        _ => fault,
                    })
                })?;
        }
        Ok(head)
    }

    /// Each step has a deadline of its own, as nobody may have read the feed for long.
    pub(in crate::inventory) fn sequence_all(&self) -> Result<Position> {
        loop {
            let head = self.sequence(1, self.shared.database.deadline())?;
            if !head.has_pending {
                return Ok(head.position);
            }
        }
    }
}
