//! Which connection does which part of a read.

use std::time::Duration;

use smol_str::SmolStr;

use super::lapses::STEP_WAIT;
use super::sequence::{head, sequence};
use crate::db::{Access, Caller, Job, Use, block_on};
use crate::inventory::read::Way;
use crate::storage::feed::consumers;
use crate::storage::feed::pending::Head;
use crate::{Error, InventoryRepository, Position, Result};

pub struct Reader<'r> {
    inventory: &'r InventoryRepository,
    /// Reads the events.
    pub main: Access<'r>,
    writes: Writes,
}

/// Where new events get their positions.
#[derive(Clone, Copy)]
enum Writes {
    Pool(Use, Caller),
    /// On the caller's SQLite connection, which may have the one write lock.
    Main,
    /// A server's transaction could hide earlier commits, and the pool has no connection to spare.
    Nowhere,
}

impl<'r> Reader<'r> {
    pub fn new(inventory: &'r InventoryRepository, way: Way<'r>) -> Result<Self> {
        let database = &inventory.shared.database;
        let writes = match &way {
            Way::Pool(caller) => Writes::Pool(Use::Read, *caller),
            Way::On(session) if !session.dialect().has_row_locks() => Writes::Main,
            // Closures may have all the other connections.
            Way::On(session)
                if session.caller() == Caller::Async || database.pool.can_spare_one() =>
            {
                Writes::Pool(Use::Round, session.caller())
            }
            Way::On(_) => Writes::Nowhere,
        };
        Ok(Self { inventory, main: way.access(inventory, Use::Read)?, writes })
    }

    /// Without the pool, the requests cannot run before the caller is done, so they are only sent.
    pub async fn record_lapses(&mut self) -> Result<()> {
        let Writes::Pool(purpose, caller) = self.writes else {
            return self.inventory.record_lapses(&mut self.main, Duration::ZERO).map(drop);
        };
        let (inventory, database) = (self.inventory.clone(), &self.inventory.shared.database);
        let record = move || {
            let pool = &mut Access::pool(&inventory.shared.database, purpose, Caller::Blocking);
            inventory.record_lapses(pool, STEP_WAIT).map(drop)
        };
        database.threads(purpose).run_for(caller, database.deadline(), record).await?
    }

    pub async fn catch_up(&mut self, events: usize) -> Result<Head> {
        match (self.pool(), self.writes) {
            (Some(mut pool), _) => sequence(&mut pool, events).await,
            (None, Writes::Main) => sequence(&mut self.main, events).await,
            (None, _) => self.main.read(head()).await,
        }
    }

    /// Each step has a deadline of its own, as nobody may have read the feed for long.
    pub async fn catch_up_fully(&mut self) -> Result<()> {
        while self.catch_up(1).await?.has_pending {
            if self.pool().is_none() {
                self.check_can_go_on()?;
            }
        }
        Ok(())
    }

    /// The position of the consumer with this tenant and name. A new one is added.
    pub async fn position(&mut self, name: (SmolStr, SmolStr)) -> Result<Position> {
        let find = Job::new(name.clone(), |it, (tenant, name)| {
            Box::pin(consumers::position(it, (tenant, name)))
        });
        if let Some(position) = self.main.read(find).await? {
            return Ok(position);
        }
        let register =
            Job::new(name, |it, (tenant, name)| Box::pin(consumers::register(it, (tenant, name))));
        let mut pool = self.pool();
        pool.as_mut().unwrap_or(&mut self.main).write(register).await
    }

    /// For a read that has found nothing yet, and has not caught up.
    pub fn check_can_go_on(&self) -> Result<()> {
        match self.writes {
            Writes::Nowhere => Err(Error::invalid(
                "the pool has no connection to spare for new events: read them before the transaction",
            )),
            _ if self.main.is_overdue() => Err(Error::TimedOut { key: None, cause: None }),
            _ => Ok(()),
        }
    }

    fn pool(&self) -> Option<Access<'r>> {
        let Writes::Pool(purpose, caller) = self.writes else { return None };
        Some(Access::pool(&self.inventory.shared.database, purpose, caller))
    }
}

impl InventoryRepository {
    /// Gives positions to all that has been committed.
    pub(in crate::inventory) fn sequence_all(&self) -> Result<()> {
        block_on(Reader::new(self, Way::Pool(Caller::Blocking))?.catch_up_fully())
    }
}
