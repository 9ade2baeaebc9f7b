//! `GET /api/v1/timeline`

use std::{collections::BTreeMap, num::NonZeroUsize};

use axum::Json;
use profiler_model::{CoverageFields, TimeRange, TypeSelection, parse_duration};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    ApiError, App,
    openapi::{GroupBy, QueryParams},
    params::{Params, parse_count},
};
use crate::{
    clock::{self, NANOS_PER_MILLI},
    query::{Helpers, MAX_STEPS, Plot, Steps},
};

/// Times and the step are in milliseconds.
#[derive(Serialize, ToSchema)]
pub struct Timeline {
    unit: String,
    total: u128,
    #[serde(flatten)]
    coverage: CoverageFields,
    step: i64,
    series: Vec<Series>,
    /// The processes that the kernel killed for lack of memory, the earliest first.
    oom_kills: Vec<OomKill>,
}

#[derive(Serialize, ToSchema)]
struct OomKill {
    time: i64,
    /// As its node saw it.
    pid: u32,
    labels: BTreeMap<String, String>,
}

#[derive(Serialize, ToSchema)]
struct Series {
    labels: BTreeMap<String, String>,
    total: u128,
    /// The start of its own first window.
    from: i64,
    /// The end of its own last one.
    until: i64,
    /// `true` if some of it is from an upload without a duration.
    #[serde(skip_serializing_if = "Option::is_none")]
    no_duration: Option<bool>,
    points: Vec<Point>,
}

#[derive(Serialize, ToSchema)]
struct Point {
    time: i64,
    value: u128,
    /// The milliseconds that really passed in the step, if the clock went back and they are more than the step.
    #[serde(skip_serializing_if = "Option::is_none")]
    duration: Option<f64>,
}

/// Totals for each step of time. A window that spans steps is shared among them by overlap.
#[utoipa::path(
    get, path = "/api/v1/timeline", operation_id = "timeline", tag = "Queries",
    params(
        QueryParams,
        GroupBy,
        ("step" = Option<String>, Query, description = "A duration with a unit. Default: a round length that gives at most 360 steps"),
        ("limit" = Option<usize>, Query, minimum = 1, description = "Keeps this many series, those with the most time. Default: all"),
    ),
    responses((status = 200, description = "A series for each group", body = Timeline)),
)]
pub async fn get(app: App, mut params: Params) -> Result<Json<Timeline>, ApiError> {
    let query = params.query(&app.limits, TypeSelection::OnCpu, Helpers::All)?;
    let group_by = params.group_by(&app.limits)?;
    let steps = params
        .parsed("step", |text| parse_steps(text, query.range))?
        .unwrap_or(Steps::fitting(query.range));
    let largest = params.parsed("limit", parse_count)?.map(NonZeroUsize::get);
    params.finish()?;

    let timeline =
        app.engine.timeline(&query, &group_by, Plot { steps, read: query.range, largest }).await?;
    let series = timeline.groups.into_iter().map(|(labels, group)| Series {
        labels: group_by
            .iter()
            .map(|name| (name.clone(), labels.get(name).unwrap_or_default().to_owned()))
            .collect(),
        total: group.total,
        from: group.span.start_millis(),
        until: group.span.end_millis(),
        no_duration: group.lacks_duration.then_some(true),
        points: group
            .points
            .into_iter()
            .map(|it| Point {
                time: it.start / NANOS_PER_MILLI,
                value: it.value,
                duration: it.elapsed_nanos.map(|nanos| nanos as f64 / NANOS_PER_MILLI as f64),
            })
            .collect(),
    });
    let series: Vec<Series> = series.collect();
    let kills = app.engine.kills(&query).await?.into_iter().map(|it| OomKill {
        time: it.kill.time,
        pid: it.kill.pid,
        labels: it.labels.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
    });
    Ok(Json(Timeline {
        unit: query.types.unit().to_owned(),
        total: series.iter().map(|series| series.total).sum(),
        coverage: timeline.covered.into(),
        step: steps.length_nanos() / NANOS_PER_MILLI,
        series,
        oom_kills: kills.collect(),
    }))
}

fn parse_steps(text: &str, range: TimeRange) -> Result<Steps, String> {
    let length = clock::nanos(parse_duration(text).map_err(|error| error.to_string())?);
    if length % NANOS_PER_MILLI != 0 {
        return Err("it takes whole milliseconds, such as 250ms or 15s".to_owned());
    }
    Steps::new(range, length).ok_or_else(|| {
        format!("{text} gives more than {MAX_STEPS} steps; take a longer step or a shorter range")
    })
}
