//! JSON as a flat list of nodes, so that deep stacks break no parser.

use serde::Serialize;

use crate::{FlameGraph, TimeRange};

#[derive(Serialize)]
struct Document<'a> {
    unit: &'static str,
    total: u64,
    from: i64,
    until: i64,
    nodes: Vec<Node<'a>>,
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    kind: &'static str,
    parent: Option<usize>,
    total: u64,
    #[serde(rename = "self")]
    self_time: u64,
}

pub(super) fn render(graph: &FlameGraph, range: TimeRange) -> Vec<u8> {
    let names: Vec<String> = graph.frames().iter().map(ToString::to_string).collect();
    let nodes = graph.nodes().iter().map(|node| Node {
        name: &names[node.frame],
        kind: graph.frame(node).kind.as_str(),
        parent: node.parent,
        total: node.total,
        self_time: node.self_time,
    });
    let document = Document {
        unit: "nanoseconds",
        total: graph.total(),
        from: range.start_millis(),
        until: range.end_millis(),
        nodes: nodes.collect(),
    };
    serde_json::to_vec(&document).expect("strings and integers always serialize")
}
