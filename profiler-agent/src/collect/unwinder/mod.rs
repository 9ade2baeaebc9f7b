//! Completes the stacks that the kernel could not: those through files whose rules it lacked, and those
//! of threads that have not run.

mod spaces;
mod walk;
mod weave;

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use profiler_common::control::Settings;
use profiler_common::identity::{Subject, ThreadId};
use profiler_common::record::{Parked, Reading, Sample, StackCopy, kind};
use profiler_unwind::{End, FileKey};
use rustc_hash::FxHashMap;

use self::spaces::Spaces;
use self::walk::walk;
use self::weave::weave;
use super::memory::{Copied, Live};
use crate::code::{AddressSpace, Binary, Catalog};
use crate::kernel::KernelClock;
use crate::kernel::records::Trace;
use crate::metrics::{Lost, Metrics};
use crate::runtime::Runtimes;
use crate::window::{Stack, Stacks};

/// The most stack copies held while rules are built, at 32 KiB each.
const MAX_COPIES: usize = 512;

/// A stack copy, and the process's mappings from about that time if they could be read.
struct Snapshot {
    copy: Box<StackCopy>,
    space: Option<Rc<AddressSpace>>,
}

struct Unfinished {
    sample: Box<Sample>,
    trace: Trace,
    snapshot: Option<Snapshot>,
}

pub struct Unwinder {
    pub catalog: Catalog,
    pub runtimes: Runtimes,
    spaces: Spaces,
    settings: Settings,
    /// Copies whose sample comes next.
    copies: FxHashMap<(ThreadId, u64), Snapshot>,
    /// Stacks taken at switch-out, whose wait has yet to end.
    started: FxHashMap<ThreadId, Unfinished>,
    awaiting_rules: Vec<Unfinished>,
    finished: VecDeque<(Box<Sample>, Arc<Stack>)>,
    stacks: Stacks,
    metrics: Arc<Metrics>,
}

