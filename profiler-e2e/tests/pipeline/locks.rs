//! The holders of native locks, the counts of waits, and deadlocks.

use profiler_e2e::contention::{Convoy, deadlocks};
use profiler_e2e::programs::{rust_convoy, workload};
use profiler_e2e::{Agent, Collector, Process, Scratch};

const SECTIONS: [&str; 2] = ["long_section", "short_section"];

#[test]
fn a_convoy_on_a_pthread_mutex_blames_its_holder_and_has_its_counts() {
    let scratch = Scratch::new();
    let convoy = Convoy::run(&scratch, &mut workload("convoy 6000"));
    convoy.assert_blames_the_holder("", SECTIONS);
    convoy.assert_counts();
}

#[test]
fn so_does_one_whose_holds_are_shorter_than_the_sampling_period() {
    let scratch = Scratch::new();
    let convoy = Convoy::run(&scratch, &mut workload("convoy 250"));
    convoy.assert_blames_the_holder("", SECTIONS);
    convoy.assert_counts();
}

#[test]
fn so_does_one_on_rusts_mutex() {
    let scratch = Scratch::new();
    let convoy = Convoy::run(&scratch, &mut rust_convoy());
    convoy
        .assert_blames_the_holder("", ["rust_convoy::long_section", "rust_convoy::short_section"]);
    convoy.assert_counts();
}

#[test]
fn a_deadlock_of_mutexes_that_is_older_than_the_agent_is_found_without_its_bystanders() {
    let scratch = Scratch::new();
    let stuck = Process::ready(&mut workload("deadlock"));
    let cycle = [
        "first in take waits for second",
        "second in take waits for third",
        "third in take waits for first",
    ];
    assert_eq!(deadlocks(&scratch, &stuck, |it| it == "take"), [cycle]);

    let collector = Collector::start();
    let agent = Agent::start(&scratch, collector.url(), &[&stuck], "");
    let window = collector.next_windows(3).remove(2).profile;
    agent.stop();
    for (task, wait, holder) in [
        ("bystander", "lock", "first"),
        ("patient", "lock", "main"),
        ("signalled", "condition", ""),
    ] {
        let own = window.with("task", task);
        assert_eq!([own.values("wait"), own.values("held_by")], [[wait], [holder]], "{task}");
    }
}
