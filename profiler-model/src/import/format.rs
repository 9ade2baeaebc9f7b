//! Tells a file's format by its bytes.

use super::{
    ImportError, Result, cpuprofile,
    folded::{self, Layout},
    jfr, otlp, perf, pprof,
};

/// As much of a text as is looked at.
const HEAD_BYTES: usize = 1 << 16;
const UNPACK: &str = "send the file that is in it, plain or gzipped";
const PICTURE: &str = "send the file that it was drawn from";

/// How the files start that are sent by mistake, what they are, and what to do.
const OTHERS: [(&[u8], &str, &str); 15] = [
    (
        b"PERFILE2",
        "a perf.data file",
        "convert it where it was recorded: perf script --header -i perf.data > perf.txt",
    ),
    (b"PK\x03\x04", "a zip archive", UNPACK),
    (b"\x28\xb5\x2f\xfd", "a zstd file", UNPACK),
    (b"\xfd7zXZ\0", "an xz file", UNPACK),
    (b"BZh91AY&SY", "a bzip2 file", UNPACK),
    (b"\x04\x22\x4d\x18", "an LZ4 file", UNPACK),
    (
        b"JAVA PROFILE 1.0",
        "a Java heap dump",
        "record a profile: jcmd PID JFR.start duration=60s filename=app.jfr",
    ),
    (b"\x7fELF", "a program or a core dump", "send a profile of it"),
    (b"Nettrace", "a .NET trace", "convert it to pprof or folded text"),
    (b"v8-version,", "a log of node --prof", "record with node --cpu-prof"),
    (
        b"# callgrind format",
        "a file of Callgrind",
        "it has no whole stacks, so record with perf record -g",
    ),
    (b"<?xml ", "an SVG or XML file", PICTURE),
    (b"<svg ", "an SVG file", PICTURE),
    (b"<!DOCTYPE ", "a web page", PICTURE),
    (b"<html", "a web page", PICTURE),
];

/// A format that can be imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `profile.proto`.
    Pprof,
    /// Folded stacks.
    Folded(Layout),
    /// A recording of Java Flight Recorder.
    Jfr,
    /// What `perf script` prints.
    PerfScript,
    /// OpenTelemetry's profiles, in protobuf or JSON.
    Otlp,
    /// V8's JSON.
    CpuProfile,
}

impl Format {
    /// The format of a file that is not compressed. Whatever is no other is taken for folded text.
    pub fn of(bytes: &[u8]) -> Result<Self> {
        if let Some((_, what, remedy)) = OTHERS.iter().find(|it| bytes.starts_with(it.0)) {
            return Err(ImportError::Unsupported { what, remedy });
        }
        let (head, ..) = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(HEAD_BYTES)]);
        Ok(if bytes.starts_with(jfr::MAGIC) {
            Self::Jfr
        } else if otlp::Encoding::of(bytes)
            .is_some_and(|it| it == otlp::Encoding::Json || !folded::may_be_text(bytes))
        {
            Self::Otlp
        } else if !folded::may_be_text(bytes) && pprof::may_be_pprof(bytes) {
            Self::Pprof
        } else if cpuprofile::is_json(&head) {
            Self::CpuProfile
        } else if perf::is_script(&head) {
            Self::PerfScript
        } else {
            Self::Folded(Layout::Counted)
        })
    }
}
