//! The querier's requests. Times are Unix milliseconds. For every optional number, 0 means the same as none.

use prost::Message;
use serde::{Deserialize, Deserializer};

use crate::http::connect::{
    Empty,
    json::{self, number, or_default},
};

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct ProfileTypes {
    #[prost(int64, tag = "1")]
    #[serde(deserialize_with = "number")]
    pub start: i64,
    #[prost(int64, tag = "2")]
    #[serde(deserialize_with = "number")]
    pub end: i64,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct LabelNames {
    #[prost(string, repeated, tag = "1")]
    #[serde(deserialize_with = "or_default")]
    pub matchers: Vec<String>,
    #[prost(int64, tag = "2")]
    #[serde(deserialize_with = "number")]
    pub start: i64,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "number")]
    pub end: i64,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct LabelValues {
    #[prost(string, tag = "1")]
    #[serde(deserialize_with = "or_default")]
    pub name: String,
    #[prost(string, repeated, tag = "2")]
    #[serde(deserialize_with = "or_default")]
    pub matchers: Vec<String>,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "number")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(deserialize_with = "number")]
    pub end: i64,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Series {
    #[prost(string, repeated, tag = "1")]
    #[serde(deserialize_with = "or_default")]
    pub matchers: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    #[serde(alias = "labelNames", deserialize_with = "or_default")]
    pub label_names: Vec<String>,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "number")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(deserialize_with = "number")]
    pub end: i64,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct SelectSeries {
    #[prost(string, tag = "1")]
    #[serde(rename = "profile_typeID", alias = "profileTypeID", deserialize_with = "or_default")]
    pub type_id: String,
    #[prost(string, tag = "2")]
    #[serde(alias = "labelSelector", deserialize_with = "or_default")]
    pub label_selector: String,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "number")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(deserialize_with = "number")]
    pub end: i64,
    #[prost(string, repeated, tag = "5")]
    #[serde(alias = "groupBy", deserialize_with = "or_default")]
    pub group_by: Vec<String>,
    /// Seconds.
    #[prost(double, tag = "6")]
    #[serde(deserialize_with = "number")]
    pub step: f64,
    #[prost(int32, tag = "7")]
    #[serde(deserialize_with = "aggregation")]
    pub aggregation: i32,
    #[prost(message, optional, tag = "8")]
    #[serde(alias = "stackTraceSelector")]
    pub stack_trace_selector: Option<StackTraceSelector>,
    #[prost(int64, tag = "9")]
    #[serde(deserialize_with = "number")]
    pub limit: i64,
}

pub const SUM: i32 = 0;

fn aggregation<'de, D: Deserializer<'de>>(field: D) -> Result<i32, D::Error> {
    let names = ["TIME_SERIES_AGGREGATION_TYPE_SUM", "TIME_SERIES_AGGREGATION_TYPE_AVERAGE"];
    json::enumeration(field, &names)
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct SelectMergeStacktraces {
    #[prost(string, tag = "1")]
    #[serde(rename = "profile_typeID", alias = "profileTypeID", deserialize_with = "or_default")]
    pub type_id: String,
    #[prost(string, tag = "2")]
    #[serde(alias = "labelSelector", deserialize_with = "or_default")]
    pub label_selector: String,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "number")]
    pub start: i64,
    #[prost(int64, tag = "4")]
    #[serde(deserialize_with = "number")]
    pub end: i64,
    #[prost(int64, tag = "5")]
    #[serde(alias = "maxNodes", deserialize_with = "number")]
    pub max_nodes: i64,
    #[prost(int32, tag = "6")]
    #[serde(deserialize_with = "format")]
    pub format: i32,
    #[prost(message, optional, tag = "7")]
    #[serde(alias = "stackTraceSelector")]
    pub stack_trace_selector: Option<StackTraceSelector>,
    #[prost(string, repeated, tag = "8")]
    #[serde(alias = "profileIdSelector", deserialize_with = "or_default")]
    pub profile_id_selector: Vec<String>,
    #[prost(string, repeated, tag = "10")]
    #[serde(alias = "traceIdSelector", deserialize_with = "or_default")]
    pub trace_id_selector: Vec<String>,
    #[prost(string, repeated, tag = "11")]
    #[serde(alias = "spanSelector", deserialize_with = "or_default")]
    pub span_selector: Vec<String>,
}

pub const UNSPECIFIED: i32 = 0;
pub const FLAME_GRAPH: i32 = 1;
pub const DOT: i32 = 3;
pub const PPROF: i32 = 4;

fn format<'de, D: Deserializer<'de>>(field: D) -> Result<i32, D::Error> {
    let names = [
        "PROFILE_FORMAT_UNSPECIFIED",
        "PROFILE_FORMAT_FLAMEGRAPH",
        "PROFILE_FORMAT_TREE",
        "PROFILE_FORMAT_DOT",
        "PROFILE_FORMAT_PPROF",
    ];
    json::enumeration(field, &names)
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct SelectMergeProfile {
    #[prost(string, tag = "1")]
    #[serde(rename = "profile_typeID", alias = "profileTypeID", deserialize_with = "or_default")]
    type_id: String,
    #[prost(string, tag = "2")]
    #[serde(alias = "labelSelector", deserialize_with = "or_default")]
    label_selector: String,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "number")]
    start: i64,
    #[prost(int64, tag = "4")]
    #[serde(deserialize_with = "number")]
    end: i64,
    #[prost(int64, tag = "5")]
    #[serde(alias = "maxNodes", deserialize_with = "number")]
    max_nodes: i64,
    #[prost(message, optional, tag = "6")]
    #[serde(alias = "stackTraceSelector")]
    stack_trace_selector: Option<StackTraceSelector>,
    #[prost(string, repeated, tag = "7")]
    #[serde(alias = "profileIdSelector", deserialize_with = "or_default")]
    profile_id_selector: Vec<String>,
    #[prost(string, repeated, tag = "8")]
    #[serde(alias = "traceIdSelector", deserialize_with = "or_default")]
    trace_id_selector: Vec<String>,
}

impl From<SelectMergeProfile> for SelectMergeStacktraces {
    fn from(request: SelectMergeProfile) -> Self {
        Self {
            type_id: request.type_id,
            label_selector: request.label_selector,
            start: request.start,
            end: request.end,
            max_nodes: request.max_nodes,
            format: PPROF,
            stack_trace_selector: request.stack_trace_selector,
            profile_id_selector: request.profile_id_selector,
            trace_id_selector: request.trace_id_selector,
            span_selector: Vec::new(),
        }
    }
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Diff {
    #[prost(message, optional, tag = "1")]
    pub left: Option<SelectMergeStacktraces>,
    #[prost(message, optional, tag = "2")]
    pub right: Option<SelectMergeStacktraces>,
}

/// Its other two fields are read only to be refused.
#[derive(Message, Deserialize)]
#[serde(default)]
pub struct StackTraceSelector {
    /// Root first.
    #[prost(message, repeated, tag = "1")]
    #[serde(alias = "callSite", deserialize_with = "or_default")]
    pub call_site: Vec<Location>,
    #[prost(message, optional, tag = "2")]
    #[serde(alias = "goPgo")]
    pub go_pgo: Option<Empty>,
    #[prost(message, optional, tag = "3")]
    #[serde(alias = "frameFilter")]
    pub frame_filter: Option<Empty>,
}

impl StackTraceSelector {
    pub fn has_other_filters(&self) -> bool {
        self.go_pgo.is_some() || self.frame_filter.is_some()
    }
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Location {
    #[prost(string, tag = "1")]
    #[serde(deserialize_with = "or_default")]
    pub name: String,
}
