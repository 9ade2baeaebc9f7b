//! Thread time by state and by wait, and how evenly subtasks share the work.

use std::{cmp::Reverse, collections::BTreeMap};

use profiler_model::{
    ProfileType, Series,
    labels::{OTHER, STATE, WAIT},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::Subtask;
use crate::query::helpers::is_helper;

const RUNNING: &str = "running";
const IDLE: &str = "idle";
const BACKPRESSURE: &str = "backpressure";
/// One of those two, where it cannot be told which.
const MAILBOX: &str = "mailbox";
/// Stands for a `state` or `wait` label that is missing.
const UNKNOWN: &str = "unknown";

/// Nanoseconds. The states add up to the total, and so do the waits together with the state `running`.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Time {
    pub total: u64,
    /// All but the waits for input and for room to put output, and the time that helper threads are blocked.
    pub busy: u64,
    /// The part of the total that helper threads spent.
    helpers: u64,
    states: BTreeMap<String, u64>,
    waits: BTreeMap<String, u64>,
}

impl Time {
    pub(super) fn of<'a>(totals: impl IntoIterator<Item = &'a (Series, u64)>) -> Self {
        let mut time = Self::default();
        for (series, value) in totals {
            let add = |sum: &mut u64| *sum = sum.saturating_add(*value);
            let (state, wait) = state_and_wait(series);
            add(&mut time.total);
            add(time.states.entry(state.to_owned()).or_default());
            if let Some(wait) = wait {
                add(time.waits.entry(wait.to_owned()).or_default());
            }
            if is_busy(series, wait) {
                add(&mut time.busy);
            }
            if is_helper(&series.labels) {
                add(&mut time.helpers);
            }
        }
        time
    }
}

/// A helper that is blocked, such as a fetcher on its source, holds up no record that the task has.
fn is_busy(series: &Series, wait: Option<&str>) -> bool {
    match wait {
        None | Some("cpu" | "throttled") => true,
        Some(IDLE | BACKPRESSURE | MAILBOX) => false,
        Some(_) => !is_helper(&series.labels),
    }
}

fn state_and_wait(series: &Series) -> (&str, Option<&str>) {
    if series.profile_type == ProfileType::OnCpu {
        return (RUNNING, None);
    }
    let state = series.labels.get(STATE).unwrap_or(UNKNOWN);
    let implied = if state == "runnable" { "cpu" } else { UNKNOWN };
    (state, Some(series.labels.get(WAIT).unwrap_or(implied)))
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Skew {
    /// The busiest subtask's busy time over the mean: 1 if all do the same, and their number if one does it all.
    pub ratio: f64,
    /// The busiest subtask.
    pub subtask: String,
}

impl Skew {
    /// `parallelism` also counts the subtasks that are not in the list because they have no time here.
    pub(super) fn of(subtasks: &[Subtask], parallelism: usize) -> Option<Self> {
        let busiest = single(subtasks).min_by_key(|subtask| Reverse(subtask.time.busy))?;
        let sum: u128 = single(subtasks).map(|subtask| u128::from(subtask.time.busy)).sum();
        (parallelism > 1 && sum > 0).then(|| Self {
            ratio: busiest.time.busy as f64 * parallelism as f64 / sum as f64,
            subtask: busiest.subtask.clone(),
        })
    }
}

/// Leaves out `[other]`, which stands for any number of subtasks.
pub(super) fn single(subtasks: &[Subtask]) -> impl Iterator<Item = &Subtask> {
    subtasks.iter().filter(|subtask| subtask.subtask != OTHER)
}
