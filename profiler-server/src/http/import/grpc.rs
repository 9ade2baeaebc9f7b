//! Unary calls of gRPC: one framed message each way, and the status in trailers.

use std::convert::Infallible;

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::stream;
use http_body::Frame;
use http_body_util::StreamBody;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use profiler_model::import::ImportError;

use crate::http::{ApiError, upload::Upload};

const CONTENT_TYPE: &str = "application/grpc";
const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// Clients take 8 KiB of headers, and a character may be escaped as twelve bytes.
const MAX_MESSAGE_CHARS: usize = 600;

pub fn check(upload: &Upload) -> Result<(), ApiError> {
    let refuse = |message: String| Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    if !upload.is_of_type(CONTENT_TYPE) && !upload.is_of_type("application/grpc+proto") {
        return refuse(format!("this route takes gRPC, as {CONTENT_TYPE}"));
    }
    match upload.header("grpc-encoding") {
        "" | "identity" | "gzip" => Ok(()),
        other => refuse(format!("the compression is {other:?}; set it to gzip or none")),
    }
}

/// The one message of a call, as it was compressed.
pub fn message(body: &[u8]) -> Result<&[u8], ImportError> {
    let framed = body.split_first_chunk::<5>().filter(|([is_compressed, length @ ..], message)| {
        *is_compressed <= 1 && u32::try_from(message.len()) == Ok(u32::from_be_bytes(*length))
    });
    let problem = "the call does not hold exactly one whole message";
    framed.map(|it| it.1).ok_or_else(|| ImportError::Malformed(problem.to_owned()))
}

pub fn reply(message: &[u8]) -> Response {
    let length = u32::try_from(message.len()).expect("an answer is short").to_be_bytes();
    let frames = [
        Frame::data(Bytes::from([&[0], &length[..], message].concat())),
        Frame::trailers(HeaderMap::from_iter([(STATUS, 0.into())])),
    ];
    let body = StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>)));
    // HTTP/1.1 carries only the trailers that are announced.
    ([(header::CONTENT_TYPE, CONTENT_TYPE), (header::TRAILER, "grpc-status")], Body::new(body))
        .into_response()
}

/// Exporters send again on `UNAVAILABLE`, and give up on the others.
pub fn code(error: &ApiError) -> i32 {
    match error.status {
        StatusCode::INTERNAL_SERVER_ERROR => 13,
        _ if error.is_temporary() => 14,
        StatusCode::UNAUTHORIZED => 16,
        StatusCode::FORBIDDEN | StatusCode::MISDIRECTED_REQUEST => 7,
        StatusCode::PAYLOAD_TOO_LARGE => 8,
        StatusCode::METHOD_NOT_ALLOWED | StatusCode::UNSUPPORTED_MEDIA_TYPE => 12,
        _ => 3,
    }
}

/// Its HTTP status is 200, so the one that the refusal stands for is an extension of the answer, for the metrics.
#[expect(clippy::needless_pass_by_value, reason = "the table of routes has this signature")]
pub fn refuse(error: ApiError) -> Response {
    error.log();
    let message = format!("{:.MAX_MESSAGE_CHARS$}", error.message);
    let message = utf8_percent_encode(&message, ESCAPED).to_string();
    let headers = [
        (header::CONTENT_TYPE, HeaderValue::from_static(CONTENT_TYPE)),
        (STATUS, code(&error).into()),
        (HeaderName::from_static("grpc-message"), message.try_into().expect("it is escaped")),
        (HeaderName::from_static("grpc-accept-encoding"), HeaderValue::from_static("gzip")),
    ];
    (headers, axum::Extension(error.status)).into_response()
}
