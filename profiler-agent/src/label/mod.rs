//! The values of the labels.

mod descriptors;
mod process;
mod rules;
mod task;
mod wait;

pub use descriptors::Descriptors;
pub use process::{ProcessNames, Processes};
use profiler_common::clock::State;
use profiler_model::{Labels, labels};
pub use rules::Rules;
pub use task::{StackReader, Task, Verdict};
pub use wait::WaitReason;

/// The labels that only the agent may set.
pub const OWN_LABELS: [&str; 7] = [
    labels::NODE,
    labels::PROCESS,
    labels::SOURCE,
    labels::TASK,
    labels::STATE,
    labels::WAIT,
    labels::WOKEN_BY,
];

/// The labels that runtimes and frameworks can give a task.
pub const FRAMEWORK_LABELS: [&str; 9] = [
    labels::JOB,
    labels::JOB_ID,
    labels::JOB_GROUP,
    labels::SQL_EXECUTION_ID,
    labels::VERTEX,
    labels::VERTEX_ID,
    labels::OPERATOR,
    labels::SUBTASK,
    labels::ROLE,
];

/// The labels that all of a thread's series have, given those of the agent.
pub fn of_thread(fixed: &Labels, process: &ProcessNames, task: &Task) -> Labels {
    let mut all = fixed.clone();
    for (name, value) in task.labels.iter() {
        all.set(name, value);
    }
    all.set(labels::PROCESS, &process.process);
    if all.get(labels::SERVICE_NAME).is_none() {
        all.set(labels::SERVICE_NAME, labels::shorten_value(&process.service));
    }
    all.set(labels::TASK, &task.name);
    all
}

pub fn state(state: State) -> &'static str {
    match state {
        State::Running => "running",
        State::Runnable => "runnable",
        State::Sleeping => "sleeping",
        State::Uninterruptible => "uninterruptible",
    }
}

/// A task's name without its numbering, so that a pool of wakers is one value rather than hundreds.
fn unnumbered(task: &str) -> String {
    let is_separator = |letter: char| "-_ #:/.".contains(letter);
    let words = task.split_inclusive(is_separator).filter(|word| {
        let bare = word.trim_end_matches(is_separator);
        bare.is_empty() || !bare.bytes().all(|byte| byte.is_ascii_digit())
    });
    let name: String = words.collect();
    match name.trim_end_matches(|letter: char| letter.is_ascii_digit() || is_separator(letter)) {
        "" => task.to_owned(),
        name => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbering_goes_and_digits_inside_words_stay() {
        let names =
            ["pool-3-thread-7", "GC Thread#12", "worker3", "log4j-2", "kworker/0:1", "42", "main"];
        assert_eq!(
            names.map(unnumbered),
            ["pool-thread", "GC Thread", "worker", "log4j", "kworker", "42", "main"]
        );
    }
}
