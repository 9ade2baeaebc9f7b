//! The agent sees all that is in its scope, and nothing else.

use std::process::Command;

use profiler_e2e::programs::{shell, workload, workload_path, wrap};
use profiler_e2e::{Agent, Cgroup, Collector, Process, Record, Scratch, Window, assert_near};

use crate::{BURN, BURN_RED, BURN_TAN};

fn new_pid_namespace() -> Command {
    shell(r#"exec unshare --pid --fork --mount-proc "$@""#)
}

#[test]
fn a_pid_covers_the_descendants_that_it_already_has_and_no_other_process() {
    let scratch = Scratch::new();
    let _outsider = Process::working(&mut workload("burn-tan 600000"));
    let parent = Process::ready(shell(r#""$1" 500; true"#).arg(workload_path("burn-red")));

    let recording = Record::new(&scratch, "--type full").attach(parent);
    recording.profile.with("state", "running").assert_calls(&BURN_RED, 0.5);
    assert_eq!(recording.profile.values("task"), ["burn-red", "sh"]);
}

#[test]
fn an_agent_inside_a_pid_namespace_records_a_command() {
    let scratch = Scratch::new();
    let _outsider = Process::working(&mut workload("burn-tan 600000"));
    let nested = Record::new(&scratch, "").under(new_pid_namespace());

    let recording = nested.command(&workload("burn 500"));
    recording.assert_burned_in(&BURN);
    assert_eq!(recording.profile.values("process"), ["burn"]);
}

#[test]
fn an_agent_inside_a_pid_namespace_takes_pids_as_it_sees_them() {
    let scratch = Scratch::new();
    // The workload is PID 2 in there, which outside is the parent of all kernel threads.
    let mut beside_workload = shell(r#""$1" 600000 </dev/null & shift; "$@" --pid $!"#);
    beside_workload.arg(workload_path("burn"));
    let record = Record::new(&scratch, "--type full --duration 2s").under(beside_workload);
    let mut nested = record.under(new_pid_namespace());

    Process::start(&mut nested.agent).finish().assert_success();
    nested.read().assert_calls(&BURN, 2.0);
    assert_eq!(nested.read().values("process"), ["burn"]);
}

#[test]
fn a_process_in_a_pid_namespace_below_the_agent_is_profiled() {
    let contained = wrap(new_pid_namespace(), &workload("burn 500"));
    Record::new(&Scratch::new(), "").command(&contained).assert_burned_in(&BURN);
}

fn assert_scope_follows_membership(scratch: &Scratch, top: &Cgroup) {
    let (scope, elsewhere) = (top.child("scope"), top.child("elsewhere"));
    let (first_room, second_room) = (scope.child("first"), scope.child("second"));
    let red = Process::working(&mut workload("burn-red 600000"));
    let tan = Process::ready(&mut workload("burn-tan 0"));
    first_room.add(&red);
    elsewhere.add(&tan);

    let collector = Collector::start();
    let flags = format!("--cgroup {}", scope.path().display());
    let agent = Agent::start(scratch, collector.url(), &[], &flags);
    collector.next_profile().assert_calls(&BURN_RED, 1.0);
    assert_eq!(Window::merge(&collector.windows()).values("process"), ["burn-red"]);

    second_room.add(&tan);
    elsewhere.add(&red);
    // A move may take until the end of a window to be noticed.
    let settled = collector.next_windows(2).remove(1);
    assert_eq!(settled.profile.values("process"), ["burn-tan"]);
    assert_near("the newcomer's time", settled.profile.seconds(), settled.seconds(), 0.01);
    settled.profile.assert_calls(&BURN_TAN, settled.seconds());
    agent.stop();
}

#[test]
fn a_v1_cgroup_gains_a_process_that_joins_and_loses_one_that_leaves() {
    let scratch = Scratch::new();
    assert_scope_follows_membership(&scratch, &Cgroup::v1(&scratch));
}

#[test]
fn a_v2_cgroup_gains_a_process_that_joins_and_loses_one_that_leaves() {
    let scratch = Scratch::new();
    assert_scope_follows_membership(&scratch, &Cgroup::v2(&scratch));
}
