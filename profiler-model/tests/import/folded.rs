//! Folded text, as programs write it and as people save it.

use profiler_model::{
    BatchLimits, Format, FrameKind, Labels, Profile, ProfileType, Series,
    import::{
        Budget, ImportError,
        folded::{self, Layout, Scale},
    },
};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::{any_name, assert_refused, export, found, lines, rows, seeded, sums};

fn read_as(
    bytes: &[u8],
    layout: Layout,
    scale: Scale,
    limits: &BatchLimits,
) -> Result<Profile, ImportError> {
    let series = Series { profile_type: ProfileType::OnCpu, labels: Labels::new() };
    folded::read(bytes, layout, scale, series, &mut Budget::new(limits))
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Profile, ImportError> {
    read_as(bytes.as_ref(), Layout::Counted, Scale::ONE, &BatchLimits::DEFAULT)
}

fn encode(text: &str, encoding: &str) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match encoding {
        "UTF-8" => text.into(),
        "UTF-8 with a mark" => marked.into(),
        "UTF-16LE" => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    }
}

fn plain_name() -> impl Strategy<Value = String> {
    let names = vec![
        "main",
        "Map -> Sink (1/2)",
        "处理 订单",
        "обработка",
        "f<a, b>",
        "🔥",
        r"C:\x64\a.dll",
    ];
    select(names).prop_map(str::to_owned)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn our_own_text_reads_back_as_written(rows in rows(any_name())) {
        let profile = read(export(&rows, ProfileType::OnCpu, Format::Folded)).unwrap();
        prop_assert_eq!(found(&profile, |_, _| true), sums(rows));
    }

    #[test]
    fn however_it_was_saved_it_reads_like_a_clean_file(
        rows in rows(plain_name()),
        indent in select(vec!["", "  ", "\t"]),
        gap in select(vec![" ", "\t", "   ", " \t"]),
        trail in select(vec!["", " ", "\t "]),
        end in select(vec!["\n", "\r\n", "\r", "\n\n", "\r\n \r\n", "\n# sampled at 99\n", "\n\u{feff}"]),
        has_last_end: bool,
        encoding in select(vec!["UTF-8", "UTF-8 with a mark", "UTF-16LE", "UTF-16BE"]),
    ) {
        let lines = rows.iter().map(|(names, value)| format!("{indent}{}{gap}{value}{trail}", names.join(";")));
        let text = lines.collect::<Vec<_>>().join(end) + if has_last_end { end } else { "" };
        prop_assert_eq!(found(&read(encode(&text, encoding)).unwrap(), |_, _| true), sums(rows));
    }

    #[test]
    fn any_bytes_are_read_or_refused_with_a_line(bytes in vec(select(b"a; 19\r\n\\x-#\xff\xfe\xc3\xa9".to_vec()), 0..24)) {
        if let Err(error) = read(bytes) {
            prop_assert!(error.to_string().contains("line "), "{error}");
        }
    }
}

#[test]
fn a_bad_line_is_refused_with_its_number() {
    for (line, cause) in [
        ("main;work", "has no count"),
        ("12", "has no count"),
        ("main;do work", "whole number"),
        ("main 1.5", "whole number"),
        ("main 1,000", "whole number"),
        ("main -3", "negative"),
        ("main 18446744073709551616", "2^64"),
        ("ma\0in 1", "NUL"),
    ] {
        for (end, encoding) in [("\n", "UTF-8"), ("\r\n", "UTF-16LE"), ("\r", "UTF-8 with a mark")]
        {
            let text = ["a 1", "", line, "b 2"].join(end);
            assert_refused(read(encode(&text, encoding)), &["line 3 ", cause]);
        }
    }
    assert_refused(read(b"a 1\r\n\xc3\xa9 2\r\ncaf\xe9 3\r\n\xe9 4"), &["line 3 ", "UTF-8"]);
    assert_refused(read(b"\xff\xfea\0 \x001\0\n\0\x00\xd8a\0"), &["line 2 ", "UTF-8"]);
    assert_refused(read(b"a\0 \x001\0"), &["line 1 ", "byte order mark"]);
    assert_refused(read("a 9223372036854775807\nb 1"), &["2^63"]);
}

#[test]
fn two_columns_of_counts_are_not_taken_for_names() {
    assert_refused(read("a;b 3 5\na;c 0 1\n"), &["two numbers"]);
    assert_eq!(lines(&read("worker 3; 5\nworker 0; 1\n").unwrap()), ["worker 0 1", "worker 3 5"]);
    assert_eq!(lines(&read("worker 3 5\nmain 1\n").unwrap()), ["main 1", "worker 3 5"]);
}

#[test]
fn a_sample_may_have_no_frames_and_a_kernel_frame_keeps_its_kind() {
    let profile = read(" 4\nmain;vfs_read_[k] 2\nunused 0\n").unwrap();
    assert_eq!(lines(&profile), [" 4", "main;vfs_read_[k] 2"]);
    let frames: Vec<_> = profile.frames().map(|(_, frame)| (&*frame.name, frame.kind)).collect();
    assert_eq!(frames, [("main", FrameKind::Native), ("vfs_read", FrameKind::Kernel)]);
}

#[test]
fn counts_are_scaled_and_bare_lines_count_once() {
    let at_99_hertz = Scale { value: 1_000_000_000, per_count: 99.try_into().unwrap() };
    let read = |text: &str, layout| {
        lines(&read_as(text.as_bytes(), layout, at_99_hertz, &BatchLimits::DEFAULT).unwrap())
    };
    assert_eq!(read("a 198\n", Layout::Counted), ["a 2000000000"]);
    assert_eq!(read("a;b 7\nc\nc\n", Layout::Bare), ["a;b 7 10101010", "c 20202020"]);
}

#[test]
fn depth_and_entries_are_limited() {
    let deep = |frames| format!("a 1\n{} 1\n", vec!["f"; frames].join(";"));
    assert_eq!(read(deep(4096)).unwrap().total(), 2);
    assert_refused(read(deep(4097)), &["line 2 ", "4096 frames"]);

    let limits = BatchLimits { entries: 6, ..BatchLimits::DEFAULT };
    let read = |text: &str| read_as(text.as_bytes(), Layout::Counted, Scale::ONE, &limits);
    assert_eq!(read(&"a 1\nb 1\n".repeat(100)).unwrap().total(), 200);
    assert_refused(read("a 1\nb 1\nc 1\n"), &["6 entries"]);
}

#[test]
fn a_jvms_methods_get_the_agents_names() {
    let text = "java/lang/Thread.run;a/B$$Lambda$7.0x0000000801540410.get_[i];App.main_[j];Lc/D:::go;JVM_Sleep;/lib/libz.so 1";
    let profile = read(text).unwrap();
    assert_eq!(
        lines(&profile),
        ["java.lang.Thread.run;a.B$$Lambda.get;App.main;c.D.go;JVM_Sleep;/lib/libz.so 1"]
    );
    assert_eq!(profile.frames().filter(|it| it.1.kind == FrameKind::Java).count(), 4);
    assert_eq!(lines(&read("py::f:/a/x.py_[j] 1").unwrap()), ["py::f:/a/x.py_[j] 1"]);
    assert_eq!(lines(&read("net/http.Get 1").unwrap()), ["net/http.Get 1"]);
}
