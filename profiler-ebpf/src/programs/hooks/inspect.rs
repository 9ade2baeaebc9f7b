//! Answers the agent's questions about itself. It is run on demand and never attached.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::control::Inspection;

use crate::programs::kernel::{self, field, offset};
use crate::programs::maps::INSPECTION;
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
    unsafe {
        *answer = Inspection { file, pid_namespace, pid_level: level.into(), now: kernel::now() }
    };
    0
}
