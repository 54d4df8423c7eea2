//! One interface to every Diesel connection, so that the code on top is not generic.

use std::any::Any;
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::pin::Pin;

use chrono::{DateTime, Utc};
use diesel::QueryResult;
use diesel::connection::TransactionDepthChange::{DecreaseDepth, IncreaseDepth};
use diesel::connection::{CacheSize, LoadConnection, TransactionManager, TransactionManagerStatus};
use diesel::deserialize;
use diesel::result::{Error as DieselError, UnexpectedEndOfRow, UnexpectedNullError};
use diesel::row::Field;

use super::backend::Supported;
use super::statement::{Sent, Statement};
use super::{Caller, Dialect, Fault, FaultKind};

/// A Diesel connection that a request can [run on](crate::Request::run_on): plain, pooled or
/// wrapped, to any backend whose feature is on.
#[diagnostic::on_unimplemented(
    message = "Stockroom cannot use `{Self}` as a connection",
    note = "it takes Diesel connections whose backend's feature is on: `sqlite`, `postgres` or `mysql`"
)]
pub trait SupportedConnection: LoadConnection<Backend: Supported> + 'static {}

impl<C: LoadConnection<Backend: Supported> + 'static> SupportedConnection for C {}

pub type OnRow<'f> = dyn FnMut(&mut dyn Row) -> QueryResult<()> + Send + 'f;

/// The database's answer. A blocking connection has it before it returns the future.
pub type SqlFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, Fault>> + Send + 'a>>;

fn ready<'a, T: Send + 'a>(outcome: QueryResult<T>) -> SqlFuture<'a, T> {
    Box::pin(std::future::ready(outcome.map_err(Fault::from)))
}

fn ready_or_outdated<'a, T: Send + 'a>(outcome: QueryResult<T>) -> SqlFuture<'a, T> {
    Box::pin(std::future::ready(outcome.map_err(outdated)))
}

/// In a statement of ours, a missing column means that a migration has not been run.
pub(super) fn outdated(error: DieselError) -> Fault {
    match Fault::from(error) {
        fault if fault.is_missing_column() => fault.becomes(FaultKind::NoSchema),
        fault => fault,
    }
}

/// A connection. Code on top of it is `async`, so that one copy serves blocking drivers and others.
pub trait Session: Send {
    fn dialect(&self) -> Dialect;
    /// Runs statements that have no parameters, in one call.
    fn script<'a>(&'a mut self, sql: &'a str) -> SqlFuture<'a, ()>;
    /// Gives the number of rows that the statement matched.
    fn execute<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, usize>;
    fn query<'a>(
        &'a mut self,
        statement: &'a Statement,
        on_row: &'a mut OnRow,
    ) -> SqlFuture<'a, ()>;
    /// Runs a statement that begins or ends a transaction or a savepoint, or restores settings.
    fn control<'a>(&'a mut self, sql: &'a str) -> SqlFuture<'a, ()>;
    /// What Diesel's transaction manager knows.
    fn status(&mut self) -> &mut TransactionManagerStatus;
    /// Call this after any query has failed. If that was after its first packet, as on a lock
    /// timeout, MariaDB's client library waits for ever at the statement's next use. Diesel can
    /// only drop all of its statements.
    fn forget_statements(&mut self);
    /// The Diesel connection itself, for a host's closure.
    fn as_any(&mut self) -> &mut dyn Any;

    /// How many transactions and savepoints Diesel's manager has open.
    fn transaction_depth(&mut self) -> Result<u32, Fault> {
        Ok(self.status().transaction_depth()?.map_or(0, NonZeroU32::get))
    }

    /// Tells that manager of those that our own SQL has begun or ended.
    fn set_transaction_depth(&mut self, depth: u32) {
        if let TransactionManagerStatus::Valid(state) = self.status() {
            let now = state.transaction_depth().map_or(0, NonZeroU32::get);
            for _ in 0..now.abs_diff(depth) {
                let _ = state.change_transaction_depth(if now < depth {
                    IncreaseDepth
                } else {
                    DecreaseDepth
                });
            }
        }
    }

    /// Marks the connection as broken, so that it commits nothing and its pool closes it.
    fn discard(&mut self) {
        self.status().set_in_error();
    }

    fn in_transaction(&mut self) -> Result<bool, Fault> {
        Ok(self.transaction_depth()? > 0)
    }

    fn origin(&self) -> Origin {
        Origin::Caller
    }

    fn caller(&self) -> Caller {
        Caller::Blocking
    }

    /// Whether SQL has begun a PostgreSQL transaction of which Diesel knows nothing.
    fn finds_postgres_transaction(&mut self) -> SqlFuture<'_, bool> {
        Box::pin(async move {
            // After each statement, Diesel resets its manager if libpq says that none is open.
            self.set_transaction_depth(1);
            let outcome = self.script("SELECT").await;
            let is_open = self.in_transaction();
            self.set_transaction_depth(0);
            outcome.and(is_open)
        })
    }

    fn is_callers(&self) -> bool {
        self.origin() == Origin::Caller
    }
}

/// Where a session comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Caller,
    Pool,
    /// The pool, which has left it with the settings of a round that waits for no lock.
    SetUpForRounds,
}

impl<C: SupportedConnection> Session for C {
    fn dialect(&self) -> Dialect {
        C::Backend::DIALECT
    }

