//! `GET /api/v1/top`

use std::{cmp::Reverse, num::NonZeroUsize};

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use profiler_model::{
    Build, Coverage, CoverageFields, FlameGraph, Format, Frame, TypeSelection, format::PlaceFields,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    ApiError, App,
    openapi::{Filters, Lines, QueryParams},
    params::{Params, parse_count},
};
use crate::{
    memory::{self, costs},
    query::{Helpers, QueryError, Shape},
};

pub const ROUTE: &str = "/api/v1/top";
const DEFAULT_LIMIT: usize = 100;

#[derive(Serialize, ToSchema)]
struct Top<'a> {
    unit: &'a str,
    /// Of all functions, listed or not.
    total: u64,
    #[serde(flatten)]
    coverage: CoverageFields,
    /// Present if some function has several. Their lines are not added up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    several_builds: Vec<Build<'a>>,
    functions: Vec<Function<'a>>,
    /// How many functions are beyond `limit`.
    omitted: usize,
}

#[derive(Serialize, ToSchema)]
struct Function<'a> {
    name: String,
    kind: &'static str,
    #[serde(flatten)]
    place: PlaceFields<'a>,
    /// In stacks that end in the function.
    #[serde(rename = "self")]
    self_time: u64,
    /// In stacks that hold it, however often.
    total: u64,
}

/// Functions by their own time and their total time.
#[utoipa::path(
    get, path = ROUTE, operation_id = "top", tag = "Queries",
    params(
        QueryParams,
        ("sort" = Option<String>, Query, description = "`self` (the default) or `total`"),
        ("limit" = Option<usize>, Query, minimum = 1, description = "The most functions to list. Default: 100"),
        Lines,
        Filters,
    ),
    responses((status = 200, description = "The functions, largest first", body = Top)),
)]
pub async fn get(app: App, mut params: Params) -> Result<Response, ApiError> {
    let query = params.query(&app.limits, TypeSelection::OnCpu, Helpers::All)?;
    let by_total = params.choice("sort", [("self", false), ("total", true)])?.unwrap_or(false);
    let limit = params.parsed("limit", parse_count)?.map_or(DEFAULT_LIMIT, NonZeroUsize::get);
    let shape = Shape { reshaping: params.filters()?, ..params.lines(Format::Json)? };
    params.finish()?;

    let max_bytes = app.limits.max_graph_size;
    let view = move |graph: FlameGraph, covered: Coverage| {
        let mut functions = graph.functions();
        functions.sort_unstable_by_key(|&(frame, amount)| {
            let (own, total) = (amount.self_time, amount.total);
            (Reverse(if by_total { (total, own) } else { (own, total) }), frame)
        });
        let omitted = functions.len().saturating_sub(limit);
        functions.truncate(limit);
        check_size(functions.iter().map(|it| it.0), max_bytes, "set a lower limit")?;
        let functions = functions.into_iter().map(|(frame, amount)| Function {
            name: frame.to_string(),
            kind: frame.kind.as_str(),
            place: frame.into(),
            self_time: amount.self_time,
            total: amount.total,
        });
        let top = Top {
            unit: graph.unit(),
            total: graph.total(),
            coverage: covered.into(),
            several_builds: graph.several_builds().list(),
            functions: functions.collect(),
            omitted,
        };
        Ok(Json(top).into_response())
    };
    Ok(app.engine.flame_graph(&query, shape, view).await?)
}

/// Refuses a list of frames that is too large to write out.
pub fn check_size<'a>(
    frames: impl Iterator<Item = &'a Frame> + Clone,
    max_bytes: usize,
    remedy: &str,
) -> Result<(), QueryError> {
    let bytes = frames.clone().map(|frame| costs::listed(frame) + 80).sum();
    if bytes > max_bytes {
        return Err(QueryError::TooLarge(format!(
            "the list would take more than {max_bytes} bytes (--max-graph-size); {remedy}"
        )));
    }
    Ok(memory::reserve(costs::listing(bytes, frames))?)
}
