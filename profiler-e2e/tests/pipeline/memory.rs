//! Allocations under the default budget and in a capture, and a kill for lack of memory. Weights are read as gigabytes.

use std::time::Instant;

use profiler_e2e::java::Jvm;
use profiler_e2e::{
    Agent, Cgroup, Collector, Process, Scratch, Server, Window, assert_near, unix_now, wait_for,
};
use rustix::process::Signal;

const MUCH: &str = "workload.Allocating.much";

fn allocating(scratch: &Scratch, flags: &'static str) -> Process {
    Process::working(&mut Jvm::jdk(17).with(flags).plain(scratch, "Allocating for-ever"))
}

/// The window's gigabytes over those that the workload has counted in it.
fn ratio(window: &Window, workload: &Process) -> f64 {
    let at = |unix_nanos: i64| {
        let said = workload.stdout();
        let marks = said.lines().filter_map(|it| it.strip_prefix("at ")?.split_once(' '));
        let mut later =
            marks.filter(|(at, _)| at.parse().is_ok_and(|at: i64| at * 1_000_000 >= unix_nanos));
        later.next()?.1.parse::<f64>().ok()
    };
    let [from, until] = [window.interval.start, window.interval.end]
        .map(|it| wait_for("the workload's count", || at(it)));
    window.allocated.with("task", "steady").seconds() * 1e9 / (until - from)
}

#[test]
fn each_window_has_the_jvms_count_and_its_sites_are_found_within_the_budget() {
    let (scratch, collector) = (Scratch::new(), Collector::start());
    let (workload, start) = (allocating(&scratch, "-Xmx128m"), Instant::now());
    let agent = Agent::start(&scratch, collector.url(), &[&workload], "--window 4s");
    for window in collector.next_windows(2) {
        assert_near("the bytes over the JVM's count", ratio(&window, &workload), 1.0, 0.02);
        let steady = window.allocated.with("task", "steady");
        steady.assert_share(0.9, "ends in a method that allocates", |it| {
            it.frames.last().is_some_and(|it| {
                it.starts_with(MUCH) || it.starts_with("workload.Allocating.little")
            })
        });
    }
    let (spent, cpus) = (
        agent.metric("profiler_agent_watching_seconds_total"),
        std::thread::available_parallelism().unwrap(),
    );
    // It starts with a second's worth, and can end a turn only after a report.
    let allowed = 0.001 * cpus.get() as f64 * (start.elapsed().as_secs_f64() + 1.0) + 0.005;
    println!("{spent:.4} s of {allowed:.4}");
    assert!(spent > 0.0 && spent < allowed, "{spent} s of {allowed}");
}

#[test]
fn without_watchpoints_the_totals_stay_and_no_method_is_blamed() {
    let (scratch, collector) = (Scratch::new(), Collector::start());
    let workload = allocating(&scratch, "-Xmx128m");
    let _agent =
        Agent::start(&scratch, collector.url(), &[&workload], "--window 4s --allocation-budget 0%");
    let window = collector.next_windows(1).remove(0);
    assert_near("the bytes over the JVM's count", ratio(&window, &workload), 1.0, 0.02);
    window.allocated.assert_share(0.9999, "is unsampled", |it| it.frames == ["[unsampled]"]);
}

#[test]
fn a_capture_watches_its_threads_outside_the_budget() {
    let scratch = Scratch::new();
    let (server, workload) = (Server::start(&scratch), allocating(&scratch, "-Xmx128m"));
    let mut agent = Agent::start(&scratch, &server.url, &[&workload], "--allocation-budget 0.001%");
    agent.await_registration();
    let id = server.start_capture(r#"{task="steady"}"#, "10m");
    wait_for("samples", || (agent.samples("alloc") >= 200.0).then_some(()));
    server.stop_capture(id);
    server.await_capture(id);

    let folded = server
        .get(&format!("captures/{id}/flamegraph"), &[("type", "alloc"), ("format", "folded")])
        .text();
    assert!(folded.contains(MUCH), "{folded}");
}

#[test]
fn a_kill_for_lack_of_memory_is_on_the_timeline_and_its_last_window_has_names() {
    let scratch = Scratch::new();
    let (server, group) = (Server::start(&scratch), Cgroup::with_memory_limit(&scratch, 200 << 20));
    let jvm = Jvm::jdk(17).with("-XX:MaxDirectMemorySize=8g");
    let [mut victim, mut other] =
        [(); 2].map(|()| Process::ready(&mut jvm.plain(&scratch, "Allocating leak")));
    // All of the leak lies in the window of the kill, or in two.
    let agent = Agent::start(&scratch, &server.url, &[&victim, &other], "--window 10s");
    group.add(&victim);
    let before = unix_now().as_millis();
    victim.finish();
    other.signal(Signal::KILL);
    other.finish();
    let after = unix_now().as_millis();
    agent.stop();

    for query in ["{}", r#"{task="steady",wait="lock"}"#] {
        let kills = server.get("timeline", &[("query", query)]).json()["oom_kills"].clone();
        assert_eq!(
            (&kills[0]["pid"], &kills[0]["labels"]["process"], kills.get(1)),
            (&victim.pid().into(), &"java".into(), None)
        );
        assert!((before..=after).contains(&kills[0]["time"].as_u64().unwrap().into()), "{kills}");
    }
    assert_eq!(
        server.get("timeline", &[("node", "other")]).json()["oom_kills"],
        serde_json::json!([])
    );
    let grown = server.profile(&[("type", "faults"), ("task", "steady")]);
    assert_near("the gigabytes", grown.seconds(), 0.2, 0.02);
    grown.assert_share(0.9, "is in the leak", |it| {
        it.has_calls(&["workload.Allocating.leak", "java.nio.ByteBuffer.allocateDirect"])
    });
    let running = server.profile(&[("task", "steady")]);
    running.assert_share(0.9, "has names", |it| it.has_calls(&["workload.Allocating.leak"]));
}
