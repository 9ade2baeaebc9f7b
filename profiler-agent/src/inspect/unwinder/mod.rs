//! Completes the stacks of one process that the kernel could not: those through files whose rules it lacked, and those
//! of threads that have not run.

mod spaces;
mod stack_memory;
mod walk;
mod weave;

use std::sync::Arc;

use profiler_common::identity::{Subject, ThreadId};
use profiler_common::record::{Parked, Reading, Sample, StackCopy, kind};
use profiler_unwind::{End, FileKey};
use rustc_hash::{FxHashMap, FxHashSet};

use self::spaces::Spaces;
use self::stack_memory::{Copied, Live};
use self::walk::walk;
pub use self::weave::weave;
use crate::binary::Binary;
use crate::facts::{Stack, Stacks};
use crate::inspect::files::AddressSpace;
use crate::inspect::runtimes::Runtimes;
use crate::inspect::tools::Tools;
use crate::kernel::records::Trace;
use crate::metrics::Lost;
use crate::time::Moment;

/// The most stack copies held while rules are built, for all processes, at 32 KiB each.
const MAX_COPIES: usize = 512;

/// A stack copy, and the process's mappings from about that time if they could be read.
struct Remainder {
    copy: Box<StackCopy>,
    space: Option<Arc<AddressSpace>>,
}

struct Unfinished {
    sample: Box<Sample>,
    trace: Trace,
    remainder: Option<Remainder>,
}

pub struct Unwinder {
    pub runtimes: Runtimes,
    spaces: Spaces,
    /// Copies whose sample comes next.
    copies: FxHashMap<(ThreadId, Moment), Remainder>,
    /// Stacks taken at switch-out, whose wait has yet to end.
    started: FxHashMap<ThreadId, Unfinished>,
    /// Each with a clone of [`Tools::held_copies`].
    awaiting_rules: Vec<(Unfinished, Arc<()>)>,
    finished: Vec<(Box<Sample>, Arc<Stack>)>,
    stacks: Stacks,
}

impl Unwinder {
    pub fn new(subject: Subject) -> Self {
        Self {
            runtimes: Runtimes::new(subject),
            spaces: Spaces::default(),
            copies: FxHashMap::default(),
            started: FxHashMap::default(),
            awaiting_rules: Vec::new(),
            finished: Vec::new(),
            stacks: Stacks::default(),
        }
    }

    pub fn note_exec(&mut self, subject: &Subject, executable: FileKey, tools: &Tools) {
        if tools.catalog.get(executable).is_none() {
            self.spaces.watch(subject, executable, tools);
        }
        tools.catalog.prepare(executable);
    }

    pub fn take_copy(&mut self, copy: Box<StackCopy>, tools: &Tools) {
        let space = self.spaces.for_copy(&copy, tools);
        if let (Some(space), FileKey::ANONYMOUS) = (&space, copy.frame.file) {
            space.explain(copy.cursor.instruction(), &tools.catalog);
        }
        tools.catalog.prepare(copy.frame.file);
        self.copies.insert((copy.subject.thread, Moment(copy.at)), Remainder { copy, space });
    }

    pub fn take_sample(&mut self, sample: Box<Sample>, trace: Trace, tools: &Tools) {
        let thread = sample.subject.thread;
        if sample.kind == kind::WAIT_ENDED {
            let started = self
                .started
                .remove(&thread)
                .filter(|started| started.sample.at >= sample.wait.start);
            if let Some(mut started) = started {
                (started.sample.wait, started.sample.subject) = (sample.wait, sample.subject);
                self.finish(started, true, tools);
            } else {
                // A long wait is reported even if it got no stack.
                self.finish(Unfinished { sample, trace, remainder: None }, true, tools);
            }
            return;
        }
        let remainder = self.copies.remove(&(thread, Moment(sample.at)));
        let mut unfinished = Unfinished { sample, trace, remainder };
        if unfinished.sample.kind == kind::WAIT_STARTED {
            self.resume(&mut unfinished, tools);
            self.started.insert(thread, unfinished);
        } else {
            self.finish(unfinished, true, tools);
        }
    }

    /// The thread has these names no longer.
    pub fn retire(&mut self, subject: &Subject, at: Moment, has_departed: bool, tools: &Tools) {
        self.runtimes.retire(subject, at, has_departed, tools);
        // A thread that leaves the scope in the middle of a wait never reports its end.
        if has_departed {
            self.started.remove(&subject.thread);
        }
    }

    /// Walks on as far as the rules at hand allow, and drops the copy if that was to the end.
    fn resume(&mut self, unfinished: &mut Unfinished, tools: &Tools) {
        let Some(Remainder { copy, space }) = &mut unfinished.remainder else { return };
        let (mut cursor, trace) = (copy.cursor, &mut unfinished.trace);
        if let Some(space) = space {
            walk(
                &mut cursor,
                &mut Copied(copy),
                space,
                (tools, self.runtimes.description()),
                trace,
            );
        } else {
            trace.user.extend((copy.frame.file != FileKey::ANONYMOUS).then_some(copy.frame));
            trace.end = End::Unmapped;
        }
        copy.cursor = cursor;
        if trace.end != End::RulesMissing {
            unfinished.remainder = None;
        }
    }