impl Unwinder {
    pub fn new(
        catalog: Catalog,
        runtimes: Runtimes,
        clock: KernelClock,
        settings: Settings,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            catalog,
            runtimes,
            spaces: Spaces::new(clock),
            settings,
            copies: FxHashMap::default(),
            started: FxHashMap::default(),
            awaiting_rules: Vec::new(),
            finished: VecDeque::new(),
            stacks: Stacks::default(),
            metrics,
        }
    }

    /// Sets the most frames of a stack, and says whether that is more than before.
    pub fn set_depth(&mut self, max_frames: u64) -> bool {
        std::mem::replace(&mut self.settings.max_frames, max_frames) < max_frames
    }

    pub fn note_exec(&mut self, subject: &Subject, executable: FileKey) {
        if self.catalog.get(executable).is_none() {
            self.spaces.watch(subject, &mut self.catalog);
        }
        self.catalog.prepare(executable);
    }

    pub fn take_copy(&mut self, copy: Box<StackCopy>) {
        let space = self.spaces.for_copy(&copy, &mut self.catalog);
        self.catalog.prepare(copy.frame.file);
        self.copies.insert((copy.subject.thread, copy.at), Snapshot { copy, space });
    }

    pub fn take_sample(&mut self, sample: Box<Sample>, trace: Trace) {
        let thread = sample.subject.thread;
        if sample.kind == kind::WAIT_ENDED {
            let started = self.started.remove(&thread);
            let started = started.filter(|started| started.sample.at >= sample.wait.start);
            if let Some(mut started) = started {
                (started.sample.wait, started.sample.subject) = (sample.wait, sample.subject);
                self.finish(started, true);
            } else {
                // A long wait is reported even if it got no stack.
                self.finish(Unfinished { sample, trace, snapshot: None }, true);
            }
            return;
        }
        let snapshot = self.copies.remove(&(thread, sample.at));
        let mut unfinished = Unfinished { sample, trace, snapshot };
        if unfinished.sample.kind == kind::WAIT_STARTED {
            self.resume(&mut unfinished);
            self.started.insert(thread, unfinished);
        } else {
            self.finish(unfinished, true);
        }
    }

    /// A thread that leaves the scope in the middle of a wait never reports its end.
    pub fn note_departure(&mut self, thread: ThreadId) {
        self.started.remove(&thread);
    }

    /// Walks on as far as the rules at hand allow, and drops the copy if that was to the end.
    fn resume(&mut self, unfinished: &mut Unfinished) {
        let Some(Snapshot { copy, space }) = &mut unfinished.snapshot else { return };
        let mut cursor = copy.cursor;
        if let Some(space) = space {
            walk(
                &mut cursor,
                &mut Copied(copy),
                space,
                &mut self.catalog,
                (&self.settings, self.runtimes.description(copy.subject.process)),
                &mut unfinished.trace,
            );
        } else {
            unfinished
                .trace
                .user
                .extend((copy.frame.file != FileKey::ANONYMOUS).then_some(copy.frame));
            unfinished.trace.end = End::Unmapped;
        }
        copy.cursor = cursor;
        if unfinished.trace.end != End::RulesMissing {
            unfinished.snapshot = None;
        }
    }

    fn finish(&mut self, mut unfinished: Unfinished, patient: bool) {
        self.resume(&mut unfinished);
        if let Some(Snapshot { copy, space: Some(space) }) = &unfinished.snapshot {
            if patient && self.awaiting_rules.len() < MAX_COPIES {
                return self.awaiting_rules.push(unfinished);
            }
            self.metrics.lose(Lost::RulesLate, 1);
            unfinished.trace.user.extend(space.frame(copy.cursor.instruction(), &mut self.catalog));
        }
        let stack = self.intern(&unfinished.sample.subject, unfinished.sample.at, unfinished.trace);
        self.finished.push_back((unfinished.sample, stack));
    }

    /// `at` is when the stack was taken.
    fn intern(&mut self, subject: &Subject, at: u64, mut trace: Trace) -> Arc<Stack> {
        let process = subject.process;
        // The kernel walks a fork by its parent's description.
        let is_new_fork = weave(&mut trace) && !self.runtimes.knows(process);
        let has_anonymous = trace.user.iter().any(|frame| frame.file == FileKey::ANONYMOUS);
        if is_new_fork || (has_anonymous && self.runtimes.is_clue(process, Binary::anonymous())) {
            self.examine(subject);
        }
        if self.runtimes.knows(process) {
            trace.owner = trace.user.iter().any(|frame| frame.file.is_private()).then_some(process);
            trace.labels = self.runtimes.labels_at(subject, at);
        }
        let stack = self.stacks.intern(
            trace,
            |key| self.catalog.get(key),
            |frame| self.runtimes.frame(process, frame),
        );
        if stack.files().iter().any(|file| self.runtimes.is_clue(process, file)) {
            self.examine(subject);
        }
        self.runtimes.observe(subject);
        stack
    }

    fn examine(&mut self, subject: &Subject) {
        let read =
            AddressSpace::read(subject.tid).or_else(|_| AddressSpace::read(subject.process.pid));
        if let Ok(space) = read {
            self.runtimes.examine(subject.process, &space, &mut self.catalog);
        }
    }

    pub fn next_finished(&mut self) -> Option<(Box<Sample>, Arc<Stack>)> {
        self.finished.pop_front()
    }

    /// How long the collector may sleep, at most `longest`.
    pub fn patience(&self, longest: u64) -> u64 {
        [self.spaces.next_look(), self.runtimes.next_look()]
            .into_iter()
            .flatten()
            .fold(longest, u64::min)
    }

    /// Takes up the rules that have been built, and the samples that waited for them.
    pub fn advance(&mut self) {
        self.spaces.look_again(&mut self.catalog);
        self.runtimes.advance();
        if self.catalog.install_rules() {
            for unfinished in std::mem::take(&mut self.awaiting_rules) {
                self.finish(unfinished, true);
            }
        }
    }

    /// Whether a sample that counts before `end` still waits for rules.
    pub fn holds_samples_of(&self, end: u64) -> bool {
        self.awaiting_rules.iter().any(|unfinished| unfinished.begins() < end)
    }

    pub fn give_up_before(&mut self, end: u64) {
        for unfinished in std::mem::take(&mut self.awaiting_rules) {
            let patient = unfinished.begins() >= end;
            self.finish(unfinished, patient);
        }
        // Their samples were lost.
        self.copies.retain(|(_, at), _| *at >= end);
    }

    /// The stack of a thread that is off the CPU. There is none if rules are missing and the caller is
    /// `patient`.
    pub fn unwind_parked(
        &mut self,
        reading: &Reading,
        parked: &Parked,
        kernel: &[u64],
        patient: bool,
    ) -> Option<Arc<Stack>> {
        let mut trace = Trace::new(kernel.to_vec(), Vec::new(), End::Root);
        let mut memory = Live::new(reading.subject.tid, parked.stack_top);
        if parked.cursor.pc != 0 {
            trace.end = End::Unmapped;
            if let Some(space) = self.spaces.since(&reading.subject, reading.clock.since) {
                self.runtimes.examine(reading.subject.process, &space, &mut self.catalog);
                trace.user = self.runtimes.interpreted(
                    reading.subject.process,
                    parked.thread_pointer,
                    self.settings.max_frames,
                );
                walk(
                    &mut { parked.cursor },
                    &mut memory,
                    &space,
                    &mut self.catalog,
                    (&self.settings, self.runtimes.description(reading.subject.process)),
                    &mut trace,
                );
            }
        }
        if trace.end == End::RulesMissing && patient {
            return None;
        }
        let stack = self.intern(&reading.subject, u64::MAX, trace);
        self.metrics.count_stack(&stack.trace);
        Some(stack)
    }

    pub fn tidy(&mut self) {
        self.stacks.clear();
        self.spaces.tidy();
        self.catalog.tidy();
    }
}

impl Unfinished {
    fn begins(&self) -> u64 {
        if self.sample.kind == kind::ON_CPU { self.sample.at } else { self.sample.wait.start }
    }
}
