//! The processes that have runtimes. Any other process costs a lookup that fails.

use std::sync::Arc;

use profiler_common::identity::{ProcessId, Subject};
use profiler_common::record::WholeName;
use profiler_common::runtime::Description;
use profiler_model::Labels;
use profiler_unwind::Frame;
use rustc_hash::FxHashMap;

use super::process::{Logged, Process};
use super::{Context, FrameNames, KINDS, Runtime};
use crate::code::{AddressSpace, Binary, Catalog};
use crate::kernel::{KernelClock, RuntimeMaps};
use crate::label::{Rules, Task};
use crate::metrics::Metrics;

pub struct Runtimes {
    processes: FxHashMap<ProcessId, Process>,
    logged: Logged,
    maps: RuntimeMaps,
    clock: KernelClock,
    metrics: Arc<Metrics>,
}

impl Runtimes {
    pub fn new(maps: RuntimeMaps, clock: KernelClock, metrics: Arc<Metrics>) -> Self {
        Self { processes: FxHashMap::default(), logged: Logged::default(), maps, clock, metrics }
    }

    /// Whether the process has been examined, and had a clue.
    pub fn knows(&self, process: ProcessId) -> bool {
        self.processes.contains_key(&process)
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    /// Whether a stack through this file calls for [`Runtimes::examine`].
    pub fn is_clue(&self, process: ProcessId, file: &Arc<Binary>) -> bool {
        KINDS.iter().enumerate().any(|(index, kind)| {
            (kind.is_clue)(&file.name)
                && self.processes.get(&process).is_none_or(|it| it.is_new_clue(index, file))
        })
    }

    /// Attaches to the process's runtimes, if it has any.
    pub fn examine(&mut self, id: ProcessId, space: &AddressSpace, catalog: &mut Catalog) {
        for (index, kind) in KINDS.iter().enumerate() {
            for library in space.libraries(kind.is_clue, catalog) {
                let now = self.clock.now();
                let process = self.processes.entry(id).or_insert_with(|| Process::new(id, now));
                if process.is_new_clue(index, &library.binary) {
                    catalog.prepare(library.binary.key);
                    process.add_clue(index, library);
                    let mut context = Context { maps: &mut self.maps, metrics: &self.metrics, now };
                    process.attach(&mut context, &mut self.logged);
                }
            }
        }
    }

    /// Runs `action` on the process, if it has had a clue.
    fn with<T>(
        &mut self,
        id: ProcessId,
        action: impl FnOnce(&mut Process, &mut Context) -> T,
    ) -> Option<T> {
        let process = self.processes.get_mut(&id)?;
        process.seen = self.clock.now();
        let now = process.seen;
        Some(action(process, &mut Context { maps: &mut self.maps, metrics: &self.metrics, now }))
    }

    fn ask<T>(
        &mut self,
        id: ProcessId,
        mut question: impl FnMut(&mut dyn Runtime, u64) -> Option<T>,
    ) -> Option<T> {
        self.with(id, |process, context| {
            process.ask(context, |runtime, context| question(runtime, context.now))
        })?
    }

    fn tell(&mut self, id: ProcessId, news: impl FnMut(&mut dyn Runtime, &mut Context)) {
        self.with(id, |process, context| process.tell(context, news));
    }

    fn tell_all(&mut self, mut news: impl FnMut(&mut dyn Runtime, &mut Context)) {
        let mut context =
            Context { maps: &mut self.maps, metrics: &self.metrics, now: self.clock.now() };
        for process in self.processes.values_mut() {
            process.tell(&mut context, &mut news);
        }
    }

    pub fn description(&self, process: ProcessId) -> Option<&Description> {
        self.processes.get(&process)?.description()
    }

    /// By the thread's runtime or else the kernel's name for it, and then by the rules.
    pub fn task_of(&self, subject: &Subject, rules: &Rules) -> Task {
        let process = self.processes.get(&subject.process);
        let task = process.and_then(|it| it.runtimes().find_map(|runtime| runtime.task(subject)));
        let mut task = task.unwrap_or_else(|| Task::of_comm(&subject.comm));
        let application =
            process.and_then(|it| self.application_of(it.employers?, subject.process));
        for (name, value) in application.into_iter().flat_map(Labels::iter) {
            task.labels.set(name, value);
        }
        rules.apply(&mut task);
        task
    }

    /// A PID that was reused since the worker started is another's.
    fn application_of(&self, employers: [u32; 2], worker: ProcessId) -> Option<&Labels> {
        let is_employer =
            |id: &ProcessId| employers.contains(&id.pid) && id.started <= worker.started;
        let employers = self.processes.iter().filter(|(id, _)| is_employer(id));
        employers.flat_map(|(_, process)| process.runtimes()).find_map(Runtime::application)
    }

    pub fn labels_at(&mut self, subject: &Subject, at: u64) -> Option<Arc<Labels>> {
        self.ask(subject.process, |runtime, now| runtime.labels_at(subject, at, now))
    }

    pub fn interpreted(
        &mut self,
        process: ProcessId,
        thread_pointer: u64,
        max_frames: u64,
    ) -> Vec<Frame> {
        let entries = self.ask(process, |it, now| it.interpreted(thread_pointer, max_frames, now));
        entries.unwrap_or_default()
    }

    pub fn frame(&mut self, process: ProcessId, frame: Frame) -> Option<FrameNames> {
        self.ask(process, |runtime, now| runtime.frame(frame, now))
    }

    pub fn observe(&mut self, subject: &Subject) {
        self.tell(subject.process, |runtime, context| runtime.observe(subject, context.now));
    }

    /// The same for a thread that is known to live. Its process may have outlived its main thread, or
    /// have found the kernel's map full.
    pub fn observe_living(&mut self, subject: &Subject) {
        self.with(subject.process, |process, context| {
            process.publish(context.maps);
            process.tell(context, |runtime, context| runtime.observe(subject, context.now));
        });
    }

    pub fn retire(&mut self, subject: &Subject, has_departed: bool) {
        self.tell(subject.process, |runtime, context| {
            runtime.retire(subject, has_departed, context);
        });
        if has_departed && subject.tid == subject.process.pid {
            self.note_end(subject.process);
        }
    }

    /// Frees the process's place in the kernel at once. Its names stay until its last window has closed.
    pub fn note_end(&mut self, process: ProcessId) {
        self.with(process, |process, context| process.withdraw(context.maps));
    }

    pub fn take_name(&mut self, name: &WholeName) {
        self.tell(name.subject.process, |runtime, context| runtime.take_name(name, context.now));
    }

    /// Nanoseconds until [`Runtimes::advance`] has something to do.
    pub fn next_look(&self) -> Option<u64> {
        let due = self.processes.values().filter_map(Process::due).min()?;
        Some(due.saturating_sub(self.clock.now()))
    }

    pub fn advance(&mut self) {
        let now = self.clock.now();
        let mut context = Context { maps: &mut self.maps, metrics: &self.metrics, now };
        for process in self.processes.values_mut() {
            if process.due().is_some_and(|due| due <= now) {
                process.attach(&mut context, &mut self.logged);
                process.tell(&mut context, |runtime, context| runtime.advance(context));
                process.find_employers();
            }
        }
    }

    pub fn refresh(&mut self) {
        self.tell_all(|runtime, context| runtime.refresh(context.now));
    }

    pub fn is_reading(&self) -> bool {
        self.processes.values().flat_map(Process::runtimes).any(Runtime::is_reading)
    }

    pub fn forget_before(&mut self, time: u64) {
        self.tell_all(|runtime, context| runtime.forget_before(time, context));
        for (_, mut process) in self.processes.extract_if(|_, process| process.seen < time) {
            process.withdraw(&mut self.maps);
        }
    }
}
