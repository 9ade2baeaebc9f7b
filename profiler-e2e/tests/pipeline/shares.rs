//! Functions get the share of the time that they really took.

use profiler_e2e::programs::workload;
use profiler_e2e::{Agent, Process, Profile, Recording, Scratch, Server, Stack, assert_near};

/// Profiles a workload from start to end. With 2,000 samples, 5 points are over 4 standard errors.
fn profile(scratch: &Scratch, line: &str, profile_type: &str, flags: &str) -> Recording {
    let server = Server::start(scratch);
    let mut process = Process::ready(&mut workload(line));
    // It keeps the scope from becoming empty, and belongs to another process.
    let bystander = Process::ready(&mut workload("burn 0"));
    let flags = format!("--frequency 997 {flags}");
    let agent = Agent::start(scratch, &server.url, &[&process, &bystander], &flags);

    let workload = process.finish().succeeded();
    agent.await_windows(1);
    let samples = agent.samples(profile_type);
    assert!(samples >= 2000.0, "only {samples} samples");
    agent.stop();
    let profile = server.profile(&[("type", profile_type), ("query", r#"{process!="burn"}"#)]);
    Recording { profile, workload }
}

fn share_of_first(profile: &Profile, functions: [&str; 2]) -> f64 {
    let [first, second] = functions.map(|function| profile.under(function).seconds());
    first / (first + second)
}

#[test]
fn one_to_three_below_a_libc_callback_reads_25_to_75_with_whole_stacks() {
    let scratch = Scratch::new();
    let Recording { profile, workload } = profile(&scratch, "shares", "on_cpu", "");

    for (function, share) in [("one_part", 0.25), ("three_parts", 0.75)] {
        assert_near(function, profile.share(|it| it.has_calls(&[function])), share, 0.05);
        profile.assert_calls(&["sort", "compare", function], workload.measured(function));
    }
    profile.assert_share(0.99, "reaches _start or the thread's entry", Stack::is_whole);
    assert_near("the main thread's share", profile.share(|it| it.frames[0] == "_start"), 0.5, 0.05);
    let burned = workload.measured("one_part") + workload.measured("three_parts");
    scratch.assert_cpu_time("the total", profile.seconds(), burned, burned * 0.05);
}

fn assert_naps_keep_their_proportion(flags: &str) {
    let Recording { profile, workload } = profile(&Scratch::new(), "naps 50", "off_cpu", flags);
    let [short, long] = ["short_naps", "long_nap"].map(|function| workload.measured(function));
    let share = share_of_first(&profile, ["short_naps", "long_nap"]);
    assert_near("the share of the short naps", share, short / (short + long), 0.05);
    profile.assert_calls(&["_start", "main", "short_naps"], short);
    profile.assert_calls(&["_start", "main", "long_nap"], long);
}

#[test]
fn a_hundred_short_sleeps_and_one_long_one_show_in_their_true_proportion() {
    assert_naps_keep_their_proportion("--off-cpu-budget 1000");
}

#[test]
fn the_proportion_holds_when_stacks_are_taken_at_switch_out() {
    assert_naps_keep_their_proportion("--off-cpu-budget 1000 --off-cpu-stacks switch-out");
}
