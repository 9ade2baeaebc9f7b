//! Grafana's own flame graph panel, in Chromium, draws the server's answer for one operator.

use std::fs;
use std::path::Path;

use profiler_e2e::clients::{self, CPU, tool};
use profiler_e2e::{FlinkRun, Outcome, Scratch, Server, assert_near};
use serde_json::{Value, json};

const FUNCTION: &str = "workload.Costs$History.map";

/// Reads an amount as the panel writes it, such as `2.31 s`.
fn seconds(shown: &str) -> f64 {
    let (number, unit) = shown.split_once(' ').expect("a number and its unit");
    let units = [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)];
    let (_, scale) = units.into_iter().find(|it| it.0 == unit).expect("a unit of time");
    number.parse::<f64>().expect("a number") * scale
}

#[test]
fn the_panel_draws_an_operator_with_the_time_that_the_native_api_gives_it() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let [start, end] = FlinkRun::start(&scratch, &server, "").span;
    let selector = format!("{{operator=\"{}\"}}", FlinkRun::OPERATOR);
    let request =
        json!({"profileTypeID": CPU, "labelSelector": selector, "start": start, "end": end});
    let answer = scratch.path("answer.json");
    fs::write(&answer, clients::call(&server, "SelectMergeStacktraces", &request).bytes()).unwrap();

    let (folder, script) =
        (clients::folder(), Path::new(env!("CARGO_MANIFEST_DIR")).join("panel/browse.js"));
    let mut browse = tool("node", "");
    browse.args([
        script,
        folder.join("chromium"),
        folder.join("panel.js"),
        answer,
        folder.join("panel.png"),
    ]);
    browse.envs([("NODE_PATH", &*folder.join("node_modules")), ("HOME", scratch.root())]);
    browse.env("PATH", "/usr/bin:/bin");
    let seen: Value = serde_json::from_str(&Outcome::of(&mut browse).succeeded().stdout).unwrap();
    assert_eq!(seen["errors"], json!([]));

    let [from, until] = [start, end].map(|it| it.to_string());
    let native = server.profile(&[("query", &selector), ("from", &from), ("until", &until)]);
    let painted: Vec<String> = serde_json::from_value(seen["painted"].clone()).unwrap();
    let bar = |name: &str| {
        let amount = |label: &String| {
            Some(seconds(label.strip_prefix(name)?.strip_prefix(" (")?.strip_suffix(')')?))
        };
        painted
            .iter()
            .find_map(amount)
            .unwrap_or_else(|| panic!("no bar of {name} in {painted:#?}"))
    };
    // The panel shows three digits.
    assert_near("the root's bar", bar("total"), native.seconds(), 0.006);
    let in_function = native.under(FUNCTION).seconds();
    assert!(in_function > 1.5, "{native}");
    assert_near("the function's bar", bar(FUNCTION), in_function, in_function * 0.05);
    assert!(!painted.iter().any(|label| label.contains("Costs$Profile.map")), "{painted:#?}");

    let table: Vec<Vec<String>> = serde_json::from_value(seen["table"].clone()).unwrap();
    let [name, own, _total] = &table[1][..] else { panic!("{table:?}") };
    let as_leaf = native.filter(|stack| stack.frames.last() == Some(name)).seconds();
    assert_near("the self time of the table's first function", seconds(own), as_leaf, 0.006);
}
