//! Flink's own flame graph route answers from history, in Flink's shapes.

use serde_json::{Value, json};

use crate::support::{Server, T0, Window, assert_mentions};

const JOB: &str = "a1b2c3d4e5f60718293a4b5c6d7e8f90";
const OTHER_JOB: &str = "00000000000000000000000000000001";
const VERTEX: &str = "cbc357ccb763df2852fee8c4fc7d55f2";
const MILLI: u64 = 1_000_000;
const HOUR: i64 = 3600;

fn route(job: &str, vertex: &str) -> String {
    format!("/jobs/{job}/vertices/{vertex}/flamegraph")
}

fn labels(job: &str, more: &str) -> String {
    format!("process=java,job_id={job},vertex_id={VERTEX},{more}")
}

fn graph(server: &Server, params: &[(&str, &str)]) -> Value {
    server.get(&route(JOB, VERTEX), params).json()
}

fn value(server: &Server, params: &[(&str, &str)]) -> u64 {
    graph(server, params)["data"]["value"].as_u64().unwrap()
}

fn node(name: &str, value: u64, children: &[Value]) -> Value {
    json!({"name": name, "value": value, "children": children})
}

#[test]
fn the_tree_is_nested_in_milliseconds_and_follows_type_and_subtask() {
    let server = Server::start(&[]);
    let odd = "<b>\"é\"\\\n\0";
    server.send(
        &Window::at(0)
            .spent(&labels(JOB, "subtask=0"), &["run", "map", odd], 100 * MILLI)
            .spent(&labels(JOB, "subtask=1"), &["run", "map"], 20 * MILLI)
            .spent(
                &labels(JOB, "subtask=1,state=sleeping,wait=idle"),
                &["run", "take", "sys_futex"],
                3 * MILLI,
            )
            .spent(&labels(JOB, "subtask=1,role=helper"), &["send"], 4000 * MILLI)
            .spent(
                &labels(JOB, "subtask=1,role=helper,state=sleeping,wait=idle"),
                &["nap"],
                50_000 * MILLI,
            )
            .spent(&labels(OTHER_JOB, "subtask=0"), &["run"], 600_000 * MILLI),
    );

    let map = node("map", 120, &[node(odd, 100, &[])]);
    let take = node("take", 3, &[node("sys_futex_[k]", 3, &[])]);
    let root = node("root", 4123, &[node("run", 123, &[map, take]), node("send", 4000, &[])]);
    assert_eq!(graph(&server, &[]), json!({"endTimestamp": (*T0 + 10) * 1000, "data": root}));

    assert_eq!(value(&server, &[("type", "ON_CPU")]), 4120);
    assert_eq!(value(&server, &[("type", "off_cpu")]), 3);
    assert_eq!(value(&server, &[("subtaskindex", "0")]), 100);
    assert_eq!(value(&server, &[("helpers", "all")]), 54_123);
    assert_eq!(
        graph(&server, &[("subtaskindex", "0"), ("type", "off_cpu")])["data"],
        node("root", 0, &[])
    );
    assert_eq!(
        graph(&server, &[("max_nodes", "2")])["data"],
        node("root", 4123, &[node("[other]", 4123, &[])])
    );
    let upper_case = server.get(&route(&JOB.to_uppercase(), VERTEX), &[]);
    assert_eq!(upper_case.header("content-type"), "application/json");
    assert_eq!(upper_case.json()["data"]["value"], 4123);
}

#[test]
fn rounding_never_makes_children_outweigh_their_parent() {
    let server = Server::start(&[]);
    let stacks: [(&[&str], u64); 4] = [
        (&["run", "a"], 1_600_000),
        (&["run", "b", "tiny"], 600_000),
        (&["run", "c"], 1_600_000),
        (&["run", "d"], 100_000),
    ];
    server.send(&stacks.iter().fold(Window::at(0), |window, (frames, value)| {
        window.spent(&labels(JOB, "subtask=0"), frames, *value)
    }));
    let run = node("run", 3, &[node("a", 1, &[]), node("c", 1, &[])]);
    assert_eq!(graph(&server, &[])["data"], node("root", 3, &[run]));
}

