//! Very many threads, processes, binaries and mappings: the agent keeps up, in bounded memory.

mod binaries;
mod habits;
mod threads;

use profiler_e2e::{Agent, Collector, Window};

/// Peak resident memory, mapped files included. It is less than the largest binary tested.
const MEMORY_CAP_MEBIBYTES: u64 = 384;

/// Ends a test whose scope includes a working `burn-red`, which must not have suffered.
#[track_caller]
fn assert_still_sampling_in_capped_memory(agent: Agent, collector: &Collector) {
    let windows = collector.next_windows(2);
    let bystander = Window::merge(&windows).with("process", "burn-red");
    bystander.assert_calls(&["_start", "main", "outer", "red_leaf"], 2.0);
    let peak = agent.process.peak_mebibytes();
    assert!(peak < MEMORY_CAP_MEBIBYTES, "the agent had {peak} MiB resident");
    agent.stop();
}
