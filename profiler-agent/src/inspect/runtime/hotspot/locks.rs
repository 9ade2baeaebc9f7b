//! The monitors and the locks of `java.util.concurrent` that threads wait for, and their owners.

use std::sync::Arc;

use profiler_common::identity::ProcessId;
use profiler_common::lock::{JavaLocks, JavaWait};
use profiler_common::runtime::NamePath;
use rustc_hash::FxHashMap;

use super::heap::Heap;
use super::tables::Tables;
use super::threads::Threads;
use crate::inspect::memory::ProcessMemory;
use crate::inspect::runtime::{Refusal, RuntimeLock};

const CONDITION: &str = "java.util.concurrent.locks.AbstractQueuedSynchronizer$ConditionObject";
/// The owner of a monitor that a waiter has inflated, if the holder has the object on its lock stack.
const ANONYMOUS: u64 = 1;
const MAX_LOCK_STACK: usize = 8;

/// All but the first two are offsets, and those that a version lacks are absent.
pub struct Locks {
    pub description: JavaLocks,
    memory: ProcessMemory,
    owner: u64,
    /// From JDK 24 on, a monitor has this field of its owner in place of its address.
    owner_id: Option<u64>,
    /// And it has the lock on the holder's own stack apart.
    stack_locker: Option<u64>,
    stack_base: u64,
    stack_size: u64,
    /// The offsets in a `JavaThread` of the lock stack's end, which is an offset there too, and of its start.
    lock_stack: Option<[u64; 2]>,
    /// Finding an owner may take a look at every thread. By monitor and the owner that it has.
    owners: FxHashMap<[u64; 2], Option<u64>>,
    /// Those of this window, which outlast the process.
    classes: FxHashMap<u64, Arc<str>>,
}

impl Locks {
    /// `thread` is any `JavaThread`.
    pub fn new(
        tables: &Tables,
        heap: &Heap,
        path: &NamePath,
        thread: u64,
    ) -> Result<Self, Refusal> {
        let of_thread = |member: &str| {
            tables.place(&[&format!("JavaThread::{member}"), &format!("Thread::{member}")])
        };
        let lock_stack = || {
            let start = of_thread("_lock_stack").ok()?;
            let [top, base] =
                ["LockStack::_top", "LockStack::_base[0]"].map(|it| tables.place(&[it]).ok());
            Some([start.wrapping_add(top?), start.wrapping_add(base?)])
        };
        let (class_word, class_mask) = heap.class_bits();
        let blocker = heap.with_thread(thread, |it| it.offset_of("parkBlocker"));
        Ok(Self {
            description: JavaLocks {
                pending: of_thread("_current_pending_monitor")?,
                waiting: of_thread("_current_waiting_monitor")?,
                os_thread: of_thread("_osthread")?,
                // JDK 8 describes only the member that follows it.
                os_state: (tables.place(&["OSThread::_state"]))
                    .or_else(|_| Ok(tables.place(&["OSThread::_interrupted"])?.wrapping_sub(4)))?,
                object: tables.place(&["ObjectMonitor::_object"])?,
                // Both became handles in JDK 16.
                object_is_handle: path.is_handle,
                blocker: blocker.ok_or(Refusal::NotYet)?,
                class_word,
                class_mask,
                ..JavaLocks::default()
            },
            memory: tables.memory,
            owner: tables.place(&["ObjectMonitor::_owner"])?,
            owner_id: of_thread("_monitor_owner_id").ok(),
            stack_locker: tables.place(&["ObjectMonitor::_stack_locker"]).ok(),
            stack_base: of_thread("_stack_base")?,
            stack_size: of_thread("_stack_size")?,
            lock_stack: lock_stack(),
            owners: FxHashMap::default(),
            classes: FxHashMap::default(),
        })
    }

    /// For the `JavaThread` at this address.
    pub fn awaited(
        &mut self,
        (process, thread): (&ProcessId, u64),
        (heap, threads, path): (&Heap, &Threads, &NamePath),
    ) -> Option<RuntimeLock> {
        let (locks, memory) = (self.description, &mut { self.memory });
        let wait = locks.wait_of(path, thread, memory).ok().filter(|it| it.address != 0)?;
        let mut lock = RuntimeLock { key: wait.key(process), ..RuntimeLock::default() };
        if wait.awaits_signal != 0 {
            return Some(RuntimeLock { awaits_signal: true, ..lock });
        }
        let object = locks.object_of(path, &wait, memory).unwrap_or(0);
        lock.class = locks.class_of(object, memory).unwrap_or(0);
        let owner = if wait.is_monitor == 0 {
            let owner = heap.with_thread(thread, |it| {
                it.get("parkBlocker.exclusiveOwnerThread")?.long("eetop")
            });
            owner.map(i64::cast_unsigned)
        } else {
            self.monitor_owner(&wait, |held| heap.is_same_place(held, object), threads)
        };
        Some(RuntimeLock { owner: owner.and_then(|it| threads.tid_of(it)), ..lock })
    }

    /// Its `JavaThread`.
    fn monitor_owner(
        &mut self,
        monitor: &JavaWait,
        is_its_object: impl Fn(u64) -> bool,
        threads: &Threads,
    ) -> Option<u64> {
        let Self { memory, owner_id, stack_base, stack_size, lock_stack, .. } = *self;
        let owner = memory.pointer(monitor.address, self.owner)?;
        let on_stack = match owner_id {
            Some(_) => self.stack_locker.and_then(|it| memory.pointer(monitor.address, it)),
            None => Some(owner),
        };
        let has_on_stack = |thread| {
            let depth = memory.pointer(thread, stack_base)?.checked_sub(on_stack?)?;
            Some(depth <= memory.pointer(thread, stack_size)?)
        };
        let has_on_lock_stack = |thread| {
            let [top, base] = lock_stack?;
            let mut places =
                (base..memory.integer(thread, top, 4)?).step_by(8).take(MAX_LOCK_STACK);
            Some(places.any(|place| memory.pointer(thread, place).is_some_and(&is_its_object)))
        };
        let owns = |&thread: &u64| match (owner, owner_id) {
            (ANONYMOUS, _) => {
                has_on_lock_stack(thread) == Some(true) || has_on_stack(thread) == Some(true)
            }
            (id, Some(place)) => memory.pointer(thread, place) == Some(id),
            (address, None) => address == thread || has_on_stack(thread) == Some(true),
        };
        *self
            .owners
            .entry([monitor.address, owner])
            .or_insert_with(|| threads.addresses().into_iter().find(owns))
    }

    /// Also says whether the description has grown by it.
    pub fn class(&mut self, bits: u64, heap: &Heap) -> Option<(Arc<str>, bool)> {
        if let Some(name) = self.classes.get(&bits) {
            return Some((Arc::clone(name), false));
        }
        let class = heap.class(bits)?;
        let is_news = self.description.condition_class == 0 && class.ancestry[0] == CONDITION;
        if is_news {
            self.description.condition_lock = class.fields.get("this$0")?.offset;
            self.description.condition_class = bits;
        }
        Some((
            Arc::clone(self.classes.entry(bits).or_insert(class.ancestry[0].as_str().into())),
            is_news,
        ))
    }

    pub fn refresh(&mut self) {
        self.owners.clear();
        self.classes.clear();
    }
}
