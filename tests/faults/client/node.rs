//! One repository of a client, and the ways to finish a request on it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use diesel::connection::{CacheSize, SimpleConnection};
use diesel::r2d2::{ConnectionManager, CustomizeConnection, NopErrorHandler, Pool, R2D2Connection};
use futures_lite::future::block_on;
use stockroom::{Error, InventoryRepository, PoolConnection, Receipt, Result};

use super::Plan;
use super::requests::{outcome, request, run};
use super::rows::{self, Writer};
use crate::history::{Call, Outcome, Way};

pub struct Node<C: R2D2Connection + 'static> {
    pub inventory: InventoryRepository,
    pub writer: Writer,
    /// The host's own connections, which the repository may share.
    host: Pool<ConnectionManager<C>>,
    before_host_work: String,
}

impl<C: PoolConnection + R2D2Connection> Node<C> {
    pub fn open(url: &str, plan: &Plan) -> Self {
        let host = Pool::builder()
            .min_idle(Some(1))
            .connection_timeout(Duration::from_secs(1))
            .error_handler(Box::new(NopErrorHandler))
            .connection_customizer(Box::new(StatementCache(match plan.behind_pooler {
                true => CacheSize::Disabled,
                false => CacheSize::Unbounded,
            })))
            .build_unchecked(ConnectionManager::new(url.to_owned() + &plan.host_parameters));
        let mut batches = 0;
        let builder = InventoryRepository::builder()
            .deadline(plan.deadline)
            .behind_pooler(plan.behind_pooler)
            .on_commit(move |_| {
                batches += 1;
                if batches % 20 == 0 {
                    panic_quietly();
                }
            });
        let inventory = match plan.connections {
            Some(connections) => builder.connections(connections).connect(url),
            None => builder.pool(host.clone()),
        };
        Self {
            inventory: inventory.unwrap(),
            writer: rows::writer(url),
            host,
            before_host_work: plan.before_host_work.clone(),
        }
    }

    /// Makes the call and waits for its outcome.
    pub fn perform(&self, call: &Call) -> Outcome {
        let Self { inventory, writer, .. } = self;
        match call.way {
            Way::Run => run(inventory, writer, call),
            Way::RunOn => {
                self.on_host(|conn| outcome(request(inventory, writer, call).run_on(conn)))
            }
            Way::HostTransaction => self.on_host(|conn| self.in_host_transaction(conn, call)),
            Way::Transaction => outcome(
                inventory.transaction(|conn: &mut C| order(inventory, writer, conn, call)).run(),
            ),
            Way::AwaitTransaction => {
                let (own, writer, call) = (inventory.clone(), writer.clone(), call.clone());
                let work =
                    inventory.transaction(move |conn: &mut C| order(&own, &writer, conn, &call));
                outcome(block_on(work.into_future()))
            }
            Way::RollBack | Way::Panic => {
                let work = inventory.transaction(|conn: &mut C| {
                    order(inventory, writer, conn, call)?;
                    if call.way == Way::Panic {
                        panic_quietly();
                    }
                    Err(diesel::result::Error::RollbackTransaction.into())
                });
                let panicked = |_| Outcome::Failed("the closure panicked".into());
                catch_unwind(AssertUnwindSafe(|| work.run())).map_or_else(panicked, outcome)
            }
            Way::Await | Way::Drop => unreachable!("these are made in batches"),
        }
    }

    fn on_host(&self, work: impl FnOnce(&mut C) -> Outcome) -> Outcome {
        let ready = self.host.get().ok().and_then(|mut conn| {
            conn.batch_execute(&self.before_host_work).ok()?;
            Some(conn)
        });
        match ready {
            Some(mut conn) => work(&mut conn),
            None => Outcome::Failed("the host has no connection".into()),
        }
    }

    fn in_host_transaction(&self, conn: &mut C, call: &Call) -> Outcome {
        let mut committing = false;
        let result = conn.transaction(|conn| {
            let receipt = order(&self.inventory, &self.writer, conn, call)?;
            committing = true;
            Ok::<_, Error>(receipt)
        });
        match result {
            Err(_) if committing => Outcome::Unknown(None),
            result => outcome(result),
        }
    }
}

/// r2d2 tests a connection with a prepared statement, before Stockroom can turn those off.
#[derive(Debug)]
struct StatementCache(CacheSize);

impl<C: diesel::Connection, E> CustomizeConnection<C, E> for StatementCache {
    fn on_acquire(&self, connection: &mut C) -> Result<(), E> {
        connection.set_prepared_statement_cache_size(self.0);
        Ok(())
    }
}

/// What a host does in a transaction. Its first statement fixes the snapshot, if there is one.
fn order(
    inventory: &InventoryRepository,
    writer: &Writer,
    conn: &mut impl PoolConnection,
    call: &Call,
) -> Result<Receipt> {
    conn.batch_execute(&format!("INSERT INTO orders VALUES ({})", call.id))?;
    conn.batch_execute(&format!("SELECT id FROM orders WHERE id = {}", call.id))?;
    request(inventory, writer, call).run_on(conn)
}

/// Unwinds without the hook, which ends the client at any panic that was not planned.
fn panic_quietly() {
    resume_unwind(Box::new("planned"));
}
