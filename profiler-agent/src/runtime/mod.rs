//! Language runtimes: what a process's own tables say of its frames and its threads.
//!
//! Each runtime is a module that implements [`Runtime`], and a line in [`KINDS`].

pub mod hotspot;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use profiler_common::identity::{ProcessId, Subject};
use profiler_common::record::WholeName;
use profiler_common::runtime::Description;
use profiler_model::FrameKind;
use profiler_unwind::Frame;
use rustc_hash::FxHashMap;

use crate::code::{AddressSpace, Catalog, Library};
use crate::kernel::{KernelClock, RuntimeMaps};
use crate::label::{Rules, Task};
use crate::metrics::{Fallback, Metrics};

/// The first pause before a runtime that is still starting is looked at again. Each is half as long again.
const FIRST_PAUSE: u64 = 5_000_000;
const LONGEST_PAUSE: u64 = 500_000_000;
/// Ten minutes, as touching a large heap can take several.
const MAX_ATTEMPTS: u32 = 1200;
const MALFORMED: &str = "its runtime's data is malformed";

/// A function and those inlined into it, outermost first.
pub type FrameNames = Arc<[(Arc<str>, FrameKind)]>;

/// What a runtime needs from the agent.
pub struct Context<'a> {
    pub maps: &'a mut RuntimeMaps,
    pub metrics: &'a Metrics,
    pub now: u64,
}

/// One process's runtime. Its memory can be read only while the process lives, so it names things as
/// they come, and remembers.
pub trait Runtime {
    /// What the kernel programs need to know of it.
    fn description(&self) -> &Description;
    fn frame(&mut self, frame: Frame, now: u64) -> FrameNames;

    /// The thread was seen under these names.
    fn observe(&mut self, subject: &Subject, now: u64);
    /// It has them no longer.
    fn retire(&mut self, subject: &Subject, has_departed: bool, context: &mut Context);
    fn take_name(&mut self, name: &WholeName, now: u64);

    /// When [`Runtime::advance`] next has something to read.
    fn due(&self) -> Option<u64>;
    /// Reads what is due. The ring has been drained since the last call.
    fn advance(&mut self, context: &mut Context);
    /// A window is about to close, so all that can change is due.
    fn refresh(&mut self, now: u64);
    /// Whether some thread still lacks its name or what its framework knows, and will be looked at again.
    fn is_reading(&self) -> bool;

    fn task(&self, subject: &Subject) -> Task;
    /// Forgets the threads and names that have not been seen since `time`.
    fn forget_before(&mut self, time: u64, context: &mut Context);
}

pub enum Refusal {
    /// It is still starting.
    NotYet,
    /// It is not a runtime or a version that the agent knows, for this reason.
    Unknown(String),
}

type Attachment = Result<Box<dyn Runtime>, Refusal>;

struct Kind {
    /// The library that shows that a process has it.
    library: &'static str,
    /// It takes the time now.
    attach: fn(ProcessId, &Library, u64) -> Attachment,
}

const KINDS: [Kind; 1] = [Kind { library: "libjvm.so", attach: hotspot::attach }];

enum State {
    Starting { kind: &'static Kind, library: Library, attempts: u32, due: u64 },
    Attached(Box<dyn Runtime>),
    Unknown,
}

struct Process {
    state: State,
    seen: u64,
}

impl Process {
    /// Whatever garbage in a process does to its reader costs only that process's names.
    fn run<T>(
        &mut self,
        id: ProcessId,
        context: &mut Context,
        action: impl FnOnce(&mut dyn Runtime, &mut Context) -> T,
    ) -> Option<T> {
        let State::Attached(runtime) = &mut self.state else { return None };
        let result = catch_unwind(AssertUnwindSafe(|| action(&mut **runtime, context))).ok();
        if result.is_none() {
            tracing::warn!(
                "process {} shows only native frames from now on, as {MALFORMED}",
                id.pid
            );
            context.metrics.fall_back(Fallback::UnknownJvm);
            context.maps.forget(id);
            self.state = State::Unknown;
        }
        result
    }
}

pub struct Runtimes {
    processes: FxHashMap<ProcessId, Process>,
    maps: RuntimeMaps,
    clock: KernelClock,
    metrics: Arc<Metrics>,
}

impl Runtimes {
    pub fn new(maps: RuntimeMaps, clock: KernelClock, metrics: Arc<Metrics>) -> Self {
        Self { processes: FxHashMap::default(), maps, clock, metrics }
    }

    /// Whether a stack through the file of this name calls for [`Runtimes::examine`].
    pub fn is_clue(&self, process: ProcessId, file: &str) -> bool {
        KINDS.iter().any(|kind| kind.library == file) && !self.processes.contains_key(&process)
    }

    /// Attaches to the process's runtime, if it has one.
    pub fn examine(&mut self, process: ProcessId, space: &AddressSpace, catalog: &mut Catalog) {
        if self.processes.contains_key(&process) {
            return;
        }
        if let Some((kind, library)) =
            KINDS.iter().find_map(|kind| Some((kind, space.library(kind.library, catalog)?)))
        {
            catalog.prepare(library.binary.key);
            let state = State::Starting { kind, library, attempts: 0, due: 0 };
            self.processes.insert(process, Process { state, seen: self.clock.now() });
            self.try_attach(process);
        }
    }

