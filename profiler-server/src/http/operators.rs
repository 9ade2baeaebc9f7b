//! `GET /api/v1/operators`

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use profiler_model::TypeSelection;
use serde::Serialize;

use super::{ApiError, App, params::Params};
use crate::query::{
    Helpers,
    operators::{Job, Jvm, Operators},
};

/// `from` and `until` are in milliseconds.
#[derive(Serialize)]
struct Answer {
    unit: &'static str,
    total: u128,
    from: i64,
    until: i64,
    jobs: Vec<Job>,
    shared: Vec<Jvm>,
}

pub async fn get(State(app): State<Arc<App>>, mut params: Params) -> Result<Response, ApiError> {
    let query = params.query(&app.limits, TypeSelection::Full, Helpers::Active)?;
    params.finish()?;
    let view = |Operators { covered, jobs, shared }| {
        let total = jobs.iter().map(|job| u128::from(job.time.total)).sum();
        let (from, until) = (covered.start_millis(), covered.end_millis());
        Json(Answer { unit: "nanoseconds", total, from, until, jobs, shared }).into_response()
    };
    Ok(app.engine.operators(&query, view).await?)
}
