//! Keeps a host's statements in check inside a transaction of ours.

use super::{Dialect, Fault, FaultKind, Session};

/// How far Diesel's depth is raised for them. A guard that they open can then tell that it is
/// nested in one of ours, and must not use the same names.
pub(super) const DEPTH: u32 = 64;

/// They may fail, or swallow an error that has ended the transaction.
pub struct Fence {
    /// `None` on PostgreSQL if nothing needs undoing, which saves a round trip.
    savepoint: Option<String>,
}

impl Fence {
    pub async fn begin(session: &mut dyn Session, may_undo: bool) -> Result<Self, Fault> {
        // Elsewhere only a savepoint can show that the transaction is still there.
        if !may_undo && session.dialect() == Dialect::Postgres {
            return Ok(Self { savepoint: None });
        }
        let name = format!("stockroom_fence_{}", session.transaction_depth()? / DEPTH);
        session.control(&format!("SAVEPOINT {name}")).await?;
        Ok(Self { savepoint: Some(name) })
    }

    /// Calls `work`, which must not panic, so that a transaction that it begins is a savepoint.
    pub fn run<T>(
        session: &mut dyn Session,
        work: impl FnOnce(&mut dyn Session) -> T,
    ) -> Result<T, Fault> {
        let depth = session.transaction_depth()?;
        session.set_transaction_depth(depth + DEPTH);
        let value = work(session);
        session.set_transaction_depth(depth);
        Ok(value)
    }

    /// Fails if the transaction has failed, and is in doubt if it has ended. Without a savepoint,
    /// that is left to the commit.
    pub async fn end(&self, session: &mut dyn Session) -> Result<(), Fault> {
        let Some(name) = &self.savepoint else { return Ok(()) };
        session.control(&format!("RELEASE SAVEPOINT {name}")).await.map_err(if_ended)
    }

    /// Undoes everything since `begin`, if it can. Parts can then be kept or undone one by one.
    pub async fn restart(&self, session: &mut dyn Session) -> Result<Option<Parts>, Fault> {
        let Some(name) = &self.savepoint else { return Ok(None) };
        let parts = Parts { fence: name.clone(), has_kept: false };
        parts.undo(session).await.map(|()| Some(parts))
    }
}

pub struct Parts {
    fence: String,
    has_kept: bool,
}

impl Parts {
    pub async fn keep(&mut self, session: &mut dyn Session) -> Result<(), Fault> {
        session.script(&format!("SAVEPOINT {}_part", self.fence)).await?;
        self.has_kept = true;
        Ok(())
    }

    pub async fn undo(&self, session: &mut dyn Session) -> Result<(), Fault> {
        let part = if self.has_kept { "_part" } else { "" };
        session.script(&format!("ROLLBACK TO {}{part}", self.fence)).await.map_err(if_ended)
    }
}

/// A savepoint is gone when the transaction has been rolled back, or committed.
fn if_ended(fault: Fault) -> Fault {
    if fault.is_missing_savepoint() { fault.becomes(FaultKind::InDoubt) } else { fault }
}
