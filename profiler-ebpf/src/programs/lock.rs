//! Follows locks from one holder to the next. A thread that lets go of a lock wakes a waiter, so the time between two such
//! wake-ups was the second waker's.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use profiler_common::clock::{Clock, State};
use profiler_common::identity::ProcessId;
use profiler_common::lock::{self, Handover, Hold, JavaWait, LockKey, LockKind};
use profiler_common::record::{Release, Sample, kind};
use profiler_common::runtime::JvmDescription;

use super::kernel::{self, UserMemory, setting};
use super::registers::UserRegisters;
use super::task::Task;
use super::thread::Thread;
use super::{maps, registers, ring};

/// A wait that starts so soon after the last one timed out, at the same place, is another try.
const RETRY_GAP: u64 = 5_000_000;
/// How many releases a thread may report for each of its samples.
const RELEASES_PER_SAMPLE: u64 = 8;

#[btf_map]
static HANDOVERS: Array<Handover, { lock::HANDOVERS as usize }> = Array::new();

/// A thread's call of `futex`.
#[derive(Clone, Copy)]
pub struct FutexWait {
    address: u64,
    operation: u64,
    stack_pointer: u64,
}

impl FutexWait {
    #[inline(always)]
    pub fn of(saved: UserRegisters) -> Self {
        let [address, operation, _] = registers::arguments(saved);
        Self { address, operation, stack_pointer: registers::stack_pointer(saved) }
    }

    /// Stands for its place in the code.
    #[inline(always)]
    pub fn site(self) -> u64 {
        self.address ^ self.stack_pointer.rotate_left(32)
    }

    /// For a thread of the current process, that is no JVM's or waits for none of its objects.
    #[inline(always)]
    fn lock(self, process: &ProcessId) -> LockKey {
        let mutex = lock::python_mutex(self.address, self.stack_pointer, &mut UserMemory);
        match mutex.filter(|_| maps::runtime(process).is_some_and(|it| it.cpython.minor >= 13)) {
            Some(mutex) => LockKey::new(LockKind::Blocker, process, mutex),
            None => LockKey::of_futex(process, self.address, self.operation),
        }
    }
}

/// A thread's part in locks.
#[repr(C)]
pub struct Locking {
    /// The site of its last wait in a futex, if no thread ended that.
    timed_out_at: u64,
    /// See [`Wait`](profiler_common::record::Wait).
    pub first_try: u64,
    /// The sites at which its samples have last shown it to wait for a Java condition.
    signal_sites: [u64; 2],
    /// The last wake-up at one of those that was not followed. It got the condition's lock after that.
    passed_over: u64,
    sampled_at: u64,
    releases_left: u64,
    /// Its `JavaThread` when that was last looked up, or zero.
    java_thread: u64,
    /// What ended with its last wake-up by a thread.
    pub hold: Hold,
    /// When it got a CPU after that.
    pub resumed: u64,
}

impl Locking {
    /// For the wait that `clock` is in, given the wake-up before it.
    #[inline(always)]
    pub fn first_try(&self, site: u64, clock: &Clock) -> u64 {
        let is_retry =
            self.timed_out_at == site && clock.since.wrapping_sub(clock.woken) < RETRY_GAP;
        if is_retry { self.first_try } else { clock.since }
    }

    /// Whether a wake-up that gets no sample is not worth following. Finding a Java thread's lock takes longer than all else
    /// in a switch, and most of its waits are for conditions.
    #[inline(always)]
    pub fn passes_over(&mut self, site: u64, now: u64) -> bool {
        let is_signalled = site == self.signal_sites[0] || site == self.signal_sites[1];
        if is_signalled {
            (self.passed_over, self.timed_out_at) = (now, 0);
        }
        is_signalled
    }

    /// Notes a wake-up from a futex, before the clock does.
    #[inline(always)]
    pub fn wake(&mut self, site: u64, clock: &Clock, is_by_thread: bool) {
        self.first_try = self.first_try(site, clock);
        self.timed_out_at = if is_by_thread { 0 } else { site };
    }
}

/// Says whether it has one.
#[inline(always)]
fn find_java_thread(thread: &mut Thread) -> bool {
    thread.locking.java_thread = maps::runtime_thread(&thread.subject.thread).unwrap_or(0);
    thread.locking.java_thread != 0
}

