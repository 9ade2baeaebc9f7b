//! What a task's own threads spend their time on, by the names that a verdict gives as its cause.

use std::collections::BTreeMap;

use profiler_model::labels::{ACTIVITY, JVM, OPERATOR, TASK, VERTEX, activity};

use crate::query::{
    operators::time::{BACKPRESSURE, IDLE, MAILBOX, UNKNOWN, state_and_wait},
    totals::SeriesTotal,
};

pub const COMPUTE: &str = "compute";
pub const CPU: &str = "cpu";
pub const THROTTLED: &str = "throttled";
pub const GC: &str = "gc";
pub const PYTHON: &str = "python";
pub const SKEW: &str = "skew";
/// They are causes whether the thread runs or waits.
pub const ACTIVITIES: [&str; 6] = [
    activity::SETUP,
    activity::CHECKPOINT,
    activity::STATE,
    activity::SERIALIZATION,
    activity::SHUFFLE,
    activity::SPILL,
];
/// Where a framework does not say when a thread has no input, any of these may be that.
const PLAIN_WAITS: [&str; 6] = ["timer", "lock", "condition", "network", "pipe", "other"];

enum Kind<'a> {
    Work(&'a str),
    /// A wait that may as well be for input.
    Doubtful,
    Idle,
    Backpressure,
    /// One of the last two.
    Mailbox,
}

fn kind(total: &SeriesTotal) -> Kind<'_> {
    let labels = &total.series.labels;
    let activity = labels.get(ACTIVITY);
    let may_await_input = || match (labels.get(VERTEX), labels.get(OPERATOR)) {
        (Some(vertex), operator) => operator.unwrap_or(vertex).starts_with("Source: "),
        // An agent that does not name the JVM does not know when these threads are idle either.
        (None, _) if labels.get(JVM).is_none() => true,
        (None, Some(operator)) if operator.starts_with("stage ") => false,
        (None, _) => !labels.get(TASK).is_some_and(|it| it.ends_with("-StreamThread")),
    };
    match state_and_wait(&total.series).1 {
        _ if activity == Some(activity::SETUP) => Kind::Work(activity::SETUP),
        _ if activity == Some(activity::ALIGNMENT) => Kind::Idle,
        None => Kind::Work(activity.filter(|it| ACTIVITIES.contains(it)).unwrap_or(COMPUTE)),
        Some(IDLE) => Kind::Idle,
        Some(BACKPRESSURE) => Kind::Backpressure,
        Some(MAILBOX) => Kind::Mailbox,
        Some(UNKNOWN) => Kind::Doubtful,
        Some(wait) if PLAIN_WAITS.contains(&wait) && may_await_input() => Kind::Doubtful,
        Some(wait) => Kind::Work(wait),
    }
}

/// In nanoseconds. As in Flink's own figures, the time in which a task starts or ends is in none but `setup`.
#[derive(Clone, Default)]
pub struct Work {
    pub total: f64,
    pub causes: BTreeMap<String, f64>,
    pub doubtful: f64,
    pub idle: f64,
    pub backpressure: f64,
    pub setup: f64,
}

impl Work {
    pub fn of(totals: &[&SeriesTotal]) -> Self {
        let mut work = Self::default();
        for total in totals {
            let value = total.value as f64;
            match kind(total) {
                Kind::Work(activity::SETUP) => {
                    work.setup += value;
                    continue;
                }
                Kind::Work(cause) => *work.causes.entry(cause.to_owned()).or_default() += value,
                Kind::Doubtful => work.doubtful += value,
                Kind::Idle => work.idle += value,
                Kind::Backpressure => work.backpressure += value,
                Kind::Mailbox => {}
            }
            work.total += value;
        }
        work
    }

    /// The time in which it surely had something to do.
    pub fn busy(&self) -> f64 {
        self.causes.values().fold(0.0, |sum, time| sum + time)
    }

    pub fn share(&self, part: f64) -> f64 {
        if self.total > 0.0 { part / self.total } else { 0.0 }
    }

    /// A limit and a collector are mended without touching the code, so a third is enough for them. All code waits a little
    /// for a CPU, so that must be most.
    pub fn cause(&self) -> &str {
        let has = |cause, share: f64| {
            self.causes.get(cause).is_some_and(|time| *time > share * self.busy())
        };
        let outer = [(THROTTLED, 1.0 / 3.0), (GC, 1.0 / 3.0), (CPU, 0.5)]
            .into_iter()
            .find(|(cause, share)| has(*cause, *share));
        let inner = self
            .causes
            .iter()
            .filter(|(cause, _)| *cause != CPU)
            .max_by(|one, other| one.1.total_cmp(other.1));
        outer.map(|(cause, _)| cause).or(inner.map(|(cause, _)| cause.as_str())).unwrap_or(COMPUTE)
    }
}

/// Whether a cause stops any code alike, so that the code to look at is what runs.
pub fn is_outer(cause: &str) -> bool {
    [THROTTLED, GC, CPU].contains(&cause)
}

/// The operator that has most of the time of this cause, if one has.
pub fn operator_of(totals: &[&SeriesTotal], cause: &str) -> Option<String> {
    let is_of_cause = |total: &&&SeriesTotal| match kind(total) {
        Kind::Work(_) if is_outer(cause) => state_and_wait(&total.series).1.is_none(),
        Kind::Work(own) => own == cause,
        _ => false,
    };
    let mut times = BTreeMap::<Option<&str>, u128>::new();
    for total in totals.iter().filter(is_of_cause) {
        *times.entry(total.series.labels.get(OPERATOR)).or_default() += u128::from(total.value);
    }
    let sum: u128 = times.values().sum();
    times.into_iter().find(|(_, time)| 2 * time > sum)?.0.map(str::to_owned)
}
