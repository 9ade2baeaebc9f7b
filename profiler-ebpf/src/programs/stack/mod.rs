//! Takes the current thread's stacks and sends them as a sample.

mod block;
mod copy;
pub mod descriptors;
mod kernel_frames;
pub mod mapping;
mod python;
mod walk;

use core::ffi::c_void;

use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::macros::btf_map;
use profiler_common::control::ThreadPolicy;
use profiler_common::lock::LockKey;
use profiler_common::record::{MAX_FRAMES, MAX_KERNEL_FRAMES, Parked, Reading, Sample, kind};
use profiler_unwind::cpython::{self, CPython};
use profiler_unwind::hotspot::HotSpot;
use profiler_unwind::{Cursor, End, FileKey};

use self::block::Block;
use self::descriptors::Classifier;
use self::kernel_frames::Recogniser;
use self::mapping::Finder;
use super::kernel::{self, setting};
use super::registers::{self, Registers};
use super::task::Task;
use super::thread::Thread;
use super::{lock, maps, peer, ring, wait};

const WORDS: usize = MAX_KERNEL_FRAMES + 2 * MAX_FRAMES;

/// A sample as it is sent, with a digest of its user frames.
#[repr(C)]
pub struct Record {
    pub sample: Sample,
    pub words: [u64; WORDS],
    digest: FileKey,
}

/// Room to work in, as a program's own stack has 512 bytes.
#[repr(C)]
pub struct Scratch {
    pub registers: Registers,
    pub cursor: Cursor,
    pub finder: Finder,
    pub classifier: Classifier,
    block: Block,
    /// Its end is zero unless the process has a JVM.
    hotspot: HotSpot,
    pub cpython: CPython,
    pub python_walk: cpython::Walk,
    /// How many of the user frames are an interpreter's entries, and how many of those have been placed.
    pub interpreted: u32,
    pub placed: u32,
    pub reading: Reading,
    pub parked: Parked,
    pub record: Record,
    recogniser: Recogniser,
}

/// A sample can interrupt the other programs, so each kind has scratch space of its own.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum User {
    /// Timers and watchpoints, which the kernel runs one at a time.
    OnCpu,
    OffCpu,
    Fault,
    Agent,
}

#[btf_map]
static SCRATCH: PerCpuArray<Scratch, 4> = PerCpuArray::new();

impl Scratch {
    #[inline(always)]
    pub fn of(user: User) -> Option<&'static mut Self> {
        // SAFETY: only one program of each kind runs on a CPU at a time.
        SCRATCH.get_ptr_mut(user as u32).map(|scratch| unsafe { &mut *scratch })
    }

    /// Starts a sample without frames.
    #[inline(always)]
    pub fn begin(&mut self, kind: u64, thread: &Thread) {
        let sample = &mut self.record.sample;
        sample.kind = kind;
        kernel::copy(&mut sample.subject, &thread.subject);
        (sample.at, sample.thinning_shift) = (kernel::now(), maps::thinning_shift());
        let ThreadPolicy { period, max_frames, until } = thread.waiting.policy;
        (sample.fine_period, sample.max_frames) = if sample.at < until {
            let is_regular = kind == kind::ON_CPU && maps::lacks_fine_timer();
            (if is_regular { 0 } else { period }, max_frames.max(setting!(max_frames)))
        } else {
            (0, setting!(max_frames))
        };
        kernel::copy(&mut sample.wait, &thread.choice.wait);
        (sample.syscall.number, sample.in_iowait) = (-1, 0);
        (sample.lock, sample.lock_class, sample.holds) = (LockKey::NONE, 0, LockKey::NONE);
        (sample.awaits_signal, sample.peer.port) = (0, [0; 2]);
        sample.end = End::Root as u64;
        (sample.kernel_frames, sample.user_frames) = (0, 0);
    }

    #[inline(always)]
    pub fn send(&mut self) {
        let sample = &mut self.record.sample;
        sample.cost = kernel::now().wrapping_sub(sample.at) as u32;
        let words = sample.kernel_frames as usize + 2 * sample.user_frames as usize;
        ring::send_sample(&mut self.record, size_of::<Sample>() + 8 * words);
    }
}

/// Samples the current thread, whose record `thread` is.
#[inline(always)]
pub fn sample(context: *mut c_void, user: User, kind: u64, thread: &mut Thread) {
    sample_of(context, (user, kind), thread, |_, _| (), |_, _| true);
}

/// The same after `prepare` has had the sample. It is sent if it `is_wanted` once its user stack has been walked.
/// A sample of bytes has no kernel frames, which would be the same every time.
#[inline(always)]
pub fn sample_of(
    context: *mut c_void,
    (user, kind): (User, u64),
    thread: &mut Thread,
    prepare: impl FnOnce(&mut Sample, &mut Thread),
    is_wanted: impl FnOnce(&Record, &mut Thread) -> bool,
) {
    let is_of_time = kind == kind::ON_CPU || kind::is_wait(kind);
    let is_sampling = maps::control().is_some_and(|control| control.sampling != 0);
    let Some(scratch) = Scratch::of(user).filter(|_| is_sampling) else { return };
    scratch.begin(kind, thread);
    let task = Task::current();
    let Record { sample, digest, .. } = &mut scratch.record;

    (sample.bytes, *digest) = (0, FileKey::default());
    prepare(sample, thread);
    registers::read(task, &mut scratch.registers, &mut scratch.cursor, &mut sample.syscall);
    if kind::is_wait(kind) {
        sample.in_iowait = task.in_iowait().into();
        sample.watches = scratch.classifier.classify(task.address(), &sample.syscall, true);
        peer::read(scratch.classifier.only_socket(), &mut sample.peer);
    }
    // arm64 follows frame pointers, which is cheap, and may sign its return addresses.
    if kind == kind::OFF_CPU && cfg!(bpf_target_arch = "x86_64") {
        kernel_frames::of_wait(context, scratch);
    } else if kind::is_wait(kind) || (kind == kind::ON_CPU && registers::interrupts_kernel(context))
    {
        kernel_frames::unwind(context, &mut scratch.record);
    }

    // Kernel threads, io_uring workers and exiting threads have no user stack.
    let mm = task.mm();
    if mm != 0 && scratch.cursor.pc != 0 {
        walk::walk(scratch, mm, thread);
        if !is_wanted(&scratch.record, thread) {
            return;
        }
        let sample = &mut scratch.record.sample;
        if sample.end == End::RulesMissing as u64 {
            if !copy::send(scratch) {
                walk::keep_last_frame(scratch);
            }
        } else if sample.user_frames == 0 && task.in_execve() {
            // The old program is gone and the new one has not started.
            sample.end = End::Root as u64;
        }
    }
    if is_of_time {
        lock::describe(thread, &mut scratch.record.sample);
    }
    if kind == kind::OFF_CPU {
        wait::note_sample(thread, &scratch.record.sample, scratch.record.digest);
    }
    scratch.send();
}
