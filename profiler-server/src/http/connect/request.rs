//! Receives a call's body within its limits, and decodes it.

use std::io::Read;

use axum::{extract::Request, http::StatusCode};
use flate2::read::MultiGzDecoder;
use prost::Message;
use serde::de::DeserializeOwned;

use super::Encoding;
use crate::http::{ApiError, body};

/// The most bytes of a body, as sent and unpacked, and the flag that sets it.
pub type Limit = (usize, &'static str);

/// For small messages, as it decodes on the caller's thread. An empty body is the message with no field set.
pub async fn receive<T: Message + Default + DeserializeOwned>(
    request: Request,
    limit: Limit,
) -> Result<(Encoding, T), ApiError> {
    let (head, body) = request.into_parts();
    let mut body = body.into_data_stream();
    let received = async {
        let (encoding, is_gzipped) =
            (Encoding::of(&head.headers)?, body::is_gzipped(&head.headers)?);
        let bytes = body::read(&mut body, limit.0, body::SMALL_PATIENCE).await;
        let bytes = bytes.map_err(|it| it.into_error("body", || too_large("has", limit)))?;
        let bytes = if is_gzipped && !bytes.is_empty() { gunzip(&bytes, limit)? } else { bytes };
        Ok((encoding, decode(encoding, &bytes)?))
    };
    let received = received.await;
    if received.is_err() {
        body::discard(head.headers, body).await;
    }
    received
}

fn decode<T: Message + Default + DeserializeOwned>(
    encoding: Encoding,
    body: &[u8],
) -> Result<T, ApiError> {
    let message = match encoding {
        Encoding::Json if !body.is_empty() => {
            profiler_proto::json::read(body).map_err(|error| error.to_string())
        }
        _ => T::decode(body).map_err(|error| error.to_string()),
    };
    message.map_err(|problem| {
        // Clients fall back on this status when they ask for a format that is newer than the server.
        if problem.starts_with("unknown variant") {
            let message = format_args!("Cluster Profiler does not serve that: {problem:.400}");
            return ApiError::new(StatusCode::NOT_IMPLEMENTED, message);
        }
        let content_type = encoding.content_type();
        malformed(format!("the body is not this method's message in {content_type}: {problem}"))
    })
}

fn gunzip(packed: &[u8], limit: Limit) -> Result<Vec<u8>, ApiError> {
    let mut bytes = Vec::new();
    let mut reader = MultiGzDecoder::new(packed).take((limit.0 as u64).saturating_add(1));
    reader
        .read_to_end(&mut bytes)
        .map_err(|error| malformed(format!("the body is marked as gzip, but is not: {error}")))?;
    if bytes.len() > limit.0 { Err(too_large("unpacks to", limit)) } else { Ok(bytes) }
}

fn malformed(message: String) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, message)
}

fn too_large(verb: &str, (bytes, flag): Limit) -> ApiError {
    ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format_args!(
            "the body {verb} more than {bytes} bytes; send less, or raise the server's {flag}"
        ),
    )
}
