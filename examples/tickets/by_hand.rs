//! A ticket table without Stockroom, and the usual ways to guard it.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use diesel::prelude::*;
use diesel::r2d2::{ConnectionManager, Pool, R2D2Connection};
use diesel::sql_types::BigInt;

use crate::Result;
use crate::crowd::{Crowd, Outcome};

/// Stands for the work that a real order does besides lowering the stock.
const REST_OF_THE_ORDER: Duration = Duration::from_millis(1);

#[derive(QueryableByName)]
pub struct Tickets {
    #[diesel(sql_type = BigInt)]
    stock: i64,
    #[diesel(sql_type = BigInt)]
    version: i64,
}

#[derive(QueryableByName)]
pub struct Order {
    #[diesel(sql_type = BigInt)]
    buyer: i64,
}

/// Any backend's connection.
pub trait Connection: R2D2Connection + stockroom::SupportedConnection + 'static {
    fn read(&mut self) -> QueryResult<Tickets>;
    fn orders(&mut self) -> QueryResult<Vec<Order>>;
    fn write(&mut self, sql: String) -> QueryResult<usize>;
}

impl<C: R2D2Connection + stockroom::SupportedConnection + 'static> Connection for C
where
    for<'q> diesel::query_builder::SqlQuery: diesel::query_dsl::LoadQuery<'q, C, Tickets>
        + diesel::query_dsl::LoadQuery<'q, C, Order>
        + diesel::query_dsl::methods::ExecuteDsl<C>,
{
    fn read(&mut self) -> QueryResult<Tickets> {
        diesel::sql_query("SELECT stock, version FROM demo_tickets").get_result(self)
    }

    fn orders(&mut self) -> QueryResult<Vec<Order>> {
        diesel::sql_query("SELECT buyer FROM demo_orders ORDER BY buyer").load(self)
    }

    fn write(&mut self, sql: String) -> QueryResult<usize> {
        diesel::sql_query(sql).execute(self)
    }
}

pub struct Booth<C: Connection> {
    pool: Pool<ConnectionManager<C>>,
    /// A distributed lock behaves the same way.
    lock: Mutex<()>,
}

impl<C: Connection> Booth<C> {
    pub fn open(url: &str) -> Result<Self> {
        let pool =
            Pool::builder().test_on_check_out(false).build(ConnectionManager::<C>::new(url))?;
        if !url.contains("://") {
            let all: Vec<_> = (0..pool.max_size()).map(|_| pool.get()).collect();
            for connection in all {
                connection?.batch_execute("PRAGMA busy_timeout = 60000")?;
            }
        }
        Ok(Self { pool, lock: Mutex::new(()) })
    }

    pub fn with_connection<T>(&self, work: impl FnOnce(&mut C) -> T) -> T {
        work(&mut self.pool.get().expect("no connection to be had"))
    }

    pub fn sell(
        &self,
        crowd: Crowd,
        buy: impl Fn(usize) -> Result<bool> + Sync,
    ) -> Result<Outcome> {
        self.with_tables(crowd, || crowd.rush(buy, || Ok(self.pool.get()?.read()?.stock)))
    }

    /// Runs `sale` on new tables, and adds the order rows that it leaves to its outcome.
    pub fn with_tables(
        &self,
        crowd: Crowd,
        sale: impl FnOnce() -> Result<Outcome>,
    ) -> Result<Outcome> {
        const DROP: &str = "DROP TABLE IF EXISTS demo_tickets; DROP TABLE IF EXISTS demo_orders";
        self.pool.get()?.batch_execute(&format!(
            "{DROP};
             CREATE TABLE demo_tickets (id integer PRIMARY KEY, stock bigint NOT NULL, version bigint NOT NULL);
             CREATE TABLE demo_orders (buyer bigint PRIMARY KEY);
             INSERT INTO demo_tickets VALUES (1, {}, 0)",
            crowd.tickets
        ))?;
        let outcome = sale().and_then(|outcome| {
            let rows = self.pool.get()?.orders()?.into_iter().map(|order| order.buyer as usize);
            Ok(outcome.with_rows(rows.collect()))
        });
        self.pool.get()?.batch_execute(DROP)?;
        outcome
    }

    /// The bug: the next buyer gets the lock, and reads the count that is about to be replaced.
    pub fn unlock_before_commit(&self) -> Result<bool> {
        let mut connection = self.pool.get()?;
        let guard = self.lock.lock();
        read_then_write(&mut *connection, || drop(guard))
    }

    pub fn lock_around_commit(&self) -> Result<bool> {
        let _guard = self.lock.lock();
        self.no_lock()
    }

    /// An admin page or a batch job, whose author did not know of the lock.
    pub fn no_lock(&self) -> Result<bool> {
        read_then_write(&mut *self.pool.get()?, || ())
    }

    /// Right, but on a hot row most attempts lose.
    pub fn textbook_loop(&self, buyer: usize) -> Result<bool> {
        let mut connection = self.pool.get()?;
        loop {
            let Tickets { stock: 1.., version } = connection.read()? else {
                return Ok(false);
            };
            let won = connection.transaction(|conn| {
                let rows = conn.write(format!(
                    "UPDATE demo_tickets SET stock = stock - 1, version = version + 1
                     WHERE id = 1 AND version = {version}"
                ))?;
                QueryResult::Ok(
                    rows == 1
                        && conn.write(format!("INSERT INTO demo_orders VALUES ({buyer})"))? == 1,
                )
            })?;
            if won {
                return Ok(true);
            }
        }
    }
}

fn read_then_write(connection: &mut impl Connection, after_write: impl FnOnce()) -> Result<bool> {
    let Tickets { stock: stock @ 1.., .. } = connection.read()? else {
        return Ok(false);
    };
    connection.transaction(|conn| {
        conn.write(format!("UPDATE demo_tickets SET stock = {} WHERE id = 1", stock - 1))?;
        after_write();
        thread::sleep(REST_OF_THE_ORDER);
        Ok(true)
    })
}
