//! Runs the embedded migrations, one instance at a time.

use diesel_migrations::{EmbeddedMigrations, embed_migrations};

use crate::db::{
    Database, Dialect, Fault, FaultKind, Guard, Lease, Session, Statement, Use, Wait, block_on,
    time_left,
};
use crate::migrations::Backend;
use crate::{Error, Result};

const POSTGRES: EmbeddedMigrations = embed_migrations!("migrations/postgres");
const MYSQL: EmbeddedMigrations = embed_migrations!("migrations/mysql");
const SQLITE: EmbeddedMigrations = embed_migrations!("migrations/sqlite");

/// The lock ends with the transaction, so it works through a pooler. The number spells "stockrom".
const POSTGRES_LOCK: &str = "SELECT pg_advisory_xact_lock(8319396884455255917)";

/// MySQL's named locks span the server, and their names have at most 64 characters.
const MYSQL_LOCK: &str =
    "SELECT GET_LOCK(LEFT(CONCAT('stockroom.', COALESCE(DATABASE(), '')), 64), 1)";

pub fn migrate(database: &Database) -> Result<()> {
    if !is_pending(database)? {
        return Ok(());
    }
    let deadline = database.deadline();
    database.with_lease(Use::Long, deadline, |lease| {
        block_on(async {
            if lease.dialect() == Dialect::Mysql {
                return on_mysql(lease).await;
            }
            let guard =
                Guard::begin(&database.pool, lease, Wait::Each(time_left(deadline))).await?;
            let outcome = match lease.dialect() {
                Dialect::Postgres => {
                    lease.script(POSTGRES_LOCK).await.and_then(|()| run(lease, POSTGRES))
                }
                _ => run(lease, SQLITE),
            };
            guard.finish(lease, outcome).await
        })
    })
}

/// Diesel's own check starts with a `CREATE TABLE`, which a role with data rights alone may not
/// run.
fn is_pending(database: &Database) -> Result<bool> {
    let versions = Statement::new("SELECT version FROM __diesel_schema_migrations", []).uncached();
    let applied =
        match database.read(async |session| session.collect(&versions, |row| row.text()).await) {
            Err(Error::Database { .. }) => return Ok(true),
            applied => applied?,
        };
    let version = |name: &str| name.split('_').next().unwrap_or_default().replace('-', "");
    // All backends have the same versions.
    Ok(Backend::Sqlite.migrations().iter().any(|it| !applied.contains(&version(it.name))))
}

/// DDL commits on MySQL, so this has no transaction. Closing the connection afterwards frees the
/// lock, and keeps its settings from the host.
async fn on_mysql(lease: &mut Lease) -> Result<(), Fault> {
    if lease.in_transaction()? {
        let problem = "a migration would commit the test transaction: migrate before it begins";
        return Err(Fault::new(FaultKind::Other, problem));
    }
    let session: &mut dyn Session = lease;
    // Sales queue behind DDL that waits for its table.
    session.script("SET autocommit = 1, lock_wait_timeout = 1, lc_messages = 'en_US'").await?;
    let outcome =
        match session.one(&Statement::new(MYSQL_LOCK, []).uncached(), |row| row.int()).await? {
            1 => run(lease, MYSQL),
            _ => Err(Fault::new(FaultKind::LockTimeout, "another instance is migrating")),
        };
    lease.discard();
    outcome
}

fn run(lease: &mut Lease, migrations: EmbeddedMigrations) -> Result<(), Fault> {
    lease.connection().run_migrations(migrations).map_err(|error| {
        // Diesel passes on only the text of a migration's error.
        let waits = ["lock timeout", "Lock wait timeout", "deadlock detected"];
        let has_waited = waits.iter().any(|text| error.to_string().contains(text));
        Fault::new(if has_waited { FaultKind::LockTimeout } else { FaultKind::Other }, error)
    })
}
