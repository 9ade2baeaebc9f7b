//! Passes over all tasks, run by the agent: one changes the scope, and one reads the clocks.

use core::ffi::c_void;
use core::hint::black_box;
use core::ptr;

use aya_ebpf::bindings::seq_file;
use aya_ebpf::helpers::generated::{bpf_get_task_stack, bpf_seq_write};
use profiler_common::clock::State;
use profiler_common::control::{Control, wanted};
use profiler_common::record::{MAX_KERNEL_FRAMES, kind};

use crate::programs::kernel::{Flow, field, offset, repeat, setting};
use crate::programs::lock::FutexWait;
use crate::programs::pods::{self, Trigger};
use crate::programs::registers::UserRegisters;
use crate::programs::stack::{Scratch, User, descriptors, mapping};
use crate::programs::task::{Task, is_throttled, parent_of, pid_of};
use crate::programs::thread::{Followed, Thread};
use crate::programs::wait::crowd;
use crate::programs::{maps, peer, registers};

/// The most ancestors of a running process that are searched for a `--pid`.
const MAX_ANCESTORS: u32 = 256;

/// `bpf_iter__task`
#[repr(C)]
pub struct Context {
    /// `bpf_iter_meta`, whose first field is the output.
    meta: &'static *mut seq_file,
    task: Task,
}

impl Context {
    /// The task, which is absent in the pass's last call.
    #[inline(always)]
    fn task(&self) -> Option<Task> {
        // SAFETY: the field is a plain pointer. It is read once, so that the verifier ties the test
        // below to every later use.
        let task = unsafe { ptr::read_volatile(&raw const self.task) };
        (!task.0.is_null()).then_some(task)
    }

    /// If the output is full, the kernel discards what this task wrote and runs the program again.
    #[inline(always)]
    fn write<T>(&self, value: &T, length: usize) {
        // SAFETY: callers pass at most the value's size.
        unsafe { bpf_seq_write(*self.meta, ptr::from_ref(value).cast::<c_void>(), length as u32) };
    }
}

/// Adopts and releases what the agent wants, and applies its list of pods. It writes a byte for each task
/// that it changes.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn change_scope(context: &Context) -> i32 {
    if let (Some(task), Some(control)) = (context.task(), maps::control())
        && change(task, control).is_some()
    {
        context.write(&1_u8, 1);
    }
    0
}

#[inline(always)]
fn change(task: Task, control: &Control) -> Option<()> {
    let pid = pid_of(task.address(), control);
    if let Some(thread) = Thread::of(task) {
        if maps::wanted(pid) == wanted::RELEASE && thread.by_descent == 0 {
            thread.dismiss();
            return Some(());
        }
        return (thread.follow(task, Trigger::Pass) != Followed::Stayed).then_some(());
    }
    if pid == 0 || task.has_exited() {
        return None;
    }
    let was_barred = Thread::is_barred(task);
    let by_descent = was_barred || control.whole_machine != 0 || descends_from_wanted(task)?;
    if !by_descent && maps::wanted(pid) != wanted::MEMBER {
        return None;
    }
    match pods::permitted_place(task, Trigger::Pass) {
        Some(place) => Thread::adopt_running(task, place, by_descent, control),
        None => (by_descent && !was_barred).then(|| Thread::bar(task)),
    }
}

#[inline(always)]
fn descends_from_wanted(task: Task) -> Option<bool> {
    extern "C" fn climb(_: u32, ancestor: &mut &mut u64) -> Flow {
        let pid = maps::control().map_or(0, |control| pid_of(**ancestor, control));
        if pid != 0 && maps::wanted(pid) != wanted::TREE {
            **ancestor = parent_of(**ancestor);
            return Flow::Continue;
        }
        **ancestor = u64::from(pid != 0);
        Flow::Break
    }
    let ancestor = &mut Scratch::of(User::Agent)?.record.words[0];
    *ancestor = task.address();
    repeat(MAX_ANCESTORS, ancestor, climb);
    Some(*ancestor == 1)
}

/// Writes a reading for each thread in scope, and for one that waits, what it takes to unwind it. It also applies
/// the threads' policies.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn list_threads(context: &Context) -> i32 {
    list(context);
    0
}

#[inline(always)]
fn list(context: &Context) -> Option<()> {
    let task = context.task()?;
    let thread = Thread::of(task)?;
    let Scratch { registers, reading, parked, record, classifier, .. } = Scratch::of(User::Agent)?;
    let control = maps::control()?;
    if thread.subject.thread.born < control.policies_before {
        thread.waiting.policy = maps::policy(&thread.subject.thread);
        thread.wake.plain_until = 0;
    }
    thread.read(kind::LISTED, reading);
    // Without the scheduler's hooks, waits matter only while the agent gets ready: they show which rules to load.
    if setting!(on_cpu_only) != 0 && control.sampling == 0 {
        reading.clock.state = task.observed_state() as u64;
    }
    let has_switched = reading.clock.since >= control.detail_from;
    let is_parked = has_switched && reading.clock.state() != State::Running;
    parked.odds = if is_parked { crowd::odds(thread, task, reading.at, control) } else { 0 };
    let is_parked = parked.odds != 0;
    if has_switched {
        reading.kind |= kind::WITH_COUNTS | if is_parked { kind::WITH_PARKED } else { 0 };
    }
    context.write(reading, size_of_val(reading));
    if has_switched {
        context.write(&thread.counts, size_of_val(&thread.counts));
    }
    if !is_parked {
        return None;
    }

    registers::read(task, registers, &mut parked.cursor, &mut parked.syscall);
    let mm = task.mm();
    if mm == 0 {
        parked.cursor.pc = 0;
    }
    parked.stack_top = field(mm, offset!(mm_start_stack));
    parked.since_at = (&raw const thread.clock.since) as u64;
    parked.mappings_version = mapping::version_of(mm);
    parked.thread_pointer = task.thread_pointer();
    parked.in_iowait = task.in_iowait().into();
    parked.throttled = is_throttled(task.run_queue().0).into();
    parked.watches = classifier.classify(task.address(), &parked.syscall, false);
    peer::read(classifier.only_socket(), &mut parked.peer);
    parked.files = descriptors::files_of(task.address());
    parked.first_try =
        thread.locking.first_try(FutexWait::of(UserRegisters::of(task)).site(), &reading.clock);
    let (words, room) = (record.words.as_mut_ptr().cast(), 8 * MAX_KERNEL_FRAMES);
    // SAFETY: `words` has room for the kernel frames.
    let bytes = unsafe { bpf_get_task_stack(task.0, words, room as u32, 0) };
    let bytes = black_box(bytes.max(0).cast_unsigned() as usize).min(room);
    parked.kernel_frames = bytes as u32 / 8;
    context.write(parked, size_of_val(parked));
    context.write(&record.words, bytes);
    None
}