    fn try_attach(&mut self, id: ProcessId) {
        let Some(Process { state, .. }) = self.processes.get_mut(&id) else { return };
        let State::Starting { kind, library, attempts, due } = state else { return };
        let now = self.clock.now();
        let attached = catch_unwind(AssertUnwindSafe(|| (kind.attach)(id, library, now)));
        let reason = match attached.unwrap_or_else(|_| Err(Refusal::Unknown(MALFORMED.to_owned())))
        {
            Ok(runtime) if self.maps.describe(id, runtime.description()) => {
                *state = State::Attached(runtime);
                return;
            }
            Ok(_) => "too many processes have a runtime".to_owned(),
            Err(Refusal::NotYet) if *attempts < MAX_ATTEMPTS => {
                let longer = |pause: u64, _| LONGEST_PAUSE.min(pause + pause / 2);
                *due = now + (0..*attempts).fold(FIRST_PAUSE, longer);
                *attempts += 1;
                return;
            }
            Err(Refusal::NotYet) => "it has not started".to_owned(),
            Err(Refusal::Unknown(reason)) => reason,
        };
        tracing::warn!(
            "process {} shows only native frames, as its {} is not understood: {reason}",
            id.pid,
            kind.library
        );
        self.metrics.fall_back(Fallback::UnknownJvm);
        *state = State::Unknown;
    }

    fn get(&self, process: ProcessId) -> Option<&dyn Runtime> {
        match &self.processes.get(&process)?.state {
            State::Attached(runtime) => Some(&**runtime),
            State::Starting { .. } | State::Unknown => None,
        }
    }

    /// Runs `action` on the process's runtime, if it has one.
    fn with<T>(
        &mut self,
        id: ProcessId,
        action: impl FnOnce(&mut dyn Runtime, &mut Context) -> T,
    ) -> Option<T> {
        let process = self.processes.get_mut(&id)?;
        process.seen = self.clock.now();
        let now = process.seen;
        process.run(id, &mut Context { maps: &mut self.maps, metrics: &self.metrics, now }, action)
    }

    fn each(&mut self, mut action: impl FnMut(&mut dyn Runtime, &mut Context)) {
        let mut context =
            Context { maps: &mut self.maps, metrics: &self.metrics, now: self.clock.now() };
        for (&id, process) in &mut self.processes {
            process.run(id, &mut context, &mut action);
        }
    }

    pub fn description(&self, process: ProcessId) -> Option<&Description> {
        self.get(process).map(Runtime::description)
    }

    /// By the thread's runtime or else the kernel's name for it, and then by the rules.
    pub fn task_of(&self, subject: &Subject, rules: &Rules) -> Task {
        let runtime = self.get(subject.process);
        let mut task = runtime.map_or_else(|| Task::of_comm(&subject.comm), |it| it.task(subject));
        rules.apply(&mut task);
        task
    }

    pub fn frame(&mut self, process: ProcessId, frame: Frame) -> Option<FrameNames> {
        self.with(process, |runtime, context| runtime.frame(frame, context.now))
    }

    pub fn observe(&mut self, subject: &Subject) {
        self.with(subject.process, |runtime, context| runtime.observe(subject, context.now));
    }

    pub fn retire(&mut self, subject: &Subject, has_departed: bool) {
        self.with(subject.process, |runtime, context| {
            runtime.retire(subject, has_departed, context);
        });
    }

    pub fn take_name(&mut self, name: &WholeName) {
        self.with(name.subject.process, |runtime, context| runtime.take_name(name, context.now));
    }

    /// Nanoseconds until [`Runtimes::advance`] has something to do.
    pub fn next_look(&self) -> Option<u64> {
        let dues = self.processes.values().filter_map(|process| match &process.state {
            State::Starting { due, .. } => Some(*due),
            State::Attached(runtime) => runtime.due(),
            State::Unknown => None,
        });
        Some(dues.min()?.saturating_sub(self.clock.now()))
    }

    pub fn advance(&mut self) {
        let now = self.clock.now();
        let is_due =
            |process: &Process| matches!(process.state, State::Starting { due, .. } if due <= now);
        let starting: Vec<_> = self
            .processes
            .iter()
            .filter(|(_, process)| is_due(process))
            .map(|(&id, _)| id)
            .collect();
        for id in starting {
            self.try_attach(id);
        }
        self.each(|runtime, context| runtime.advance(context));
    }

    pub fn refresh(&mut self) {
        self.each(|runtime, context| runtime.refresh(context.now));
    }

    /// Whether the process has been examined, and had a clue.
    pub fn knows(&self, process: ProcessId) -> bool {
        self.processes.contains_key(&process)
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    pub fn is_reading(&self) -> bool {
        self.processes.keys().filter_map(|&id| self.get(id)).any(Runtime::is_reading)
    }

    pub fn forget_before(&mut self, time: u64) {
        self.each(|runtime, context| runtime.forget_before(time, context));
        for (id, _) in self.processes.extract_if(|_, process| process.seen < time) {
            self.maps.forget(id);
        }
    }
}
