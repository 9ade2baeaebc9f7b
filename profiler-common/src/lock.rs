//! Which lock a thread waits for, and who held it when. profiler-agent/README.md has the method.

use bytemuck::{Pod, Zeroable};
use profiler_unwind::{End, FileKey, Memory};

use crate::identity::ProcessId;
use crate::runtime::NamePath;

/// In the operation of a futex that is one process's alone.
pub const FUTEX_PRIVATE: u64 = 128;
/// The state of a HotSpot `OSThread` in `LockSupport.park`.
const CONDVAR_WAIT: u64 = 4;
/// ZGC keeps an address's colour above these bits.
const UNCOLOURED: u64 = (1 << 42) - 1;

/// Tells a lock from all others on the node. Its lowest two bits are its [`LockKind`].
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct LockKey(pub u64);

/// What a lock's address is that of.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[repr(u8)]
pub enum LockKind {
    /// A futex, which may as well be a condition variable's, or a thread's own.
    Futex,
    /// A JVM's `ObjectMonitor`.
    Monitor,
    /// The object for which a Java thread is parked, or a `PyMutex`.
    Blocker,
    /// Python's global interpreter lock.
    Gil,
}

impl LockKey {
    /// No lock.
    pub const NONE: Self = Self(0);

    /// That of a lock in the memory of one process.
    #[inline(always)]
    pub fn new(kind: LockKind, process: &ProcessId, address: u64) -> Self {
        let process = FileKey::ANONYMOUS.mix(process.started).mix(process.pid.into());
        Self(process.mix(address & UNCOLOURED).0 & !3 | kind as u64)
    }

    /// That of a futex. Processes share one if they have it at the same address, as forks do. Some locks
    /// have two futexes side by side.
    #[inline(always)]
    pub fn of_futex(process: &ProcessId, address: u64, operation: u64) -> Self {
        if operation & FUTEX_PRIVATE == 0 {
            return Self(FileKey::ANONYMOUS.mix(address & !7).0 & !3);
        }
        Self::new(LockKind::Futex, process, address & !7)
    }

    /// It, unless it stands for none.
    #[inline(always)]
    pub fn known(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }

    /// What its address is that of.
    #[inline(always)]
    pub fn kind(self) -> LockKind {
        match self.0 & 3 {
            0 => LockKind::Futex,
            1 => LockKind::Monitor,
            2 => LockKind::Blocker,
            _ => LockKind::Gil,
        }
    }
}

/// How many locks' last hand-overs the kernel remembers.
pub const HANDOVERS: u32 = 16_384;

/// When a waiter of a lock was last woken. Locks that hash alike share one.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Handover {
    at: u64,
    /// The same with the lock's key mixed in, so that one which is another lock's or half written is a miss.
    check: u64,
}

impl Handover {
    /// The index of a lock's.
    #[inline(always)]
    pub fn slot(lock: LockKey) -> u32 {
        (lock.0 >> 8 & 0xffff_ffff) as u32 % HANDOVERS
    }

    /// One of this lock.
    #[inline(always)]
    pub fn new(lock: LockKey, at: u64) -> Self {
        Self { at, check: at ^ lock.0 }
    }

    /// Its time if it is this lock's, or else zero.
    #[inline(always)]
    pub fn time_of(self, lock: LockKey) -> u64 {
        if self.at ^ self.check == lock.0 { self.at } else { 0 }
    }
}

/// The time up to a thread's waking a lock's waiter. Whoever waited for the lock in it, waited for that thread.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Hold {
    /// The lock.
    pub lock: LockKey,
    /// When a waiter was last woken before, or zero.
    pub from: u64,
    /// If that one is the holder, when it got a CPU. Else zero.
    pub acquired: u64,
    /// Since when the thread that it woke had wanted the lock.
    pub wanted: u64,
    /// The wake-up.
    pub until: u64,
}

/// Where a JVM keeps what its threads wait for. All are offsets, and `pending` is zero if it is not known.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct JavaLocks {
    /// `JavaThread::_current_pending_monitor`
    pub pending: u64,
    /// `JavaThread::_current_waiting_monitor`
    pub waiting: u64,
    /// `JavaThread::_osthread`
    pub os_thread: u64,
    /// `OSThread::_state`
    pub os_state: u64,
    /// `ObjectMonitor::_object`
    pub object: u64,
    /// Nonzero if that points at a reference rather than being one.
    pub object_is_handle: u64,
    /// `Thread.parkBlocker`
    pub blocker: u64,
    /// The word of an object's header that has its class.
    pub class_word: u64,
    /// The bits of that word which have it.
    pub class_mask: u64,
    /// Those bits in a `ConditionObject`, or zero until one has been seen.
    pub condition_class: u64,
    /// Its reference to its lock.
    pub condition_lock: u64,
}

/// What a Java thread waits for.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct JavaWait {
    /// The address of an `ObjectMonitor` or an object, or zero for none.
    pub address: u64,
    /// Nonzero if it is the first.
    pub is_monitor: u32,
    /// Nonzero if the thread waits for a signal first, and for the lock only then.
    pub awaits_signal: u32,
}

