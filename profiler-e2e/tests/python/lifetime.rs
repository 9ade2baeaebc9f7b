//! Pythons that start after the agent, and elsewhere than it.

use std::process::Command;

use profiler_e2e::programs::wrap;
use profiler_e2e::python::Python;
use profiler_e2e::{Record, Recording, Scratch};

#[test]
fn a_python_that_starts_later_in_its_own_pid_namespace_has_frames_and_thread_names() {
    let scratch = Scratch::new();
    let script = Python::SYSTEM.script(&scratch, "calls 300");
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc"]);
    let mut record = Record::new(&scratch, "");
    record.agent.envs(script.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let Recording { profile, workload } = record.command(&wrap(unshare, &script));

    let thread = profile.with("task", "the thread for through_c ✓");
    let calls = ["__main__.through_c", "native_call", "__main__.called_back", "native_leaf"];
    thread.assert_calls(&calls, workload.measured("through_c"));
}
