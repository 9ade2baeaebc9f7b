//! The routes. Each reads its parameters, calls ingest or the query engine, and writes the answer.

mod batches;
mod error;
mod flame_graph;
mod flink;
mod health;
mod labels;
mod operators;
mod page;
mod params;
mod time;
mod timeline;

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    extract::{MatchedPath, Request, State},
    http::{HeaderValue, Method, StatusCode, Uri, header},
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use tokio::sync::Semaphore;

use self::error::ApiError;
use crate::{config::Limits, ingest::Ingest, metrics::Metrics, query::Engine, storage::Storage};

/// What the routes share.
struct App {
    storage: Arc<Storage>,
    metrics: Arc<Metrics>,
    ingest: Ingest,
    engine: Engine,
    uploads: Semaphore,
    limits: Limits,
}

pub fn router(storage: &Arc<Storage>, metrics: &Arc<Metrics>, limits: Limits) -> Router {
    let app = Arc::new(App {
        storage: Arc::clone(storage),
        metrics: Arc::clone(metrics),
        ingest: Ingest::new(Arc::clone(storage), Arc::clone(metrics), limits.batch()),
        engine: Engine::new(
            Arc::clone(storage),
            limits.max_concurrent_queries,
            limits.query_timeout,
        ),
        uploads: Semaphore::new(limits.max_concurrent_uploads as usize),
        limits,
    });
    Router::new()
        .route("/", get(page::get))
        .route(profiler_model::batch::ROUTE, post(batches::post))
        .route(flame_graph::ROUTE, get(flame_graph::get))
        .route("/api/v1/timeline", get(timeline::get))
        .route("/api/v1/labels", get(labels::names))
        .route("/api/v1/labels/{name}/values", get(labels::values))
        .route("/api/v1/operators", get(operators::get))
        .route(flink::ROUTE, get(flink::get))
        .route("/healthz", get(health::alive))
        .route("/readyz", get(health::ready))
        .route("/metrics", get(health::metrics))
        .fallback(no_such_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state(Arc::clone(&app), around_every_request))
        .with_state(app)
}

async fn no_such_route(uri: Uri) -> ApiError {
    let routes = format!(
        "/api/v1/ has flamegraph, timeline, operators, labels, labels/{{name}}/values and batches, \
         and Flink's route is {}",
        flink::ROUTE
    );
    ApiError::new(StatusCode::NOT_FOUND, format!("there is no route {}; {routes}", uri.path()))
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message =
        format!("{} does not take {method}; the Allow header says what it takes", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message)
}

async fn around_every_request(
    State(app): State<Arc<App>>,
    request: Request,
    next: Next,
) -> Response {
    let (started, route) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let mut response = next.run(request).await;
    let route = route.as_ref().map_or("unknown", MatchedPath::as_str);
    app.metrics.count_request(route, response.status().as_u16(), started.elapsed());
    // Answers hold names that profiled programs chose, and a browser must never take them for a page.
    response
        .headers_mut()
        .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
