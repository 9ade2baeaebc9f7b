//! Runs `profiler-agent record`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::{Outcome, Process, Profile, Scratch, programs};

const GROUP_BY: [&str; 8] =
    ["process", "task", "state", "wait", "woken_by", "held_by", "job", "operator"];

/// A recording to be made, in the folded format and with every label.
pub struct Record {
    /// The agent's command, still without its scope.
    pub agent: Command,
    file: PathBuf,
}

/// A finished recording.
pub struct Recording {
    /// What the agent wrote.
    pub profile: Profile,
    /// What the workload said.
    pub workload: Outcome,
}

impl Record {
    /// `flags` are given as words. The rate is one that an emulated guest can bear, unless they set it.
    pub fn new(scratch: &Scratch, flags: &str) -> Self {
        let file = scratch.path("profile.folded");
        let mut agent =
            programs::agent(&format!("record --group-by {} {flags}", GROUP_BY.join(",")));
        if !flags.contains("--frequency") {
            agent.args(["--frequency", "199"]);
        }
        agent.arg("-o").arg(&file).current_dir(scratch.root());
        Self { agent, file }
    }

    /// Has `wrapper` start the agent.
    #[must_use]
    pub fn under(self, wrapper: Command) -> Self {
        Self { agent: programs::wrap(wrapper, &self.agent), file: self.file }
    }

    /// Has the agent start the workload.
    #[track_caller]
    pub fn command(mut self, workload: &Command) -> Recording {
        let workload =
            Outcome::of(self.agent.arg("--").args(programs::words(workload))).succeeded();
        Recording { profile: self.read(), workload }
    }

    /// Attaches to a workload that is ready, and lets it run to its end.
    #[track_caller]
    pub fn attach(mut self, mut workload: Process) -> Recording {
        let mut agent = self.start(&workload);
        let workload = workload.finish().succeeded();
        agent.finish().assert_success();
        Recording { profile: self.read(), workload }
    }

    /// Attaches to a process, and returns the agent once it samples. Without a duration it outlasts the process.
    #[track_caller]
    pub fn start(&mut self, workload: &Process) -> Process {
        if !self.agent.get_args().any(|it| it == "--duration") {
            self.agent.args(["--duration", "10m"]);
        }
        let mut agent = Process::start(self.agent.args(["--pid", &workload.pid().to_string()]));
        agent.await_log("recording");
        agent
    }

    /// What the agent wrote.
    #[track_caller]
    pub fn read(&self) -> Profile {
        Profile::from_folded(&fs::read_to_string(&self.file).expect("a recording"), &GROUP_BY)
    }
}

impl Recording {
    /// [`Profile::assert_calls`] with the time that the workload reported as `burned`.
    #[track_caller]
    pub fn assert_burned_in(&self, calls: &[&str]) {
        self.profile.assert_calls(calls, self.workload.measured("burned"));
    }
}
