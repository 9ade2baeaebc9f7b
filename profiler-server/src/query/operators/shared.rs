//! The cost of garbage collection and compilation, which all jobs in a JVM share.

use std::collections::{BTreeMap, BTreeSet};

use profiler_model::{
    Labels, Selector, Series,
    labels::{CONTAINER, JOB, JOB_ID, NAMESPACE, NODE, POD, PROCESS, ROLE, SERVICE_NAME, STATE},
    selector::Matcher,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::Time;
use crate::{
    query::{Query, Result, SeriesTotals},
    storage::Snapshot,
};

pub(super) const ROLES: [&str; 2] = ["gc", "jit"];
/// The labels that tell one process from another, as far as any do.
const PLACE: [&str; 6] = [NODE, NAMESPACE, POD, CONTAINER, SERVICE_NAME, PROCESS];

#[derive(Serialize, ToSchema)]
pub struct Jvm {
    labels: BTreeMap<String, String>,
    /// Those of the answer's jobs that run in it.
    jobs: BTreeSet<JobName>,
    gc: Time,
    jit: Time,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
struct JobName {
    job: Option<String>,
    job_id: Option<String>,
}

/// These threads carry no job, so a selector that names one would miss them. They are found by where the jobs run.
pub(super) async fn read(
    snapshot: &mut Snapshot,
    query: &Query,
    jobs: &SeriesTotals,
) -> Result<Vec<Jvm>> {
    let mut places = BTreeMap::<Labels, BTreeSet<JobName>>::new();
    for (Series { labels, .. }, _) in &jobs.series {
        let [job, job_id] = [JOB, JOB_ID].map(|name| labels.get(name).map(str::to_owned));
        places.entry(labels.only(&PLACE)).or_default().insert(JobName { job, job_id });
    }

    if places.is_empty() {
        return Ok(Vec::new());
    }

    // Asleep, they only wait for work.
    let is_cost = |labels: &Labels| {
        labels.get(STATE) != Some("sleeping") && places.contains_key(&labels.only(&PLACE))
    };
    let mut costs = BTreeMap::<Labels, [Vec<(Series, u64)>; ROLES.len()]>::new();
    for (index, role) in ROLES.into_iter().enumerate() {
        let mut selector = Selector::from(&Labels::from_iter([(ROLE, role)]));
        selector.push(Matcher::one_of(
            SERVICE_NAME,
            places.keys().map(|it| it.get(SERVICE_NAME).unwrap_or_default()),
        ));
        let query = Query { selector, ..query.clone() };
        for total in SeriesTotals::read(snapshot, &query, is_cost).await?.series {
            costs.entry(total.0.labels.only(&PLACE)).or_default()[index].push(total);
        }
    }

    let jvms = places.into_iter().filter_map(|(place, jobs)| {
        let [gc, jit] = costs.get(&place)?.each_ref().map(Time::of);
        let labels =
            place.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Some(Jvm { labels, jobs, gc, jit })
    });
    Ok(jvms.collect())
}
