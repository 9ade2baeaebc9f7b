//! What the registry knows of each agent, from its first heartbeat to its last.

use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    Server, Window,
    agent::{AGENTS, Agent, assert_fields, column},
    assert_mentions, now_millis, wait_until,
};

const HOUR: i64 = 3_600_000;

#[test]
fn an_agent_is_listed_as_it_describes_itself_on_every_replica() {
    let server = Server::start(&[]);
    let mut agent = Agent::new("a");
    let report = json!({
        "node": "nul\0 <b> 数据", "version": "1.2.3", "kernel": "6.1.0-x", "architecture": "aarch64",
        "features": ["captures", "throttling"], "scope": "process 7", "labels": {"env": "a\0b"},
        "drops": {"ring_full": 12}, "whole_stacks": 0.93, "unsent_batches": 4, "problems": ["its disk is full"],
    });
    agent.heartbeat["report"] = report.clone();
    agent.heartbeat["report"]["field_of_a_newer_agent"] = json!([1]);
    let before = now_millis();
    let answer = agent.beat(&server, 0).json();
    let during = before..=now_millis();
    assert!(during.contains(&answer["now"].as_i64().unwrap()), "{answer}");

    let listed = agent.listed(&server.replica(&[]));
    assert_fields(&listed, &json!({"status": "live", "replaced_by": null}));
    for (name, value) in report.as_object().unwrap().iter().filter(|it| it.0 != "problems") {
        assert_eq!(listed[name], *value, "{name}");
    }
    assert_eq!(listed["problems"].as_array().unwrap().last().unwrap(), "its disk is full");
    assert!(during.contains(&listed["last_contact"].as_i64().unwrap()), "{listed}");

    agent.heartbeat["report"]["drops"]["ring_full"] = json!(13);
    agent.orders(&server);
    let list = server.get(AGENTS, &[]).json();
    assert_eq!(column(&list["agents"], "drops"), json!([{"ring_full": 13}]));
}

#[test]
fn a_wrong_clock_broken_stacks_and_two_agents_on_a_node_are_problems() {
    let server = Server::start(&[]);
    for (skew, side) in [(HOUR, "ahead"), (-HOUR, "behind")] {
        let (mut agent, before) = (Agent::new(side), now_millis());
        agent.heartbeat["now"] = json!(before + skew);
        agent.heartbeat["report"]["started"] = json!(before + skew - 60_000);
        agent.orders(&server);
        let (took, listed) = (now_millis() - before, agent.listed(&server));
        assert!((skew - took..=skew).contains(&listed["clock_skew"].as_i64().unwrap()), "{listed}");
        assert_eq!(listed["started"], listed["last_contact"].as_i64().unwrap() - 60_000);
        assert_mentions(&listed["problems"].to_string(), &[side, "NTP"]);
    }

    let problems = |agent: &Agent| agent.listed(&server)["problems"].to_string();
    let [mut first, mut second] = ["a", "a"].map(Agent::new);
    // They do not tell their time, which is no sign of a wrong one.
    for agent in [&mut first, &mut second] {
        agent.heartbeat["now"] = json!(0);
        agent.heartbeat["report"]["whole_stacks"] = json!(0.8);
        agent.orders(&server);
    }
    assert_eq!([problems(&first), problems(&second)], ["[]"; 2]);
    second.heartbeat["report"]["scope"] = json!("the whole machine");
    second.heartbeat["report"]["whole_stacks"] = json!(0.79);
    second.orders(&server);
    assert_mentions(&problems(&first), &["counted twice"]);
    assert_mentions(&problems(&second), &["counted twice", "79%"]);
}

#[test]
fn an_agent_is_stopped_after_its_goodbye_lost_without_one_and_forgotten_after_a_day() {
    let server = Server::start(&[]);
    let [_live, lost, stopped] = ["a", "b", "c"].map(|node| Agent::registered(&server, node));
    lost.fall_silent(&server, 31);
    for agent in [&stopped, &stopped, &Agent::new("never listed")] {
        assert_eq!(server.request("DELETE", &agent.path(), &[], &[]).status, 204);
    }
    // A heartbeat that the goodbye has overtaken.
    stopped.orders(&server);

    let select =
        |status, field| column(&server.get(AGENTS, &[("status", status)]).json()["agents"], field);
    assert_eq!(select("", "status"), json!(["live", "lost", "stopped"]));
    assert_eq!([select("LOST", "node"), select("replaced", "node")], [json!(["b"]), json!([])]);
    assert_mentions(&select("lost", "problems").to_string(), &["silent for"]);
    lost.orders(&server);
    assert_eq!(select("live", "node"), json!(["a", "b"]));

    lost.fall_silent(&server, 24 * 3600 + 1);
    stopped.fall_silent(&server, 23 * 3600);
    // A server tidies as it starts.
    let _replica = server.replica(&[]);
    wait_until("it is forgotten", || lost.listed(&server).is_null());
    assert_eq!(select("", "node"), json!(["a", "c"]));
    lost.orders(&server);
    assert_eq!(lost.listed(&server)["status"], "live");
}

