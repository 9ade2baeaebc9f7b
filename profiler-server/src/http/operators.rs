//! `GET /api/v1/operators`

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use profiler_model::TypeSelection;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    ApiError, App,
    openapi::QueryParams,
    params::{Params, refuse_imported_type},
};
use crate::query::{
    Helpers,
    operators::{Job, Jvm, Operators},
};

/// `from` and `until` are in milliseconds.
#[derive(Serialize, ToSchema)]
#[schema(as = Operators)]
struct Answer {
    unit: &'static str,
    total: u128,
    from: i64,
    until: i64,
    jobs: Vec<Job>,
    shared: Vec<Jvm>,
}

/// Jobs, vertices, operators and subtasks, with their time by state and by wait.
#[utoipa::path(
    get, path = "/api/v1/operators", operation_id = "operators", tag = "Queries",
    params(QueryParams),
    responses((status = 200, description = "The jobs, busiest first", body = Answer)),
)]
pub async fn get(State(app): State<Arc<App>>, mut params: Params) -> Result<Response, ApiError> {
    let query = params.query(&app.limits, TypeSelection::Full, Helpers::Active)?;
    refuse_imported_type(&query)?;
    params.finish()?;
    let view = |Operators { covered, jobs, shared }| {
        let total = jobs.iter().map(|job| u128::from(job.time.total)).sum();
        let (from, until) = (covered.start_millis(), covered.end_millis());
        Json(Answer { unit: "nanoseconds", total, from, until, jobs, shared }).into_response()
    };
    Ok(app.engine.operators(&query, view).await?)
}
