//! `GET /pyroscope/render` and `GET /pyroscope/render-diff`: the same graphs, from parameters and with plain numbers.

use axum::{
    Json,
    http::header,
    response::{IntoResponse, Response},
};
use profiler_model::{FlameGraph, TimeRange, TypeId, format::Utc};
use serde_json::json;

use super::{
    Answer,
    stacks::{self, MaxNodes, Side},
    subject::Subject,
};
use crate::{
    clock::NANOS_PER_SECOND,
    http::{ApiError, App, params::Params, time},
    limits::Limits,
    query::Shape,
};
use profiler_proto::querier;

const DEFAULT_SPAN_NANOS: i64 = 15 * 60 * NANOS_PER_SECOND;

pub async fn single(app: App, mut params: Params) -> Answer {
    let Subject { query, type_id } = subject(&mut params, &app.limits, ["query", "from", "until"])?;
    let is_dot = choice(&mut params, "format", &["json", "dot"])? == "dot";
    choice(&mut params, "aggregation", &["sum"])?;
    let (max_nodes, max_bytes) = (max_nodes(&mut params)?, app.limits.max_graph_size);
    params.finish()?;

    let view = move |graph: FlameGraph, _| {
        if is_dot {
            let dot = stacks::as_dot(graph, &type_id, max_nodes, max_bytes)?;
            let content_type = [(header::CONTENT_TYPE, "text/plain; charset=utf-8")];
            return Ok((content_type, dot).into_response());
        }
        Ok(flamebearer(stacks::as_levels(graph, max_nodes, max_bytes)?, &type_id))
    };
    let shape = Shape { max_nodes: max_nodes.of_levels(0).filter(|_| !is_dot), ..Shape::default() };
    Ok(app.engine.flame_graph(&query, shape, view).await?)
}

pub async fn diff(app: App, mut params: Params) -> Answer {
    let left = subject(&mut params, &app.limits, ["leftQuery", "leftFrom", "leftUntil"])?;
    let right = subject(&mut params, &app.limits, ["rightQuery", "rightFrom", "rightUntil"])?;
    choice(&mut params, "format", &["json"])?;
    let max_nodes = max_nodes(&mut params)?;
    params.finish()?;

    let type_id = left.type_id.clone();
    let sides = [left, right].map(|subject| Side { subject, call_site: Vec::new() });
    stacks::compare(&app, sides, max_nodes, move |graph| flamebearer(graph, &type_id)).await
}

fn subject(
    params: &mut Params,
    limits: &Limits,
    [query, from, until]: [&'static str; 3],
) -> Result<Subject, ApiError> {
    let now = params.now();
    let start = params.parsed(from, |text| time::parse(text, now))?;
    let end = params.parsed(until, |text| time::parse(text, now))?.unwrap_or(now);
    let start = start.unwrap_or((end - DEFAULT_SPAN_NANOS).max(0));
    if start > end {
        let problem = format!("{} must be before {until}, {}", Utc(start), Utc(end));
        return Err(ApiError::parameter(from, problem));
    }
    let subject =
        params.parsed(query, |text| Subject::parse(limits, text, TimeRange::new(start, end)))?;
    subject.ok_or_else(|| {
        let example = r#"process_cpu:cpu:nanoseconds:cpu:nanoseconds{service_name="shop"}"#;
        ApiError::parameter(
            query,
            format_args!("it takes a type's id and a selector, such as {example}"),
        )
    })
}

/// The first is the default.
fn choice(
    params: &mut Params,
    name: &'static str,
    choices: &[&'static str],
) -> Result<&'static str, ApiError> {
    let parse = |text: &str| {
        let found = choices.iter().copied().find(|choice| *choice == text);
        found.ok_or_else(|| format!("{text:?} is not a choice: use {}", choices.join(" or ")))
    };
    Ok(params.parsed(name, parse)?.unwrap_or(choices[0]))
}

/// Clients use both spellings.
fn max_nodes(params: &mut Params) -> Result<MaxNodes, ApiError> {
    let parse = |text: &str| {
        text.parse().map_err(|_| format!("{text:?} is not a whole number, such as 8192"))
    };
    let given = params.parsed("max-nodes", parse)?.or(params.parsed("maxNodes", parse)?);
    Ok(MaxNodes(given.unwrap_or_default()))
}

fn flamebearer(graph: querier::FlameGraph, type_id: &TypeId) -> Response {
    // Readers divide `samples` by the rate to get seconds.
    let (units, rate) = match (type_id.sample_type(), type_id.sample_unit()) {
        ("cpu", "nanoseconds") => ("samples", NANOS_PER_SECOND),
        ("samples" | "goroutine" | "alloc_objects" | "inuse_objects", _) | (_, "samples") => {
            ("objects", 100)
        }
        (_, unit) => (unit, 100),
    };
    let levels: Vec<_> = graph.levels.into_iter().map(|level| level.values).collect();
    let mut answer = json!({
        "version": 1,
        "flamebearer": {
            "names": graph.names,
            "levels": levels,
            "numTicks": graph.total,
            "maxSelf": graph.max_self,
        },
        "metadata": {"format": "single", "name": type_id.sample_type(), "units": units, "sampleRate": rate},
    });
    if let Some((left, right)) = graph.left_ticks.zip(graph.right_ticks) {
        answer["metadata"]["format"] = "double".into();
        (answer["leftTicks"], answer["rightTicks"]) = (left.into(), right.into());
    }
    Json(answer).into_response()
}
