//! Holders, counts and durations of waits, and deadlocks.

use profiler_model::{
    DeadlockLink, FrameKind, Labels, ProfileType,
    waits::{self, WaitDurations},
};
use serde_json::{Value, json};

use crate::support::{EAGER, HOUR, Server, T0, Window, agent::Agent, hour};
use crate::top_and_diff::table;

const MILLI: u64 = 1_000_000;

pub fn pairs(labels: &str) -> Vec<(&str, &str)> {
    labels.split(',').map(|pair| pair.split_once('=').unwrap()).collect()
}

/// Each duration comes with its count.
pub fn waited(window: Window, labels: &str, all: &[(u64, u64)]) -> Window {
    let (count, mut durations) = (all.iter().map(|it| it.1).sum(), WaitDurations::default());
    let mut window = window.with(
        ProfileType::Imported(waits::COUNT.clone()),
        &pairs(labels),
        &["main", "wait"],
        count,
    );
    for &(nanos, count) in all {
        durations.add(nanos, count);
    }
    durations.add_to(&mut window.0.profile, pairs(labels).into_iter().collect());
    window
}

/// Each task waits for the next. The first has the highest thread id.
pub fn stuck<const N: usize>(mut window: Window, id: u64, tasks: [&str; N]) -> Window {
    let profile = &mut window.0.profile;
    for (index, task) in tasks.into_iter().enumerate() {
        let next = (index + 1) % N;
        let labels = Labels::from_iter([
            ("pod", "web"),
            ("task", task),
            ("held_by", tasks[next]),
            ("lock", "<a=b>"),
        ]);
        let frames = ["main", task].map(|name| profile.frame(name, FrameKind::Java));
        let stack = profile.stack(frames);
        let [tid, holder_tid] = [index, next].map(|it| 100 - u32::try_from(it).unwrap());
        DeadlockLink { id, tid, holder_tid }.add_to(profile, labels, stack);
    }
    window
}

fn figures(server: &Server, params: &[(&str, &str)]) -> Value {
    table(
        &server.get("/api/v1/waits", params).json()["groups"],
        &["labels", "count", "mean", "p50", "p99", "longest"],
    )
}

#[test]
fn one_long_wait_and_a_thousand_short_ones_differ_at_every_tier() {
    let (server, start) = (Server::start(&[EAGER]), hour() - 2 * HOUR);
    for (offset, pod) in [(0, "a"), (600, "b")] {
        let window = waited(
            Window::at(start + offset),
            &format!("pod={pod},task=many,wait=lock"),
            &[(MILLI, 490), (20 * MILLI, 10)],
        );
        server.send(&waited(
            window,
            &format!("pod={pod},task=one,wait={pod}=1"),
            &[(358 * MILLI + offset.unsigned_abs() * MILLI, 1)],
        ));
    }
    server.session().await_rollups();
    let many = |labels| json!([labels, 1000, 1_380_000, MILLI, 20 * MILLI, 20 * MILLI]);
    for (from, until) in [(-7, 617), (-300, 900), (0, HOUR)] {
        let [from, until] = [from, until].map(|it| (*T0 + start + it).to_string());
        let range = [("from", &*from), ("until", &until)];
        assert_eq!(
            figures(&server, &[&range[..], &[("group_by", "task")]].concat()),
            json!([many(json!({"task": "many"})), [{"task": "one"}, 2, 658 * MILLI, 358 * MILLI, 958 * MILLI, 958 * MILLI]])
        );
        assert_eq!(
            figures(&server, &[&range[..], &[("group_by", "wait,peer"), ("limit", "2")]].concat()),
            json!([many(json!({"wait": "lock", "peer": ""})), [{"wait": "b=1", "peer": ""}, 1, 958 * MILLI, 958 * MILLI, 958 * MILLI, 958 * MILLI]])
        );
        assert_eq!(
            server.get("/api/v1/waits", &[&range[..], &[("limit", "1")]].concat()).json()["count"],
            1002
        );
        assert_eq!(
            server.folded(&[&range[..], &[("type", "wait_count")]].concat()),
            "main;wait 1002\n"
        );
    }
    assert_eq!(figures(&server, &[]), json!([]));
    server.get("/api/v1/waits", &[("type", "full")]).assert_error(400, &["type"]);
}

