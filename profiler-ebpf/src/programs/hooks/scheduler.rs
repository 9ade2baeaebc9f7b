//! Times every wait, and takes the stacks of the chosen ones.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, kretprobe};
use aya_ebpf::programs::{BtfTracePointContext, RetProbeContext};
use profiler_common::clock::State;
use profiler_common::record::kind;

use super::task_argument;
use crate::programs::kernel::{self, setting};
use crate::programs::lock::FutexWait;
use crate::programs::registers::UserRegisters;
use crate::programs::stack::{self, Scratch, User};
use crate::programs::task::Task;
use crate::programs::thread::Thread;
use crate::programs::wait::WakeUp;
use crate::programs::{lock, maps, memory, registers, wait};

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(context: BtfTracePointContext) -> Option<()> {
    let preempted = context.arg::<u64>(0) as u8 != 0;
    let previous = task_argument(&context, 1);
    let (leaving, arriving) = (Thread::of(previous), Thread::of(task_argument(&context, 2)));
    if leaving.is_none() && arriving.is_none() {
        return None;
    }
    let (now, boundary) = (kernel::now(), maps::control()?.boundary);
    if let Some(thread) = arriving {
        switch_in(thread, now, boundary);
    }

    let thread = leaving?;
    let task_state = previous.state();
    if task_state.is_dead() {
        thread.dismiss();
        return None;
    }
    // A preempted thread can run again at once, whatever it was about to do.
    let state = if preempted { State::Runnable } else { task_state.off_cpu() };
    // The wake-up has overtaken the switch, so the blocked part of this wait is over already.
    if task_state.is_waking() {
        thread.counts.add(0, now, boundary);
    }
    wait::start(thread, previous, state, now);
    thread.clock.switch(now, state, boundary);
    memory::switch_out(thread, now);
    if setting!(stacks_at_switch_out) != 0 && wait::choose_blindly(thread) {
        stack::sample(context.as_ptr(), User::OffCpu, kind::WAIT_STARTED, thread);
    }
    None
}

#[inline(always)]
fn switch_in(thread: &mut Thread, now: u64, boundary: u64) {
    if thread.clock.state() == State::Running {
        return;
    }
    wait::end(thread, now, boundary);
    if setting!(stacks_at_switch_out) != 0
        && thread.waiting.is_due != 0
        && let Some(scratch) = Scratch::of(User::OffCpu)
    {
        scratch.begin(kind::WAIT_ENDED, thread);
        scratch.send();
    }
}

#[btf_tracepoint(function = "sched_waking")]
pub fn sched_waking(context: BtfTracePointContext) -> Option<()> {
    let task = task_argument(&context, 0);
    let thread = Thread::of(task)?;
    let (now, futex) = (kernel::now(), i64::from(setting!(calls.futex)));
    let needs_waker = wait::wake(thread, task, now);
    // It may have yet to leave its CPU.
    let site = match thread.wake.futex_site {
        site if site != WakeUp::UNSEEN && thread.clock.state().is_blocked() => site,
        _ => wait::futex_site(UserRegisters::of(task)),
    };
    let is_followed = site != 0 && (needs_waker || !thread.locking.passes_over(site, now));
    if !needs_waker && !is_followed {
        thread.clock.woken = now;
        return None;
    }
    // An interrupt borrows whichever task is running, and that task is not the waker. One that
    // interrupts the kernel has a stack of its own, and one that interrupts user code is in no system
    // call. The hook's arguments lie on the stack in use.
    let current = Task::current();
    let own = UserRegisters::of(current);
    let (is_own, number) = (
        (current.stack()..own.address()).contains(&(context.as_ptr() as u64)),
        registers::call_number(own),
    );
    let waker =
        if is_own && (number >= 0 || current.mm() == 0) { Thread::of(current) } else { None };
    if let (true, Some(waker)) = (needs_waker, &waker) {
        thread.choice.set_waker(now, &waker.subject);
    }
    let is_release = is_own && number == futex;
    if is_followed {
        thread.locking.wake(site, &thread.clock, is_release);
    }
    thread.clock.woken = now;
    if is_followed && is_release {
        let wait = FutexWait::of(UserRegisters::of(task));
        lock::hand_over(thread, &wait, waker, registers::arguments(own)[0]);
    }
    None
}

#[btf_tracepoint(function = "sched_exit_tp")]
pub fn resume_tracepoint(context: BtfTracePointContext) -> Option<()> {
    resume(context.as_ptr())
}

/// On the return from `finish_task_switch`. At its entry the run queue is still locked, and interrupts are off.
#[kretprobe]
pub fn resume_kprobe(context: RetProbeContext) -> u32 {
    resume(context.as_ptr());
    0
}

/// Runs in a thread that has just got the CPU back: its wait's duration is known, and its memory is
/// current.
#[inline(always)]
fn resume(context: *mut c_void) -> Option<()> {
    let thread = Thread::of(Task::current())?;
    // Once in a long while `sched_switch` misses a switch-in.
    if thread.clock.state() != State::Running {
        wait::end(thread, kernel::now(), maps::control()?.boundary);
    }
    if core::mem::take(&mut thread.waiting.is_due) != 0 {
        stack::sample(context, User::OffCpu, kind::OFF_CPU, thread);
    }
    None
}
