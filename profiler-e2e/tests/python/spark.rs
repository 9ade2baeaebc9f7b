//! A PySpark worker's time carries its application, and its stage where that is sure.

use std::fs;

use profiler_e2e::programs::prepared;
use profiler_e2e::python::{self, Python};
use profiler_e2e::{Agent, Collector, Process, Scratch, Stack, Window, assert_near};

#[test]
fn a_workers_python_function_shows_under_its_job_and_stage() {
    let scratch = Scratch::new();
    let jars = fs::canonicalize(prepared("java/spark-4.3.0/jars")).unwrap();
    let (home, python) = (jars.parent().unwrap(), Python::conda("3.12"));
    let modules =
        [home.parent().unwrap().to_owned(), home.join("python/lib/py4j-0.10.9.9-src.zip")];
    let mut command = python.script(&scratch, "spark_job");
    command.env("PYTHONPATH", python::search_path(&modules)).env("SPARK_HOME", home);
    command.env("JAVA_HOME", prepared("java/jdk-17")).env("PYSPARK_PYTHON", python.file("program"));
    command.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_LOCAL_DIRS", scratch.root());
    let mut driver = Process::ready(&mut command);
    let collector = Collector::start();
    let agent = Agent::start(&scratch, collector.url(), &[&driver], "--frequency 499");
    let workload = driver.finish().succeeded();
    agent.stop();

    let running = Window::merge(&collector.windows()).with("state", "running");
    let said =
        |start: &'static str| workload.stdout.lines().filter_map(move |it| it.strip_prefix(start));
    let application = said("application ").next().unwrap();
    let stages: Vec<_> = said("stage ").filter_map(|line| line.split_once(' ')).collect();
    assert_eq!(stages.len(), 4, "{}", workload.stdout);
    for (stage, function) in stages {
        let (name, measured) = (format!("__main__.{function}"), workload.measured(function));
        let found = running.under(&name);
        let has_stage = |it: &Stack| {
            it.label("operator") == format!("stage {stage}")
                && it.label("job_group") == format!("group of {function}")
        };
        println!(
            "{name}: {:.2} of {measured:.2} s, {:.3} with its stage",
            found.seconds(),
            found.share(has_stage)
        );
        found.assert_share(0.98, "is whole, and has the job", |it| {
            it.is_whole()
                && it.has_calls(&["pyspark.worker.main", &name, "work.burn"])
                && (it.label("job"), it.label("job_id")) == ("Nightly scores", application)
        });
        found.assert_share(0.9999, "has its own stage or none", |it| {
            has_stage(it) || it.label("operator").is_empty()
        });
        if !function.starts_with("quick") {
            assert_near(&name, found.seconds(), measured, measured * 0.1);
            found.assert_share(0.85, "has its stage", has_stage);
        }
    }
}
