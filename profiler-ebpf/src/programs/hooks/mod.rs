//! The programs' entry points.

mod inspect;
mod iterate;
mod lifecycle;
mod memory;
mod on_cpu;
mod scheduler;

use aya_ebpf::bindings::task_struct;
use aya_ebpf::programs::BtfTracePointContext;

use super::task::Task;

#[inline(always)]
fn task_argument(context: &BtfTracePointContext, index: usize) -> Task {
    Task(context.arg::<*const task_struct>(index).cast_mut())
}
