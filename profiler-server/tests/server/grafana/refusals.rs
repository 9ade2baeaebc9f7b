use rustix::process::Signal;
use serde_json::{Value, json};

use super::{ALLOCATED, CPU, JSON, at, call, path, select};
use crate::support::{Answer, Server, assert_mentions, command};

#[track_caller]
pub fn assert_refused(answer: &Answer, status: u16, code: &str, part: &str) {
    let head = (answer.status, answer.header("content-type"));
    assert_eq!(head, (status, "application/json"), "{}", answer.text());
    let error: Value = serde_json::from_slice(&answer.body).unwrap();
    assert_eq!(error["code"], code);
    assert_mentions(error["message"].as_str().unwrap(), &[part]);
}

#[test]
fn a_mistake_is_an_invalid_argument_that_names_its_field() {
    let server = Server::start(&[]);
    let cpu = |more: Value| select(CPU, "{}", &more);
    let long = format!("{{a=\"{}\"}}", "x".repeat(9000));
    for (method, request, part) in [
        ("SelectMergeStacktraces", select("cpu", "{}", &json!({})), "profile_typeID: \"cpu\""),
        (
            "SelectMergeStacktraces",
            select(CPU, "{task=a}", &json!({})),
            "label_selector: expected a value",
        ),
        ("SelectMergeProfile", select(CPU, &long, &json!({})), "--max-selector-size"),
        ("SelectMergeProfile", cpu(json!({"start": at(61)})), "is after end"),
        ("SelectMergeProfile", cpu(json!({"start": "soon"})), "invalid digit"),
        ("SelectSeries", cpu(json!({})), "step: it takes seconds"),
        ("SelectSeries", cpu(json!({"step": "NaN"})), "step: it takes seconds"),
        (
            "SelectSeries",
            cpu(json!({"step": 15, "start": i64::MIN, "end": i64::MAX})),
            "11000 steps",
        ),
        ("LabelValues", json!({}), "name: it takes"),
        ("LabelNames", json!({"matchers": ["{"]}), "matchers: expected"),
        ("Series", json!({"matchers": vec!["{}"; 9]}), "matchers: there are more than 8"),
        ("Diff", json!({"left": cpu(json!({}))}), "right: a diff needs both"),
        ("Diff", json!({"left": {}, "right": cpu(json!({}))}), "left: profile_typeID"),
        (
            "Diff",
            json!({"left": cpu(json!({})), "right": select(ALLOCATED, "", &json!({}))}),
            "counts bytes",
        ),
    ] {
        assert_refused(&call(&server, method, &request), 400, "invalid_argument", part);
    }
    for (params, part) in [
        (&[][..], "parameter query"),
        (&[("query", "{}")], "parameter query"),
        (&[("query", CPU), ("format", "png")], "json or dot"),
        (&[("query", CPU), ("from", "now"), ("until", "now-1h")], "parameter from"),
        (&[("query", CPU), ("operator", "a")], "unknown parameter"),
    ] {
        assert_refused(&server.get("/pyroscope/render", params), 400, "invalid_argument", part);
    }

    let send = |headers: &[_], body: &[u8]| server.request("POST", &path("Series"), headers, body);
    let proto = ("content-type", "application/proto");
    assert_refused(&send(&[proto], b"\x0a\x09x"), 400, "invalid_argument", "application/proto");
    assert_refused(
        &send(&[JSON, ("content-encoding", "gzip")], b"{}"),
        400,
        "invalid_argument",
        "gzip",
    );
    assert_refused(
        &send(&[("content-type", "text/plain")], b"{}"),
        415,
        "invalid_argument",
        "Content-Type",
    );
    assert_refused(
        &send(&[JSON], &vec![b' '; 2 << 20]),
        413,
        "resource_exhausted",
        "--max-selector-size",
    );
}

#[test]
fn a_filter_or_a_method_that_is_not_served_is_refused_and_never_ignored() {
    let server = Server::start(&[]);
    let frames = json!({"frameFilter": {"includeFunctionNames": ["a"]}});
    for (method, more, part) in [
        ("SelectMergeStacktraces", json!({"spanSelector": ["1"]}), "span id"),
        ("SelectMergeProfile", json!({"traceIdSelector": ["1"]}), "span id"),
        ("SelectMergeStacktraces", json!({"stackTraceSelector": frames}), "frame_filter"),
        ("SelectMergeStacktraces", json!({"format": "PROFILE_FORMAT_TREE"}), "format 2"),
        (
            "SelectSeries",
            json!({"step": 15, "aggregation": "TIME_SERIES_AGGREGATION_TYPE_AVERAGE"}),
            "averages",
        ),
        (
            "SelectSeries",
            json!({"step": 15, "stackTraceSelector": {"callSite": [{"name": "a"}]}}),
            "frames",
        ),
        (
            "SelectMergeStacktraces",
            json!({"format": "PROFILE_FORMAT_FUNCTIONS"}),
            "PROFILE_FORMAT_FUNCTIONS",
        ),
        ("Diff", json!({"format": "PROFILE_FORMAT_FUNCTIONS"}), "PROFILE_FORMAT_FUNCTIONS"),
        (
            "Diff",
            json!({"left": {"format": "PROFILE_FORMAT_FUNCTION_TREE"}}),
            "PROFILE_FORMAT_FUNCTION_TREE",
        ),
        ("Diff", json!({"left": {"format": "PROFILE_FORMAT_PPROF"}}), "format 4"),
        ("SelectHeatmap", json!({}), "SelectHeatmap"),
    ] {
        assert_refused(
            &call(&server, method, &select(CPU, "{}", &more)),
            501,
            "unimplemented",
            part,
        );
    }
    let set = server.request("POST", "/settings.v1.SettingsService/Set", &[JSON], b"{}");
    assert_refused(&set, 501, "unimplemented", "settings");
}

#[test]
fn the_health_check_fails_without_the_read_role_or_the_database() {
    let mut host = Server::start(&[]);
    let tokens = [
        ("PROFILER_READ_TOKEN", "s3cret-of-the-readers"),
        ("PROFILER_INGEST_TOKEN", "s3cret-of-the-agents"),
    ];
    let server = host
        .beside(command().args(["--database-url", &host.database_url("postgres")]).envs(tokens));
    let check = |token: &str| {
        let headers = [JSON, ("authorization", &format!("Bearer {token}"))];
        server.request("POST", &path("ProfileTypes"), &headers, br#"{"start":1000,"end":4000}"#)
    };
    check(tokens[0].1).ok();
    assert_refused(&check(""), 401, "unauthenticated", "read role");
    assert_refused(&check(tokens[1].1), 403, "permission_denied", "read role");
    assert_refused(&server.get("/pyroscope/render", &[]), 401, "unauthenticated", "read role");
    host.end(Signal::TERM);
    assert_refused(&check(tokens[0].1), 503, "unavailable", "database is unavailable");
}
