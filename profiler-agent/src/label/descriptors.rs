//! What a thread in `poll`, `select` or `epoll_wait` waits for, told by the descriptors that it watches.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileTypeExt;

use profiler_common::identity::{ProcessId, Subject};
use profiler_common::record::{Syscall, WatchCalls, Watched};
use rustc_hash::FxHashMap;

use super::WaitReason;

/// The most descriptors of one wait that are looked at.
const MAX_WATCHED: usize = 32;

#[cfg(target_arch = "x86_64")]
const EPOLL_CALLS: [i64; 3] = [libc::SYS_epoll_wait, libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2];
#[cfg(target_arch = "aarch64")]
const EPOLL_CALLS: [i64; 2] = [libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2];

/// Remembers what descriptors are, until it is cleared.
pub struct Descriptors {
    calls: WatchCalls,
    known: FxHashMap<(ProcessId, u32), WaitReason>,
}

impl Descriptors {
    pub fn new(calls: WatchCalls) -> Self {
        Self { calls, known: FxHashMap::default() }
    }

    pub fn clear(&mut self) {
        self.known.clear();
    }

    /// The reason of a wait in one of those calls.
    pub fn reason(
        &mut self,
        subject: &Subject,
        syscall: &Syscall,
        watched: &Watched,
    ) -> Option<WaitReason> {
        let [first, second, _] = syscall.arguments;
        let descriptors: Vec<u32> = if EPOLL_CALLS.contains(&syscall.number) {
            vec![u32::try_from(first).ok()?]
        } else {
            let list = &watched[..syscall.watch_list(&self.calls)?.1];
            if self.calls.poll.contains(&syscall.number) {
                let entries = list
                    .chunks_exact(8)
                    .map(|entry| bytemuck::pod_read_unaligned::<i32>(&entry[..4]));
                entries.filter_map(|descriptor| descriptor.try_into().ok()).collect()
            } else {
                let is_set = |bit: &u32| {
                    list.get(*bit as usize / 8).is_some_and(|byte| byte >> (bit % 8) & 1 != 0)
                };
                let set: Vec<u32> =
                    (0..512).filter(|bit| second != 0 && is_set(bit)).take(MAX_WATCHED).collect();
                // It watches for output only, or descriptors beyond those that were copied.
                if set.is_empty() && first != 0 {
                    return None;
                }
                set
            }
        };
        Some(combine(descriptors.into_iter().map(|descriptor| {
            let look_up = || kind_of(subject.tid, descriptor, true);
            *self.known.entry((subject.process, descriptor)).or_insert_with(look_up)
        })))
    }
}

/// An event loop keeps pipes and timers beside its sockets for its own use, so any socket decides.
/// Watching nothing is a way to sleep.
fn combine(kinds: impl Iterator<Item = WaitReason>) -> WaitReason {
    let merge = |one, other| match (one, other) {
        (WaitReason::Network, _) | (_, WaitReason::Network) => WaitReason::Network,
        _ if one == other => one,
        _ => WaitReason::Other,
    };
    kinds.reduce(merge).unwrap_or(WaitReason::Timer)
}

fn kind_of(tid: u32, descriptor: u32, enter_epoll: bool) -> WaitReason {
    let link = format!("/proc/{tid}/fd/{descriptor}");
    let target = fs::read_link(&link).unwrap_or_default();
    match target.as_os_str().as_encoded_bytes() {
        name if name.starts_with(b"socket:") => WaitReason::Network,
        name if name.starts_with(b"pipe:") => WaitReason::Pipe,
        b"anon_inode:[timerfd]" => WaitReason::Timer,
        b"anon_inode:[eventpoll]" if enter_epoll => {
            let Ok(info) = File::open(format!("/proc/{tid}/fdinfo/{descriptor}")) else {
                return WaitReason::Other;
            };
            let lines = BufReader::new(info).lines().map_while(Result::ok);
            let members = lines.filter_map(|line| {
                line.strip_prefix("tfd:")?.split_ascii_whitespace().next()?.parse().ok()
            });
            combine(members.take(MAX_WATCHED).map(|member| kind_of(tid, member, false)))
        }
        [b'/', ..] if fs::metadata(&link).is_ok_and(|file| file.file_type().is_fifo()) => {
            WaitReason::Pipe
        }
        _ => WaitReason::Other,
    }
}
