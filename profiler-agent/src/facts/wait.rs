//! Why a thread was off the CPU.

use profiler_common::lock::expects_contended_mutex;
use profiler_common::syscall::{Calls, Listing, Syscall, watches};

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum WaitReason {
    Cpu,
    Throttled,
    Lock,
    Condition,
    Network,
    Disk,
    Pipe,
    Timer,
    Gc,
    Idle,
    Backpressure,
    /// Idle or back-pressured, where the two cannot be told apart.
    Mailbox,
    Checkpoint,
    /// A checkpoint too, but one that another task is late for.
    Alignment,
    State,
    Async,
    Shuffle,
    Spill,
    Python,
    Other,
}

/// Parts of kernel functions' names, for the calls whose reason depends on the kind of descriptor, and
/// for waits outside any call. The innermost frame that matches decides.
const KERNEL_FRAMES: [(WaitReason, &[&str]); 6] = [
    (WaitReason::Condition, &["futex"]),
    (WaitReason::Lock, &["fcntl_setlk", "locks_lock_inode_wait"]),
    (WaitReason::Timer, &["nanosleep", "timerfd_read"]),
    (WaitReason::Pipe, &["pipe_read", "pipe_write", "pipe_wait", "fifo_open", "wait_for_space"]),
    (
        WaitReason::Network,
        &[
            "sock_read",
            "sock_write",
            "sock_recv",
            "sock_send",
            "sock_alloc_send",
            "sk_wait",
            "sk_stream_wait",
            "tcp_",
            "unix_stream",
            "unix_dgram",
            "wait_for_more_packets",
        ],
    ),
    (
        WaitReason::Disk,
        &[
            "io_schedule",
            "folio_wait",
            "filemap_",
            "balance_dirty_pages",
            "submit_bio",
            "blk_",
            "blkdev_",
            "ext4_",
            "jbd2_",
            "xfs_",
            "xlog_",
            "btrfs_",
            "nfs_",
            "fuse_",
            "swap_read",
        ],
    ),
];

impl WaitReason {
    /// Why a thread is blocked, if that can be told without its kernel frames. `kinds` are those of the descriptors
    /// that it waits for.
    pub fn of_call(call: &Syscall, calls: &Calls, kinds: u32, in_iowait: bool) -> Option<Self> {
        if in_iowait {
            return Some(Self::Disk);
        }
        Self::of_syscall(call).or_else(|| match call.listing(calls)? {
            Listing::Single if kinds & watches::OTHER != 0 => None,
            // Its members may as well have been removed after the wait.
            Listing::Epoll if kinds == 0 => None,
            // An event loop keeps pipes and timers beside its sockets for its own use, so any socket decides.
            _ if kinds & watches::SOCKET != 0 => Some(Self::Network),
            _ if kinds == watches::PIPE => Some(Self::Pipe),
            // Watching nothing is a way to sleep.
            _ if matches!(kinds, 0 | watches::TIMER) => Some(Self::Timer),
            _ => Some(Self::Other),
        })
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Throttled => "throttled",
            Self::Lock => "lock",
            Self::Condition => "condition",
            Self::Network => "network",
            Self::Disk => "disk",
            Self::Pipe => "pipe",
            Self::Timer => "timer",
            Self::Gc => "gc",
            Self::Idle => "idle",
            Self::Backpressure => "backpressure",
            Self::Mailbox => "mailbox",
            Self::Checkpoint | Self::Alignment => "checkpoint",
            Self::State => "state",
            Self::Async => "async",
            Self::Shuffle => "shuffle",
            Self::Spill => "spill",
            Self::Python => "python",
            Self::Other => "other",
        }
    }

    /// The reason of the system calls that wait for only one kind of thing.
    fn of_syscall(syscall: &Syscall) -> Option<Self> {
        Some(match syscall.number {
            libc::SYS_futex if expects_contended_mutex(syscall.arguments) => Self::Lock,
            libc::SYS_flock => Self::Lock,
            libc::SYS_futex | libc::SYS_futex_waitv | libc::SYS_semop | libc::SYS_semtimedop => {
                Self::Condition
            }
            libc::SYS_nanosleep | libc::SYS_clock_nanosleep => Self::Timer,
            libc::SYS_fsync
            | libc::SYS_fdatasync
            | libc::SYS_sync
            | libc::SYS_syncfs
            | libc::SYS_msync => Self::Disk,
            libc::SYS_accept
            | libc::SYS_accept4
            | libc::SYS_connect
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_recvmmsg
            | libc::SYS_sendto
            | libc::SYS_sendmsg
            | libc::SYS_sendmmsg => Self::Network,
            _ => return None,
        })
    }

    /// The reason of a wait with these kernel frames, innermost first, given what its call `suggests`.
    /// There is none if that is all there is to go by, and the frames have no names.
    pub fn decide<'a>(
        suggests: Option<Self>,
        mut names: impl Iterator<Item = &'a str> + Clone,
    ) -> Option<Self> {
        let has = |wanted: fn(&str) -> bool| names.clone().any(wanted);
        // A thread that is stopped or frozen has left its call, and still has the call's number.
        let is_stopped = has(|name| name == "get_signal" || name.starts_with("ptrace_"));
        if is_stopped && !matches!(suggests, Some(Self::Cpu | Self::Throttled)) {
            return Some(Self::Other);
        }
        if suggests.is_some() || !has(|name| !name.starts_with('[')) {
            return suggests;
        }
        // A lock of the kernel's own is the reason only if no outer frame says what it guards.
        let is_locked = has(|name| name.contains("mutex_lock") || name.starts_with("rwsem_"));
        let of_name = |name: &str| {
            let known = KERNEL_FRAMES
                .iter()
                .find(|(_, parts)| parts.iter().any(|part| name.contains(part)));
            known.map(|(reason, _)| *reason)
        };
        names.find_map(of_name).or(Some(if is_locked { Self::Lock } else { Self::Other }))
    }
}

#[cfg(test)]
mod tests {
    use super::WaitReason::{self, Disk, Lock, Other, Timer};

    #[test]
    fn the_call_decides_unless_the_thread_was_stopped_and_then_the_frames_do() {
        let cases = [
            (Some(Timer), &["hrtimer_nanosleep"][..], Some(Timer)),
            (Some(Timer), &["do_signal_stop", "get_signal"], Some(Other)),
            (None, &["rwsem_down_write_slowpath", "ext4_buffered_write_iter"], Some(Disk)),
            (None, &["rwsem_down_write_slowpath", "vm_mmap_pgoff"], Some(Lock)),
            (None, &["do_wait"], Some(Other)),
            (None, &["[kernel]"], None),
        ];
        for (suggests, frames, expected) in cases {
            assert_eq!(
                WaitReason::decide(suggests, frames.iter().copied()),
                expected,
                "{frames:?}"
            );
        }
    }
}
