//! The routes. Each reads its parameters, calls ingest or the query engine, and writes the answer.

mod agents;
mod app;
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
mod settings;
mod time;
mod timeline;
mod top;
mod upload;
mod waits;

use std::sync::Arc;

use axum::{Router, middleware};

use self::{
    app::{App, Shared},
    error::ApiError,
    gate::Gate,
};
pub use self::{
    query_threads::QueryThreads,
    routes::{Audience, Route, routes},
    settings::Settings,
};
use crate::{access::Access, fleet::Fleet, limits::Limits, metrics::Metrics, storage::Storage};

pub fn router(
    storage: &Arc<Storage>,
    fleet: &Arc<Fleet>,
    metrics: &Arc<Metrics>,
    limits: Limits,
    settings: Settings,
    access: Access,
    query_threads: QueryThreads,
) -> Router {
    let shared = Arc::new(Shared::new(storage, fleet, metrics, limits, settings));
    let table = routes();
    let router = table
        .iter()
        .fold(Router::new(), |router, route| router.route(route.path, route.handler.clone()));
    let gate = Arc::new(Gate::new(access, table, Arc::clone(metrics), query_threads));
    // A layer covers only the routes before it, so nothing may be added after this one.
    router.layer(middleware::from_fn_with_state(gate, gate::pass)).with_state(shared)
}
