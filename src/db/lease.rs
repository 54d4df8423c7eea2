//! A connection that is checked out of the pool, with its type erased.

use std::any::Any;
use std::time::{Duration, Instant};

use diesel::connection::{AnsiTransactionManager, CacheSize, TransactionManagerStatus};
use diesel::migration;
use diesel_migrations::{EmbeddedMigrations, MigrationHarness};
use futures_lite::future::block_on;
use r2d2::{Extensions, ManageConnection, PooledConnection};

use super::fault::is_read_only;
use super::guard_sql::GuardSql;
use super::server::Server;
use super::session::{Origin, SqlFuture};
use super::{Dialect, Fault, FaultKind, OnRow, Session, Statement, SupportedConnection};

/// How long PostgreSQL may keep a plan. One that was made for a small table would go on scanning
/// it.
const PLAN_LIFE: Duration = Duration::from_secs(1);

/// A connection that a host's [pool](crate::Builder::pool) may hold: `PgConnection`,
/// `MysqlConnection`, `MariadbConnection`, `SqliteConnection`, or a wrapper of one.
pub trait PoolConnection:
    SupportedConnection<TransactionManager = AnsiTransactionManager>
    + MigrationHarness<<Self as diesel::Connection>::Backend>
{
}

impl<C> PoolConnection for C where
    C: SupportedConnection<TransactionManager = AnsiTransactionManager>
        + MigrationHarness<C::Backend>
{
}

/// What a lease needs of an r2d2 connection, whatever its type.
pub trait Pooled: Send {
    fn session(&mut self) -> &mut dyn Session;
    fn extensions(&mut self) -> &mut Extensions;
    fn disable_statement_cache(&mut self);
    fn run_migrations(&mut self, migrations: EmbeddedMigrations) -> migration::Result<()>;
}

impl<M: ManageConnection<Connection: PoolConnection>> Pooled for PooledConnection<M> {
    fn session(&mut self) -> &mut dyn Session {
        &mut **self
    }

    fn extensions(&mut self) -> &mut Extensions {
        PooledConnection::extensions_mut(self)
    }

    fn disable_statement_cache(&mut self) {
        diesel::Connection::set_prepared_statement_cache_size(&mut **self, CacheSize::Disabled);
    }

    fn run_migrations(&mut self, migrations: EmbeddedMigrations) -> migration::Result<()> {
        (**self).run_pending_migrations(migrations).map(drop)
    }
}

/// Kept with a connection from its first checkout on.
struct Prepared {
    has_stale_reads: bool,
    planned_at: Instant,
    is_set_up_for_rounds: bool,
}

pub struct Lease {
    connection: Box<dyn Pooled>,
    dialect: Dialect,
    origin: Origin,
    /// Frees the place in the pool. It is dropped last, when the connection is back.
    _permit: Box<dyn Send>,
}

impl Lease {
    pub(super) fn new(mut connection: Box<dyn Pooled>, permit: Box<dyn Send>) -> Self {
        Self {
            dialect: connection.session().dialect(),
            connection,
            origin: Origin::Pool,
            _permit: permit,
        }
    }

    pub fn connection(&mut self) -> &mut dyn Pooled {
        &mut *self.connection
    }

    pub(super) fn is_prepared(&mut self) -> bool {
        self.connection.extensions().get::<Prepared>().is_some()
    }

    /// `own_deadline` is the deadline of a pool that Stockroom has opened.
    pub(super) async fn prepare(
        &mut self,
        server: Server,
        own_deadline: Option<Duration>,
    ) -> Result<(), Fault> {
        let has_stale_reads = match own_deadline {
            Some(deadline) => server.set_up(self, deadline).await.map(|()| false)?,
            None => server.has_stale_reads(self).await?,
        };
        self.connection.extensions().insert(Prepared {
            has_stale_reads,
            planned_at: Instant::now(),
            is_set_up_for_rounds: false,
        });
        Ok(())
    }

    pub(super) async fn discard_old_plans(&mut self) -> Result<(), Fault> {
        match self.connection.extensions().get_mut::<Prepared>() {
            Some(prepared) if prepared.planned_at.elapsed() > PLAN_LIFE => {
                prepared.planned_at = Instant::now();
                self.script("DISCARD PLANS").await
            }
            _ => Ok(()),
        }
    }

    /// Gives a MariaDB session of our own the settings of a round, or takes them away. They last
    /// from one round to the next, which would otherwise spend most of its round trips on them.
    pub(super) async fn set_up_for_rounds(
        &mut self,
        server: Server,
        wanted: bool,
    ) -> Result<(), Fault> {
        let prepared = self.connection.extensions().get_mut::<Prepared>();
        if prepared
            .is_some_and(|it| std::mem::replace(&mut it.is_set_up_for_rounds, wanted) != wanted)
        {
            let sql = GuardSql::for_rounds(server);
            let sql = if wanted { sql.change_settings() } else { sql.restore_settings() };
            self.script(&sql).await.inspect_err(|_| self.discard())?;
        }
        self.origin = if wanted { Origin::SetUpForRounds } else { Origin::Pool };
        Ok(())
    }

    /// Whether a lone read could be stale, or by its failure spoil a host's test transaction.
    pub fn reads_need_guard(&mut self) -> bool {
        let prepared = self.connection.extensions().get::<Prepared>();
        prepared.is_some_and(|it| it.has_stale_reads || it.is_set_up_for_rounds)
            || self.in_transaction().unwrap_or(false)
    }

    /// Finds out whether `fault` came of a dead connection, and if so keeps it out of the pool.
    ///
    /// Diesel reports a lost connection as such on PostgreSQL alone, and there not always. One to a
    /// read-only server is as good as dead: after a switchover, only a new one finds the primary.
    pub fn diagnose(&mut self, mut fault: Fault) -> Fault {
        if fault.kind == FaultKind::Other
            && (fault.cause.as_diesel().is_some_and(is_read_only) || self.is_dead())
        {
            fault.kind = FaultKind::Disconnected;
        }
        if matches!(fault.kind, FaultKind::Disconnected | FaultKind::InDoubt) {
            self.discard();
        }
        fault
    }

    fn is_dead(&mut self) -> bool {
        self.dialect != Dialect::Sqlite && block_on(self.script("SELECT 1")).is_err()
    }
}

impl Session for Lease {
    fn dialect(&self) -> Dialect {
        self.dialect
    }

    fn script<'a>(&'a mut self, sql: &'a str) -> SqlFuture<'a, ()> {
        self.connection.session().script(sql)
    }

    fn execute<'a>(&'a mut self, statement: &'a Statement) -> SqlFuture<'a, usize> {
        self.connection.session().execute(statement)
    }

    fn query<'a>(
        &'a mut self,
        statement: &'a Statement,
        on_row: &'a mut OnRow,
    ) -> SqlFuture<'a, ()> {
        self.connection.session().query(statement, on_row)
    }

    fn control<'a>(&'a mut self, sql: &'a str) -> SqlFuture<'a, ()> {
        self.connection.session().control(sql)
    }

    fn status(&mut self) -> &mut TransactionManagerStatus {
        self.connection.session().status()
    }

    fn forget_statements(&mut self) {
        self.connection.session().forget_statements();
    }

    fn as_any(&mut self) -> &mut dyn Any {
        self.connection.session().as_any()
    }

    fn origin(&self) -> Origin {
        self.origin
    }
}