#[test]
fn the_deepest_stack_is_written_whole() {
    let server = Server::start(&[]);
    server.send(&Window::at(0).spent(&labels(JOB, "subtask=0"), &["f"].repeat(4096), 7 * MILLI));
    let expected = format!(
        r#"{{"endTimestamp":{},"data":{{"name":"root","value":7,"children":[{}{}}}"#,
        (*T0 + 10) * 1000,
        r#"{"name":"f","value":7,"children":["#.repeat(4096),
        "]}".repeat(4097)
    );
    assert!(server.get(&route(JOB, VERTEX), &[]).ok().text() == expected);
}

#[test]
fn a_finished_job_shows_its_last_fifteen_minutes() {
    let server = Server::start(&["--window-retention=4d"]);
    let last = -53 * HOUR;
    for (seconds, more, millis) in [
        (last - HOUR, "subtask=1", 1),
        (last - 900, "subtask=0", 20),
        (last - 890, "subtask=0,state=sleeping", 300),
        (last, "subtask=0", 4000),
    ] {
        server.send(&Window::at(seconds).spent(&labels(JOB, more), &["run"], millis * MILLI));
    }
    // The process lives on, and runs another job with the same vertex id.
    for seconds in [last + 10, -HOUR, 0] {
        server.send(&Window::at(seconds).spent(
            &labels(OTHER_JOB, "subtask=0"),
            &["run"],
            50_000 * MILLI,
        ));
    }

    let check = || {
        assert_eq!(graph(&server, &[])["endTimestamp"], (*T0 + last + 10) * 1000);
        assert_eq!(value(&server, &[]), 4300);
        assert_eq!(value(&server, &[("type", "off_cpu")]), 300);
        assert_eq!(value(&server, &[("subtaskindex", "1")]), 1);
        assert_eq!(value(&server, &[("from", "now-3d")]), 4321);
        assert_eq!(value(&server, &[("until", &(*T0 + last).to_string())]), 320);
        assert_eq!(value(&server, &[("from", "now-15m")]), 0);
    };
    check();
    // As if those batches had arrived on time, and not today.
    let day = (*T0 + last) / (24 * HOUR);
    server.session().run(&format!(
        "UPDATE series SET last_used_day = {day} WHERE position('{JOB}' IN labels) > 0"
    ));
    check();

    // Once only sums over five minutes are left, the period grows to whole ones.
    let coarse = server.replica(&["--rollup-delay=1ms"]);
    server.session().await_rollups();
    crate::support::wait_until("the windows have expired", || value(&coarse, &[]) == 4320);

    let strict = server.replica(&["--retention", "2d"]);
    assert_eq!(strict.get(&route(JOB, VERTEX), &[]).status, 404);
}

#[test]
fn errors_have_the_statuses_and_the_shape_of_flink() {
    let server = Server::start(&["--max-graph-size", "1KiB"]);
    server.send(&Window::at(0).spent(&labels(JOB, "subtask=0"), &["f"].repeat(100), MILLI));
    let known = route(JOB, VERTEX);
    for (path, param, status, words) in [
        (&route(OTHER_JOB, VERTEX), ("type", "full"), 404, [OTHER_JOB, "not found"]),
        (&route(JOB, OTHER_JOB), ("from", "now-1h"), 404, [OTHER_JOB, "/api/v1/operators"]),
        (&known, ("subtaskindex", "1"), 404, ["subtask 1", VERTEX]),
        (&known, ("subtaskindex", "-1"), 404, ["subtask -1", VERTEX]),
        (&known, ("subtaskindex", "first"), 400, ["subtaskindex", "whole number"]),
        (&known, ("type", "cpu"), 400, ["type", "on_cpu, off_cpu, full"]),
        (&known, ("from", "yesterday"), 400, ["from", "RFC 3339"]),
        (&known, ("subtask", "0"), 400, ["unknown parameter", "subtaskindex"]),
        (&route("Orders", VERTEX), ("type", "full"), 400, ["job_id", "32 hexadecimal digits"]),
        (&route(JOB, "%ff"), ("type", "full"), 400, ["vertex_id", "32 hexadecimal digits"]),
        (&known, ("type", "full"), 422, ["--max-graph-size", "max_nodes"]),
    ] {
        let answer = server.get(path, &[param]);
        assert_eq!(answer.status, status, "{}", answer.text());
        let body: Value = serde_json::from_slice(&answer.body).unwrap();
        let message = body["errors"][0].as_str().unwrap();
        assert_eq!(body, json!({"errors": [message]}));
        assert_mentions(message, &words);
    }
}
