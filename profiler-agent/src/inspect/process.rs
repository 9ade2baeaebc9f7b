//! The inspector of one process.

use std::ops::Range;
use std::time::Duration;

use profiler_common::identity::{ProcessId, Subject};

use crate::facts::{Answer, Inquiry, Question, Round, RuntimeFacts};
use crate::health::Problem;
use crate::inspect::tools::Tools;
use crate::inspect::unwinder::Unwinder;
use crate::inspect::{open_waits, service};
use crate::kernel::records::Listed;
use crate::time::Moment;

/// How long a window waits for the names of new threads, which must be read twice and not during a collection.
const NAMES_PATIENCE: Duration = Duration::from_millis(200);
/// How often a process's service is read again, in case it was moved.
const SERVICE_AGE: Duration = Duration::from_secs(30);

pub enum Mail {
    Inquiry(Inquiry),
    /// All that the kernel sent before this time has been delivered.
    Drained(Moment),
    /// The process is gone.
    End,
}

/// A round's question that has to wait for rules or names.
enum Pending {
    OpenWaits(Vec<Listed>, Moment),
    Tasks { subjects: Vec<Subject>, window: Option<Range<Moment>>, names_until: Moment },
}

pub struct Inspector {
    subject: Subject,
    unwinder: Unwinder,
    pending: Option<(Round, Pending)>,
    service_due: Moment,
    /// The catalog's count when what waits for rules was last tried.
    rules_built: u64,
    /// When the runtimes last finished reading.
    advanced: Moment,
    /// When the process was last known to live.
    seen: Moment,
    has_ended: bool,
}

impl Inspector {
    pub fn new(subject: Subject) -> Self {
        Self {
            subject,
            unwinder: Unwinder::new(subject),
            pending: None,
            service_due: Moment::ZERO,
            rules_built: 0,
            advanced: Moment::ZERO,
            seen: Moment::ZERO,
            has_ended: false,
        }
    }

    fn id(&self) -> ProcessId {
        self.subject.process
    }

    pub fn take(&mut self, mail: Mail, tools: &Tools, answers: &mut Vec<Answer>) {
        match mail {
            Mail::Inquiry(inquiry) => self.take_inquiry(inquiry, tools, answers),
            Mail::Drained(at) => self.advance(at, tools, answers),
            Mail::End => self.end(tools),
        }
        answers
            .extend(self.unwinder.finished().map(|(sample, stack)| Answer::Stack(sample, stack)));
    }

    /// When it has something to do without any inquiry.
    pub fn due(&self) -> Option<Moment> {
        let deadline = self.pending.as_ref().map(|(round, pending)| match pending {
            Pending::Tasks { window: Some(window), names_until, .. }
                if self.unwinder.holds_samples_of(window.end) =>
            {
                round.deadline.max(*names_until)
            }
            Pending::Tasks { names_until, .. } => *names_until,
            Pending::OpenWaits(..) => round.deadline,
        });
        deadline.into_iter().chain(self.unwinder.due()).min()
    }

    pub fn awaits_rules(&self) -> bool {
        matches!(self.pending, Some((_, Pending::OpenWaits(..))))
            || self.unwinder.holds_samples_of(Moment::NEVER)
    }

    /// Whether rules have been built since it last looked, while it waits for some.
    pub fn has_missed_rules(&self, tools: &Tools) -> bool {
        self.awaits_rules() && self.rules_built != tools.catalog.rules_built()
    }

