//! Each thread's time is complete, and split by state as the scheduler saw it.

use std::thread;
use std::time::Duration;

use profiler_e2e::programs::workload;
use profiler_e2e::{Agent, Process, Schedstat, Scratch, Server, assert_near, unix_now};

const TASKS: [&str; 4] = ["burning", "napping", "never-waking", "starved"];
const SECONDS: u32 = 8;

fn schedstats_at(unix_seconds: u64, process: &Process) -> [Schedstat; 4] {
    thread::sleep(Duration::from_secs(unix_seconds).saturating_sub(unix_now()));
    TASKS.map(|task| Schedstat::of(process, task))
}

#[test]
fn full_equals_elapsed_time_in_every_window_and_the_states_agree_with_the_scheduler() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let states = Process::ready(&mut workload("states"));
    let agent = Agent::start(&scratch, &server.url, &[&states], "");

    let from = unix_now().as_secs() + 1;
    let until = from + u64::from(SECONDS);
    let (before, after) = (schedstats_at(from, &states), schedstats_at(until, &states));
    agent.stop();

    for start in from..until {
        let window = server.between(start, start + 1);
        for task in TASKS {
            let what = format!("{task} in window {}", start - from);
            assert_near(&what, window.with("task", task).seconds(), 1.0, 0.01);
        }
        // It blocked before the agent started.
        window.with("task", "never-waking").assert_calls(&["never_wake"], 1.0);
    }

    let (all, elapsed) = (server.between(from, until), f64::from(SECONDS));
    for (index, task) in TASKS.into_iter().enumerate() {
        let scheduler = after[index] - before[index];
        for (state, expected) in [("running", scheduler.running), ("runnable", scheduler.runnable)]
        {
            let seconds = all.with("task", task).with("state", state).seconds();
            assert_near(&format!("{task}, {state},"), seconds, expected, elapsed * 0.05);
        }
    }
    let starved = all.with("task", "starved");
    starved.assert_share(0.7, "is spent starving", |stack| stack.label("state") == "runnable");
}
