//! The body that starts a capture.

use std::time::Duration;

use axum::http::StatusCode;
use profiler_model::{
    fleet::{MAX_CAPTURE_DEPTH, MAX_CAPTURE_DURATION, MAX_CAPTURE_FREQUENCY},
    parse_duration,
};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    fleet::CaptureSpec,
    http::{ApiError, params::parse_selector},
    limits::Limits,
};

pub const EXAMPLE: &str =
    r#"JSON such as {"query":"{job=\"Orders\"}","duration":"30s","frequency":997}"#;
const DEFAULT_DURATION: Duration = Duration::from_secs(30);
const MIN_DURATION: Duration = Duration::from_secs(1);
/// A prime, so that it keeps step with no periodic work.
const DEFAULT_FREQUENCY: u16 = 997;

// The fields take any JSON, so that a mistake can be named with its field.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CaptureRequest {
    /// A selector. `{}` captures everything.
    #[schema(value_type = String, required = true)]
    query: Option<Value>,
    /// From `1s` to `10m`. Default: `30s`.
    #[schema(value_type = Option<String>)]
    duration: Option<Value>,
    /// Samples a second, up to 999. Default: 997.
    #[schema(value_type = Option<u32>)]
    frequency: Option<Value>,
    /// The innermost frames to keep of a stack, up to 1,024. Default: all that the agent takes.
    #[schema(value_type = Option<u32>)]
    depth: Option<Value>,
}

impl CaptureRequest {
    pub fn check(self, limits: &Limits) -> Result<CaptureSpec, ApiError> {
        let query =
            self.query.as_ref().and_then(Value::as_str).filter(|text| !text.trim().is_empty());
        let query = query.ok_or_else(|| {
            mistake(
                "query",
                r#"it takes a selector, such as "{job=\"Orders\"}", or "{}" for everything"#,
            )
        })?;
        Ok(CaptureSpec {
            selector: parse_selector(query, limits)
                .map_err(|problem| mistake("query", &problem))?,
            duration: self
                .duration
                .as_ref()
                .map_or(Ok(DEFAULT_DURATION), duration)
                .map_err(|it| mistake("duration", &it))?,
            frequency: number("frequency", self.frequency, MAX_CAPTURE_FREQUENCY)?
                .unwrap_or(DEFAULT_FREQUENCY),
            depth: number("depth", self.depth, MAX_CAPTURE_DEPTH)?,
        })
    }
}

fn duration(value: &Value) -> Result<Duration, String> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let duration = parse_duration(&text).map_err(|error| error.to_string())?;
    if !(MIN_DURATION..=MAX_CAPTURE_DURATION).contains(&duration) {
        return Err("it takes 1s to 10m; the continuous profile covers longer spans".to_owned());
    }
    // Orders carry milliseconds.
    Ok(duration.saturating_sub(Duration::from_nanos((duration.subsec_nanos() % 1_000_000).into())))
}

fn number(name: &str, value: Option<Value>, most: u32) -> Result<Option<u16>, ApiError> {
    let check = |value: Value| {
        let number = value.as_u64().filter(|number| (1..=most.into()).contains(number));
        number
            .and_then(|it| it.try_into().ok())
            .ok_or_else(|| mistake(name, &format!("it takes a whole number from 1 to {most}")))
    };
    value.map(check).transpose()
}

fn mistake(field: &str, problem: &str) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, format_args!("field {field}: {problem}"))
}