    pub fn has_runtimes(&self) -> bool {
        !self.unwinder.runtimes.is_empty()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn take_inquiry(
        &mut self,
        Inquiry { subject, question }: Inquiry,
        tools: &Tools,
        answers: &mut Vec<Answer>,
    ) {
        let now = tools.clock.now();
        if !matches!(question, Question::Tasks(..) | Question::Replaced | Question::Hurry) {
            (self.subject, self.seen, self.has_ended) = (subject, now, false);
            self.unwinder.runtimes.pod = subject.place.pod;
        }
        let (unwinder, is_departure) =
            (&mut self.unwinder, matches!(question, Question::Retired { has_departed: true, .. }));
        match question {
            Question::Stack(sample, trace) => unwinder.take_sample(sample, trace, tools),
            Question::StackCopy(copy) => unwinder.take_copy(copy, tools),
            Question::Exec(file) => unwinder.note_exec(&subject, file, tools),
            Question::Replaced => unwinder.runtimes.withdraw(tools),
            Question::Retired { at, has_departed } => {
                unwinder.retire(&subject, at, has_departed, tools);
            }
            Question::Renamed(name) => unwinder.runtimes.take_name(&name, tools),
            Question::Living(threads) => unwinder.runtimes.observe_living(&threads, tools),
            Question::Refresh => unwinder.runtimes.refresh(tools),
            Question::Hurry => self.pending.iter_mut().for_each(|(round, _)| round.deadline = now),
            Question::OpenWaits(round, waits, late) => {
                self.pending = Some((round, Pending::OpenWaits(waits, late)));
                self.go_on(true, tools, answers);
            }
            Question::Tasks(round, subjects, window) => {
                let names_until = if window.is_some() { now + NAMES_PATIENCE } else { now };
                self.pending = Some((round, Pending::Tasks { subjects, window, names_until }));
            }
        }
        if self.seen == now
            && now >= self.service_due
            && !(is_departure && self.service_due > Moment::ZERO)
        {
            self.service_due = now + SERVICE_AGE;
            answers.extend(service::of(self.id()).map(|unit| Answer::Service(self.id(), unit.0)));
        }
    }

    fn advance(&mut self, drained: Moment, tools: &Tools, answers: &mut Vec<Answer>) {
        self.unwinder.look_again(tools);
        // A name counts only if no rename came between two readings of it.
        if drained > self.advanced && self.unwinder.runtimes.advance(tools) {
            self.advanced = tools.clock.now();
        }
        let built = tools.catalog.rules_built();
        let has_new_rules = std::mem::replace(&mut self.rules_built, built) != built;
        if has_new_rules {
            self.unwinder.retry(Moment::ZERO, tools);
        }
        self.go_on(has_new_rules, tools, answers);
    }

    /// Answers what is pending, if it can or must.
    fn go_on(&mut self, has_new_rules: bool, tools: &Tools, answers: &mut Vec<Answer>) {
        let Some((round, mut pending)) = self.pending.take() else { return };
        let now = tools.clock.now();
        let is_patient = now < round.deadline;
        let is_done = match &mut pending {
            Pending::OpenWaits(waits, late) => {
                if has_new_rules || !is_patient {
                    let unwinder = &mut self.unwinder;
                    answers.extend(open_waits::inspect(waits, *late, is_patient, unwinder, tools));
                }
                waits.is_empty()
            }
            Pending::Tasks { subjects, window, names_until } => {
                let lacks_rules = window
                    .as_ref()
                    .is_some_and(|it| is_patient && self.unwinder.holds_samples_of(it.end));
                let is_ready = !lacks_rules
                    && (now >= *names_until || !self.unwinder.runtimes.is_reading(tools));
                if is_ready {
                    self.tell_tasks(subjects, window.as_ref(), tools, answers);
                }
                is_ready
            }
        };
        if is_done {
            answers.push(Answer::Done(self.id(), round.number));
        } else {
            self.pending = Some((round, pending));
        }
    }

    fn tell_tasks(
        &mut self,
        subjects: &[Subject],
        window: Option<&Range<Moment>>,
        tools: &Tools,
        answers: &mut Vec<Answer>,
    ) {
        if let Some(window) = window {
            self.unwinder.retry(window.end, tools);
            answers.extend(
                self.unwinder.finished().map(|(sample, stack)| Answer::Stack(sample, stack)),
            );
        }
        if self.has_runtimes() {
            let runtimes = &mut self.unwinder.runtimes;
            let reports = window.map(|it| runtimes.end_window(it.end, tools)).unwrap_or_default();
            let reports = reports.into_iter().map(|it| (self.subject.place, it)).collect();
            let facts = RuntimeFacts { reports, ..runtimes.facts(subjects, tools) };
            answers.push(Answer::Tasks(self.id(), facts));
        }
        let Some(window) = window else { return };
        for (file, reason) in self.unwinder.misunderstood_files() {
            let (pid, pod) = (self.id().pid, self.subject.place.pod);
            let text = format!(
                "process {pid} has only native frames in {file}, as it is not understood: {reason}. A newer agent may know it"
            );
            tools.metrics.health.problems.note(Problem {
                key: format!("{pod:?} {file} {reason}"),
                pod,
                text,
                lasts: Problem::LASTING,
            });
        }
        if self.seen < window.end {
            self.end(tools);
        } else {
            self.unwinder.tidy(window.start, tools);
        }
    }

    fn end(&mut self, tools: &Tools) {
        self.unwinder.runtimes.forget(tools);
        *self = Self { has_ended: true, ..Self::new(self.subject) };
    }
}
