//! A metrics recorder that costs what an exporter does: a registry of atomics, drained regularly.

use std::hint::black_box;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use metrics_util::registry::{AtomicStorage, Registry};

static REGISTRY: LazyLock<Registry<Key, AtomicStorage>> = LazyLock::new(Registry::atomic);

pub fn install() {
    metrics::set_global_recorder(Exporter).unwrap();
    thread::spawn(|| {
        loop {
            thread::sleep(Duration::from_millis(250));
            REGISTRY.visit_histograms(|_, histogram| {
                histogram.clear_with(|samples| _ = black_box(samples.iter().sum::<f64>()));
            });
        }
    });
}

struct Exporter;

impl Recorder for Exporter {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata) -> Counter {
        REGISTRY.get_or_create_counter(key, |counter| Counter::from_arc(counter.clone()))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata) -> Gauge {
        REGISTRY.get_or_create_gauge(key, |gauge| Gauge::from_arc(gauge.clone()))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata) -> Histogram {
        REGISTRY.get_or_create_histogram(key, |histogram| Histogram::from_arc(histogram.clone()))
    }
}
