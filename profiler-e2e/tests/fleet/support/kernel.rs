//! What an agent holds in the kernel, and what the kernel counts.

use std::collections::BTreeSet;
use std::os::fd::{FromRawFd, OwnedFd};
use std::{fs, io};

use profiler_e2e::Process;

/// How `fdinfo` names the id of each kind of BPF object, and the command that opens one by that id.
const KINDS: [(&str, libc::c_int); 3] = [("prog_id:", 13), ("map_id:", 14), ("link_id:", 30)];

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct BpfObject {
    pub kind: &'static str,
    command: libc::c_int,
    id: u32,
}

impl BpfObject {
    /// The programs, maps and links that the process has open.
    pub fn all_of(process: &Process) -> BTreeSet<Self> {
        let object = |line: &str| {
            KINDS.into_iter().find_map(|(kind, command)| {
                Some(Self { kind, command, id: line.strip_prefix(kind)?.trim().parse().ok()? })
            })
        };
        descriptors(process).lines().filter_map(object).collect()
    }

    /// Whatever is attached to a hook, or pinned, exists.
    pub fn exists(self) -> bool {
        let attributes = [self.id, 0, 0];
        // SAFETY: the kernel only reads the attributes, which are as long as it is told.
        let result = unsafe {
            libc::syscall(
                libc::SYS_bpf,
                self.command,
                attributes.as_ptr(),
                size_of_val(&attributes),
            )
        };
        if result < 0 {
            assert_eq!(io::Error::last_os_error().kind(), io::ErrorKind::NotFound, "{self:?}");
            return false;
        }
        // SAFETY: the call has just opened this descriptor.
        drop(unsafe { OwnedFd::from_raw_fd(result.try_into().unwrap()) });
        true
    }
}

/// The perf events that the process has attached programs to. Its sampling timers are among them.
pub fn perf_events(process: &Process) -> usize {
    descriptors(process).matches("link_type:\tperf").count()
}

fn descriptors(process: &Process) -> String {
    let entries = fs::read_dir(format!("/proc/{}/fdinfo", process.pid())).unwrap().flatten();
    entries.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect()
}
