//! Flink's own flame graph route, with its answers and its errors, served from history.

mod tree;

use axum::{
    extract::{Path, rejection::PathRejection},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use profiler_model::{
    Coverage, FlameGraph, Format, Labels, Selector, TypeSelection,
    labels::{JOB_ID, SUBTASK, VERTEX_ID},
};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use self::tree::{FlinkGraph, Tree};
use super::{
    ApiError, App, flame_graph,
    openapi::{Lines, MaxNodes, TypeAndRange},
    params::{Params, require_thread_time},
};
use crate::query::{Helpers, Period, Shape};

pub const ROUTE: &str = "/jobs/{job_id}/vertices/{vertex_id}/flamegraph";
const ID_FORM: &str = "it takes 32 hexadecimal digits, as in Flink's REST API";

type Ids = Result<Path<(String, String)>, PathRejection>;

#[derive(Serialize, ToSchema)]
struct FlinkError {
    errors: Vec<String>,
}

/// A vertex's graph, in Flink's own JSON. Without a range, it covers the last 15 minutes that have samples.
#[utoipa::path(
    get, path = ROUTE, operation_id = "flink_flame_graph", tag = "Queries",
    params(
        ("job_id" = String, Path, description = "32 hexadecimal digits"),
        ("vertex_id" = String, Path, description = "32 hexadecimal digits"),
        ("subtaskindex" = Option<i32>, Query, description = "One subtask, counted from 0. Default: all"),
        TypeAndRange,
        MaxNodes,
        Lines,
    ),
    responses(
        (status = 200, description = "The graph", body = FlinkGraph),
        (status = "default", description = "A failure, with its cause and its remedy", body = FlinkError),
    ),
)]
pub async fn get(app: App, ids: Ids, params: Params) -> Response {
    match graph(&app, ids, params).await {
        Ok(body) => ([(header::CONTENT_TYPE, Format::Json.content_type())], body).into_response(),
        Err(error) => refuse(error),
    }
}

pub fn refuse(error: ApiError) -> Response {
    error.respond(|message| json!(FlinkError { errors: vec![message] }))
}

async fn graph(app: &App, ids: Ids, mut params: Params) -> Result<String, ApiError> {
    let Path((job, vertex)) =
        ids.map_err(|_| ApiError::parameter("job_id or vertex_id", ID_FORM))?;
    let (job, vertex) = (parse_id(JOB_ID, &job)?, parse_id(VERTEX_ID, &vertex)?);
    // As in Flink, a negative index is a subtask that does not exist.
    let subtask = params.parsed("subtaskindex", |text| {
        text.parse::<i32>()
            .map_err(|_| format!("{text:?} is not a whole number; subtasks count from 0"))
    })?;
    let mut labels = Labels::from_iter([(JOB_ID, &job), (VERTEX_ID, &vertex)]);
    if let Some(index) = subtask {
        labels.set(SUBTASK, index.to_string());
    }
    let query = params.query_of(Selector::from(&labels), TypeSelection::Full, Helpers::Active)?;
    require_thread_time(&query)?;
    let no_range = params.raw("from").is_empty() && params.raw("until").is_empty();
    let period = if no_range { Period::Latest } else { Period::AsAsked };
    let (max_nodes, max_bytes) = (params.max_nodes()?, app.limits.max_graph_size);
    let detail = Format::Json.detail(params.flag("lines")?.or(Some(true)));
    let shape = Shape { max_nodes, detail, build: params.string("build")?, ..Shape::default() };
    params.finish()?;

    let view = move |mut graph: FlameGraph, covered: Coverage| {
        flame_graph::fit(&mut graph, Format::Json, max_nodes, max_bytes)?;
        Ok(Tree { graph: &graph, covered: covered.range }.to_string())
    };
    app.engine.flame_graph_if_known(&query, period, shape, view).await?.ok_or_else(|| {
        let subtask = subtask.map(|index| format!("subtask {index} of ")).unwrap_or_default();
        let message = format!(
            "{subtask}vertex {vertex} of job {job} was not found in the stored samples; /api/v1/operators lists \
             those that have some"
        );
        ApiError::new(StatusCode::NOT_FOUND, message)
    })
}

fn parse_id(name: &str, text: &str) -> Result<String, ApiError> {
    if text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        Ok(text.to_ascii_lowercase())
    } else {
        Err(ApiError::parameter(name, format_args!("{text:?} is not an id; {ID_FORM}")))
    }
}