    fn finish(&mut self, mut unfinished: Unfinished, is_patient: bool, tools: &Tools) {
        self.resume(&mut unfinished, tools);
        if let Some(Remainder { copy, space: Some(space) }) = &unfinished.remainder {
            if is_patient && Arc::strong_count(&tools.held_copies) <= MAX_COPIES {
                return self.awaiting_rules.push((unfinished, Arc::clone(&tools.held_copies)));
            }
            tools.metrics.lose(Lost::RulesLate, 1);
            unfinished.trace.user.extend(space.frame(copy.cursor.instruction(), &tools.catalog));
        }
        let Unfinished { sample, mut trace, .. } = unfinished;
        trace.lock = self.runtimes.lock_class(sample.lock_class, tools);
        let stack = self.intern(&sample.subject, Moment(sample.at), trace, tools);
        if kind::is_wait(sample.kind) {
            self.runtimes.note_wait(&sample.subject, Moment(sample.wait.start), &stack, tools);
        }
        self.finished.push((sample, stack));
    }

    /// `at` is when the stack was taken.
    fn intern(
        &mut self,
        subject: &Subject,
        at: Moment,
        mut trace: Trace,
        tools: &Tools,
    ) -> Arc<Stack> {
        // The kernel walks a fork by its parent's description.
        let is_new_fork = weave(&mut trace) && self.runtimes.is_empty();
        let has_anonymous = trace.user.iter().any(|frame| frame.file == FileKey::ANONYMOUS);
        if is_new_fork || (has_anonymous && self.runtimes.is_new_sign(Binary::anonymous())) {
            self.examine(subject, tools);
        }
        if !self.runtimes.is_empty() {
            trace.owner =
                trace.user.iter().any(|frame| frame.file.is_private()).then_some(subject.process);
            trace.labels = self.runtimes.labels_at(subject, at, tools);
        }
        tools.metrics.count_stack(trace.user_end());
        let stack = self.stacks.intern(
            trace,
            |key| tools.catalog.get(key),
            |frame| self.runtimes.frame(frame, tools),
        );
        if stack.files().iter().any(|file| self.runtimes.is_new_sign(file)) {
            self.examine(subject, tools);
        }
        self.runtimes.observe(subject, tools);
        stack
    }

    fn examine(&mut self, subject: &Subject, tools: &Tools) {
        if let Ok(space) = AddressSpace::of(subject) {
            space.find_moved(&tools.catalog);
            self.runtimes.examine(&space, tools);
        }
    }

    /// The samples whose stacks have been completed since the last call.
    pub fn finished(&mut self) -> impl Iterator<Item = (Box<Sample>, Arc<Stack>)> {
        self.finished.drain(..)
    }

    /// When there is next something to read.
    pub fn due(&self) -> Option<Moment> {
        self.spaces.next_look().into_iter().chain(self.runtimes.due()).min()
    }

    pub fn look_again(&mut self, tools: &Tools) {
        self.spaces.look_again(tools);
    }

    /// Whether a sample that counts before `end` still waits for rules.
    pub fn holds_samples_of(&self, end: Moment) -> bool {
        self.awaiting_rules.iter().any(|(unfinished, _)| unfinished.begins() < end)
    }

    /// Goes on with the samples that wait for rules. Those that count before `end` wait no longer.
    pub fn retry(&mut self, end: Moment, tools: &Tools) {
        for (unfinished, held) in std::mem::take(&mut self.awaiting_rules) {
            drop(held);
            let is_patient = unfinished.begins() >= end;
            self.finish(unfinished, is_patient, tools);
        }
        // Their samples were lost.
        self.copies.retain(|(_, at), _| *at >= end);
    }

    /// Attaches to the runtimes that the process had when this wait began.
    pub fn examine_since(&mut self, reading: &Reading, parked: &Parked, tools: &Tools) {
        if let Some(space) = self.spaces.of_wait(reading, parked, tools) {
            self.runtimes.examine(&space, tools);
        }
    }

    /// The stack of a thread that is off the CPU. There is none if rules are missing and the caller `is_patient`.
    pub fn unwind_parked(
        &mut self,
        reading: &Reading,
        (parked, kernel): &(Parked, Vec<u64>),
        lock_class: u64,
        is_patient: bool,
        tools: &Tools,
    ) -> Option<Arc<Stack>> {
        let mut trace = Trace::new(kernel.clone(), Vec::new(), End::Root);
        trace.lock = self.runtimes.lock_class(lock_class, tools);
        if parked.cursor.pc != 0 {
            trace.end = End::Unmapped;
            if let Some(space) = self.spaces.of_wait(reading, parked, tools) {
                self.runtimes.examine(&space, tools);
                trace.user = self.runtimes.interpreted(parked.thread_pointer, tools);
                let mut memory = Live::new(reading.subject.tid, parked.stack_top);
                walk(
                    &mut { parked.cursor },
                    &mut memory,
                    &space,
                    (tools, self.runtimes.description()),
                    &mut trace,
                );
            }
        }
        let stack = (trace.end != End::RulesMissing || !is_patient)
            .then(|| self.intern(&reading.subject, Moment::NEVER, trace, tools))?;
        self.runtimes.note_wait(&reading.subject, Moment(reading.clock.since), &stack, tools);
        Some(stack)
    }

    /// The files in this window's stacks whose runtime's tables are not understood, and why.
    pub fn misunderstood_files(&self) -> FxHashSet<(&str, &str)> {
        let files = self.stacks.iter().flat_map(Stack::files);
        files
            .filter_map(|file| Some((file.name.as_str(), file.misunderstanding.get()?.as_str())))
            .collect()
    }

    /// A window that began at `start` has closed.
    pub fn tidy(&mut self, start: Moment, tools: &Tools) {
        self.stacks.clear();
        self.spaces.tidy();
        self.runtimes.tidy(start, tools);
    }
}

impl Unfinished {
    fn begins(&self) -> Moment {
        Moment(if kind::is_wait(self.sample.kind) {
            self.sample.wait.start
        } else {
            self.sample.at
        })
    }
}
