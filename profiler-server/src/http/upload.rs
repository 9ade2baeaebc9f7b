//! Receives the body of an upload, within the limits on its size, its time and the uploads in progress.

use std::time::Duration;

use axum::{
    body::{Body, BodyDataStream, HttpBody},
    http::{HeaderMap, StatusCode, header},
};
use futures_util::StreamExt;
use profiler_model::batch::Limit;
use profiler_service::metrics::Busy;
use tokio::{sync::SemaphorePermit, time::timeout};

use super::{ApiError, App, batches};

const BODY_TIMEOUT: Duration = Duration::from_mins(1);

/// A body that has yet to arrive.
pub struct Upload {
    pub headers: HeaderMap,
    announced_bytes: u64,
    body: BodyDataStream,
}

/// An upload's place among those in progress.
pub struct Place<'a> {
    _permit: SemaphorePermit<'a>,
    _busy: Busy,
}

impl Upload {
    pub fn new(headers: HeaderMap, body: Body) -> Self {
        Self { headers, announced_bytes: body.size_hint().lower(), body: body.into_data_stream() }
    }

    /// Whether the body has this media type, whatever its parameters.
    pub fn is_of_type(&self, media_type: &str) -> bool {
        let given = self.header(header::CONTENT_TYPE).split(';').next().unwrap_or_default();
        given.trim().eq_ignore_ascii_case(media_type)
    }

    /// The header's value, or `""`.
    pub fn header(&self, name: impl header::AsHeaderName) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub async fn receive<'a>(&mut self, app: &'a App) -> Result<(Vec<u8>, Place<'a>), ApiError> {
        let allowed = app.limits.max_upload_size;
        if self.announced_bytes > allowed as u64 {
            return Err(too_large(allowed));
        }
        let permit = app.uploads.try_acquire().map_err(|_| {
            let limit = app.limits.max_concurrent_uploads;
            let message = format!("{limit} uploads are in progress, which is the limit (--max-concurrent-uploads); try again");
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
        })?;
        let place = Place { _permit: permit, _busy: app.metrics.uploads.start() };
        let bytes = timeout(BODY_TIMEOUT, read(&mut self.body, allowed)).await;
        Ok((bytes.map_err(|_| incomplete("within a minute"))??, place))
    }

    pub async fn discard(self) {
        batches::discard(self.headers, self.body).await;
    }
}

async fn read(body: &mut BodyDataStream, allowed: usize) -> Result<Vec<u8>, ApiError> {
    let mut bytes = Vec::new();
    while let Some(part) = body.next().await {
        let part = part.map_err(|_| incomplete("whole"))?;
        if bytes.len() + part.len() > allowed {
            return Err(too_large(allowed));
        }
        bytes.extend_from_slice(&part);
    }
    Ok(bytes)
}

fn too_large(allowed: usize) -> ApiError {
    let limit = Limit::SentBytes;
    ApiError::over_limit(limit, format_args!("the upload has more than {allowed} {limit}"))
}

fn incomplete(how: &str) -> ApiError {
    ApiError::new(
        StatusCode::REQUEST_TIMEOUT,
        format_args!("the upload did not arrive {how}; send it again"),
    )
}
