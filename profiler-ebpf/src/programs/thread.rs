//! What is kept for each thread. A thread is in scope exactly if it has a live record.

use core::cell::Cell;
use core::ptr;

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_LOCAL_STORAGE_GET_F_CREATE};
use aya_ebpf::helpers::generated::bpf_task_storage_get;
use aya_ebpf::macros::btf_map;
use bytemuck::Zeroable;
use profiler_common::clock::{Clock, State};
use profiler_common::control::{Control, Loss};
use profiler_common::counts::WaitCounts;
use profiler_common::identity::{Origin, ProcessId, Subject, ThreadId};
use profiler_common::place::Place;
use profiler_common::record::{CountedReading, Reading, kind};

use super::kernel::setting;
use super::lock::Locking;
use super::memory::{Unread, Usage};
use super::pods::{self, Trigger};
use super::task::{Task, is_oom_victim, runtime_of, tid_of};
use super::wait::{self, Choice, Waiting, WakeUp};
use super::{kernel, maps, ring};

/// What a switch touches comes first. A wake-up often runs on another CPU, so most touch just one cache line: from `live` to the
/// clock's `woken`.
#[repr(C)]
pub struct Thread {
    live: u64,
    pub wake: WakeUp,
    pub clock: Clock,
    pub waiting: Waiting,
    pub unread: Unread,
    pub locking: Locking,
    pub counts: WaitCounts,
    pub subject: Subject,
    pub choice: Choice,
    /// The ticks of the captures' timer since the last on-CPU sample, for a thread that wants fewer.
    pub ticked: u64,
    /// Nonzero if it is in scope by descent from a `--pid`, which leaving a cgroup does not end. It stays so
    /// while the thread's pod bars it, so that the thread comes back with its pod, and its children too.
    pub by_descent: u64,
    /// The task's address, and its CPU time when it came into scope.
    task: u64,
    runtime_before: u64,
    /// Where its last sample found its Python thread state. It is only a hint, and is checked before use.
    pub python_state: Cell<u64>,
    pub memory: Usage,
    pub origin: Origin,
}

/// What [`Thread::follow`] found.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Followed {
    Stayed,
    Moved,
    Dismissed,
}

/// A map whose values hang off the tasks: no hashing, no size limit, and freed with the task. aya has
/// no such type, so this spells out the BTF that describes it.
#[repr(C)]
struct TaskStorage {
    r#type: *const [i32; BPF_MAP_TYPE_TASK_STORAGE as usize],
    key: *const i32,
    value: *const Thread,
    map_flags: *const [i32; BPF_F_NO_PREALLOC as usize],
}

// SAFETY: the fields exist for their types alone, and are never read.
unsafe impl Sync for TaskStorage {}

#[btf_map]
static THREADS: TaskStorage = TaskStorage {
    r#type: ptr::null(),
    key: ptr::null(),
    value: ptr::null(),
    map_flags: ptr::null(),
};

#[inline(always)]
fn storage(task: Task, flags: u32) -> Option<&'static mut Thread> {
    let map = ptr::from_ref(&THREADS).cast_mut().cast();
    // SAFETY: the value lives as long as the task. Other CPUs may hold it too, and any bytes are valid.
    // The clock has one writer at a time, and the agent makes up for a torn read of it. A move and a pass
    // can both write the place and the count of renames; the pass that follows every move settles them.
    unsafe {
        bpf_task_storage_get(map, task.0, ptr::null_mut(), flags.into()).cast::<Thread>().as_mut()
    }
}