    fn script<'a>(&'a mut self, sql: &'a str) -> SqlFuture<'a, ()> {
        ready(self.batch_execute(sql))
    }

    fn execute<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, usize> {
        let sent = Sent::new(statement, self.in_transaction().unwrap_or(false));
        ready_or_outdated(self.execute_returning_count(&sent))
    }

    fn query<'a>(
        &'a mut self,
        statement: &'a Statement,
        on_row: &'a mut OnRow,
    ) -> SqlFuture<'a, ()> {
        let sent = Sent::new(statement, self.in_transaction().unwrap_or(false));
        let mut read = || {
            for row in self.load(&sent)? {
                on_row(&mut Columns::<_, C::Backend>::of(row?))?;
            }
            Ok(())
        };
        ready_or_outdated(read().inspect_err(|_| self.forget_statements()))
    }

    /// On MySQL a script takes three round trips, and a prepared statement one.
    fn control<'a>(&'a mut self, sql: &'a str) -> SqlFuture<'a, ()> {
        if C::Backend::DIALECT == Dialect::Mysql {
            let statement = Statement::new(sql, []);
            match self.execute_returning_count(&Sent::new(&statement, true)) {
                Err(error) if cannot_prepare(&error) => {}
                outcome => return ready(outcome.map(drop)),
            }
        }
        self.script(sql)
    }

    fn status(&mut self) -> &mut TransactionManagerStatus {
        C::TransactionManager::transaction_manager_status_mut(self)
    }

    fn forget_statements(&mut self) {
        if C::Backend::DIALECT == Dialect::Mysql {
            self.set_prepared_statement_cache_size(CacheSize::Disabled);
            self.set_prepared_statement_cache_size(CacheSize::Unbounded);
        }
    }

    fn as_any(&mut self) -> &mut dyn Any {
        self
    }
}

/// MySQL prepares no savepoints, and any server may have all the statements that it allows.
fn cannot_prepare(error: &DieselError) -> bool {
    let text = error.to_string();
    text.contains("max_prepared_stmt_count") || text.contains("prepared statement protocol")
}

impl dyn Session + '_ {
    pub async fn collect<T: Send>(
        &mut self,
        statement: &Statement<'_>,
        mut read: impl FnMut(&mut dyn Row) -> QueryResult<T> + Send,
    ) -> Result<Vec<T>, Fault> {
        let mut rows = Vec::new();
        self.query(statement, &mut |row| read(row).map(|value| rows.push(value))).await?;
        Ok(rows)
    }

    /// For a query that gives exactly one row.
    pub async fn one<T: Send>(
        &mut self,
        statement: &Statement<'_>,
        read: impl FnMut(&mut dyn Row) -> QueryResult<T> + Send,
    ) -> Result<T, Fault> {
        Ok(self.collect(statement, read).await?.pop().ok_or(DieselError::NotFound)?)
    }
}

/// A row of a result. Each call reads the next column.
pub trait Row {
    fn nullable_int(&mut self) -> QueryResult<Option<i64>>;
    fn flag(&mut self) -> QueryResult<bool>;
    fn time(&mut self) -> QueryResult<DateTime<Utc>>;
    fn nullable_text(&mut self) -> QueryResult<Option<String>>;
    fn nullable_bytes(&mut self) -> QueryResult<Option<Vec<u8>>>;

    fn int(&mut self) -> QueryResult<i64> {
        required(self.nullable_int())
    }

    fn int_or_zero(&mut self) -> QueryResult<i64> {
        self.nullable_int().map(Option::unwrap_or_default)
    }

    fn text(&mut self) -> QueryResult<String> {
        required(self.nullable_text())
    }
}

pub(super) struct Columns<R, DB> {
    row: R,
    next: usize,
    backend: PhantomData<DB>,
}

impl<'r, R: diesel::row::Row<'r, DB>, DB: Supported> Columns<R, DB> {
    pub(super) fn of(row: R) -> Self {
        Self { row, next: 0, backend: PhantomData }
    }

    fn read<T>(
        &mut self,
        decode: fn(DB::RawValue<'_>) -> deserialize::Result<T>,
    ) -> QueryResult<Option<T>> {
        let field = self.row.get(self.next);
        let field = field.ok_or_else(|| unreadable(UnexpectedEndOfRow))?;
        self.next += 1;
        field.value().map(decode).transpose().map_err(unreadable)
    }
}

impl<'r, R: diesel::row::Row<'r, DB>, DB: Supported> Row for Columns<R, DB> {
    fn nullable_int(&mut self) -> QueryResult<Option<i64>> {
        self.read(DB::int)
    }

    fn flag(&mut self) -> QueryResult<bool> {
        required(self.read(DB::flag))
    }

    fn time(&mut self) -> QueryResult<DateTime<Utc>> {
        required(self.read(DB::time)).map(|time| time.and_utc())
    }

    fn nullable_text(&mut self) -> QueryResult<Option<String>> {
        self.read(DB::text)
    }

    fn nullable_bytes(&mut self) -> QueryResult<Option<Vec<u8>>> {
        self.read(DB::bytes)
    }
}

fn required<T>(value: QueryResult<Option<T>>) -> QueryResult<T> {
    value?.ok_or_else(|| unreadable(UnexpectedNullError))
}

pub fn unreadable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> DieselError {
    DieselError::DeserializationError(cause.into())
}
