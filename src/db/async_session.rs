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
use super::{Caller, Dialect, OnRow, Session, Statement};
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
    /// Whether the host has a transaction open, once that is known.
    is_in_hosts: Option<bool>,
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
            Self { connection, is_in_hosts: None, is_writing: false, no_connection: NoConnection };
        session.is_in_hosts = session.in_transaction().is_ok_and(|it| it).then_some(true);
        Ok(session)
    }

    /// From now until [`end_write`](Self::end_write), dropping this fails the transaction.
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
        if !self.is_writing {
            return;
        }
        // PostgreSQL's driver queues a statement at its first poll, so the rows are freed at once.
        // MySQL's may be in the middle of a packet, and the server frees them when it is closed.
        if let (Dialect::Postgres, Some(is_in_hosts)) = (self.dialect(), self.is_in_hosts) {
            let sql = if is_in_hosts { "ROLLBACK; BEGIN READ ONLY" } else { "ROLLBACK" };
            let _ = pin!(self.connection.batch_execute(sql))
                .poll(&mut Context::from_waker(Waker::noop()));
            if !is_in_hosts {
                return self.set_transaction_depth(0);
            }
        }
        if self.dialect() == Dialect::Mysql || self.is_in_hosts.is_some() {
            self.discard();
        }
    }
}

impl<C: SupportedAsyncConnection> Session for AsyncSession<'_, C> {
    fn dialect(&self) -> Dialect {
        C::Backend::DIALECT
    }

    fn script<'a>(&'a mut self, sql: &'a str) -> SqlFuture<'a, ()> {
        Box::pin(async move { Ok(self.connection.batch_execute(sql).await?) })
    }

    fn execute<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, usize> {
        let sent = Sent::new(statement, self.in_transaction().unwrap_or(false));
        let count = self.connection.execute_returning_count(sent);
        Box::pin(async move { count.await.map_err(outdated) })
    }

    fn query<'a>(
        &'a mut self,
        statement: &'a Statement,
        on_row: &'a mut OnRow,
    ) -> SqlFuture<'a, ()> {
        let sent = Sent::new(statement, self.in_transaction().unwrap_or(false));
        let rows = self.connection.load(sent);
        Box::pin(async move {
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
            let is_open =
                (self as &mut dyn Session).one(&probe.uncached(), |row| row.flag()).await?;
            Ok(*self.is_in_hosts.insert(is_open))
        })
    }
}
