//! Processes are followed through fork, exec and exit.

use std::fs;

use profiler_e2e::programs::{workload, workload_path};
use profiler_e2e::{Process, Record, Recording, Scratch, wait_until};

use crate::{BURN_RED, BURN_TAN};

/// The two programs have different functions at the same addresses.
fn assert_each_has_only_its_own_names(Recording { profile, workload }: &Recording) {
    let (red, tan) = (profile.with("process", "burn-red"), profile.with("process", "burn-tan"));
    red.assert_calls(&BURN_RED, workload.measured("burned"));
    tan.assert_calls(&BURN_TAN, workload.measured("burned"));
    red.assert_absent("tan_leaf");
    tan.assert_absent("red_leaf");
}

#[test]
fn forked_children_and_orphans_are_profiled() {
    let scratch = Scratch::new();
    let family = Process::ready(&mut workload("family"));
    let Recording { profile, workload } = Record::new(&scratch, "").attach(family);
    profile.assert_calls(&["_start", "main", "as_child"], workload.measured("child"));
    profile.assert_calls(&["_start", "main", "as_grandchild"], workload.measured("grandchild"));
}

#[test]
fn an_exec_does_not_inherit_the_old_names() {
    let mut red_then_tan = workload("burn-red 400");
    red_then_tan.arg(workload_path("burn-tan")).arg("400");
    assert_each_has_only_its_own_names(&Record::new(&Scratch::new(), "").command(&red_then_tan));
}

#[test]
fn a_reused_pid_does_not_inherit_the_old_names() {
    let mut same_pid = workload("pid_reuse");
    same_pid.args(["burn-red", "burn-tan"].map(workload_path));
    assert_each_has_only_its_own_names(&Record::new(&Scratch::new(), "").command(&same_pid));
}

#[test]
fn a_process_whose_main_thread_has_exited_is_profiled() {
    let scratch = Scratch::new();
    let headless = Process::ready(&mut workload("headless"));
    wait_until("the main thread to be a zombie", || {
        fs::read_to_string(format!("/proc/{}/stat", headless.pid())).unwrap().contains(") Z ")
    });
    let recording = Record::new(&scratch, "").attach(headless);
    recording.assert_burned_in(&["survive", "work_alone"]);
    assert_eq!(recording.profile.values("process"), ["headless"]);
}
