//! CPython, read from outside with no flags and no module of ours in it.

mod dict;
mod frames;
mod heap;
mod identify;
mod layout;
mod lines;
mod locks;
mod modules;
pub mod object;
mod qualnames;
mod states;
mod threads;
mod versions;

use std::sync::Arc;
use std::time::Duration;

use profiler_common::identity::{ProcessId, Subject};
use profiler_common::lock::{Gil, LockKey, LockKind, python_mutex};
use profiler_common::record::Parked;
use profiler_common::runtime::Description;
use profiler_model::Labels;
use profiler_unwind::Frame;
use profiler_unwind::cpython::CPython;
use rustc_hash::FxHashMap;

use self::frames::Frames;
use self::heap::Heap;
pub use self::identify::is_interpreter;
use self::layout::Version;
use self::modules::Modules;
use self::object::Object;
use self::states::States;
use self::threads::Threads;
use super::{
    Attachment, Context, FrameNames, FrameSource, JobSource, LockSource, Refusal, Runtime,
    RuntimeLock, ThreadSource,
};
use crate::facts::Task;
use crate::inspect::files::Library;
use crate::inspect::memory::ProcessMemory;
use crate::time::Moment;

const THREADING: &str = "threading";
/// The least pause between two looks at the threads.
const PAUSE: Duration = Duration::from_millis(5);
/// The pause grows by this for each unit of [`Heap::effort`], which holds the looks to about 1% of a CPU.
const PAUSE_FOR_EFFORT: Duration = Duration::from_micros(4);

/// A framework whose workers are Python processes.
pub trait Framework: Send {
    /// The module whose import makes a process such a worker.
    fn module(&self) -> &'static str;

    /// The labels of a stack of the main thread that was taken `at` that time, or else now.
    fn labels_at(&mut self, module: Object, at: Moment, now: Moment) -> Option<Arc<Labels>>;
}

struct Python {
    memory: ProcessMemory,
    version: Version,
    vm: CPython,
    gil: Gil,
    /// Of `threading`'s locks. They are looked for once a window, if any is waited for.
    holders: Option<FxHashMap<u64, Option<u32>>>,
    frames: Frames,
    states: States,
    modules: Modules,
    threads: Threads,
    frameworks: Vec<Box<dyn Framework>>,
    due: Option<Moment>,
    are_all_due: bool,
    /// New threads are not looked for before this.
    rested: Moment,
    attached: Moment,
    /// When a sample next makes a look due. A young process is still importing, and may not last a window.
    revisit: Moment,
}

pub fn attach(
    process: ProcessId,
    library: &Library,
    now: Moment,
    frameworks: Vec<Box<dyn Framework>>,
) -> Attachment {
    let memory = ProcessMemory { tid: process.pid };
    let (version, vm) = identify::identify(memory, library)?;
    let program = std::fs::read_link(format!("/proc/{}/exe", process.pid)).unwrap_or_default();
    let program = program.file_name().unwrap_or_default().to_string_lossy();
    Ok(Box::new(Python {
        memory,
        version,
        vm,
        gil: find_gil(memory, &version, &vm).ok_or(Refusal::NotYet)?,
        holders: None,
        frames: Frames::new(vm),
        states: States::default(),
        modules: Modules::new(frameworks.iter().map(|it| it.module()).chain([THREADING])),
        threads: Threads::new(identify::is_program(&program)),
        frameworks,
        due: Some(now),
        are_all_due: false,
        rested: now,
        attached: now,
        revisit: now,
    }))
}

/// The main interpreter's.
fn find_gil(memory: ProcessMemory, version: &Version, vm: &CPython) -> Option<Gil> {
    let (heap, layout) = (Heap::new(memory, version), &version.layout);
    let address = if layout.interpreter_gil == 0 {
        vm.interpreters
            .wrapping_sub(layout.runtime_interpreters.into())
            .wrapping_add(layout.runtime_gil.into())
    } else {
        heap.pointer(states::interpreters(&heap, vm).last()?, layout.interpreter_gil)?
    };
    Some(Gil { address })
}

impl Python {
    fn look_soon(&mut self, now: Moment) {
        self.due = self.due.or(Some(now.max(self.rested)));
    }
}

impl Runtime for Python {
    fn frames(&mut self) -> &mut dyn FrameSource {
        self
    }

    fn threads(&mut self) -> Option<&mut dyn ThreadSource> {
        Some(self)
    }

    fn job(&mut self) -> Option<&mut dyn JobSource> {
        Some(self)
    }

    fn locks(&mut self) -> Option<&mut dyn LockSource> {
        Some(self)
    }

    fn due(&self) -> Option<Moment> {
        self.due
    }

