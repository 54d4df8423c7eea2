//! The conformance suite on the server at `STOCKROOM_POSTGRES_URL`.

#[cfg(feature = "diesel-async")]
#[path = "conformance/async_transactions.rs"]
mod async_transactions;
#[path = "conformance/batch_writers_deferred.rs"]
mod batch_writers_deferred;
#[path = "conformance/batch_writers_on_servers.rs"]
mod batch_writers_on_servers;
#[path = "conformance/choices_on_servers.rs"]
mod choices_on_servers;
#[path = "conformance/commit_faults.rs"]
mod commit_faults;
mod conformance;
#[path = "conformance/costs.rs"]
mod costs;
#[path = "conformance/deadlines.rs"]
mod deadlines;
#[path = "conformance/feed_on_servers.rs"]
mod feed_on_servers;
#[path = "conformance/isolation_on_servers.rs"]
mod isolation_on_servers;
#[path = "conformance/locks.rs"]
mod locks;
#[path = "conformance/own_tables/servers.rs"]
mod own_tables_on_servers;
#[path = "conformance/own_tables/uuid_keys.rs"]
mod own_tables_with_uuid_keys;
#[path = "conformance/pipelining.rs"]
mod pipelining;
#[path = "conformance/plans.rs"]
mod plans;
mod support;

type Conn = diesel::PgConnection;
#[cfg(feature = "diesel-async")]
type AsyncConn = diesel_async::AsyncPgConnection;
const BACKEND: support::Backend = support::Backend::Postgres;
