//! A repository on a host's pool of one connection, whose work can be counted and held back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use diesel::Connection;
use diesel::connection::InstrumentationEvent;
use diesel::r2d2::{self, ConnectionManager, Pool};
use stockroom::{Builder, InventoryRepository};

use super::shop::Shop;
use crate::Conn;
use crate::support::obstacles::LONG;

pub struct Metered {
    inventory: InventoryRepository,
    pub pool: Pool<ConnectionManager<Conn>>,
    counts: Counts,
}

#[derive(Clone, Debug, Default)]
struct Counts {
    statements: Arc<AtomicUsize>,
    failures: Arc<AtomicUsize>,
}

impl r2d2::CustomizeConnection<Conn, r2d2::Error> for Counts {
    fn on_acquire(&self, connection: &mut Conn) -> Result<(), r2d2::Error> {
        let counts = self.clone();
        connection.set_instrumentation(move |event: InstrumentationEvent<'_>| {
            if let InstrumentationEvent::FinishQuery { error, .. } = event {
                counts.statements.fetch_add(1, SeqCst);
                counts.failures.fetch_add(error.is_some().into(), SeqCst);
            }
        });
        Ok(())
    }
}

impl Metered {
    pub fn new(shop: &Shop) -> Self {
        Self::built(shop, InventoryRepository::builder(), Pool::builder())
    }

    pub fn built(
        shop: &Shop,
        builder: Builder,
        pool: r2d2::Builder<ConnectionManager<Conn>>,
    ) -> Self {
        let counts = Counts::default();
        let pool = pool.max_size(1).test_on_check_out(false);
        let pool = pool.connection_customizer(Box::new(counts.clone()));
        let pool = pool.build(ConnectionManager::new(&shop.scratch.url)).unwrap();
        Self { inventory: builder.deadline(LONG).pool(pool.clone()).unwrap(), pool, counts }
    }

    pub fn statements_in(&self, work: impl FnOnce()) -> usize {
        let before = self.counts.statements.load(SeqCst);
        work();
        self.counts.statements.load(SeqCst) - before
    }

    pub fn failed_statements(&self) -> usize {
        self.counts.failures.load(SeqCst)
    }

    /// Lets no round start before `queue` has queued all its calls.
    pub fn at_once<T>(&self, queue: impl FnOnce() -> T) -> T {
        let _only_connection = self.pool.get().unwrap();
        // A round may be formed before it has a connection, so this call gives it something to do.
        drop(self.take([("no such item", 1)]).into_future());
        thread::sleep(Duration::from_millis(50));
        queue()
    }
}

impl std::ops::Deref for Metered {
    type Target = InventoryRepository;

    fn deref(&self) -> &InventoryRepository {
        &self.inventory
    }
}
