//! The querier's answers.
//!
//! Amounts are `int64` in the schema. The engine keeps them below 2^63, so `uint64` encodes them the same.

use profiler_model::format::PprofMessage;
use prost::Message;
use serde::Serialize;

use crate::http::connect::json::{all_quoted, quoted};

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProfileTypes {
    #[prost(message, repeated, tag = "1")]
    pub profile_types: Vec<ProfileType>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProfileType {
    #[prost(string, tag = "1")]
    #[serde(rename = "ID")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub sample_type: String,
    #[prost(string, tag = "5")]
    pub sample_unit: String,
    #[prost(string, tag = "6")]
    pub period_type: String,
    #[prost(string, tag = "7")]
    pub period_unit: String,
}

/// Labels' names, or their values.
#[derive(Message, Serialize)]
pub struct Names {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LabelSets {
    #[prost(message, repeated, tag = "2")]
    pub labels_set: Vec<LabelSet>,
}

#[derive(Message, Serialize)]
pub struct LabelSet {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<Label>,
}

#[derive(Message, Serialize)]
pub struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

impl From<(&str, &str)> for Label {
    fn from((name, value): (&str, &str)) -> Self {
        Self { name: name.to_owned(), value: value.to_owned() }
    }
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    #[prost(bool, tag = "1")]
    pub data_ingested: bool,
    #[prost(int64, tag = "2")]
    #[serde(serialize_with = "quoted")]
    pub oldest_profile_time: i64,
    #[prost(int64, tag = "3")]
    #[serde(serialize_with = "quoted")]
    pub newest_profile_time: i64,
}

#[derive(Message, Serialize)]
pub struct Timeline {
    #[prost(message, repeated, tag = "1")]
    pub series: Vec<Series>,
}

#[derive(Message, Serialize)]
pub struct Series {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    pub points: Vec<Point>,
}

#[derive(Message, Serialize)]
pub struct Point {
    #[prost(double, tag = "1")]
    pub value: f64,
    #[prost(int64, tag = "2")]
    #[serde(serialize_with = "quoted")]
    pub timestamp: i64,
}

/// It has one of its fields. `Diff` answers with the first.
#[derive(Message, Serialize)]
pub struct Stacks {
    #[prost(message, optional, tag = "1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flamegraph: Option<FlameGraph>,
    #[prost(string, optional, tag = "3")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dot: Option<String>,
    #[prost(message, optional, tag = "5")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pprof: Option<Pprof>,
}

#[derive(Message, Serialize)]
pub struct Pprof {
    #[prost(message, required, tag = "1")]
    pub profile: PprofMessage,
}

/// A single graph, or with the last two fields a diff.
#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FlameGraph {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
    #[prost(message, repeated, tag = "2")]
    pub levels: Vec<Level>,
    #[prost(uint64, tag = "3")]
    #[serde(serialize_with = "quoted")]
    pub total: u64,
    #[prost(uint64, tag = "4")]
    #[serde(serialize_with = "quoted")]
    pub max_self: u64,
    #[prost(uint64, optional, tag = "5")]
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "quoted_if_some")]
    pub left_ticks: Option<u64>,
    #[prost(uint64, optional, tag = "6")]
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "quoted_if_some")]
    pub right_ticks: Option<u64>,
}

#[derive(Message, Serialize)]
pub struct Level {
    #[prost(uint64, repeated, tag = "1")]
    #[serde(serialize_with = "all_quoted")]
    pub values: Vec<u64>,
}

#[expect(clippy::ref_option, reason = "serde passes a reference to the field")]
fn quoted_if_some<S: serde::Serializer>(value: &Option<u64>, out: S) -> Result<S::Ok, S::Error> {
    quoted(&value.unwrap_or_default(), out)
}
