//! Reads every format. The oracle is a plain map from written-out stacks to their sums.

#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

mod builder;
mod cpuprofile;
mod folded;
mod jfr;
mod jfr_writer;
mod otlp;
mod perf;
mod pprof;
mod round_trip;

use std::collections::BTreeMap;

use profiler_model::{
    FlameGraph, Format, FrameKind, Labels, Profile, ProfileType, TimeRange, TypeSelection,
    import::ImportError,
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed},
};

/// Frames from the root, as graphs show them, and a value.
type Rows = Vec<(Vec<String>, u64)>;
type Sums = BTreeMap<Vec<String>, u64>;

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Names that test every rule of escaping.
fn any_name() -> impl Strategy<Value = String> {
    let awkward = vec![';', ' ', '\t', '\n', '\r', '\0', '\\', 'x', '3', 'b', '#', 'é', '\u{feff}'];
    let text = |chars: Vec<char>| chars.into_iter().collect::<String>();
    prop_oneof![
        2 => select(vec!["a", "b", "read_[k]"]).prop_map(str::to_owned),
        2 => vec(select(awkward), 1..6).prop_map(text),
        1 => vec(any::<char>(), 1..4).prop_map(text),
    ]
}

fn rows(name: impl Strategy<Value = String>) -> impl Strategy<Value = Rows> {
    vec((vec(name, 1..7), 1..1_000_000_000_000_u64), 0..30)
}

/// Names that every format keeps as they are.
fn plain_rows() -> impl Strategy<Value = Rows> {
    rows(select(vec!["main", "add", "f", "处理", "run$1"]).prop_map(str::to_owned))
}

/// Bytes to overwrite, each with its place.
fn damage() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec(any::<(Index, u8)>(), 1..4)
}

fn damaged(mut bytes: Vec<u8>, damage: &[(Index, u8)]) -> Vec<u8> {
    for (at, byte) in damage {
        *at.get_mut(&mut bytes) = *byte;
    }
    bytes
}

fn sums(rows: impl IntoIterator<Item = (Vec<String>, u64)>) -> Sums {
    let mut sums = Sums::new();
    for (stack, value) in rows {
        *sums.entry(stack).or_default() += value;
    }
    sums
}

/// The stacks of the series whose type and labels `keep` accepts.
fn found(profile: &Profile, keep: impl Fn(&str, &Labels) -> bool) -> Sums {
    let kept = profile.samples().filter(|sample| {
        let series = profile.get_series(sample.series);
        keep(series.profile_type.id(), &series.labels)
    });
    sums(kept.map(|sample| {
        let mut names: Vec<_> = profile.leaf_first(sample.stack).map(ToString::to_string).collect();
        names.reverse();
        (names, sample.value)
    }))
}

/// Every stack, as `a;b 3`.
fn lines(profile: &Profile) -> Vec<String> {
    let stacks = found(profile, |_, _| true);
    stacks.iter().map(|(stack, value)| format!("{} {value}", stack.join(";"))).collect()
}

/// Our own file of these stacks.
fn export(rows: &Rows, profile_type: ProfileType, format: Format) -> Vec<u8> {
    let mut profile = Profile::new();
    let series = profile.series(profile_type.clone(), Labels::new());
    for (names, value) in rows {
        let frames = names.iter().map(|name| match name.strip_suffix("_[k]") {
            Some(bare) => profile.frame(bare, FrameKind::Kernel),
            None => profile.frame(name, FrameKind::Native),
        });
        let frames: Vec<_> = frames.collect();
        let stack = profile.stack(frames);
        profile.add(series, stack, *value);
    }
    let graph = FlameGraph::new(&profile, &TypeSelection::from(profile_type), &[]);
    graph.render(format, "a title", TimeRange::new(1000, 3000))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, ImportError>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
