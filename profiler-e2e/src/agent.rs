//! Runs `profiler-agent run`.

use std::process::Command;

use rustix::process::Signal;

use crate::{Outcome, Process, Scratch, http, programs, wait_until};

/// An agent that is sampling, in windows of one second unless its flags say otherwise.
pub struct Agent {
    /// Its process.
    pub process: Process,
    /// Where it serves its health and metrics.
    pub url: String,
}

impl Agent {
    /// Profiles these processes and their descendants. `flags` are given as words.
    #[track_caller]
    pub fn start(scratch: &Scratch, server: &str, scope: &[&Process], flags: &str) -> Self {
        Self::launch(&mut Self::command(scratch, server, scope, flags))
    }

    /// The command that [`Agent::start`] runs.
    #[track_caller]
    pub fn command(scratch: &Scratch, server: &str, scope: &[&Process], flags: &str) -> Command {
        if scope.is_empty() && !flags.contains("--cgroup") {
            crate::assert_in_guest();
        }
        let mut command = programs::agent(&format!("run --server {server} {flags}"));
        for (flag, default) in [("--window", "1s"), ("--listen", "127.0.0.1:0")] {
            if !flags.contains(flag) {
                command.args([flag, default]);
            }
        }
        for process in scope {
            command.args(["--pid", &process.pid().to_string()]);
        }
        if !flags.contains("--state-dir") {
            command.arg("--state-dir").arg(scratch.path("state"));
        }
        command
    }

    /// Runs an agent's command, and waits until it samples.
    #[track_caller]
    pub fn launch(command: &mut Command) -> Self {
        Self::of(Process::start(command))
    }

    /// Waits until an agent that has been started samples.
    #[track_caller]
    pub fn of(mut process: Process) -> Self {
        let url = process.await_url();
        wait_until("the agent to be ready", || {
            http::get(&format!("{url}/readyz"), &[]).status == 200
        });
        Self { process, url }
    }

    /// Waits until a server has answered its heartbeat, and gives its instance id.
    #[track_caller]
    pub fn await_registration(&mut self) -> String {
        const WORDS: &str = "registered as ";
        self.process.await_log(WORDS);
        let log = self.process.log();
        let rest = log.split_once(WORDS).expect("a log only grows").1;
        rest.lines().next().expect("an id follows").to_owned()
    }

    /// The value of a series such as `profiler_agent_samples_total{type="on_cpu"}`; 0 if it is absent.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let metrics = http::get(&format!("{}/metrics", self.url), &[]).text();
        let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.map_or(0.0, |value| value.parse().expect("a metric is a number"))
    }

    /// How many stacks it has taken, of the type `on_cpu` or `off_cpu`.
    #[track_caller]
    pub fn samples(&self, profile_type: &str) -> f64 {
        self.metric(&format!("profiler_agent_samples_total{{type=\"{profile_type}\"}}"))
    }

    /// Waits until it has closed this many more windows.
    #[track_caller]
    pub fn await_windows(&self, count: u32) {
        let closed = || self.metric("profiler_agent_windows_total");
        let goal = closed() + f64::from(count);
        wait_until("the agent to close windows", || closed() >= goal);
    }

    /// Sends SIGTERM, on which it must flush and exit with 0.
    #[track_caller]
    pub fn stop(mut self) -> Outcome {
        self.process.signal(Signal::TERM);
        self.process.finish().succeeded()
    }
}
