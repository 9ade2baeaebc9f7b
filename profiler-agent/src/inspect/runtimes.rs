//! The runtimes of one process, from the first sight of their files on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use profiler_common::identity::{ProcessId, Subject};
use profiler_common::lock::LockKey;
use profiler_common::place::PodKey;
use profiler_common::record::{Parked, WholeName};
use profiler_common::runtime::Description;
use profiler_model::Labels;
use profiler_unwind::{FileKey, Frame};

use crate::binary::{Binary, Export};
use crate::facts::{FrameNames, JobReport, RuntimeFacts, Stack};
use crate::health::Problem;
use crate::inspect::files::{AddressSpace, Library};
use crate::inspect::runtime::{
    Attachment, Context, Refusal, Runtime, RuntimeLock, ThreadSource, cpython, hotspot, perf_map,
};
use crate::inspect::tools::Tools;
use crate::inspect::{framework, service};
use crate::metrics::{Fallback, Lost};
use crate::time::Moment;

/// The first pause before a runtime that is still starting is looked at again. Each is half as long again.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Ten minutes, as touching a large heap can take several.
const MAX_ATTEMPTS: u32 = 1200;
const MAX_CANDIDATES: usize = 8;
const MALFORMED: &str = "its runtime's data is malformed";

struct Kind {
    /// Whether a mapped file of this name suggests that a process has it.
    is_sign: fn(&str) -> bool,
    /// What shows it in a file of any name.
    export: Option<Export>,
    /// It takes that file, and the time now.
    attach: fn(ProcessId, &Library, Moment) -> Attachment,
    /// What is counted if it is not understood.
    fallback: Fallback,
}

impl Kind {
    fn may_be_in(&self, file: &Binary) -> bool {
        (self.is_sign)(&file.name) || file.runtime.get().is_some_and(|it| Some(*it) == self.export)
    }
}

/// Where two runtimes of a process have a name for a thread, the earlier one's counts.
static KINDS: [Kind; 3] = [
    Kind {
        is_sign: |file| file == "libjvm.so",
        export: Some(Export::HotSpot),
        attach: |process, library, now| {
            hotspot::attach(process, library, now, framework::on_the_jvm())
        },
        fallback: Fallback::UnknownJvm,
    },
    Kind {
        is_sign: cpython::is_interpreter,
        export: Some(Export::CPython),
        attach: |process, library, now| {
            cpython::attach(process, library, now, framework::in_python())
        },
        fallback: Fallback::UnknownPython,
    },
    Kind {
        is_sign: |file| file == Binary::ANONYMOUS_NAME,
        export: None,
        attach: |process, _, _| Ok(perf_map::attach(process)),
        fallback: Fallback::PerfMap,
    },
];

enum State {
    Starting {
        attempts: u32,
        due: Moment,
    },
    Attached(Box<dyn Runtime>),
    /// With the reason, unless the file is no runtime's.
    Refused(Option<String>),
}

/// A file that suggests a runtime, and what came of it.
struct Candidate {
    /// An index of [`KINDS`].
    kind: usize,
    library: Library,
    state: State,
}

pub struct Runtimes {
    id: ProcessId,
    pub pod: PodKey,
    candidates: Vec<Candidate>,
    /// Absent if no runtime has anything to tell the unwinder.
    description: Option<Box<Description>>,
    is_published: bool,
    /// See [`RuntimeFacts::ancestors`].
    ancestors: Option<[u32; 2]>,
}

fn context(tools: &Tools) -> Context<'_> {
    Context { maps: &tools.maps, metrics: &tools.metrics, now: tools.clock.now() }
}

