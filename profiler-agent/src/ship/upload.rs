//! One attempt to send a batch.

use std::time::Duration;

use anyhow::Result;
use profiler_model::batch;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url};

use crate::http;

const TIMEOUT: Duration = Duration::from_mins(1);
const MAX_RETRY_AFTER: u64 = 300;
/// How much of the server's explanation is logged.
const MAX_ANSWER_BYTES: usize = 500;

pub enum Failure {
    /// The same batch may succeed later.
    Passing { reason: String, retry_after: Option<Duration> },
    /// Something is wrong with this batch.
    Refused(String),
}

pub struct Uploader {
    client: Client,
    url: Url,
}

impl Uploader {
    pub fn new(server: &Url) -> Result<Self> {
        Ok(Self { client: http::client(server, TIMEOUT)?, url: http::join(server, batch::ROUTE) })
    }

    pub(super) async fn send(&self, body: Vec<u8>) -> Result<(), Failure> {
        let shown = http::redacted(&self.url);
        let request =
            self.client.post(self.url.clone()).header(CONTENT_TYPE, batch::CONTENT_TYPE).body(body);
        let mut response = request.send().await.map_err(|error| {
            let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
            let reason =
                format!("cannot reach {shown} ({cause}): check that the server runs, and --server");
            Failure::Passing { reason, retry_after: None }
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let seconds = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let answer = response.chunk().await.ok().flatten().unwrap_or_default();
        let answer = String::from_utf8_lossy(&answer[..answer.len().min(MAX_ANSWER_BYTES)])
            .replace(char::is_control, " ");
        let reason = format!("{shown} answered {status}: {answer}");
        // A wrong address or a missing token is no fault of the batch.
        Err(match status {
            StatusCode::BAD_REQUEST
            | StatusCode::UNSUPPORTED_MEDIA_TYPE
            | StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNPROCESSABLE_ENTITY => Failure::Refused(reason),
            _ => Failure::Passing {
                reason,
                retry_after: seconds
                    .map(|seconds| Duration::from_secs(seconds.min(MAX_RETRY_AFTER))),
            },
        })
    }
}