    fn advance(&mut self, context: &Context) {
        if self.due.is_none_or(|due| due > context.now) {
            return;
        }
        let [heap, second] = [(); 2].map(|()| Heap::new(self.memory, &self.version));
        self.modules.update(&heap, &self.vm);
        let are_all_due = std::mem::take(&mut self.are_all_due);
        let threading = self.modules.get(THREADING).map(|module| heap.object(module));
        let is_seeking = threading.is_some_and(|it| self.threads.read(it, &second, are_all_due));
        let effort = u32::try_from(heap.effort() + second.effort()).unwrap_or(u32::MAX);
        self.rested = context.now + PAUSE + PAUSE_FOR_EFFORT * effort;
        self.due = is_seeking.then_some(self.rested);
    }

    fn refresh(&mut self, now: Moment) {
        (self.due, self.are_all_due, self.holders) = (Some(now), true, None);
    }

    fn forget_before(&mut self, time: Moment, context: &Context) {
        self.threads.forget_before(time);
        self.frames.tidy(context.now);
    }
}

impl FrameSource for Python {
    fn names(&mut self, frame: Frame, now: Moment) -> Option<FrameNames> {
        self.frames.names(&Heap::new(self.memory, &self.version), frame, now)
    }

    fn describe(&self, description: &mut Description) {
        (description.cpython, description.gil) = (self.vm, self.gil);
    }

    fn interpreted(
        &mut self,
        thread_pointer: u64,
        max_frames: u64,
        now: Moment,
    ) -> Option<Vec<Frame>> {
        let heap = || Heap::new(self.memory, &self.version);
        self.states.list(&heap(), &self.vm, now);
        Some(self.states.walk(&heap(), &self.vm, thread_pointer, max_frames))
    }
}

impl LockSource for Python {
    fn awaited(&mut self, subject: &Subject, parked: &Parked, now: Moment) -> Option<RuntimeLock> {
        let (futex, process) = (parked.syscall.arguments[0], &subject.process);
        if self.gil.has(futex) {
            return Some(RuntimeLock { key: self.gil.key(process), ..RuntimeLock::default() });
        }
        let heap = || Heap::new(self.memory, &self.version);
        self.states.list(&heap(), &self.vm, now);
        self.states
            .of(parked.thread_pointer)
            .filter(|&state| locks::may_contend(&heap(), state))?;
        let mutex = python_mutex(futex, parked.cursor.sp, &mut { self.memory })
            .filter(|_| self.vm.minor >= 13);
        let holders =
            self.holders.get_or_insert_with(|| locks::holders(&heap(), self.states.all()));
        let owner = holders.get(&mutex.unwrap_or(futex)).copied().flatten();
        let key = match mutex {
            Some(mutex) => LockKey::new(LockKind::Blocker, process, mutex),
            None => {
                owner.map(|_| LockKey::of_futex(process, futex, parked.syscall.arguments[1]))?
            }
        };
        Some(RuntimeLock { key, owner, ..RuntimeLock::default() })
    }

    fn held(&mut self, subject: &Subject, thread_pointer: u64) -> Option<LockKey> {
        let state = self.gil.holder(&mut self.memory).ok().filter(|&it| it != 0)?;
        let id = self.memory.pointer(state, self.vm.thread_id.into())?;
        CPython::is_thread(id, thread_pointer).then(|| self.gil.key(&subject.process))
    }
}

impl ThreadSource for Python {
    fn observe(&mut self, subject: &Subject, now: Moment) {
        if self.threads.observe(subject, false, now) || now >= self.revisit {
            self.revisit = now + (now - self.attached).max(PAUSE);
            self.look_soon(now);
        }
    }

    fn retire(&mut self, subject: &Subject, has_departed: bool, context: &Context) {
        if self.threads.observe(subject, has_departed, context.now) {
            self.look_soon(context.now);
        }
    }

    fn task(&self, subject: &Subject) -> Option<Task> {
        self.threads.name(subject).map(Task::named)
    }
}

impl JobSource for Python {
    fn labels_at(&mut self, subject: &Subject, at: Moment, now: Moment) -> Option<Arc<Labels>> {
        // A worker runs its tasks on its main thread. Another may be left from an earlier task.
        (subject.tid == subject.process.pid).then_some(())?;
        self.frameworks.iter_mut().find_map(|framework| {
            let module = self.modules.get(framework.module())?;
            framework.labels_at(Heap::new(self.memory, &self.version).object(module), at, now)
        })
    }

    fn is_worker(&self) -> bool {
        self.frameworks.iter().any(|framework| self.modules.get(framework.module()).is_some())
    }
}
