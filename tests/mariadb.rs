//! The conformance suite on the server at `STOCKROOM_MYSQL_URL`, through Diesel's MariaDB backend.

#[cfg(feature = "diesel-async")]
#[path = "conformance/async_transactions.rs"]
mod async_transactions;
#[path = "conformance/batch_writers_on_servers.rs"]
mod batch_writers_on_servers;
#[path = "conformance/choices_on_servers.rs"]
mod choices_on_servers;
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
#[path = "conformance/pipelining.rs"]
mod pipelining;
#[path = "conformance/prepared.rs"]
mod prepared;
mod support;

type Conn = diesel::MariadbConnection;
#[cfg(feature = "diesel-async")]
type AsyncConn = diesel_async::AsyncMariadbConnection;
const BACKEND: support::Backend = support::Backend::Mariadb;
