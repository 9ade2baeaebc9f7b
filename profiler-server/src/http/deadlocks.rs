//! `GET /api/v1/deadlocks`

use std::collections::BTreeMap;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use profiler_model::{
    TypeSelection,
    format::PlaceFields,
    labels::{HELD_BY, LOCK},
    waits,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    ApiError, App,
    openapi::{Range, SelectorParams},
    params::Params,
};
use crate::{clock::NANOS_PER_MILLI, query::Deadlock};

pub const ROUTE: &str = "/api/v1/deadlocks";

#[derive(Serialize, ToSchema)]
#[schema(as = Deadlocks)]
struct Answer<'a> {
    /// The latest come first.
    deadlocks: Vec<Cycle<'a>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Deadlock)]
struct Cycle<'a> {
    id: &'a str,
    /// The start of the first window in the range that ended with it, in Unix milliseconds.
    from: i64,
    /// The end of the last.
    until: i64,
    /// Each waits for the next, and the last for the first.
    threads: Vec<Thread<'a>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = DeadlockedThread)]
struct Thread<'a> {
    /// As its process sees it.
    tid: u32,
    labels: BTreeMap<&'a str, &'a str>,
    /// The class of the lock that it waits for, if its runtime knows.
    lock: Option<&'a str>,
    /// The `task` that holds that lock.
    held_by: Option<&'a str>,
    held_by_tid: u32,
    /// Innermost first.
    stack: Vec<StackFrame<'a>>,
}

#[derive(Serialize, ToSchema)]
struct StackFrame<'a> {
    name: String,
    kind: &'a str,
    #[serde(flatten)]
    place: PlaceFields<'a>,
}

/// Cycles of threads that wait for each other's locks. One counts if any of its threads matches.
#[utoipa::path(
    get, path = ROUTE, operation_id = "deadlocks", tag = "Queries",
    params(SelectorParams, Range),
    responses((status = 200, description = "The deadlocks, each with all of its threads", body = Answer)),
)]
pub async fn get(app: App, mut params: Params) -> Result<Response, ApiError> {
    let query = params.query_for(&app.limits, TypeSelection::Imported(waits::DEADLOCKS.clone()))?;
    params.finish()?;
    let view = |all: Vec<Deadlock>| {
        Json(Answer { deadlocks: all.iter().map(cycle).collect() }).into_response()
    };
    Ok(app.engine.deadlocks(&query, view).await?)
}

fn cycle(deadlock: &Deadlock) -> Cycle<'_> {
    let threads = deadlock.threads.iter().map(|thread| Thread {
        tid: thread.tid,
        labels: thread.labels.iter().filter(|(name, _)| ![LOCK, HELD_BY].contains(name)).collect(),
        lock: thread.labels.get(LOCK),
        held_by: thread.labels.get(HELD_BY),
        held_by_tid: thread.holder_tid,
        stack: (thread.stack.iter())
            .map(|frame| StackFrame {
                name: frame.to_string(),
                kind: frame.kind.as_str(),
                place: frame.into(),
            })
            .collect(),
    });
    Cycle {
        id: &deadlock.id,
        from: deadlock.span.from_unix_nanos / NANOS_PER_MILLI,
        until: deadlock.span.until_unix_nanos / NANOS_PER_MILLI,
        threads: threads.collect(),
    }
}
