//! The processes' mailboxes, and the collector's side of them. Nothing here waits for an inspector.

mod workers;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anyhow::Result;
use profiler_common::identity::{ProcessId, Subject};
use profiler_service::metrics::Waiting;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::facts::{Answer, Inquiry, Question, Stacks};
use crate::inspect::process::{Inspector, Mail};
use crate::inspect::shallow;
use crate::inspect::tools::Tools;
use crate::inspect::watchdog::Watch;
use crate::metrics::Lost;
use crate::sync::{Wakeup, lock};
use crate::time::Moment;

/// The most mail for one process.
const MAX_MAIL: usize = 1 << 14;
/// The most stack copies for one process and for all, at 32 KiB each.
const MAX_OWN_COPIES: usize = 256;
const MAX_COPIES: usize = 1024;
/// How often stalled threads are looked for.
const PATROL: Duration = Duration::from_millis(250);
/// How soon processes that wait for a thread are seen to again.
const RECHECK: Duration = Duration::from_millis(20);

struct Mailbox {
    subject: Subject,
    mail: VecDeque<Mail>,
    /// Absent while a thread runs it.
    inspector: Option<Box<Inspector>>,
    copies: usize,
    is_queued: bool,
    is_stalled: bool,
    /// The round that the inspector was last asked in.
    round: u64,
    /// Whether it has been asked anything since the last sweep.
    is_in_use: bool,
}

#[derive(Default)]
struct State {
    mailboxes: FxHashMap<ProcessId, Mailbox>,
    /// Those that have mail and no thread.
    queue: VecDeque<(ProcessId, Waiting)>,
    /// When inspectors want to go on by themselves.
    due: FxHashMap<ProcessId, Moment>,
    awaiting_rules: FxHashSet<ProcessId>,
    with_runtimes: FxHashSet<ProcessId>,
    copies: usize,
    answers: Vec<Answer>,
    /// The pool's threads, each with the process that it works for.
    threads: FxHashMap<u64, (Arc<Watch>, Option<ProcessId>)>,
    threads_started: u64,
    /// When the collector will next come by itself.
    next_visit: Moment,
    is_closed: bool,
}

struct Shared {
    tools: Tools,
    state: Mutex<State>,
    has_work: Condvar,
    wakeup: Arc<Wakeup>,
}

pub struct Inspectors {
    shared: Arc<Shared>,
    /// For the shallow answers.
    stacks: Stacks,
    next_patrol: Moment,
    rules_built: u64,
}

impl State {
    fn post(&mut self, id: ProcessId, mail: Mail, tools: &Tools) {
        let Some(mailbox) = self.mailboxes.get_mut(&id) else { return };
        mailbox.mail.push_back(mail);
        if mailbox.inspector.is_some() && !std::mem::replace(&mut mailbox.is_queued, true) {
            self.queue.push_back((id, tools.metrics.inspection_queue.enter()));
        }
    }
}

impl Inspectors {
    pub(super) fn new(tools: Tools) -> Result<Self> {
        let wakeup = tools.catalog.wakeup();
        let shared =
            Arc::new(Shared { tools, state: Mutex::default(), has_work: Condvar::new(), wakeup });
        workers::start(&shared, &mut lock(&shared.state))?;
        Ok(Self { shared, stacks: Stacks::default(), next_patrol: Moment::ZERO, rules_built: 0 })
    }

