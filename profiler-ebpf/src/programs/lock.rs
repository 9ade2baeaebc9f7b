//! Follows locks from one holder to the next. A thread that lets go of a lock wakes a waiter, so the time between two such
//! wake-ups was the second waker's.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use profiler_common::clock::{Clock, State};
use profiler_common::identity::ProcessId;
use profiler_common::lock::{self, Handover, Hold, JavaWait, LockKey, LockKind};
use profiler_common::record::{Release, Sample, kind};
use profiler_common::runtime::JvmDescription;
use profiler_common::syscall::Syscall;

use super::kernel::{self, UserMemory, setting};
use super::task::Task;
use super::thread::Thread;
use super::{maps, registers, ring};

/// A wait that starts so soon after the last one timed out, at the same place, is another try.
const RETRY_GAP: u64 = 5_000_000;
/// How many releases a thread may report for each of its samples.
const RELEASES_PER_SAMPLE: u64 = 8;

#[btf_map]
static HANDOVERS: Array<Handover, { lock::HANDOVERS as usize }> = Array::new();

/// A thread's part in locks.
#[repr(C)]
pub struct Locking {
    /// The futex and the stack pointer of its last wait in one, if no thread ended that.
    timed_out_at: u64,
    /// See [`Wait`](profiler_common::record::Wait).
    pub first_try: u64,
    /// What ended with its last wake-up by a thread.
    pub hold: Hold,
    /// When it got a CPU after that.
    pub resumed: u64,
    sampled_at: u64,
    releases_left: u64,
}

impl Locking {
    #[inline(always)]
    fn site(call: &Syscall, stack_pointer: u64) -> u64 {
        call.arguments[0] ^ stack_pointer.rotate_left(32)
    }

    /// For the wait that `clock` is in, given the wake-up before it.
    #[inline(always)]
    pub fn first_try(&self, call: &Syscall, stack_pointer: u64, clock: &Clock) -> u64 {
        let is_retry = self.timed_out_at == Self::site(call, stack_pointer)
            && clock.since.wrapping_sub(clock.woken) < RETRY_GAP;
        if is_retry { self.first_try } else { clock.since }
    }

    /// Notes a wake-up from a futex, before the clock does.
    #[inline(always)]
    pub fn wake(&mut self, call: &Syscall, stack_pointer: u64, clock: &Clock, is_by_thread: bool) {
        self.first_try = self.first_try(call, stack_pointer, clock);
        self.timed_out_at = if is_by_thread { 0 } else { Self::site(call, stack_pointer) };
    }
}

/// What a thread of the current process waits for, if it is a JVM's that does so for an object.
#[inline(always)]
fn java_wait(thread: &Thread) -> Option<(&'static JvmDescription, JavaWait)> {
    let address = maps::runtime_thread(&thread.subject.thread)?;
    let jvm = maps::runtime(&thread.subject.process)?.jvm().filter(|it| it.locks.pending != 0)?;
    let wait = jvm.locks.wait_of(&jvm.names, address, &mut UserMemory).ok()?;
    (wait.address != 0).then_some((jvm, wait))
}

/// The same for Python, with the thread's stack pointer.
#[inline(always)]
fn python_wait(process: &ProcessId, call: &Syscall, stack_pointer: u64) -> Option<LockKey> {
    let mutex = lock::python_mutex(call.arguments[0], stack_pointer, &mut UserMemory)?;
    maps::runtime(process)?.cpython().filter(|it| it.minor >= 13)?;
    Some(LockKey::new(LockKind::Blocker, process, mutex))
}

/// The current task has just woken `waiter` from `call`. It is the `holder`, if it is in scope.
#[inline(never)]
pub fn hand_over(
    waiter: &mut Thread,
    call: &Syscall,
    stack_pointer: u64,
    holder: Option<&mut Thread>,
) {
    let (now, process) = (waiter.clock.woken, &waiter.subject.process);
    let (mut lock, mut wanted) = (LockKey::of_futex(process, call), waiter.locking.first_try);
    // It has yet to leave its CPU.
    if waiter.clock.state() == State::Running {
        wanted = now;
    }
    if let Some(Thread { subject: waker, .. }) = holder.as_deref()
        && waker.process.pid == process.pid
        && let Some((_, wait)) = java_wait(waiter)
    {
        // The JVM's own thread has ended a safepoint.
        if maps::runtime_thread(&waker.thread).is_none() {
            return;
        }
        lock = wait.key(process);
        if wait.awaits_signal != 0 {
            wanted = now;
        }
    } else if let Some(mutex) = python_wait(process, call, stack_pointer) {
        lock = mutex;
    }
    let Some(slot) = HANDOVERS.get_ptr_mut(Handover::slot(lock)) else { return };
    // SAFETY: other CPUs write the slot too, and any bytes are valid.
    let last = unsafe { slot.replace(Handover::new(lock, now)) };
    let hold = &mut waiter.locking.hold;
    (hold.lock, hold.wanted, hold.until, hold.acquired) = (lock, wanted, now, 0);
    hold.from = last.time_of(lock);
    // Processes that have one futex at different addresses do not see each other's hand-overs.
    if registers::arguments(Task::current())[0] & !7 != call.arguments[0] & !7 {
        hold.from = now;
        return;
    }

    let Some(Thread { locking, subject, .. }) = holder else { return };
    if locking.hold.until == hold.from {
        hold.acquired = locking.resumed;
    }
    // A futex wakes its oldest waiter, and a JVM may not.
    let start = if lock.kind() == LockKind::Futex { hold.from.max(wanted) } else { hold.from };
    if locking.releases_left != 0 && locking.sampled_at >= start && !ring::is_fuller_than(6) {
        locking.releases_left -= 1;
        ring::send(|release: &mut Release| {
            release.kind = kind::RELEASE;
            kernel::copy(&mut release.subject, subject);
            kernel::copy(&mut release.hold, hold);
            false
        });
    }
}

/// Says in the current thread's sample what it waited for and what it holds.
#[inline(never)]
pub fn describe(thread: &mut Thread, sample: &mut Sample) {
    (thread.locking.sampled_at, thread.locking.releases_left) = (sample.at, RELEASES_PER_SAMPLE);
    let process = &thread.subject.process;
    let gil = maps::runtime(process).map(|it| it.gil).unwrap_or_default();
    let state = thread.python_state.get();
    if state != 0 && gil.address != 0 && gil.holder(&mut UserMemory) == Ok(state) {
        sample.holds = gil.key(process);
    }
    if sample.kind == kind::ON_CPU || sample.syscall.number != setting!(calls.futex).into() {
        return;
    }
    if gil.has(sample.syscall.arguments[0]) {
        sample.lock = gil.key(process);
    } else if let Some((jvm, wait)) = java_wait(thread) {
        (sample.lock, sample.awaits_signal) = (wait.key(process), wait.awaits_signal.into());
        let object = jvm.locks.object_of(&jvm.names, &wait, &mut UserMemory).unwrap_or(0);
        sample.lock_class = jvm.locks.class_of(object, &mut UserMemory).unwrap_or(0);
    } else {
        let stack_pointer = registers::stack_pointer(Task::current());
        sample.lock = python_wait(process, &sample.syscall, stack_pointer)
            .unwrap_or_else(|| LockKey::of_futex(process, &sample.syscall));
    }
}
