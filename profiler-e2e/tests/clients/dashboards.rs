//! Every query of the shipped dashboards has data for a profiled Flink job. The test fills in their variables, and
//! makes the calls that Grafana's data sources make of them.

use std::fs;

use profiler_e2e::clients;
use profiler_e2e::kubernetes::{deploy_path, refusing_api_server};
use profiler_e2e::{FlinkRun, Scratch, Server, assert_near, wait_until};
use serde_json::{Value, json};

use crate::prometheus::Prometheus;

/// Each variable as it is written, and what stands for it.
type Choices = Vec<(String, String)>;

fn dashboard(name: &str) -> Value {
    let text = fs::read(deploy_path(&format!("grafana/dashboards/cluster-profiler/{name}.json")));
    serde_json::from_slice(&text.expect("it is shipped")).expect("it is JSON")
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

fn variables<'a>(dashboard: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    list(&dashboard["templating"]["list"]).iter().filter(move |it| it["type"] == kind)
}

/// Each query, with its panel.
fn targets(dashboard: &Value) -> Vec<(&Value, &Value)> {
    let panels = list(&dashboard["panels"]).iter();
    panels.flat_map(|panel| list(&panel["targets"]).iter().map(move |it| (panel, it))).collect()
}

fn fill(template: &Value, choices: &Choices) -> String {
    choices.iter().fold(text(template).to_owned(), |text, (name, value)| text.replace(name, value))
}

/// Grafana's `regex` format for several values.
fn as_regex(values: &[&str]) -> String {
    let escape =
        |c: char| if r"\^$*+?.()|[]{}/".contains(c) { format!("\\{c}") } else { c.to_string() };
    let values: Vec<String> = values.iter().map(|it| it.chars().map(escape).collect()).collect();
    format!("({})", values.join("|"))
}

#[test]
fn every_variable_and_panel_of_both_dashboards_has_data() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let (_api_server, flags) = refusing_api_server(&scratch);
    let run = FlinkRun::start(&scratch, &server, &flags);
    let prometheus = Prometheus::start(&scratch, &[&run.agent.url, &server.url]);

    check_operators(&server, run.span, false);
    check_operators(&server, run.span, true);
    check_health(&server, &prometheus);
}

/// With every variable at All, or else narrowed step by step to two operators of one subtask.
fn check_operators(server: &Server, [start, end]: [u64; 2], is_narrowed: bool) {
    let operators = [FlinkRun::OPERATOR, "Store clicks"];
    let wanted: [(&str, &[&str]); 5] = [
        ("namespace", &["shop"]),
        ("pod", &["taskmanager-0"]),
        ("job", &["Order analytics"]),
        ("operator", &operators),
        ("subtask", &["0"]),
    ];
    let (dashboard, mut choices) = (dashboard("operators"), Choices::new());
    assert_eq!(variables(&dashboard, "query").count(), wanted.len());
    for (variable, (name, values)) in variables(&dashboard, "query").zip(wanted) {
        let query = &variable["query"];
        let matchers = [fill(&query["profileTypeId"], &choices) + "{}"];
        let request =
            json!({"name": query["labelName"], "matchers": matchers, "start": start, "end": end});
        let offered = clients::call(server, "LabelValues", &request).json()["names"].take();
        assert!(values.iter().all(|it| list(&offered).contains(&json!(it))), "{name}: {offered}");
        let chosen =
            if is_narrowed { as_regex(values) } else { text(&variable["allValue"]).to_owned() };
        choices.push((format!("${{{}:regex}}", text(&variable["name"])), chosen));
    }

    let by_hand = format!(r#"{{operator=~"{}",subtask="0"}}"#, operators.join("|"));
    let [from, until] = [start, end].map(|it| it.to_string());
    let types =
        list(&variables(&dashboard, "custom").next().expect("a variable for the type")["options"]);
    assert_eq!((types.len(), targets(&dashboard).len()), (3, 4));
    for (option, native_type) in types.iter().zip(["on_cpu", "off_cpu", "full"]) {
        let choices =
            [&choices[..], &[("$type".to_owned(), text(&option["value"]).to_owned())]].concat();
        for (panel, target) in targets(&dashboard) {
            let what = format!("{} for {native_type}", panel["title"]);
            let request = json!({
                "profileTypeID": fill(&target["profileTypeId"], &choices),
                "labelSelector": fill(&target["labelSelector"], &choices),
                "start": start, "end": end, "step": 1,
                "groupBy": target["groupBy"], "limit": target["limit"], "maxNodes": target["maxNodes"],
            });
            if target["queryType"] == "metrics" {
                let answer = clients::call(server, "SelectSeries", &request).json();
                let is_labelled =
                    |series: &&Value| list(&series["labels"]).iter().all(|it| it["value"] != "");
                assert!(
                    list(&answer["series"]).iter().filter(is_labelled).count()
                        > usize::from(!is_narrowed),
                    "{what}: {answer}"
                );
                continue;
            }
            let answer = clients::call(server, "SelectMergeStacktraces", &request).json();
            let total: f64 = text(&answer["flamegraph"]["total"]).parse().expect("a number");
            let query = if is_narrowed { by_hand.as_str() } else { "{}" };
            let native = server.profile(&[
                ("type", native_type),
                ("query", query),
                ("from", &from),
                ("until", &until),
            ]);
            assert!(total > 0.0, "{what}");
            assert_near(&what, total / 1e9, native.seconds(), 1e-6);
        }
    }
}

fn check_health(server: &Server, prometheus: &Prometheus) {
    let dashboard = dashboard("health");
    let mut choices: Choices =
        ["$__rate_interval", "$__range"].map(|name| (name.to_owned(), "5m".to_owned())).into();
    for variable in variables(&dashboard, "query") {
        let arguments =
            text(&variable["query"]).strip_prefix("label_values(").expect("a list of values");
        let (metric, label) =
            arguments.trim_end_matches(')').split_once(", ").expect("two arguments");
        wait_until(metric, || !prometheus.query(metric).is_empty());
        let instance = text(&prometheus.query(metric)[0]["metric"][label]).to_owned();
        choices.push((format!("${}", text(&variable["name"])), instance));
    }
    assert!(targets(&dashboard).len() > 30);
    for (panel, target) in targets(&dashboard) {
        let expression = fill(&target["expr"], &choices);
        // A quantile has no value until something is timed between two scrapes.
        wait_until(&format!("data in {}: {expression}", panel["title"]), || {
            server.label_values("job");
            !prometheus.query(&expression).is_empty()
        });
        let series = &prometheus.query(&expression)[0];
        for legend in target["legendFormat"].as_str().unwrap_or_default().split("{{").skip(1) {
            let (label, _) = legend.split_once("}}").expect("closing braces");
            assert!(series["metric"][label].is_string(), "{expression} has no {label}");
        }
        if expression.starts_with("count(") {
            assert_eq!(series["value"][1], "1", "{expression}");
        }
    }
}
