//! `/api/v1/captures`

pub mod results;
mod spec;

use axum::{
    Json,
    body::Body,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use self::spec::CaptureRequest;
use super::{
    ApiError, App, body,
    params::{Params, parse_count},
    path::PathParam,
};
use crate::fleet::{Capture, StartError};

pub const ROUTE: &str = profiler_model::fleet::CAPTURES_ROUTE;
pub const ONE: &str = "/api/v1/captures/{id}";
pub const STOP: &str = "/api/v1/captures/{id}/stop";
const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1000;

#[derive(Serialize, ToSchema)]
pub struct Captures {
    /// The newest first.
    captures: Vec<Capture>,
}

#[derive(Serialize, ToSchema)]
pub struct NotStarted {
    error: String,
    /// The capture that is in the way, or the failed one if agents were asked.
    id: Option<i64>,
}

/// Starts a capture.
#[utoipa::path(
    post, path = ROUTE, operation_id = "start_capture", tag = "Captures",
    request_body = CaptureRequest,
    responses(
        (status = 201, description = "It has started", body = Capture),
        (status = 409, description = "A capture of the same selector is running", body = NotStarted),
        (status = 422, description = "No live agent can serve it", body = NotStarted),
    ),
)]
pub async fn start(
    app: App,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    params.finish()?;
    body::refuse_other_origins(&headers)?;
    let mut spec = body::json::<CaptureRequest>(body, spec::EXAMPLE).await?.check(&app.limits)?;
    spec.selector = app.confine(spec.selector)?;
    let error = match app.fleet.start(spec, &app.scope).await {
        Ok(capture) => {
            tracing::info!("started capture {} of {}", capture.id, capture.query);
            let location = [(header::LOCATION, format!("{ROUTE}/{}", capture.id))];
            return Ok((StatusCode::CREATED, location, Json(capture)).into_response());
        }
        Err(error) => error,
    };
    let (status, id) = match error {
        StartError::Storage(error) => return Err(error.into()),
        StartError::Busy => return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, error)),
        StartError::Duplicate(id) => (StatusCode::CONFLICT, Some(id)),
        StartError::Unserved { id, .. } => (StatusCode::UNPROCESSABLE_ENTITY, id),
    };
    Ok(ApiError::new(status, error).respond(|error| json!(NotStarted { error, id })))
}

/// The latest captures.
#[utoipa::path(
    get, path = ROUTE, operation_id = "captures", tag = "Captures",
    params(("limit" = Option<u64>, Query, description = "How many, up to 1,000. Default: 50")),
    responses((status = 200, description = "The captures", body = Captures)),
)]
pub async fn list(app: App, mut params: Params) -> Result<Json<Captures>, ApiError> {
    let limit = params.parsed("limit", parse_count)?.map_or(DEFAULT_LIMIT, usize::from);
    params.finish()?;
    let limit = Some(limit)
        .filter(|_| limit <= MAX_LIMIT)
        .ok_or_else(|| ApiError::parameter("limit", format_args!("it takes up to {MAX_LIMIT}")))?;
    Ok(Json(Captures { captures: app.fleet.captures(limit, &app.scope).await? }))
}

/// A capture's status, and each agent's progress.
#[utoipa::path(
    get, path = ONE, operation_id = "capture", tag = "Captures",
    params(("id" = i64, Path)),
    responses((status = 200, description = "The capture", body = Capture)),
)]
pub async fn get(app: App, path: PathParam, params: Params) -> Result<Json<Capture>, ApiError> {
    params.finish()?;
    let id = id(&path)?;
    Ok(Json(app.fleet.capture(id, &app.scope).await?.ok_or_else(|| unknown(id))?))
}

/// Ends a capture early, and keeps what it has.
#[utoipa::path(
    post, path = STOP, operation_id = "stop_capture", tag = "Captures",
    params(("id" = i64, Path)),
    responses((status = 200, description = "The capture. It runs until its agents have sent the rest", body = Capture)),
)]
pub async fn stop(
    app: App,
    path: PathParam,
    params: Params,
    headers: HeaderMap,
) -> Result<Json<Capture>, ApiError> {
    params.finish()?;
    body::refuse_other_origins(&headers)?;
    let id = id(&path)?;
    Ok(Json(app.fleet.stop(id, &app.scope).await?.ok_or_else(|| unknown(id))?))
}

fn id(path: &PathParam) -> Result<i64, ApiError> {
    path.parsed().ok_or_else(|| ApiError::parameter("id", "it takes a capture's number"))
}

fn unknown(id: i64) -> ApiError {
    let message =
        format!("there is no capture {id}; {ROUTE} lists those within --capture-retention");
    ApiError::new(StatusCode::NOT_FOUND, message)
}
