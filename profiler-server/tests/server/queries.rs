//! Selectors, types, ranges and groups pick the right samples on every route.

use serde_json::json;

use crate::support::{OFF, ON, SECOND, Server, T0, Window};

/// Each value is a bit of its own, so a total tells exactly which samples it counted.
fn server() -> Server {
    let labels = |node, process, task, state| {
        [("node", node), ("process", process), ("task", task), ("state", state)]
    };
    let server = Server::start(&[]);
    server.send(
        &Window::at(0)
            .with(ON, &labels("n1", "app", "worker-1", "running"), &["main", "work"], 1)
            .with(ON, &labels("n1", "app", "worker-2", "running"), &["main", "work"], 2)
            .with(OFF, &labels("n1", "app", "idle", "sleeping"), &["main", "sys_futex"], 4),
    );
    server.send(&Window::at(10).with(
        ON,
        &labels("n1", "app", "worker-1", "running"),
        &["main"],
        8,
    ));
    server.send(&Window::at(20).with(
        ON,
        &[("node", "n2"), ("process", "db"), ("job", "sort")],
        &["qsort"],
        16,
    ));
    server
}

fn seconds(offset: i64) -> String {
    (*T0 + offset).to_string()
}

fn millis(offset: i64) -> i64 {
    (*T0 + offset) * 1000
}

