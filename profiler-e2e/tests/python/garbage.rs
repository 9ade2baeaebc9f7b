//! A process whose interpreter's data is overwritten keeps its time, and the names that are intact.

use profiler_e2e::python::Python;
use profiler_e2e::{Run, Scratch, assert_near};

pub fn check(python: Python) {
    let scratch = Scratch::new();
    let Run { profile, workload, .. } =
        Run::of(&scratch, &mut python.script(&scratch, "vandal"), 199, "unharmed");

    let own = profile.with("task", "MainThread");
    let (running, unharmed) = (own.with("state", "running"), workload.measured("unharmed"));
    running.assert_calls(&["__main__.main", "__main__.unharmed"], unharmed);
    let burned = unharmed + workload.measured("ring");
    scratch.assert_cpu_time("the vandal's CPU time", running.seconds(), burned, burned * 0.1);

    let victims = profile.filter(|it| it.label("task") != "MainThread");
    assert_near("the victims' time", victims.seconds(), 40.0 * own.seconds(), own.seconds());
    victims.assert_share(0.999, "has its intact frames", |it| {
        it.is_whole() && it.has_calls(&["threading.Thread.run"]) && it.label("wait") == "timer"
    });
    victims.assert_share(0.5, "has lost its function's name", |it| it.has_calls(&["[python]"]));
}