impl JavaWait {
    /// Its lock's key.
    #[inline(always)]
    pub fn key(&self, process: &ProcessId) -> LockKey {
        let kind = if self.is_monitor == 0 { LockKind::Blocker } else { LockKind::Monitor };
        LockKey::new(kind, process, self.address)
    }
}

impl JavaLocks {
    /// What the `JavaThread` at this address waits for.
    #[inline(always)]
    pub fn wait_of(
        &self,
        path: &NamePath,
        thread: u64,
        memory: &mut impl Memory,
    ) -> Result<JavaWait, End> {
        // A thread that meets a safepoint on its way out of a park still has its blocker, but no longer this state.
        let os_thread = memory.word(thread.wrapping_add(self.os_thread))?;
        if memory.word(os_thread.wrapping_add(self.os_state))? & 0xffff_ffff != CONDVAR_WAIT {
            let (mut address, mut awaits_signal) =
                (memory.word(thread.wrapping_add(self.pending))?, 0);
            if address == 0 {
                (address, awaits_signal) = (memory.word(thread.wrapping_add(self.waiting))?, 1);
            }
            return Ok(JavaWait { address, is_monitor: 1, awaits_signal });
        }
        let mut object = memory.word(thread.wrapping_add(path.thread_object))?;
        if path.is_handle != 0 {
            object = memory.word(object)?;
        }
        let field = path.references.wide(object).wrapping_add(self.blocker);
        let address = path.references.in_heap(memory.word(field)?);
        let mut wait = JavaWait { address, ..JavaWait::default() };
        if wait.address != 0
            && self.condition_class != 0
            && self.class_of(wait.address, memory)? == self.condition_class
        {
            let lock = memory.word(wait.address.wrapping_add(self.condition_lock))?;
            (wait.address, wait.awaits_signal) = (path.references.in_heap(lock), 1);
        }
        Ok(wait)
    }

    /// The address of the object that is the lock.
    #[inline(always)]
    pub fn object_of(
        &self,
        path: &NamePath,
        wait: &JavaWait,
        memory: &mut impl Memory,
    ) -> Result<u64, End> {
        if wait.is_monitor == 0 {
            return Ok(wait.address);
        }
        let mut object = memory.word(wait.address.wrapping_add(self.object))?;
        if self.object_is_handle != 0 {
            object = memory.word(object)?;
        }
        Ok(path.references.wide(object))
    }

    /// The bits of an object's header that are its class.
    #[inline(always)]
    pub fn class_of(&self, object: u64, memory: &mut impl Memory) -> Result<u64, End> {
        Ok(memory.word(object.wrapping_add(self.class_word))? & self.class_mask)
    }
}

/// Whether a call of `futex` looks like a mutex's, which is all that code without symbols has to show.
#[inline(always)]
pub fn expects_contended_mutex([_, operation, expected]: [u64; 3]) -> bool {
    const WAIT: u64 = 0;
    const LOCK_PI: u64 = 6;
    const WAIT_BITSET: u64 = 9;
    const LOCK_PI2: u64 = 13;
    let expected = expected & 0xffff_ffff;
    match operation & 0x7f {
        LOCK_PI | LOCK_PI2 => true,
        // glibc's and Rust's are 2 when they have waiters. musl's and robust ones have a bit for that.
        WAIT => expected == 2 || expected >> 30 == 0b10,
        WAIT_BITSET => expected == 2,
        _ => false,
    }
}

/// From 3.13 on, a Python thread waits for a lock in a semaphore on its own stack, which follows the lock's address.
#[inline(always)]
pub fn python_mutex(futex: u64, stack_pointer: u64, memory: &mut impl Memory) -> Option<u64> {
    const DEPTH: u64 = 2048;
    (futex.wrapping_sub(stack_pointer) < DEPTH)
        .then(|| memory.word(futex.wrapping_sub(8)).unwrap_or(futex))
}

/// Where a CPython has its main interpreter's `_gil_runtime_state`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Gil {
    /// Its address, or zero.
    pub address: u64,
}

impl Gil {
    /// These are the same from 3.10 to 3.14, which `xtask/src/python/offsets.c` checks. The size is x86-64's, and takes in
    /// every futex on arm64 too.
    const LAST_HOLDER: u64 = 8;
    const LOCKED: u64 = 16;
    const SIZE: u64 = 208;

    /// Its key.
    #[inline(always)]
    pub fn key(self, process: &ProcessId) -> LockKey {
        LockKey::new(LockKind::Gil, process, self.address)
    }

    /// Whether a futex is one of its own.
    #[inline(always)]
    pub fn has(self, futex: u64) -> bool {
        self.address != 0 && futex.wrapping_sub(self.address) < Self::SIZE
    }

    /// The thread state that holds it, or zero.
    #[inline(always)]
    pub fn holder(self, memory: &mut impl Memory) -> Result<u64, End> {
        if memory.word(self.address.wrapping_add(Self::LOCKED))? & 0xffff_ffff != 1 {
            return Ok(0);
        }
        memory.word(self.address.wrapping_add(Self::LAST_HOLDER))
    }
}
