//! What the kernel programs send. Every record starts with its [`kind`].

use bytemuck::{Pod, Zeroable};
use profiler_unwind::{Cursor, FileKey, Frame};

use crate::clock::Clock;
use crate::counts::WaitCounts;
use crate::identity::{Origin, Subject};
use crate::lock::{Hold, LockKey};
use crate::memory::ByteCounts;
use crate::peer::Peer;
use crate::rhythm::Beat;
use crate::syscall::Syscall;

/// The most user frames in a stack.
pub const MAX_FRAMES: usize = 1024;
/// The most kernel frames in a stack.
pub const MAX_KERNEL_FRAMES: usize = 127;
/// The unit in which a stack is copied.
pub const COPY_BLOCK: usize = 4096;
/// Blocks in a stack copy.
pub const COPY_BLOCKS: usize = 8;

/// The first word of a record.
pub mod kind {
    /// A [`Sample`](super::Sample) of a running thread.
    pub const ON_CPU: u64 = 1;
    /// A [`Sample`](super::Sample) of a wait that has ended.
    pub const OFF_CPU: u64 = 2;
    /// A [`Sample`](super::Sample) of a wait that is starting. Its weights come with [`WAIT_ENDED`].
    pub const WAIT_STARTED: u64 = 3;
    /// A [`Sample`](super::Sample) without frames that completes a [`WAIT_STARTED`].
    pub const WAIT_ENDED: u64 = 4;
    /// A [`StackCopy`](super::StackCopy), for the thread's next sample.
    pub const STACK_COPY: u64 = 5;
    /// A [`CountedReading`](super::CountedReading) just before the thread's name, process or place changes.
    pub const CHECKPOINT: u64 = 6;
    /// The last [`CountedReading`](super::CountedReading) of a thread that exits or leaves the scope.
    pub const DEPARTURE: u64 = 7;
    /// A [`Reading`](super::Reading) in a listing of all threads.
    pub const LISTED: u64 = 8;
    /// Added to that, it says that [`WaitCounts`](super::WaitCounts) follow.
    pub const WITH_COUNTS: u64 = 1 << 8;
    /// The same for a [`Parked`](super::Parked), which comes last.
    pub const WITH_PARKED: u64 = 1 << 9;
    /// A [`Release`](super::Release).
    pub const RELEASE: u64 = 9;
    /// An [`Exec`](super::Exec).
    pub const EXEC: u64 = 10;
    /// Some task changed its cgroup. The record is this word alone.
    pub const CGROUP_CHANGED: u64 = 11;
    /// A [`WholeName`](super::WholeName).
    pub const WHOLE_NAME: u64 = 12;
    /// A [`Sample`](super::Sample) of an allocation on a JVM's heap.
    pub const ALLOCATION: u64 = 13;
    /// A [`Sample`](super::Sample) of a fault that takes new memory.
    pub const FAULT: u64 = 14;
    /// An [`Allocating`](super::Allocating).
    pub const ALLOCATING: u64 = 15;
    /// A [`Sample`](super::Sample) of one object in a round of a [`rhythm`](crate::rhythm).
    pub const OBJECT: u64 = 16;

    /// Whether a sample of this kind is of a wait.
    #[inline(always)]
    pub const fn is_wait(kind: u64) -> bool {
        matches!(kind, OFF_CPU | WAIT_STARTED | WAIT_ENDED)
    }
}

/// How many bytes to read of the stack block at `address`, so as to stop short of the arguments and
/// environment that lie above `stack_top`.
#[inline(always)]
pub fn block_length(address: u64, stack_top: u64) -> usize {
    usize::try_from(stack_top.wrapping_sub(address)).map_or(COPY_BLOCK, |room| room.min(COPY_BLOCK))
}

/// A stretch off the CPU: blocked from `start` to `woken`, then runnable until `end`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Wait {
    /// The switch-out.
    pub start: u64,
    /// The wake-up. It equals `start` for a preempted thread.
    pub woken: u64,
    /// The switch-in.
    pub end: u64,
    /// The [`State`](crate::clock::State) at `start`.
    pub state: u64,
    /// The time that the blocked part stands for, or zero if that part was not chosen.
    pub blocked_weight: u64,
    /// The same for the runnable part.
    pub runnable_weight: u64,
    /// How much of the runnable part the thread's cgroup was throttled for.
    pub throttled: u64,
    /// The thread that ended the blocked part. Its `tid` is zero unless it is in scope.
    pub waker: Subject,
    /// The start of the first in a row of waits for one futex, of which all before this one timed out.
    pub first_try: u64,
    /// What ended, if a thread ended the wait through a futex. It was the waker's, unless that is left out.
    pub hold: Hold,
}

/// A thread has let go of a lock and woken a waiter, and one of its samples may show it holding the lock.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Release {
    /// See [`kind`].
    pub kind: u64,
    /// The thread.
    pub subject: Subject,
    /// What has ended.
    pub hold: Hold,
}

