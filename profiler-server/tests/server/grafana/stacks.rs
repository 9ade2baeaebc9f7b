use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{CPU, FULL, OFF_CPU, at, call, levels, select, shop};
use crate::support::{ON, Server, Window};

const ENRICH: &str = r#"{operator="Enrich"}"#;

fn graph(server: &Server, request: &Value) -> Value {
    call(server, "SelectMergeStacktraces", request).json()["flamegraph"].take()
}

#[test]
fn each_type_has_its_levels_and_the_total_of_the_native_api() {
    let server = shop();
    let found = graph(&server, &select(CPU, ENRICH, &json!({})));
    assert_eq!(found["names"], json!(["total", "a", "b", "c", "d"]));
    assert_eq!(
        levels(&found),
        [&[0, 10, 0, 0][..], &[0, 7, 2, 1, 0, 3, 1, 4], &[2, 4, 4, 2, 0, 1, 1, 3, 1, 2, 2, 2]]
    );
    assert_eq!([&found["total"], &found["maxSelf"]], ["10", "4"]);

    let (from, until) = (at(0).to_string(), at(60).to_string());
    for (type_id, name, total) in
        [(CPU, "on_cpu", 40), (OFF_CPU, "off_cpu", 500), (FULL, "full", 540)]
    {
        assert_eq!(server.total(&[("type", name), ("from", &from), ("until", &until)]), total);
        assert_eq!(graph(&server, &select(type_id, "{}", &json!({})))["total"], total.to_string());
    }
    let waits = graph(
        &server,
        &select(OFF_CPU, &format!(r#"{{__profile_type__="{OFF_CPU}"}}"#), &json!({})),
    );
    assert_eq!(waits["names"], json!(["total", "a", "sys_futex_[k]"]));
}

#[test]
fn json_may_be_spelled_in_any_way_that_protobuf_allows() {
    let request = json!({
        "profile_typeID": CPU, "label_selector": ENRICH, "start": at(0).to_string(), "end": at(60),
        "max_nodes": null, "format": "PROFILE_FORMAT_FLAMEGRAPH", "spanSelector": null, "newField": [{}],
    });
    assert_eq!(graph(&shop(), &request)["total"], "10");
}

#[test]
fn no_data_is_a_lone_root_that_grafana_can_index() {
    let server = shop();
    let nothing = [
        select(CPU, r#"{operator="none"}"#, &json!({})),
        select(CPU, r#"{__name__!="process_cpu"}"#, &json!({})),
        select(CPU, "{}", &json!({"start": 1000, "end": 4000})),
        select(CPU, "{}", &json!({"end": at(0)})),
        select("goroutines:goroutine:count:goroutine:count", "{}", &json!({})),
    ];
    for request in nothing {
        let found = graph(&server, &request);
        assert_eq!((&found["names"], levels(&found)), (&json!(["total"]), vec![vec![0; 4]]));
        let diff = call(&server, "Diff", &json!({"left": request, "right": request})).json();
        assert_eq!(levels(&diff["flamegraph"]), [[0; 7]]);
        assert_eq!(diff["flamegraph"]["names"], json!(["total"]));
    }
}

#[test]
fn pruning_keeps_the_total_and_no_graph_has_more_names_than_grafana_can_number() {
    let server = shop();
    let found = graph(&server, &select(CPU, ENRICH, &json!({"maxNodes": 4})));
    assert_eq!(found["names"], json!(["total", "a", "other"]));
    assert_eq!(levels(&found), [&[0, 10, 0, 0][..], &[0, 7, 2, 1, 0, 3, 3, 2], &[2, 5, 5, 2]]);

    let wide = (0..66_000).fold(Window::at(10), |window, index| {
        window.with(ON, &[("task", "wide")], &[&index.to_string()], 1)
    });
    server.send(&wide);
    for (max_nodes, names) in [(0, 8192), (-1, 65_536), (1_000_000, 65_536)] {
        let found =
            graph(&server, &select(CPU, r#"{task="wide"}"#, &json!({"maxNodes": max_nodes})));
        assert_eq!(
            (found["names"].as_array().unwrap().len(), &found["total"]),
            (names, &json!("66000"))
        );
    }
}

#[test]
fn a_diff_has_both_sides_in_one_tree() {
    let request = json!({
        "left": select(CPU, ENRICH, &json!({})),
        "right": select(CPU, r#"{operator="Store"}"#, &json!({})),
    });
    let found = call(&shop(), "Diff", &request).json()["flamegraph"].take();
    assert_eq!(found["names"], json!(["total", "a", "b", "c", "e", "d"]));
    let expected: [&[[u64; 7]]; 3] = [
        &[[0, 10, 0, 0, 30, 0, 0]],
        &[[0, 7, 2, 0, 30, 0, 1], [0, 3, 1, 0, 0, 0, 5]],
        &[
            [2, 4, 4, 0, 0, 0, 2],
            [0, 1, 1, 0, 0, 0, 3],
            [0, 0, 0, 0, 30, 30, 4],
            [1, 2, 2, 0, 0, 0, 2],
        ],
    ];
    assert_eq!(levels(&found), expected.map(<[_]>::concat));
    assert_eq!([&found["leftTicks"], &found["rightTicks"], &found["total"]], ["10", "30", "40"]);
}

#[test]
fn function_details_are_a_pprof_in_json_of_the_stacks_under_a_call_site() {
    let server = shop();
    let under = |names: &[&str]| {
        let call_site: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
        select(FULL, ENRICH, &json!({"stackTraceSelector": {"call_site": call_site}}))
    };
    let folded = |profile: &Value| {
        let list = |value: &Value| value.as_array().unwrap().clone();
        let text = |index: &Value| {
            let index: usize = index.as_str().unwrap().parse().unwrap();
            profile["stringTable"][index].as_str().unwrap()
        };
        let by_id = |table: &str, id: &Value| {
            list(&profile[table]).into_iter().find(|it| it["id"] == *id).unwrap()
        };
        let name = |id: &Value| {
            text(&by_id("function", &by_id("location", id)["line"][0]["functionId"])["name"])
        };
        assert_eq!(
            ["type", "unit"].map(|it| text(&profile["sampleType"][0][it])),
            ["wall", "nanoseconds"]
        );
        let line = |sample: &Value| {
            let names: Vec<_> = list(&sample["locationId"]).iter().rev().map(name).collect();
            format!("{} {}", names.join(";"), sample["value"][0].as_str().unwrap())
        };
        Vec::from_iter(list(&profile["sample"]).iter().map(line).collect::<BTreeSet<_>>())
    };
    let details = |names| folded(&call(&server, "SelectMergeProfile", &under(names)).json());
    assert_eq!(details(&["d"]), ["d 1", "d;b 2"]);
    assert_eq!(details(&["a", "sys_futex_[k]"]), ["a;sys_futex_[k] 500"]);
    assert!(details(&["b"]).is_empty());

    let mut request = under(&["a", "b"]);
    assert_eq!(graph(&server, &request)["total"], "4");
    request["format"] = "PROFILE_FORMAT_PPROF".into();
    let answer = call(&server, "SelectMergeStacktraces", &request).json();
    assert_eq!(folded(&answer["pprof"]["profile"]), ["a;b 4"]);
}
