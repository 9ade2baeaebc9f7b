//! What `/metrics` reports. Counting takes no lock, but for a route's first answer with each status.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::http::StatusCode;
use profiler_service::metrics::{
    Counter, Gauge, Histogram, Probe, Queue, Queues, Registry, Workers, encode, labelled, single,
};
use prometheus_client::metrics::family::Family;

use crate::{
    limits::{INGEST_WORKERS, Limits},
    memory::{Budget, Shares},
};

type Requests = Family<[(&'static str, String); 2], Counter>;

/// In the order of [`Outcome`].
const OUTCOMES: [&str; 4] = ["stored", "duplicate", "refused", "deferred"];

pub struct Metrics {
    registry: Registry,
    batches: [Counter; 4],
    imports: [Counter; 4],
    /// For no token, an unknown one, the wrong role and an unknown host.
    pub denials: [Counter; 4],
    requests: Requests,
    request_time: Family<[(&'static str, &'static str); 1], Histogram>,
    pub stored_bytes: Counter,
    pub stored_samples: Counter,
    pub coarsened_series: Counter,
    pub upkeep: UpkeepMetrics,
    pub failed_readiness_checks: Counter,
    pub stale_token_files: Gauge,
    pub certificate: CertificateMetrics,
    pub budget: Arc<Budget>,
    pub clients: ClientMetrics,
    pub ingest_time: Histogram,
    pub query_time: Histogram,
    /// Batches that have arrived, and wait for a worker.
    pub ingest_queue: Queue,
    pub uploads: Workers,
    pub import_uploads: Workers,
    pub ingest_workers: Workers,
    pub query_workers: Workers,
    pub write_pool: PoolMetrics,
    pub read_pool: PoolMetrics,
    pub fleet_pool: PoolMetrics,
}

/// The series of the background work on the database.
pub struct UpkeepMetrics {
    /// For their age, and for the database's size.
    pub removed_partitions: [Counter; 2],
    pub removed_rows: Counter,
    pub database_bytes: Gauge,
    pub max_database_bytes: Gauge,
    pub rolled_up_chunks: Counter,
    pub rollup_time: Histogram,
    pub rollup_lag: Gauge,
    pub rollup_failures: Counter,
    pub failures: Counter,
}

/// The series of one pool of database connections.
#[derive(Clone)]
pub struct PoolMetrics {
    /// Those that wait for a connection.
    pub queue: Queue,
    pub open: Probe,
    pub busy: Probe,
    pub max: Gauge,
}

/// The series of the connections.
#[derive(Clone)]
pub struct ClientMetrics {
    pub open: Gauge,
    pub stalled_heads: Counter,
    pub stalled_bodies: Counter,
    pub stalled_readers: Counter,
}

/// The series of the certificate that is served.
#[derive(Clone)]
pub struct CertificateMetrics {
    /// 1 while its files cannot be read again.
    pub stale: Gauge,
    pub not_before: Gauge,
    pub not_after: Gauge,
}

/// What became of an upload.
#[derive(Clone, Copy)]
pub enum Outcome {
    Stored,
    Duplicate,
    /// Sending it again would not help.
    Refused,
    /// It should be sent again.
    Deferred,
}

impl Metrics {
    pub fn new(limits: &Limits) -> Self {
        let mut registry = Registry::with_prefix("profiler_server");
        let into = &mut registry;
        let queues = Queues::register(into);
        let [uploads, import_uploads, ingest_workers, query_workers] = Workers::register(
            into,
            [
                ("upload", limits.max_concurrent_uploads),
                ("import", limits.max_concurrent_uploads),
                ("ingest", INGEST_WORKERS),
                ("query", limits.max_concurrent_queries),
            ],
        );
        let [write_pool, read_pool, fleet_pool] = PoolMetrics::register(into, &queues);
        Self {
            batches: labelled(
                into,
                "batches",
                "Uploads of agents, by outcome",
                "outcome",
                OUTCOMES,
            ),
            imports: labelled(
                into,
                "imports",
                "Uploads of SDKs and of files, by outcome",
                "outcome",
                OUTCOMES,
            ),
            denials: labelled(
                into,
                "denied_requests",
                "Requests that were not let in",
                "reason",
                ["no_token", "unknown_token", "wrong_role", "unknown_host"],
            ),
            requests: single(into, "requests", "HTTP requests, by route and status"),
            request_time: single(into, "request_seconds", "Time to answer, by route"),
            stored_bytes: single(
                into,
                "stored_batch_bytes",
                "Bytes of the stored batches, as sent",
            ),
            stored_samples: single(into, "stored_samples", "Samples of the stored batches"),
            coarsened_series: single(
                into,
                "coarsened_series",
                "Series of a batch stored under [other] to limit new ones",
            ),
            upkeep: UpkeepMetrics::register(into),
            failed_readiness_checks: single(
                into,
                "failed_readiness_checks",
                "Requests for /readyz that found the database unavailable",
            ),
            stale_token_files: single(
                into,
                "stale_token_files",
                "Token files that cannot be read again",
            ),
            certificate: register_certificate(into),
            budget: register_budget(into, limits),
            clients: register_clients(into),
            ingest_time: single(
                into,
                "ingest_seconds",
                "Time from a batch's arrival to its commit or its failure",
            ),
            query_time: single(into, "query_seconds", "Time that queries ran"),
            ingest_queue: queues.add("ingest"),
            uploads,
            import_uploads,
            ingest_workers,
            query_workers,
            write_pool,
            read_pool,
            fleet_pool,
            registry,
        }
    }

    pub fn count_batch(&self, outcome: Outcome) {
        self.batches[outcome as usize].inc();
    }

    pub fn count_import(&self, outcome: Outcome) {
        self.imports[outcome as usize].inc();
    }

    /// `route` is the router's pattern and never the client's path, so the label's values are few.
    pub fn route(&self, route: &'static str) -> RouteMetrics {
        RouteMetrics {
            route,
            time: self.request_time.get_or_create_owned(&[("route", route)]),
            requests: self.requests.clone(),
            // A status has three digits.
            by_status: vec![OnceLock::new(); 1000],
        }
    }

    pub fn encode(&self) -> String {
        encode(&self.registry)
    }
}

fn register_budget(into: &mut Registry, limits: &Limits) -> Arc<Budget> {
    let help = "Requests that were refused for want of memory";
    let refusals = labelled(into, "memory_refusals", help, "class", ["agent", "import", "query"]);
    let heap_bytes = Shares::of(limits).heap_bytes;
    let budget = Arc::new(Budget::new(heap_bytes, refusals));
    let taken: Probe = single(into, "memory_bytes", "The heap, and what requests have reserved");
    let most: Probe = single(into, "memory_bytes_max", "The heap's share of --max-memory");
    let source = Arc::clone(&budget);
    taken.attach(move || source.taken_bytes() as u64);
    most.attach(move || heap_bytes as u64);
    budget
}

fn register_certificate(into: &mut Registry) -> CertificateMetrics {
    let help = "1 while the certificate's files cannot be read again";
    let stale = single(into, "stale_certificate", help);
    let help = "When the certificate that is served became valid, or 0";
    let not_before = single(into, "certificate_start_timestamp_seconds", help);
    let help = "When the certificate that is served expires, or 0";
    let not_after = single(into, "certificate_expiry_timestamp_seconds", help);
    CertificateMetrics { stale, not_before, not_after }
}

fn register_clients(into: &mut Registry) -> ClientMetrics {
    let help = "Clients that were dropped, by what they stalled in";
    let [stalled_heads, stalled_bodies, stalled_readers] =
        labelled(into, "stalled_clients", help, "phase", ["head", "body", "answer"]);
    let open = single(into, "clients", "Open connections of clients");
    ClientMetrics { open, stalled_heads, stalled_bodies, stalled_readers }
}

impl UpkeepMetrics {
    fn register(into: &mut Registry) -> Self {
        Self {
            removed_partitions: labelled(
                into,
                "removed_partitions",
                "Partitions removed, by cause",
                "cause",
                ["age", "size"],
            ),
            removed_rows: single(
                into,
                "removed_rows",
                "Frames, stacks, series and owners removed as unused",
            ),
            database_bytes: single(into, "database_bytes", "Size of the database"),
            max_database_bytes: single(into, "database_bytes_max", "--max-storage, or 0"),
            rolled_up_chunks: single(
                into,
                "rolled_up_chunks",
                "Chunks that passed a stage of the rollups",
            ),
            rollup_time: single(
                into,
                "rollup_seconds",
                "Time that transactions of the rollups took",
            ),
            rollup_lag: single(
                into,
                "rollup_lag_seconds",
                "How long the oldest rollup had been due when last looked at",
            ),
            rollup_failures: single(
                into,
                "rollup_failures",
                "Transactions of the rollups that failed",
            ),
            failures: single(into, "upkeep_failures", "Rounds of upkeep that failed"),
        }
    }
}

impl PoolMetrics {
    fn register(into: &mut Registry, queues: &Queues) -> [Self; 3] {
        let pools = ["write", "read", "fleet"];
        let open: [Probe; 3] =
            labelled(into, "connections", "Open connections to the database", "pool", pools);
        let busy: [Probe; 3] =
            labelled(into, "connections_busy", "Connections in use", "pool", pools);
        let max: [Gauge; 3] =
            labelled(into, "connections_max", "The most connections of a pool", "pool", pools);
        [(0, "write"), (1, "query"), (2, "fleet")].map(|(pool, queue)| Self {
            queue: queues.add(queue),
            open: open[pool].clone(),
            busy: busy[pool].clone(),
            max: max[pool].clone(),
        })
    }
}

/// The series of one route.
pub struct RouteMetrics {
    route: &'static str,
    time: Histogram,
    requests: Requests,
    by_status: Vec<OnceLock<Counter>>,
}

impl RouteMetrics {
    pub fn count(&self, status: StatusCode, took: Duration) {
        self.time.observe(took);
        let counter = self.by_status[usize::from(status.as_u16())].get_or_init(|| {
            let labels = [("route", self.route.to_owned()), ("status", status.as_str().to_owned())];
            self.requests.get_or_create_owned(&labels)
        });
        counter.inc();
    }
}
