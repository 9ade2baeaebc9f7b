//! Samples whichever thread is running when a CPU's timer fires.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use profiler_common::record::kind;

use crate::programs::stack::{self, User};
use crate::programs::task::Task;
use crate::programs::thread::Thread;

#[perf_event]
pub fn on_cpu(context: PerfEventContext) -> u32 {
    if let Some(thread) = Thread::of(Task::current()) {
        stack::sample(context.as_ptr(), User::OnCpu, kind::ON_CPU, thread);
    }
    0
}