/// What a thread of the current process waits for, if it is a JVM's that does so for an object.
#[inline(always)]
fn java_wait(thread: &Thread) -> Option<(&'static JvmDescription, JavaWait)> {
    let address = Some(thread.locking.java_thread).filter(|&it| it != 0)?;
    let jvm = maps::runtime(&thread.subject.process)?.jvm().filter(|it| it.locks.pending != 0)?;
    let wait = jvm.locks.wait_of(&jvm.names, address, &mut UserMemory).ok()?;
    (wait.address != 0).then_some((jvm, wait))
}

/// The current task has just woken `waiter` through the futex that it has at `own_address`. It is the `holder`, if it is in
/// scope.
#[inline(never)]
pub fn hand_over(
    waiter: &mut Thread,
    wait: &FutexWait,
    mut holder: Option<&mut Thread>,
    own_address: u64,
) {
    let now = waiter.clock.woken;
    // It may have yet to leave its CPU.
    let mut wanted =
        if waiter.clock.state() == State::Running { now } else { waiter.locking.first_try };
    let mut lock = LockKey::NONE;
    if let Some(holder) = holder.as_deref_mut()
        && holder.locking.java_thread | waiter.locking.java_thread != 0
        && holder.subject.process.pid == waiter.subject.process.pid
        && (waiter.locking.java_thread != 0 || find_java_thread(waiter))
        && let Some((_, java)) = java_wait(waiter)
    {
        // The JVM's own thread has ended a safepoint.
        if holder.locking.java_thread == 0 && !find_java_thread(holder) {
            return;
        }
        lock = java.key(&waiter.subject.process);
        if java.awaits_signal != 0 {
            wanted = now;
        }
    }
    if lock == LockKey::NONE {
        lock = wait.lock(&waiter.subject.process);
    }
    let Some(slot) = HANDOVERS.get_ptr_mut(Handover::slot(lock)) else { return };
    // SAFETY: other CPUs write the slot too, and any bytes are valid.
    let last = unsafe { slot.replace(Handover::new(lock, now)) };
    let hold = &mut waiter.locking.hold;
    (hold.lock, hold.wanted, hold.until, hold.acquired) = (lock, wanted, now, 0);
    hold.from = last.time_of(lock);
    // Processes that have one futex at different addresses do not see each other's hand-overs.
    if own_address & !7 != wait.address & !7 {
        hold.from = now;
        return;
    }

    let Some(Thread { locking, subject, .. }) = holder else { return };
    if locking.hold.until == hold.from {
        hold.acquired = locking.resumed;
    }
    if lock.kind() != LockKind::Futex {
        hold.from = hold.from.max(locking.passed_over);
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
    let runtime = maps::runtime(&thread.subject.process);
    if runtime.is_some() {
        find_java_thread(thread);
    }
    let (process, state) = (&thread.subject.process, thread.python_state.get());
    let gil = runtime.map(|it| it.gil).unwrap_or_default();
    if state != 0 && gil.address != 0 && gil.holder(&mut UserMemory) == Ok(state) {
        sample.holds = gil.key(process);
    }
    if sample.kind == kind::ON_CPU || sample.syscall.number != setting!(calls.futex).into() {
        return;
    }
    let wait = FutexWait::of(UserRegisters::of(Task::current()));
    if gil.has(wait.address) {
        sample.lock = gil.key(process);
    } else if let Some((jvm, java)) = java_wait(thread) {
        (sample.lock, sample.awaits_signal) = (java.key(process), java.awaits_signal.into());
        let object = jvm.locks.object_of(&jvm.names, &java, &mut UserMemory).unwrap_or(0);
        sample.lock_class = jvm.locks.class_of(object, &mut UserMemory).unwrap_or(0);
    } else {
        sample.lock = wait.lock(process);
    }
    let ([latest, earlier], site) = (thread.locking.signal_sites, wait.site());
    if sample.awaits_signal == 0 {
        thread.locking.signal_sites = [latest, earlier].map(|it| if it == site { 0 } else { it });
    } else if site != latest {
        thread.locking.signal_sites = [site, latest];
    }
}
