//! A transaction that holds both the caller's own writes and its requests.

use super::InventoryRepository;
use crate::{Error, PoolConnection, Transaction};

impl InventoryRepository {
    /// Runs `work` in a transaction on one of the pool's connections, and commits if it succeeds.
    /// Finish with [`run`](Transaction::run) or `.await`.
    ///
    /// When the database asks for a restart, or `work` has to queue for a row behind other
    /// closures, it runs again, until the deadline. So it must have no effects outside the
    /// database. It must finish its requests with
    /// [`run_on`](crate::Request::run_on): any other call needs a second connection, and may wait
    /// for this very transaction.
    ///
    /// On a host's own pool, a deadlock in the closure's own statements causes a rerun only if its
    /// error is converted into an [`Error`] on the way, as `?` does below. Otherwise the call
    /// fails.
    ///
    /// If a refused confirm closes its hold, that is committed even if `work` fails.
    ///
    /// ```
    /// use diesel::prelude::*;
    ///
    /// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
    /// # inventory.migrate()?;
    /// # inventory.create("ticket", 100).run()?;
    /// # inventory.transaction(|conn: &mut SqliteConnection| {
    /// #     Ok::<_, stockroom::Error>(diesel::sql_query("CREATE TABLE orders (id text)").execute(conn)?)
    /// # }).run()?;
    /// diesel::table!(orders { id -> Text });
    ///
    /// let sell = inventory.transaction(|conn: &mut SqliteConnection| {
    ///     diesel::insert_into(orders::table).values(orders::id.eq("order-19")).execute(conn)?;
    ///     inventory.take([("ticket", 1)]).key("order-19").run_on(conn)
    /// });
    /// assert_eq!(sell.run()?.lines[0].stock, 99);
    /// # Ok::<(), stockroom::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `work`; [`Error::ConnectionMismatch`] if `C` is not the pool's connection type;
    /// [`Error::OutcomeUnknown`], without a key, if the commit's reply is lost.
    pub fn transaction<C, T, E, F>(&self, work: F) -> Transaction<C, F>
    where
        C: PoolConnection,
        E: From<Error>,
        F: FnMut(&mut C) -> Result<T, E>,
    {
        Transaction::new(self.shared.database.clone(), work)
    }
}
