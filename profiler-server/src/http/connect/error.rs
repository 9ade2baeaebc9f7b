//! Connect's form of an error, which is JSON whatever the call's encoding.

use axum::{http::StatusCode, response::Response};
use serde_json::json;

use crate::http::ApiError;

/// Clients go by the code. The status stays what the other routes give for the same failure, except that Connect has
/// no 422.
pub fn refuse(mut error: ApiError) -> Response {
    if error.status == StatusCode::UNPROCESSABLE_ENTITY {
        error.status = StatusCode::BAD_REQUEST;
    }
    let code = match error.status {
        StatusCode::UNAUTHORIZED => "unauthenticated",
        StatusCode::FORBIDDEN | StatusCode::MISDIRECTED_REQUEST => "permission_denied",
        StatusCode::NOT_FOUND => "not_found",
        StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED => "unimplemented",
        StatusCode::REQUEST_TIMEOUT | StatusCode::GATEWAY_TIMEOUT => "deadline_exceeded",
        StatusCode::PAYLOAD_TOO_LARGE | StatusCode::TOO_MANY_REQUESTS => "resource_exhausted",
        StatusCode::SERVICE_UNAVAILABLE => "unavailable",
        status if status.is_client_error() => "invalid_argument",
        _ => "internal",
    };
    error.respond(|message| json!({ "code": code, "message": message }))
}
