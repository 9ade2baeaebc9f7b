//! Pushed CPU time gives way where an agent measured the same, and nowhere else.

use std::ops::Range;

use fastrand::Rng;
use serde_json::json;

use crate::support::{EAGER, HOUR, OFF, ON, SECOND, Server, T0, Window, hour};

const NANOS: u64 = SECOND.unsigned_abs();

/// Seconds after [`T0`], from the start of an hour that is over.
fn at(seconds: i64) -> i64 {
    hour() - 5 * HOUR + seconds
}

fn window(seconds: &Range<i64>) -> Window {
    let mut window = Window::at(at(seconds.start));
    window.0.duration_nanos = seconds.end.abs_diff(seconds.start) * NANOS;
    window
}

fn agent(server: &Server, labels: &str, seconds: &Range<i64>, value: u64) {
    server.send(&window(seconds).spent(&format!("source=agent,{labels}"), &["native"], value));
}

fn push(server: &Server, name: &str, seconds: &Range<i64>, value: u64) {
    let name: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
    let [from, until] = [seconds.start, seconds.end].map(|it| *T0 + at(it));
    let query = format!("name={name}&from={from}&until={until}&units=nanoseconds");
    let folded = format!("pushed;a {}\npushed;b {}\n", value / 3, value - value / 3);
    server.ingest(&query, folded.as_bytes()).ok();
}

/// The total and what gave way, on which all routes must agree.
#[track_caller]
fn totals(server: &Server, seconds: &Range<i64>, more: &[(&str, &str)]) -> (u64, u64) {
    let [from, until] = [seconds.start, seconds.end].map(|it| (*T0 + at(it)).to_string());
    let params = [&[("from", &*from), ("until", &until)], more].concat();
    let totals = ["flamegraph", "top", "timeline"].map(|route| {
        let answer = server.get(&format!("/api/v1/{route}"), &params).json();
        (answer["total"].as_u64().unwrap(), answer["pushed_left_out"].as_u64().unwrap_or(0))
    });
    assert_eq!([totals[0]; 3], totals);
    totals[0]
}

