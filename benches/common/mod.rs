//! What the benchmarks share: closed-loop callers, and prepared SQL for the hand-written side.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub mod drive;
pub mod prepared;
#[path = "../../tests/support/mod.rs"]
pub mod support;

use std::time::{Duration, Instant};

use stockroom::{InventoryRepository, Request};

/// What a caller would use: 128 random bits in hex.
pub fn random_key() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// The middle value.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Whether the command line selects `name`. Without names it selects everything.
pub fn is_selected(name: &str) -> bool {
    let names: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    names.is_empty() || names.iter().any(|selected| selected == name)
}

/// A number from the environment.
pub fn setting(variable: &str, default: f64) -> f64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

/// The median time of each of `calls` in milliseconds. They take turns for `budget`, and for at
/// least three turns.
pub fn timed<const N: usize>(budget: Duration, mut calls: [&mut dyn FnMut(); N]) -> [f64; N] {
    let (until, mut samples) = (Instant::now() + budget, [(); N].map(|()| Vec::new()));
    while samples[0].len() < 3 || Instant::now() < until {
        for (call, samples) in calls.iter_mut().zip(&mut samples) {
            samples.push(millis(call));
        }
    }
    samples.map(median)
}

pub fn millis<T>(call: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    call();
    started.elapsed().as_secs_f64() * 1000.0
}

/// A migrated database of its own, with a repository on default settings.
pub fn open(backend: support::Backend) -> (InventoryRepository, support::Scratch) {
    let scratch = support::Scratch::new(backend);
    let inventory = InventoryRepository::connect(&scratch.url).unwrap();
    inventory.migrate().unwrap();
    (inventory, scratch)
}

/// Finishes `requests`, some thousands at a time.
pub fn run_all(mut requests: impl Iterator<Item = Request>) {
    loop {
        let queued: Vec<_> = requests.by_ref().take(4096).map(Request::into_future).collect();
        if queued.is_empty() {
            return;
        }
        queued
            .into_iter()
            .for_each(|response| drop(futures_lite::future::block_on(response).unwrap()));
    }
}

/// A table whose column `seq` counts from 1 to `last`.
pub fn numbers(backend: support::Backend, last: i64) -> String {
    match backend {
        support::Backend::Postgres => format!("generate_series(1, {last}) seq"),
        support::Backend::Sqlite => format!(
            "(WITH RECURSIVE n(seq) AS (SELECT 1 UNION ALL SELECT seq + 1 FROM n WHERE seq < {last}) SELECT seq FROM n)"
        ),
        _ => format!("seq_1_to_{last}"),
    }
}
