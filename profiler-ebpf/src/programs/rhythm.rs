//! Listens for a rhythm in a Java thread's allocations, while the agent has a watchpoint on the top of its buffer.

use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::macros::btf_map;
use profiler_common::identity::ThreadId;
use profiler_common::rhythm::{Beat, Listener, MAX_LISTENERS, Step};
use profiler_common::runtime::JvmDescription;

use super::kernel::{Flow, UserMemory, repeat};
use super::memory::jvm_of;
use super::thread::Thread;

/// The agent adds and removes them.
#[btf_map]
static LISTENERS: HashMap<ThreadId, Listener, { MAX_LISTENERS as usize }> = HashMap::new();

#[inline(always)]
pub fn listener(thread: &Thread) -> Option<&'static mut Listener> {
    // SAFETY: only the thread's own hits write it.
    LISTENERS.get_ptr_mut(thread.subject.thread).map(|listener| unsafe { &mut *listener })
}

/// Whether this is the address of the top of the thread's buffer.
#[inline(always)]
pub fn is_top(thread: &Thread, address: u64) -> bool {
    jvm_of(thread)
        .is_some_and(|jvm| address == thread.memory.java_thread.wrapping_add(jvm.allocation.top))
}

/// The current thread has moved its top.
#[inline(always)]
pub fn step(thread: &Thread) -> Option<Step> {
    let read = jvm_of(thread)?.allocation.read(thread.memory.java_thread, &mut UserMemory).ok()?;
    Some(listener(thread)?.step(&read))
}

#[inline(never)]
pub fn hear(thread: &Thread, place: u32, size: u32) {
    if let Some(listener) = listener(thread) {
        listener.hear(place, size, |times, it| repeat(times, it, compare));
    }
}

/// Whether this is the object that the round has next. With the last, samples begin to look for its period.
#[inline(never)]
pub fn confirm(thread: &mut Thread, place: u32, size: u32) -> bool {
    let Some(listener) = listener(thread) else { return false };
    let is_next = listener.confirm(place, size);
    if listener.is_told() {
        thread.memory.periods.add(listener.period);
    }
    is_next
}

extern "C" fn compare(index: u32, listener: &mut &mut Listener) -> Flow {
    listener.compare(index);
    Flow::Continue
}

/// Finds the beat of an object of the current thread: one of `size` bytes that is told, or with zero the one that does not fit.
#[inline(never)]
pub fn find_beat(thread: &Thread, size: u64, beat: &mut Beat) {
    let read =
        |jvm: &JvmDescription| jvm.allocation.read(thread.memory.java_thread, &mut UserMemory).ok();
    let mut read = jvm_of(thread).and_then(read).unwrap_or_default();
    read.top = read.top.wrapping_sub(size);
    let period = match size {
        0 => thread.memory.periods.found_in(&read, &mut UserMemory),
        _ => listener(thread).map_or(0, |it| it.period),
    };
    *beat = Beat::of(&read, period, &mut UserMemory);
}
