//! CPython, read from outside with no flags and no module of ours in it.

mod dict;
mod frames;
mod heap;
mod identify;
mod layout;
mod modules;
pub mod object;
mod qualnames;
mod states;
mod threads;
mod versions;

use std::sync::Arc;

use profiler_common::identity::{ProcessId, Subject};
use profiler_common::runtime::Description;
use profiler_model::Labels;
use profiler_unwind::Frame;
use profiler_unwind::cpython::CPython;

use self::frames::Frames;
use self::heap::Heap;
pub use self::identify::is_clue;
use self::layout::Version;
use self::modules::Modules;
use self::states::States;
use self::threads::Threads;
use super::{Attachment, Context, FrameNames, Runtime};
use crate::code::Library;
use crate::framework::PySpark;
use crate::label::Task;
use crate::memory::ProcessMemory;

/// The least pause between two looks at the threads.
const PAUSE: u64 = 5_000_000;
/// The pause grows by this for each unit of [`Heap::effort`], which holds the looks to about 1% of a CPU.
const PAUSE_FOR_EFFORT: u64 = 4_000;

struct Python {
    memory: ProcessMemory,
    version: Version,
    vm: CPython,
    frames: Frames,
    states: States,
    modules: Modules,
    threads: Threads,
    spark: PySpark,
    due: Option<u64>,
    are_all_due: bool,
    /// New threads are not looked for before this.
    rested: u64,
    attached: u64,
    /// When a sample next makes a look due. A young process is still importing, and may not last a window.
    revisit: u64,
}

pub fn attach(process: ProcessId, library: &Library, now: u64) -> Attachment {
    let memory = ProcessMemory { tid: process.pid };
    let (version, vm) = identify::identify(memory, library)?;
    let program = std::fs::read_link(format!("/proc/{}/exe", process.pid)).unwrap_or_default();
    let program = program.file_name().unwrap_or_default().to_string_lossy();
    Ok(Box::new(Python {
        memory,
        version,
        vm,
        frames: Frames::new(vm),
        states: States::default(),
        modules: Modules::default(),
        threads: Threads::new(identify::is_program(&program)),
        spark: PySpark::default(),
        due: Some(now),
        are_all_due: false,
        rested: now,
        attached: now,
        revisit: now,
    }))
}

impl Python {
    fn look_soon(&mut self, now: u64) {
        self.due = self.due.or(Some(now.max(self.rested)));
    }
}

impl Runtime for Python {
    fn frame(&mut self, frame: Frame, now: u64) -> Option<FrameNames> {
        self.frames.names(&Heap::new(self.memory, &self.version), frame, now)
    }

    fn describe(&self, description: &mut Description) {
        description.cpython = self.vm;
    }

    fn interpreted(
        &mut self,
        thread_pointer: u64,
        max_frames: u64,
        now: u64,
    ) -> Option<Vec<Frame>> {
        let heap = || Heap::new(self.memory, &self.version);
        self.states.list(&heap(), &self.vm, now);
        Some(self.states.walk(&heap(), &self.vm, thread_pointer, max_frames))
    }

    fn observe(&mut self, subject: &Subject, now: u64) {
        if self.threads.observe(subject, false, now) || now >= self.revisit {
            self.revisit = now + (now - self.attached).max(PAUSE);
            self.look_soon(now);
        }
    }

    fn retire(&mut self, subject: &Subject, has_departed: bool, context: &mut Context) {
        if self.threads.observe(subject, has_departed, context.now) {
            self.look_soon(context.now);
        }
    }

    fn due(&self) -> Option<u64> {
        self.due
    }

    fn advance(&mut self, context: &mut Context) {
        if self.due.is_none_or(|due| due > context.now) {
            return;
        }
        let [heap, second] = [(); 2].map(|()| Heap::new(self.memory, &self.version));
        self.modules.update(&heap, &self.vm);
        let are_all_due = std::mem::take(&mut self.are_all_due);
        let threading = self.modules.threading.map(|module| heap.object(module));
        let is_seeking = threading.is_some_and(|it| self.threads.read(it, &second, are_all_due));
        self.rested = context.now + PAUSE + (heap.effort() + second.effort()) * PAUSE_FOR_EFFORT;
        self.due = is_seeking.then_some(self.rested);
    }

    fn refresh(&mut self, now: u64) {
        (self.due, self.are_all_due) = (Some(now), true);
    }

    fn task(&self, subject: &Subject) -> Option<Task> {
        self.threads.name(subject).map(Task::named)
    }

    fn labels_at(&mut self, subject: &Subject, at: u64, now: u64) -> Option<Arc<Labels>> {
        // A worker runs its tasks on its main thread. Another may be left from an earlier task.
        let module = self.modules.task_context.filter(|_| subject.tid == subject.process.pid)?;
        self.spark.labels_at(Heap::new(self.memory, &self.version).object(module), at, now)
    }

    fn is_worker(&self) -> bool {
        self.modules.task_context.is_some()
    }

    fn forget_before(&mut self, time: u64, context: &mut Context) {
        self.threads.forget_before(time);
        self.frames.tidy(context.now);
    }
}
