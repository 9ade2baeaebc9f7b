//! Sorts series into jobs, vertices, operators and subtasks.
//!
//! A series that lacks a level's labels goes to that level's nameless entry, so the tree has one shape for every
//! framework, and jobs, vertices and operators each add up to the level above.

use std::{cmp::Reverse, collections::BTreeMap};

use profiler_model::{
    Labels, Series,
    labels::{JOB, JOB_ID, OPERATOR, ROLE, SUBTASK, VERTEX, VERTEX_ID},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Skew, Time, shared, time};

type Total = (Series, u64);

#[derive(Serialize, ToSchema)]
pub struct Job {
    #[serde(rename = "job")]
    pub name: Option<String>,
    #[serde(rename = "job_id")]
    pub id: Option<String>,
    pub time: Time,
    pub vertices: Vec<Vertex>,
}

#[derive(Serialize, ToSchema)]
pub struct Vertex {
    #[serde(rename = "vertex")]
    pub name: Option<String>,
    #[serde(rename = "vertex_id")]
    pub id: Option<String>,
    pub time: Time,
    pub skew: Option<Skew>,
    pub operators: Vec<Operator>,
    pub subtasks: Vec<Subtask>,
}

#[derive(Serialize, ToSchema)]
pub struct Operator {
    #[serde(rename = "operator")]
    pub name: Option<String>,
    pub time: Time,
    pub skew: Option<Skew>,
    subtasks: Vec<Subtask>,
}

#[derive(Serialize, ToSchema)]
pub struct Subtask {
    /// The label's value, which a rule may make anything.
    pub subtask: String,
    pub time: Time,
}

pub(super) fn is_part_of_a_job(labels: &Labels) -> bool {
    [JOB, JOB_ID, VERTEX, VERTEX_ID, OPERATOR].iter().any(|name| labels.get(name).is_some())
        && !labels.get(ROLE).is_some_and(|role| shared::ROLES.contains(&role))
}

/// The jobs among these series. Jobs, vertices and operators come busiest first.
pub fn jobs<'a>(totals: impl IntoIterator<Item = &'a Total>) -> Vec<Job> {
    let totals: Vec<&Total> =
        totals.into_iter().filter(|(series, _)| is_part_of_a_job(&series.labels)).collect();
    let mut jobs: Vec<Job> = groups(&totals, [JOB, JOB_ID])
        .map(|([name, id], time, totals)| Job { name, id, time, vertices: vertices(&totals) })
        .collect();
    jobs.sort_by_key(|job| Reverse(job.time.busy));
    jobs
}

fn vertices(totals: &[&Total]) -> Vec<Vertex> {
    let vertices = groups(totals, [VERTEX, VERTEX_ID]).map(|([name, id], time, totals)| {
        let subtasks = subtasks(&totals);
        let is_chain = name.is_some() || id.is_some();
        let parallelism = is_chain.then(|| time::single(&subtasks).count());
        let skew = parallelism.and_then(|parallelism| Skew::of(&subtasks, parallelism));
        Vertex { name, id, time, skew, operators: operators(&totals, parallelism), subtasks }
    });
    let mut vertices: Vec<Vertex> = vertices.collect();
    vertices.sort_by_key(|vertex| Reverse(vertex.time.busy));
    vertices
}

/// The operators of a chain all run in each of its subtasks. Outside a chain, each has a parallelism of its own.
fn operators(totals: &[&Total], chain_parallelism: Option<usize>) -> Vec<Operator> {
    let operators = groups(totals, [OPERATOR]).map(|([name], time, totals)| {
        let subtasks = subtasks(&totals);
        let parallelism = chain_parallelism.unwrap_or_else(|| time::single(&subtasks).count());
        Operator { name, time, skew: Skew::of(&subtasks, parallelism), subtasks }
    });
    let mut operators: Vec<Operator> = operators.collect();
    operators.sort_by_key(|operator| Reverse(operator.time.busy));
    operators
}

/// In the order of their numbers, and then of their names.
fn subtasks(totals: &[&Total]) -> Vec<Subtask> {
    let mut subtasks: Vec<Subtask> = groups(totals, [SUBTASK])
        .filter_map(|([subtask], time, _)| Some(Subtask { subtask: subtask?, time }))
        .collect();
    subtasks.sort_by_key(|subtask| subtask.subtask.parse().unwrap_or(u64::MAX));
    subtasks
}

/// Each combination of these labels' values, in order, with its time and its series.
fn groups<'a, const N: usize>(
    totals: &[&'a Total],
    names: [&str; N],
) -> impl Iterator<Item = ([Option<String>; N], Time, Vec<&'a Total>)> {
    let mut groups = BTreeMap::<_, Vec<&Total>>::new();
    for &total in totals {
        groups.entry(names.map(|name| total.0.labels.get(name))).or_default().push(total);
    }
    groups.into_iter().map(|(values, totals)| {
        (values.map(|value| value.map(str::to_owned)), Time::of(totals.iter().copied()), totals)
    })
}
