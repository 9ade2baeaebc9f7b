//! JFR. The suite `clients` has the recordings of a real JVM.

use profiler_model::{
    BatchLimits, FrameKind,
    import::{Budget, ImportError, Recording, Settings, jfr},
};
use proptest::{prelude::*, sample::Index};

use crate::{
    Rows, assert_refused, damage, damaged, found,
    jfr_writer::{Chunk, NANOS_PER_TICK, START_MILLIS},
    lines, plain_rows, seeded, sums,
};

const MILLI: u64 = 1_000_000;

fn read_with(bytes: &[u8], labels: &[u8], limits: &BatchLimits) -> Result<Recording, ImportError> {
    jfr::read(bytes, labels, &Settings::default(), &mut Budget::new(limits))
}

fn read(bytes: &[u8]) -> Result<Recording, ImportError> {
    read_with(bytes, b"", &BatchLimits::DEFAULT)
}

fn allocations(rows: &[(Vec<String>, u64)]) -> Vec<u8> {
    let mut chunk = Chunk::default();
    for (names, bytes) in rows {
        let frames: Vec<_> = names.iter().map(|name| ("a/B", &**name, 3, "Interpreted")).collect();
        let trace = chunk.trace(false, &frames);
        chunk.event("jdk.ObjectAllocationSample", &[trace, *bytes, 1, 0]);
    }
    chunk.bytes()
}

/// By the second part of the type's id, or its name.
fn totals(chunks: &[&Chunk]) -> Vec<(String, u64)> {
    let profile =
        read(&chunks.iter().flat_map(|it| it.bytes()).collect::<Vec<_>>()).unwrap().profile;
    let named = profile.samples().map(|it| {
        let id = profile.get_series(it.series).profile_type.id();
        (vec![id.split(':').nth(1).unwrap_or(id).to_owned()], it.value)
    });
    sums(named).into_iter().map(|(name, total)| (name.concat(), total)).collect()
}

fn named<const N: usize>(totals: [(&str, u64); N]) -> [(String, u64); N] {
    totals.map(|(name, total)| (name.to_owned(), total))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn chunks_with_the_same_keys_add_up(rows in plain_rows(), size in 1..30_usize) {
        let file = [allocations(&[]), rows.chunks(size).flat_map(allocations).collect()].concat();
        let of_class = |names: Vec<String>| names.iter().map(|name| format!("a.B.{name}")).collect();
        let expected: Rows = rows.into_iter().map(|(names, bytes)| (of_class(names), bytes)).collect();
        prop_assert_eq!(found(&read(&file).unwrap().profile, |_, _| true), sums(expected));
    }

    #[test]
    fn a_cut_file_is_refused(rows in plain_rows(), at: Index) {
        let file = allocations(&rows);
        assert_refused(read(&file[..at.index(file.len())]), &["JFR", "cut short"]);
    }

    #[test]
    fn damage_is_read_or_refused_by_name(rows in plain_rows(), damage in damage()) {
        if let Err(error) = read(&damaged(allocations(&rows), &damage)) {
            prop_assert!(error.to_string().contains("JFR"), "{error}");
        }
    }
}

#[test]
fn frames_get_the_agents_names_and_a_thread_its_labels() {
    let mut chunk = Chunk::default();
    let frames = [
        ("a.B$$Lambda$6+0x800000065/103887628", "run", 0, "JIT compiled"),
        ("Calc$22", "process_split7", 0, "JIT compiled"),
        ("Orders$1", "run", 12, "Inlined"),
        ("libjvm.so", "Parker::park", 0, "C++"),
        ("", "futex_wait", 0, "Kernel"),
    ];
    let trace = chunk.trace(true, &frames);
    chunk.execution(0, trace, "STATE_RUNNABLE");
    // Context 1 has the label 5 = 6, and those are `env` and `prod`.
    let labels = b"\x0a\x0a\x08\x01\x12\x06\x0a\x04\x08\x05\x10\x06\x12\x07\x08\x05\x12\x03env\x12\x08\x08\x06\x12\x04prod";
    let Recording { profile, notes, .. } =
        read_with(&chunk.bytes(), labels, &BatchLimits::DEFAULT).unwrap();
    let stack = "[truncated];a.B$$Lambda.run;Calc.process_split;Orders$1.run;Parker::park;futex_wait_[k] 20000000";
    assert_eq!(lines(&profile), [stack]);
    assert_eq!(profile.frames().filter(|it| it.1.kind == FrameKind::Java).count(), 3);
    let places = profile.frames().filter_map(|it| it.1.place()).map(|it| (it.line, it.is_inlined));
    assert_eq!(places.collect::<Vec<_>>(), [(12, true)]);
    let labels = &profile.all_series().next().unwrap().1.labels;
    assert_eq!([labels.get("task"), labels.get("env")], [Some("worker 1"), Some("prod")]);
    assert!(notes.iter().any(|it| it.contains("50 samples a second are assumed")), "{notes:?}");
    assert_refused(read_with(&chunk.bytes(), b"\x0a\x09", &BatchLimits::DEFAULT), &["part labels"]);
}

#[test]
fn a_sample_weighs_the_period_of_its_time() {
    let (mut first, mut second) = (Chunk::default(), Chunk::default());
    first.execution(5, 0, "");
    first.execution(25, 0, "");
    first.setting(20, "period", "9 ms");
    first.setting(10, "period", "1 s");
    second.execution(30, 0, "");
    assert_eq!(totals(&[&first, &second]), named([("on_cpu", 1018 * MILLI)]));
}

