//! `GET /api/v1/diff`

use std::num::NonZeroUsize;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use profiler_model::{
    Build, Coverage, CoverageFields, Diff, FlameGraph, Format, SeveralBuilds, TimeRange,
    TypeSelection, format::PlaceFields,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    ApiError, App,
    openapi::{GroupBy, Lines, MaxNodes, QueryParams, Reshaping},
    params::Params,
    time,
};
use crate::{
    memory::{self, costs},
    query::{Helpers, Query, QueryError, Shape},
};

pub const ROUTE: &str = "/api/v1/diff";

/// Times are Unix milliseconds, and span the windows that were counted.
#[derive(Serialize, ToSchema)]
#[schema(as = Diff)]
struct Answer<'a> {
    unit: &'a str,
    total: u64,
    #[serde(flatten)]
    coverage: CoverageFields,
    /// As measured, before any scaling.
    base_total: u64,
    base_from: i64,
    base_until: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    base_duration: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base_pushed_left_out: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base_no_duration: Option<bool>,
    /// What the nodes' base values were multiplied by.
    base_scale: f64,
    /// Present if some function has several on the two sides together, so that a line's number may not mean the same.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    several_builds: Vec<Build<'a>>,
    /// Depth first. Node 0 is the root.
    nodes: Vec<DiffNode<'a>>,
}

#[derive(Serialize, ToSchema)]
struct DiffNode<'a> {
    name: &'a str,
    kind: &'a str,
    #[serde(flatten)]
    place: PlaceFields<'a>,
    /// The caller's index. The root has none.
    parent: Option<usize>,
    total: u64,
    #[serde(rename = "self")]
    self_time: u64,
    base_total: u64,
    base_self: u64,
}

/// A flame graph laid over another, the base.
#[utoipa::path(
    get, path = ROUTE, operation_id = "diff", tag = "Queries",
    params(
        QueryParams,
        ("base_query" = Option<String>, Query, description = "The base's selector. Default: `query`"),
        ("base_from" = Option<String>, Query, description = "The start of the base's range. With one end given, it is as long as the other range; with neither, it is that range"),
        ("base_until" = Option<String>, Query, description = "The end of the base's range"),
        ("normalize" = Option<bool>, Query, description = "Scales the base to the same total, so that only shares differ"),
        GroupBy,
        MaxNodes,
        Lines,
        Reshaping,
        ("base_build" = Option<String>, Query, description = "Like `build`, for the base. Default: `build`"),
    ),
    responses((status = 200, description = "Every stack of either side", body = Answer)),
)]
pub async fn get(app: App, mut params: Params) -> Result<Response, ApiError> {
    let query = params.query(&app.limits, TypeSelection::OnCpu, Helpers::All)?;
    let selector = params.base_selector(&app.limits)?;
    let range = base_range(&mut params, query.range)?;
    let normalize = params.flag("normalize")?.unwrap_or(false);
    let (group_by, reshaping) = (params.group_by(&app.limits)?, params.reshaping()?);
    let shape = Shape { group_by, reshaping, ..params.lines(Format::Json)? };
    let (base_build, max_nodes) =
        (params.string("base_build")?, params.max_nodes()?.map(NonZeroUsize::get));
    params.finish()?;
    if selector.is_none() && range.is_none() && base_build.is_none() {
        let message = "there is nothing to compare with; give base_query, base_from, base_until or base_build";
        return Err(ApiError::new(StatusCode::BAD_REQUEST, message));
    }
    let base_shape = Shape { build: base_build.or_else(|| shape.build.clone()), ..shape.clone() };
    let base = Query {
        selector: selector.unwrap_or_else(|| query.selector.clone()),
        range: range.unwrap_or(query.range),
        ..query.clone()
    };

    let max_bytes = app.limits.max_graph_size;
    let view = move |[(base, base_covered), (graph, covered)]: [(FlameGraph, Coverage); 2]| {
        memory::reserve(costs::rebuilding(&base) + costs::rebuilding(&graph))?;
        let mut diff = Diff::new(&base, &graph, max_nodes);
        let base_scale = if normalize { diff.normalize() } else { 1.0 };
        check_size(&diff, max_bytes)?;
        let names: Vec<String> = diff.frames().iter().map(ToString::to_string).collect();
        let nodes = diff.nodes().iter().map(|node| DiffNode {
            name: &names[node.frame],
            kind: diff.frame(node).kind.as_str(),
            place: diff.frame(node).into(),
            parent: node.parent,
            total: node.current.total,
            self_time: node.current.self_time,
            base_total: node.base.total,
            base_self: node.base.self_time,
        });
        let base_covered = CoverageFields::from(base_covered);
        let answer = Answer {
            unit: graph.unit(),
            total: graph.total(),
            coverage: covered.into(),
            base_total: base.total(),
            base_from: base_covered.from,
            base_until: base_covered.until,
            base_duration: base_covered.duration,
            base_pushed_left_out: base_covered.pushed_left_out,
            base_no_duration: base_covered.no_duration,
            base_scale,
            several_builds: SeveralBuilds::among(base.frames().iter().chain(graph.frames())).list(),
            nodes: nodes.collect(),
        };
        Ok(Json(answer).into_response())
    };
    Ok(app.engine.diff((&base, &base_shape), (&query, &shape), view).await?)
}

/// Totals compare only over equal times, so a range with one end is as long as the other side's.
fn base_range(params: &mut Params, other: TimeRange) -> Result<Option<TimeRange>, ApiError> {
    let (now, length) = (params.now(), other.duration_nanos());
    let from = params.parsed("base_from", |text| time::parse(text, now))?;
    let until = params.parsed("base_until", |text| time::parse(text, now))?;
    let (from, until) = match (from, until) {
        (None, None) => return Ok(None),
        (Some(from), None) => (from, from.saturating_add(length)),
        (None, Some(until)) => ((until - length).max(0), until),
        (Some(from), Some(until)) => (from, until),
    };
    if from >= until {
        return Err(ApiError::parameter("base_from", "it must be before base_until"));
    }
    Ok(Some(TimeRange::new(from, until)))
}

/// Refuses a diff that is too large to write out.
pub fn check_size(diff: &Diff, max_bytes: usize) -> Result<(), QueryError> {
    let frames = diff.nodes().iter().map(|node| diff.frame(node));
    let bytes: usize = frames.clone().map(|frame| costs::listed(frame) + 130).sum();
    if bytes <= max_bytes {
        return Ok(memory::reserve(costs::listing(bytes, frames))?);
    }
    Err(QueryError::TooLarge(format!(
        "the diff would take more than {max_bytes} bytes (--max-graph-size); narrow the query, or set max_nodes"
    )))
}
