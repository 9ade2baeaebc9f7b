//! Tells the kernel programs about language runtimes, and asks them about locks.

use std::sync::Mutex;

use aya::maps::{Array, HashMap, MapData};
use profiler_common::identity::{ProcessId, ThreadId};
use profiler_common::lock::{Handover, LockKey};
use profiler_common::runtime::Description;

use super::Plain;
use crate::sync::lock;
use crate::time::Moment;

/// Removing what is absent is no error, so those results are dropped.
pub struct RuntimeMaps {
    pub(super) runtimes: Mutex<HashMap<MapData, Plain<ProcessId>, Plain<Description>>>,
    pub(super) threads: Mutex<HashMap<MapData, Plain<ThreadId>, u64>>,
    pub(super) handovers: Array<MapData, Plain<Handover>>,
}

impl RuntimeMaps {
    /// Says whether there was room.
    pub fn describe(&self, process: ProcessId, description: &Description) -> bool {
        lock(&self.runtimes).insert(Plain(process), Plain(*description), 0).is_ok()
    }

    pub fn forget(&self, process: ProcessId) {
        let _ = lock(&self.runtimes).remove(&Plain(process));
    }

    /// Says whether there was room. Without it, the agent reads the thread's names a little later.
    pub fn describe_thread(&self, thread: ThreadId, address: u64) -> bool {
        lock(&self.threads).insert(Plain(thread), address, 0).is_ok()
    }

    /// When a waiter of the lock was last woken, or zero.
    pub fn last_handover(&self, lock: LockKey) -> Moment {
        Moment(self.handovers.get(&Handover::slot(lock), 0).map_or(0, |it| it.0.time_of(lock)))
    }

    pub fn forget_thread(&self, thread: ThreadId) {
        let _ = lock(&self.threads).remove(&Plain(thread));
    }
}
