//! `GET /api/v1/lines`

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use profiler_model::{
    Coverage, CoverageFields, Detail, FlameGraph, SeveralBuilds, TypeSelection, format::PlaceFields,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    ApiError, App,
    openapi::{Build, Filters, QueryParams},
    params::Params,
    top,
};
use crate::query::{Helpers, Shape};

pub const ROUTE: &str = "/api/v1/lines";

#[derive(Serialize, ToSchema)]
#[schema(as = Lines)]
struct Answer<'a> {
    unit: &'a str,
    /// In stacks that end in the function.
    #[serde(rename = "self")]
    self_time: u64,
    /// In stacks that hold it.
    total: u64,
    #[serde(flatten)]
    coverage: CoverageFields,
    /// Present if the function has several. Their lines are not added up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    several_builds: Vec<profiler_model::Build<'a>>,
    /// By build, file and line. Time whose line is not known comes first, in an entry without one.
    lines: Vec<Line<'a>>,
}

#[derive(Serialize, ToSchema)]
struct Line<'a> {
    #[serde(flatten)]
    place: PlaceFields<'a>,
    /// In stacks that end at the line.
    #[serde(rename = "self")]
    self_time: u64,
    /// In stacks that hold it, however often.
    total: u64,
}

/// The time at each line of a function.
#[utoipa::path(
    get, path = ROUTE, operation_id = "lines", tag = "Queries",
    params(("function" = String, Query, description = "Its name, as `top` gives it"), QueryParams, Build, Filters),
    responses((status = 200, description = "The lines that have time", body = Answer)),
)]
pub async fn get(app: App, mut params: Params) -> Result<Response, ApiError> {
    let query = params.query(&app.limits, TypeSelection::OnCpu, Helpers::All)?;
    let (function, build) = (params.string("function")?, params.string("build")?);
    let reshaping = params.filters()?;
    params.finish()?;
    let name = function.clone().ok_or_else(|| {
        ApiError::parameter("function", "it is missing; give a name that /api/v1/top lists")
    })?;

    let max_bytes = app.limits.max_graph_size;
    let view = move |graph: FlameGraph, covered: Coverage| {
        let mut lines = graph.functions();
        lines.retain(|(frame, _)| frame.is_named(&name));
        lines.sort_unstable_by_key(|(frame, _)| {
            frame.place().map(|it| (it.build, it.file, it.line))
        });
        let frames = lines.iter().map(|it| it.0);
        top::check_size(frames.clone(), max_bytes, "narrow the query, or pick a build")?;
        let answer = Answer {
            unit: graph.unit(),
            self_time: lines.iter().map(|(_, amount)| amount.self_time).sum(),
            total: graph.total(),
            coverage: covered.into(),
            several_builds: SeveralBuilds::among(frames).list(),
            lines: (lines.iter())
                .map(|&(frame, it)| Line {
                    place: frame.into(),
                    self_time: it.self_time,
                    total: it.total,
                })
                .collect(),
        };
        Ok(Json(answer).into_response())
    };
    let shape = Shape { detail: Detail::Lines, build, function, reshaping, ..Shape::default() };
    Ok(app.engine.flame_graph(&query, shape, view).await?)
}
