//! The metrics of the write path and the feed. No label ever holds a SKU, a key or a tenant.

use std::time::{Duration, Instant};

use metrics::{counter, gauge, histogram};

use crate::{Error, ErrorKind};

/// A request's answer: whether it was a replay, or else the error.
pub fn answered(outcome: Result<bool, &Error>) {
    match outcome {
        Ok(false) => counter!("stockroom_orders_total").increment(1),
        Ok(true) => counter!("stockroom_replays_total").increment(1),
        Err(error) => rejected(error),
    }
}

/// Writes to the host's own tables.
pub fn rows_written(count: u64) {
    counter!("stockroom_row_writes_total").increment(count);
}

/// A refusal is the request's own fault, and a failure is not.
pub fn rejected(error: &Error) {
    let (name, reason) = match error.kind() {
        ErrorKind::SchemaMissing | ErrorKind::ConnectionMismatch => {
            ("stockroom_failures_total", "database")
        }
        kind if kind.http_status() >= 500 => ("stockroom_failures_total", kind.as_str()),
        kind => ("stockroom_refusals_total", kind.as_str()),
    };
    counter!(name, "reason" => reason).increment(1);
}

/// A version guard that matched no row.
pub fn conflict() {
    counter!("stockroom_conflicts_total").increment(1);
}

/// An attempt at a round that did not go through.
pub fn failed_attempt(is_conflict: bool) {
    if is_conflict {
        conflict();
    }
    retry();
}

/// Another attempt at a round, a transaction or a read.
pub fn retry() {
    counter!("stockroom_retries_total").increment(1);
}

/// The start of a round, with the time at which each of its calls arrived.
pub fn round(arrivals: impl ExactSizeIterator<Item = Instant>) {
    histogram!("stockroom_round_size").record(arrivals.len() as f64);
    let (now, queue_wait) = (Instant::now(), histogram!("stockroom_queue_wait_seconds"));
    arrivals.for_each(|arrived| queue_wait.record(now - arrived));
}

/// The time from a transaction's first statement to its commit.
pub fn commit(took: Duration) {
    histogram!("stockroom_commit_seconds").record(took);
}

/// How many events a consumer of all tenants has yet to acknowledge.
pub fn feed_lag(consumer: &str, events: i64) {
    gauge!("stockroom_feed_lag_events", "consumer" => consumer.to_owned()).set(events as f64);
}

/// How old the first event was that a consumer has read. Zero if it had caught up.
pub fn feed_delay(consumer: &str, delay: Duration) {
    histogram!("stockroom_feed_lag_seconds", "consumer" => consumer.to_owned()).record(delay);
}
