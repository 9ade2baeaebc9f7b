//! `/healthz`, `/readyz` and `/metrics`

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{extract::State, http::header, response::IntoResponse};
use profiler_service::metrics::CONTENT_TYPE;
use tokio::{sync::Mutex, time::timeout};

use super::{ApiError, Shared};
use crate::storage::{Storage, StorageError};

const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// When the latest ping of the database began, and whether it was answered. Anyone may ask for one, so all who ask
/// during a ping share the next, and together they take one connection.
#[derive(Default)]
pub struct Pings(Mutex<Option<(Instant, bool)>>);

impl Pings {
    async fn is_answered(&self, storage: &Storage) -> bool {
        let asked = Instant::now();
        let mut latest = self.0.lock().await;
        if let Some((_, is_answered)) = latest.filter(|(began, _)| *began >= asked) {
            return is_answered;
        }
        let began = Instant::now();
        let is_answered =
            matches!(timeout(PING_TIMEOUT, storage.postgres().ping()).await, Ok(Ok(())));
        latest.insert((began, is_answered)).1
    }
}

/// Whether the server runs.
///
/// It does not depend on the database, because restarting the server would not mend that.
#[utoipa::path(
    get, path = "/healthz", operation_id = "alive", tag = "Server",
    responses((status = 200, description = "The server runs", body = String)),
)]
pub async fn alive() -> &'static str {
    "ok\n"
}

/// Whether the database answers and takes writes.
#[utoipa::path(
    get, path = "/readyz", operation_id = "ready", tag = "Server",
    responses((status = 200, description = "It does", body = String)),
)]
pub async fn ready(State(app): State<Arc<Shared>>) -> Result<&'static str, ApiError> {
    if app.pings.is_answered(&app.storage).await {
        return Ok("ok\n");
    }
    app.metrics.failed_readiness_checks.inc();
    // Postgres's own words may name its users and databases.
    let cause = "it does not answer or is read-only, or the server is still waiting for it";
    Err(StorageError::Unavailable(cause.to_owned()).into())
}

/// The server's own metrics.
#[utoipa::path(
    get, path = "/metrics", operation_id = "metrics", tag = "Server",
    responses((status = 200, description = "Prometheus text", body = String, content_type = "text/plain")),
)]
pub async fn metrics(State(app): State<Arc<Shared>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], app.metrics.encode())
}
