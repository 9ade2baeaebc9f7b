//! Samples whichever thread is running when a CPU's timer fires.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use profiler_common::record::kind;

use crate::programs::kernel::{self, setting};
use crate::programs::stack::{self, User};
use crate::programs::task::Task;
use crate::programs::thread::Thread;
use crate::programs::{maps, memory};

/// It serves the regular timer and that of the captures, and tells them apart by their periods. A thread is sampled
/// by one of them at a time.
#[perf_event]
pub fn on_cpu(context: PerfEventContext) -> u32 {
    // SAFETY: the kernel passes this struct to every such program.
    let tick = unsafe { (*context.ctx).sample_period };
    if tick == setting!(period) {
        maps::count_tick();
    }
    let Some(thread) = Thread::of(Task::current()) else { return 0 };
    if setting!(on_cpu_only) == 0 {
        memory::read(thread, kernel::now());
    }
    if is_due(thread, tick) {
        stack::sample(context.as_ptr(), User::OnCpu, kind::ON_CPU, thread);
    }
    0
}

#[inline(always)]
fn is_due(thread: &mut Thread, tick: u64) -> bool {
    let (fine, is_regular) = (thread.waiting.fine_period(kernel::now()), tick == setting!(period));
    let fine = if fine != 0 && maps::lacks_fine_timer() { 0 } else { fine };
    if fine == 0 || is_regular {
        let passed_over = (1 << maps::thinning_shift()) - 1;
        return fine == 0 && is_regular && kernel::random() & passed_over == 0;
    }
    let ticked = thread.ticked.wrapping_add(tick);
    thread.ticked = ticked % fine;
    ticked >= fine
}
