//! What agents read of a job besides its time: its edges, its plan, and how long its tasks took.
//!
//! A fact travels as a stack of synthetic frames, in a series of a type of its own that has its job's labels. So it is
//! shipped, held back, rolled up and deleted with the job's time, and a job's facts are one series however many they are.

use std::time::Duration;

use crate::{FrameKind, Labels, Profile, ProfileType, TypeId};

/// The [name](TypeId::name) of their type.
pub(crate) const FACTS: &str = "job_facts";

/// A fact's value is the number of times that it was reported.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the fields are named after the labels that they hold")]
pub enum JobFact {
    /// A vertex reads this data set.
    Input { vertex_id: String, data_set: String },
    /// A vertex writes it.
    Output { vertex_id: String, data_set: String },
    /// What a stage computes, or the operators whose names have this number in brackets, as `[6]`.
    Description { operator: String, text: String },
    /// The line of the program that made a stage.
    CallSite { operator: String, text: String },
    /// A task has ended, and took this long.
    Task { operator: String, millis: u64 },
    /// The task that has this `subtask` label has taken this long so far.
    SlowTask { operator: String, subtask: String, millis: u64, has_ended: bool },
}

impl JobFact {
    /// The type of their series.
    pub fn type_id() -> TypeId {
        TypeId::new([FACTS, "facts", "count", "", ""])
    }

    /// A task's duration to three digits, so that a million tasks are a few thousand facts at most.
    pub fn millis(duration: Duration) -> u64 {
        let millis = u64::try_from((duration.as_micros() + 500) / 1000).unwrap_or(u64::MAX);
        let unit = 10_u64.pow(millis.checked_ilog10().unwrap_or(0).saturating_sub(2));
        millis.saturating_add(unit / 2) / unit * unit
    }

    /// Reports it `count` times.
    pub fn add_to(&self, profile: &mut Profile, labels: Labels, count: u64) {
        let names = self.frames();
        let frames: Vec<_> =
            names.iter().map(|it| profile.frame(it, FrameKind::Synthetic)).collect();
        let stack = profile.stack(frames);
        let series = profile.series(ProfileType::Imported(Self::type_id()), labels);
        profile.add(series, stack, count);
    }

    fn frames(&self) -> Vec<String> {
        let of = |frames: &[&str]| frames.iter().map(|&frame| frame.to_owned()).collect();
        match self {
            Self::Input { vertex_id, data_set } => of(&["input", vertex_id, data_set]),
            Self::Output { vertex_id, data_set } => of(&["output", vertex_id, data_set]),
            Self::Description { operator, text } => of(&["description", operator, text]),
            Self::CallSite { operator, text } => of(&["call site", operator, text]),
            Self::Task { operator, millis } => of(&["task", operator, &millis.to_string()]),
            Self::SlowTask { operator, subtask, millis, has_ended } => {
                let kind = if *has_ended { "slow task" } else { "running task" };
                of(&[kind, operator, subtask, &millis.to_string()])
            }
        }
    }

    /// Reads a stack, root first. A kind that only a newer agent knows gives none.
    pub fn of_frames(frames: &[&str]) -> Option<Self> {
        let (&[kind, first, second], rest) = frames.split_first_chunk()?;
        let (first, second) = (first.to_owned(), second.to_owned());
        Some(match (kind, rest) {
            ("input", []) => Self::Input { vertex_id: first, data_set: second },
            ("output", []) => Self::Output { vertex_id: first, data_set: second },
            ("description", []) => Self::Description { operator: first, text: second },
            ("call site", []) => Self::CallSite { operator: first, text: second },
            ("task", []) => Self::Task { operator: first, millis: second.parse().ok()? },
            ("slow task" | "running task", [millis]) => Self::SlowTask {
                operator: first,
                subtask: second,
                millis: millis.parse().ok()?,
                has_ended: kind == "slow task",
            },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_keeps_three_digits() {
        let micros = [0, 499, 12_500, 999_400, 1_004_000, 11_949_000, 11_951_000, 3_599_000_000];
        assert_eq!(
            micros.map(|it| JobFact::millis(Duration::from_micros(it))),
            [0, 0, 13, 999, 1000, 11_900, 12_000, 3_600_000]
        );
    }

    #[test]
    fn a_stack_that_is_no_known_fact_is_passed_over() {
        for frames in [&["task", "stage 1"][..], &["task", "stage 1", "soon"], &["new", "a", "b"]] {
            assert_eq!(JobFact::of_frames(frames), None);
        }
    }
}
