//! Where the time of jobs, vertices, operators and subtasks goes, from the per-series totals and the jobs' facts.

mod allocation;
mod facts;
mod jobs;
pub(super) mod shared;
pub(super) mod skew;
pub(super) mod time;

use std::collections::BTreeMap;

use profiler_model::{
    Coverage, Labels,
    labels::{OF_A_JOB, ROLE, role},
};

pub use self::{
    facts::{Edge, Facts, JobFacts, JobName},
    jobs::Job,
    shared::Jvm,
    skew::Skew,
    time::Time,
};
use super::{Engine, Query, Result, SeriesTotals, totals::SeriesTotal};

pub struct Operators {
    pub covered: Coverage,
    pub jobs: Vec<Job>,
    /// What the JVMs that run those jobs spend on all of their jobs together.
    pub shared: Vec<Jvm>,
}

pub(super) fn is_part_of_a_job(labels: &Labels) -> bool {
    OF_A_JOB.iter().any(|name| labels.get(name).is_some())
        && !matches!(labels.get(ROLE), Some(role::GC | role::JIT))
}

/// Each combination of these labels' values, in order, with its series.
pub(super) fn groups<'a, const N: usize>(
    totals: &[&'a SeriesTotal],
    names: [&str; N],
) -> impl Iterator<Item = ([Option<String>; N], Vec<&'a SeriesTotal>)> + use<'a, N> {
    let mut groups = BTreeMap::<_, Vec<&SeriesTotal>>::new();
    for &total in totals {
        groups.entry(names.map(|name| total.series.labels.get(name))).or_default().push(total);
    }
    groups
        .into_iter()
        .map(|(values, totals)| (values.map(|value| value.map(str::to_owned)), totals))
}

impl Engine {
    /// Hands the breakdown to `view`, which runs within the query's limits and may take CPU.
    pub async fn operators<T: Send + 'static>(
        &self,
        query: &Query,
        view: impl FnOnce(Operators) -> T + Send + 'static,
    ) -> Result<T> {
        let slot = self.admit().await?;
        self.in_time(async {
            let mut snapshot = self.snapshot().await?;
            let totals = SeriesTotals::read(&mut snapshot, query, is_part_of_a_job).await?;
            let shared = shared::read(&mut snapshot, query, &totals).await?;
            let bytes = allocation::read(&mut snapshot, query).await?;
            let facts = self.facts((&slot, &mut snapshot), totals.labels(), query.range).await?;
            snapshot.finish().await?;
            super::reserve_for_listing()?;
            slot.compute(move || {
                view(Operators {
                    covered: totals.covered,
                    jobs: jobs::jobs(&totals.series, &bytes.series, &facts),
                    shared,
                })
            })
            .await
        })
        .await
    }
}
