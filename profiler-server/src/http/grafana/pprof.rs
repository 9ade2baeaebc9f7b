//! pprof's profile as a message of the querier: not gzipped, and also in JSON, from which Drilldown reads a function's
//! details.

use profiler_model::{FlameGraph, TimeRange, TypeId};
use prost::Message;
use serde::Serialize;

use super::levels;
use crate::http::connect::json::{all_quoted, quoted};

/// Names are indexes into the string table.
#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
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
    #[serde(serialize_with = "quoted")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    #[serde(serialize_with = "quoted")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
}

#[derive(Message, Serialize)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    #[serde(rename = "type", serialize_with = "quoted")]
    name: u64,
    #[prost(uint64, tag = "2")]
    #[serde(serialize_with = "quoted")]
    unit: u64,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    #[serde(serialize_with = "all_quoted")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    #[serde(serialize_with = "all_quoted")]
    value: Vec<u64>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Mapping {
    #[prost(uint64, tag = "1")]
    #[serde(serialize_with = "quoted")]
    id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Location {
    #[prost(uint64, tag = "1")]
    #[serde(serialize_with = "quoted")]
    id: u64,
    #[prost(uint64, tag = "2")]
    #[serde(serialize_with = "quoted")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    #[prost(uint64, tag = "1")]
    #[serde(serialize_with = "quoted")]
    function_id: u64,
}

#[derive(Message, Serialize)]
struct Function {
    #[prost(uint64, tag = "1")]
    #[serde(serialize_with = "quoted")]
    id: u64,
    #[prost(uint64, tag = "2")]
    #[serde(serialize_with = "quoted")]
    name: u64,
}

impl Profile {
    pub fn new(graph: &FlameGraph, type_id: &TypeId, covered: TimeRange) -> Self {
        let mut profile = Self {
            // It keeps pprof from looking for binaries.
            mapping: vec![Mapping { id: 1, has_functions: true }],
            string_table: vec![String::new()],
            time_nanos: covered.from_unix_nanos,
            duration_nanos: covered.duration_nanos(),
            ..Self::default()
        };
        profile.sample_type =
            vec![profile.value_type(type_id.sample_type(), type_id.sample_unit())];
        profile.period_type =
            Some(profile.value_type(type_id.period_type(), type_id.period_unit()));

        let mut locations = vec![None; graph.frames().len()];
        let mut path = Vec::new();
        for node in graph.nodes() {
            if let Some(callers) = node.depth.checked_sub(1) {
                let add = || profile.add_location(levels::name(graph.frame(node)));
                path.truncate(callers);
                path.push(*locations[node.frame].get_or_insert_with(add));
            }
            if node.self_time > 0 {
                let location_id = path.iter().rev().copied().collect();
                profile.sample.push(Sample { location_id, value: vec![node.self_time] });
            }
        }
        profile
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.add_string(name.to_owned()), unit: self.add_string(unit.to_owned()) }
    }

    /// A location and its function share an id.
    fn add_location(&mut self, name: String) -> u64 {
        let (id, name) = (self.function.len() as u64 + 1, self.add_string(name));
        self.function.push(Function { id, name });
        self.location.push(Location { id, mapping_id: 1, line: vec![Line { function_id: id }] });
        id
    }

    fn add_string(&mut self, text: String) -> u64 {
        self.string_table.push(text);
        self.string_table.len() as u64 - 1
    }
}
