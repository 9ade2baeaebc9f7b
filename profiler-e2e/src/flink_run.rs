//! The Flink job, profiled into a server, for tests of what reads the server.

use crate::java::{Flink, Jvm};
use crate::{Agent, Process, Scratch, Server, unix_now, wait_until};

/// The job, in the pod `shop/taskmanager-0`, and an agent that still profiles it.
pub struct FlinkRun {
    /// The agent.
    pub agent: Agent,
    /// Unix milliseconds. The server has all windows between the two.
    pub span: [u64; 2],
    _job: Process,
}

impl FlinkRun {
    /// The costlier of the two operators that compute.
    pub const OPERATOR: &str = "Enrich with customer history";

    /// Returns once [`Self::OPERATOR`] has run for two seconds. `flags` are the agent's, given as words.
    #[track_caller]
    pub fn start(scratch: &Scratch, server: &Server, flags: &str) -> Self {
        Self::of(scratch, server, "hot slow", flags)
    }

    /// The same with these pipelines, given as words, of which one must be `hot`.
    #[track_caller]
    pub fn of(scratch: &Scratch, server: &Server, pipelines: &str, flags: &str) -> Self {
        let mut job = Process::ready(&mut Jvm::jdk(17).flink(scratch, Flink::V2_3, pipelines));
        let flags = format!("--frequency 499 --label namespace=shop,pod=taskmanager-0 {flags}");
        let agent = Agent::start(scratch, &server.url, &[&job], &flags);
        agent.await_windows(2);
        job.go();

        let from = unix_now().as_secs();
        let since = |seconds: u64| {
            let (from, until) = (seconds.to_string(), (seconds + 3600).to_string());
            server
                .profile(&[("operator", Self::OPERATOR), ("from", &from), ("until", &until)])
                .seconds()
        };
        wait_until("the job to work", || since(from) > 2.0);
        let until = unix_now().as_secs() + 1;
        wait_until("the window after the span", || since(until) > 0.0);
        Self { agent, span: [from * 1000, until * 1000], _job: job }
    }
}
