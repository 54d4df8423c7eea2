//! The conformance suite on a SQLite file.

mod conformance;
mod support;
#[path = "conformance/writers.rs"]
mod writers;

type Conn = diesel::SqliteConnection;
const BACKEND: support::Backend = support::Backend::Sqlite;
