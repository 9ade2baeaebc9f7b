//! How a capture ends: complete, stopped, or without all of some agent's data.

use serde_json::{Value, json};

use crate::support::{
    Server, Window,
    agent::{Agent, CAPTURES, assert_fields, column},
    assert_mentions, wait_until,
};

fn work(node: &str, value: u64) -> Window {
    Window::at(0).spent(&format!("node={node}"), &[node], value)
}

#[test]
fn the_status_follows_each_agent_and_a_task_that_has_ended_is_no_error() {
    let server = Server::start(&["--capture-timeout=5m"]);
    let [mut a, mut b] = ["a", "b"].map(|node| Agent::registered(&server, node));
    let id = server.begin_capture("{}", "20s", &mut [&mut a]);
    let agents = |field| column(&server.capture(id)["agents"], field);
    assert_eq!(agents("status"), json!(["running", "asked"]));
    b.answer(&server, id, 2);
    server.send(&a.part(id, 0, false, work("a", 1)));
    assert_eq!(agents("captured"), json!([10_000, 0]));
    server.age_capture(id, 19);
    assert_eq!(agents("progress"), json!([0.5, 0.0]), "only what has arrived is known");
    assert_eq!(server.captured(id, &[]), "a 1\n");

    // Its task has ended, so the last part has no samples.
    server.send(&a.part(id, 1, true, Window::at(10)));
    assert_eq!(agents("status"), json!(["complete", "running"]));
    assert_eq!((a.orders(&server).len(), &server.capture(id)["status"]), (0, &json!("running")));

    // Parts may overtake each other.
    server.send(&b.part(id, 1, true, work("b", 20)));
    server.send(&b.part(id, 0, false, work("b", 300)));
    let done = server.capture(id);
    assert_fields(&done, &json!({"status": "complete", "error": null, "progress": 1.0}));
    assert_eq!(server.captured(id, &[]), "a 1\nb 320\n");
    assert_eq!(server.stop_capture(id), done);
}

#[test]
fn an_agent_that_dies_is_named_after_the_timeout_and_its_late_data_still_completes_the_capture() {
    let server = Server::start(&["--capture-timeout=5m"]);
    let [mut a, mut b, mut dying] = ["a", "b", "dying"].map(|it| Agent::registered(&server, it));
    let id = server.begin_capture("{}", "20s", &mut [&mut a, &mut b, &mut dying]);
    for (agent, node) in [(&a, "a"), (&b, "b")] {
        server.send(&agent.part(id, 0, false, work(node, 1)));
        server.send(&agent.part(id, 1, true, work(node, 20)));
    }
    server.send(&dying.part(id, 0, false, work("dying", 1)));
    server.age_capture(id, 200);
    assert_eq!(server.capture(id)["status"], "running");
    assert_eq!(dying.orders(&server), [] as [Value; 0]);

    server.age_capture(id, 120);
    let capture = server.capture(id);
    let error = "dying: it fell silent after sending 10.0 s of 20.0 s";
    assert_fields(&capture, &json!({"status": "partial", "error": error}));
    assert_eq!(column(&capture["agents"], "status"), json!(["complete", "complete", "incomplete"]));
    assert_eq!(column(&capture["agents"], "progress"), json!([1.0, 1.0, 0.5]));
    assert_eq!(server.captured(id, &[]), "a 21\nb 21\ndying 1\n");

    server.send(&dying.part(id, 1, true, work("dying", 20)));
    assert_fields(&server.capture(id), &json!({"status": "complete", "error": null}));
}

