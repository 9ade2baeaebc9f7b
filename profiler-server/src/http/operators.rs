//! `GET /api/v1/operators`

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use profiler_model::{CoverageFields, TypeSelection};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    ApiError, App,
    openapi::QueryParams,
    params::{Params, require_thread_time},
};
use crate::query::{
    Helpers,
    operators::{Job, Jvm, Operators},
};

#[derive(Serialize, ToSchema)]
#[schema(as = Operators)]
struct Answer {
    unit: &'static str,
    total: u128,
    #[serde(flatten)]
    coverage: CoverageFields,
    jobs: Vec<Job>,
    shared: Vec<Jvm>,
}

/// Jobs, vertices, operators and subtasks, with their time by state and by wait.
#[utoipa::path(
    get, path = "/api/v1/operators", operation_id = "operators", tag = "Queries",
    params(QueryParams),
    responses((status = 200, description = "The jobs, busiest first", body = Answer)),
)]
pub async fn get(app: App, mut params: Params) -> Result<Response, ApiError> {
    let query = params.query(&app.limits, TypeSelection::Full, Helpers::Active)?;
    require_thread_time(&query)?;
    params.finish()?;
    let view = |Operators { covered, jobs, shared }| {
        let total = jobs.iter().map(|job| u128::from(job.time.total)).sum();
        let coverage = CoverageFields::from(covered);
        Json(Answer { unit: "nanoseconds", total, coverage, jobs, shared }).into_response()
    };
    Ok(app.engine.operators(&query, view).await?)
}
