//! The text of `perf script`, with the fields that its options give.

use std::fmt::Write;

use profiler_model::{
    BatchLimits, FrameKind, Profile,
    import::{Budget, Format, ImportError, Settings, folded::Layout, perf},
};
use proptest::{prelude::*, sample::select};

use crate::{assert_refused, damage, damaged, found, lines, plain_rows, seeded, sums};

fn read_at(bytes: impl AsRef<[u8]>, period_nanos: Option<u64>) -> Result<Profile, ImportError> {
    let settings = Settings { period_nanos, ..Settings::default() };
    let mut budget = Budget::new(&BatchLimits::DEFAULT);
    perf::read(bytes.as_ref(), &settings, &mut budget).map(|it| it.profile)
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Profile, ImportError> {
    read_at(bytes, None)
}

const FRAMES: &str = "\
a 7 [001] 5.000001: 9 cpu-clock:pppH:
\tffffffff81000010 vfs_read.isra.0+0x10 ([kernel.kallsyms])
\t 7f10 [unknown] (/lib/libz.so.1 (deleted))
\t 7f20 _Z4betav+0x1 (inlined)
  b.cc:12
\t 7f30 std::function<void (int)>::operator()(int) (/opt/a (1)/app)
\t 7f40 JS:*f /a.js:1:2+0x8 (/tmp/perf-7.map)
\t 7f50 La/B$$Lambda$3/77;::run (/tmp/perf-7.map)
\t 7f60 void java.lang.Thread.run() (/tmp/perf-7.map)

swapper 0 [000] 5.000002: 9 cpu-clock:pppH:
\tffffffff81000020 do_idle ([kernel.kallsyms])
";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_choice_of_fields_reads_the_same(
        rows in plain_rows(),
        comm in select(vec!["java", "cc1", "Source: Map 1", "kworker/0:1"]),
        ids in select(vec!["   12", "   11/12   ", "   12 [003]", "   11/12    [003] U    "]),
        time in select(vec![" 17.000001:", " 17.000000001:"]),
        event in select(vec!["cpu-clock:", "task-clock:uppp:"]),
        tail in select(vec!["", " (/bin/a)", "+0x1f (/bin/a)"]),
        indent in select(vec!["\t", "    "]),
        end in select(vec!["\n", "\r\n"]),
        has_last_end: bool,
    ) {
        let mut text = "# ========\n#\n".to_owned();
        for (names, period) in &rows {
            writeln!(text, "{comm} {ids}{time} {period:10} {event} ").unwrap();
            for name in names.iter().rev() {
                writeln!(text, "{indent}{:16x} {name}{tail}", 0x63c).unwrap();
            }
            text.push('\n');
        }
        let text = if has_last_end { &text } else { text.trim_end() }.replace('\n', end);
        prop_assert!(rows.is_empty() || Format::of(text.as_bytes()) == Ok(Format::PerfScript));
        let profile = read(text).unwrap();
        prop_assert_eq!(found(&profile, |id, it| id == "on_cpu" && it.get("task") == Some(comm)), sums(rows));
    }

    #[test]
    fn damage_is_read_or_refused_with_a_line(damage in damage()) {
        if let Err(error) = read(damaged(FRAMES.into(), &damage)) {
            prop_assert!(error.to_string().contains("line "), "{error}");
        }
    }
}

#[test]
fn frames_get_the_agents_names_and_the_idle_task_is_left_out() {
    let profile = read(FRAMES).unwrap();
    let stack = "java.lang.Thread.run;a.B$$Lambda.run;f /a.js:1:2;std::function<void (int)>::operator()(int);beta();[libz.so.1];vfs_read_[k] 9";
    assert_eq!(lines(&profile), [stack]);
    assert_eq!(profile.frames().filter(|it| it.1.kind == FrameKind::Java).count(), 2);
    let place = profile.frames().find_map(|(_, frame)| frame.place()).unwrap();
    assert_eq!((place.file, place.line, place.is_inlined), ("b.cc", 12, true));
}

