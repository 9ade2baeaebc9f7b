//! Captures live in Postgres, so neither agents nor users need keep to one server.

use std::thread;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    Server, Window,
    agent::{Agent, CAPTURES, assert_fields},
    wait_until,
};

#[test]
fn a_heartbeat_that_one_replica_holds_is_answered_when_another_starts_or_stops_a_capture() {
    let users = Server::start(&[]);
    let (agents, mut agent) = (users.replica(&[]), Agent::new("a"));
    // If its time ran out, a heartbeat would bring the orders from before its wait.
    let news = |agent: &Agent, act: &dyn Fn()| {
        thread::scope(|scope| {
            let before = agent.listed(&users)["last_contact"].clone();
            let answer = scope.spawn(|| agent.beat(&agents, 10_000).json());
            wait_until("it has arrived", || agent.listed(&users)["last_contact"] != before);
            act();
            answer.join().unwrap()["captures"][0].clone()
        })
    };
    let start = || drop(users.ask_for_capture(&json!({"query": "{}", "duration": "10m"})));
    assert_fields(
        &news(&agent, &start),
        &json!({"id": 1, "duration": 600_000, "is_stopped": false}),
    );
    agent.answer(&agents, 1, 1);
    agent.fall_silent(&users, 1);
    assert_fields(
        &news(&agent, &|| drop(users.stop_capture(1))),
        &json!({"id": 1, "is_stopped": true}),
    );
}

#[test]
fn two_replicas_at_once_start_one_capture_and_take_a_part_once() {
    let first = Server::start(&[]);
    let (second, mut session) = (first.replica(&[]), first.session());
    let mut agent = Agent::registered(&first, "a");
    let spec = json!({"query": "{}", "duration": "10s"});
    let mut answers = thread::scope(|scope| {
        session.hold("captures");
        let asked = [&first, &second].map(|server| scope.spawn(|| server.ask_for_capture(&spec)));
        session.wait_for_blocked("SELECT pg_advisory_xact_lock");
        session.release();
        agent.await_order(&second);
        agent.answer(&second, 1, 1);
        asked.map(|it| it.join().unwrap())
    });
    answers.sort_by_key(|answer| answer.status);
    assert_eq!([&answers[0].json_of(201)["id"], &answers[1].json_of(409)["id"]], [1, 1]);

    let window = agent.part(1, 0, true, Window::simple(0, 7));
    let mut outcomes = thread::scope(|scope| {
        session.hold("capture_parts");
        let sent = [&first, &second].map(|server| scope.spawn(|| server.send(&window)));
        session.wait_for_blocked("SELECT piece");
        session.wait_for_blocked("SELECT FROM captures");
        session.release();
        sent.map(|it| it.join().unwrap())
    });
    outcomes.sort();
    assert_eq!(outcomes, ["duplicate", "stored"]);
    assert_eq!([first.captured(1, &[]), second.captured(1, &[])], ["main;work 7\n"; 2]);
}

#[test]
fn a_capture_outlasts_the_server_that_started_it_and_a_restart_of_postgres() {
    let mut first = Server::start(&[]);
    let mut agent = Agent::registered(&first, "a");
    let id = first.begin_capture("{}", "20s", &mut [&mut agent]);
    first.send(&agent.part(id, 0, false, Window::simple(0, 1)));
    first.end(Signal::KILL);

    let second = first.successor(&[]);
    second.send(&agent.part(id, 1, true, Window::simple(10, 20)));
    assert_eq!(second.capture(id)["status"], "complete");
    assert_eq!(second.captured(id, &[]), "main;work 21\n");
    let archive =
        |server: &Server| server.get(&format!("{CAPTURES}/{id}/archive"), &[]).ok().body.clone();
    assert!(archive(&second) == archive(&second.replica(&[])));
}
