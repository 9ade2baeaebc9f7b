use serde_json::json;

use super::{ALLOCATED, CPU, at, call, push, select, shop};
use crate::support::{Answer, ON, Server, Window, assert_mentions};

fn render(server: &Server, query: &str, more: &[(&str, &str)]) -> Answer {
    let (from, until) = (at(0).to_string(), at(60).to_string());
    server.get(
        "/pyroscope/render",
        &[&[("query", query), ("from", &from), ("until", &until)][..], more].concat(),
    )
}

#[test]
fn a_flamebearer_has_plain_numbers_and_says_its_unit() {
    let server = shop();
    let query = format!(r#"{CPU}{{operator="Enrich"}}"#);
    assert_eq!(
        render(&server, &query, &[("format", "json"), ("max-nodes", "16384")]).json(),
        json!({
            "version": 1,
            "flamebearer": {
                "names": ["total", "a", "b", "c", "d"],
                "levels": [[0, 10, 0, 0], [0, 7, 2, 1, 0, 3, 1, 4], [2, 4, 4, 2, 0, 1, 1, 3, 1, 2, 2, 2]],
                "numTicks": 10,
                "maxSelf": 4,
            },
            "metadata": {"format": "single", "name": "cpu", "units": "samples", "sampleRate": 1_000_000_000},
        })
    );
    push(&server, "sdk.alloc_space", "main 4096\n");
    assert_eq!(
        render(&server, ALLOCATED, &[]).json()["metadata"],
        json!({"format": "single", "name": "alloc_space", "units": "bytes", "sampleRate": 100})
    );
}

#[test]
fn a_rendered_diff_gives_each_side_its_own_range() {
    let query = format!("{CPU}{{}}");
    let [start, middle, end] = [0, 60, 120].map(|seconds| at(seconds).to_string());
    let params = [
        ("leftQuery", &*query),
        ("leftFrom", &start),
        ("leftUntil", &middle),
        ("rightQuery", &query),
        ("rightFrom", &middle),
        ("rightUntil", &end),
    ];
    let diff = shop().get("/pyroscope/render-diff", &params).json();
    assert_eq!(
        [&diff["leftTicks"], &diff["rightTicks"], &diff["flamebearer"]["numTicks"]],
        [40, 7, 47]
    );
    assert_eq!(diff["metadata"]["format"], "double");
    assert_eq!(diff["flamebearer"]["levels"][0], json!([0, 40, 0, 0, 7, 0, 0]));
}

#[test]
fn a_call_graph_counts_recursion_once_and_keeps_names_in_their_quotes() {
    let server = Server::start(&[]);
    let odd = "say \"hi\"\\\n";
    server.send(
        &Window::at(0)
            .with(ON, &[], &["main", "walk", "walk", "walk"], 6_000_000_000)
            .with(ON, &[], &["main", odd, "walk"], 2_000_000_000)
            .with(ON, &[], &["main", odd], 2_000_000_000),
    );
    let dot = render(&server, CPU, &[("format", "dot")]).ok().text();
    assert_mentions(
        &dot,
        &[
            r#"N1 [label="main\n0 (0%)\nof 10.00 s (100%)"]"#,
            r#"N2 [label="walk\n8.00 s (80%)\nof 8.00 s (80%)"]"#,
            r#"N3 [label="say \"hi\"\\ \n2.00 s (20%)\nof 4.00 s (40%)"]"#,
            r#"N1 -> N2 [label="6.00 s"]"#,
            r#"N2 -> N2 [label="6.00 s"]"#,
            r#"N3 -> N2 [label="2.00 s"]"#,
        ],
    );
    let request = select(CPU, "{}", &json!({"format": "PROFILE_FORMAT_DOT"}));
    assert_eq!(call(&server, "SelectMergeStacktraces", &request).json(), json!({"dot": dot}));

    let short = render(&server, CPU, &[("format", "dot"), ("maxNodes", "2")]).ok().text();
    assert!(short.contains("8.00 s, 80% of 10.00 s total") && !short.contains("N3"), "{short}");
}

/// Grafana scales a value by the third part of the id, and the render routes' readers by `units`. Both know only these.
#[test]
fn each_of_the_agents_types_has_a_unit_that_grafana_scales() {
    let server = shop();
    for (name, unit, rendered) in [
        ("on_cpu", "nanoseconds", "samples"),
        ("off_cpu", "nanoseconds", "nanoseconds"),
        ("full", "nanoseconds", "nanoseconds"),
        ("blocker", "nanoseconds", "nanoseconds"),
        ("wait_count", "count", "count"),
        ("alloc", "bytes", "bytes"),
        ("faults", "bytes", "bytes"),
    ] {
        let id = profiler_model::TypeSelection::from_id(name).unwrap().type_id().unwrap();
        assert_eq!(id.as_str().split(':').nth(2), Some(unit));
        let answer = server.get("/pyroscope/render", &[("query", id.as_str())]).json();
        assert_eq!(answer["metadata"]["units"], rendered, "{name}");
    }
    // A count in the unit `samples` would read as time.
    let counted = server.get("/pyroscope/render", &[("query", "perf:misses:samples::")]).json();
    assert_eq!(counted["metadata"]["units"], "objects");
}