impl Thread {
    /// The task's record, if it is in scope.
    #[inline(always)]
    pub fn of(task: Task) -> Option<&'static mut Self> {
        storage(task, 0).filter(|thread| thread.live != 0)
    }

    /// Whether only its pod keeps a task that has not exited out of scope.
    #[inline(always)]
    pub fn is_barred(task: Task) -> bool {
        pods::are_followed()
            && storage(task, 0).is_some_and(|thread| thread.live == 0 && thread.by_descent != 0)
    }

    /// Notes that a task without a live record would be in scope by descent, but for its pod.
    #[inline(always)]
    pub fn bar(task: Task) {
        if let Some(thread) = storage(task, BPF_LOCAL_STORAGE_GET_F_CREATE) {
            thread.by_descent = 1;
        }
    }

    /// Brings a task into scope that has no parent there to take after.
    #[inline(always)]
    pub fn adopt(
        task: Task,
        (state, place): (State, Place),
        by_descent: bool,
        control: &Control,
    ) -> Option<&'static mut Self> {
        Self::admit(task, (state, place), control, |thread| {
            thread.by_descent = by_descent.into();
            thread.subject.process = task.process(control);
            thread.origin.parent = ProcessId::zeroed();
            task.read_executable_name(&mut thread.origin);
        })
    }

    /// The same for a task that may be on any CPU.
    #[inline(always)]
    pub fn adopt_running(
        task: Task,
        place: Place,
        by_descent: bool,
        control: &Control,
    ) -> Option<()> {
        let thread = Self::adopt(task, (task.observed_state(), place), by_descent, control)?;
        // The hooks missed a switch that came before the record was live.
        let state = task.observed_state();
        if thread.clock.since == thread.subject.thread.born {
            thread.clock.state = state as u64;
        }
        Some(())
    }

    /// Brings a task into scope. `describe` sets its process and origin.
    #[inline(always)]
    pub fn admit(
        task: Task,
        (state, place): (State, Place),
        control: &Control,
        describe: impl FnOnce(&mut Self),
    ) -> Option<&'static mut Self> {
        let Some(thread) = storage(task, BPF_LOCAL_STORAGE_GET_F_CREATE) else {
            maps::count(Loss::Thread);
            return None;
        };
        let (now, tid) = (kernel::now(), tid_of(task.address(), control));
        thread.clock = Clock { since: now, state: state as u64, ..Clock::zeroed() };
        wait::reset(thread);
        thread.unread = Unread::default();
        thread.memory.reset();
        bytemuck::write_zeroes(&mut thread.counts);
        (thread.task, thread.runtime_before) = (task.address(), runtime_of(task.address()));
        thread.subject.thread = ThreadId { born: now, first_tid: tid.into() };
        (thread.subject.tid, thread.subject.own_tid) = (tid, task.own_tid());
        thread.subject.place = place;
        task.read_comm(&mut thread.subject.comm);
        describe(thread);
        // A barrier for the compiler: the hooks must not see a half-written record.
        core::hint::black_box(&mut *thread);
        thread.live = 1;
        Some(thread)
    }

    /// Whether it came into scope before it first ran.
    #[inline(always)]
    pub fn is_new(&self) -> bool {
        self.runtime_before == 0
    }

    #[inline(always)]
    pub fn read(&self, kind: u64, into: &mut Reading) {
        into.kind = kind;
        kernel::copy(&mut into.subject, &self.subject);
        kernel::copy(&mut into.origin, &self.origin);
        kernel::copy(&mut into.memory, &self.memory.counts);
        kernel::copy(&mut into.clock, &self.clock);
        // After the clock, so that it is never earlier than the last switch.
        into.at = kernel::now();
        if setting!(on_cpu_only) != 0 {
            let elapsed = into.at.wrapping_sub(self.subject.thread.born);
            let ran = runtime_of(self.task).wrapping_sub(self.runtime_before).min(elapsed);
            let clock = &mut into.clock;
            (clock.since, clock.state) = (into.at, State::Running as u64);
            (clock.totals[State::Running as usize], clock.totals[State::Sleeping as usize]) =
                (ran, elapsed - ran);
        }
    }

    /// Tells the agent the time so far, under the names that the thread has now.
    #[inline(always)]
    pub fn report(&self, kind: u64) {
        let sent = ring::send(|record: &mut CountedReading| {
            self.read(kind, &mut record.reading);
            kernel::copy(&mut record.counts, &self.counts);
            record.is_oom_victim = (kind == kind::DEPARTURE && is_oom_victim(self.task)).into();
            false
        });
        if !sent {
            maps::count(Loss::Reading);
        }
    }

    /// Looks at the thread's place again, and dismisses it if that must not be profiled.
    #[inline(always)]
    pub fn follow(&mut self, task: Task, trigger: Trigger) -> Followed {
        if !pods::are_followed() {
            return Followed::Stayed;
        }
        let Some(place) = pods::permitted_place(task, trigger) else {
            self.dismiss();
            return Followed::Dismissed;
        };
        if place == self.subject.place {
            return Followed::Stayed;
        }
        self.report(kind::CHECKPOINT);
        self.subject.place = place;
        self.subject.renames += 1;
        Followed::Moved
    }

    /// Takes the thread out of scope. The record stays, as freeing it under the scheduler's lock can
    /// deadlock older kernels.
    #[inline(always)]
    pub fn dismiss(&mut self) {
        self.live = 0;
        self.report(kind::DEPARTURE);
        // The agent may be about to ask whether its wait has lasted, which nothing follows from now on.
        self.clock.since = 0;
    }
}
