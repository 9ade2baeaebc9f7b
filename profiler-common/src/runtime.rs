//! What the agent tells the kernel programs about a process's language runtime.

use bytemuck::{Pod, Zeroable};
use profiler_unwind::cpython::CPython;
use profiler_unwind::hotspot::HotSpot;
use profiler_unwind::{End, Memory};

use crate::lock::{Gil, JavaLocks};
use crate::memory::JavaAllocation;

/// The most processes with a runtime.
pub const MAX_RUNTIMES: u32 = 512;
/// The most threads whose whole name the kernel reads when they rename themselves.
pub const MAX_RUNTIME_THREADS: u32 = 16_384;

/// The low bits of the header of an object that Shenandoah has copied. The rest is its new address.
pub const FORWARDED: u64 = 3;

/// The coder of a Java string that has a byte for each character.
pub const LATIN_1: u64 = 0;
/// That of one with two, as all have in JDK 8.
pub const UTF_16: u64 = 1;

/// One process's runtimes. The part of one that it does not have is zeros.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Description {
    /// Its JVM.
    pub jvm: JvmDescription,
    /// Its CPython.
    pub cpython: CPython,
    /// That one's lock.
    pub gil: Gil,
}

impl Description {
    /// Its JVM, if it has one.
    #[inline(always)]
    pub fn jvm(&self) -> Option<&JvmDescription> {
        (self.jvm.threads.root != 0).then_some(&self.jvm)
    }

    /// Its CPython, if it has one.
    #[inline(always)]
    pub fn cpython(&self) -> Option<&CPython> {
        (self.cpython.interpreters != 0).then_some(&self.cpython)
    }
}

/// A JVM.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct JvmDescription {
    /// Its code.
    pub hotspot: HotSpot,
    /// Its threads' names.
    pub names: NamePath,
    /// Its threads.
    pub threads: ThreadList,
    /// What they wait for.
    pub locks: JavaLocks,
    /// What they have allocated.
    pub allocation: JavaAllocation,
}

/// Where a JVM lists its threads.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadList {
    /// The address of a pointer to a struct with a length and an array, oldest thread first. Up to JDK 11
    /// it points at the newest thread instead.
    pub root: u64,
    /// Nonzero up to JDK 11: the offset of a thread's pointer to the next older one.
    pub next: u64,
    /// The offset of that struct's length.
    pub length: u64,
    /// The offset of its array.
    pub array: u64,
    /// `JavaThread::_osthread`
    pub os_thread: u64,
    /// `OSThread::_thread_id`
    pub os_thread_id: u64,
}

impl ThreadList {
    /// How many threads [`ThreadList::find_new`] looks at.
    const NEWEST: u64 = 32;

    /// A `JavaThread`'s thread id, in the JVM's own PID namespace.
    #[inline(always)]
    pub fn tid_of(&self, thread: u64, memory: &mut impl Memory) -> Result<u64, End> {
        let os_thread = memory.word(thread.wrapping_add(self.os_thread))?;
        Ok(memory.word(os_thread.wrapping_add(self.os_thread_id))? & 0xffff_ffff)
    }

    /// The `JavaThread` with this id, if it is among the newest.
    #[inline(always)]
    pub fn find_new(&self, tid: u32, memory: &mut impl Memory) -> Result<u64, End> {
        // Where the pointer to the next thread is, and for an array, where that starts.
        let (mut slot, mut first) = (self.root, 0);
        if self.next == 0 {
            let list = memory.word(self.root)?;
            let length = memory.word(list.wrapping_add(self.length))? & 0xffff_ffff;
            first = memory.word(list.wrapping_add(self.array))?;
            slot = first.wrapping_add(length * 8).wrapping_sub(8);
        }
        for _ in 0..Self::NEWEST {
            if slot < first {
                break;
            }
            let thread = memory.word(slot)?;
            if self.tid_of(thread, memory)? == u64::from(tid) {
                return Ok(thread);
            }
            slot =
                if self.next == 0 { slot.wrapping_sub(8) } else { thread.wrapping_add(self.next) };
        }
        Err(End::Unreadable)
    }
}

