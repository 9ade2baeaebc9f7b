//! A verdict, as data and as a sentence.

use std::{collections::BTreeMap, fmt::Write};

use profiler_model::{
    TimeRange, TypeSelection,
    labels::{ACTIVITY, OPERATOR, ROLE, SUBTASK, VERTEX, VERTEX_ID, WAIT, activity, role},
    selector::Matcher,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    allocator::Allocator,
    work::{ACTIVITIES, COMPUTE, PYTHON, Work, is_outer},
};
use crate::query::{
    Query,
    operators::{JobFacts, JobName, Skew},
};

const MAX_RIVALS: usize = 4;

/// What follows "spends 80% of its time".
const PHRASES: [(&str, &str); 19] = [
    (COMPUTE, "computing"),
    ("serialization", "serialising"),
    ("state", "in its state back end"),
    ("checkpoint", "in checkpoints"),
    ("setup", "starting or restoring its state"),
    ("async", "waiting for room in its async queue"),
    ("shuffle", "fetching shuffle blocks"),
    ("spill", "spilling to disk"),
    (PYTHON, "waiting for its Python worker"),
    ("gc", "paused for garbage collection"),
    ("throttled", "throttled by its CPU limit"),
    ("cpu", "waiting for a CPU"),
    ("lock", "blocked on a lock"),
    ("condition", "waiting for a condition, a thread or a future"),
    ("network", "blocked on the network"),
    ("disk", "blocked on a disk"),
    ("pipe", "blocked on a pipe"),
    ("timer", "sleeping on a timer"),
    ("other", "blocked in other waits"),
];

#[derive(Serialize, ToSchema)]
pub struct Verdict {
    #[serde(flatten)]
    name: JobName,
    /// The time that was judged, in Unix milliseconds. It starts after any rescaling.
    from: i64,
    until: i64,
    #[serde(rename = "verdict")]
    outcome: Outcome,
    /// All of it, for people.
    text: String,
    bottleneck: Option<Finding>,
    /// Others that would be named without it.
    rivals: Vec<Finding>,
    vertices: Vec<Load>,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Bottleneck,
    None,
    /// The figures neither show one nor rule one out.
    Unknown,
}

/// Shares of the time of a vertex's own threads, as Flink counts them.
#[derive(Clone, Serialize, ToSchema)]
pub struct Load {
    pub vertex: Option<String>,
    pub vertex_id: Option<String>,
    busy: f64,
    idle: f64,
    backpressure: f64,
}

