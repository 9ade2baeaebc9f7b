//! Who a record is about.

use core::hash::{Hash, Hasher};

use bytemuck::{Pod, Zeroable};

use crate::place::Place;

/// One run of one program. A reused PID or an exec is a different process.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessId {
    /// Nanoseconds from boot to the fork.
    pub started: u64,
    /// The PID in the agent's namespace. Zero stands for no process.
    pub pid: u32,
    /// The kernel's count of execs, which a fork inherits.
    pub execs: u32,
}

/// One thread, from its birth or from when it came into scope. It lasts through an exec.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadId {
    /// When its clock started.
    pub born: u64,
    /// Its thread id at that time.
    pub first_tid: u64,
}

/// Bytes up to the first NUL, in no particular encoding.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Text<const N: usize>(pub [u8; N]);

impl<const N: usize> Text<N> {
    /// The bytes before the NUL.
    pub fn bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// A thread's name as the kernel keeps it, padded with NULs so that equal names compare equal.
pub type Comm = Text<16>;

/// A thread, for as long as it keeps one name in one process and one place.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Subject {
    /// The thread.
    pub thread: ThreadId,
    /// Its process.
    pub process: ProcessId,
    /// Its name.
    pub comm: Comm,
    /// Its thread id in the agent's namespace.
    pub tid: u32,
    /// Its thread id in its own namespace.
    pub own_tid: u32,
    /// How often it has been renamed or has changed its place. Two names may well share the bytes that the
    /// kernel keeps.
    pub renames: u64,
    /// Its pod and container, if pods are followed.
    pub place: Place,
}

/// The other fields hardly ever change while these stay.
impl Hash for Subject {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.thread, self.renames, self.process.execs).hash(state);
    }
}

/// What is known of a process even if it exits before the agent can look at it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Origin {
    /// The process that it was forked from or that it replaced, if that was seen.
    pub parent: ProcessId,
    /// The executable's file name. Empty for kernel threads.
    pub executable: Text<128>,
}
