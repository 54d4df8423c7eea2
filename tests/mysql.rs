//! The conformance suite on the MySQL or MariaDB server at `STOCKROOM_MYSQL_URL`.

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

type Conn = diesel::MysqlConnection;
#[cfg(feature = "diesel-async")]
type AsyncConn = diesel_async::AsyncMysqlConnection;
const BACKEND: support::Backend = support::Backend::Mysql;
