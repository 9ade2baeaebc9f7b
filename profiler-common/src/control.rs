//! What the agent tells the kernel programs, and the counters they keep for it.

use bytemuck::{Pod, Zeroable};
use profiler_unwind::FileKey;

use crate::layout::CgroupLayout;
use crate::peer::Peer;
use crate::syscall::Calls;

/// Pages in one slab of rule memory. Slabs are allocated as they are needed.
pub const SLAB_PAGES: u32 = 256;
/// The most slabs there can be.
pub const MAX_SLABS: u32 = 2048;
/// The most files whose rules the kernel can know at once.
pub const MAX_FILES: u32 = 8192;
/// The most mappings of moved code that the kernel can know at once.
pub const MAX_MOVED: u32 = 1024;
/// The most processes with a raised off-CPU threshold.
pub const MAX_THRESHOLDS: u32 = 4096;
/// The most PIDs that one pass over the tasks can adopt or release.
pub const MAX_WANTED: u32 = 4096;
/// The most threads that captures can sample faster at once.
pub const MAX_POLICIES: u32 = 16_384;
/// The most threads whose allocations are watched at once. Each takes a descriptor.
pub const MAX_WATCHED: u32 = 256;
/// Set in a PID, it stands for the threads of the process that a capture samples faster, which have a threshold of their own.
pub const CAPTURED_PID: u32 = 1 << 31;
/// The most pods that can be listed as exceptions.
pub const MAX_LISTED_PODS: u32 = 8192;
/// The most pods that can be noted as kept out.
pub const MAX_BARRED_PODS: u32 = 1024;

/// Fixed when the programs load, so the verifier drops the branches that they rule out.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// The sampling period, which is also the lowest off-CPU threshold.
    pub period: u64,
    /// The most user frames in a stack.
    pub max_frames: u64,
    /// The size of the ring buffer.
    pub ring_bytes: u64,
    /// The bits that a user address can have.
    pub address_mask: u64,
    /// The size of a page, as a power of two.
    pub page_shift: u64,
    /// Nonzero to take off-CPU stacks at switch-out, for want of a resume hook.
    pub stacks_at_switch_out: u64,
    /// Nonzero if the scheduler has no hooks. A thread's time is then the kernel's own count of its CPU time.
    pub on_cpu_only: u64,
    /// Nonzero to report that a task has changed its cgroup.
    pub watch_cgroups: u64,
    /// Which pods may be profiled: one of [`pods`].
    pub pods: u32,
    /// Zeros if pods are ignored.
    pub cgroups: CgroupLayout,
    /// The system calls whose descriptors a sample describes.
    pub calls: Calls,
}

/// Changes while the programs run.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    /// The end of the current window.
    pub boundary: u64,
    /// A listing includes registers and kernel stack for waits that began at this time or later.
    pub detail_from: u64,
    /// The kernel's address of the agent's PID namespace.
    pub pid_namespace: u64,
    /// How deeply that namespace is nested.
    pub pid_level: u32,
    /// If nonzero, a child of this PID comes into scope when it execs.
    pub launcher: u32,
    /// Zero while the agent gets ready. The clocks run, and no stacks are taken.
    pub sampling: u64,
    /// Nonzero if the programs cannot find mappings on this kernel, and leave every stack to the agent.
    pub copies_all: u64,
    /// Nonzero to adopt every task.
    pub whole_machine: u64,
    /// A listing gives each thread that was born before this time its [`ThreadPolicy`], or takes it away.
    pub policies_before: u64,
    /// Outside of captures, one sample in two to this power is taken.
    pub thinning_shift: u64,
    /// Nonzero if the captures' timer could not be started, so that the regular one samples captured threads too.
    pub lacks_fine_timer: u64,
    /// How far apart the samples of a [`Routine`](crate::routine::Routine) may lie.
    pub routine_interval: u64,
    /// The PID whose threshold was set last, and that threshold or zero. One process often has most of a node's waits, and this
    /// spares them the map.
    pub latest_threshold: [u64; 2],
    /// Nonzero while the agent reads the ring so seldom that it must be woken for every new program.
    pub is_dozing: u64,
}

/// How a capture wants a thread sampled. A new thread starts with that of its parent.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadPolicy {
    /// A period shorter than [`Settings::period`], or zero.
    pub period: u64,
    /// Counts if it is above [`Settings::max_frames`].
    pub max_frames: u64,
    /// It lapses at this time, whatever becomes of the agent.
    pub until: u64,
}

/// A file's code that a process has moved to other memory. The default stands for code that is no file's.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct MovedCode {
    /// The file.
    pub file: FileKey,
    /// An address minus this is its offset in the file.
    pub bias: u64,
}

impl MovedCode {
    /// Tells a mapping from all others but its copies in forks, by two marks of the address space and its own bounds.
    #[inline(always)]
    pub const fn key(start_stack: u64, end_code: u64, start: u64, end: u64) -> u64 {
        FileKey::ANONYMOUS.mix(start_stack).mix(end_code).mix(start).mix(end).0
    }
}

/// What the agent's list of pods means. The node's own processes count as the pod with the key zero.
pub mod pods {
    /// Nothing. No thread has a place.
    pub const IGNORED: u32 = 0;
    /// Every other pod may be profiled.
    pub const ALL_BUT_LISTED: u32 = 1;
    /// No other pod may be profiled.
    pub const ONLY_LISTED: u32 = 2;
}

/// What a pass over the tasks does with a PID.
pub mod wanted {
    /// Bring the process and its descendants into scope.
    pub const TREE: u32 = 1;
    /// Bring the process into scope.
    pub const MEMBER: u32 = 2;
    /// Take the process out of scope, unless it is there by descent.
    pub const RELEASE: u32 = 3;
}

/// The answer of an `inspect` program, which runs in the agent's own context.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Inspection {
    /// The key of the file mapped at the address asked about, or zero if the lookup failed. For a descriptor, its file's
    /// address.
    pub file: u64,
    /// For [`Control::pid_namespace`].
    pub pid_namespace: u64,
    /// For [`Control::pid_level`].
    pub pid_level: u64,
    /// The kernel's clock, which a time namespace does not shift.
    pub now: u64,
    /// The descriptor asked about, as bits of [`watches`](crate::syscall::watches).
    pub kind: u32,
    /// Zero.
    pub padding: u32,
    /// Its other end, if it is a socket.
    pub peer: Peer,
}

/// Something that the kernel programs could not record. The value indexes a per-CPU counter.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u32)]
pub enum Loss {
    /// A sample did not fit the ring buffer. Totals are unaffected.
    Sample,
    /// A stack copy did not fit, so its sample is truncated.
    StackCopy,
    /// A thread's last reading did not fit, so its time since the last window is missing.
    Reading,
    /// There was no memory for a thread's clock, so the thread is not profiled.
    Thread,
}

impl Loss {
    /// Every kind, in the order of the counters.
    pub const ALL: [Self; 4] = [Self::Sample, Self::StackCopy, Self::Reading, Self::Thread];
}
