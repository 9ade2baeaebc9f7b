//! Waits that repeat themselves are cheaper to sample, and keep their shares.

use profiler_e2e::programs::workload;
use profiler_e2e::{Agent, Collector, Process, Profile, Scratch, Window, assert_near, wait_until};

/// The waits of a task, and the share of the first kind by the workload's own clock.
fn profile(mode: &str, task: &str, budget: u32, samples: f64) -> (Profile, f64) {
    let (scratch, collector) = (Scratch::new(), Collector::start());
    let mut habits = Process::ready(&mut workload(&format!("habits {mode}")));
    let flags = format!("--frequency 997 --off-cpu-budget {budget}");
    let agent = Agent::start(&scratch, collector.url(), &[&habits], &flags);
    habits.go();
    collector.next_windows(1);
    let (earlier, settled) = (agent.samples("off_cpu"), collector.windows().len());
    wait_until("enough samples", || agent.samples("off_cpu") - earlier >= samples);
    agent.stop();
    let measured = habits.finish();
    let [first, second] = ["first", "second"].map(|name| measured.measured(name));
    (Window::merge(&collector.windows()[settled..]).with("task", task), first / (first + second))
}

#[test]
fn over_the_budget_a_place_that_is_sampled_less_keeps_its_share() {
    let (profile, expected) = profile("polls", "poller", 300, 2000.0);
    let share = profile.share(|stack| stack.has_calls(&["polls", "poll_once"]));
    assert_near("the share of the polls", share, expected, 0.05);
}

#[test]
fn one_call_that_takes_two_paths_through_the_kernel_shows_each_for_its_own_waits() {
    // Half of the samples are the writer's.
    let (profile, expected) = profile("reads", "reader", 10_000, 4000.0);
    let blocked = profile.with("state", "sleeping");
    for (function, expected) in [("pipe_read", expected), ("unix_stream_", 1.0 - expected)] {
        let share = blocked.share(|stack| stack.frames.iter().any(|it| it.contains(function)));
        assert_near(function, share, expected, 0.05);
    }
}
