//! `GET /api/openapi.json`
//!
//! Each handler describes itself, the schemas come from the types that answers are written from, and the table of
//! routes gives the roles. The routes of Grafana and of Connect are left out, since their own protocols define them.

mod params;

use std::sync::LazyLock;

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use serde_json::json;
use utoipa::{OpenApi, ToSchema};

pub use self::params::{
    Build, Filters, GroupBy, Lines, MaxNodes, QueryParams, Range, Reshaping, SelectorParams,
    TypeAndRange,
};
use super::{
    ApiError, Audience, agents, batches, bottleneck, captures, deadlocks, deletion, diff,
    error::ErrorBody, flame_graph, flink, health, import, labels, lines, operators, params::Params,
    routes, settings, timeline, top, waits,
};

pub const ROUTE: &str = "/api/openapi.json";

/// A file's bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct File(#[expect(dead_code, reason = "only its schema is used")] Vec<u8>);

#[derive(OpenApi)]
#[openapi(
    info(title = "Cluster Profiler"),
    paths(
        flame_graph::get,
        top::get,
        lines::get,
        waits::get,
        deadlocks::get,
        timeline::get,
        diff::get,
        operators::get,
        bottleneck::get,
        flink::get,
        labels::names,
        labels::values,
        labels::types,
        batches::post,
        import::file::post,
        deletion::delete,
        agents::list,
        agents::heartbeat,
        agents::deregister,
        captures::start,
        captures::list,
        captures::get,
        captures::stop,
        captures::results::graph,
        captures::results::archive,
        settings::get,
        health::alive,
        health::ready,
        health::metrics,
        get,
    ),
    components(schemas(ErrorBody))
)]
struct Api;

static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
    let mut document = json!(Api::openapi());
    document["components"]["securitySchemes"] = json!({
        "bearer": { "type": "http", "scheme": "bearer" },
        "basic": { "type": "http", "scheme": "basic", "description": "The token is the password" },
    });
    let failure = json!({
        "description": "A failure, with its cause and its remedy",
        "content": { "application/json": { "schema": { "$ref": "#/components/schemas/Error" } } },
    });
    for route in routes() {
        let method = route.method.as_str().to_ascii_lowercase();
        let path = document["paths"].get_mut(route.path);
        let Some(operation) = path.and_then(|path| path.get_mut(method)) else { continue };
        if operation["responses"].get("default").is_none() {
            operation["responses"]["default"] = failure.clone();
        }
        if let Audience::Only(role) = route.audience {
            // The last is for a server without tokens.
            let role = role.to_string();
            operation["security"] = json!([{ "bearer": [role] }, { "basic": [role] }, {}]);
        }
    }
    document.to_string()
});

/// This document.
#[utoipa::path(
    get, path = ROUTE, operation_id = "openapi", tag = "Server",
    responses((status = 200, description = "OpenAPI 3.1", body = Object)),
)]
pub async fn get(params: Params) -> Result<Response, ApiError> {
    params.finish()?;
    Ok(([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str()).into_response())
}
