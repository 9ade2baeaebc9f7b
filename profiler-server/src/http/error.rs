//! Gives each failure its status and its `{"error": ...}`.

use std::fmt::Display;

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use profiler_model::{
    DecodeError,
    batch::{Limit, Verdict},
    import::ImportError,
};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::{
    access::Denial, fleet::ResultsError, ingest::IngestError, query::QueryError,
    storage::StorageError,
};

pub const BEARER: &str = r#"Bearer realm="Cluster Profiler""#;
/// Basic is what makes a browser ask.
const CHALLENGES: [&str; 2] = [r#"Basic realm="Cluster Profiler", charset="UTF-8""#, BEARER];

#[derive(Serialize, ToSchema)]
#[schema(as = Error)]
pub struct ErrorBody {
    /// The cause and the remedy.
    error: String,
    /// Only for a batch: what to do with it. Without one, send it again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    verdict: Option<Verdict>,
    /// With the verdict `redate`: the database's clock, in Unix milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    now: Option<i64>,
}

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    /// A mistake in one parameter.
    pub fn parameter(name: &str, problem: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format_args!("parameter {name}: {problem}"))
    }

    /// An upload that exceeds a limit, with the flag that sets it.
    pub fn over_limit(limit: Limit, problem: impl Display) -> Self {
        let (bad, large) = (StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE);
        let (status, remedy, flag) = match limit {
            Limit::SentBytes => (large, "split it", "--max-upload-size"),
            Limit::UnpackedBytes => (large, "split it", "--max-unpacked-size"),
            Limit::Entries => (large, "split it", "--max-batch-entries"),
            Limit::StackDepth => (bad, "cut the stack", "--max-stack-depth"),
            Limit::Labels => (bad, "send fewer", "--max-labels"),
            Limit::LabelValueBytes => (bad, "shorten it", "--max-label-value-size"),
        };
        Self::new(status, format_args!("{problem}; {remedy}, or raise the server's {flag}"))
    }

    /// Whether the same request can succeed later.
    pub fn is_temporary(&self) -> bool {
        self.status.is_server_error()
            || matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
    }

    /// The answer to an upload of a batch.
    pub fn respond_with(self, verdict: Option<Verdict>, now: Option<i64>) -> Response {
        self.respond(|error| json!(ErrorBody { error, verdict, now }))
    }

    /// The answer, in the JSON that `body` makes of the message.
    pub fn respond(self, body: impl FnOnce(String) -> Value) -> Response {
        self.respond_as(|message| Json(body(message)))
    }

    /// Notes a failure that is the server's own.
    pub fn log(&self) {
        if self.status.is_server_error() {
            tracing::warn!("answering {}: {}", self.status.as_u16(), self.message);
        }
    }

    /// The answer, with whatever `body` makes of the message.
    pub fn respond_as<B: IntoResponse>(self, body: impl FnOnce(String) -> B) -> Response {
        self.log();
        let mut response = (self.status, body(self.message)).into_response();
        if matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            for challenge in CHALLENGES {
                response
                    .headers_mut()
                    .append(header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
            }
        }
        response
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        self.respond_with(None, None)
    }
}

impl From<Denial> for ApiError {
    fn from(denial: Denial) -> Self {
        let status = match denial {
            Denial::NoToken(_) | Denial::UnknownToken(_) => StatusCode::UNAUTHORIZED,
            Denial::WrongRole { .. } | Denial::Confined => StatusCode::FORBIDDEN,
            Denial::UnknownHost(_) => StatusCode::MISDIRECTED_REQUEST,
        };
        Self::new(status, denial)
    }
}

impl From<StorageError> for ApiError {
    fn from(error: StorageError) -> Self {
        let status = match error {
            StorageError::Unavailable(_)
            | StorageError::TimedOut
            | StorageError::NoPartition
            | StorageError::IdTaken
            | StorageError::Expired => StatusCode::SERVICE_UNAVAILABLE,
            StorageError::TooManySeries(_) => StatusCode::UNPROCESSABLE_ENTITY,
            StorageError::Unreadable(_) | StorageError::Unfit(_) | StorageError::Refused(_) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self::new(status, error)
    }
}

impl From<QueryError> for ApiError {
    fn from(error: QueryError) -> Self {
        let status = match error {
            QueryError::Storage(error) => return error.into(),
            QueryError::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
            QueryError::TimedOut(_) => StatusCode::GATEWAY_TIMEOUT,
            QueryError::TooLarge(_) => StatusCode::UNPROCESSABLE_ENTITY,
            QueryError::Crashed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl From<ResultsError> for QueryError {
    fn from(error: ResultsError) -> Self {
        match error {
            ResultsError::Storage(error) => error.into(),
            ResultsError::TooLarge(_) | ResultsError::Memory(_) => {
                Self::TooLarge(error.to_string())
            }
        }
    }
}

impl From<IngestError> for ApiError {
    fn from(error: IngestError) -> Self {
        match error {
            IngestError::Decode(error) => error.into(),
            IngestError::Import(error) => error.into(),
            IngestError::Storage(error) => error.into(),
            IngestError::Memory(shortage) => shortage.into(),
            IngestError::Expired { .. }
            | IngestError::Removed { .. }
            | IngestError::InTheFuture { .. } => Self::new(StatusCode::BAD_REQUEST, error),
            IngestError::PartlyStored => Self::new(StatusCode::CONFLICT, error),
            IngestError::Crashed(_) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
        }
    }
}

impl From<DecodeError> for ApiError {
    fn from(error: DecodeError) -> Self {
        let (status, remedy) = match error {
            DecodeError::Damaged(_) | DecodeError::Corrupt(_) => (
                StatusCode::BAD_REQUEST,
                "send it as profiler-agent wrote it, and check any proxy on the way",
            ),
            // An agent that knows no verdicts gives a batch up on 400.
            DecodeError::Newer(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, "upgrade the server, and send it again")
            }
            DecodeError::OverLimit { limit, .. } => return Self::over_limit(limit, error),
        };
        Self::new(status, format_args!("{error}; {remedy}"))
    }
}

impl From<ImportError> for ApiError {
    fn from(error: ImportError) -> Self {
        match &error {
            ImportError::OverLimit { limit, .. } => Self::over_limit(*limit, &error),
            ImportError::NoMemory => Self::new(StatusCode::TOO_MANY_REQUESTS, error),
            ImportError::Unsupported { .. } => Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, error),
            ImportError::Negative { others, .. } if !others.is_empty() => Self::new(
                StatusCode::BAD_REQUEST,
                format_args!(
                    "{error}; /ingest imports the rest with sample_types={}",
                    others.join(",")
                ),
            ),
            ImportError::Negative { .. } | ImportError::Malformed(_) => {
                Self::new(StatusCode::BAD_REQUEST, error)
            }
        }
    }
}