#[test]
fn each_event_has_its_type_and_cpu_time_counts_once() {
    let text = "\
             cc1 7 1.000001: 5 cpu-clock: 10 f (/a)
             cc1 7 1.000001: 6 task-clock: 10 f (/a)
             cc1 7 1.000001: 7 cpu_core/cycles/P: 10 f (/a)
             cc1 7 1.000001: 8 cycles:ppp: 10 f (/a)
             cc1 7 1.000001: PERF_RECORD_EXIT(7:7):(6:6)
             cc1 7 1.000001: sched:sched_switch: prev_comm=cc1 next_prio=120
             cc1 7 18446744069.414584: 90 offcpu-time: 10 f (/a)
";
    let profile = read(text).unwrap();
    let totals =
        profile.samples().map(|it| (profile.get_series(it.series).profile_type.id(), it.value));
    let expected = [
        ("on_cpu", 5),
        ("perf:task-clock:nanoseconds:task-clock:nanoseconds", 6),
        ("perf:cycles:count:cycles:count", 15),
        ("perf:sched_sched_switch:count:sched_sched_switch:count", 1),
        ("off_cpu", 90),
    ];
    assert_eq!(totals.collect::<Vec<_>>(), expected);
}

#[test]
fn a_missing_period_is_never_guessed() {
    let text = "a 12 cycles:\n\t10 f (/a)\n";
    assert_refused(read(text), &["line 1 ", "+period", "sampleRate"]);
    assert_eq!(lines(&read_at(text, Some(5)).unwrap()), ["f 5"]);
    let header = "# event : name = cycles, , { sample_period, sample_freq } = 100, freq = 1\n";
    assert_eq!(lines(&read(format!("{header}{text}")).unwrap()), ["f 10000000"]);
    assert_eq!(lines(&read("    250000 cpu-clock: \n\t10 f\n").unwrap()), ["f 250000"]);
    assert_refused(read("a 1 2.000000: 77\n\t10 f\n"), &["names no event"]);
    assert_refused(read(format!("{FRAMES}Warning: lost 2 chunks!\n")), &["line 13 "]);
}

#[test]
fn folded_text_is_taken_for_no_other_format() {
    for text in ["Source: a;run 12\n", "{closure};f 1\n", "[unknown];f 1\n", "Source: a;run\n", ""]
    {
        assert_eq!(Format::of(text.as_bytes()), Ok(Format::Folded(Layout::Counted)), "{text}");
    }
}

#[test]
fn events_are_added_up_only_if_they_measure_apart() {
    let totals = |events: &[&str]| {
        let text: Vec<_> = events.iter().map(|it| format!("a 1 2.000000: 5 {it}: 10 f")).collect();
        read(text.join("\n")).unwrap().samples().map(|it| it.value).collect::<Vec<_>>()
    };
    assert_eq!(totals(&["cpu-clock:u", "cpu-clock:k", "cpu-clock/freq=9/u"]), [15]);
    assert_eq!(totals(&["cpu-clock", "cpu-clock:u"]), [5, 5]);
    assert_eq!(
        totals(&["cpu/event=0x3c/", "cpu/event=0xc0/", "cpu/cycles,period=5/", "cycles"]),
        [5, 5, 10]
    );
}

#[test]
fn other_fields_never_become_part_of_a_name() {
    let text = "# cmdline : perf record sh -c a\nb\n# event : name = cpu-clock\na 1 2027-01-01 01:20:07.173375 2.000000: 5 cpu-clock: 10 f+0x1 (prog)\n";
    assert_eq!(Format::of(text.as_bytes()), Ok(Format::PerfScript));
    assert_eq!(
        found(&read(text).unwrap(), |_, it| it.get("task") == Some("a")),
        sums([(vec!["f".to_owned()], 5)])
    );
    for rest in ["10 f (/a) ABI:2 AX:0x1", "10 f (/a) insn: 0f 05", "20 data ([stack]) 10 f (/a)"] {
        assert_refused(
            read(format!("a 1 2.000000: 5 cpu-clock: {rest}\n")),
            &["line 1 ", "more than a frame"],
        );
    }
}