#[test]
fn a_blocker_is_read_by_its_waiters_labels_on_every_route_and_adds_to_no_time() {
    const ID: &str = "00000000000000000000000000000001";
    let server = Server::start(&[]);
    let labels = format!(
        "job=j,job_id={ID},vertex=v,vertex_id={ID},operator=o,task=w,state=sleeping,wait=lock,held_by=h"
    );
    let window = Window::at(0).spent(&labels, &["enter"], 90 * MILLI);
    let window = window.with(
        ProfileType::Imported(waits::BLOCKER.clone()),
        &pairs(&labels),
        &["hold"],
        80 * MILLI,
    );
    let mut agent = Agent::registered(&server, "a");
    let id = server.begin_capture(r#"{task="w"}"#, "10m", &mut [&mut agent]);
    server.send(&agent.part(
        id,
        0,
        true,
        stuck(waited(window, &labels, &[(90 * MILLI, 1)]), 1, ["w"]),
    ));

    let blocker = [("type", "blocker"), ("task", "w")];
    assert_eq!(server.folded(&[("type", "full")]), "enter 90000000\n");
    assert_eq!(
        [server.folded(&blocker), server.captured(id, &blocker[..1])],
        ["hold 80000000\n"; 2]
    );
    for (route, more) in [
        ("top", None),
        ("timeline", None),
        ("operators", None),
        ("lines", Some(("function", "hold"))),
        ("diff", Some(("base_query", "{}"))),
    ] {
        let answer = server
            .get(&format!("/api/v1/{route}"), &[&blocker[..], more.as_slice()].concat())
            .json();
        assert_eq!(
            [&answer["unit"], &answer["total"]],
            [&json!("nanoseconds"), &json!(80 * MILLI)],
            "{route}"
        );
    }
    let flink = server.get(&format!("/jobs/{ID}/vertices/{ID}/flamegraph"), &blocker[..1]).json();
    assert_eq!(flink["data"]["children"][0]["name"], "hold");
    assert_eq!(
        table(&server.get("/api/v1/types", &[]).json()["types"], &["id", "unit"]),
        json!([["off_cpu", "nanoseconds"], ["blocker", "nanoseconds"], ["wait_count", "count"]])
    );
    let query = format!(r#"{}{{task="w"}}"#, *waits::BLOCKER);
    let grafana = server
        .get("/pyroscope/render", &[("query", &query), ("from", "now-1h"), ("until", "now")])
        .json();
    assert_eq!(grafana["flamebearer"]["numTicks"], 80 * MILLI);
    assert!(!server.get("/api/v1/labels", &[]).text().contains("deadlock"));
}

#[test]
fn a_deadlock_comes_whole_and_in_order_if_any_of_its_threads_matches() {
    let server = Server::start(&[]);
    server.send(&stuck(stuck(Window::at(0), 1, ["a", "b", "c"]), 2, ["alone"]));
    server.send(&stuck(Window::at(10), 1, ["a", "b", "c"]));
    let found = |params: &[(&str, &str)]| {
        server.get("/api/v1/deadlocks", params).json()["deadlocks"].take()
    };
    let millis = |seconds| (*T0 + seconds) * 1000;
    assert_eq!(
        table(&found(&[]), &["id", "from", "until"]),
        json!([
            ["0000000000000001", millis(0), millis(20)],
            ["0000000000000002", millis(0), millis(10)]
        ])
    );
    let cycle = found(&[("task", "b")]);
    assert_eq!(cycle.as_array().unwrap().len(), 1);
    assert_eq!(
        table(&cycle[0]["threads"], &["tid", "held_by", "held_by_tid"]),
        json!([[98, "a", 100], [100, "b", 99], [99, "c", 98]])
    );
    assert_eq!(
        table(&json!([cycle[0]["threads"][0]]), &["labels", "lock", "stack"]),
        json!([[{"pod": "web", "task": "c"}, "<a=b>", [{"name": "c", "kind": "java"}, {"name": "main", "kind": "java"}]]])
    );
    assert_eq!(found(&[("pod", "other")]), json!([]));
}
