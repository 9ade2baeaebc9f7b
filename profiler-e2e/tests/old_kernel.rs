//! The refusal of a kernel that is too old. It runs only in a guest that has one.

use profiler_e2e::programs::{agent, shell, words};
use profiler_e2e::{Agent, Collector, Outcome, Record, Scratch, assert_in_guest};

const OLDEST_SUPPORTED: &str = "5.17";

#[test]
fn check_names_the_oldest_kernel_that_works() {
    assert_in_guest();
    Outcome::of(&mut agent("check")).assert_refusal(&[OLDEST_SUPPORTED]);
}

#[test]
fn run_refuses_to_start() {
    assert_in_guest();
    let scratch = Scratch::new();
    let collector = Collector::start();
    Outcome::of(&mut Agent::command(&scratch, collector.url(), &[], ""))
        .assert_refusal(&[OLDEST_SUPPORTED]);
}

#[test]
fn record_refuses_before_it_runs_the_command() {
    assert_in_guest();
    let scratch = Scratch::new();
    let mut record = Record::new(&scratch, "");
    Outcome::of(record.agent.arg("--").args(words(&shell("touch started"))))
        .assert_refusal(&[OLDEST_SUPPORTED]);
    assert!(!scratch.path("started").exists());
}
