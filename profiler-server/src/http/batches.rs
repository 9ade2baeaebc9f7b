//! `POST /api/v1/batches`

use axum::{
    Json,
    body::Body,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use profiler_model::{
    DecodeError,
    batch::{CONTENT_TYPE, Dating, ROUTE, Verdict},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{ApiError, App, openapi::File, params::Params, upload::Upload};
use crate::{
    clock,
    ingest::{self, IngestError, Ingested, Untimely},
    metrics::Outcome,
};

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

/// Why a batch was not stored, and what its agent is to do.
struct Refusal {
    error: ApiError,
    verdict: Option<Verdict>,
    /// The database's clock in Unix milliseconds, for [`Verdict::Redate`].
    now: Option<i64>,
}

/// An error from outside the batch, such as a header that a proxy has changed, is no verdict on it.
impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        let verdict = (error.status == StatusCode::PAYLOAD_TOO_LARGE).then_some(Verdict::Split);
        Self { error, verdict, now: None }
    }
}

impl From<IngestError> for Refusal {
    fn from(error: IngestError) -> Self {
        let verdict = match error {
            IngestError::Decode(DecodeError::Damaged(_) | DecodeError::Newer(_)) => {
                Some(Verdict::Wait)
            }
            // The server's clock may have gone back, and then the batch's time will come.
            IngestError::InTheFuture { end, now } if end - now < clock::NANOS_PER_DAY => {
                Some(Verdict::Wait)
            }
            IngestError::PartlyStored => Some(Verdict::Split),
            _ => None,
        };
        let refusal = Self::from(ApiError::from(error));
        let is_final = refusal.error.status == StatusCode::BAD_REQUEST;
        Self {
            verdict: verdict.or(refusal.verdict).or(is_final.then_some(Verdict::Discard)),
            ..refusal
        }
    }
}

/// Takes an agent's upload.
#[utoipa::path(
    post, path = ROUTE, operation_id = "upload_batch", tag = "Uploads",
    request_body(content = File, content_type = "application/vnd.cluster-profiler.batch"),
    responses((status = 200, description = "The batch is committed", body = BatchReceipt)),
)]
pub async fn post(app: App, params: Params, headers: HeaderMap, body: Body) -> Response {
    let mut upload = Upload::new(headers, body);
    let (result, verdict, now) = match accept(&app, params, &mut upload).await {
        Ok(batches) => (Ok(batches), None, None),
        Err(Refusal { error, verdict, now }) => (Err(error), verdict, now),
    };
    let is_asked_again = verdict.is_some_and(|it| it != Verdict::Discard);
    if let (Err(error), Some(Verdict::Split | Verdict::Wait)) = (&result, verdict) {
        tracing::warn!("deferred a batch: {}", error.message);
    }
    app.metrics.count_batch(if is_asked_again {
        Outcome::Deferred
    } else {
        outcome(&result, "a batch")
    });
    if result.is_err() {
        upload.discard().await;
    }
    match result {
        Ok(batches) => Json(BatchReceipt { status: Status::of(&batches) }).into_response(),
        Err(error) => error.respond_with(verdict, now),
    }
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

async fn accept(app: &App, params: Params, upload: &mut Upload) -> Result<Vec<Ingested>, Refusal> {
    params.finish()?;
    // No web page can post this type to another origin unasked, which keeps browsers from uploading to loopback.
    if !upload.is_of_type(CONTENT_TYPE) {
        let message =
            format!("the body is not marked as a batch; send it with Content-Type: {CONTENT_TYPE}");
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message).into());
    }
    if upload.headers.contains_key(Dating::HEADER) {
        let dating = upload.header(Dating::HEADER).parse().map_err(|problem| {
            ApiError::new(
                StatusCode::BAD_REQUEST,
                format_args!("header {}: {problem}", Dating::HEADER),
            )
        })?;
        check_date(app, &dating).await?;
    }
    let (body, _place) = upload.receive(app).await?;
    Ok(app
        .ingest
        .ingest(body, Untimely::Refuse, |body, limits| ingest::decode_batch(&body, limits))
        .await?)
}

/// The date is a part of the receipt, so samples that are stored under a wrong one must not be sent under another.
async fn check_date(app: &App, dating: &Dating) -> Result<(), Refusal> {
    let now = async || app.storage.postgres().now_unix_nanos().await.map_err(ApiError::from);
    if dating.holds_at(now().await?)
        || app.storage.has_samples_of(dating).await.map_err(ApiError::from)?
    {
        return Ok(());
    }
    let message = "the clock that dated the batch differs from the database's; date it anew";
    Err(Refusal {
        error: ApiError::new(StatusCode::CONFLICT, message),
        verdict: Some(Verdict::Redate),
        now: Some(now().await? / clock::NANOS_PER_MILLI),
    })
}
