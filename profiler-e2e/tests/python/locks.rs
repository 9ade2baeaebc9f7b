//! The holders of the interpreter's lock and of `threading`'s, and deadlocks.

use profiler_e2e::contention::{Convoy, deadlocks};
use profiler_e2e::python::Python;
use profiler_e2e::{Agent, Collector, Outcome, Process, Scratch};

const SECTIONS: [&str; 2] = ["__main__.long_section", "__main__.short_section"];

pub fn check_convoys(python: Python) {
    for (kind, label) in [("gil", "GIL"), ("lock", "")] {
        let scratch = Scratch::new();
        let convoy = Convoy::run(&scratch, &mut python.script(&scratch, &format!("convoy {kind}")));
        convoy.assert_blames_the_holder(label, SECTIONS);
        convoy.assert_counts();
    }
}

pub fn check_deadlocks(python: Python) {
    let scratch = Scratch::new();
    let stuck = Process::ready(&mut python.script(&scratch, "deadlock"));
    let cycles = [
        [
            "has gil in __main__.keep_gil waits for has mutex",
            "has mutex in __main__.hold_mutex waits for has gil GIL",
        ],
        [
            "plain in __main__.take waits for recursive",
            "recursive in __main__.take waits for plain",
        ],
    ];
    // 3.10 does not show who is inside a `with`.
    let version =
        Outcome::of(std::process::Command::new(python.file("program")).arg("--version")).stdout;
    let known = if version.starts_with("Python 3.10") { 1 } else { 2 };
    assert_eq!(deadlocks(&scratch, &stuck, |it| it.starts_with("__main__.")), cycles[..known]);

    let collector = Collector::start();
    let agent = Agent::start(&scratch, collector.url(), &[&stuck], "");
    let window = collector.next_profile();
    agent.stop();
    assert_eq!(window.with("task", "pool_0").values("wait"), ["idle"], "{window}");
}
