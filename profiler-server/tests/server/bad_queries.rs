//! A mistake in a query is a 4xx that names the parameter and what it takes.

use crate::support::{OFF, ON, Server, Window};

#[test]
fn each_mistake_names_its_parameter_and_what_it_takes() {
    let server = Server::start(&[]);
    let long = format!("{{a=\"{}\"}}", "x".repeat(8192));
    for route in [
        "flamegraph",
        "top",
        "diff",
        "timeline",
        "operators",
        "bottleneck",
        "labels",
        "labels/task/values",
        "types",
    ] {
        for (name, value, advice) in [
            ("query", "{task=worker}", "a value in quotes"),
            ("query", "{task=~\"(\"}", "regular expression"),
            ("query", &long, "--max-selector-size"),
            ("type", "cpu", "on_cpu, off_cpu, full"),
            ("helpers", "none", "all, or active"),
            ("from", "yesterday", "RFC 3339"),
            ("from", "now-15", "need a unit"),
            ("from", "now+1h", "before until"),
            ("until", "1e99", "Unix seconds or milliseconds"),
            ("proces", "app", "this route takes query, namespace"),
        ] {
            server
                .get(&format!("/api/v1/{route}"), &[(name, value)])
                .assert_error(400, &[name, advice]);
        }
    }
    for (route, name, value, advice) in [
        ("flamegraph", "format", "png", "json, folded, svg, pprof, otlp or speedscope"),
        ("top", "sort", "name", "self or total"),
        ("top", "limit", "0", "above zero"),
        ("diff", "base_query", "{a=b}", "a value in quotes"),
        ("diff", "base_from", "yesterday", "RFC 3339"),
        ("diff", "normalize", "yes", "true or false"),
        (
            "operators",
            "type",
            "memory:inuse_space:bytes::",
            "only on_cpu, off_cpu, full or blocker",
        ),
        ("flamegraph", "max_nodes", "0", "above zero"),
        ("flamegraph", "max_nodes", "-1", "whole number"),
        ("flamegraph", "group_by", "a,,b", "label names"),
        ("flamegraph", "step", "10s", "unknown parameter"),
        ("timeline", "group_by", "a,a", "different label names"),
        ("timeline", "step", "10", "need a unit"),
        ("timeline", "step", "0s", "longer than zero"),
        ("timeline", "step", "1ms", "11000 steps"),
        ("timeline", "step", "1500us", "whole milliseconds"),
    ] {
        server
            .get(&format!("/api/v1/{route}"), &[(name, value)])
            .assert_error(400, &[name, advice]);
    }
    server.graph(&[("task", "a"), ("task", "b")]).assert_error(400, &["task", "more than once"]);
    server.get("/api/v1/labels/%ff/values", &[]).assert_error(400, &["name", "UTF-8"]);
    server.get("/api/v1/flame", &[]).assert_error(404, &["/api/v1/flame", "flamegraph"]);
    let wrong_method = server.get("/api/v1/batches", &[]);
    wrong_method.assert_error(405, &["GET"]);
    assert_eq!(wrong_method.header("allow"), "POST");
}

#[test]
fn an_answer_that_would_be_too_large_is_refused() {
    let server = Server::start(&["--max-graph-size", "10KiB"]);
    server.send(&Window::at(0).with(ON, &[], &["a_function_name"; 1000], 1 << 53));
    server.graph(&[("format", "folded")]).assert_error(422, &["--max-graph-size", "max_nodes"]);
    assert_eq!(server.total(&[("max_nodes", "50")]), 1 << 53);

    for _ in 0..128 {
        server.send(&Window::at(0).with(OFF, &[], &["main"], 1 << 56));
    }
    server.graph(&[("type", "off_cpu")]).assert_error(422, &["2^63", "narrow"]);
}
