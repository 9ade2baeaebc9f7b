//! Follows threads through clone, exec, rename and moves between cgroups. Their exit is their last switch.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::warn;
use bytemuck::Zeroable;
use profiler_common::clock::State;
use profiler_common::identity::ProcessId;
use profiler_common::place::Place;
use profiler_common::record::{Exec, kind};

use super::task_argument;
use crate::programs::kernel::{self, read_text, setting};
use crate::programs::pods::{self, Trigger};
use crate::programs::stack::mapping::key_of;
use crate::programs::task::{Task, parent_of, pid_of, tid_of};
use crate::programs::thread::{Followed, Thread};
use crate::programs::{maps, memory, ring, whole_name};

const CLONE_THREAD: u64 = 0x1_0000;
const CLONE_INTO_CGROUP: u64 = 0x2_0000_0000;

/// A new task inherits the scope before it first runs.
#[btf_tracepoint(function = "task_newtask")]
pub fn task_newtask(context: BtfTracePointContext) -> Option<()> {
    let (task, flags) = (task_argument(&context, 0), context.arg::<u64>(1));
    if setting!(watch_cgroups) != 0 && flags & CLONE_INTO_CGROUP != 0 {
        report_cgroup_change();
    }
    let parent = Thread::of(Task::current());
    if parent.is_none() && !Thread::is_barred(Task::current()) {
        return None;
    }
    let control = maps::control()?;
    // It need not start in its parent's cgroup.
    let Some(place) = pods::permitted_place(task, Trigger::Clone) else {
        return parent.is_none_or(|parent| parent.by_descent != 0).then(|| Thread::bar(task));
    };
    let Some(parent) = parent else {
        return Thread::adopt(task, (State::Runnable, place), true, control).map(drop);
    };
    let admitted = Thread::admit(task, (State::Runnable, place), control, |child| {
        child.by_descent = parent.by_descent;
        child.subject.process = parent.subject.process;
        child.origin = parent.origin;
        child.waiting.policy = parent.waiting.policy;
        if flags & CLONE_THREAD == 0 {
            child.subject.process = task.process(control);
            child.origin.parent = parent.subject.process;
        }
    });
    if admitted.is_none() {
        warn!(
            &context,
            "no memory to follow a new thread of process {}", parent.subject.process.pid
        );
    }
    None
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn sched_process_exec(_: BtfTracePointContext) -> Option<()> {
    let (task, control) = (Task::current(), maps::control()?);
    let describe = |thread: &mut Thread| {
        thread.subject.process = task.process(control);
        // A thread that execs takes over the main thread's id.
        thread.subject.tid = tid_of(task.address(), control);
        thread.subject.own_tid = task.own_tid();
        task.read_comm(&mut thread.subject.comm);
        task.read_executable_name(&mut thread.origin);
    };
    let thread = if let Some(thread) = Thread::of(task) {
        if thread.follow(task, Trigger::Exec) == Followed::Dismissed {
            return None;
        }
        thread.report(kind::CHECKPOINT);
        thread.origin.parent = thread.subject.process;
        describe(thread);
        thread
    } else if control.launcher != 0
        && pid_of(parent_of(task.address()), control) == control.launcher
    {
        Thread::admit(task, (State::Running, Place::zeroed()), control, |thread| {
            thread.by_descent = 1;
            thread.origin.parent = ProcessId::zeroed();
            describe(thread);
        })?
    } else {
        return None;
    };

    let file = key_of(task.executable());
    // An unknown program may be gone in a moment, so the agent has to open it now.
    let urgent = control.is_dozing != 0 || maps::table(file.0).is_none();
    if !ring::is_fuller_than(6) {
        ring::send(|exec: &mut Exec| {
            (exec.kind, exec.file) = (kind::EXEC, file);
            exec.subject = thread.subject;
            exec.origin = thread.origin;
            urgent
        });
    }
    None
}

/// With the next, it stands in for the last switch when that has no hook.
#[btf_tracepoint(function = "sched_process_exit")]
pub fn sched_process_exit(_: BtfTracePointContext) -> Option<()> {
    let thread = Thread::of(Task::current())?;
    if setting!(on_cpu_only) == 0 {
        return memory::read_last(thread);
    }
    thread.report(kind::CHECKPOINT);
    None
}

/// Only now is all of the thread's CPU time counted, but it can come seconds later.
#[btf_tracepoint(function = "sched_process_free")]
pub fn sched_process_free(context: BtfTracePointContext) -> Option<()> {
    Thread::of(task_argument(&context, 0)).map(Thread::dismiss)
}

#[btf_tracepoint(function = "task_rename")]
pub fn task_rename(context: BtfTracePointContext) -> Option<()> {
    let task = task_argument(&context, 0);
    let thread = Thread::of(task)?;
    // An exec renames the thread too, and its own hook changes name and process together.
    if !task.in_execve() {
        if setting!(on_cpu_only) == 0 && task.0 == Task::current().0 {
            memory::read(thread, kernel::now());
        }
        thread.report(kind::CHECKPOINT);
        read_text(&mut thread.subject.comm, context.arg(1));
        thread.subject.renames += 1;
        if let Some(java_thread) = whole_name::send(task, &thread.subject) {
            thread.memory.found = java_thread;
        }
    }
    None
}

/// The hook names only a process's main thread. Its others follow with the agent's next pass.
#[btf_tracepoint(function = "cgroup_attach_task")]
pub fn cgroup_attach_task(context: BtfTracePointContext) -> Option<()> {
    report_cgroup_change();
    let task = task_argument(&context, 2);
    if let Some(thread) = Thread::of(task) {
        thread.follow(task, Trigger::Move);
    } else if Thread::is_barred(task) && !task.has_exited() {
        let place = pods::permitted_place(task, Trigger::Move)?;
        Thread::adopt_running(task, place, true, maps::control()?);
    }
    None
}

/// The agent then reads the membership of its cgroups again, and makes a pass over the tasks.
#[inline(always)]
fn report_cgroup_change() {
    ring::send(|record: &mut u64| {
        *record = kind::CGROUP_CHANGED;
        true
    });
}