#[test]
fn an_agent_that_ran_for_two_seconds_takes_two_seconds_of_a_pushed_hour() {
    let server = Server::start(&["--rollup-delay=1h"]);
    push(&server, "shop", &(0..HOUR), 3600 * NANOS);
    agent(&server, "service_name=shop", &(3590..3592), 400_000_000);
    let check = || {
        assert_eq!(totals(&server, &(0..HOUR), &[]), (3_598_400_000_000, 2 * NANOS));
        assert_eq!(totals(&server, &(0..HOUR - 60), &[]), (3598 * NANOS, 2 * NANOS));
        let both = totals(&server, &(0..HOUR), &[("query", r#"{source=~".+"}"#)]);
        assert_eq!(both, (3_600_400_000_000, 0));

        let from = (*T0 + at(0)).to_string();
        let folded = server.graph(&[("from", &from), ("format", "folded")]);
        assert_eq!(folded.header("pushed-left-out"), "2000000000");
        let timeline = server.get("/api/v1/timeline", &[("from", &from), ("step", "10s")]).json();
        let points = timeline["series"][0]["points"].as_array().unwrap();
        let values: Vec<_> = points.iter().map(|it| it["value"].as_u64().unwrap()).collect();
        assert_eq!(values, [&[10 * NANOS; 359][..], &[8_400_000_000]].concat());
    };
    check();
    let _worker = server.replica(&[EAGER]);
    server.session().await_rollups();
    check();
}

#[test]
fn an_agent_covers_only_the_pods_and_the_kinds_of_time_that_it_measures() {
    let server = Server::start(&[]);
    let (seconds, all) = (0..10, 0..HOUR);
    agent(&server, "service_name=web,namespace=prod,pod=a,node=n1", &seconds, 1);
    agent(&server, "service_name=idle,state=sleeping", &seconds, 1);
    for (name, gives_way) in [
        ("web{case=unplaced}", true),
        ("web{case=same-pod,pod=a,node=n1.example.com}", true),
        ("web{case=same-node,node=n1}", true),
        ("web{case=other-pod,pod=b,node=n1}", false),
        ("web{case=other-node,node=n2}", false),
        ("web{case=other-namespace,namespace=test,pod=a}", false),
        ("web.off_cpu{case=on-cpu-only}", false),
        ("idle{case=asleep}", true),
        ("idle.off_cpu{case=waits}", true),
        ("sdk{case=no-agent}", false),
    ] {
        push(&server, name, &seconds, 900);
        let case = name.split(['=', ',', '}']).nth(1).unwrap();
        let found =
            totals(&server, &all, &[("query", &format!("{{case={case:?}}}")), ("type", "full")]);
        assert_eq!(found, if gives_way { (0, 900) } else { (900, 0) }, "{name}");
    }
    push(&server, "web.wall", &seconds, 500);
    assert_eq!(
        totals(&server, &all, &[("type", "wall:wall:nanoseconds:wall:nanoseconds")]),
        (500, 0)
    );
    let from = (*T0 + at(0)).to_string();
    assert_eq!(server.total(&[("from", &from), ("group_by", "source")]), 1 + 8 * 900);
    let listed = server.get(
        "/api/v1/labels/case/values",
        &[("query", "{service_name=\"idle\"}"), ("from", &from)],
    );
    assert_eq!(listed.json()["values"], json!(["asleep", "waits"]));
}

/// The expected values come from a table of seconds. As a window's share is the same in every range, a wider range
/// never has less.
#[test]
fn every_range_on_every_tier_has_what_agents_left_of_each_pushed_second() {
    let (server, mut random) = (Server::start(&["--rollup-delay=1h"]), Rng::with_seed(16));
    // The start, and what counts, of each window.
    let mut counted = Vec::new();
    for pod in ["a", "b"] {
        let (mut covered, mut start) = (vec![false; 10_000], 0);
        while start < 2 * HOUR {
            let seconds = start..start + random.choice([20, 100, 300]).unwrap();
            if random.u8(..3) > 0 {
                let labels = [("source", "agent"), ("service_name", "web"), ("pod", pod)];
                let kind = if random.bool() { ON } else { OFF };
                server.send(&window(&seconds).with(kind, &labels, &["native"], 7));
                seconds.clone().for_each(|it| covered[usize::try_from(it).unwrap()] = true);
                counted.push((start, 7));
            }
            start = seconds.end;
        }
        start = 0;
        while start < 2 * HOUR {
            let (seconds, rate) = (start..start + random.i64(30..500), random.u64(1..1000));
            push(
                &server,
                &format!("web{{pod={pod}}}"),
                &seconds,
                rate * seconds.end.abs_diff(start),
            );
            let free = seconds.clone().filter(|&it| !covered[usize::try_from(it).unwrap()]).count();
            counted.push((start, rate * free as u64));
            start = seconds.end;
        }
    }
    let mut check = || {
        for _ in 0..12 {
            let step = random.choice([1, 300, HOUR]).unwrap();
            let from = random.i64(0..2 * HOUR) / step * step;
            let range = from..from + (random.i64(0..2 * HOUR) / step + 1) * step;
            let expected: u64 =
                counted.iter().filter(|it| range.contains(&it.0)).map(|it| it.1).sum();
            assert_eq!(totals(&server, &range, &[("type", "full")]).0, expected, "{range:?}");
        }
    };
    check();
    let _worker = server.replica(&[EAGER]);
    server.session().await_rollups();
    check();
}

#[test]
fn hours_that_agents_covered_whole_are_settled_without_their_windows() {
    let server = Server::unsharded(&[EAGER]);
    for start in (0..HOUR).step_by(300) {
        agent(&server, "service_name=web,pod=a", &(start..start + 300), 5);
        push(&server, "web", &(start..start + 300), 900);
    }
    let mut session = server.session();
    session.await_rollups();
    session.run("UPDATE windows SET totals = ''");
    let [from, until] = [0, HOUR].map(|it| (*T0 + at(it)).to_string());
    let graph = server.graph(&[("from", &from), ("until", &until)]).json();
    assert_eq!([&graph["total"], &graph["pushed_left_out"]], [12 * 5, 12 * 900]);
}