impl Runtimes {
    pub fn new(subject: Subject) -> Self {
        let (id, pod) = (subject.process, subject.place.pod);
        Self {
            id,
            pod,
            candidates: Vec::new(),
            description: None,
            is_published: false,
            ancestors: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.candidates.is_empty()
    }

    /// Whether a stack through this file calls for [`Runtimes::examine`].
    pub fn is_new_sign(&self, file: &Binary) -> bool {
        KINDS
            .iter()
            .enumerate()
            .any(|(index, kind)| kind.may_be_in(file) && self.is_untried(index, file))
    }

    fn is_untried(&self, kind: usize, file: &Binary) -> bool {
        let settles = |it: &Candidate| {
            it.kind == kind
                && (it.library.binary.key == file.key || !matches!(it.state, State::Refused(_)))
        };
        self.candidates.len() < MAX_CANDIDATES && !self.candidates.iter().any(settles)
    }

    /// Attaches to the process's runtimes, if it has any.
    pub fn examine(&mut self, space: &AddressSpace, tools: &Tools) {
        for (index, kind) in KINDS.iter().enumerate() {
            for library in space.libraries(kind.is_sign, &tools.catalog) {
                if kind.may_be_in(&library.binary) && self.is_untried(index, &library.binary) {
                    tools.catalog.prepare(library.binary.key);
                    self.candidates.push(Candidate {
                        kind: index,
                        library,
                        state: State::Starting { attempts: 0, due: Moment::ZERO },
                    });
                    self.candidates.sort_by_key(|it| it.kind);
                    self.attach(tools);
                }
            }
        }
    }

    /// Attaches to the runtimes that were starting and are due for another look.
    fn attach(&mut self, tools: &Tools) {
        let (id, now, mut has_changed) = (self.id, tools.clock.now(), false);
        for Candidate { kind, library, state } in &mut self.candidates {
            let State::Starting { attempts, due } = state else { continue };
            if *due > now {
                continue;
            }
            let kind = &KINDS[*kind];
            let attached = catch_unwind(AssertUnwindSafe(|| (kind.attach)(id, library, now)));
            *state = match attached.unwrap_or_else(|_| Err(Refusal::Unknown(MALFORMED.into()))) {
                Ok(runtime) => State::Attached(runtime),
                Err(Refusal::NotYet) if *attempts < MAX_ATTEMPTS => {
                    *due = now
                        + (0..*attempts)
                            .fold(FIRST_PAUSE, |pause, _| LONGEST_PAUSE.min(pause + pause / 2));
                    *attempts += 1;
                    continue;
                }
                Err(Refusal::NotYet) => State::Refused(Some("it has not started".to_owned())),
                Err(Refusal::Unknown(reason)) => State::Refused(Some(reason)),
                Err(Refusal::Absent) => State::Refused(None),
            };
            has_changed = true;
            if matches!(state, State::Refused(Some(_))) {
                tools.metrics.fall_back(kind.fallback);
            }
        }
        if has_changed {
            self.describe(tools);
            self.complain(tools);
        }
    }

    /// A program that starts again and again is one problem.
    fn complain(&mut self, tools: &Tools) {
        let (pid, pod) = (self.id.pid, self.pod);
        let note = |key: String, text| {
            tools.metrics.health.problems.note(Problem {
                key: format!("{pod:?} {key}"),
                pod,
                text,
                lasts: Problem::LASTING,
            });
        };
        for Candidate { library: Library { binary, .. }, state, .. } in &self.candidates {
            if let State::Refused(Some(reason)) = state {
                let remedy = if binary.pin.is_some() {
                    "Use a version that the agent supports, or a newer agent"
                } else {
                    "Check its mount, and --volume-memory"
                };
                let text = format!(
                    "process {pid} shows only native frames, as its {} is not understood: {reason}. {remedy}",
                    binary.name
                );
                note(format!("{:?} {reason}", binary.key), text);
            }
        }
        if let Some(text) = self.ask(tools, |runtime, _| runtime.job()?.misunderstanding()) {
            note(
                format!("{pid} framework"),
                format!(
                    "in process {pid}, {text}. Use a version that the agent supports, or a newer agent"
                ),
            );
        }
    }

    fn describe(&mut self, tools: &Tools) {
        let mut description = Description::default();
        for candidate in &mut self.candidates {
            if let State::Attached(runtime) = &mut candidate.state {
                runtime.frames().describe(&mut description);
            }
        }
        let is_empty = bytemuck::bytes_of(&description).iter().all(|&byte| byte == 0);
        self.description = (!is_empty).then(|| Box::new(description));
        if is_empty {
            self.withdraw(tools);
        }
        // A new one takes the old one's place at once.
        self.is_published = false;
        if !self.publish(tools) {
            tools.metrics.lose(Lost::RuntimesFull, 1);
        }
    }

    pub fn description(&self) -> Option<&Description> {
        self.description.as_deref()
    }

    /// Gives the kernel the description unless it has it, and says whether there was room.
    fn publish(&mut self, tools: &Tools) -> bool {
        let Some(description) = &self.description else { return true };
        self.is_published = self.is_published || tools.maps.describe(self.id, description);
        self.is_published
    }

    /// Frees the process's place in the kernel at once. Its names stay until its last window has closed.
    pub fn withdraw(&mut self, tools: &Tools) {
        if std::mem::take(&mut self.is_published) {
            tools.maps.forget(self.id);
        }
    }

    /// The first answer of a runtime. Whatever garbage in a process does to its reader costs only that
    /// process's names.
    fn ask<T>(
        &mut self,
        tools: &Tools,
        mut question: impl FnMut(&mut dyn Runtime, &Context) -> Option<T>,
    ) -> Option<T> {
        for index in 0..self.candidates.len() {
            let Candidate { kind, state, .. } = &mut self.candidates[index];
            let State::Attached(runtime) = state else { continue };
            match catch_unwind(AssertUnwindSafe(|| question(&mut **runtime, &context(tools)))) {
                Ok(None) => {}
                Ok(answer) => return answer,
                Err(_) => {
                    tools.metrics.fall_back(KINDS[*kind].fallback);
                    *state = State::Refused(Some(MALFORMED.to_owned()));
                    self.describe(tools);
                }
            }
        }
        None
    }

    fn tell(&mut self, tools: &Tools, mut news: impl FnMut(&mut dyn Runtime, &Context)) {
        self.ask(tools, |runtime, context| {
            news(runtime, context);
            None::<()>
        });
    }

    fn tell_threads(
        &mut self,
        tools: &Tools,
        mut news: impl FnMut(&mut dyn ThreadSource, &Context),
    ) {
        self.tell(tools, |runtime, context| {
            runtime.threads().into_iter().for_each(|threads| news(threads, context));
        });
    }

    pub fn frame(&mut self, frame: Frame, tools: &Tools) -> Option<FrameNames> {
        self.ask(tools, |runtime, context| runtime.frames().names(frame, context.now))
    }

    pub fn interpreted(&mut self, thread_pointer: u64, tools: &Tools) -> Vec<Frame> {
        let entries = self.ask(tools, |it, context| {
            it.frames().interpreted(thread_pointer, tools.max_frames(), context.now)
        });
        entries.unwrap_or_default()
    }

    pub fn labels_at(
        &mut self,
        subject: &Subject,
        at: Moment,
        tools: &Tools,
    ) -> Option<Arc<Labels>> {
        self.ask(tools, |runtime, context| runtime.job()?.labels_at(subject, at, context.now))
    }

    pub fn awaited_lock(
        &mut self,
        subject: &Subject,
        parked: &Parked,
        tools: &Tools,
    ) -> Option<RuntimeLock> {
        self.ask(tools, |runtime, context| runtime.locks()?.awaited(subject, parked, context.now))
    }

    pub fn held_lock(
        &mut self,
        subject: &Subject,
        thread_pointer: u64,
        tools: &Tools,
    ) -> Option<LockKey> {
        self.ask(tools, |runtime, _| runtime.locks()?.held(subject, thread_pointer))
    }

    pub fn lock_class(&mut self, bits: u64, tools: &Tools) -> Option<Arc<str>> {
        (bits != 0).then_some(())?;
        let (name, has_learned) = self.ask(tools, |runtime, _| runtime.locks()?.class(bits))?;
        if has_learned {
            self.describe(tools);
        }
        Some(name)
    }

    pub fn observe(&mut self, subject: &Subject, tools: &Tools) {
        self.tell_threads(tools, |threads, context| threads.observe(subject, context.now));
    }

    /// The same for threads that are known to live. Their process may have outlived its main thread, or
    /// have found the kernel's map full.
    pub fn observe_living(&mut self, subjects: &[Subject], tools: &Tools) {
        self.publish(tools);
        self.tell_threads(tools, |threads, context| {
            for subject in subjects {
                threads.observe(subject, context.now);
            }
        });
    }

    pub fn note_wait(&mut self, subject: &Subject, start: Moment, stack: &Stack, tools: &Tools) {
        self.tell(tools, |runtime, _| {
            runtime.job().into_iter().for_each(|job| job.note_wait(subject, start, stack));
        });
    }

    pub fn end_window(&mut self, end: Moment, tools: &Tools) -> Vec<JobReport> {
        let mut reports = Vec::new();
        self.tell(tools, |runtime, _| {
            reports.extend(runtime.job().into_iter().flat_map(|job| job.end_window(end)));
        });
        reports
    }

    pub fn retire(&mut self, subject: &Subject, at: Moment, has_departed: bool, tools: &Tools) {
        self.tell(tools, |runtime, _| {
            runtime.job().into_iter().for_each(|job| job.note_retirement(subject, at));
        });
        self.tell_threads(tools, |threads, context| threads.retire(subject, has_departed, context));
        if has_departed && subject.tid == subject.process.pid {
            self.withdraw(tools);
        }
    }

    pub fn take_name(&mut self, name: &WholeName, tools: &Tools) {
        self.tell_threads(tools, |threads, context| threads.take_name(name, context.now));
    }

    pub fn is_reading(&mut self, tools: &Tools) -> bool {
        self.ask(tools, |runtime, _| runtime.threads()?.is_reading().then_some(())).is_some()
    }

    pub fn facts(&mut self, subjects: &[Subject], tools: &Tools) -> RuntimeFacts {
        let task = |subject: &Subject| {
            Some((*subject, Arc::new(self.ask(tools, |it, _| it.threads()?.task(subject))?)))
        };
        let tasks = subjects.iter().filter_map(task).collect();
        let application = self.ask(tools, |runtime, _| runtime.job()?.application().cloned());
        let is_jvm = self.candidates.iter().any(|it| {
            KINDS[it.kind].export == Some(Export::HotSpot) && matches!(it.state, State::Attached(_))
        });
        RuntimeFacts { tasks, application, ancestors: self.ancestors, is_jvm, reports: Vec::new() }
    }

    /// When there is next something to attach to or to read.
    pub fn due(&self) -> Option<Moment> {
        let dues = self.candidates.iter().filter_map(|candidate| match &candidate.state {
            State::Starting { due, .. } => Some(*due),
            State::Attached(runtime) => runtime.due(),
            State::Refused(_) => None,
        });
        dues.min()
    }

    /// Says whether anything was due.
    pub fn advance(&mut self, tools: &Tools) -> bool {
        if self.due().is_none_or(|due| due > tools.clock.now()) {
            return false;
        }
        self.attach(tools);
        self.tell(tools, |runtime, context| runtime.advance(context));
        // Who started a worker can be found only while it lives.
        if self.ancestors.is_none()
            && self.ask(tools, |it, _| it.job()?.is_worker().then_some(())).is_some()
        {
            let parent = service::parent_of(self.id.pid).unwrap_or(0);
            self.ancestors = Some([parent, service::parent_of(parent).unwrap_or(0)]);
        }
        true
    }

    pub fn refresh(&mut self, tools: &Tools) {
        self.tell(tools, |runtime, context| runtime.refresh(context.now));
    }

    /// A window that began at `start` has closed.
    pub fn tidy(&mut self, start: Moment, tools: &Tools) {
        self.complain(tools);
        // A file that could not be read gets another try.
        self.candidates.retain(|it| {
            it.library.binary.pin.is_some()
                || !matches!(it.state, State::Refused(_))
                || it.library.binary.key == FileKey::ANONYMOUS
        });
        self.tell(tools, |runtime, context| runtime.forget_before(start, context));
    }

    /// Takes all that is the process's out of the kernel.
    pub fn forget(&mut self, tools: &Tools) {
        self.tell(tools, |runtime, context| runtime.forget_before(Moment::NEVER, context));
        self.withdraw(tools);
    }
}
