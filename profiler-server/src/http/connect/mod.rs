//! Unary calls of the Connect protocol: one bare message in a `POST`, and one in its answer.

mod error;
mod request;

use axum::{
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use prost::Message;
use serde::Serialize;

pub use self::{error::refuse, request::receive};
use super::ApiError;

/// How a call's message is written. Its answer is written the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Protobuf,
    Json,
}

impl Encoding {
    /// No web page can post either type to another origin unasked, which keeps browsers from calling loopback.
    pub fn of(headers: &HeaderMap) -> Result<Self, ApiError> {
        let given = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let given = given.and_then(|value| value.split(';').next()).unwrap_or_default().trim();
        let known = [Self::Protobuf, Self::Json];
        known.into_iter().find(|it| it.content_type().eq_ignore_ascii_case(given)).ok_or_else(|| {
            let message = format!(
                "the Content-Type is {given:?}; a Connect call takes application/proto or application/json, \
                 and gRPC is not served"
            );
            ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
        })
    }

    fn content_type(self) -> &'static str {
        match self {
            Self::Protobuf => "application/proto",
            Self::Json => "application/json",
        }
    }

    /// Go's clients insist on the content type, even if the message is empty.
    pub fn reply(self, message: &(impl Message + Serialize)) -> Response {
        ([(header::CONTENT_TYPE, self.content_type())], self.write(message)).into_response()
    }

    pub fn write(self, message: &(impl Message + Serialize)) -> Vec<u8> {
        match self {
            Self::Protobuf => message.encode_to_vec(),
            Self::Json => serde_json::to_vec(message).expect("an answer has no enum to be wrong"),
        }
    }
}
