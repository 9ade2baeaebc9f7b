//! Names what holds a job back: the vertex or stage, its operator, the cause and the method.

mod allocator;
mod method;
mod stages;
mod streams;
mod verdict;
mod work;

use std::{cmp::Reverse, collections::BTreeSet};

use profiler_model::{
    Coverage, Labels, ProfileType, Selector, TimeRange,
    labels::{self, JOB, JOB_ID, NODE, ROLE, SOURCE, SPARK_WORKER, TASK, VERTEX, VERTEX_ID},
    selector::Matcher,
};

pub use self::verdict::Verdict;
use self::{allocator::Allocator, verdict::Judgement};
use super::{
    Engine, OF_A_STACK, Query, QueryError, Result, SeriesTotals, Shape, Slot,
    helpers::is_helper,
    operators::{JobFacts, JobName, Time, groups, is_part_of_a_job, skew},
    totals::SeriesTotal,
};
use crate::storage::{Snapshot, Tier, Wanted};

/// Only the busiest jobs get their methods, as each takes a flame graph.
const MAX_JOBS_WITH_METHODS: usize = 20;
/// A part of a job's time can look like a bottleneck that the whole does not have. So only these narrow a job with an id.
const OF_A_WHOLE_JOB: [&str; 4] = [JOB, JOB_ID, labels::NAMESPACE, SOURCE];
/// Without an id, a job in another place may be another job. So all narrow it but these, and those [of a stack](OF_A_STACK).
const PARTS: [&str; 5] = [VERTEX, VERTEX_ID, labels::SUBTASK, TASK, ROLE];

pub struct Bottlenecks {
    pub covered: Coverage,
    /// The busiest come first.
    pub jobs: Vec<Verdict>,
}

impl Engine {
    pub async fn bottlenecks(&self, query: &Query) -> Result<Bottlenecks> {
        let slot = self.admit().await?;
        self.in_time(Box::pin(async {
            let mut snapshot = self.snapshot().await?;
            let (query, totals) = whole_jobs(&mut snapshot, query).await?;
            let facts = self.facts((&slot, &mut snapshot), totals.labels(), query.range).await?;
            super::reserve_for_listing()?;
            let mut jobs: Vec<_> = groups(&Vec::from_iter(&totals.series), [JOB, JOB_ID]).collect();
            jobs.sort_by_cached_key(|(_, totals)| Reverse(Time::of(totals.iter().copied()).busy));

            let mut verdicts = Vec::new();
            for ([job, job_id], mut totals) in jobs {
                let name = JobName { job, job_id };
                let mut query = query.clone();
                for (label, value) in [(JOB, &name.job), (JOB_ID, &name.job_id)] {
                    query
                        .selector
                        .push(Matcher::equal(label, value.as_deref().unwrap_or_default()));
                }
                let (rescaled, since) = (last_rescaling(&totals), &mut None);
                if let Some(at) = rescaled {
                    let read = since.insert(read_since(&mut snapshot, &mut query, at).await?);
                    totals = read.series.iter().collect();
                }
                let mut judgement = judge(&totals, facts.of(&name));
                for finding in &mut judgement.findings {
                    let code = finding.narrow(&query);
                    if verdicts.len() < MAX_JOBS_WITH_METHODS {
                        finding.method = self.method((&slot, &mut snapshot), &code).await?;
                        if finding.work == allocator::GC {
                            finding.allocator =
                                self.allocator((&slot, &mut snapshot), &query, &totals).await?;
                        }
                    }
                }
                let span =
                    totals.iter().map(|it| it.span).reduce(TimeRange::hull).unwrap_or(query.range);
                verdicts.push(Verdict::new(name, span, rescaled.is_some(), judgement));
            }
            snapshot.finish().await?;
            Ok(Bottlenecks { covered: totals.covered, jobs: verdicts })
        }))
        .await
    }

    async fn allocator(
        &self,
        (slot, snapshot): (&Slot, &mut Snapshot),
        query: &Query,
        job: &[&SeriesTotal],
    ) -> Result<Option<Allocator>> {
        let Some((mut found, code)) = allocator::find(snapshot, query, job).await? else {
            return Ok(None);
        };
        found.method = self.method((slot, snapshot), &code).await?;
        Ok(Some(found))
    }

    /// A graph that is too large costs only that.
    async fn method(
        &self,
        (slot, snapshot): (&Slot, &mut Snapshot),
        code: &Query,
    ) -> Result<Option<String>> {
        let found = async {
            let sums = self.sum(snapshot, code, &Shape::default()).await?;
            slot.compute(|| sums.into_graph(None).map(|it| method::of(&it.0))).await?
        };
        match found.await {
            Err(QueryError::TooLarge(_)) => Ok(None),
            other => other,
        }
    }
}

