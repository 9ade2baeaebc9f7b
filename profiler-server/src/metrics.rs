//! What `/metrics` reports.

use std::time::Duration;

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    batches: Family<Labels, Counter>,
    requests: Family<Labels, Counter>,
    request_seconds: Family<Labels, Histogram>,
    pub stored_bytes: Counter,
    pub stored_samples: Counter,
    pub coarsened_series: Counter,
    pub removed_partitions: Counter,
    pub upkeep_failures: Counter,
}

/// What became of an upload.
#[derive(Clone, Copy)]
pub enum Outcome {
    Stored,
    Duplicate,
    /// Sending it again would not help.
    Refused,
    /// The agent should send it again.
    Deferred,
}

impl Outcome {
    fn labels(self) -> Labels {
        let name = match self {
            Self::Stored => "stored",
            Self::Duplicate => "duplicate",
            Self::Refused => "refused",
            Self::Deferred => "deferred",
        };
        vec![("outcome", name.to_owned())]
    }
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("profiler_server");
        let mut counter = |name: &str, help: &str| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        let mut metrics = Self {
            stored_bytes: counter("stored_batch_bytes", "Bytes of the stored batches, as sent"),
            stored_samples: counter("stored_samples", "Samples of the stored batches"),
            coarsened_series: counter(
                "coarsened_series",
                "Series of a batch stored under [other] to limit new ones",
            ),
            removed_partitions: counter("removed_partitions", "Partitions removed for their age"),
            upkeep_failures: counter("upkeep_failures", "Rounds of partition upkeep that failed"),
            batches: Family::default(),
            requests: Family::default(),
            request_seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 4.0, 9))
            }),
            registry,
        };
        metrics.registry.register("batches", "Uploads, by outcome", metrics.batches.clone());
        metrics.registry.register(
            "requests",
            "HTTP requests, by route and status",
            metrics.requests.clone(),
        );
        metrics.registry.register(
            "request_seconds",
            "Time to answer, by route",
            metrics.request_seconds.clone(),
        );
        for outcome in [Outcome::Stored, Outcome::Duplicate, Outcome::Refused, Outcome::Deferred] {
            metrics.batches.get_or_create(&outcome.labels()).inc_by(0);
        }
        metrics
    }

    pub fn count_batch(&self, outcome: Outcome) {
        self.batches.get_or_create(&outcome.labels()).inc();
    }

    /// `route` is the router's pattern and never the client's path, so the label's values are few.
    pub fn count_request(&self, route: &str, status: u16, took: Duration) {
        let mut labels = vec![("route", route.to_owned())];
        self.request_seconds.get_or_create(&labels).observe(took.as_secs_f64());
        labels.push(("status", status.to_string()));
        self.requests.get_or_create(&labels).inc();
    }

    pub fn encode(&self) -> String {
        let mut body = String::new();
        text::encode(&mut body, &self.registry).expect("writing to a string cannot fail");
        body
    }
}
