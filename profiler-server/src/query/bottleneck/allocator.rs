//! Who allocates most in the JVMs whose collections hold a job up. That may be another job, or no job at all.

use std::collections::{BTreeMap, BTreeSet};

use profiler_model::{
    Labels, Selector, TypeSelection,
    labels::{JOB, JOB_ID, OPERATOR, SERVICE_NAME, TASK, VERTEX, WAIT},
    memory,
    selector::Matcher,
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    query::{
        Query, Result, SeriesTotals,
        operators::{is_part_of_a_job, shared::PLACE},
        totals::SeriesTotal,
    },
    storage::Snapshot,
};

/// The `wait` label, and a finding's cause.
pub const GC: &str = "gc";

#[derive(Serialize, ToSchema)]
pub struct Allocator {
    pub job: Option<String>,
    job_id: Option<String>,
    pub vertex: Option<String>,
    pub operator: Option<String>,
    /// Only for threads that are no job's.
    pub task: Option<String>,
    pub method: Option<String>,
    /// Of all that those JVMs allocate.
    pub share: f64,
    /// The selector of the flame graph of the type `alloc` that shows its code.
    query: String,
}

/// `job` has all of the job's time. Also gives the query for the allocator's code.
pub async fn find(
    snapshot: &mut Snapshot,
    query: &Query,
    job: &[&SeriesTotal],
) -> Result<Option<(Allocator, Query)>> {
    let paused = job.iter().map(|it| &it.series.labels).filter(|it| it.get(WAIT) == Some(GC));
    let places: BTreeSet<Labels> = paused.map(|it| it.only(&PLACE)).collect();
    let among_places = |label| {
        Matcher::one_of(
            label,
            places.iter().map(|it| it.get(label).unwrap_or_default()).collect::<BTreeSet<_>>(),
        )
    };
    let mut selector = Selector::default();
    selector.push(among_places(SERVICE_NAME));
    let types = TypeSelection::Imported(memory::ALLOC.clone());
    let mut query = Query { selector, types, ..query.clone() };
    let totals =
        SeriesTotals::read(snapshot, &query, |it| places.contains(&it.only(&PLACE))).await?;

    // Another team's job may allocate the most.
    if snapshot.scope().divides_processes() {
        return Ok(None);
    }
    let mut bytes = BTreeMap::<Labels, u128>::new();
    for SeriesTotal { series, value, .. } in &totals.series {
        let names: &[&str] = if is_part_of_a_job(&series.labels) {
            &[JOB, JOB_ID, VERTEX, OPERATOR]
        } else {
            &[TASK]
        };
        *bytes.entry(series.labels.only(names)).or_default() += u128::from(*value);
    }
    let Some((labels, most)) = bytes.iter().max_by_key(|(_, bytes)| **bytes) else {
        return Ok(None);
    };
    for label in [JOB, JOB_ID, VERTEX, OPERATOR] {
        query.selector.push(Matcher::equal(label, labels.get(label).unwrap_or_default()));
    }
    // A thread's name says nothing of where it runs.
    if let Some(task) = labels.get(TASK) {
        query.selector.push(Matcher::equal(TASK, task));
        for label in PLACE.into_iter().filter(|it| *it != SERVICE_NAME) {
            query.selector.push(among_places(label));
        }
    }
    let [job, job_id, vertex, operator, task] =
        [JOB, JOB_ID, VERTEX, OPERATOR, TASK].map(|it| labels.get(it).map(str::to_owned));
    let share = *most as f64 / bytes.values().sum::<u128>() as f64;
    let allocator = Allocator {
        job,
        job_id,
        vertex,
        operator,
        task,
        method: None,
        share,
        query: query.selector.to_string(),
    };
    Ok(Some((allocator, query)))
}
