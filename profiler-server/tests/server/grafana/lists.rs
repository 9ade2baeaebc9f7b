use serde_json::{Value, json};

use super::{ALLOCATED, CPU, FULL, JSON, OFF_CPU, at, call, path, push, select, shop};
use crate::support::{Server, Window};

fn type_ids(server: &Server, request: &Value) -> Vec<Value> {
    let answer = call(server, "ProfileTypes", request).json();
    answer["profileTypes"].as_array().unwrap().iter().map(|it| it["ID"].clone()).collect()
}

fn values(server: &Server, name: &str, matchers: &[&str], end: i64) -> Value {
    let request = json!({"name": name, "matchers": matchers, "start": at(0), "end": at(end)});
    call(server, "LabelValues", &request).json()["names"].take()
}

#[test]
fn types_are_listed_in_parts_and_a_range_of_zeros_has_no_bounds() {
    let server = shop();
    assert_eq!(type_ids(&server, &json!({"start": 0, "end": 0})), [CPU, OFF_CPU, FULL]);
    assert_eq!(
        call(&server, "ProfileTypes", &json!({"start": at(0), "end": at(60)})).json()["profileTypes"]
            [0],
        json!({
            "ID": CPU, "name": "process_cpu", "sampleType": "cpu", "sampleUnit": "nanoseconds",
            "periodType": "cpu", "periodUnit": "nanoseconds",
        })
    );
    assert!(type_ids(&server, &json!({"start": 1000, "end": 4000})).is_empty());
    let unbounded = call(&server, "LabelValues", &json!({"name": "service_name"}));
    assert_eq!(unbounded.json(), json!({"names": ["batch", "shop"]}));
}

#[test]
fn label_values_follow_the_range_and_every_way_to_write_matchers() {
    let server = shop();
    assert_eq!(values(&server, "service_name", &[], 60), json!(["shop"]));
    assert_eq!(values(&server, "service_name", &["{}"], 80), json!(["batch", "shop"]));
    assert_eq!(values(&server, "__profile_type__", &[r#"{task="sink"}"#], 60), json!([FULL, CPU]));
    for matchers in [
        &[r#"{service_name="shop",}"#, r#"{ task =~ "ma.*" }"#][..],
        &[&format!(r#"{{__profile_type__="{OFF_CPU}"}}"#)],
        &[r#"{__name__=~"off.*"}"#],
        // A dashboard's variables.
        &[&format!("{OFF_CPU}{{}}")],
        &[&format!("{FULL}{{task=~`main`}}{{}}")],
    ] {
        assert_eq!(values(&server, "operator", matchers, 60), json!(["Enrich"]), "{matchers:?}");
    }
    assert_eq!(values(&server, "operator", &[r#"{__profile_type__="none"}"#], 60), json!([]));
}

#[test]
fn a_name_that_needs_quotes_is_listed_only_to_a_client_that_takes_it() {
    let server = shop();
    let request = json!({"matchers": [r#"{"k8s.pod"="b-0"}"#], "start": at(0), "end": at(80)});
    let plain = call(&server, "LabelNames", &request).json();
    assert_eq!(plain["names"], json!(["__name__", "__profile_type__", "service_name", "source"]));
    let headers = [JSON, ("accept", "*/*; allow-utf8-labelnames=true")];
    let all = server.request("POST", &path("LabelNames"), &headers, request.to_string().as_bytes());
    assert_eq!(all.json()["names"][2], "k8s.pod");
}

#[test]
fn drilldown_gets_each_service_with_its_own_types_and_can_query_an_imported_one() {
    let server = shop();
    push(&server, "sdk.cpu", "main 3\n");
    push(&server, "sdk.alloc_space", "main;grow 4096\n");
    assert_eq!(type_ids(&server, &json!({})), [CPU, OFF_CPU, ALLOCATED, FULL]);

    let names = ["service_name", "__profile_type__"];
    let request = json!({"matchers": [], "labelNames": names, "start": at(0), "end": at(60)});
    let pairs =
        [(FULL, "shop"), (ALLOCATED, "sdk"), (OFF_CPU, "shop"), (CPU, "sdk"), (CPU, "shop")];
    let sets = pairs.map(|(id, service)| {
        json!({"labels": [{"name": names[1], "value": id}, {"name": names[0], "value": service}]})
    });
    assert_eq!(call(&server, "Series", &request).json(), json!({"labelsSet": sets}));

    let graph =
        call(&server, "SelectMergeStacktraces", &select(ALLOCATED, "{}", &json!({}))).json();
    assert_eq!(graph["flamegraph"]["names"], json!(["total", "main", "grow"]));
    assert_eq!(graph["flamegraph"]["total"], "4096");
    let series =
        call(&server, "SelectSeries", &select(ALLOCATED, "{}", &json!({"step": 15}))).json();
    assert_eq!(series["series"][0]["points"][0]["value"], 4096.0);
}

#[test]
fn pushed_cpu_of_a_service_with_an_agent_can_be_found_but_is_not_added() {
    let server = shop();
    push(&server, "shop.cpu", "main 3\n");
    assert_eq!(values(&server, "source", &[&format!("{CPU}{{}}")], 60), json!(["agent", "push"]));
    for (selector, total) in [("{}", 40), (r#"{source="push"}"#, 30_000_000)] {
        let request = select(CPU, selector, &json!({"step": 60}));
        let graph = call(&server, "SelectMergeStacktraces", &request).json();
        assert_eq!(graph["flamegraph"]["total"], total.to_string());
        let series = call(&server, "SelectSeries", &request).json();
        assert_eq!(series["series"][0]["points"][0]["value"], f64::from(total));
    }
}

#[test]
fn the_stats_say_whether_anything_is_stored_and_since_when() {
    let server = Server::start(&[]);
    let stats = || call(&server, "GetProfileStats", &json!({})).json();
    assert_eq!(stats()["dataIngested"], false);
    let day = 86_400;
    for start in [-3 * day, -20 * day, -day, -20 * day + 10, -day - 10] {
        server.send(&Window::simple(start, 1));
    }
    let [oldest, newest] = [at(-20 * day), at(-day)].map(|it| it.to_string());
    assert_eq!(
        stats(),
        json!({"dataIngested": true, "oldestProfileTime": oldest, "newestProfileTime": newest})
    );
    let settings = server.request("POST", "/settings.v1.SettingsService/Get", &[JSON], b"{}");
    assert_eq!(settings.json(), json!({}));
}