#[test]
fn async_profilers_settings_tell_cpu_time_from_any_time() {
    let recorded = |settings: &[(&str, &str)]| {
        let mut chunk = Chunk::default();
        for (name, value) in settings {
            chunk.setting(0, name, value);
        }
        chunk.execution(0, 0, "STATE_DEFAULT");
        chunk.execution(0, 0, "STATE_RUNNABLE");
        chunk.event("profiler.WallClockSample", &[0, 10]);
        totals(&[&chunk])
    };
    let both = [("event", "itimer"), ("interval", "0"), ("wall", "7")];
    assert_eq!(recorded(&both), named([("on_cpu", 10 * MILLI), ("wall", 77)]));
    assert_eq!(recorded(&[("event", "wall"), ("interval", "0")]), named([("wall", 600 * MILLI)]));
    assert_eq!(
        recorded(&[("event", "cache-misses"), ("interval", "3")]),
        named([("samples", 2), ("wall", 30)])
    );
}

#[test]
fn what_two_classes_of_events_measure_counts_once() {
    let mut chunk = Chunk::default();
    chunk.execution(0, 0, "");
    chunk.event("jdk.CPUTimeSample", &[0, 5]);
    chunk.event("jdk.CPUTimeSamplesLost", &[2]);
    chunk.event("jdk.ObjectAllocationSample", &[0, 999, 1, 0]);
    chunk.event("jdk.ObjectAllocationInNewTLAB", &[0, 16, 1000]);
    chunk.event("jdk.JavaMonitorEnter", &[0, 7]);
    chunk.event("jdk.NativeMethodSample", &[0]);
    let [cpu, delay] = [15, 7].map(|ticks| ticks * NANOS_PER_TICK);
    let expected = [("alloc_space", 1000), ("contentions", 1), ("delay", delay), ("on_cpu", cpu)];
    assert_eq!(totals(&[&chunk]), named(expected));
    assert!(read(&chunk.bytes()).unwrap().notes[0].contains("1 jdk.NativeMethodSample"));
}

#[test]
fn the_limits_hold_and_a_chunks_constants_count_only_while_it_is_read() {
    let deep = |frames| allocations(&[(vec!["f".to_owned(); frames], 1)]);
    let limits = BatchLimits { entries: 1200, stack_depth: 50, ..BatchLimits::DEFAULT };
    assert_eq!(read_with(&deep(50).repeat(20), b"", &limits).unwrap().profile.total(), 20);
    assert_refused(read_with(&deep(51), b"", &limits), &["50 frames"]);
    assert_refused(read_with(&deep(300), b"", &limits), &["1200 entries"]);
}

#[test]
fn what_a_thread_allocated_before_the_recording_is_left_out() {
    let recorded = |jvm_start| {
        let (mut first, mut second) = (Chunk::default(), Chunk::default());
        for [weight, thread, tick] in [[20, 1, 9], [5000, 1, 8], [3, 2, 7]] {
            first.event("jdk.ObjectAllocationSample", &[0, weight, thread, tick]);
        }
        first.event("jdk.JVMInformation", &[jvm_start]);
        second.event("jdk.ObjectAllocationSample", &[0, 100, 1, 10]);
        totals(&[&first, &second])
    };
    assert_eq!(recorded(0), named([("alloc_space", 123)]));
    assert_eq!(recorded(START_MILLIS - 500), named([("alloc_space", 5123)]));
}

#[test]
fn datadogs_samples_replace_the_jdks_of_the_same_time() {
    let (mut jdk, mut datadog) = (Chunk::default(), Chunk::default());
    jdk.execution(0, 0, "");
    jdk.event("jdk.ObjectAllocationInNewTLAB", &[0, 16, 1000]);
    datadog.event("datadog.ExecutionSample", &[0, 2]);
    // Without a period, they cannot.
    assert_eq!(totals(&[&jdk, &datadog]), named([("alloc_space", 1000), ("on_cpu", 20 * MILLI)]));
    assert!(read(&datadog.bytes()).unwrap().notes[0].contains("1 datadog.ExecutionSample"));

    datadog.setting_of("datadog.ExecutionSample", 0, "interval", "7");
    assert_eq!(totals(&[&jdk, &datadog]), named([("alloc_space", 1000), ("on_cpu", 14)]));

    for weight in [2.5, -1.0, f32::NAN] {
        datadog.datadog_object(64, weight);
    }
    datadog.event("jdk.CPUTimeSample", &[0, 5]);
    // This one is after the end of Datadog's chunk.
    jdk.execution(1, 0, "");
    datadog.event("jdk.ObjectAllocationSample", &[0, 999, 1, 0]);
    for chunks in [[&jdk, &datadog], [&datadog, &jdk]] {
        assert_eq!(totals(&chunks), named([("alloc_space", 160), ("on_cpu", 20 * MILLI + 14)]));
    }
}

#[test]
fn datadogs_wall_clock_makes_up_for_the_threads_that_it_did_not_draw() {
    let (mut chunk, tick) = (Chunk::default(), |millis| millis * MILLI / NANOS_PER_TICK);
    chunk.setting_of("datadog.MethodSample", 0, "interval", "10");
    for (millis, weight) in [(15, 1), (25, 100), (35, 10_000)] {
        chunk.event("datadog.MethodSample", &[tick(millis), weight]);
    }
    assert_eq!(totals(&[&chunk]), named([("wall", 101_010)]));
    for [start, threads, sampled, skipped] in [[10, 40, 16, 0], [0, 3, 3, 0], [20, 40, 2, 9]] {
        chunk
            .event("datadog.WallClockSamplingEpoch", &[tick(start), 10, threads, sampled, skipped]);
    }
    assert_eq!(totals(&[&chunk]), named([("wall", 102_510)]));
}
