//! Every thread's time adds up, whatever happens to the samples.

use profiler_e2e::programs::{agent, workload};
use profiler_e2e::{
    Agent, Collector, Outcome, Process, Record, Recording, Schedstat, Scratch, Window, assert_near,
    wait_until,
};
use rustix::process::Signal;

#[test]
fn each_window_holds_all_the_time_of_every_thread_and_the_stack_of_one_that_never_wakes() {
    let scratch = Scratch::new();
    let collector = Collector::start();
    let states = Process::ready(&mut workload("states"));
    let agent = Agent::start(&scratch, collector.url(), &[&states], "");
    let windows = collector.next_windows(4);
    agent.stop();

    for window in &windows {
        assert_eq!(window.interval.start % 1_000_000_000, 0, "a window is not aligned");
        for task in ["burning", "napping", "never-waking", "starved"] {
            assert_near(task, window.profile.with("task", task).seconds(), 1.0, 0.01);
        }
    }
    // This thread blocked before the agent started. The partial first and last windows count too.
    let all = collector.windows();
    for window in all.iter().filter(|window| window.seconds() > 0.0) {
        let blocked = window.profile.with("task", "never-waking");
        assert_eq!(blocked.values("state"), ["sleeping"]);
        blocked.assert_calls(&["never_wake"], window.seconds());
    }
    assert!(all.is_sorted_by(|a, b| a.interval.end == b.interval.start), "windows leave a gap");
}

#[test]
fn a_wait_has_the_same_stack_whether_it_is_seen_while_open_or_as_it_ends() {
    let scratch = Scratch::new();
    let collector = Collector::start();
    let naps = Process::working(&mut workload("naps 10000"));
    let agent = Agent::start(&scratch, collector.url(), &[&naps], "");
    // Most windows end in the middle of a long nap.
    let profile = Window::merge(&collector.next_windows(5));
    agent.stop();

    let asleep = profile.under("long_nap").with("state", "sleeping");
    let first = asleep.stacks().first().expect("a long nap");
    assert!(asleep.stacks().iter().all(|it| it.frames == first.frames), "they differ:\n{asleep}");
}

fn record_naps(flags: &str) -> Recording {
    Record::new(&Scratch::new(), &format!("--type full {flags}")).command(&workload("naps 8"))
}

/// `stackless` seconds of the short naps are known to have no stack.
fn assert_naps_have_their_stacks_and_total(recording: &Recording, stackless: f64) {
    let Recording { profile, workload } = recording;
    let short = workload.measured("short_naps") - stackless;
    profile.assert_calls(&["_start", "main", "long_nap"], workload.measured("long_nap"));
    profile.assert_calls(&["_start", "main", "short_naps"], short);
    let napped = workload.measured("long_nap") + short;
    assert_near("the time in main", profile.under("main").seconds(), napped, napped * 0.05);
}

#[test]
fn short_and_long_waits_have_their_stacks() {
    assert_naps_have_their_stacks_and_total(&record_naps(""), 0.0);
}

#[test]
fn waits_have_their_stacks_also_when_those_are_taken_at_switch_out() {
    let recording = record_naps("--off-cpu-stacks switch-out");
    // As a short nap starts, nothing tells that the machine will stretch it beyond a period.
    let unsampled = recording.profile.under("[unsampled]").seconds();
    let stackless = unsampled.min(recording.workload.measured("overslept"));
    assert_naps_have_their_stacks_and_total(&recording, stackless);
}

#[test]
fn a_long_wait_keeps_its_stack_at_switch_out_among_short_ones_in_many_places() {
    let scratch = Scratch::new();
    let record = Record::new(&scratch, "--type full --off-cpu-stacks switch-out");
    let Recording { profile, workload } = record.command(&workload("detours 30"));
    profile.assert_calls(&["_start", "main", "long_nap"], workload.measured("long_nap"));
}

#[test]
fn check_says_when_stacks_are_taken_at_switch_out() {
    let _turn = Scratch::new();
    let report = |flags| Outcome::of(&mut agent(flags)).succeeded().stdout;
    assert!(report("check --off-cpu-stacks switch-out").contains("switch-out"));
    assert!(!report("check").contains("switch-out"), "this kernel has a resume hook");
}

#[test]
fn records_lost_to_a_full_ring_are_counted_and_logged_and_cost_no_time() {
    let scratch = Scratch::new();
    let collector = Collector::start();
    let deep = Process::working(&mut workload("recursion 100 600000"));
    let flags = "--frequency 199 --ring-size 64KiB";
    let agent = Agent::start(&scratch, collector.url(), &[&deep], flags);
    collector.next_windows(1);

    // 300 samples of 100 frames are several times what the ring holds.
    agent.process.signal(Signal::STOP);
    let stopped = Schedstat::of(&deep, "recursion");
    wait_until("the ring to overflow", || {
        (Schedstat::of(&deep, "recursion") - stopped).running > 1.5
    });
    agent.process.signal(Signal::CONT);

    collector.next_profile().assert_calls(&["_start", "main", "bottom"], 1.0);
    assert!(agent.metric(r#"profiler_agent_lost_total{reason="ring_full"}"#) >= 100.0);
    assert!(agent.stop().log.contains("lost"));

    let windows = collector.windows();
    let elapsed =
        (windows[windows.len() - 1].interval.end - windows[0].interval.start) as f64 / 1e9;
    assert_near("the total", Window::merge(&windows).seconds(), elapsed, elapsed * 0.01);
}
