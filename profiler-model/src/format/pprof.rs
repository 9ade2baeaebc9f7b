//! pprof's `profile.proto`, gzipped, with the fields that a graph of names fills.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use prost::Message;

use crate::{FlameGraph, TimeRange, TypeId};

// String indexes are `int64` in the schema. They are never negative, so `uint64` encodes them the same.

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
}

impl Profile {
    fn string(&mut self, text: impl Into<String>) -> u64 {
        self.string_table.push(text.into());
        self.string_table.len() as u64 - 1
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.string(name), unit: self.string(unit) }
    }
}

pub(super) fn render(graph: &FlameGraph, title: &str, range: TimeRange) -> Vec<u8> {
    let mut profile = Profile {
        // One mapping that says "already symbolized" keeps pprof from looking for binaries.
        mapping: vec![Mapping { id: 1, has_functions: true }],
        string_table: vec![String::new()],
        time_nanos: range.from_unix_nanos,
        duration_nanos: range.duration_nanos(),
        ..Profile::default()
    };
    let type_id = graph.type_id();
    profile.sample_type =
        vec![profile.value_type(type_id.map_or("", TypeId::sample_type), graph.unit())];
    profile.period_type = type_id.map(|id| profile.value_type(id.period_type(), id.period_unit()));
    profile.comment = vec![profile.string(title)];

    // A frame's location and function share one id. 0, which pprof forbids, marks a frame not yet written.
    let mut ids = vec![0; graph.frames().len()];
    let mut path = Vec::new();
    for node in &graph.nodes()[1..] {
        if ids[node.frame] == 0 {
            let id = profile.function.len() as u64 + 1;
            let name = profile.string(graph.frame(node).to_string());
            profile.function.push(Function { id, name });
            profile.location.push(Location {
                id,
                mapping_id: 1,
                line: vec![Line { function_id: id }],
            });
            ids[node.frame] = id;
        }
        path.truncate(node.depth - 1);
        path.push(ids[node.frame]);
        if node.self_time > 0 {
            profile.sample.push(sample(&path, node.self_time));
        }
    }
    let root = graph.nodes()[0];
    if root.self_time > 0 {
        profile.sample.push(sample(&[], root.self_time));
    }

    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&profile.encode_to_vec())
        .and_then(|()| gzip.finish())
        .expect("writing to memory cannot fail")
}

fn sample(root_first: &[u64], value: u64) -> Sample {
    let location_id = root_first.iter().rev().copied().collect();
    Sample { location_id, value: vec![i64::try_from(value).unwrap_or(i64::MAX)] }
}
