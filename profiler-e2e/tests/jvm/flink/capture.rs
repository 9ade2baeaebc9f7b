//! A capture finds the threads of an operator by the chain that they run.

use profiler_e2e::{Agent, Profile, Server};
use serde_json::Value;

use super::Run;
use super::labels::PAIR;

const OPERATOR: (&str, &str) = PAIR[1];

pub struct Captured {
    status: Value,
    profile: Profile,
}

impl Captured {
    /// Stops the agent after the capture, so that it has sent all of it however far behind it is.
    pub fn take(server: &Server, mut agent: Agent) -> Self {
        let id = server.start_capture(&format!("{{operator={:?}}}", OPERATOR.0), "1s");
        agent.process.await_log(&format!("capture {id} has ended"));
        agent.stop();
        let status = server.await_capture(id);
        Self { status, profile: server.capture_profile(id, "operator,subtask,state") }
    }
}

impl Run {
    pub fn a_capture_of_an_operator_takes_its_threads_and_keeps_only_its_stacks(&self) {
        let Captured { status, profile } = &self.captured;
        assert_eq!(status["status"], "complete", "{status}");
        assert_eq!(status["agents"][0]["threads"], 2, "{status}");
        assert_eq!(profile.values("operator"), [OPERATOR.0]);
        assert_eq!(profile.values("subtask"), ["0", "1"]);
        let function = format!("workload.Costs${}.map", OPERATOR.1);
        let running = profile.with("state", "running");
        running.assert_share(0.9, "is in its function", |stack| stack.has_calls(&[&function]));
    }
}
