//! Small bodies of JSON, and the check that no foreign web page has sent them.

use std::time::Duration;

use axum::{
    body::{Body, to_bytes},
    http::{HeaderMap, StatusCode, header},
};
use serde::de::DeserializeOwned;

use super::ApiError;

const MAX_BYTES: usize = 128 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);

/// It goes by the bytes and not by their content type, as `curl -d` calls everything a form.
pub async fn json<T: DeserializeOwned>(body: Body, example: &str) -> Result<T, ApiError> {
    let Ok(bytes) = tokio::time::timeout(TIMEOUT, to_bytes(body, MAX_BYTES)).await else {
        return Err(ApiError::new(
            StatusCode::REQUEST_TIMEOUT,
            "the body did not arrive; send it again",
        ));
    };
    let bytes = bytes.map_err(|_| {
        ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format_args!("the body is cut short, or has more than {MAX_BYTES} bytes"),
        )
    })?;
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
