//! Which connection does which part of a read.

use std::time::Duration;

use super::lapses::STEP_WAIT;
use super::sequence::sequence;
use crate::db::{Access, Session, Use};
use crate::storage::feed::consumers;
use crate::storage::feed::pending::{self, Head};
use crate::{Error, InventoryRepository, Position, Result};

pub struct Reader<'r> {
    inventory: &'r InventoryRepository,
    /// Reads the events.
    pub main: Access<'r>,
    writes: Writes<'r>,
}

/// Where new events get their positions.
enum Writes<'r> {
    Pool(Access<'r>),
    /// On the caller's SQLite connection, which may have the one write lock.
    Main,
    /// A server's transaction could hide earlier commits, and the pool has no connection to spare.
    Nowhere,
}

impl<'r> Reader<'r> {
    pub fn new(
        inventory: &'r InventoryRepository,
        connection: Option<&'r mut dyn Session>,
    ) -> Result<Self> {
        let database = &*inventory.shared.database;
        let Some(session) = connection else {
            let pool = || Access::pool(database, Use::Read);
            return Ok(Self { inventory, main: pool(), writes: Writes::Pool(pool()) });
        };
        let writes = if !session.dialect().has_row_locks() {
            Writes::Main
        } else if database.pool.can_spare_one() {
            // Closures may have all the other connections.
            Writes::Pool(Access::pool(database, Use::Round))
        } else {
            Writes::Nowhere
        };
        Ok(Self { inventory, main: Access::connection(database, session)?, writes })
    }

    /// Without the pool, the requests cannot run before the caller is done, so they are only sent.
    pub fn record_lapses(&mut self) -> Result<()> {
        match &mut self.writes {
            Writes::Pool(pool) => self.inventory.record_lapses(pool, STEP_WAIT),
            _ => self.inventory.record_lapses(&mut self.main, Duration::ZERO),
        }
        .map(drop)
    }

    pub fn catch_up(&mut self, events: usize) -> Result<Head> {
        match &mut self.writes {
            Writes::Pool(pool) => sequence(pool, events),
            Writes::Main => sequence(&mut self.main, events),
            Writes::Nowhere => self.main.read(async |session| pending::head(session).await),
        }
    }

    /// The consumer's position. A new one is added.
    pub fn position(&mut self, name: consumers::Name<'_>) -> Result<Position> {
        if let Some(position) = self.main.read(async |it| consumers::position(it, name).await)? {
            return Ok(position);
        }
        let access = if let Writes::Pool(pool) = &mut self.writes { pool } else { &mut self.main };
        access.write(async |session| consumers::register(session, name).await)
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
}