/// All time of the jobs that the query has any of, and a query that a job's names narrow to all of its time.
async fn whole_jobs(snapshot: &mut Snapshot, query: &Query) -> Result<(Query, SeriesTotals)> {
    if query.selector.matchers().iter().all(|it| OF_A_WHOLE_JOB.contains(&it.name())) {
        return Ok((query.clone(), SeriesTotals::read(snapshot, query, is_part_of_a_job).await?));
    }
    let wanted = [JOB, JOB_ID].map(str::to_owned);
    let counted =
        query.counted(snapshot, query.search(Wanted::Only(&wanted)), is_part_of_a_job).await?;
    let picked: BTreeSet<JobName> =
        SeriesTotals::of(snapshot, counted).await?.labels().map(JobName::of).collect();
    let have_ids = picked.iter().all(|it| it.job_id.is_some());
    let stays = |name| {
        if have_ids {
            OF_A_WHOLE_JOB.contains(&name)
        } else {
            !PARTS.contains(&name) && !OF_A_STACK.contains(&name)
        }
    };
    let mut whole = Query { selector: Selector::default(), ..query.clone() };
    for matcher in query.selector.matchers().iter().filter(|it| stays(it.name())) {
        whole.selector.push(matcher.clone());
    }
    let mut of_picked = whole.clone();
    let ids = picked.iter().map(|it| it.job_id.as_deref().unwrap_or_default());
    of_picked.selector.push(Matcher::one_of(JOB_ID, ids));
    let is_picked =
        |labels: &Labels| is_part_of_a_job(labels) && picked.contains(&JobName::of(labels));
    Ok((whole, SeriesTotals::read(snapshot, &of_picked, is_picked).await?))
}

/// Moves the range's start to a rescaling, and on to the next slot where only rollups are left.
async fn read_since(snapshot: &mut Snapshot, query: &mut Query, at: i64) -> Result<SeriesTotals> {
    let mut slots = [Tier::Minutes, Tier::Hours].map(Tier::slot_nanos).into_iter();
    let mut from = at;
    loop {
        query.range = TimeRange::new(from, query.range.until_unix_nanos.max(from + 1));
        let since = SeriesTotals::read(snapshot, query, is_part_of_a_job).await?;
        match slots.next().filter(|_| since.series.iter().any(|it| it.span.from_unix_nanos < at)) {
            Some(slot) => from = at + (slot - at % slot) % slot,
            None => return Ok(since),
        }
    }
}

fn runs_tasks(total: &SeriesTotal) -> bool {
    !is_helper(&total.series.labels)
}

/// When a vertex last had another parallelism. What held the job back before that is over.
fn last_rescaling(totals: &[&SeriesTotal]) -> Option<i64> {
    let own: Vec<_> = totals.iter().copied().filter(|it| runs_tasks(it)).collect();
    // Vertices without ids may only be namesakes.
    let vertices = groups(&own, [VERTEX, VERTEX_ID]).filter(|([_, id], _)| id.is_some());
    let ends = vertices.filter_map(|(_, totals)| {
        let latest = skew::latest_parallelism(&totals)?;
        let earlier =
            totals.iter().filter(|it| skew::parallelism(it).is_some_and(|it| it != latest));
        earlier.map(|it| it.span.until_unix_nanos).max()
    });
    ends.max()
}

fn judge(totals: &[&SeriesTotal], facts: &JobFacts) -> Judgement {
    // A share of a thread's time needs all of that time. Only an agent has it, unless it was told to leave out the waits.
    let of_agents = || totals.iter().filter(|it| it.series.labels.get(SOURCE) != Some("push"));
    let waits = of_agents().filter(|it| it.series.profile_type == ProfileType::OffCpu);
    let nodes: BTreeSet<_> = waits.map(|it| it.series.labels.get(NODE)).collect();
    if nodes.is_empty() && !totals.is_empty() {
        return Judgement::unknown(
            "its waits were not measured, as they are not in pushed profiles or with --on-cpu-only",
        );
    }
    let measured = of_agents().copied().filter(|it| nodes.contains(&it.series.labels.get(NODE)));
    let (own, mut helpers): (Vec<_>, Vec<_>) = measured.partition(|it| runs_tasks(it));
    let is_sparks = |it: &&SeriesTotal| {
        it.series.labels.get(TASK) == Some(SPARK_WORKER)
            || it.series.labels.get(ROLE) == Some(labels::role::DRIVER)
    };
    if totals.iter().any(is_sparks) || !facts.tasks.is_empty() {
        helpers.retain(|it| it.series.labels.get(ROLE) == Some(labels::role::HELPER));
        stages::judge(&own, &helpers, facts)
    } else {
        streams::judge(&own, facts)
    }
}
