//! The routes that Grafana calls. Requests and expected answers are written by hand, from the protocol.

mod lists;
mod protobuf;
mod refusals;
mod render;
mod series;
mod stacks;

use serde_json::{Value, json};

use crate::support::{Answer, Server, T0, Window};

const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
const OFF_CPU: &str = "off_cpu:off_cpu:nanoseconds:off_cpu:nanoseconds";
const FULL: &str = "full:wall:nanoseconds:wall:nanoseconds";
const ALLOCATED: &str = "memory:alloc_space:bytes:space:bytes";
const JSON: (&str, &str) = ("content-type", "application/json");

/// Unix milliseconds, `seconds` after [`T0`].
fn at(seconds: i64) -> i64 {
    (*T0 + seconds) * 1000
}

fn path(method: &str) -> String {
    format!("/querier.v1.QuerierService/{method}")
}

fn call(server: &Server, method: &str, request: &Value) -> Answer {
    server.request("POST", &path(method), &[JSON], request.to_string().as_bytes())
}

/// A request for the minute from [`T0`], with `more` added.
fn select(type_id: &str, selector: &str, more: &Value) -> Value {
    let mut request =
        json!({"profileTypeID": type_id, "labelSelector": selector, "start": at(0), "end": at(60)});
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    request
}

/// A service whose operator `Enrich` has the stacks `a 2`, `a;b 4`, `a;c 1`, `d 1` and `d;b 2`, and a batch job later.
fn shop() -> Server {
    let server = Server::start(&[]);
    let enrich = "service_name=shop,source=agent,operator=Enrich,task=main";
    let stacks: [(&[&str], u64); 5] =
        [(&["a"], 2), (&["a", "b"], 4), (&["a", "c"], 1), (&["d"], 1), (&["d", "b"], 2)];
    let window = (stacks.iter())
        .fold(Window::at(0), |window, (frames, value)| window.spent(enrich, frames, *value))
        .spent("service_name=shop,source=agent,operator=Store,task=sink", &["a", "e"], 30)
        .spent(&format!("{enrich},state=sleeping,wait=lock"), &["a", "sys_futex"], 500);
    server.send(&window);
    server.send(&Window::at(70).spent("service_name=batch,source=agent,k8s.pod=b-0", &["a"], 7));
    server
}

/// Pushes folded text that covers the first ten seconds.
fn push(server: &Server, name: &str, folded: &str) {
    let path = format!("/ingest?name={name}&from={}&until={}", *T0, *T0 + 10);
    server.request("POST", &path, &[], folded.as_bytes()).ok();
}

/// The levels of a flame graph in JSON, whose numbers must be strings.
fn levels(graph: &Value) -> Vec<Vec<u64>> {
    let number = |value: &Value| value.as_str().unwrap().parse().unwrap();
    let level = |level: &Value| level["values"].as_array().unwrap().iter().map(number).collect();
    graph["levels"].as_array().unwrap().iter().map(level).collect()
}
