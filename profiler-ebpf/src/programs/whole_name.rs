//! Reads a Java thread's whole name as it renames itself. A Spark thread does so for every task, so by
//! the time that the agent could look, the name would be another.

use core::hint::black_box;

use profiler_common::identity::Subject;
use profiler_common::record::{WholeName, kind};

use super::kernel::{UserMemory, read_user};
use super::task::Task;
use super::{maps, ring};

/// Gives the thread's `JavaThread`.
#[inline(always)]
pub fn send(task: Task, subject: &Subject) -> Option<u64> {
    let runtime = maps::runtime(&subject.process)?.jvm()?;
    // The agent has yet to find a thread that has only just started.
    let find = || {
        let known = maps::runtime_thread(&subject.thread);
        known.or_else(|| runtime.threads.find_new(subject.own_tid, &mut UserMemory).ok())
    };
    let java_thread = if task.0 == Task::current().0 { find() } else { None };
    let found = java_thread.and_then(|thread| runtime.names.follow(thread, &mut UserMemory).ok());
    let (address, length, coder) = found.unwrap_or_default();
    ring::send(|name: &mut WholeName| {
        (name.kind, name.subject, name.coder) = (kind::WHOLE_NAME, *subject, coder);
        let bytes = name.bytes.get_mut(..black_box(length as usize));
        name.length = if bytes.is_some_and(|bytes| read_user(bytes, address)) { length } else { 0 };
        // What the agent wants to read of this thread or its task may soon be gone.
        true
    });
    java_thread
}
