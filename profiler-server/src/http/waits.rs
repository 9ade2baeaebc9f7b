//! `GET /api/v1/waits`

use std::{cmp::Reverse, collections::BTreeMap, num::NonZeroUsize};

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use profiler_model::{
    Coverage, CoverageFields, FlameGraph, TypeSelection,
    waits::{self, WaitDurations},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    ApiError, App,
    openapi::{GroupBy, Range, SelectorParams},
    params::{Params, parse_count},
};
use crate::{
    memory::{self, costs},
    query::Shape,
};

pub const ROUTE: &str = "/api/v1/waits";

#[derive(Serialize, ToSchema)]
#[schema(as = Waits)]
struct Answer<'a> {
    /// That of all but the counts.
    unit: &'static str,
    /// In all groups, also those beyond `limit`.
    count: u128,
    #[serde(flatten)]
    coverage: CoverageFields,
    /// Those with the most time come first.
    groups: Vec<Group<'a>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = WaitGroup)]
struct Group<'a> {
    labels: BTreeMap<&'a str, &'a str>,
    count: u128,
    mean: u64,
    p50: u64,
    p99: u64,
    longest: u64,
}

/// How often threads blocked, and for how long each time. A wait counts where it ends.
#[utoipa::path(
    get, path = ROUTE, operation_id = "waits", tag = "Queries",
    params(
        SelectorParams,
        Range,
        GroupBy,
        ("limit" = Option<usize>, Query, minimum = 1, description = "Keeps this many groups, those with the most time. Default: all"),
    ),
    responses((status = 200, description = "The figures of each group", body = Answer)),
)]
pub async fn get(app: App, mut params: Params) -> Result<Response, ApiError> {
    let query = params.query_for(&app.limits, TypeSelection::Imported(waits::DURATIONS.clone()))?;
    let group_by = params.group_by(&app.limits)?;
    let limit = params.parsed("limit", parse_count)?.map_or(usize::MAX, NonZeroUsize::get);
    params.finish()?;

    let shape = Shape { group_by: group_by.clone(), ..Shape::default() };
    let view = move |graph: FlameGraph, covered: Coverage| {
        let mut groups = groups_in(&graph, &group_by);
        let count = groups.iter().map(|it| it.count).sum();
        groups.sort_by_key(|it| Reverse(it.count.saturating_mul(it.mean.into())));
        groups.truncate(limit);
        let texts = groups
            .iter()
            .flat_map(|it| &it.labels)
            .map(|(name, value)| name.len() + value.len() + 8);
        memory::reserve(costs::listing(
            6 * texts.sum::<usize>() + 160 * groups.len(),
            [].into_iter(),
        ))?;
        Ok(Json(Answer { unit: "nanoseconds", count, coverage: covered.into(), groups })
            .into_response())
    };
    Ok(app.engine.flame_graph(&query, shape, view).await?)
}

/// The graph has a root `name=value` for each of the names, and then a duration.
fn groups_in<'a>(graph: &'a FlameGraph, names: &'a [String]) -> Vec<Group<'a>> {
    let (mut groups, mut path) = (BTreeMap::<Vec<&str>, WaitDurations>::new(), Vec::<&str>::new());
    for node in graph.nodes() {
        path.truncate(node.depth);
        path.push(&graph.frame(node).name);
        if let [_, roots @ .., duration] = &path[..]
            && roots.len() == names.len()
            && let Ok(nanos) = duration.parse()
        {
            groups.entry(roots.to_vec()).or_default().add(nanos, node.total);
        }
    }
    let group = |(roots, durations): (Vec<&'a str>, WaitDurations)| Group {
        labels: names
            .iter()
            .zip(roots)
            .map(|(name, root)| (&**name, root.get(name.len() + 1..).unwrap_or_default()))
            .collect(),
        count: durations.count(),
        mean: durations.mean(),
        p50: durations.percentile(50),
        p99: durations.percentile(99),
        longest: durations.longest(),
    };
    groups.into_iter().map(group).collect()
}