#[test]
fn an_outage_makes_no_agent_lost_that_was_live_before_it() {
    let server = Server::start(&[]);
    let [live, lost] = ["a", "b"].map(|node| Agent::registered(&server, node));
    lost.fall_silent(&server, 31);
    let (hour, mut session) = (HOUR * 1_000_000, server.session());
    session.run(&format!(
        "BEGIN; UPDATE hearing SET last_ns = now_ns() - {hour}; UPDATE agents SET contact_ns = contact_ns - {hour}; COMMIT"
    ));
    assert_eq!(
        [&live.listed(&server)["status"], &lost.listed(&server)["status"]],
        ["live", "lost"]
    );
    // It has its usual time to return.
    session.run("UPDATE agents SET excused_ns = excused_ns - 31000000000");
    assert_mentions(&live.listed(&server)["problems"].to_string(), &["silent for 1h"]);
}

#[test]
fn a_replaced_agent_gets_no_more_captures_and_what_it_left_still_counts() {
    let server = Server::start(&[]);
    let [mut old, mut copy] = ["a", "b"].map(|node| Agent::registered(&server, node));
    let first = server.begin_capture(r#"{node="a"}"#, "10s", &mut [&mut old]);

    // Its state folder came with the image of the node `b`, whose agent runs on.
    let mut new = Agent::new("a");
    let named = [old.instance, copy.instance, new.instance].map(|it| it.to_string());
    new.heartbeat["replaces"] = json!([named[0], named[1], named[2], "no id"]);
    assert_eq!(new.orders(&server), [] as [Value; 0]);
    assert_eq!(old.orders(&server), [] as [Value; 0]);
    assert_fields(&old.listed(&server), &json!({"status": "replaced", "replaced_by": named[2]}));
    assert_eq!([&new.listed(&server)["status"], &copy.listed(&server)["status"]], ["live"; 2]);

    let second = server.begin_capture("{}", "10s", &mut [&mut new, &mut copy]);
    assert_eq!(column(&server.capture(second)["agents"], "instance"), json!([named[2], named[1]]));
    server.send(&old.part(first, 0, true, Window::at(0).spent("node=a", &["left"], 5)));
    assert_eq!(server.capture(first)["status"], "complete");
    assert_eq!(server.captured(first, &[]), "left 5\n");
}

#[test]
fn a_heartbeat_without_news_is_held_for_its_time_or_until_the_server_stops() {
    let host = Server::start(&[]);
    let held = |answer: Value| answer["held"].as_u64().unwrap();
    assert!(held(Agent::new("a").beat(&host, 300).json()) >= 300);

    let (mut server, agent) = (host.replica(&[]), Agent::new("b"));
    thread::scope(|scope| {
        let answer = scope.spawn(|| agent.beat(&server, u64::MAX).json());
        wait_until("it is listed", || !agent.listed(&host).is_null());
        server.signal(Signal::TERM);
        assert!(held(answer.join().unwrap()) < 10_000, "it was held to its end");
    });
    assert!(server.await_exit().success() && !server.log().contains("dropping"));
}

#[test]
fn mistakes_are_named_and_register_nobody() {
    let server = Server::start(&[]);
    let path = Agent::new("a").path();
    let put = |path: &str, body: &[u8]| server.request("PUT", path, &[], body);
    put(&path, b"{}").assert_error(400, &["report.node"]);
    put(&path, b"node=a").assert_error(400, &["heartbeat"]);
    put(&path, br#"{"report":{"node":"a"},"hold":-1}"#).assert_error(400, &["-1"]);
    put(&path, &vec![b' '; 129 << 10]).assert_error(413, &["131072 bytes"]);
    put("/api/v1/agents/7", br#"{"report":{"node":"a"}}"#).assert_error(400, &["instance", "UUID"]);
    server.request("DELETE", "/api/v1/agents/%FF", &[], &[]).assert_error(400, &["instance"]);
    server.get(AGENTS, &[("status", "dead")]).assert_error(400, &["status", "lost"]);
    assert_eq!(server.get(AGENTS, &[]).json(), json!({"agents": []}));

    let extreme = json!({
        "report": {"node": "a", "started": i64::MIN}, "now": i64::MAX,
        "captures": [{"id": u64::MAX, "threads": u32::MAX}],
    });
    put(&path, extreme.to_string().as_bytes()).ok();
    assert_eq!(column(&server.get(AGENTS, &[]).json()["agents"], "node"), json!(["a"]));
}
