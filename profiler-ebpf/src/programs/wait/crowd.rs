//! Chooses among the open waits of thousands of threads that are alike.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use profiler_common::control::Control;
use profiler_common::lock::expects_contended_mutex;
use profiler_common::routine::Crowd;
use profiler_unwind::FileKey;

use crate::programs::maps;
use crate::programs::registers::{self, UserRegisters};
use crate::programs::task::Task;
use crate::programs::thread::Thread;

#[btf_map]
static CROWDS: Array<Crowd, { SLOTS as usize }> = Array::new();
const SLOTS: u32 = 4096;

/// The bits of a site that threads with different stacks have in common.
const CALL_AND_DEPTH: u64 = 0xfff0_0000_0000_0fff;

/// How many open waits this thread's stands for, or zero if it is to get no stack.
///
/// Only threads that are sure to be summed can stand for each other, and a runtime may tell namesakes apart.
#[inline(always)]
pub fn odds(thread: &Thread, task: Task, now: u64, control: &Control) -> u64 {
    let Thread { wake, waiting, clock, subject, .. } = thread;
    let is_young = now.wrapping_sub(clock.since) < Crowd::YOUNG;
    if !is_young || waiting.site == 0 || waiting.fine_period(now) != 0 {
        return 1;
    }
    // Any of a mutex's waiters may be in a deadlock.
    if wake.futex_site != 0
        && expects_contended_mutex(registers::arguments(UserRegisters::of(task)))
    {
        return 1;
    }
    let [name, rest]: [u64; 2] = bytemuck::cast(subject.comm.0);
    let key = FileKey(subject.process.pid.into())
        .mix(name)
        .mix(rest)
        .mix(waiting.site & CALL_AND_DEPTH)
        .0;
    let Some(crowd) = CROWDS.get_ptr_mut(key as u32 % SLOTS) else { return 1 };
    // SAFETY: the agent runs one listing at a time.
    let odds = unsafe { &mut *crowd }.join(key, control.boundary);
    if odds <= 1
        || maps::threshold(&subject.process, false) == 0
        || maps::runtime(&subject.process).is_some()
    {
        return 1;
    }
    // No random number: a thread whose output did not fit is listed again, and would get a second chance to lose.
    let lot = FileKey(control.boundary).mix(clock.since).mix(subject.tid.into()).0 as u32;
    if lot.checked_rem(odds) == Some(0) { odds.into() } else { 0 }
}
