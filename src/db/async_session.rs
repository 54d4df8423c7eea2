//! A `diesel-async` connection as a session.

use std::any::Any;
use std::pin::pin;
use std::task::{Context, Waker};

use diesel::connection::TransactionManagerStatus;
use diesel_async::{AsyncConnection, TransactionManager};
use futures_lite::StreamExt;

use super::backend::Supported;
use super::session::{Columns, SqlFuture, outdated};
use super::statement::Sent;
use super::{Caller, Dialect, Fault, OnRow, Session, Statement};
use crate::{Error, Result};

/// A `diesel-async` connection that a request can [run on](crate::Request::run_on_async): to
/// PostgreSQL, MySQL or MariaDB, plain or from any of its pools.
#[diagnostic::on_unimplemented(
    message = "Stockroom cannot use `{Self}` as an async connection",
    note = "it takes `diesel-async` connections whose backend's feature is on: `postgres` or `mysql`"
)]
pub trait SupportedAsyncConnection: AsyncConnection<Backend: Supported> {}

impl<C: AsyncConnection<Backend: Supported>> SupportedAsyncConnection for C {}

pub struct AsyncSession<'c, C: SupportedAsyncConnection> {
    connection: &'c mut C,
    /// Whether a statement has been sent, and its answer not yet read.
    is_waiting: bool,
    /// Whether dropping this would leave half a write behind.
    is_writing: bool,
    /// What a batch writer is offered, and none takes.
    no_connection: NoConnection,
}

struct NoConnection;

impl<'c, C: SupportedAsyncConnection> AsyncSession<'c, C> {
    pub fn new(connection: &'c mut C) -> Result<Self> {
        if C::Backend::DIALECT == Dialect::Sqlite {
            return Err(Error::ConnectionMismatch {
                expected: "a blocking connection for SQLite",
                found: "an async one",
            });
        }
        let mut session =
            Self { connection, is_waiting: false, is_writing: false, no_connection: NoConnection };
        // This fails if an earlier future was dropped.
        session.in_transaction().map_err(|fault| fault.into_error(None))?;
        Ok(session)
    }

    /// From now until [`end_write`](Self::end_write), dropping this ends the connection.
    pub fn for_write(connection: &'c mut C) -> Result<Self> {
        let mut session = Self::new(connection)?;
        session.is_writing = true;
        Ok(session)
    }

    pub fn end_write(mut self) {
        self.is_writing = false;
    }
}

impl<C: SupportedAsyncConnection> Drop for AsyncSession<'_, C> {
    fn drop(&mut self) {
        let end = match self.dialect() {
            Dialect::Postgres if self.is_writing => {
                "ROLLBACK; SELECT pg_terminate_backend(pg_backend_pid())"
            }
            // This driver would take the unread answer for that of the next statement.
            Dialect::Mysql if self.is_writing || self.is_waiting => {
                "KILL CONNECTION CONNECTION_ID()"
            }
            _ => return,
        };
        // We cannot close the connection, so the server does. That frees its rows, and fails even a
        // `COMMIT` that is sent as SQL. The drivers send a statement at its first poll.
        let _ =
            pin!(self.connection.batch_execute(end)).poll(&mut Context::from_waker(Waker::noop()));
        self.discard();
    }
}

/// Sets `is_waiting` until `answer` has come.
fn watched<'a, T>(
    is_waiting: &'a mut bool,
    answer: impl Future<Output = Result<T, Fault>> + Send + 'a,
) -> SqlFuture<'a, T> {
    Box::pin(async move {
        *is_waiting = true;
        let answer = answer.await;
        *is_waiting = false;
        answer
    })
}

impl<C: SupportedAsyncConnection> Session for AsyncSession<'_, C> {
    fn dialect(&self) -> Dialect {
        C::Backend::DIALECT
    }

    fn script<'a>(&'a mut self, sql: &'a str) -> SqlFuture<'a, ()> {
        watched(&mut self.is_waiting, async { Ok(self.connection.batch_execute(sql).await?) })
    }

    fn execute<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, usize> {
        let sent = Sent::new(statement, self.in_transaction().unwrap_or(false));
        let count = self.connection.execute_returning_count(sent);
        watched(&mut self.is_waiting, async move { count.await.map_err(outdated) })
    }

    fn query<'a>(
        &'a mut self,
        statement: &'a Statement,
        on_row: &'a mut OnRow,
    ) -> SqlFuture<'a, ()> {
        let sent = Sent::new(statement, self.in_transaction().unwrap_or(false));
        let rows = self.connection.load(sent);
        watched(&mut self.is_waiting, async move {
            let mut rows = pin!(rows.await.map_err(outdated)?);
            while let Some(row) = rows.next().await {
                on_row(&mut Columns::<_, C::Backend>::of(row.map_err(outdated)?))?;
            }
            Ok(())
        })
    }

    fn control<'a>(&'a mut self, sql: &'a str) -> SqlFuture<'a, ()> {
        self.script(sql)
    }

    fn status(&mut self) -> &mut TransactionManagerStatus {
        C::TransactionManager::transaction_manager_status_mut(self.connection)
    }

    /// Only the C library needs this.
    fn forget_statements(&mut self) {}

    fn as_any(&mut self) -> &mut dyn Any {
        &mut self.no_connection
    }

    fn caller(&self) -> Caller {
        Caller::Async
    }

    /// This driver does not tell. A local setting outlives its statement only in a transaction.
    fn finds_postgres_transaction(&mut self) -> SqlFuture<'_, bool> {
        Box::pin(async move {
            self.script("SELECT set_config('stockroom.probe', 'open', true)").await?;
            let probe = Statement::new(
                "SELECT current_setting('stockroom.probe', true) IS NOT DISTINCT FROM 'open'",
                [],
            );
            (self as &mut dyn Session).one(&probe.uncached(), |row| row.flag()).await
        })
    }
}
