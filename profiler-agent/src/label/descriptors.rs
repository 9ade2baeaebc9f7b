//! What a thread waits for in a call on descriptors, told by their kinds.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileTypeExt;

use profiler_common::identity::{ProcessId, Subject};
use profiler_common::syscall::{Calls, Listing, MAX_DESCRIPTORS, Syscall, watches};
use profiler_unwind::Memory;
use rustc_hash::FxHashMap;

use super::WaitReason;

#[cfg(target_arch = "x86_64")]
const EPOLL_CALLS: [i64; 3] = [libc::SYS_epoll_wait, libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2];
#[cfg(target_arch = "aarch64")]
const EPOLL_CALLS: [i64; 2] = [libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2];

/// The members of an epoll instance are looked at again after this long.
const EPOLL_AGE: u64 = 1_000_000_000;

pub struct Descriptors {
    calls: Calls,
    epolls: FxHashMap<(ProcessId, u64), u32>,
    epolls_from: u64,
}

impl Descriptors {
    pub fn new(calls: Calls) -> Self {
        Self { calls, epolls: FxHashMap::default(), epolls_from: 0 }
    }

    /// The kinds that a thread which still waits is waiting for. For a wait that ends, the kernel says.
    pub fn watched_by(&self, tid: u32, call: &Syscall, memory: &mut impl Memory) -> u32 {
        let (Some(listing), mut position) = (call.listing(&self.calls), 0) else { return 0 };
        let listed = std::iter::from_fn(|| call.next_descriptor(listing, &mut position, memory));
        kinds_of(tid, listed.take(MAX_DESCRIPTORS as usize))
    }

    /// The reason of a wait at time `at` for descriptors of these `kinds`, if they tell.
    pub fn reason(
        &mut self,
        subject: &Subject,
        at: u64,
        call: &Syscall,
        kinds: u32,
    ) -> Option<WaitReason> {
        let kinds = match call.listing(&self.calls) {
            Some(Listing::Single) if kinds & watches::OTHER != 0 => return None,
            Some(_) => kinds,
            None if EPOLL_CALLS.contains(&call.number) => {
                self.epoll(subject, at, call.arguments[0])?
            }
            None => return None,
        };
        // An event loop keeps pipes and timers beside its sockets for its own use, so any socket decides.
        // Watching nothing is a way to sleep.
        Some(match kinds {
            _ if kinds & watches::SOCKET != 0 => WaitReason::Network,
            watches::PIPE => WaitReason::Pipe,
            0 | watches::TIMER => WaitReason::Timer,
            _ => WaitReason::Other,
        })
    }

    fn epoll(&mut self, subject: &Subject, at: u64, instance: u64) -> Option<u32> {
        if at > self.epolls_from + EPOLL_AGE {
            self.epolls_from = at;
            self.epolls.clear();
        }
        if let Some(&kinds) = self.epolls.get(&(subject.process, instance)) {
            return Some(kinds);
        }
        let info = File::open(format!("/proc/{}/fdinfo/{instance}", subject.tid)).ok()?;
        let lines = BufReader::new(info).lines().map_while(Result::ok);
        let members = lines.filter_map(|line| {
            line.strip_prefix("tfd:")?.split_ascii_whitespace().next()?.parse().ok()
        });
        // Without members, it may as well be that they were removed after the wait.
        let kinds = Some(kinds_of(subject.tid, members.take(MAX_DESCRIPTORS as usize)))
            .filter(|&kinds| kinds != 0)?;
        self.epolls.insert((subject.process, instance), kinds);
        Some(kinds)
    }
}

fn kinds_of(tid: u32, descriptors: impl Iterator<Item = i32>) -> u32 {
    let kind_of = |descriptor| {
        let link = format!("/proc/{tid}/fd/{descriptor}");
        match fs::read_link(&link).unwrap_or_default().as_os_str().as_encoded_bytes() {
            name if name.starts_with(b"socket:") => watches::SOCKET,
            name if name.starts_with(b"pipe:") => watches::PIPE,
            b"anon_inode:[timerfd]" => watches::TIMER,
            [b'/', ..] if fs::metadata(&link).is_ok_and(|file| file.file_type().is_fifo()) => {
                watches::PIPE
            }
            _ => watches::OTHER,
        }
    };
    descriptors
        .filter(|&descriptor| descriptor >= 0)
        .fold(0, |kinds, descriptor| kinds | kind_of(descriptor))
}
