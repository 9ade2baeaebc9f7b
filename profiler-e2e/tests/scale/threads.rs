//! Thousands of threads.

use std::fs;
use std::time::Instant;

use profiler_e2e::programs::workload;
use profiler_e2e::{Agent, Collector, Process, Scratch, Window, assert_near, wait_until};

use crate::assert_still_sampling_in_capped_memory;

const BUDGET: f64 = 200.0;

fn online_cpus() -> f64 {
    let statistics = fs::read_to_string("/proc/stat").expect("/proc is mounted");
    // The first such line is the sum of the others.
    (statistics.lines().filter(|line| line.starts_with("cpu")).count() - 1) as f64
}

fn assert_totals_are_exact(windows: &[Window], threads: f64) {
    for window in windows {
        let seconds = window.profile.with("task", "worker").seconds();
        assert_near("a worker's time in a window", seconds / threads, window.seconds(), 0.001);
    }
}

#[test]
fn with_1000_threads_waking_every_20_ms_the_budget_holds_without_bias_and_totals_stay_exact() {
    let scratch = Scratch::new();
    let collector = Collector::start();
    let mut crowd = Process::ready(&mut workload("crowd 1000 20"));
    let agent =
        Agent::start(&scratch, collector.url(), &[&crowd], &format!("--off-cpu-budget {BUDGET}"));
    // The threshold starts at one sampling period, and has to find its level.
    collector.next_windows(2);

    let (start, earlier, settled) =
        (Instant::now(), agent.samples("off_cpu"), collector.windows().len());
    collector.next_windows(5);
    wait_until("2,000 samples", || agent.samples("off_cpu") - earlier >= 2000.0);
    let rate = (agent.samples("off_cpu") - earlier) / start.elapsed().as_secs_f64() / online_cpus();
    assert!(rate < BUDGET * 1.2, "{rate:.0} stacks a second on each CPU");
    agent.stop();

    let windows = collector.windows();
    assert_totals_are_exact(&windows[1..windows.len() - 1], 1000.0);
    let measured = crowd.finish();
    let [short, long] = ["short_rest", "long_rest"].map(|function| measured.measured(function));
    let workers = Window::merge(&windows[settled..]).with("task", "worker");
    let share = workers.share(|stack| stack.has_calls(&["work", "short_rest"]));
    assert_near("the share of the short rests", share, short / (short + long), 0.05);
}

#[test]
fn ten_thousand_threads_have_all_their_time_and_their_stacks() {
    let scratch = Scratch::new();
    let collector = Collector::start();
    let bystander = Process::working(&mut workload("burn-red 600000"));
    let crowd = Process::ready(&mut workload("crowd 10000 2000"));
    let agent = Agent::start(&scratch, collector.url(), &[&crowd, &bystander], "");

    let windows = collector.next_windows(5);
    assert_totals_are_exact(&windows, 10_000.0);
    Window::merge(&windows).with("task", "worker").assert_calls(&["work"], 50_000.0);
    // By now all have begun to rest. Only some hundred of each window's open waits get a stack.
    let workers = Window::merge(&collector.next_windows(4)).with("task", "worker");
    let share = workers.share(|stack| stack.has_calls(&["work", "short_rest"]));
    assert_near("the share of the short rests", share, 0.25, 0.05);
    assert_still_sampling_in_capped_memory(agent, &collector);
}
