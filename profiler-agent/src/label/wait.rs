//! Why a thread was off the CPU.

use profiler_common::record::Syscall;

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum WaitReason {
    Cpu,
    Throttled,
    Lock,
    Network,
    Disk,
    Pipe,
    Timer,
    Other,
}

/// Parts of kernel functions' names, for the calls whose reason depends on the kind of descriptor, and
/// for waits outside any call. The innermost frame that matches decides.
const KERNEL_FRAMES: [(WaitReason, &[&str]); 5] = [
    (WaitReason::Lock, &["futex", "fcntl_setlk", "locks_lock_inode_wait"]),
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
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Throttled => "throttled",
            Self::Lock => "lock",
            Self::Network => "network",
            Self::Disk => "disk",
            Self::Pipe => "pipe",
            Self::Timer => "timer",
            Self::Other => "other",
        }
    }

    /// The reason of the system calls that wait for only one kind of thing.
    pub fn of_syscall(syscall: &Syscall) -> Option<Self> {
        Some(match syscall.number {
            libc::SYS_futex
            | libc::SYS_futex_waitv
            | libc::SYS_flock
            | libc::SYS_semop
            | libc::SYS_semtimedop => Self::Lock,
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

    /// The reason that a kernel stack shows, innermost frame first.
    pub fn of_kernel_frames<'a>(mut names: impl Iterator<Item = &'a str> + Clone) -> Self {
        let of_name = |name: &str| {
            let known = KERNEL_FRAMES
                .iter()
                .find(|(_, parts)| parts.iter().any(|part| name.contains(part)));
            known.map(|(reason, _)| *reason)
        };
        // A lock of the kernel's own is the reason only if no outer frame says what it guards.
        let is_lock = |name: &str| name.contains("mutex_lock") || name.starts_with("rwsem_");
        let fallback = if names.clone().any(is_lock) { Self::Lock } else { Self::Other };
        names.find_map(of_name).unwrap_or(fallback)
    }
}
