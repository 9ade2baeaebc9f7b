//! Sorts failed requests by what to do about them, and words them for a log.

use std::time::Duration;

use reqwest::header::{LOCATION, RETRY_AFTER};
use reqwest::{Response, StatusCode, Url};

use super::{TOKEN, url};
use crate::token::{Setting, Token};

const MAX_RETRY_AFTER: u64 = 300;
/// How much of the server's explanation is read, and how much of it is shown.
const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_SHOWN_BYTES: usize = 500;
/// How much of a success is read.
const MAX_SUCCESS_BYTES: usize = 8 << 20;

/// Why a request did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The same request may succeed later.
    #[error("{reason}")]
    Passing {
        /// The cause and the remedy.
        reason: String,
        /// How long the server asks to be left alone.
        retry_after: Option<Duration>,
    },
    /// The server does not take the token, which is no fault of the request.
    #[error("{0}")]
    Denied(String),
    /// Something is wrong with this request.
    #[error("{0}")]
    Refused(String),
}

/// A failure, with what was answered.
#[derive(Debug)]
pub struct Rejection {
    /// What any request would make of it.
    pub failure: Failure,
    /// There is none if no answer came.
    pub status: Option<StatusCode>,
    /// The body, or null if it is no JSON.
    pub json: serde_json::Value,
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        Self { failure, status: None, json: serde_json::Value::Null }
    }
}

impl Rejection {
    /// Whether another request to the same route may well succeed now.
    pub fn is_about_request(&self) -> bool {
        matches!(self.failure, Failure::Refused(_))
            || self.status == Some(StatusCode::INTERNAL_SERVER_ERROR)
            || self.json["verdict"].is_string()
    }

    pub(super) async fn of_answer(
        response: Response,
        url: &Url,
        token: Option<&Token>,
        role: &str,
    ) -> Self {
        let status = response.status();
        let retry_after = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse::<u64>().ok())
            .map(|seconds| Duration::from_secs(seconds.min(MAX_RETRY_AFTER)));
        let (answer, json) = explanation(response, token).await;
        let reason = format!("{} answered {status}: {answer}", url::redacted(url));
        let failure = match status {
            // So proxies answer plain HTTP on their TLS port.
            StatusCode::BAD_REQUEST if answer.contains("HTTPS") => {
                Failure::Passing { reason, retry_after }
            }
            StatusCode::BAD_REQUEST
            | StatusCode::CONFLICT
            | StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNSUPPORTED_MEDIA_TYPE
            | StatusCode::UNPROCESSABLE_ENTITY => Failure::Refused(reason),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                let Setting { flag, variable, .. } = TOKEN;
                let has_token = token.is_some() || url.password().is_some();
                let cause = if has_token { "The token was refused" } else { "No token is given" };
                Failure::Denied(format!(
                    "{reason}. {cause}: give one of the server's {role} tokens, with {flag} or {variable}"
                ))
            }
            // A wrong address is no fault of the request.
            _ => Failure::Passing { reason, retry_after },
        };
        Self { failure, status: Some(status), json }
    }
}

impl Failure {
    /// How long the server asks to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Passing { retry_after, .. } = self { *retry_after } else { None }
    }

    pub(super) fn of_silence(error: reqwest::Error, url: &Url) -> Self {
        let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
        let remedy = if cause.contains("CaUsedAsEndEntity") {
            "the server's certificate is an authority's; give it one with basicConstraints=CA:FALSE"
        } else if cause.contains("certificate") {
            "give --ca-file the authority that signed the server's certificate, and --server a name that is in it"
        } else if cause.contains("corrupt message") {
            "the server does not speak TLS there; write http:// in --server, or give it --tls-cert-file"
        } else {
            "check that the server runs, and --server"
        };
        let reason = format!("cannot reach {} ({cause}): {remedy}", url::redacted(url));
        Self::Passing { reason, retry_after: None }
    }
}

/// What `read` makes of a success. Its body stays out of the log, as it is some other party's if it is not understood.
pub(super) async fn understand<T>(
    response: Response,
    url: &Url,
    read: impl Fn(&[u8]) -> Option<T>,
) -> Result<T, Failure> {
    let status = response.status();
    read(&body(response, MAX_SUCCESS_BYTES).await).ok_or_else(|| Failure::Passing {
        reason: format!(
            "{} answered {status}, but not as the server does: check --server, and any proxy or login page before it",
            url::redacted(url)
        ),
        retry_after: None,
    })
}

/// As much as arrives, up to about `limit`.
async fn body(mut response: Response, limit: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < limit
        && let Ok(Some(part)) = response.chunk().await
    {
        bytes.extend_from_slice(&part);
    }
    bytes
}

/// What an answer says, fit for the log, and its JSON. A proxy's error page may quote the request, and so the token.
async fn explanation(response: Response, token: Option<&Token>) -> (String, serde_json::Value) {
    let mut json = serde_json::Value::Null;
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
    let mut text = if let Some(location) = location {
        let location = String::from_utf8_lossy(location.as_bytes());
        let place = location.split('?').next().unwrap_or_default();
        format!(
            "it redirects to {place}, and no redirect is followed; give --server the final address"
        )
    } else {
        let bytes = body(response, MAX_BODY_BYTES).await;
        json = serde_json::from_slice(&bytes).unwrap_or_default();
        json["error"]
            .as_str()
            .map_or_else(|| String::from_utf8_lossy(&bytes).into_owned(), str::to_owned)
    };
    if let Some(token) = token.map(Token::expose) {
        // A mask of the same length moves nothing from beyond the cut to before it.
        text = text.replace(token, &"*".repeat(token.len()));
    }
    text.truncate(text.floor_char_boundary(MAX_SHOWN_BYTES));
    (text.replace(char::is_control, " "), json)
}
