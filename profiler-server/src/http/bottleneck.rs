//! `GET /api/v1/bottleneck`

use axum::Json;
use profiler_model::{CoverageFields, TypeSelection};
use serde::Serialize;
use utoipa::ToSchema;

use super::{ApiError, App, openapi::QueryParams, params::Params};
use crate::query::{
    Helpers, Query,
    bottleneck::{Bottlenecks, Verdict},
};

pub const ROUTE: &str = "/api/v1/bottleneck";

#[derive(Serialize, ToSchema)]
#[schema(as = Bottlenecks)]
pub struct Answer {
    #[serde(flatten)]
    coverage: CoverageFields,
    jobs: Vec<Verdict>,
}

/// What holds each job back, if anything does. The selector picks the jobs, and each is judged whole.
#[utoipa::path(
    get, path = ROUTE, operation_id = "bottleneck", tag = "Queries",
    params(QueryParams),
    responses((status = 200, description = "A verdict for each job, busiest first", body = Answer)),
)]
pub async fn get(app: App, mut params: Params) -> Result<Json<Answer>, ApiError> {
    let query = params.query(&app.limits, TypeSelection::Full, Helpers::All)?;
    params.finish()?;
    if query.types != TypeSelection::Full {
        return Err(ApiError::parameter(
            "type",
            "a verdict needs all of a job's time; leave it out, or use full",
        ));
    }
    let Bottlenecks { covered, jobs } =
        app.engine.bottlenecks(&Query { helpers: Helpers::All, ..query }).await?;
    Ok(Json(Answer { coverage: covered.into(), jobs }))
}
