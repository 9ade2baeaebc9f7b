//! A Python that the agent does not read keeps its native frames and all its time.

use profiler_e2e::python::Python;
use profiler_e2e::{Agent, Collector, Process, Scratch, Window, assert_near, wait_until};

fn check(python: Python, reason: &str) {
    let scratch = Scratch::new();
    let collector = Collector::start();
    let mut pythons = [(); 2].map(|()| Process::ready(&mut python.script(&scratch, "shares 500")));
    let agent = Agent::start(&scratch, collector.url(), &pythons.each_ref(), "--frequency 199");
    pythons.iter_mut().for_each(Process::go);
    wait_until("the reports", || pythons.iter().all(|it| it.stdout().contains("three ")));
    collector.next_windows(1);
    let counted = agent.metric(r#"profiler_agent_fallbacks_total{reason="unknown_python"}"#);
    let log = agent.stop().log;

    assert_near("the processes that were counted", counted, 2.0, 0.0);
    assert_eq!(log.matches("is not understood").count(), 1, "{log}");
    assert!(log.contains(reason), "{log}");
    let reports = pythons.map(|mut python| python.finish().succeeded());
    let burned: f64 = reports.iter().map(|it| it.measured("one") + it.measured("three")).sum();
    let running = Window::merge(&collector.windows()).with("state", "running");
    scratch.assert_cpu_time("their CPU time", running.seconds(), burned, burned * 0.05);
    running.assert_calls(&["Py_BytesMain", "_PyEval_EvalFrameDefault"], burned);
}

#[test]
fn an_older_python_gets_one_log_line_that_names_it() {
    check(Python::conda("3.9"), "it is Python 3.9, and the agent reads 3.10 to 3.14");
}

#[test]
fn a_free_threaded_python_does_too() {
    check(Python::conda("3.14t"), "it is Python 3.14, but free-threaded");
}
