//! Time accounting: events in; closed windows and questions out. It has no I/O, no clock and no threads.
//!
//! Clocks give each window's totals, and samples only divide them. So an answer that is late, or never comes, costs
//! its process detail and nobody any time.

mod counts;
mod deadlocks;
mod divide;
mod holders;
mod ledger;
mod open_waits;
mod processes;
mod rhythms;
mod samples;
mod share;
mod sites;
mod timeline;
mod windows;

use std::ops::Range;

use profiler_common::identity::{ProcessId, Subject, ThreadId};
use profiler_common::record::{CountedReading, kind};
use profiler_common::syscall::Calls;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::deadlocks::{Deadlock, Stuck};
pub use self::divide::{Entry, Measure, ProcessNames};
use self::ledger::Ledger;
use self::open_waits::OpenWaits;
pub use self::open_waits::RemoteWait;
use self::processes::Known;
use self::samples::Books;
pub use self::share::{Cause, Divider, Holder, Waker, apportion};
use self::timeline::Timeline;
pub use self::windows::Timesheet;
use self::windows::Windows;
use crate::facts::{Answer, Inquiry, OpenWait, Processes, Question, Round};
use crate::kernel::records::{Listed, Record};
use crate::time::Moment;

pub enum Event {
    Record(Record),
    Answer(Answer),
    /// A window is to end at this time, which has yet to come.
    Boundary(Moment),
    /// All threads, before the first window counts. Their waits are unwound, so that rules and runtimes are ready.
    Start {
        threads: Vec<Listed>,
        deadline: Moment,
    },
    /// All threads, after the oldest window has ended and all earlier records have come.
    End {
        threads: Vec<Listed>,
        deadline: Moment,
    },
    /// Those of the [`Accounts::unverified`] waits that lasted while they were unwound.
    Recheck(FxHashSet<ThreadId>),
    /// All threads, for a capture that wants their tasks.
    Search(Vec<Listed>),
    /// The window that has ended takes no more than what the inspectors have been given by now.
    Finish {
        deadline: Moment,
    },
    /// What is awaited is wanted at once.
    Hurry,
    /// Stacks may be deeper from now on.
    Deepened,
}

pub struct ClosedWindow {
    pub span: Range<Moment>,
    pub timesheet: Timesheet,
    pub processes: Processes,
    /// How many threads there were at its end.
    pub threads: usize,
    pub remote_waits: Vec<RemoteWait>,
    pub deadlocks: Vec<Deadlock>,
    /// The threads of processes that were killed for lack of memory, each with when it was gone.
    pub oom_victims: Vec<(Subject, Moment)>,
}

pub struct Accounts {
    /// What an on-CPU sample stands for, in nanoseconds.
    period: u64,
    calls: Calls,
    windows: Windows,
    ledger: Ledger,
    timeline: Timeline,
    open_waits: OpenWaits,
    processes: Known,
    oom_victims: Vec<(Subject, Moment)>,
    /// The listing of the window that is closing.
    listing: Vec<Listed>,
    round: u64,
    /// The processes that have yet to answer it.
    awaited: FxHashMap<ProcessId, Subject>,
    inquiries: Vec<Inquiry>,
}

impl Accounts {
    pub fn new(start: Moment, period: u64, calls: Calls) -> Self {
        Self {
            period,
            calls,
            windows: Windows::new(start),
            ledger: Ledger::default(),
            timeline: Timeline::default(),
            open_waits: OpenWaits::default(),
            processes: Known::default(),
            oom_victims: Vec::new(),
            listing: Vec::new(),
            round: 0,
            awaited: FxHashMap::default(),
            inquiries: Vec::new(),
        }
    }

