//! What all jobs in a JVM share: garbage collection, compilation, and the state and checkpoints that cannot be told apart.

use std::collections::{BTreeMap, BTreeSet};

use profiler_model::{
    Labels, Selector,
    labels::{CONTAINER, JVM, NAMESPACE, NODE, POD, PROCESS, ROLE, SERVICE_NAME, STATE, role},
    selector::Matcher,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{JobName, Time, is_part_of_a_job};
use crate::{
    query::{Query, Result, SeriesTotals, totals::SeriesTotal},
    storage::Snapshot,
};

const ROLES: [&str; 4] = [role::GC, role::JIT, role::STATE, role::CHECKPOINT];
/// The labels that tell one process from another.
pub const PLACE: [&str; 7] = [NODE, NAMESPACE, POD, CONTAINER, SERVICE_NAME, PROCESS, JVM];

#[derive(Serialize, ToSchema)]
pub struct Jvm {
    labels: BTreeMap<String, String>,
    /// Those of the answer's jobs that run in it.
    jobs: BTreeSet<JobName>,
    gc: Time,
    jit: Time,
    /// Only what is not known to be one job's.
    state: Time,
    /// The same.
    checkpoint: Time,
}

/// These threads carry no job, so a selector that names one would miss them. They are found by where the jobs run.
pub(super) async fn read(
    snapshot: &mut Snapshot,
    query: &Query,
    jobs: &SeriesTotals,
) -> Result<Vec<Jvm>> {
    let mut places = BTreeMap::<Labels, BTreeSet<JobName>>::new();
    for labels in jobs.labels() {
        places.entry(labels.only(&PLACE)).or_default().insert(JobName::of(labels));
    }

    if places.is_empty() {
        return Ok(Vec::new());
    }

    // Asleep, they mostly wait for work.
    let is_cost = |labels: &Labels| {
        labels.get(STATE) != Some("sleeping")
            && !is_part_of_a_job(labels)
            && places.contains_key(&labels.only(&PLACE))
    };
    let mut selector = Selector::default();
    selector.push(Matcher::one_of(
        SERVICE_NAME,
        places.keys().map(|it| it.get(SERVICE_NAME).unwrap_or_default()),
    ));
    selector.push(Matcher::one_of(ROLE, ROLES));
    let totals =
        SeriesTotals::read(snapshot, &Query { selector, ..query.clone() }, is_cost).await?;
    let mut costs = BTreeMap::<Labels, Vec<&SeriesTotal>>::new();
    for total in &totals.series {
        costs.entry(total.series.labels.only(&PLACE)).or_default().push(total);
    }

    let jvms = places.into_iter().filter_map(|(place, jobs)| {
        let costs = costs.get(&place)?;
        let [gc, jit, state, checkpoint] = ROLES.map(|role| {
            Time::of(costs.iter().copied().filter(|it| it.series.labels.get(ROLE) == Some(role)))
        });
        let labels =
            place.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Some(Jvm { labels, jobs, gc, jit, state, checkpoint })
    });
    Ok(jvms.collect())
}