/// How a JVM stores a reference to an object.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct References {
    /// Nonzero if those in the heap have 32 bits.
    pub narrow: u64,
    /// What such a reference is shifted by.
    pub shift: u64,
    /// What is then added to it.
    pub base: u64,
    /// One of the constants below.
    pub colours: u64,
}

impl References {
    /// A reference of 64 bits is an address.
    pub const PLAIN: u64 = 0;
    /// Generational ZGC on x86-64: one of bits 12 to 15 is set, and the address lies above that one.
    pub const SLIDING_COLOURS: u64 = 1;
    /// Generational ZGC on arm64: the address lies above bit 15.
    pub const FIXED_COLOURS: u64 = 2;

    /// The address in a reference of 64 bits.
    #[inline(always)]
    pub fn wide(&self, reference: u64) -> u64 {
        match self.colours {
            Self::PLAIN => reference,
            Self::SLIDING_COLOURS if reference & 0x1000 != 0 => reference >> 13,
            Self::SLIDING_COLOURS if reference & 0x2000 != 0 => reference >> 14,
            Self::SLIDING_COLOURS if reference & 0x4000 != 0 => reference >> 15,
            _ => reference >> 16,
        }
    }

    /// The address in the reference that starts this word of the heap.
    #[inline(always)]
    pub fn in_heap(&self, word: u64) -> u64 {
        match (self.narrow, word & 0xffff_ffff) {
            (0, _) => self.wide(word),
            (_, 0) => 0,
            (_, narrow) => self.base.wrapping_add(narrow << (self.shift % 64)),
        }
    }
}

/// The way from a `JavaThread` to the characters of its name.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct NamePath {
    /// How to follow each reference.
    pub references: References,
    /// Under ZGC, the address of the mask of the bits that make a reference stale. Else zero.
    pub stale_mask: u64,
    /// Nonzero under Shenandoah, where a moved object's header leads to its copy.
    pub is_forwarding: u64,
    /// `JavaThread::_threadObj`, and like the rest an offset.
    pub thread_object: u64,
    /// Nonzero if that points at a reference rather than being one.
    pub is_handle: u64,
    /// `Thread.name`
    pub name: u64,
    /// `String.value`, or zero where the name is itself an array, as in early updates of JDK 8.
    pub value: u64,
    /// `String.coder`, or zero in JDK 8, whose arrays are of `char`.
    pub coder: u64,
    /// An array's length.
    pub length: u64,
    /// Its elements.
    pub bytes: u64,
}

impl NamePath {
    /// The address, the length in bytes and the coder of the name of the thread that is renaming itself.
    ///
    /// No collector stops the world while that thread is inside the JVM, and it has just stored or loaded the name and
    /// read its characters, so those references are good. Only its own object may have been moved, and the
    /// old copy would give the old name.
    #[inline(always)]
    pub fn follow(
        &self,
        java_thread: u64,
        memory: &mut impl Memory,
    ) -> Result<(u64, u64, u64), End> {
        let mut object = memory.word(java_thread.wrapping_add(self.thread_object))?;
        if self.is_handle != 0 {
            object = memory.word(object)?;
        }
        if self.stale_mask != 0 && object & memory.word(self.stale_mask)? != 0 {
            return Err(End::Unreadable);
        }
        let mut object = self.references.wide(object);
        let header = memory.word(object)?;
        if self.is_forwarding != 0 && header & FORWARDED == FORWARDED {
            object = header & !FORWARDED;
        }
        let name = self.references.in_heap(memory.word(object.wrapping_add(self.name))?);
        let array = match self.value {
            0 => name,
            value => self.references.in_heap(memory.word(name.wrapping_add(value))?),
        };
        let length = memory.word(array.wrapping_add(self.length))? & 0xffff_ffff;
        let (length, coder) = match self.coder {
            0 => (length * 2, UTF_16),
            coder => (length, memory.word(name.wrapping_add(coder))? & 0xff),
        };
        Ok((array.wrapping_add(self.bytes), length, coder))
    }
}
