//! Counts each thread's bytes. A JVM's counters are read in the thread's own context, when it is sampled or has run for a while.

use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::macros::btf_map;
use profiler_common::clock::State;
use profiler_common::control::MAX_WATCHED;
use profiler_common::identity::ThreadId;
use profiler_common::memory::{ByteCounts, ByteSampler, MemoryUse, Refills};
use profiler_common::record::{Allocating, kind};
use profiler_common::rhythm::Periods;
use profiler_common::runtime::JvmDescription;

use super::kernel::{self, UserMemory, setting};
use super::thread::Thread;
use super::{maps, rhythm, ring};

/// A thread that leaves its CPU is read if it has run for this long since it last was.
const READ_AFTER: u64 = 200_000;
/// And for one part in so many of its CPU time in this window, which is then the most that can count in a later one.
const READ_AFTER_PART: u64 = 128;
/// The agent is told this often of a thread that has allocated so much.
const REPORT_EVERY: u64 = 500_000_000;
const REPORT_BYTES: u64 = 64 << 10;
/// And at once after so many hits and switches, so that it can end a watch that costs too much.
const REPORT_EVENTS: u64 = 256;

/// The threads that have a watchpoint.
#[btf_map]
static WATCHED: HashMap<ThreadId, u8, { MAX_WATCHED as usize }> = HashMap::new();

/// What a thread has done since its counter was last read.
#[derive(Default)]
#[repr(C)]
pub struct Unread {
    /// Its CPU time then.
    from: u64,
    switches: u64,
}

/// A thread's use of memory.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C)]
pub struct Usage {
    pub counts: ByteCounts,
    samplers: [ByteSampler; 2],
    /// Its `JavaThread`, if the kernel found that before the agent did.
    pub found: u64,
    /// The one that was last read, or zero, and its total then.
    pub java_thread: u64,
    total: u64,
    refills: Refills,
    pub periods: Periods,
    /// See [`Sample::bytes_from`](profiler_common::record::Sample).
    pub sampled_at: u64,
    /// The last report, and what the next will have.
    reported_at: u64,
    bytes: u64,
    hits: u64,
    switches: u64,
}

impl Usage {
    #[inline(always)]
    pub fn reset(&mut self) {
        bytemuck::write_zeroes(self);
        self.samplers[0] = ByteSampler::new(u64::from(kernel::random()) << 32);
        self.samplers[1] = self.samplers[0];
    }

    #[inline(always)]
    pub fn count(&mut self, usage: MemoryUse, bytes: u64, now: u64) {
        self.counts.add(usage, bytes, now, maps::control().map_or(0, |it| it.boundary));
    }

    /// See [`Sample::bytes_count`](profiler_common::record::Sample).
    #[inline(always)]
    pub fn sampled_count(&self) -> u64 {
        let counted = self.counts.at(u64::MAX)[MemoryUse::Allocated as usize];
        counted.wrapping_add(self.refills.credited).wrapping_sub(self.total)
    }

    #[inline(always)]
    fn count_up_to(&mut self, total: u64, now: u64) {
        // A reading in the middle of a change of buffers can be ahead of the next.
        let gained = total.saturating_sub(self.total);
        self.count(MemoryUse::Allocated, gained, now);
        (self.total, self.bytes) =
            (self.total.wrapping_add(gained), self.bytes.wrapping_add(gained));
    }
}

/// What a stack of these bytes would stand for, or zero if none is due.
#[inline(always)]
pub fn weigh(thread: &mut Thread, usage: MemoryUse, bytes: u64, now: u64) -> u64 {
    let period = match thread.waiting.fine_period(now) {
        0 => setting!(period) << maps::thinning_shift(),
        fine => fine,
    };
    thread.memory.samplers[usage as usize].weigh(bytes, now, period, kernel::random)
}

#[inline(always)]
pub fn jvm_of(thread: &Thread) -> Option<&'static JvmDescription> {
    maps::runtime(&thread.subject.process)?.jvm().filter(|it| it.allocation.counter != 0)
}

