//! Injects faults into real servers under load, and checks the whole history afterwards.
//!
//! `run` starts `servers` and `client` processes, lets the `nemesis` loose on them, and hands the
//! `history` of their calls to the `checker`. The tests start and stop their own servers, with
//! `scripts/servers`.

mod checker;
mod client;
mod history;
mod nemesis;
mod run;
mod servers;

#[path = "../support/mod.rs"]
mod support;

mod cases;
mod overload;
mod storms;

/// Evaluates `$body` with `$conn` as the type of connection that `$url` needs.
macro_rules! with_connection_type {
    ($url:expr, $conn:ident => $body:expr) => {
        if $url.starts_with("postgres://") {
            type $conn = diesel::PgConnection;
            $body
        } else if $url.starts_with("mysql://") {
            type $conn = diesel::MysqlConnection;
            $body
        } else {
            type $conn = diesel::SqliteConnection;
            $body
        }
    };
}
use with_connection_type;
