//! py-spy, reading the same process in the same seconds, gives each thread's functions the same shares.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use profiler_e2e::python::{self, Python};
use profiler_e2e::{
    Agent, Collector, Outcome, Process, Profile, Scratch, Stack, Window, assert_near,
};

const SAMPLES: f64 = 5000.0;

/// Its lines read `thread (0x7f): name;function (file.py);... count`. A count becomes a stack's `seconds`.
fn read_py_spy(text: &str) -> Profile {
    let stack = |line: &str| {
        let (frames, count) = line.rsplit_once(' ')?;
        let mut frames = frames.split(';');
        let thread = frames.next()?.split_once("): ")?.1;
        let function = |frame: &str| last_name(frame.split(' ').next().unwrap_or(frame));
        Some(Stack {
            labels: [("task".to_owned(), thread.to_owned())].into(),
            frames: frames.map(function).collect(),
            seconds: count.parse().ok()?,
        })
    };
    text.lines().filter_map(stack).collect()
}

fn last_name(qualified: &str) -> String {
    qualified.rsplit_once('.').map_or(qualified, |(_, name)| name).to_owned()
}

/// py-spy shows only Python's frames, and those without their module.
fn bare(stack: &Stack) -> Stack {
    let modules = ["__main__.", "work.", "threading.", "queue.", "numpy."];
    let frames = stack.frames.iter().filter(|it| modules.iter().any(|name| it.starts_with(name)));
    Stack { frames: frames.map(|frame| last_name(frame)).collect(), ..stack.clone() }
}

#[test]
fn numpy_and_threads_read_as_in_py_spy() {
    let scratch = Scratch::new();
    let mut command = Python::conda("3.12").script(&scratch, "numpy_threads");
    command.env("PYTHONPATH", python::search_path(&[python::package("numpy")]));
    let workload = Process::ready(command.env("OPENBLAS_NUM_THREADS", "1"));
    let collector = Collector::start();
    let agent = Agent::start(&scratch, collector.url(), &[&workload], "--frequency 997");

    let file = scratch.path("py-spy.folded");
    // If it had to wait for a CPU, it would miss the moments in which the most threads run.
    let mut py_spy = Command::new("chrt");
    py_spy.args(["--fifo", "1"]).arg(python::package("py-spy").join("bin/py-spy"));
    let flags =
        "record --nonblocking --idle --threads --nolineno --format raw --rate 250 --duration 25";
    py_spy.args(flags.split(' ')).args(["--pid", &workload.pid().to_string(), "--output"]);
    Outcome::of(py_spy.arg(&file)).assert_success();
    let samples = agent.samples("on_cpu");
    agent.stop();

    assert!(samples >= SAMPLES, "only {samples} samples");
    let windows = collector.windows();
    let everything = Window::merge(&windows);
    everything.assert_share(0.99, "has a whole stack", Stack::is_whole);
    // Its kernels for AVX2 take more stack than is copied while their rules load.
    let multiplies = |it: &Stack| it.frames.iter().any(|frame| frame.starts_with("dgemm_"));
    let has_rules = |window: &Window| {
        let own = window.profile.filter(multiplies);
        own.seconds() > 0.0 && own.stacks().iter().all(Stack::is_whole)
    };
    let loading = windows.iter().take_while(|it| !has_rules(it)).count();
    assert!(loading < windows.len() / 2, "{}", everything.filter(multiplies));
    let multiplying = Window::merge(&windows[loading..]).filter(multiplies);
    multiplying.assert_share(0.99, "has a whole stack through OpenBLAS", Stack::is_whole);
    let ours: Profile = everything.stacks().iter().map(bare).collect();
    let theirs = read_py_spy(&fs::read_to_string(file).unwrap());
    for thread in ["numerics", "parser", "consumer"] {
        let (ours, theirs) = (ours.with("task", thread), theirs.with("task", thread));
        assert!(theirs.seconds() >= SAMPLES, "py-spy has too few samples of {thread}:\n{theirs}");
        let stacks = ours.stacks().iter().chain(theirs.stacks());
        let functions: BTreeSet<&str> = stacks.flat_map(|it| &it.frames).map(|it| &**it).collect();
        for function in functions {
            let total = |side: &Profile| side.share(|it| it.has_calls(&[function]));
            let own =
                |side: &Profile| side.share(|it| it.frames.last().is_some_and(|it| it == function));
            println!("{thread} {function}: {:.3} and py-spy {:.3}", total(&ours), total(&theirs));
            assert_near(&format!("{thread} under {function}"), total(&ours), total(&theirs), 0.05);
            assert_near(&format!("{thread} in {function}"), own(&ours), own(&theirs), 0.05);
        }
    }
}

#[test]
fn a_blocked_thread_has_the_lines_that_py_spy_gives() {
    let scratch = Scratch::new();
    let process = Process::ready(&mut Python::conda("3.12").script(&scratch, "lines"));
    let mut py_spy = Command::new(python::package("py-spy").join("bin/py-spy"));
    let dump = Outcome::of(py_spy.args(["dump", "--json", "--pid", &process.pid().to_string()]))
        .succeeded()
        .stdout;
    let threads: Vec<serde_json::Value> = serde_json::from_str(&dump).unwrap();
    let thread = threads.iter().find(|it| it["thread_name"] == "blocked").unwrap();
    let frames = thread["frames"].as_array().unwrap().iter();
    let theirs: Vec<_> = frames
        .map(|it| format!("{}:{}", last_name(it["name"].as_str().unwrap()), it["line"]))
        .collect();
    assert_eq!(crate::lines::blocked(&scratch, &process), theirs);
}
