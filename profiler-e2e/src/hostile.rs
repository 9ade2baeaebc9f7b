//! A program whose names would break any format that failed to escape them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use crate::{Elf, Scratch, formats};

/// The kernel names the thread after the file, of which it keeps 15 bytes.
const THREAD: &[u8] = b"T;\"<script>\n\xff'Z";
const FUNCTION: &[u8] = b"F;\"'<script>alert(1)</script>]]>&\n 9Z";

/// It burns for half a second.
pub fn workload(scratch: &Scratch) -> Command {
    let path = scratch.path(OsStr::from_bytes(THREAD));
    Elf::burning_in(FUNCTION, 0).write(&path);
    let mut command = Command::new(path);
    command.arg("500");
    command
}

/// Fails unless a file that is grouped by task is well-formed, and has each name as one frame.
#[track_caller]
pub fn assert_names_are_text(format: &str, file: &[u8]) {
    let names = formats::frame_names(format, file);
    for parts in [["task=T", "\"<script>", "'Z"], ["F", "\"'<script>alert(1)</script>]]>&", "Z"]] {
        let [start, middle, end] = parts;
        let whole = |name: &String| {
            let rest = name.strip_prefix(start).and_then(|rest| rest.split_once(middle));
            rest.is_some_and(|(_, rest)| rest.contains(end))
        };
        assert!(names.iter().any(whole), "{format} has no frame with all of {parts:?}: {names:?}");
    }
}
