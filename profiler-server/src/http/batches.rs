//! `POST /api/v1/batches`

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    body::{Body, BodyDataStream},
    extract::State,
    http::{HeaderMap, StatusCode, header},
};
use futures_util::StreamExt;
use profiler_model::{
    Batch,
    batch::{CONTENT_TYPE, ROUTE},
};
use serde::Serialize;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::{ApiError, App, openapi::File, params::Params, upload::Upload};
use crate::{ingest::Ingested, metrics::Outcome};

const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// Either way, the upload is committed.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Stored,
    Duplicate,
}

impl Status {
    pub fn of(batches: &[Ingested]) -> Self {
        let is_known = !batches.is_empty() && batches.iter().all(|batch| batch.is_duplicate);
        if is_known { Self::Duplicate } else { Self::Stored }
    }
}

#[derive(Serialize, ToSchema)]
pub struct BatchReceipt {
    status: Status,
}

/// Takes an agent's upload.
#[utoipa::path(
    post, path = ROUTE, operation_id = "upload_batch", tag = "Uploads",
    request_body(content = File, content_type = "application/vnd.cluster-profiler.batch"),
    responses((status = 200, description = "The batch is committed", body = BatchReceipt)),
)]
pub async fn post(
    State(app): State<Arc<App>>,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<BatchReceipt>, ApiError> {
    let mut upload = Upload::new(headers, body);
    let result = accept(&app, params, &mut upload).await;
    app.metrics.count_batch(outcome(&result, "a batch"));
    if result.is_err() {
        upload.discard().await;
    }
    Ok(Json(BatchReceipt { status: Status::of(&result?) }))
}

/// Also logs a refusal, because many senders show it to nobody.
pub fn outcome(result: &Result<Vec<Ingested>, ApiError>, what: &str) -> Outcome {
    match result.as_deref().map(Status::of) {
        Ok(Status::Stored) => Outcome::Stored,
        Ok(Status::Duplicate) => Outcome::Duplicate,
        Err(error) if error.is_temporary() => Outcome::Deferred,
        Err(error) => {
            tracing::warn!("refused {what}: {}", error.message);
            Outcome::Refused
        }
    }
}

/// A client that is cut off while it sends sees a broken connection and not the refusal, so the rest of a refused
/// body is thrown away as it comes, for a short while.
pub async fn discard(headers: HeaderMap, mut body: BodyDataStream) {
    // A client that sent `Expect` waits for leave to send, and reading would give it.
    if !headers.contains_key(header::EXPECT) {
        let _ =
            timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.next().await {} }).await;
    }
}

async fn accept(app: &App, params: Params, upload: &mut Upload) -> Result<Vec<Ingested>, ApiError> {
    params.finish()?;
    // No web page can post this type to another origin unasked, which keeps browsers from uploading to loopback.
    if !upload.is_of_type(CONTENT_TYPE) {
        let message =
            format!("the body is not marked as a batch; send it with Content-Type: {CONTENT_TYPE}");
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    let (body, _place) = upload.receive(app).await?;
    Ok(app.ingest.ingest(body, |body, limits| Ok(vec![Batch::decode_flat(&body, limits)?])).await?)
}
