//! The public verbs on a model's table.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Delete, Find, Insert, Modify, Request, Tables, Touch, Update, Versioned};
use crate::builder::Build;
use crate::db::Database;
use crate::{Builder, Error, PoolConnection, Result, Transaction};

/// An example whose `tickets` has one row, with the id 1 and the version 1.
macro_rules! example {
    ($code:literal) => {
        concat!(
            r#"
```
# use diesel::{connection::SimpleConnection, prelude::*};
# use stockroom::Error;
# diesel::table!(ticket { id -> Integer, stock -> Integer, version -> BigInt });
# #[derive(Clone, PartialEq, Queryable, Selectable, Identifiable, Insertable, AsChangeset)]
# #[diesel(table_name = ticket)]
# struct Ticket { id: i32, stock: i32, version: i64 }
# stockroom::versioned!(Ticket, ticket::version);
# let tickets = stockroom::Repository::<Ticket>::connect(":memory:")?;
# let table = "CREATE TABLE ticket (id int PRIMARY KEY, stock int, version bigint); INSERT INTO ticket VALUES (1, 100, 1)";
# tickets.transaction(|conn: &mut SqliteConnection| Ok::<_, Error>(conn.batch_execute(table)?)).run()?;
"#,
            $code,
            "\n# Ok::<(), Error>(())\n```"
        )
    };
}

/// One of your own tables, with every write guarded by its version column.
///
/// It needs none of Stockroom's tables. Clones are cheap and share one pool. Each verb returns a
/// [`Request`], to be finished with `.run()`, `.await` or `.run_on(..)`.
///
/// ```
/// # use diesel::{connection::SimpleConnection, prelude::*};
/// # diesel::table!(ticket { id -> Integer, stock -> Integer, version -> BigInt });
/// # #[derive(Clone, PartialEq, Queryable, Selectable, Identifiable, Insertable, AsChangeset)]
/// # #[diesel(table_name = ticket)]
/// # struct Ticket { id: i32, stock: i32, version: i64 }
/// use stockroom::{Error, Repository};
///
/// stockroom::versioned!(Ticket, ticket::version);
///
/// let tickets = Repository::<Ticket>::connect(":memory:")?;
/// # tickets.transaction(|conn: &mut SqliteConnection| {
/// #     Ok::<_, Error>(conn.batch_execute("CREATE TABLE ticket (id int PRIMARY KEY, stock int, version bigint)")?)
/// # }).run()?;
/// let first = Ticket { id: 1, stock: 100, version: 1 };
/// tickets.insert(&first).run()?;
///
/// let sell = |ticket: &mut Ticket| {
///     ticket.stock -= 1;
///     Ok::<_, Error>(())
/// };
/// assert_eq!(tickets.modify(1, sell).run()?.version, 2);
/// assert!(matches!(tickets.update(&first).run(), Err(Error::Conflict { .. })));
/// # Ok::<(), Error>(())
/// ```
pub struct Repository<T> {
    tables: Arc<Tables>,
    model: PhantomData<fn() -> T>,
}

impl<T: Versioned> Repository<T> {
    /// Connects with the default settings. See [`Builder::connect`].
    pub fn connect(url: impl AsRef<str>) -> Result<Self> {
        Self::builder().connect(url)
    }

    /// Starts from the default settings, to change some or to use the host's own pool.
    pub fn builder() -> Builder<Self> {
        Builder::new()
    }

    /// A repository of another table, on this pool and with these settings.
    pub fn repository<U: Versioned>(&self) -> Repository<U> {
        Repository::on(self.tables.clone())
    }

    /// Reads the row, and gives `None` if there is none.
    #[doc = example!("assert_eq!(tickets.find(1).run()?.unwrap().stock, 100);")]
    pub fn find(&self, id: impl Into<T::Id>) -> Request<T, Find> {
        self.request(id.into(), Find(()))
    }

    /// Inserts `row`, at the version that it has.
    ///
    /// # Errors
    ///
    /// [`Error::AlreadyExists`] if its primary key is taken.
    #[doc = example!("tickets.insert(&Ticket { id: 2, stock: 50, version: 1 }).run()?;")]
    pub fn insert(&self, row: &T) -> Request<T, Insert<T>> {
        self.request(row.read_key(), Insert(row.clone()))
    }

