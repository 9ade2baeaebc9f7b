//! Serializers for protobuf's JSON, which has 64-bit integers as strings.

use std::fmt::Display;

use serde::Serializer;

/// Writes a 64-bit integer.
pub fn quoted<S: Serializer>(value: &impl Display, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(value)
}

/// Writes a list of 64-bit integers.
pub fn all_quoted<S: Serializer>(values: &[impl ToString], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(values.iter().map(ToString::to_string))
}
