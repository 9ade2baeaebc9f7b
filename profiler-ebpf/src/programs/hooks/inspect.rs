//! Answers the agent's questions. It is run on demand and never attached.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::syscall::watches;

use crate::programs::kernel::{self, field, offset};
use crate::programs::maps::INSPECTION;
use crate::programs::peer;
use crate::programs::stack::descriptors::{file_in, kind_of, table_of};
use crate::programs::stack::{Scratch, User};
use crate::programs::task::{Task, pid_entry};

/// The agent maps a file and asks here for its key, so both sides derive keys in one way. `stat` would
/// not do: on overlayfs and btrfs it reports other numbers than a mapping holds.
#[raw_tracepoint]
pub fn inspect(context: RawTracePointContext) -> u32 {
    let (Some(answer), Some(scratch)) = (INSPECTION.get_ptr_mut(0), Scratch::of(User::Agent))
    else {
        return 1;
    };
    let task = Task::current();
    let pid = field(task.address(), offset!(task_thread_pid));
    let level = field::<u32>(pid, offset!(pid_level));
    scratch.finder.enter(task.mm());
    // The agent's own mapping of the file is not executable, so ask for the file rather than a frame.
    let file = scratch.finder.file_at(context.arg(0)).0;
    let pid_namespace = field(pid_entry(pid, level), offset!(upid_ns));
    // SAFETY: one thread of the agent runs this program.
    let answer = unsafe { &mut *answer };
    (answer.file, answer.pid_namespace) = (file, pid_namespace);
    (answer.pid_level, answer.now) = (level.into(), kernel::now());
    0
}

/// Describes a descriptor of a thread that waits. A listing cannot, if the thread has the number in its own memory.
#[raw_tracepoint]
pub fn inspect_descriptor(context: RawTracePointContext) -> u32 {
    // SAFETY: as above.
    let Some(answer) = INSPECTION.get_ptr_mut(0).map(|it| unsafe { &mut *it }) else { return 1 };
    let file = file_in(table_of(context.arg(0)), context.arg::<u64>(1) as u32);
    let kind = kind_of(file);
    (answer.file, answer.kind) = (file, kind);
    peer::read(if kind == watches::SOCKET { file } else { 0 }, &mut answer.peer);
    0
}

/// Answers zero if the word at an address still has a value. A thread's record is freed only after the thread has run, which
/// changes the start of its wait.
#[raw_tracepoint]
pub fn inspect_wait(context: RawTracePointContext) -> u32 {
    (field::<u64>(context.arg(0), 0) != context.arg::<u64>(1)).into()
}
