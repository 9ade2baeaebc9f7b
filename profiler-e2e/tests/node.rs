//! Names from a perf map, with Node.js. Each has a `/tmp` of its own, and is PID 1 to itself.

use std::fs;
use std::process::Command;

use profiler_e2e::programs::{prepared, shell, wrap};
use profiler_e2e::{Agent, Collector, Process, Profile, Run, Scratch, Stack, assert_near};

const WITH_MAP: &str = "--perf-basic-prof --interpreted-frames-native-stack";

fn node(milliseconds: u32) -> Command {
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
    // The checkout may be in `/tmp`, so the script is opened first.
    let mut inside = shell(&format!(
        r#"exec 3<"$2"; mount -t tmpfs none /tmp; cd /tmp; cat <&3 >shares.js
           exec "$1" {WITH_MAP} shares.js {milliseconds}"#
    ));
    inside.arg(fs::canonicalize(prepared("node/program")).expect("the link leads to Node.js"));
    wrap(unshare, inside.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/node/shares.js")))
}

/// A frame reads `NAME FILE:LINE:COLUMN`.
fn is_in(stack: &Stack, function: &str) -> bool {
    stack.frames.iter().any(|frame| frame.split(' ').next() == Some(function))
}

#[test]
fn functions_that_cost_one_to_three_read_25_to_75() {
    let Run { profile, workload, samples } =
        Run::of(&Scratch::new(), &mut node(3000), 997, "three");
    assert!(samples >= 2000.0, "only {samples} samples");
    let running = profile.with("state", "running");
    running.assert_share(0.98, "has a whole stack", Stack::is_whole);
    let own = running.filter(|it| it.frames[0] == "_start");
    own.assert_share(0.98, "has its caller", |it| is_in(it, "alternate"));
    let total = workload.measured("one") + workload.measured("three");
    for (name, function, nominal) in [("one", "onePart", 0.25), ("three", "threeParts", 0.75)] {
        let share = own.share(|it| is_in(it, function));
        println!("{name}: {share:.3} of {samples}, {:.4} whole", running.share(Stack::is_whole));
        assert_near(name, share, workload.measured(name) / total, 0.05);
        assert_near(name, share, nominal, 0.05);
    }
}

/// The wait of a Node.js that was blocked before the agent started, after `spoil` has had its way with the map.
fn blocked(spoil: &str) -> Profile {
    let (scratch, collector) = (Scratch::new(), Collector::start());
    let outer = Process::ready(&mut node(1));
    let mut spoiler = shell(spoil);
    spoiler.current_dir(format!("/proc/{}/root/tmp", outer.pid()));
    Process::start(&mut spoiler).finish().assert_success();
    let agent = Agent::start(&scratch, collector.url(), &[&outer], "--window 500ms");
    let window = collector.next_windows(1).remove(0);
    agent.stop();
    let reading = window.profile.with("wait", "pipe").filter(|it| it.label("process") != "unshare");
    let reading = reading.filter(|it| it.frames[0] == "_start");
    assert_near("its wait", reading.seconds(), window.seconds(), 0.05 * window.seconds());
    reading
}

#[test]
fn a_blocked_thread_has_names_whatever_garbage_is_in_the_map() {
    let garbage = r"printf '\0\377 x\n0 ffffffffffff all\nzz 10 y\n' >>perf-1.map; head -c 100000 /bin/sh >>perf-1.map";
    blocked(garbage).assert_share(1.0, "has its function", |it| is_in(it, "alternate"));
}

#[test]
fn a_map_that_need_not_be_the_processs_own_is_not_read() {
    for spoil in [
        "chown 1234 perf-1.map",
        "touch -d yesterday perf-1.map",
        "mv perf-1.map other; ln -s other perf-1.map",
        "ln perf-1.map other",
        "rm perf-1.map; mkfifo perf-1.map",
    ] {
        blocked(spoil)
            .assert_share(1.0, spoil, |it| is_in(it, "[anonymous]") && !is_in(it, "alternate"));
    }
}
