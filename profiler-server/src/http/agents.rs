//! `/api/v1/agents`

use std::collections::BTreeSet;

use axum::{Json, body::Body, http::StatusCode};
use profiler_model::fleet::{Heartbeat, Orders, ROUTE};
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{ApiError, App, body, params::Params, path::PathParam};
use crate::{
    clock::{self, MAX_SKEW},
    fleet::{AGENT_RETENTION, Agent, Presence},
};
use profiler_model::TimeRange;

pub const ONE: &str = "/api/v1/agents/{instance}";
/// Each costs a statement, and an agent has far fewer.
const MAX_CAPTURES: usize = 128;

#[derive(Serialize, ToSchema)]
pub struct Agents {
    /// By node, and then the latest contact first.
    agents: Vec<Agent>,
}

/// The agents that have had contact in the last 24 hours.
#[utoipa::path(
    get, path = ROUTE, operation_id = "agents", tag = "Fleet",
    params(("status" = Option<String>, Query, description = "Only those that are `live`, `lost`, `stopped` or `replaced`")),
    responses((status = 200, description = "The agents", body = Agents)),
)]
pub async fn list(app: App, mut params: Params) -> Result<Json<Agents>, ApiError> {
    let wanted = params.parsed("status", |text| match text.to_ascii_lowercase().as_str() {
        "live" => Ok(Presence::Live),
        "lost" => Ok(Presence::Lost),
        "stopped" => Ok(Presence::Stopped),
        "replaced" => Ok(Presence::Replaced),
        _ => Err(format!("{text:?} is not a choice: use live, lost, stopped or replaced")),
    })?;
    params.finish()?;
    let mut nodes = BTreeSet::new();
    if !app.scope.is_everything() {
        let now = clock::now_unix_nanos();
        let day = TimeRange::new(now - clock::nanos(AGENT_RETENTION), now + clock::nanos(MAX_SKEW));
        nodes = app.engine.nodes(day).await?;
    }
    let mut agents = app.fleet.agents(&app.scope, &nodes).await?;
    agents.retain(|agent| wanted.is_none_or(|wanted| wanted == agent.status));
    Ok(Json(Agents { agents }))
}

/// An agent's heartbeat, which also registers it.
#[utoipa::path(
    put, path = ONE, operation_id = "heartbeat", tag = "Fleet",
    params(("instance" = String, Path, description = "A UUID for this run of the agent")),
    request_body = Heartbeat,
    responses((status = 200, description = "Its orders. Without news, they come after `hold`", body = Orders)),
)]
pub async fn heartbeat(
    app: App,
    path: PathParam,
    params: Params,
    body: Body,
) -> Result<Json<Orders>, ApiError> {
    params.finish()?;
    let instance = instance(&path)?;
    let mut heartbeat: Heartbeat = body::json(body, "an agent's heartbeat").await?;
    if heartbeat.report.node.is_empty() {
        return Err(ApiError::new(StatusCode::BAD_REQUEST, "the heartbeat has no report.node"));
    }
    heartbeat.captures.truncate(MAX_CAPTURES);
    Ok(Json(app.fleet.hear(instance, &heartbeat).await?))
}

/// Says that an agent is exiting.
#[utoipa::path(
    delete, path = ONE, operation_id = "deregister", tag = "Fleet",
    params(("instance" = String, Path, description = "A UUID for this run of the agent")),
    responses((status = 204, description = "It is listed as stopped, if it was listed")),
)]
pub async fn deregister(app: App, path: PathParam, params: Params) -> Result<StatusCode, ApiError> {
    params.finish()?;
    app.fleet.storage().note_exit(instance(&path)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn instance(path: &PathParam) -> Result<Uuid, ApiError> {
    path.parsed().ok_or_else(|| ApiError::parameter("instance", "it takes a UUID"))
}
