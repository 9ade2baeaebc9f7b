//! The two ways of costing less, the governor and on-CPU only, keep the totals and the shares.

use profiler_e2e::{
    Agent, Collector, Outcome, Process, Profile, Record, Recording, Scratch, Server, Window,
    assert_near, programs, wait_until,
};

const PARTS: [&str; 2] = ["one_part", "three_parts"];

/// Lets the workloads run, and compares the profile with the CPU time that they measured.
fn assert_shares(
    scratch: &Scratch,
    workloads: &mut [Process],
    profile: impl FnOnce() -> Profile,
) -> Profile {
    workloads.iter_mut().for_each(Process::go);
    let outcomes: Vec<Outcome> = workloads.iter_mut().map(|it| it.finish().succeeded()).collect();
    let measured = PARTS.map(|part| outcomes.iter().map(|it| it.measured(part)).sum::<f64>());
    let (all, total) = (profile(), measured[0] + measured[1]);
    let running = all.with("state", "running");
    scratch.assert_cpu_time("the CPU time", running.seconds(), total, 0.02 * total);
    assert_near(
        "the share of one part",
        running.under(PARTS[0]).seconds() / total,
        measured[0] / total,
        0.05,
    );
    running.assert_share(0.98, "is whole", profiler_e2e::Stack::is_whole);
    all
}

#[test]
fn above_its_budget_the_agent_takes_fewer_samples_says_so_and_stays_right() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let mut workloads = [(); 2].map(|()| Process::ready(&mut programs::workload("shares")));
    let flags = "--frequency 9973 --cpu-budget 0.0001%";
    let mut agent = Agent::start(&scratch, &server.url, &workloads.each_ref(), flags);
    agent.process.await_log("it takes 1 sample in 16");
    assert_near("the metric", agent.metric("profiler_agent_thinning"), 16.0, 0.0);
    wait_until("the registry to say so", || {
        server.get("agents", &[]).text().contains("--cpu-budget")
    });

    let mut samples = 0.0;
    let profile = assert_shares(&scratch, &mut workloads, || {
        agent.await_windows(2);
        samples = agent.samples("on_cpu");
        agent.stop();
        server.profile(&[("type", "full"), ("group_by", "state")])
    });
    let expected = profile.with("state", "running").seconds() * 9973.0 / 16.0;
    assert!(samples >= 2000.0, "{samples}");
    assert_near("the samples", samples, expected, 0.15 * expected);
}

#[test]
fn on_cpu_only_has_the_kernels_cpu_time_and_no_waits() {
    let scratch = Scratch::new();
    let collector = Collector::start();
    let mut workloads = [Process::ready(&mut programs::workload("shares"))];
    let agent =
        Agent::start(&scratch, collector.url(), &[&workloads[0]], "--frequency 997 --on-cpu-only");
    let profile = assert_shares(&scratch, &mut workloads, || {
        agent.await_windows(2);
        assert!(agent.samples("on_cpu") >= 2000.0 && agent.samples("off_cpu") == 0.0);
        agent.stop();
        Window::merge(&collector.windows())
    });
    assert_eq!(profile.values("state"), ["running"]);
}

#[test]
fn on_cpu_only_keeps_the_time_of_a_child_that_ends_just_before_the_recording() {
    let scratch = Scratch::new();
    let script =
        programs::wrap(programs::shell(r#""$@"; true"#), &programs::workload("recursion 20 300"));
    let Recording { profile, workload } = Record::new(&scratch, "--on-cpu-only").command(&script);
    let burned = workload.measured("burned");
    scratch.assert_cpu_time(
        "its CPU time",
        profile.with("process", "recursion").seconds(),
        burned,
        0.1 * burned,
    );
}
