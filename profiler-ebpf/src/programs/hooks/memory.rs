//! Takes the stacks of allocations on a JVM's heap, and of faults that take new memory.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, perf_event};
use aya_ebpf::programs::{BtfTracePointContext, PerfEventContext};
use profiler_common::memory::{MemoryUse, is_new_memory};
use profiler_common::record::{Sample, kind};
use profiler_common::rhythm::Step;
use profiler_unwind::FileKey;

use crate::programs::kernel::{self, setting};
use crate::programs::registers::UserRegisters;
use crate::programs::stack::{self, Record, User};
use crate::programs::task::Task;
use crate::programs::thread::Thread;
use crate::programs::{memory, registers, rhythm};

/// So many frames tell one site of a loop from another.
const PLACE_FRAMES: usize = 8;

/// A watchpoint on a Java thread's counter or on its buffer's top has fired. Only with a result of 1 does the kernel count the
/// hit against the watchpoint's limit.
#[perf_event]
pub fn on_allocation(context: PerfEventContext) -> u32 {
    allocation(&context);
    1
}

/// All kinds of hit share one walk, as the verifier would check each.
#[inline(always)]
fn allocation(context: &PerfEventContext) -> Option<()> {
    let thread = Thread::of(Task::current())?;
    // SAFETY: the verifier checks the offset.
    let address = unsafe { (&raw const (*context.ctx).addr).read_volatile() };
    let (step, bytes) = if rhythm::is_top(thread, address) {
        let step = rhythm::step(thread)?;
        let (Step::Hear(size) | Step::Tell(size)) = step else { return None };
        (Some(step), size.into())
    } else {
        let now = kernel::now();
        let bytes = memory::hit(thread, now);
        (None, Some(memory::weigh(thread, MemoryUse::Allocated, bytes, now)).filter(|&it| it != 0)?)
    };
    let prepare = |sample: &mut Sample, thread: &mut Thread| {
        sample.bytes = bytes;
        match step {
            None => {
                sample.bytes_from = core::mem::replace(&mut thread.memory.sampled_at, sample.at);
                sample.bytes_count = thread.memory.sampled_count();
                rhythm::find_beat(thread, 0, &mut sample.beat);
            }
            Some(Step::Tell(_)) => {
                sample.kind = kind::OBJECT;
                sample.bytes_from = rhythm::listener(thread).map_or(0, |it| it.began);
                rhythm::find_beat(thread, bytes, &mut sample.beat);
            }
            Some(_) => sample.max_frames = PLACE_FRAMES as u64,
        }
    };
    let is_wanted = |record: &Record, thread: &mut Thread| {
        let Some(step) = step else { return true };
        let words =
            record.words[..2 * PLACE_FRAMES].iter().take(2 * record.sample.user_frames as usize);
        let place = words.fold(FileKey::default(), |digest, &word| digest.mix(word)).0 as u32;
        if let Step::Tell(size) = step {
            return rhythm::confirm(thread, place, size);
        }
        rhythm::hear(thread, place, bytes as u32);
        false
    };
    stack::sample_of(context.as_ptr(), (User::OnCpu, kind::ALLOCATION), thread, prepare, is_wanted);
    None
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
        let prepare = |sample: &mut Sample, _: &mut Thread| sample.bytes = weight;
        stack::sample_of(context.as_ptr(), (User::Fault, kind::FAULT), thread, prepare, |_, _| {
            true
        });
    }
    None
}
