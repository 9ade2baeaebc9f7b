//! An export as OTLP or pprof comes back with its type, kinds, lines and builds.

use profiler_model::{
    BatchLimits, Detail, FlameGraph, Format, FrameKind, FrameView, Labels, Place, Profile,
    ProfileType, TimeRange, TypeSelection,
    import::{self, Budget, ImportError, Settings, otlp, pprof},
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};

use crate::{any_name, damage, damaged, seeded};

/// A name, a kind, a line, a build, and whether it is inlined.
type Call = (String, FrameKind, u32, &'static str, bool);
/// A pod, a stack and its value.
type Row = (&'static str, Vec<Call>, u64);

const TYPES: [&str; 8] = [
    "on_cpu",
    "off_cpu",
    "blocker",
    "wait_count",
    "alloc",
    "faults",
    "mutex:delay:nanoseconds:contentions:count",
    "process_cpu:samples:count:cpu:nanoseconds",
];

fn rows() -> impl Strategy<Value = Vec<Row>> {
    let kinds = vec![FrameKind::Native, FrameKind::Kernel, FrameKind::Java, FrameKind::Python];
    let name = prop_oneof![
        any_name().prop_map(|it| it.replace("_[k]", "")),
        select(vec!["_ZN2ns1fEi", "void a.B.run(int)", "Calc$1.f"]).prop_map(str::to_owned),
    ];
    let call = (name, select(kinds), 0..3_u32, select(vec!["", "a1", "b2"]), any::<bool>());
    vec((select(vec!["", "web-0", "a=b"]), vec(call, 1..6), 1..1_000_000_000_000_u64), 1..20)
}

fn profile(rows: &[Row], types: &TypeSelection) -> Profile {
    let mut profile = Profile::new();
    let profile_type = ProfileType::from_type_id(types.type_id().unwrap()).unwrap();
    for (pod, calls, value) in rows {
        let labels = Labels::from_iter([("pod", *pod), ("task", "main"), ("wait", "lock")]);
        let series = profile.series(profile_type.clone(), labels);
        let frames = calls.iter().map(|&(ref name, kind, line, build, is_inlined)| {
            let place = Place { line, file: "a.py", build, start_line: 0, is_inlined };
            profile.frame_of(FrameView { name, kind, place: Some(place) })
        });
        let frames: Vec<_> = frames.collect();
        let stack = profile.stack(frames);
        profile.add(series, stack, *value);
    }
    profile
}

fn read(file: &[u8]) -> Result<Profile, ImportError> {
    let mut budget = Budget::new(&BatchLimits::DEFAULT);
    let file = budget.unpack(file)?;
    match import::Format::of(&file)? {
        import::Format::Pprof => {
            Ok(pprof::read(&file, &pprof::Options::default(), &mut budget)?.profile)
        }
        _ => Ok(otlp::read(&file, &Settings::default(), &mut budget)?.profile),
    }
}

fn render(
    profile: &Profile,
    types: &TypeSelection,
    group_by: &[String],
    format: Format,
) -> Vec<u8> {
    let detail = if format == Format::Json { Detail::Lines } else { Detail::Inlining };
    FlameGraph::detailed(profile, types, group_by, detail).render(
        format,
        "",
        TimeRange::new(1000, 3000),
    )
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_graph_is_the_same_after_either_format(rows in rows(), name in select(&TYPES[..])) {
        let types = TypeSelection::from_id(name).unwrap();
        let (profile, labels) = (profile(&rows, &types), ["pod", "task", "wait"].map(str::to_owned));
        let json = |profile: &Profile, group_by| String::from_utf8(render(profile, &types, group_by, Format::Json));
        // OTLP has the labels as attributes, and pprof as frames.
        let otlp = read(&render(&profile, &types, &labels, Format::Otlp)).unwrap();
        prop_assert_eq!(json(&otlp, &labels), json(&profile, &labels));
        let pprof = read(&render(&profile, &types, &labels, Format::Pprof)).unwrap();
        prop_assert_eq!(json(&pprof, &[]), json(&profile, &labels));
    }

    #[test]
    fn otlp_that_is_cut_is_refused_and_damage_does_not_panic(rows in rows(), cut: Index, damage in damage()) {
        let types = TypeSelection::OnCpu;
        let file = render(&profile(&rows, &types), &types, &["pod".to_owned()], Format::Otlp);
        prop_assert!(read(&file[..=cut.index(file.len() - 1)]).is_err());
        _ = read(&damaged(file, &damage));
    }
}

#[test]
fn an_empty_graph_reads_back_as_one() {
    for format in [Format::Otlp, Format::Pprof] {
        assert!(
            read(&render(&Profile::new(), &TypeSelection::OnCpu, &[], format)).unwrap().is_empty()
        );
    }
}
