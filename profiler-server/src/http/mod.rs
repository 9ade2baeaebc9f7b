//! The routes. Each reads its parameters, calls ingest or the query engine, and writes the answer.

mod agents;
mod batches;
mod body;
mod bottleneck;
mod captures;
mod connect;
mod deadlocks;
mod deletion;
mod diff;
mod error;
mod flame_graph;
mod flink;
mod gate;
mod grafana;
mod health;
mod import;
mod labels;
mod lines;
mod memory;
mod openapi;
mod operators;
mod page;
mod params;
mod path;
mod query_threads;
mod routes;
mod time;
mod timeline;
mod top;
mod upload;
mod waits;

use std::sync::Arc;

use axum::{Router, middleware};
use tokio::sync::Semaphore;

pub use self::captures::ROUTE as CAPTURES;
pub use self::query_threads::QueryThreads;
pub use self::routes::{Audience, Route, routes};
use self::{error::ApiError, gate::Gate};
use crate::{
    access::Access, config::Limits, fleet::Fleet, ingest::Ingest, metrics::Metrics, query::Engine,
    storage::Storage,
};

/// What the routes share.
struct App {
    storage: Arc<Storage>,
    metrics: Arc<Metrics>,
    fleet: Arc<Fleet>,
    ingest: Ingest,
    engine: Engine,
    /// Places for batches that have arrived, and as many for imports.
    uploads: Semaphore,
    import_uploads: Semaphore,
    imports: Semaphore,
    pings: health::Pings,
    limits: Limits,
}

pub fn router(
    storage: &Arc<Storage>,
    fleet: &Arc<Fleet>,
    metrics: &Arc<Metrics>,
    limits: Limits,
    access: Access,
    query_threads: QueryThreads,
) -> Router {
    let app = Arc::new(App {
        storage: Arc::clone(storage),
        metrics: Arc::clone(metrics),
        fleet: Arc::clone(fleet),
        ingest: Ingest::new(Arc::clone(storage), Arc::clone(metrics), limits.batch()),
        engine: Engine::new(Arc::clone(storage), Arc::clone(metrics), &limits),
        uploads: Semaphore::new(limits.max_concurrent_uploads as usize),
        import_uploads: Semaphore::new(limits.max_concurrent_uploads as usize),
        imports: Semaphore::new(import::WORKERS),
        pings: health::Pings::default(),
        limits,
    });
    let table = routes();
    let router = table
        .iter()
        .fold(Router::new(), |router, route| router.route(route.path, route.handler.clone()));
    let gate = Arc::new(Gate::new(access, table, Arc::clone(metrics), query_threads));
    // A layer covers only the routes before it, so nothing may be added after this one.
    router.layer(middleware::from_fn_with_state(gate, gate::pass)).with_state(app)
}
