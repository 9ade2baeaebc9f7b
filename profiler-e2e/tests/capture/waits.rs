//! Off-CPU time carries its reason, and who ended it.

use profiler_e2e::programs::{shell, workload};
use profiler_e2e::{Cgroup, Process, Profile, Record, Recording, Scratch, assert_near};

/// Checks the waiter's total and its reason, and returns the time that it was blocked for.
fn assert_blocked_on(kind: &str, reason: &str) -> Profile {
    let scratch = Scratch::new();
    let record = Record::new(&scratch, "--type off_cpu");
    let Recording { profile, workload } = record.command(&workload(&format!("waits {kind}")));

    let (waiter, off_cpu) = (profile.with("task", "waiter"), workload.measured("off_cpu"));
    assert_near("the waiter's time off the CPU", waiter.seconds(), off_cpu, off_cpu * 0.1);
    let blocked = waiter.filter(|stack| stack.label("state") != "runnable");
    blocked.assert_calls(&["keep_waiting", "wait_once"], blocked.seconds());

    let blocked = blocked.under("wait_once");
    blocked.assert_share(0.95, &format!("has wait={reason}"), |it| it.label("wait") == reason);
    blocked
}

fn assert_label(blocked: &Profile, name: &str, value: &str) {
    blocked.assert_share(0.95, &format!("has {name}={value}"), |it| it.label(name) == value);
}

#[test]
fn a_mutex_is_a_lock_and_its_holder_is_the_waker() {
    let blocked = assert_blocked_on("mutex", "lock");
    assert_label(&blocked, "woken_by", "holder");
    assert_label(&blocked, "held_by", "holder");
    assert_label(&blocked, "state", "sleeping");
}

#[test]
fn a_socket_is_the_network() {
    assert_blocked_on("socket", "network");
}

#[test]
fn a_pipe_is_a_pipe_and_its_writer_is_the_waker() {
    assert_label(&assert_blocked_on("pipe", "pipe"), "woken_by", "sender");
}

#[test]
fn fsync_is_the_disk_and_uninterruptible() {
    assert_label(&assert_blocked_on("fsync", "disk"), "state", "uninterruptible");
}

#[test]
fn a_sleep_is_a_timer_and_has_no_waker() {
    assert_eq!(assert_blocked_on("timer", "timer").values("woken_by"), [""]);
}

#[test]
fn a_waker_outside_the_scope_is_not_named() {
    let scratch = Scratch::new();
    let mut outsider = Process::ready(shell(
        "mkfifo fifo; echo ready; read -r go; for round in $(seq 10); do sleep 0.05; echo; done >fifo",
    ).current_dir(scratch.root()));
    let reader = Process::ready(shell("echo ready; exec cat fifo").current_dir(scratch.root()));
    let mut record = Record::new(&scratch, "--type off_cpu");
    let mut agent = record.start(&reader);
    outsider.go();
    agent.finish().assert_success();

    let profile = record.read();
    assert!(profile.with("wait", "pipe").seconds() > 0.4, "{profile}");
    assert_eq!(profile.values("woken_by"), [""]);
}

#[test]
fn a_wait_counts_even_if_it_is_ended_before_the_thread_has_left_its_cpu() {
    let scratch = Scratch::new();
    let record = Record::new(&scratch, "--type wait_count");
    let Recording { profile, workload } = record.command(&workload("hasty"));

    // Counts stand in the place of nanoseconds. The thread may also block while it starts and ends.
    let [waits, switches] =
        [profile.with("task", "sleeper").seconds(), workload.measured("switches")]
            .map(|it| it * 1e9);
    assert!(switches >= 20.0, "it has blocked only {switches} times");
    assert_near("the number of waits", waits, switches, 5.0);
}

#[test]
fn a_cpu_limit_is_throttling() {
    let scratch = Scratch::new();
    let limited = Cgroup::with_cpu_limit(&scratch);
    let burner = Process::ready(&mut workload("recursion 1 500"));
    limited.add(&burner);
    let Recording { profile, .. } = Record::new(&scratch, "--type off_cpu").attach(burner);

    let (throttled, expected) = (profile.with("wait", "throttled"), limited.throttled_seconds());
    assert!(expected > 0.5, "the limit held the workload back for only {expected} s");
    assert_near("the throttled time", throttled.seconds(), expected, expected * 0.15);
    assert_eq!(throttled.values("state"), ["runnable"]);
    throttled.assert_calls(&["_start", "main", "bottom"], expected);
}

#[test]
fn queueing_behind_other_work_is_not_throttling() {
    let scratch = Scratch::new();
    let states = Process::ready(&mut workload("states"));
    let mut record = Record::new(&scratch, "--type off_cpu --duration 2s");
    record.start(&states).finish().assert_success();

    let starved = record.read().with("task", "starved");
    starved.assert_calls(&["keep_starving"], 1.8);
    assert_eq!(starved.values("state"), ["runnable"]);
    assert_eq!(starved.values("wait"), ["cpu"]);
}
