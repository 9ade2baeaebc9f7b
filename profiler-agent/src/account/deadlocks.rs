//! Finds cycles among the threads that wait for each other's locks.

use std::hash::BuildHasher;
use std::sync::Arc;

use profiler_common::identity::{Subject, ThreadId};
use profiler_common::lock::LockKind;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::facts::Stack;

/// A thread that waits for a lock whose holder is known.
#[derive(Clone)]
pub struct Stuck {
    pub subject: Subject,
    pub holder: Subject,
    pub stack: Arc<Stack>,
    pub lock: LockKind,
}

pub struct Deadlock {
    /// The same in every window.
    pub id: u64,
    /// Each waits for the next, and the last for the first.
    pub threads: Vec<Stuck>,
}

/// A thread that only waits for one in a cycle is not a part of it.
pub fn find(stuck: Vec<Stuck>) -> Vec<Deadlock> {
    let mut left: FxHashMap<ThreadId, Stuck> =
        stuck.into_iter().map(|it| (it.subject.thread, it)).collect();
    let mut found = Vec::new();
    for mut next in left.keys().copied().collect::<Vec<_>>() {
        let mut path = Vec::new();
        while let Some(stuck) = left.remove(&next) {
            next = stuck.holder.thread;
            path.push(stuck);
        }
        if let Some(start) = path.iter().position(|it| it.subject.thread == next) {
            let threads = path.split_off(start);
            // A thread's own id is another for each agent.
            let ids = threads
                .iter()
                .map(|it| FxBuildHasher.hash_one((it.subject.process, it.subject.tid)));
            found.push(Deadlock { id: ids.fold(0, u64::wrapping_add), threads });
        }
    }
    found
}