    /// Becomes readable when [`Inspectors::exchange`] is wanted before the time that was agreed.
    pub fn wakeup(&self) -> BorrowedFd<'_> {
        self.shared.wakeup.as_fd()
    }

    /// Raises that.
    pub fn waker(&self) -> Arc<Wakeup> {
        Arc::clone(&self.shared.wakeup)
    }

    pub fn has_runtimes(&self) -> bool {
        !lock(&self.shared.state).with_runtimes.is_empty()
    }

    /// Sets the most frames of a stack.
    pub fn set_depth(&self, max_frames: u64) {
        self.shared.tools.depth.store(max_frames, Ordering::Relaxed);
    }

    /// Hands over inquiries, and gives the answers that have come. They include all that the kernel sent before `drained`.
    pub fn exchange(
        &mut self,
        inquiries: impl Iterator<Item = Inquiry>,
        drained: Moment,
    ) -> Vec<Answer> {
        let shared = Arc::clone(&self.shared);
        shared.wakeup.clear();
        let (tools, state) = (&shared.tools, &mut *lock(&shared.state));
        let now = tools.clock.now();
        if now >= self.next_patrol {
            self.next_patrol = now + PATROL;
            self.patrol(state);
        }
        let mut addressed: FxHashSet<ProcessId> =
            state.due.extract_if(|_, due| *due <= now).map(|(id, _)| id).collect();
        let built = tools.catalog.rules_built();
        if std::mem::replace(&mut self.rules_built, built) != built {
            addressed.extend(state.awaiting_rules.drain());
        }
        for inquiry in inquiries {
            addressed.extend(self.deliver(inquiry, state));
        }
        for id in addressed {
            if state.mailboxes.get(&id).is_some_and(|it| !it.is_stalled) {
                state.post(id, Mail::Drained(drained), tools);
            }
        }
        if !state.queue.is_empty() && !workers::rouse(&shared, state) {
            for (id, _) in std::mem::take(&mut state.queue) {
                self.bypass(id, state);
            }
        }
        std::mem::take(&mut state.answers)
    }

    /// When [`Inspectors::exchange`] is next wanted, at the `latest`.
    pub fn next_visit(&self, latest: Moment) -> Moment {
        let state = &mut *lock(&self.shared.state);
        let recheck = (!state.queue.is_empty()).then(|| self.shared.tools.clock.now() + RECHECK);
        state.next_visit = state.due.values().copied().chain(recheck).fold(latest, Moment::min);
        state.next_visit
    }

    /// A window has closed, and the inspectors that it had no use for end.
    pub fn tidy(&mut self) {
        let tools = &self.shared.tools;
        self.stacks.clear();
        tools.catalog.tidy();
        let state = &mut *lock(&self.shared.state);
        let unused = state.mailboxes.iter_mut().filter_map(|(id, it)| {
            (!std::mem::take(&mut it.is_in_use) && it.inspector.is_some()).then_some(*id)
        });
        for id in unused.collect::<Vec<_>>() {
            state.post(id, Mail::End, tools);
        }
    }

    /// Gives the process, if it got the inquiry.
    fn deliver(&mut self, inquiry: Inquiry, state: &mut State) -> Option<ProcessId> {
        let (subject, id) = (inquiry.subject, inquiry.subject.process);
        if matches!(inquiry.question, Question::Replaced) && !state.mailboxes.contains_key(&id) {
            return None;
        }
        let mailbox = state.mailboxes.entry(id).or_insert_with(|| Mailbox {
            subject,
            mail: VecDeque::new(),
            inspector: Some(Box::new(Inspector::new(subject))),
            copies: 0,
            is_queued: false,
            is_stalled: false,
            round: 0,
            is_in_use: true,
        });
        (mailbox.subject, mailbox.is_in_use) = (subject, true);
        let has_room = mailbox.mail.len() < MAX_MAIL;
        let is_taken = match &inquiry.question {
            // Without these a thread could keep a name that it has lost.
            Question::Retired { .. } | Question::Replaced => has_room,
            _ if mailbox.is_stalled || !has_room => false,
            Question::StackCopy(_) => mailbox.copies < MAX_OWN_COPIES && state.copies < MAX_COPIES,
            Question::OpenWaits(round, ..) | Question::Tasks(round, ..) => {
                mailbox.round = round.number;
                true
            }
            _ => true,
        };
        if !is_taken {
            self.answer_shallowly(inquiry, &mut state.answers);
            return None;
        }
        if matches!(inquiry.question, Question::StackCopy(_)) {
            (mailbox.copies, state.copies) = (mailbox.copies + 1, state.copies + 1);
        }
        state.post(id, Mail::Inquiry(inquiry), &self.shared.tools);
        Some(id)
    }

    fn answer_shallowly(&mut self, inquiry: Inquiry, answers: &mut Vec<Answer>) {
        let Tools { catalog, metrics, .. } = &self.shared.tools;
        if let Question::Stack(_, trace) = &inquiry.question {
            metrics.count_stack(trace.user_end());
        }
        metrics.lose(
            Lost::Uninspected,
            matches!(inquiry.question, Question::Stack(..) | Question::StackCopy(_)).into(),
        );
        shallow::answer(inquiry, &mut self.stacks, |key| catalog.get(key), answers);
    }

    fn patrol(&mut self, state: &mut State) {
        let Tools { watchdog, metrics, .. } = &self.shared.tools;
        watchdog.report(metrics);
        let stalled = state
            .threads
            .values()
            .filter_map(|(watch, process)| process.filter(|_| watch.is_held_up()));
        for id in stalled.collect::<Vec<_>>() {
            if state
                .mailboxes
                .get_mut(&id)
                .is_some_and(|it| !std::mem::replace(&mut it.is_stalled, true))
            {
                self.bypass(id, state);
            }
        }
    }

    /// Answers a process's mail without its inspector.
    fn bypass(&mut self, id: ProcessId, state: &mut State) {
        let Some(mailbox) = state.mailboxes.get_mut(&id) else { return };
        mailbox.is_queued = false;
        state.copies -= std::mem::take(&mut mailbox.copies);
        for mail in std::mem::take(&mut mailbox.mail) {
            match mail {
                Mail::Inquiry(Inquiry {
                    question: Question::Retired { .. } | Question::Replaced,
                    ..
                }) => mailbox.mail.push_back(mail),
                Mail::Inquiry(inquiry) => self.answer_shallowly(inquiry, &mut state.answers),
                Mail::Drained(_) | Mail::End => {}
            }
        }
        state.answers.push(Answer::Done(id, mailbox.round));
    }
}

impl Drop for Inspectors {
    fn drop(&mut self) {
        lock(&self.shared.state).is_closed = true;
        self.shared.has_work.notify_all();
    }
}