#[test]
fn each_way_to_fall_short_has_its_own_words() {
    let server = Server::start(&["--capture-timeout=5m"]);
    let [mut gap, mut late, mute, mut shut] =
        ["gap", "late", "mute", "shut"].map(|node| Agent::registered(&server, node));
    let id = server.begin_capture("{}", "10m", &mut [&mut gap, &mut shut]);
    server.session().run("UPDATE capture_agents SET answered_ns = (SELECT created_ns FROM captures) WHERE threads > 0");
    server.send(&gap.part(id, 59, true, work("gap", 1)));
    server.send(&shut.part(id, 0, true, work("shut", 1)));

    // It ends with the others.
    server.age_capture(id, 100);
    let left = late.await_order(&server)["duration"].as_u64().unwrap();
    assert!((300_000..=505_000).contains(&left), "{left}");
    late.answer(&server, id, 1);
    server.send(&late.part(id, 0, true, work("late", 1)));
    server.age_capture(id, 200);
    assert_eq!(mute.orders(&server), [] as [Value; 0]);

    assert_eq!(server.capture(id)["agents"][0]["status"], "running", "its gap may yet be filled");
    server.age_capture(id, 600);
    let capture = server.capture(id);
    assert_eq!(capture["status"], "partial");
    let words = [
        "59 of its 60 batches were lost",
        "late, and captured 10.0 s",
        "never answered",
        "shut down after 10.0 s",
    ];
    for (agent, words) in words.into_iter().enumerate() {
        assert_mentions(capture["agents"][agent]["error"].as_str().unwrap(), &[words]);
    }
    assert_mentions(capture["error"].as_str().unwrap(), &["gap: ", "late: ", "mute: ", "shut: "]);
}

#[test]
fn without_any_data_it_fails_once_the_timeout_has_passed_and_names_five_agents() {
    let server = Server::start(&["--capture-timeout=1s"]);
    for node in ["a", "b", "c", "d", "e", "f", "g"] {
        Agent::registered(&server, node);
    }
    let answer = server.ask_for_capture(&json!({"query": "{}"}));
    answer.assert_error(422, &["a: it never answered", "e: it never answered", "; and 2 more"]);
    assert_eq!(column(&server.capture(1)["agents"], "status"), json!(vec!["incomplete"; 7]));
}

#[test]
fn a_stopped_capture_is_complete_with_what_it_has() {
    let server = Server::start(&[]);
    let mut agent = Agent::registered(&server, "a");
    let id = server.begin_capture("{}", "10m", &mut [&mut agent]);
    assert_eq!(agent.orders(&server)[0]["is_stopped"], false);
    let stopped = server.stop_capture(id)["stopped"].as_i64().unwrap();
    assert_eq!(server.stop_capture(id)["stopped"], stopped);
    assert_eq!(agent.orders(&server)[0]["is_stopped"], true);

    server.send(&agent.part(id, 0, true, work("a", 7)));
    assert_fields(&server.capture(id), &json!({"status": "complete", "stopped": stopped}));
    assert_eq!(server.captured(id, &[]), "a 7\n");

    // The wait for a dead agent counts from the stop.
    let id = server.begin_capture("{}", "10m", &mut [&mut agent]);
    server.stop_capture(id);
    server.age_capture(id, 30);
    assert_eq!(server.capture(id)["status"], "failed");
}

#[test]
fn a_capture_goes_after_its_retention_and_its_batches_are_still_taken() {
    let server = Server::start(&[]);
    let mut agent = Agent::registered(&server, "a");
    let [old, recent] = [3700, 3500].map(|age| {
        let id = server.begin_capture("{}", "20s", &mut [&mut agent]);
        server.send(&agent.part(id, 0, false, work("a", 1)));
        server.age_capture(id, age);
        id
    });
    let _replica = server.replica(&["--capture-retention=1h"]);
    wait_until("it is gone", || server.get(&format!("{CAPTURES}/{old}"), &[]).status == 404);
    assert_eq!(server.send(&agent.part(old, 1, true, work("a", 20))), "stored");
    assert_eq!(server.session().number("SELECT count(*) FROM capture_parts"), 1);
    assert_eq!((server.captured(recent, &[]), server.total(&[])), ("a 1\n".to_owned(), 22));
}
