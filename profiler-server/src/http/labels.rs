//! `GET /api/v1/labels` and `GET /api/v1/labels/{name}/values`

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
};
use profiler_model::TypeSelection;
use serde_json::{Value, json};

use super::{ApiError, App, params::Params};
use crate::query::{Helpers, SeriesTotals};

pub async fn names(State(app): State<Arc<App>>, params: Params) -> Result<Json<Value>, ApiError> {
    Ok(Json(json!({ "values": series(&app, params).await?.label_names() })))
}

pub async fn values(
    State(app): State<Arc<App>>,
    name: Result<Path<String>, PathRejection>,
    params: Params,
) -> Result<Json<Value>, ApiError> {
    let Path(name) =
        name.map_err(|_| ApiError::parameter("name", "it takes a label's name, in UTF-8"))?;
    Ok(Json(json!({ "values": series(&app, params).await?.label_values(&name) })))
}

/// These routes are for finding out what exists, so without `type` they leave nothing out.
async fn series(app: &App, mut params: Params) -> Result<SeriesTotals, ApiError> {
    let query = params.query(&app.limits, TypeSelection::Full, Helpers::All)?;
    params.finish()?;
    Ok(app.engine.series_totals(&query).await?)
}
