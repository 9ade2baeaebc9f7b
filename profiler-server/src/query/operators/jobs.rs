//! Sorts series into jobs, vertices, operators and subtasks.
//!
//! A series that lacks a level's labels goes to that level's nameless entry, so the tree has one shape for every
//! framework, and jobs, vertices and operators each add up to the level above.

use std::{cmp::Reverse, collections::BTreeSet};

use profiler_model::{
    TimeRange,
    labels::{CALL_SITE, JOB, JOB_DESCRIPTION, JOB_ID, OPERATOR, SUBTASK, VERTEX, VERTEX_ID},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Edge, Facts, JobFacts, JobName, Skew, Time,
    allocation::{Allocation, Allocations},
    groups,
    skew::{latest_parallelism, loads},
};
use crate::query::totals::SeriesTotal;

#[derive(Serialize, ToSchema)]
pub struct Job {
    #[serde(flatten)]
    pub name: JobName,
    /// The start of its own first window, in Unix milliseconds.
    from: i64,
    /// The end of its own last one.
    until: i64,
    pub time: Time,
    /// Null if none was measured, as outside a JVM.
    allocation: Option<Allocation>,
    pub vertices: Vec<Vertex>,
    edges: BTreeSet<Edge>,
}

#[derive(Serialize, ToSchema)]
pub struct Vertex {
    #[serde(rename = "vertex")]
    name: Option<String>,
    #[serde(rename = "vertex_id")]
    id: Option<String>,
    time: Time,
    allocation: Option<Allocation>,
    skew: Option<Skew>,
    operators: Vec<Operator>,
    subtasks: Vec<Subtask>,
}

#[derive(Serialize, ToSchema)]
pub struct Operator {
    #[serde(rename = "operator")]
    name: Option<String>,
    /// What an operator of Flink's SQL computes, or the steps of a stage. It has no literals.
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    call_site: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job_description: Option<String>,
    time: Time,
    allocation: Option<Allocation>,
    skew: Option<Skew>,
    subtasks: Vec<Subtask>,
}

#[derive(Serialize, ToSchema)]
pub struct Subtask {
    /// The label's value, which a rule may make anything.
    subtask: String,
    time: Time,
}

/// Jobs, vertices and operators come busiest first.
pub fn jobs(totals: &[SeriesTotal], bytes: &[SeriesTotal], facts: &Facts) -> Vec<Job> {
    let totals: Vec<_> = totals.iter().collect();
    let jobs = groups(&totals, [JOB, JOB_ID]).map(|([job, job_id], totals)| {
        let span = totals.iter().map(|it| it.span).reduce(TimeRange::hull).unwrap_or_default();
        let bytes = Allocations { totals: bytes.iter().collect(), span }
            .of([(JOB, &job), (JOB_ID, &job_id)]);
        let name = JobName { job, job_id };
        let facts = facts.of(&name);
        Job {
            name,
            from: span.start_millis(),
            until: span.end_millis(),
            allocation: bytes.sum(),
            vertices: vertices(&totals, &bytes, facts),
            edges: facts.edges(),
            time: Time::of(totals),
        }
    });
    let mut jobs: Vec<Job> = jobs.collect();
    jobs.sort_by_key(|job| Reverse(job.time.busy));
    jobs
}

/// The operators of a chain all run in each of its subtasks. Outside a chain, each has a parallelism of its own.
fn vertices(totals: &[&SeriesTotal], bytes: &Allocations, facts: &JobFacts) -> Vec<Vertex> {
    let vertices = groups(totals, [VERTEX, VERTEX_ID]).map(|([name, id], totals)| {
        let bytes = bytes.of([(VERTEX, &name), (VERTEX_ID, &id)]);
        let is_chain = name.is_some() || id.is_some();
        let at = latest_parallelism(&totals).filter(|_| is_chain);
        let of_chain = is_chain.then(|| loads(&totals, at));
        let skew_of = |totals: &[&SeriesTotal]| {
            let own = loads(totals, at);
            Skew::of(&own, of_chain.as_ref().unwrap_or(&own).len())
        };
        let operators = groups(&totals, [OPERATOR])
            .map(|([name], totals)| operator(name, totals, &bytes, facts, skew_of));
        let mut operators: Vec<Operator> = operators.collect();
        operators.sort_by_key(|operator| Reverse(operator.time.busy));
        let skew = of_chain.as_ref().and_then(|it| Skew::of(it, it.len()));
        Vertex {
            name,
            id,
            skew,
            operators,
            subtasks: subtasks(&totals),
            time: Time::of(totals),
            allocation: bytes.sum(),
        }
    });
    let mut vertices: Vec<Vertex> = vertices.collect();
    vertices.sort_by_key(|vertex| Reverse(vertex.time.busy));
    vertices
}

fn operator(
    name: Option<String>,
    totals: Vec<&SeriesTotal>,
    bytes: &Allocations,
    facts: &JobFacts,
    skew_of: impl Fn(&[&SeriesTotal]) -> Option<Skew>,
) -> Operator {
    let key = name.as_deref().unwrap_or_default();
    let label = |label| {
        totals.iter().filter_map(|it| it.series.labels.get(label)).max().filter(|_| name.is_some())
    };
    Operator {
        description: facts.description(key).map(str::to_owned),
        call_site: label(CALL_SITE)
            .or(facts.call_sites.get(key).map(String::as_str))
            .map(str::to_owned),
        job_description: label(JOB_DESCRIPTION).map(str::to_owned),
        // Only a stage's slowest tasks are subtasks.
        skew: facts.tasks.get(key).map_or_else(|| skew_of(&totals), super::skew::Tasks::skew),
        subtasks: subtasks(&totals),
        time: Time::of(totals),
        allocation: bytes.of([(OPERATOR, &name)]).sum(),
        name,
    }
}

/// In the order of their numbers, and then of their names.
fn subtasks(totals: &[&SeriesTotal]) -> Vec<Subtask> {
    let mut subtasks: Vec<Subtask> = groups(totals, [SUBTASK])
        .filter_map(|([subtask], totals)| {
            Some(Subtask { subtask: subtask?, time: Time::of(totals) })
        })
        .collect();
    subtasks.sort_by_key(|subtask| subtask.subtask.parse().unwrap_or(u64::MAX));
    subtasks
}
