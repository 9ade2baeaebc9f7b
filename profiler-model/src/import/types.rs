//! What the sample types and units of pprof and OTLP mean.

use std::collections::BTreeMap;

use crate::TypeId;

/// The id of time by the clock on the wall.
pub const WALL: [&str; 5] = ["wall", "wall", "nanoseconds", "wall", "nanoseconds"];

/// A word in a sample type, and the family that it shows. An earlier word decides.
const FAMILIES: [(&str, &str); 7] = [
    ("off_cpu", "off_cpu"),
    ("cpu", "process_cpu"),
    ("alloc_", "memory"),
    ("inuse_", "memory"),
    ("mutex_", "mutex"),
    ("block_", "block"),
    ("goroutines", "goroutines"),
];

/// The first part of the ids, for a profile that came without one. A sample type may be shown under another name.
pub fn family<'a>(
    names: &[&'a str],
    period_type: &'a str,
    shown_as: &'a BTreeMap<String, String>,
) -> &'a str {
    if names.contains(&"wall") {
        return "wall";
    }
    let shown = names.iter().map(|&name| shown_as.get(name).map_or(name, |it| it));
    let known = shown.chain([period_type]).find_map(|name| {
        FAMILIES.iter().find(|(word, _)| name.contains(word)).map(|&(_, family)| family)
    });
    let fallback = if period_type.is_empty() { names.first().copied() } else { Some(period_type) };
    known.or(fallback).unwrap_or_default()
}

/// The nanoseconds in a unit of time, by its name or in UCUM.
pub fn nanos(unit: &str) -> Option<u64> {
    match unit {
        "nanoseconds" | "ns" => Some(1),
        "microseconds" | "us" => Some(1000),
        "milliseconds" | "ms" => Some(1_000_000),
        "seconds" | "s" => Some(1_000_000_000),
        _ => None,
    }
}

/// Whether each value is a number of periods.
pub fn counts_samples(name: &str, unit: &str) -> bool {
    matches!(name, "samples" | "sample" | "cpu") && matches!(unit, "count" | "samples")
}

/// Whether Go's runtime would count it from the program's start.
pub fn is_counter(id: &TypeId) -> bool {
    matches!(id.sample_type(), "alloc_objects" | "alloc_space" | "contentions" | "delay")
}