impl Load {
    pub fn new(vertex: Option<String>, vertex_id: Option<String>, work: &Work) -> Self {
        let [busy, idle, backpressure] =
            [work.busy() + work.doubtful, work.idle, work.backpressure].map(|it| work.share(it));
        Self { vertex, vertex_id, busy, idle, backpressure }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Finding {
    pub vertex: Option<String>,
    pub vertex_id: Option<String>,
    /// Only if it has most of the cause's time.
    pub operator: Option<String>,
    pub description: Option<String>,
    /// Only if the cause is `skew`. The shares are then this one's.
    pub subtask: Option<String>,
    pub cause: String,
    /// What most of the time goes to. It differs from the cause only under skew.
    pub work: String,
    pub method: Option<String>,
    /// Only if the work is `gc`.
    pub allocator: Option<Allocator>,
    /// The share of its time in which it had work.
    pub busy: f64,
    /// That share, by what it went to.
    pub causes: BTreeMap<String, f64>,
    /// For a stage, its share of all tasks' time, with the stages that have the same plan.
    pub share_of_job: Option<f64>,
    pub skew: Option<Skew>,
    /// The vertices that wait for it, nearest first.
    pub holds_up: Vec<Load>,
    /// The selector of the flame graph that shows its code.
    pub query: String,
    /// And that graph's type.
    #[serde(rename = "type")]
    pub profile_type: String,
    /// Whether the work is that of the threads that feed Python workers.
    #[serde(skip)]
    pub is_of_feeder: bool,
}

pub fn named(name: Option<&str>) -> String {
    name.map_or_else(|| "its one pool of threads".to_owned(), |name| format!("“{name}”"))
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

impl Finding {
    pub fn new(operator: Option<String>, work: &Work, facts: &JobFacts) -> Self {
        Self {
            vertex: None,
            vertex_id: None,
            description: operator.as_ref().and_then(|it| facts.description(it)).map(str::to_owned),
            operator,
            subtask: None,
            cause: work.cause().to_owned(),
            work: work.cause().to_owned(),
            method: None,
            allocator: None,
            busy: work.share(work.busy()),
            causes: work
                .causes
                .iter()
                .map(|(cause, time)| (cause.clone(), work.share(*time)))
                .collect(),
            share_of_job: None,
            skew: None,
            holds_up: Vec::new(),
            query: String::new(),
            profile_type: String::new(),
            is_of_feeder: false,
        }
    }

    /// Narrows its job's query to the stacks that show its code, and keeps that.
    pub fn narrow(&mut self, job: &Query) -> Query {
        let (mut selector, work) = (job.selector.clone(), self.work.as_str());
        // Flink's Python workers do not know their operators.
        let is_in_worker = work == PYTHON && self.vertex.is_none();
        let vertex = self.vertex.as_ref().filter(|_| self.vertex_id.is_none());
        let subtask = self.subtask.as_ref().filter(|_| !is_in_worker && !self.is_of_feeder);
        for (label, value) in [
            (VERTEX_ID, self.vertex_id.as_ref()),
            (VERTEX, vertex),
            (OPERATOR, self.operator.as_ref()),
            (SUBTASK, subtask),
        ] {
            if let Some(value) = value {
                selector.push(Matcher::equal(label, value));
            }
        }
        selector.push(match (is_in_worker, self.is_of_feeder) {
            (true, _) => Matcher::equal(ROLE, role::PYTHON),
            (_, true) => Matcher::equal(ROLE, role::HELPER),
            _ => Matcher::none_of(ROLE, role::ALL),
        });
        let types = if is_in_worker {
            TypeSelection::Full
        } else if work == COMPUTE {
            selector.push(Matcher::one_of(ACTIVITY, ["", activity::TIMER]));
            TypeSelection::OnCpu
        } else if is_outer(work) {
            TypeSelection::OnCpu
        } else {
            selector.push(Matcher::equal(
                if ACTIVITIES.contains(&work) { ACTIVITY } else { WAIT },
                work,
            ));
            TypeSelection::Full
        };
        (self.query, self.profile_type) = (selector.to_string(), types.to_string());
        Query { selector, types, ..job.clone() }
    }

    fn subject(&self) -> String {
        named(self.vertex.as_deref().or(self.operator.as_deref()))
    }

    fn sentences(&self, job: &JobName) -> Result<String, std::fmt::Error> {
        let mut text = format!("The bottleneck is {}", self.subject());
        if let Some(share) = self.share_of_job {
            write!(text, ", with {} of the tasks’ time", percent(share))?;
        }
        let seconds = |nanos: u64| nanos as f64 / 1e9;
        match (
            &self.subtask,
            self.skew.as_ref().and_then(|it| it.tasks).filter(|_| self.cause != self.work),
        ) {
            (subtask, Some(times)) => write!(
                text,
                ". It is skewed: {} {} {:.1} s, and the median of {} tasks is {:.1} s. That task",
                subtask
                    .as_ref()
                    .map_or_else(|| "a task".to_owned(), |it| format!("partition {it}")),
                if times.running { "has run for" } else { "took" },
                seconds(times.longest),
                times.tasks,
                seconds(times.median)
            )?,
            (Some(subtask), None) => write!(
                text,
                ". It is skewed: subtask {subtask} is busy {} of the time, over twice as much as the others. That subtask",
                percent(self.busy)
            )?,
            _ if self.share_of_job.is_some() => text += ". It",
            _ => write!(text, ". It is busy {} of the time, and", percent(self.busy))?,
        }
        let phrase = PHRASES
            .iter()
            .find(|(cause, _)| *cause == self.work)
            .map_or("blocked", |(_, phrase)| phrase);
        write!(
            text,
            " spends {} {phrase}",
            percent(self.causes.get(&self.work).copied().unwrap_or(0.0))
        )?;
        if let Some(operator) = self
            .operator
            .as_deref()
            .filter(|it| self.vertex.as_deref().is_some_and(|vertex| vertex != *it))
        {
            write!(text, ", mostly in {}", named(Some(operator)))?;
        }
        if let Some(it) = &self.allocator {
            let name = it
                .operator
                .as_deref()
                .or(it.vertex.as_deref())
                .or(it.task.as_deref())
                .or(it.job.as_deref());
            let whose = if it.task.is_some() { "the thread " } else { "" };
            write!(text, ". The most is allocated by {whose}{}", named(name))?;
            if it.job.is_some() && it.job != job.job {
                write!(text, " of the job {}", named(it.job.as_deref()))?;
            }
            write!(text, ", {} of all", percent(it.share))?;
        }
        if let Some(method) = self.allocator.as_ref().map_or(&self.method, |it| &it.method) {
            write!(text, ", at {method}")?;
        }
        if let Some((nearest, further)) = self.holds_up.split_first() {
            let (name, share) = (named(nearest.vertex.as_deref()), percent(nearest.backpressure));
            write!(text, ". It holds up {name}, which is back-pressured {share} of the time")?;
            if !further.is_empty() {
                write!(text, ", and {} more", further.len())?;
            }
        }
        Ok(text + ".")
    }
}

/// A verdict that lacks its methods.
pub struct Judgement {
    pub outcome: Outcome,
    /// Why there is no finding.
    pub reason: String,
    /// The worst comes first.
    pub findings: Vec<Finding>,
    pub loads: Vec<Load>,
}

impl Judgement {
    pub fn of(mut findings: Vec<Finding>) -> Self {
        findings.truncate(1 + MAX_RIVALS);
        Self { outcome: Outcome::Bottleneck, reason: String::new(), findings, loads: Vec::new() }
    }

    pub fn none(reason: &str) -> Self {
        Self {
            outcome: Outcome::None,
            reason: format!("No bottleneck shows: {reason}."),
            ..Self::of(Vec::new())
        }
    }

    pub fn unknown(reason: &str) -> Self {
        Self {
            outcome: Outcome::Unknown,
            reason: format!("No bottleneck can be named: {reason}."),
            ..Self::of(Vec::new())
        }
    }
}

impl Verdict {
    pub fn new(name: JobName, span: TimeRange, was_rescaled: bool, judgement: Judgement) -> Self {
        let mut findings = judgement.findings.into_iter();
        let (bottleneck, rivals) = (findings.next(), findings.collect::<Vec<_>>());
        let mut text =
            bottleneck.as_ref().and_then(|it| it.sentences(&name).ok()).unwrap_or(judgement.reason);
        if !rivals.is_empty() {
            let names = rivals.iter().map(|it| format!("{} ({})", it.subject(), it.cause));
            text = format!("{text} Close behind: {}.", names.collect::<Vec<_>>().join(", "));
        }
        if was_rescaled {
            text += " The job was rescaled, and only the time since then counts.";
        }
        let (from, until) = (span.start_millis(), span.end_millis());
        Self {
            name,
            from,
            until,
            outcome: judgement.outcome,
            text,
            bottleneck,
            rivals,
            vertices: judgement.loads,
        }
    }
}
