//! Go's earlier format of tables, and one that the agent does not read.

#[macro_use]
mod checks;

use profiler_e2e::{Agent, Collector, Process, Scratch, Window, wait_until};

go_tests!("1.19");

#[test]
fn an_older_go_keeps_its_symbols_and_its_time_and_gets_one_log_line() {
    let (scratch, collector) = (Scratch::new(), Collector::start());
    let mut old = Process::ready(&mut checks::program("1.17", "plain shares 1500"));
    let agent = Agent::start(&scratch, collector.url(), &[&old], "--frequency 199");
    old.go();
    wait_until("the report", || old.stdout().contains("three "));
    collector.next_windows(1);
    let log = agent.stop().log;
    assert_eq!(log.matches("it is built with a Go before 1.18").count(), 1, "{log}");
    let report = old.finish().succeeded();
    let burned = report.measured("one") + report.measured("three");
    let running = Window::merge(&collector.windows()).with("state", "running");
    scratch.assert_cpu_time(
        "its CPU time",
        running.under("main.leaf").seconds(),
        burned,
        burned * 0.1,
    );
}