    /// Saves `row` if the table still has it at `row`'s version, and gives it with the next one.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`], which carries the [current](Error::current) row; [`Error::NotFound`];
    /// [`Error::VersionOverflow`].
    #[doc = example!("let read = tickets.find(1).run()?.unwrap();\nassert_eq!(tickets.update(&Ticket { stock: 90, ..read }).run()?.version, 2);")]
    pub fn update(&self, row: &T) -> Request<T, Update<T>> {
        self.request(row.read_key(), Update(row.clone()))
    }

    /// Deletes the row if it is still at `version`.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`], which carries the [current](Error::current) row; [`Error::NotFound`].
    #[doc = example!("let read = tickets.find(1).run()?.unwrap();\ntickets.delete(read.id, read.version).run()?;")]
    pub fn delete(&self, id: impl Into<T::Id>, version: T::Version) -> Request<T, Delete<T>> {
        self.request(id.into(), Delete(version))
    }

    /// Raises the row's version alone, and gives the row. In a transaction that changes the row's
    /// children, this makes other such transactions wait, and earlier reads of the row stale.
    ///
    /// # Errors
    ///
    /// [`Error::NotFound`]; [`Error::VersionOverflow`].
    #[doc = example!("assert_eq!(tickets.touch(1).run()?.version, 2);")]
    pub fn touch(&self, id: impl Into<T::Id>) -> Request<T, Touch<T>> {
        self.request(id.into(), Touch::new())
    }

    /// Reads the row, lets `change` edit it, saves it, and gives it as saved. If `change` leaves
    /// it equal to what was read, nothing is written.
    ///
    /// When another writer gets there first, even one that leaves the version alone, `change` runs
    /// again on a fresh read, with the row locked. So it must be quick and have no effects, and it
    /// must not call a repository.
    ///
    /// # Errors
    ///
    /// Those of `change`; [`Error::NotFound`]; [`Error::VersionOverflow`];
    /// [`Error::InvalidInput`] if `change` alters the key or the version.
    #[doc = example!("let sell = |ticket: &mut Ticket| Ok::<_, Error>(ticket.stock -= 1);\nassert_eq!(tickets.modify(1, sell).run()?.stock, 99);")]
    pub fn modify<E, F>(&self, id: impl Into<T::Id>, change: F) -> Request<T, Modify<T, F>>
    where
        E: From<Error>,
        F: FnMut(&mut T) -> Result<(), E>,
    {
        let touch = Touch::new();
        self.request(id.into(), Modify { touch, change })
    }

    /// Runs `work` in a transaction, to change several rows of any tables all or nothing. It is
    /// the same as [`InventoryRepository::transaction`](crate::InventoryRepository::transaction):
    /// `work` finishes its requests with [`run_on`](Request::run_on), and runs again from its start
    /// after a deadlock.
    pub fn transaction<C, R, E, F>(&self, work: F) -> Transaction<C, F>
    where
        C: PoolConnection,
        E: From<Error>,
        F: FnMut(&mut C) -> Result<R, E>,
    {
        Transaction::new(self.tables.database.clone(), work)
    }

    fn request<V>(&self, id: T::Id, verb: V) -> Request<T, V> {
        let timeout = self.tables.database.settings.deadline;
        Request { tables: self.tables.clone(), id, verb, timeout }
    }
}

impl<T> Repository<T> {
    pub(crate) fn on(tables: Arc<Tables>) -> Self {
        Self { tables, model: PhantomData }
    }
}

impl<T> Build for Repository<T> {
    type Extras = ();

    fn build(database: Arc<Database>, (): ()) -> Result<Self> {
        Ok(Self::on(Tables::new(&database)))
    }
}

impl<T> Clone for Repository<T> {
    fn clone(&self) -> Self {
        Self::on(self.tables.clone())
    }
}

impl<T> fmt::Debug for Repository<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repository")
            .field("model", &type_name::<T>())
            .field("database", &self.tables.database.pool.dialect.name())
            .finish_non_exhaustive()
    }
}
