//! A capture's graphs and its archive. While it runs, they hold what has arrived.

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use profiler_model::{FlameGraph, TypeSelection, format::JsonGraph};

use super::{id, unknown};
use crate::{
    fleet::{self, Capture, Results},
    fleet_storage::CaptureRow,
    http::{
        ApiError, App, flame_graph,
        openapi::{File, GroupBy, MaxNodes, Reshaping},
        params::{Params, parse_selector},
        path::PathParam,
    },
    memory,
    query::QueryError,
};

pub const GRAPH: &str = "/api/v1/captures/{id}/flamegraph";
pub const ARCHIVE: &str = "/api/v1/captures/{id}/archive";

/// A capture's merged stacks.
#[utoipa::path(
    get, path = GRAPH, operation_id = "capture_flame_graph", tag = "Captures",
    params(
        ("id" = i64, Path),
        ("query" = Option<String>, Query, description = "A selector that narrows the capture's own"),
        ("type" = Option<String>, Query, description = "`on_cpu` (the default), `off_cpu`, `full`, `blocker`, `wait_count`, `alloc` or `faults`"),
        GroupBy,
        ("format" = Option<String>, Query, description = "`json` (the default), `folded`, `svg`, `pprof`, `otlp` or `speedscope`"),
        MaxNodes,
        Reshaping,
        ("lines" = Option<bool>, Query, description = "Splits functions by line. Default: `false`; `true` for pprof and OTLP"),
    ),
    responses((
        status = 200,
        description = "The graph",
        content((JsonGraph = "application/json"), (String = "text/plain"), (String = "image/svg+xml"), (File = "application/octet-stream"), (File = "application/x-protobuf")),
    )),
)]
pub async fn graph(app: App, path: PathParam, mut params: Params) -> Result<Response, ApiError> {
    let selector = params.parsed("query", |text| parse_selector(text, &app.limits))?;
    let types = params.parsed("type", str::parse)?.unwrap_or(TypeSelection::OnCpu);
    let (format, group_by) = params.format_and_groups(&app.limits)?;
    let (max_nodes, detail) = (params.max_nodes()?, format.detail(params.flag("lines")?));
    let reshaping = params.reshaping()?;
    params.finish()?;

    let (max_bytes, own_types) = (app.limits.max_graph_size, types.clone());
    let view = move |Results { capture, profile, covered }| {
        memory::reserve(if selector.is_some() { memory::used() } else { 0 })?;
        let narrowed = selector.map(|selector| profile.excerpt(&selector, None));
        let mut graph = FlameGraph::within(
            narrowed.as_ref().unwrap_or(&profile),
            &own_types,
            &group_by,
            detail,
            memory::keep_room,
        )?;
        if !reshaping.is_none() {
            graph = reshaping.apply(&graph, group_by.len(), None, memory::keep_room)?;
        }
        flame_graph::fit(&mut graph, format, max_nodes, max_bytes)?;
        Ok(graph.render(
            format,
            &format!("{} of capture {}, {}", own_types.title(), capture.id, capture.query),
            covered,
        ))
    };
    Ok(flame_graph::respond(format, &types, read(&app, id(&path)?, view).await?))
}

/// A tar.gz with a capture's graphs, merged and for each pod or process, and a manifest.
#[utoipa::path(
    get, path = ARCHIVE, operation_id = "capture_archive", tag = "Captures",
    params(("id" = i64, Path)),
    responses((status = 200, description = "The archive", body = File, content_type = "application/gzip")),
)]
pub async fn archive(app: App, path: PathParam, params: Params) -> Result<Response, ApiError> {
    params.finish()?;
    let (id, max_bytes) = (id(&path)?, app.limits.max_graph_size);
    let body = read(&app, id, move |results| Ok(fleet::pack(&results, max_bytes)?)).await?;
    let file = format!("attachment; filename=\"capture-{id}.tar.gz\"");
    Ok(([(header::CONTENT_TYPE, "application/gzip"), (header::CONTENT_DISPOSITION, &file)], body)
        .into_response())
}

async fn read(
    app: &App,
    id: i64,
    view: impl FnOnce(Results) -> Result<Vec<u8>, QueryError> + Send + 'static,
) -> Result<Vec<u8>, ApiError> {
    let (scope, mut known) = (app.scope.clone(), None);
    if !scope.is_everything() {
        let capture = app.fleet.capture(id, &scope).await?.ok_or_else(|| unknown(id))?;
        let selector = capture.query.parse().map_err(|_| unknown(id))?;
        known = Some(app.engine.acquaintances(&selector, capture.range()).await?);
    }
    let view = move |found: Option<(CaptureRow, _)>| {
        let found = found.and_then(|(row, parts)| Some((Capture::within(row, &scope)?, parts)));
        let Some((capture, parts)) = found else { return Ok(None) };
        let mut results = Results::merge(capture, parts)?;
        known.iter().try_for_each(|known| results.conceal(known))?;
        view(results).map(Some)
    };
    let found = Box::pin(app.fleet.storage().capture_with_parts(id));
    app.engine.within_limits(found, view).await?.ok_or_else(|| unknown(id))
}