    pub fn take(&mut self, event: Event) {
        match event {
            Event::Record(record) => self.take_record(record),
            Event::Answer(answer) => self.take_answer(answer),
            Event::Boundary(at) => self.windows.split(at),
            Event::Start { threads, deadline } => {
                self.ask_for_waits(threads, Moment::NEVER, deadline);
            }
            Event::End { threads, deadline } => {
                let end = self.windows.oldest().end;
                for Listed { reading, counts, .. } in &threads {
                    self.ledger.credit(&mut self.windows, reading, counts.as_deref(), end);
                }
                self.ask_for_waits(threads, end, deadline);
            }
            Event::Recheck(threads) => self.open_waits.confirm(|it, _| threads.contains(&it)),
            Event::Search(threads) => {
                self.note_living(&threads);
                let listed = threads.iter().map(|it| it.reading.subject);
                self.ask_for_tasks(
                    listed.chain(self.windows.subjects()).collect(),
                    Moment::ZERO,
                    None,
                );
            }
            Event::Finish { deadline } => {
                let subjects = self.windows.subjects().chain(self.windows.wakers());
                self.ask_for_tasks(subjects.collect(), deadline, Some(&self.windows.oldest()));
            }
            Event::Hurry => {
                let hurry = |&subject| Inquiry { subject, question: Question::Hurry };
                self.inquiries.extend(self.awaited.values().map(hurry));
            }
            Event::Deepened => self.open_waits.forget_cut_stacks(),
        }
    }

    /// Closes the oldest window with what is known, after its [`Event::End`].
    pub fn close(&mut self) -> ClosedWindow {
        let (span, listing) = (self.windows.oldest(), std::mem::take(&mut self.listing));
        let books = &mut Books {
            windows: &mut self.windows,
            timeline: &mut self.timeline,
            ledger: &self.ledger,
        };
        let deadlocks = deadlocks::find(self.open_waits.stuck(&listing, span.end, books));
        let remote_waits = self.open_waits.credit(&listing, books);
        books.settle();
        let timesheet = self.windows.close();
        let processes = self.processes.close(span.start, &timesheet);
        self.ledger.forget_before(span.start);
        let oom_victims = self.oom_victims.extract_if(.., |(_, at)| *at < span.end).collect();
        ClosedWindow {
            span,
            timesheet,
            processes,
            threads: listing.len(),
            remote_waits,
            deadlocks,
            oom_victims,
        }
    }

    /// What has been asked since the last call.
    pub fn inquiries(&mut self) -> impl Iterator<Item = Inquiry> {
        self.inquiries.drain(..)
    }

    /// Whether every process has answered the latest round of questions.
    pub fn is_answered(&self) -> bool {
        self.awaited.is_empty()
    }

    /// The open waits whose stacks count only after an [`Event::Recheck`].
    pub fn unverified(&self) -> impl Iterator<Item = (&ThreadId, &OpenWait)> {
        self.open_waits.unverified()
    }

    /// Whether a listing for [`Event::End`] had better be taken again in a moment.
    pub fn misses_a_try(&self, listing: &[u8]) -> bool {
        self.open_waits.misses_a_try(listing, &self.calls)
    }

    /// The next listing needs the registers of the waits that began from this time on.
    pub fn detail_from(&self) -> Moment {
        self.open_waits.detail_from()
    }

    pub fn processes(&mut self) -> &Processes {
        self.processes.facts()
    }

    /// The threads in the open windows under each of their names, and whether each has lived since this time.
    pub fn subjects_since(&self, time: Moment) -> impl Iterator<Item = (Subject, bool)> {
        let is_recent =
            move |it: &Subject| self.ledger.last_seen(it.thread).is_some_and(|at| at > time);
        self.windows.subjects().map(move |subject| (subject, is_recent(&subject)))
    }

    fn ask(&mut self, subject: Subject, question: Question) {
        self.inquiries.push(Inquiry { subject, question });
    }

