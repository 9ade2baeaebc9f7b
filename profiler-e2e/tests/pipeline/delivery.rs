//! Every window arrives, and once.

use profiler_e2e::http::{Mock, Response};
use profiler_e2e::programs::workload;
use profiler_e2e::{Agent, Process, Scratch, Server, assert_near, unix_now, wait_until};

#[test]
fn windows_from_while_the_server_was_down_arrive_when_it_is_back() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let url = server.url.clone();
    let states = Process::ready(&mut workload("states"));
    let agent = Agent::start(&scratch, &url, &[&states], "");
    let from = unix_now().as_secs() + 1;
    wait_until("a window to be stored", || server.between(from, from + 1).seconds() > 0.0);

    drop(server);
    agent.await_windows(3);
    wait_until("a retry", || {
        agent.metric(r#"profiler_agent_batches_total{result="retried"}"#) > 0.0
    });
    let server = Server::start_at(&scratch, &url);
    let until = unix_now().as_secs() + 1;
    wait_until("the agent to catch up", || server.between(until, until + 1).seconds() > 0.0);
    agent.stop();

    for start in from..until {
        let window = server.between(start, start + 1);
        for task in ["burning", "never-waking"] {
            let what = format!("{task} in window {}", start - from);
            assert_near(&what, window.with("task", task).seconds(), 1.0, 0.01);
        }
    }
}

#[test]
fn a_successor_sends_the_windows_that_a_killed_agent_left() {
    let scratch = Scratch::new();
    let unavailable = Mock::start(|_, _| Response::empty(503));
    let waiting = Process::ready(&mut workload("burn 0"));
    let killed = Agent::start(&scratch, &unavailable.url, &[&waiting], "");
    let from = unix_now().as_secs() + 1;
    // The first is partial, and the last may not be on the disk yet.
    killed.await_windows(5);
    drop(killed);

    let server = Server::start(&scratch);
    Agent::start(&scratch, &server.url, &[&waiting], "").stop();
    assert_near("the time left behind", server.between(from, from + 2).seconds(), 2.0, 0.02);
}
