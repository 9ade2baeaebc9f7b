//! The lock of a wait that has not ended.

use profiler_common::lock::{LockKey, LockKind};

use crate::time::Moment;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct AwaitedLock {
    pub key: LockKey,
    /// Whether the thread waits for a signal first, and for the lock only then.
    pub awaits_signal: bool,
    /// If the lock names one.
    pub owner: Option<Owner>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Owner {
    /// In the waiter's own PID namespace.
    pub own_tid: u32,
    /// Whether processes share the lock.
    pub may_be_foreign: bool,
    /// When a waiter was last woken, or zero.
    pub since: Moment,
}

impl AwaitedLock {
    /// Whether its waiters wake now and then by themselves, only to wait on. The runtime then knows better than the scheduler
    /// that a thread still waits.
    pub fn is_retried(&self) -> bool {
        !self.awaits_signal && matches!(self.key.kind(), LockKind::Monitor | LockKind::Gil)
    }
}
