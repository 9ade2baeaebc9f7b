//! Reads bodies, within their limits and the budget of memory, and checks that no foreign web page has sent them.

use std::time::Duration;

use axum::{
    body::{Body, BodyDataStream, HttpBody},
    http::{HeaderMap, StatusCode, header},
};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout, timeout_at};

use super::ApiError;
use crate::{
    memory::{self, Shortage},
    pace::Pace,
};

const MAX_JSON_BYTES: usize = 128 << 10;
/// How long a client may stall in a body that is no upload.
pub const SMALL_PATIENCE: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_mins(1);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);
/// Nearly every batch is smaller. Larger bodies leave alone the memory that is kept for those.
const USUAL_BYTES: usize = 1 << 20;

/// Why a body was not read.
pub enum Unread {
    TooLong,
    Stalled,
    Broken,
    Memory(Shortage),
}

impl Unread {
    pub fn into_error(self, what: &str, too_long: impl FnOnce() -> ApiError) -> ApiError {
        let how = match self {
            Self::TooLong => return too_long(),
            Self::Memory(shortage) => return shortage.into(),
            Self::Stalled => "in time",
            Self::Broken => "whole",
        };
        let message = format_args!("the {what} did not arrive {how}; send it again");
        ApiError::new(StatusCode::REQUEST_TIMEOUT, message)
    }
}

/// Memory is taken as the bytes come, so announcing a body costs nothing.
pub async fn read(
    body: &mut BodyDataStream,
    allowed: usize,
    patience: Duration,
) -> Result<Vec<u8>, Unread> {
    let announced = HttpBody::size_hint(body).upper().and_then(|it| usize::try_from(it).ok());
    let (mut pace, end) = (Pace::new(patience), Instant::now() + TIMEOUT);
    let mut bytes = Vec::new();
    loop {
        let part = timeout_at(pace.deadline().min(end), body.next()).await;
        let Some(part) = part.map_err(|_| Unread::Stalled)? else { return Ok(bytes) };
        let part = part.map_err(|_| Unread::Broken)?;
        let length = bytes.len() + part.len();
        if length > allowed {
            return Err(Unread::TooLong);
        }
        if length > bytes.capacity() {
            let capacity = (2 * length).min(announced.unwrap_or(allowed)).max(length);
            let reserve = if length > USUAL_BYTES { memory::reserve_last } else { memory::reserve };
            reserve(capacity - bytes.capacity()).map_err(Unread::Memory)?;
            bytes.reserve_exact(capacity - bytes.len());
            // The parts that are freed here were never on the account, and would make the promise look unused.
            memory::settle();
        }
        bytes.extend_from_slice(&part);
        pace.advance(part.len());
    }
}

/// It goes by the bytes and not by their content type, as `curl -d` calls everything a form.
pub async fn json<T: DeserializeOwned>(body: Body, example: &str) -> Result<T, ApiError> {
    let too_long = || {
        let message = format_args!("the body has more than {MAX_JSON_BYTES} bytes");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    let bytes = read(&mut body.into_data_stream(), MAX_JSON_BYTES, SMALL_PATIENCE).await;
    let bytes = bytes.map_err(|unread| unread.into_error("body", too_long))?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).map_err(
        |error| {
            ApiError::new(
                StatusCode::BAD_REQUEST,
                format_args!("the body is not as it should be: {error}. It takes {example}"),
            )
        },
    )
}

/// Any web page may post text or a form to any address, loopback too, and with the password that the browser has
/// kept. Only browsers say where from.
pub fn refuse_other_origins(headers: &HeaderMap) -> Result<(), ApiError> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let is_own = match (text("sec-fetch-site"), text(header::ORIGIN.as_str())) {
        (_, None) => !headers.contains_key(header::ORIGIN),
        (Some(site), _) => site == "same-origin",
        // Browsers leave the first header out over plain HTTP.
        (None, Some(origin)) => origin
            .split_once("://")
            .is_some_and(|(_, host)| Some(host) == text(header::HOST.as_str())),
    };
    let message = "a web page of another origin may not do this; send it without an Origin header";
    if is_own { Ok(()) } else { Err(ApiError::new(StatusCode::FORBIDDEN, message)) }
}

/// Refuses any other encoding.
pub fn is_gzipped(headers: &HeaderMap) -> Result<bool, ApiError> {
    let Some(given) = headers.get(header::CONTENT_ENCODING) else { return Ok(false) };
    match String::from_utf8_lossy(given.as_bytes()).trim().to_ascii_lowercase().as_str() {
        "" | "identity" => Ok(false),
        "gzip" => Ok(true),
        other => Err(ApiError::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format_args!("the Content-Encoding is {other:?}; send the body as it is, or with gzip"),
        )),
    }
}

/// A client that is cut off while it sends sees a broken connection and not the refusal, so the rest of a refused
/// body is thrown away as it comes, for a short while.
pub async fn discard(headers: HeaderMap, mut body: BodyDataStream) {
    // A client that sent `Expect` waits for leave to send, and reading would give it.
    if !headers.contains_key(header::EXPECT) {
        _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.next().await {} }).await;
    }
}
