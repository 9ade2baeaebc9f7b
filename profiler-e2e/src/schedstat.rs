//! The scheduler's own account of a thread, which the profiler's is compared with.

use std::fs;
use std::ops::Sub;

use crate::Process;

/// Seconds since the thread began.
#[derive(Clone, Copy)]
pub struct Schedstat {
    /// On a CPU.
    pub running: f64,
    /// Waiting for one. A wait is added when it ends.
    pub runnable: f64,
}

impl Schedstat {
    /// Reads it for the thread of this name.
    #[track_caller]
    pub fn of(process: &Process, thread: &str) -> Self {
        let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).expect("it runs");
        let mut folders = threads.flatten().map(|entry| entry.path());
        let folder = folders
            .find(|it| {
                fs::read_to_string(it.join("comm")).is_ok_and(|name| name.trim_end() == thread)
            })
            .expect("a thread of this name");
        let text = fs::read_to_string(folder.join("schedstat")).expect("the kernel has schedstat");
        let mut fields =
            text.split(' ').map(|field| field.parse::<f64>().expect("nanoseconds") / 1e9);
        let mut next = || fields.next().expect("three fields");
        Self { running: next(), runnable: next() }
    }
}

impl Sub for Schedstat {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self { running: self.running - earlier.running, runnable: self.runnable - earlier.runnable }
    }
}