    fn take_record(&mut self, record: Record) {
        match record {
            Record::Sample(sample, trace) => {
                self.ask(sample.subject, Question::Stack(sample, trace));
            }
            Record::StackCopy(copy) => self.ask(copy.subject, Question::StackCopy(copy)),
            Record::WholeName(name) => self.ask(name.subject, Question::Renamed(name)),
            Record::Release(release) => {
                self.timeline.holds.push((Some(release.subject), release.hold));
            }
            Record::Reading(counted) => {
                let CountedReading { reading, counts, is_oom_victim } = &*counted;
                let (subject, at) = (reading.subject, Moment(reading.at));
                self.oom_victims.extend((*is_oom_victim != 0).then_some((subject, at)));
                self.ask(
                    subject,
                    Question::Retired { at, has_departed: reading.kind == kind::DEPARTURE },
                );
                self.processes.observe(subject.process, &reading.origin, at);
                self.ledger.credit(&mut self.windows, reading, Some(counts), at);
            }
            Record::Exec(exec) => {
                self.ask(exec.subject, Question::Exec(exec.file));
                self.ask(
                    Subject { process: exec.origin.parent, ..exec.subject },
                    Question::Replaced,
                );
                self.processes.observe(
                    exec.subject.process,
                    &exec.origin,
                    self.windows.oldest().end,
                );
            }
            Record::CgroupChanged | Record::Allocating(_) => {}
        }
    }

    fn take_answer(&mut self, answer: Answer) {
        match answer {
            Answer::Stack(sample, stack) => {
                self.open_waits.note_sample(&sample);
                let Self { windows, timeline, ledger, .. } = self;
                Books { windows, timeline, ledger }.add(&sample, stack, (self.period, &self.calls));
            }
            Answer::OpenWait(thread, wait) => self.open_waits.add(thread, wait),
            Answer::Service(process, unit) => {
                self.processes.set_service(process, unit, self.windows.oldest().end);
            }
            Answer::Tasks(process, facts) => self.processes.add_tasks(process, facts),
            Answer::Done(process, round) if round == self.round => {
                _ = self.awaited.remove(&process);
            }
            Answer::Done(..) => {}
        }
    }

    fn begin_round(&mut self, deadline: Moment) -> Round {
        self.awaited.clear();
        self.round += 1;
        Round { number: self.round, deadline }
    }

    /// Gives one thread of each process.
    fn note_living(&mut self, threads: &[Listed]) -> Vec<Subject> {
        for same in threads
            .chunk_by(|one, next| one.reading.subject.process == next.reading.subject.process)
        {
            let reading = &same[same.len() - 1].reading;
            self.processes.observe(reading.subject.process, &reading.origin, Moment(reading.at));
        }
        let groups = by_process(threads.iter().map(|it| it.reading.subject), |it| it);
        let firsts = groups.iter().map(|living| living[0]).collect();
        for living in groups {
            self.ask(living[0], Question::Living(living));
        }
        firsts
    }

    fn ask_for_waits(&mut self, mut threads: Vec<Listed>, before: Moment, deadline: Moment) {
        for subject in self.note_living(&threads) {
            self.ask(subject, Question::Refresh);
        }
        self.open_waits.verify(&threads);
        self.open_waits.forget_retried();
        let round = self.begin_round(deadline);
        let lacking = threads.iter_mut().filter(|it| {
            it.parked.is_some() && self.open_waits.lacks_stack(it, before, &self.calls)
        });
        let lacking = lacking.map(|it| Listed {
            reading: it.reading,
            counts: None,
            parked: it.parked.take(),
        });
        for waits in by_process(lacking, |it| &it.reading.subject) {
            let subject = waits[0].reading.subject;
            self.awaited.insert(subject.process, subject);
            self.ask(subject, Question::OpenWaits(round, waits, before));
        }
        self.listing = threads;
    }

    fn ask_for_tasks(
        &mut self,
        subjects: FxHashSet<Subject>,
        deadline: Moment,
        window: Option<&Range<Moment>>,
    ) {
        let round = self.begin_round(deadline);
        for subjects in by_process(subjects.into_iter(), |it| it) {
            self.awaited.insert(subjects[0].process, subjects[0]);
            self.ask(subjects[0], Question::Tasks(round, subjects, window.cloned()));
        }
    }
}

/// No group is empty.
fn by_process<T>(items: impl Iterator<Item = T>, subject: impl Fn(&T) -> &Subject) -> Vec<Vec<T>> {
    let mut groups = FxHashMap::<ProcessId, Vec<T>>::default();
    for item in items {
        groups.entry(subject(&item).process).or_default().push(item);
    }
    groups.into_values().collect()
}

#[cfg(test)]
mod tests;
