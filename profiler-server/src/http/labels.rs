//! What exists: `GET /api/v1/labels`, `/api/v1/labels/{name}/values` and `/api/v1/types`

use std::collections::BTreeSet;

use axum::{
    Json,
    extract::{Path, rejection::PathRejection},
};
use profiler_model::TypeSelection;
use serde::Serialize;
use utoipa::ToSchema;

use super::{ApiError, App, openapi::QueryParams, params::Params};
use crate::{
    query::{Helpers, SeriesTotals},
    storage::Wanted,
};

#[derive(Serialize, ToSchema)]
pub struct Values {
    /// Sorted.
    values: Vec<String>,
}

impl From<BTreeSet<&str>> for Values {
    fn from(values: BTreeSet<&str>) -> Self {
        Self { values: values.into_iter().map(str::to_owned).collect() }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Types {
    types: Vec<StoredType>,
}

#[derive(Serialize, ToSchema)]
struct StoredType {
    /// What a query takes as `type`.
    id: String,
    unit: String,
}

/// The names of the labels of the series that match and have samples.
#[utoipa::path(
    get, path = "/api/v1/labels", operation_id = "label_names", tag = "Queries",
    params(QueryParams),
    responses((status = 200, description = "The names", body = Values)),
)]
pub async fn names(app: App, params: Params) -> Result<Json<Values>, ApiError> {
    Ok(Json(series(&app, params, Wanted::Names).await?.label_names().into()))
}

/// The values of one label in the series that match and have samples.
#[utoipa::path(
    get, path = "/api/v1/labels/{name}/values", operation_id = "label_values", tag = "Queries",
    params(("name" = String, Path, description = "The label's name"), QueryParams),
    responses((status = 200, description = "The values", body = Values)),
)]
pub async fn values(
    app: App,
    name: Result<Path<String>, PathRejection>,
    params: Params,
) -> Result<Json<Values>, ApiError> {
    let Path(name) =
        name.map_err(|_| ApiError::parameter("name", "it takes a label's name, in UTF-8"))?;
    let wanted = Wanted::Only(std::slice::from_ref(&name));
    Ok(Json(series(&app, params, wanted).await?.label_values(&name).into()))
}

/// The profile types of the series that match and have samples.
#[utoipa::path(
    get, path = "/api/v1/types", operation_id = "types", tag = "Queries",
    params(QueryParams),
    responses((status = 200, description = "The types, agents' first", body = Types)),
)]
pub async fn types(app: App, params: Params) -> Result<Json<Types>, ApiError> {
    let found = series(&app, params, Wanted::Only(&[])).await?;
    let types: BTreeSet<_> = found.series.iter().map(|it| &it.series.profile_type).collect();
    let mut types = Vec::from_iter(types);
    types.sort_by_key(|it| TypeSelection::from((*it).clone()).as_str().contains(':'));
    let types = types
        .into_iter()
        .map(|it| TypeSelection::from(it.clone()))
        .map(|it| StoredType { id: it.as_str().to_owned(), unit: it.unit().to_owned() });
    Ok(Json(Types { types: types.collect() }))
}

/// These routes are for finding out what exists, so without `type` they leave nothing out.
async fn series(
    app: &App,
    mut params: Params,
    wanted: Wanted<'_>,
) -> Result<SeriesTotals, ApiError> {
    let query = params.query(&app.limits, TypeSelection::Any, Helpers::All)?;
    params.finish()?;
    Ok(app.engine.catalog(&query, wanted).await?)
}
