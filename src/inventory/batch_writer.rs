//! The host's own rows, in the shared commit.

use std::any::{Any, TypeId, type_name};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use diesel::QueryResult;
use diesel::r2d2::{ConnectionManager, PooledConnection, R2D2Connection};

use crate::commit::{HostRow, Writer};
use crate::{Receipt, SupportedConnection};

/// Writes your own rows, such as orders, in the commit that many requests share. Give a request its
/// value with [`Request::with`](crate::Request::with).
///
/// Make one for each kind of row at start-up. Clones are cheap, and share their batches.
///
/// ```
/// use diesel::prelude::*;
/// use stockroom::{BatchWriter, Receipt};
///
/// diesel::table!(orders { id -> Text, buyer -> Text });
///
/// # let inventory = stockroom::InventoryRepository::connect(":memory:")?;
/// # inventory.migrate()?;
/// # inventory.create("ticket", 100).run()?;
/// # inventory.transaction(|conn: &mut SqliteConnection| {
/// #     Ok::<_, stockroom::Error>(diesel::sql_query("CREATE TABLE orders (id text PRIMARY KEY, buyer text)").execute(conn)?)
/// # }).run()?;
/// let buyers = BatchWriter::new(|conn: &mut SqliteConnection, batch: &[(&Receipt, &String)]| {
///     let rows = batch.iter().map(|(receipt, buyer)| (orders::id.eq(&receipt.key), orders::buyer.eq(*buyer)));
///     diesel::insert_into(orders::table).values(rows.collect::<Vec<_>>()).execute(conn)
/// });
///
/// let buy = || inventory.take([("ticket", 2)]).key("order-17").with(&buyers, "ann".to_owned());
/// assert_eq!(buy().run()?.lines[0].available, 98);
/// assert!(buy().run()?.replayed); // no second row
/// # Ok::<(), stockroom::Error>(())
/// ```
pub struct BatchWriter<T> {
    writer: Arc<dyn Writer>,
    value: PhantomData<fn(T)>,
}

impl<T: Send + Sync + 'static> BatchWriter<T> {
    /// `write` is called in each attempt at a round, inside its transaction and after the stock has
    /// been written. It gets the receipts and values of the requests that are newly applied, in
    /// their order and at most 1,024 at a time, and never a refusal or a replay.
    ///
    /// It may write to any of your tables. It may run on several threads at once, and for attempts
    /// that never commit, so it must be quick and have no effects outside the database.
    ///
    /// If it fails or panics, it is called with parts of the batch until the value at fault is
    /// found. That request fails with [`Error::Database`](crate::Error::Database), and the others
    /// go on. A value that must wait for a lock is retried alone until its deadline.
    ///
    /// `C` is the pool's connection type. [`run_on`](crate::Request::run_on) also takes a `C` from
    /// one of Diesel's r2d2 pools. Any other is an
    /// [`Error::ConnectionMismatch`](crate::Error::ConnectionMismatch).
    pub fn new<C, R>(
        write: impl Fn(&mut C, &[(&Receipt, &T)]) -> QueryResult<R> + Send + Sync + 'static,
    ) -> Self
    where
        C: SupportedConnection + R2D2Connection,
    {
        let write =
            move |connection: &mut C, batch: &[(&Receipt, &T)]| write(connection, batch).map(drop);
        Self { writer: Arc::new(Typed(Box::new(write))), value: PhantomData }
    }

    pub(super) fn row(&self, value: T) -> HostRow {
        HostRow { writer: self.writer.clone(), value: Box::new(value) }
    }
}

type Write<C, T> = dyn Fn(&mut C, &[(&Receipt, &T)]) -> QueryResult<()> + Send + Sync;

type Pooled<C> = PooledConnection<ConnectionManager<C>>;

struct Typed<C, T>(Box<Write<C, T>>);

impl<C: SupportedConnection + R2D2Connection, T: 'static> Writer for Typed<C, T> {
    fn connection_type(&self) -> &'static str {
        type_name::<C>()
    }

    fn takes(&self, connection: TypeId) -> bool {
        [TypeId::of::<C>(), TypeId::of::<Pooled<C>>()].contains(&connection)
    }

    fn write(&self, connection: &mut dyn Any, batch: &[(&Receipt, &dyn Any)]) -> QueryResult<()> {
        let connection = match connection.downcast_mut::<Pooled<C>>() {
            Some(pooled) => &mut **pooled,
            None => connection.downcast_mut().expect("the connection's type has been checked"),
        };
        let typed =
            batch.iter().filter_map(|(receipt, value)| Some((*receipt, value.downcast_ref()?)));
        (self.0)(connection, &Vec::from_iter(typed))
    }
}

impl<T> Clone for BatchWriter<T> {
    fn clone(&self) -> Self {
        Self { writer: self.writer.clone(), value: PhantomData }
    }
}

impl<T> fmt::Debug for BatchWriter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchWriter").field("value", &type_name::<T>()).finish_non_exhaustive()
    }
}