/// A stack. Its kernel addresses follow it, then its user [`Frame`]s, each
/// innermost first.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    /// See [`kind`].
    pub kind: u64,
    /// Whose stack it is.
    pub subject: Subject,
    /// When it was taken.
    pub at: u64,
    /// The nanoseconds that taking it took.
    pub cost: u32,
    /// It stands for two to this power samples, unless a capture took it.
    pub thinning_shift: u32,
    /// The period at which a capture samples the thread, or zero.
    pub fine_period: u64,
    /// The most user frames that it may have.
    pub max_frames: u64,
    /// What an allocation or a fault stands for, or an object's size.
    pub bytes: u64,
    /// For an allocation, the time of the last sample in this turn of the watchpoint, or the start of the turn. For an
    /// object, when the agent began to listen.
    pub bytes_from: u64,
    /// For an allocation, the thread's count of bytes at the end of those that it stands for.
    pub bytes_count: u64,
    /// For an allocation or an object, where in a rhythm it is.
    pub beat: Beat,
    /// The wait, if the sample is of one.
    pub wait: Wait,
    /// What the thread waited in.
    pub syscall: Syscall,
    /// The kinds of descriptor that it waited for, as bits of [`watches`](crate::syscall::watches).
    pub watches: u32,
    /// Nonzero if the kernel counts the wait as one for I/O.
    pub in_iowait: u32,
    /// The other end, if just one of those is a socket.
    pub peer: Peer,
    /// What it waited for, if it did so in a futex.
    pub lock: LockKey,
    /// If that is a Java object, the bits of its header that are its class. Else zero.
    pub lock_class: u64,
    /// Nonzero if it waited for a signal first, and for that lock only then.
    pub awaits_signal: u64,
    /// Python's lock, if the thread holds that.
    pub holds: LockKey,
    /// The [`End`](profiler_unwind::End) of the user stack.
    pub end: u64,
    /// The number of kernel frames.
    pub kernel_frames: u32,
    /// The number of user frames.
    pub user_frames: u32,
}

/// The rest of a stack that the kernel had no rules for, for the agent to unwind.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct StackCopy {
    /// See [`kind`].
    pub kind: u64,
    /// Whose stack it is.
    pub subject: Subject,
    /// The time of the sample that it belongs to.
    pub at: u64,
    /// Where the walk stopped.
    pub cursor: Cursor,
    /// The frame that it stopped at. Its file is [`FileKey::ANONYMOUS`] if the kernel could not tell.
    pub frame: Frame,
    /// The start and the end of that frame's mapping.
    pub mapping: [u64; 2],
    /// How many pages of code the process has mapped, which changes when it loads a library.
    pub code_pages: u64,
    /// The address of the first block.
    pub base: u64,
    /// How many bytes of each block were read.
    pub lengths: [u32; COPY_BLOCKS],
    /// The stack.
    pub blocks: [[u8; COPY_BLOCK]; COPY_BLOCKS],
}

/// A thread's clock, with the names that its time so far belongs to.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Reading {
    /// See [`kind`].
    pub kind: u64,
    /// Whose clock it is.
    pub subject: Subject,
    /// Its process's origin.
    pub origin: Origin,
    /// When it was read.
    pub at: u64,
    /// The clock.
    pub clock: Clock,
    /// The bytes.
    pub memory: ByteCounts,
}

/// What a Java thread has allocated since it last told, and what watching it has cost.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Allocating {
    /// See [`kind`].
    pub kind: u64,
    /// The thread.
    pub subject: Subject,
    /// The address of its counter.
    pub address: u64,
    /// And that of its buffer's top.
    pub top: u64,
    /// The bytes.
    pub bytes: u64,
    /// How often its watchpoint has fired.
    pub hits: u64,
    /// How often it has left a CPU with one.
    pub switches: u64,
}

/// A reading with the thread's waits so far.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CountedReading {
    /// The reading.
    pub reading: Reading,
    /// The waits.
    pub counts: WaitCounts,
    /// Nonzero if it departs because the kernel has killed its process for lack of memory.
    pub is_oom_victim: u64,
}

/// What the agent needs to unwind a thread that is off the CPU. Its kernel addresses follow it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Parked {
    /// Its user registers. `pc` is zero if it has no user stack.
    pub cursor: Cursor,
    /// Where the main thread's stack ends and the arguments and environment begin.
    pub stack_top: u64,
    /// Its `fsbase` or `tpidr_el0`, by which a runtime knows it.
    pub thread_pointer: u64,
    /// What it waits in.
    pub syscall: Syscall,
    /// As in [`Wait`].
    pub first_try: u64,
    /// The kernel's address of its clock's `since`, by which the agent can ask whether the wait has lasted.
    pub since_at: u64,
    /// It stays the same while the process's mappings do. Zero if the kernel keeps no such count.
    pub mappings_version: u64,
    /// How many waits of its [`Crowd`](crate::routine::Crowd) it stands for.
    pub odds: u64,
    /// The kernel's address of its table of descriptors, by which the agent can ask about one.
    pub files: u64,
    /// As in [`Sample`], with the same exception as `watches`.
    pub peer: Peer,
    /// As in [`Sample`].
    pub in_iowait: u32,
    /// Nonzero if its cgroup is throttled now.
    pub throttled: u32,
    /// As in [`Sample`], unless the call lists its descriptors in the process's memory.
    pub watches: u32,
    /// The number of kernel frames.
    pub kernel_frames: u32,
}

/// A process has started a new program.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Exec {
    /// See [`kind`].
    pub kind: u64,
    /// The thread, under its new names.
    pub subject: Subject,
    /// The new process's origin.
    pub origin: Origin,
    /// The executable.
    pub file: FileKey,
}

/// A thread of a language runtime has been renamed.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct WholeName {
    /// See [`kind`].
    pub kind: u64,
    /// The thread, under its new name.
    pub subject: Subject,
    /// How many of `bytes` are the name, or zero if the kernel could not read all of it.
    pub length: u64,
    /// Zero for Latin-1, and one for UTF-16.
    pub coder: u64,
    /// The name as the runtime has it.
    pub bytes: [u8; 256],
}