/// The current thread has left its CPU.
#[inline(always)]
pub fn switch_out(thread: &mut Thread, now: u64) {
    let Thread { clock, unread, .. } = thread;
    let ran = clock.totals[State::Running as usize];
    let since = ran.wrapping_sub(unread.from);
    unread.switches += 1;
    if since >= READ_AFTER
        && since >= ran.wrapping_sub(clock.at_boundary[State::Running as usize]) / READ_AFTER_PART
    {
        read(thread, now);
    }
}

/// Counts what the current thread has allocated, if it is a JVM's.
#[inline(never)]
pub fn read(thread: &mut Thread, now: u64) {
    let from = thread.clock.totals[State::Running as usize];
    let switches = core::mem::replace(&mut thread.unread, Unread { from, switches: 0 }).switches;
    let Some(jvm) = jvm_of(thread) else { return };
    let address = maps::runtime_thread(&thread.subject.thread).unwrap_or(thread.memory.found);
    if address == 0
        || jvm.threads.tid_of(address, &mut UserMemory) != Ok(thread.subject.own_tid.into())
    {
        return;
    }
    let Ok(read) = jvm.allocation.read(address, &mut UserMemory) else { return };
    let (is_new, is_watched) = (thread.is_new(), WATCHED.get_ptr(thread.subject.thread).is_some());
    let has_watchpoint = is_watched || rhythm::listener(thread).is_some();
    let memory = &mut thread.memory;
    // A native thread gets another `JavaThread` each time that it attaches.
    let is_another = address != memory.java_thread || read.counter < memory.refills.counter;
    if is_another {
        memory.total = if memory.java_thread == 0 && !is_new { read.total() } else { 0 };
        memory.java_thread = address;
    }
    memory.count_up_to(read.total(), now);
    if memory.refills.is_watched == 0 {
        memory.sampled_at = now;
    }
    memory.refills.follow(&read, is_watched && !is_another);
    if has_watchpoint {
        memory.switches += switches;
    }
    report(thread, jvm, now);
}

/// The same as the thread exits. The JVM has just freed its `JavaThread`, so that counts only if it still looks the part.
#[inline(always)]
pub fn read_last(thread: &mut Thread) -> Option<()> {
    let (jvm, is_new, memory) = (jvm_of(thread)?, thread.is_new(), &mut thread.memory);
    let address = if memory.java_thread == 0 && is_new { memory.found } else { memory.java_thread };
    let read = jvm.allocation.read(address, &mut UserMemory).ok()?;
    let is_intact =
        read.start | read.top == 0 && read.counter.wrapping_sub(memory.total) >> 32 == 0;
    (address != 0 && is_intact).then(|| memory.count_up_to(read.counter, kernel::now()))
}

/// The current thread has written its counter. Gives the bytes that this stands for.
#[inline(never)]
pub fn hit(thread: &mut Thread, now: u64) -> u64 {
    let Some(jvm) = jvm_of(thread) else { return 0 };
    thread.memory.hits += 1;
    if thread.memory.refills.is_watched == 0 {
        thread.memory.sampled_at = now;
    }
    report(thread, jvm, now);
    if jvm.allocation.is_leaving(thread.memory.java_thread, &mut UserMemory) {
        return 0;
    }
    let read = jvm.allocation.read(thread.memory.java_thread, &mut UserMemory);
    read.map_or(0, |read| thread.memory.refills.weigh(&read))
}

#[inline(always)]
fn report(thread: &mut Thread, jvm: &JvmDescription, now: u64) {
    let Thread { memory, subject, .. } = thread;
    let is_urgent = memory.hits + memory.switches >= REPORT_EVENTS;
    let is_due =
        memory.bytes >= REPORT_BYTES && now.wrapping_sub(memory.reported_at) >= REPORT_EVERY;
    if !(is_urgent || is_due) || ring::is_fuller_than(7) {
        return;
    }
    memory.reported_at = now;
    ring::send(|record: &mut Allocating| {
        (record.kind, record.address) =
            (kind::ALLOCATING, memory.java_thread.wrapping_add(jvm.allocation.counter));
        record.top = memory.java_thread.wrapping_add(jvm.allocation.top);
        kernel::copy(&mut record.subject, subject);
        (record.bytes, record.hits, record.switches) = (memory.bytes, memory.hits, memory.switches);
        (memory.bytes, memory.hits, memory.switches) = (0, 0, 0);
        is_urgent
    });
}
