//! Receives the body of an upload, within the limits on its size, its time and the uploads in progress.

use axum::{
    body::{Body, BodyDataStream, HttpBody},
    http::{HeaderMap, StatusCode, header},
};
use profiler_model::batch::Limit;
use profiler_service::metrics::Busy;
use tokio::sync::SemaphorePermit;

use super::{
    ApiError, App,
    body::{self, Unread},
};
use crate::memory::{self, Class};

/// A body that has yet to arrive.
pub struct Upload {
    pub headers: HeaderMap,
    announced_bytes: u64,
    body: BodyDataStream,
}

/// An upload's place among those in progress.
pub struct UploadSlot<'a> {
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

    /// Only a body that has arrived takes a place, so senders that stall keep nobody out. Imports have places of their
    /// own, as they may wait long for a worker.
    pub async fn receive<'a>(
        &mut self,
        app: &'a App,
    ) -> Result<(Vec<u8>, UploadSlot<'a>), ApiError> {
        let allowed = app.limits.max_upload_size;
        if self.announced_bytes > allowed as u64 {
            return Err(too_large(allowed));
        }
        let (places, workers) = if memory::class() == Some(Class::Agent) {
            (&app.uploads, &app.metrics.uploads)
        } else {
            (&app.import_uploads, &app.metrics.import_uploads)
        };
        let full = || {
            let limit = app.limits.max_concurrent_uploads;
            let message = format!(
                "{limit} uploads are in progress, which is the limit (--max-concurrent-uploads); try again"
            );
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
        };
        if places.available_permits() == 0 {
            return Err(full());
        }
        let bytes = body::read(&mut self.body, allowed, app.limits.client_timeout).await;
        if matches!(bytes, Err(Unread::Stalled)) {
            app.metrics.clients.stalled_bodies.inc();
        }
        let bytes = bytes.map_err(|unread| unread.into_error("upload", || too_large(allowed)))?;
        let permit = places.try_acquire().map_err(|_| full())?;
        Ok((bytes, UploadSlot { _permit: permit, _busy: workers.start() }))
    }

    pub async fn discard(self) {
        body::discard(self.headers, self.body).await;
    }
}

fn too_large(allowed: usize) -> ApiError {
    let limit = Limit::SentBytes;
    ApiError::over_limit(limit, format_args!("the upload has more than {allowed} {limit}"))
}
