//! The labels of a series. Where two sources have a value for one, the later in this order counts:
//!
//! 1. the agent's own flags;
//! 2. the thread's runtime and framework;
//! 3. the application of a worker's parent;
//! 4. the rules, which only add, and then the JVM;
//! 5. the pod;
//! 6. the names of the process and the task, and the service unless it has one by then;
//! 7. the work that the stack was taken in, and what a framework reads in the stack;
//! 8. the state, the reason for waiting, the waker, the peer, and the lock with its holder.

use profiler_common::clock::State;
use profiler_common::lock::LockKind;
use profiler_model::{Labels, labels};

use crate::account::{Cause, Entry, ProcessNames};
use crate::facts::{Task, WaitReason};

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

/// Those that are given where a series has room, from the least needed on. No room is kept for them.
pub const DETAIL_LABELS: [&str; 9] = [
    labels::CODEGEN_ID,
    labels::CALL_SITE,
    labels::JOB_DESCRIPTION,
    labels::PLAN_OPERATOR,
    labels::LOCK,
    labels::PEER,
    labels::HELD_BY,
    labels::JVM,
    labels::ACTIVITY,
];

/// Takes details out of a series that has more labels than a server takes.
pub fn fit(all: &mut Labels) {
    for detail in DETAIL_LABELS {
        if all.len() > labels::MAX_LABELS {
            all.set(detail, "");
        }
    }
}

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

pub fn of_series(
    fixed: &Labels,
    entry: &Entry,
    reason: Option<WaitReason>,
    read: &[(&str, String)],
) -> Labels {
    let mut all = of_thread(fixed, &entry.process, &entry.task);
    let of_stack = entry.cause.as_ref().and_then(|cause| cause.stack.trace.labels.as_deref());
    for (name, value) in of_stack.into_iter().flat_map(Labels::iter) {
        all.set(name, value);
    }
    for (name, value) in read {
        all.set(name, value);
    }
    all.set(labels::STATE, state(entry.state));
    if let Some(reason) = reason {
        all.set(labels::WAIT, reason.as_str());
    }
    if reason == Some(WaitReason::Alignment) {
        all.set(labels::ACTIVITY, labels::activity::ALIGNMENT);
    }
    all
}

/// Adds those that name others. A draft does without them, as they are limited only later.
pub fn add_others(all: &mut Labels, cause: &Cause) {
    if let Some(waker) = &cause.waker {
        all.set(labels::WOKEN_BY, waker);
    }
    if let Some(peer) = cause.peer {
        all.set(labels::PEER, peer.to_string());
    }
}

/// For a wait that is known to be for a lock.
pub fn add_lock(all: &mut Labels, cause: &Cause) {
    let class = cause.stack.trace.lock.as_deref().map(labels::shorten_value);
    if let Some(name) = if cause.lock == Some(LockKind::Gil) { Some("GIL") } else { class } {
        all.set(labels::LOCK, name);
    }
}

fn state(state: State) -> &'static str {
    match state {
        State::Running => "running",
        State::Runnable => "runnable",
        State::Sleeping => "sleeping",
        State::Uninterruptible => "uninterruptible",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_with_too_many_labels_loses_only_as_many_details() {
        let names = (2..labels::MAX_LABELS)
            .map(|it| format!("own{it}"))
            .chain(DETAIL_LABELS.map(str::to_owned));
        let mut all: Labels = names.map(|name| (name, "x")).collect();
        fit(&mut all);
        assert_eq!(
            (all.len(), all.only(&DETAIL_LABELS).to_string()),
            (64, r#"{activity="x",jvm="x"}"#.to_owned())
        );
    }
}
