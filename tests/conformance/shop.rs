//! The fixture of every case, and the checks that follow it.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use diesel::Connection;
use diesel::connection::SimpleConnection;
use diesel::r2d2::{ConnectionManager, Pool};
use stockroom::{Builder, Error, InventoryRepository, ItemKey, Result};

use crate::support::{Backend, Scratch, Sql};
use crate::{BACKEND, Conn};

pub const HOUR: Duration = Duration::from_secs(3600);

/// A migrated database with a repository on it. Dropping it checks the books with plain SQL.
pub struct Shop {
    inventory: InventoryRepository,
    pub scratch: Scratch,
}

impl Shop {
    pub fn new() -> Self {
        Self::built(InventoryRepository::builder())
    }

    pub fn built(builder: Builder) -> Self {
        Self::on(Scratch::new(BACKEND), builder)
    }

    pub fn on(scratch: Scratch, builder: Builder) -> Self {
        let inventory = builder.connect(&scratch.url).unwrap();
        inventory.migrate().unwrap();
        Self { inventory, scratch }
    }

    pub fn with(items: &[(&str, i64)]) -> Self {
        let shop = Self::new();
        shop.create_many(items.iter().copied()).run().unwrap();
        shop
    }

    /// Another repository on the same database, which shares nothing else with this one.
    pub fn instance(&self) -> InventoryRepository {
        InventoryRepository::connect(&self.scratch.url).unwrap()
    }

    pub fn instances(&self, count: usize) -> Vec<InventoryRepository> {
        (0..count).map(|_| self.instance()).collect()
    }

    /// A connection of the host's own.
    pub fn connection(&self) -> Conn {
        let mut connection = Conn::establish(&self.scratch.url).unwrap();
        if BACKEND == Backend::Sqlite {
            connection.batch_execute("PRAGMA busy_timeout = 10000").unwrap();
        }
        connection
    }

    /// A pool of the host's own.
    pub fn host_pool(&self, size: u32) -> Pool<ConnectionManager<Conn>> {
        Pool::builder().max_size(size).build(ConnectionManager::new(&self.scratch.url)).unwrap()
    }

    pub fn sql(&self) -> Sql {
        self.scratch.sql()
    }

    #[track_caller]
    pub fn stock(&self, item: impl Into<ItemKey>) -> i64 {
        self.item(item).unwrap().unwrap().stock
    }

    #[track_caller]
    pub fn version(&self, item: impl Into<ItemKey>) -> i64 {
        self.item(item).unwrap().unwrap().version
    }

    /// Stock, reserved and available.
    #[track_caller]
    pub fn counters(&self, item: impl Into<ItemKey>) -> [i64; 3] {
        let item = self.item(item).unwrap().unwrap();
        [item.stock, item.reserved, item.available]
    }

    /// Brings the end of each live hold `time` nearer, but no further back than now.
    pub fn pass(&self, time: Duration) {
        self.pass_where(time, "true");
    }

    /// The same for the rows of `stockroom_holds` that meet `condition`.
    pub fn pass_where(&self, time: Duration, condition: &str) {
        let seconds = time.as_secs();
        let (now, sooner, greatest) = match BACKEND {
            Backend::Postgres => {
                ("now()", format!("expires_at - interval '{seconds} s'"), "GREATEST")
            }
            Backend::Sqlite => (
                // Without trailing zeros, as Diesel writes a whole second.
                "replace(strftime('%Y-%m-%d %H:%M:%f', 'now'), '.000', '')",
                format!("strftime('%Y-%m-%d %H:%M:%f', expires_at, '-{seconds} seconds')"),
                "max",
            ),
            _ => {
                ("UTC_TIMESTAMP(6)", format!("expires_at - INTERVAL {seconds} SECOND"), "GREATEST")
            }
        };
        // SQLite's clock counts milliseconds, and this lapse must come after the previous one.
        thread::sleep(Duration::from_millis(2));
        self.sql().run(&format!(
            "UPDATE stockroom_holds SET expires_at = {greatest}({sooner}, {now})
             WHERE expires_at > {now} AND {condition}"
        ));
    }
}

impl std::ops::Deref for Shop {
    type Target = InventoryRepository;

    fn deref(&self) -> &InventoryRepository {
        &self.inventory
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        if thread::panicking() {
            return;
        }
        let entries =
            "FROM stockroom_ledger l WHERE l.item_id = i.id AND l.version > i.checked_version";
        let held = "SELECT COALESCE(SUM(held), 0) FROM stockroom_holds h
            WHERE h.item_id = i.id 
            AND (state = 'allocated' OR state = 'open' AND expires_at > i.lapsed_through)";
        let mut sql = self.sql();
        for broken in [
            format!("stock <> checked_stock + (SELECT COALESCE(SUM(stock_change), 0) {entries})"),
            format!("version <> (SELECT COALESCE(MAX(version), i.checked_version) {entries})"),
            format!("reserved <> ({held})"),
        ] {
            let items =
                sql.numbers(&format!("SELECT id AS n FROM stockroom_items i WHERE {broken}"));
            assert!(items.is_empty(), "items {items:?} have {broken}");
        }
    }
}

/// Runs `work` on `threads` threads that start together.
pub fn race<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(threads), &work);
    thread::scope(|scope| {
        let runner = |index| {
            scope.spawn(move || {
                start.wait();
                work(index)
            })
        };
        let runners: Vec<_> = (0..threads).map(runner).collect();
        runners.into_iter().map(|runner| runner.join().unwrap()).collect()
    })
}

/// Whether an order was sold. Anything but a sale or "sold out" fails the test.
#[track_caller]
pub fn sold<T>(outcome: Result<T>) -> bool {
    match outcome {
        Ok(_) => true,
        Err(Error::InsufficientStock { .. }) => false,
        Err(error) => panic!("{error}"),
    }
}

/// Waits for something that another thread or the server is about to do.
#[track_caller]
pub fn eventually(mut happened: impl FnMut() -> bool) {
    for _ in 0..30_000 {
        if happened() {
            return;
        }
        thread::sleep(Duration::from_millis(2));
    }
    panic!("it never happened");
}

/// Asserts that a call fails with an error of the given shape.
macro_rules! refused {
    ($outcome:expr, $($shape:tt)+) => {
        match $outcome {
            Err(error) => assert!(matches!(&error, $($shape)+), "{error:?}"),
            Ok(value) => panic!("it succeeded: {value:?}"),
        }
    };
}
pub(crate) use refused;
