//! `GET /api/v1/flamegraph`

use std::{num::NonZeroUsize, sync::LazyLock};

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use profiler_model::{
    Coverage, FlameGraph, Format, TypeSelection,
    format::{JsonGraph, SVG_SCRIPT},
};
use sha2::{Digest, Sha256};

use super::{
    ApiError, App,
    openapi::{File, GroupBy, Lines, MaxNodes, QueryParams, Reshaping},
    params::Params,
};
use crate::{
    memory::{self, costs},
    query::{Helpers, Query, QueryError, Shape},
};

pub const ROUTE: &str = "/api/v1/flamegraph";
/// Not every format has room for `pushed_left_out`.
const PUSHED_LEFT_OUT: &str = "pushed-left-out";

/// Lets an SVG run its own script, and nothing else.
static SVG_POLICY: LazyLock<String> = LazyLock::new(|| {
    let hash = BASE64_STANDARD.encode(Sha256::digest(SVG_SCRIPT));
    format!("default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{hash}'")
});

/// The merged stacks.
#[utoipa::path(
    get, path = ROUTE, operation_id = "flame_graph", tag = "Queries",
    params(
        QueryParams,
        GroupBy,
        ("format" = Option<String>, Query, description = "`json` (the default), `folded`, `svg`, `pprof`, `otlp` or `speedscope`"),
        MaxNodes,
        Lines,
        Reshaping,
    ),
    responses((
        status = 200,
        description = "The graph. `speedscope` is JSON too, in that viewer's own schema",
        content(
            (JsonGraph = "application/json"),
            (String = "text/plain"),
            (String = "image/svg+xml"),
            (File = "application/octet-stream"),
            (File = "application/x-protobuf"),
        ),
    )),
)]
pub async fn get(app: App, mut params: Params) -> Result<Response, ApiError> {
    let query = params.query(&app.limits, TypeSelection::OnCpu, Helpers::All)?;
    let (format, group_by) = params.format_and_groups(&app.limits)?;
    let max_nodes = params.max_nodes()?.filter(|_| format != Format::Folded);
    let shape =
        Shape { group_by, max_nodes, reshaping: params.reshaping()?, ..params.lines(format)? };
    params.finish()?;

    let (title, max_bytes) = (title(&query), app.limits.max_graph_size);
    let view = move |mut graph: FlameGraph, covered: Coverage| {
        fit(&mut graph, format, max_nodes, max_bytes)?;
        Ok((graph.render(format, &title, covered), covered.pushed_left_out))
    };
    let (graph, left_out) = app.engine.flame_graph(&query, shape, view).await?;
    let mut response = respond(format, &query.types, graph);
    if left_out > 0 {
        response.headers_mut().insert(PUSHED_LEFT_OUT, left_out.into());
    }
    Ok(response)
}

/// Gives a rendered graph its headers.
pub fn respond(format: Format, types: &TypeSelection, graph: Vec<u8>) -> Response {
    let body = ([(header::CONTENT_TYPE, format.content_type())], graph);
    match format {
        Format::Svg => {
            ([(header::CONTENT_SECURITY_POLICY, SVG_POLICY.as_str())], body).into_response()
        }
        Format::Pprof | Format::Otlp | Format::Speedscope => {
            let name = types.as_str().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let file = format!("attachment; filename=\"{name}{}\"", format.extension());
            ([(header::CONTENT_DISPOSITION, file)], body).into_response()
        }
        Format::Json | Format::Folded => body.into_response(),
    }
}

/// Prunes the graph as asked, and refuses one that is still too large to write out.
pub fn fit(
    graph: &mut FlameGraph,
    format: Format,
    max_nodes: Option<NonZeroUsize>,
    max_bytes: usize,
) -> Result<(), QueryError> {
    if let Some(max_nodes) = max_nodes.filter(|_| format != Format::Folded) {
        graph.prune(max_nodes.get());
    }
    if graph.estimated_size(format) <= max_bytes {
        return Ok(memory::reserve(costs::writing(graph, format))?);
    }
    let pruning = if format == Format::Folded { " with another format" } else { "" };
    Err(QueryError::TooLarge(format!(
        "as {format}, the graph would take more than {max_bytes} bytes (--max-graph-size); narrow the query, \
         or set max_nodes{pruning}"
    )))
}

fn title(query: &Query) -> String {
    let what = query.types.title();
    if query.selector.matchers().is_empty() {
        what.to_owned()
    } else {
        format!("{what} of {}", query.selector)
    }
}
