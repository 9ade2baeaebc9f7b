//! Takes the stacks of allocations on a JVM's heap, and of faults that take new memory.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, perf_event};
use aya_ebpf::programs::{BtfTracePointContext, PerfEventContext};
use profiler_common::memory::{MemoryUse, is_new_memory};
use profiler_common::record::kind;

use crate::programs::kernel::{self, setting};
use crate::programs::registers::UserRegisters;
use crate::programs::stack::{self, User};
use crate::programs::task::Task;
use crate::programs::thread::Thread;
use crate::programs::{memory, registers};

/// A watchpoint on a Java thread's counter has fired.
#[perf_event]
pub fn on_allocation(context: PerfEventContext) -> u32 {
    let Some(thread) = Thread::of(Task::current()) else { return 0 };
    let now = kernel::now();
    let bytes = memory::hit(thread, now);
    let weight = memory::weigh(thread, MemoryUse::Allocated, bytes, now);
    if weight != 0 {
        stack::sample_of(context.as_ptr(), User::OnCpu, (kind::ALLOCATION, weight), thread);
    }
    0
}

/// A fault's own event tells neither how large its page is nor whether that is new. The allocator knows both.
#[btf_tracepoint(function = "mm_page_alloc")]
pub fn mm_page_alloc(context: BtfTracePointContext) -> Option<()> {
    let (page, order, flags) =
        (context.arg::<u64>(0), context.arg::<u32>(1), context.arg::<u32>(2));
    let task = Task::current();
    let is_in_call = || registers::call_number(UserRegisters::of(task)) >= 0;
    if page == 0 || !is_new_memory(flags, order, is_in_call) {
        return None;
    }
    let thread = Thread::of(task).filter(|_| task.mm() != 0)?;
    let (now, bytes) = (kernel::now(), 1 << ((setting!(page_shift) + u64::from(order)) % 64));
    thread.memory.count(MemoryUse::Faulted, bytes, now);
    let weight = memory::weigh(thread, MemoryUse::Faulted, bytes, now);
    if weight != 0 {
        stack::sample_of(context.as_ptr(), User::Fault, (kind::FAULT, weight), thread);
    }
    None
}
