//! Profiles a workload up to its last report.

use std::process::Command;

use crate::{Agent, Collector, Outcome, Process, Profile, Scratch, Window, wait_until};

/// What the agent and the workload said.
pub struct Run {
    /// From the workload's start to a window after its last report.
    pub profile: Profile,
    /// How it ended.
    pub workload: Outcome,
    /// How many on-CPU stacks the agent took.
    pub samples: f64,
}

impl Run {
    /// The workload must live on after it has reported `last`, until its input ends.
    #[track_caller]
    pub fn of(scratch: &Scratch, command: &mut Command, frequency: u32, last: &str) -> Self {
        let collector = Collector::start();
        let mut process = Process::ready(command);
        let flags = format!("--frequency {frequency} --window 500ms");
        let agent = Agent::start(scratch, collector.url(), &[&process], &flags);
        process.go();
        wait_until("the workload's last report", || {
            process.stdout().contains(&format!("\n{last} ")) || !process.is_running()
        });
        collector.next_windows(1);
        let (samples, windows) = (agent.samples("on_cpu"), collector.windows());
        let log = agent.stop().log;
        assert!(!log.contains("only native frames"), "{log}");
        Self { profile: Window::merge(&windows), workload: process.finish().succeeded(), samples }
    }
}