#[test]
fn selectors_shorthands_and_types_pick_their_samples() {
    let server = server();
    for (params, expected) in [
        (&[][..], 1 + 2 + 8 + 16),
        (&[("type", "OFF_CPU")], 4),
        (&[("type", "full")], 31),
        (&[("task", "worker-1")], 1 + 8),
        (&[("task", "worker")], 0),
        (&[("task", "")], 16),
        (&[("query", r#"{task=~"worker-.",}"#)], 1 + 2 + 8),
        (&[("query", r#"{task=~"worker"}"#)], 0),
        (&[("query", r#"{task!="worker-1"}"#), ("type", "full")], 2 + 4 + 16),
        (&[("query", r#"{task!~"w.*", job=""}"#), ("type", "full")], 4),
        (&[("query", r#"{"process"="app"}"#), ("node", "n2")], 0),
        (&[("query", r#"{process="db"}"#), ("node", "n2"), ("job", "sort")], 16),
    ] {
        assert_eq!(server.total(params), expected, "{params:?}");
        assert_eq!(server.get("/api/v1/timeline", params).json()["total"], expected, "{params:?}");
    }
    assert_eq!(
        server.folded(&[("type", "full"), ("group_by", "node,state")]),
        "node=n1;state=running;main 8\nnode=n1;state=running;main;work 3\n\
         node=n1;state=sleeping;main;sys_futex_[k] 4\nnode=n2;state=;qsort 16\n"
    );
}

#[test]
fn a_window_counts_if_it_starts_in_the_range() {
    let server = server();
    let ask = |from: &str, until: &str| {
        let graph = server.graph(&[("from", from), ("until", until)]).json();
        ["total", "from", "until"].map(|field| graph[field].as_i64().unwrap())
    };
    assert_eq!(ask(&seconds(0), &seconds(10)), [3, millis(0), millis(10)]);
    assert_eq!(ask(&seconds(1), &(millis(10) + 1).to_string()), [8, millis(10), millis(20)]);
    assert_eq!(ask(&seconds(1), &seconds(10)), [0, millis(1), millis(10)]);
    assert_eq!(ask("1970-01-01T00:00:00Z", "9999999999"), [27, millis(0), millis(30)]);
    assert_eq!(ask("now-2h", "now-1h")[0], 0);

    server.send(&Window::simple(-1800, 32));
    assert_eq!([server.total(&[]), server.total(&[("from", "now-1h")])], [27, 59]);
}

#[test]
fn label_lists_hold_only_what_has_samples_in_the_query() {
    let server = server();
    let values =
        |path: &str, params: &[(&str, &str)]| server.get(&format!("/api/v1/{path}"), params).json();
    assert_eq!(
        values("labels", &[]),
        json!({"values": ["job", "node", "process", "state", "task"]})
    );
    assert_eq!(values("labels", &[("node", "n2")]), json!({"values": ["job", "node", "process"]}));
    assert_eq!(
        values("labels/task/values", &[]),
        json!({"values": ["idle", "worker-1", "worker-2"]})
    );
    assert_eq!(values("labels/task/values", &[("type", "off_cpu")]), json!({"values": ["idle"]}));
    assert_eq!(
        values("labels/task/values", &[("from", &seconds(10))]),
        json!({"values": ["worker-1"]})
    );
    assert_eq!(values("labels/pod/values", &[]), json!({"values": []}));
}

#[test]
fn a_timeline_with_a_limit_keeps_the_largest_series() {
    let server = server();
    let timeline = |limit| {
        let (from, until) = (seconds(0), seconds(30));
        let params = [("from", &*from), ("until", &until), ("group_by", "task"), ("limit", limit)];
        server.get("/api/v1/timeline", &params)
    };
    let answer = timeline("2").json();
    let series = answer["series"].as_array().unwrap().iter();
    let totals: Vec<_> = series.map(|it| json!([it["labels"]["task"], it["total"]])).collect();
    assert_eq!(totals, [json!(["", 16]), json!(["worker-1", 1 + 8])]);
    assert_eq!(answer["total"], 25);
    timeline("0").assert_error(400, &["limit"]);
}

#[test]
fn a_steady_load_is_level_in_a_timeline_whatever_the_step() {
    let server = Server::start(&[]);
    for window in 0..3 {
        server.send(&Window::at(window * 10).with(
            ON,
            &[("task", "steady")],
            &["spin"],
            10_000_000_000,
        ));
    }
    let mut stalled = Window::at(15).with(ON, &[], &["spin"], 900);
    stalled.0.duration_nanos = 45_000_000_000;
    server.send(&stalled);
    // Timelines need no stacks.
    server.session().run("UPDATE chunks SET payload = ''");

    let params =
        [("from", &*seconds(0)), ("until", &*seconds(60)), ("step", "15s"), ("group_by", "task")];
    let point = |offset, value: i64| json!({"time": millis(offset), "value": value});
    assert_eq!(
        server.get("/api/v1/timeline", &params).json(),
        json!({
            "unit": "nanoseconds", "total": 30 * SECOND + 900, "from": millis(0), "until": millis(60), "step": 15_000,
            "oom_kills": [],
            "series": [
                {"labels": {"task": ""}, "total": 900, "from": millis(15), "until": millis(60),
                 "points": [point(15, 300), point(30, 300), point(45, 300)]},
                {"labels": {"task": "steady"}, "total": 30 * SECOND, "from": millis(0), "until": millis(30),
                 "points": [point(0, 15 * SECOND), point(15, 15 * SECOND)]},
            ],
        })
    );
    server.graph(&[]).assert_error(500, &["chunk is damaged"]);
}

/// So many that they are loaded in portions, over two connections.
#[test]
fn a_hundred_thousand_new_stacks_each_keep_their_frames() {
    let server = Server::start(&[]);
    let stacks = (0..100_000).map(|n| (format!("main;a{};b{}", n / 300, n % 300), n + 1));
    let mut expected = Vec::new();
    server.send(&stacks.fold(Window::at(0), |window, (stack, value)| {
        expected.push(format!("{stack} {value}"));
        window.with(ON, &[("process", "app")], &stack.split(';').collect::<Vec<_>>(), value)
    }));
    let folded = server.folded(&[]);
    let mut found: Vec<_> = folded.lines().collect();
    found.sort_unstable();
    expected.sort_unstable();
    assert!(found == expected, "{} stacks", found.len());
}

#[test]
fn rates_are_by_the_time_that_passed_while_dates_catch_up_with_a_clock_that_went_back() {
    let server = Server::start(&["--rollup-delay=1h"]);
    // One busy core. Each window of 10 s starts half a second before the last one ends.
    let first = *T0 + crate::support::hour() - 2 * 3600;
    for number in 0..380 {
        let mut window = Window::simple(first - *T0, 10_000_000_000);
        window.0.start_unix_nanos += number * 9_500_000_000;
        window.0.overlap_nanos = 500_000_000;
        server.send(&window);
    }
    let check = || {
        for (seconds, step) in [(190, "19s"), (3600, "5m"), (3600, "1h")] {
            let [from, until] = [first, first + seconds].map(|it| it.to_string());
            let params = [("from", &*from), ("until", &until)];
            let graph = server.graph(&params).json();
            let timeline =
                server.get("/api/v1/timeline", &[&params[..], &[("step", step)]].concat()).json();
            let points = &timeline["series"][0]["points"].as_array().unwrap()[..];
            let whole = points.iter().skip(1).take(points.len().saturating_sub(2));
            let rates = whole.map(|it| (&it["value"], &it["duration"]));
            for (nanos, millis) in rates.chain([(&graph["total"], &graph["duration"])]) {
                let cores = nanos.as_f64().unwrap() / 1e6 / millis.as_f64().unwrap();
                assert!((cores - 1.0).abs() < 0.005, "{cores} cores in {seconds} s by {step}");
            }
        }
    };
    check();
    let _worker = server.replica(&[crate::support::EAGER]);
    server.session().await_rollups();
    check();
}
