//! The metrics of the write path and the feed. The recorder is global, so this test has its process
//! to itself.

use std::collections::HashMap;

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use stockroom::InventoryRepository;

#[test]
fn requests_are_counted_without_their_names() {
    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();

    let root = InventoryRepository::connect(":memory:").unwrap();
    let inventory = root.tenant("secret-tenant");
    inventory.migrate().unwrap();
    inventory.create("secret-sku", 1).run().unwrap();
    for key in ["secret-1", "secret-1", "secret-2"] {
        let _ = inventory.take([("secret-sku", 1)]).key(key).run();
    }

    inventory.feed("own").next(1).run().unwrap();
    root.feed("mailer").next(1).run().unwrap();

    let mut totals = HashMap::new();
    for (key, _, _, value) in snapshotter.snapshot().into_vec() {
        assert!(!format!("{key:?}").contains("secret"), "{key:?}");
        let total = match value {
            DebugValue::Counter(count) => count,
            DebugValue::Histogram(samples) => samples.len() as u64,
            DebugValue::Gauge(value) => value.0 as u64,
        };
        totals.insert(key.key().name().to_owned(), total);
    }
    for (name, expected) in [
        ("orders_total", 2),
        ("replays_total", 1),
        ("refusals_total", 1),
        ("round_size", 4),
        ("queue_wait_seconds", 4),
        ("commit_seconds", 2),
        ("feed_lag_seconds", 1),
        ("feed_lag_events", 2),
    ] {
        assert_eq!(totals[&format!("stockroom_{name}")], expected, "{name}");
    }
}
