//! Records what the accounts get from the kernel, and runs them on that again: with no privileges, and as a node many
//! times the size. It serves tests and benchmarks, and a recording holds only for the build that made it.

mod file;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use profiler_common::identity::{Subject, ThreadId};
use profiler_common::lock::LockKey;
use rustix::time::{ClockId, clock_gettime};

pub use self::file::{Recorder, Recording};
use crate::account::{Accounts, Divider, Entry, Event, ProcessNames};
use crate::facts::{Answer, Stacks, Task};
use crate::inspect::shallow;
use crate::kernel::records::{Listed, Record, parse_listing};
use crate::time::Moment;

/// An [`Event`] with the kernel's bytes, or the closing of a window.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Record(&'a [u8]),
    Boundary(Moment),
    Start(&'a [u8], Moment),
    End(&'a [u8], Moment),
    Recheck(&'a [u8]),
    Finish(Moment),
    Close,
}

impl Input<'_> {
    pub fn event(self) -> Option<Event> {
        Some(match self {
            Self::Record(bytes) => Event::Record(Record::parse(bytes)?),
            Self::Boundary(at) => Event::Boundary(at),
            Self::Start(bytes, deadline) => {
                Event::Start { threads: parse_listing(bytes), deadline }
            }
            Self::End(bytes, deadline) => Event::End { threads: parse_listing(bytes), deadline },
            Self::Recheck(bytes) => Event::Recheck(threads_in(bytes).collect()),
            Self::Finish(deadline) => Event::Finish { deadline },
            Self::Close => return None,
        })
    }
}

/// Stands in for the collector and the inspectors.
pub struct Player {
    accounts: Accounts,
    divider: Divider,
    stacks: Stacks,
    /// Those that the accounts have yet to get.
    answers: Vec<Answer>,
}

pub struct Window {
    pub length: Duration,
    pub threads: usize,
    pub entries: Vec<Entry>,
}

impl Player {
    pub fn new(accounts: Accounts) -> Self {
        Self {
            accounts,
            divider: Divider::new(usize::MAX),
            stacks: Stacks::default(),
            answers: Vec::new(),
        }
    }

    /// Its questions are answered, and the answers held back.
    pub fn take(&mut self, event: Event) {
        self.accounts.take(event);
        for inquiry in self.accounts.inquiries() {
            shallow::answer(inquiry, &mut self.stacks, |_| None, &mut self.answers);
        }
    }

    pub fn answer(&mut self) {
        for answer in self.answers.drain(..) {
            self.accounts.take(Event::Answer(answer));
        }
    }

    /// Processes go by their PIDs, and tasks by the kernel's names.
    pub fn close(&mut self) -> Window {
        let window = self.accounts.close();
        self.stacks.clear();
        let length = window.span.end - window.span.start;
        let names = |id: profiler_common::identity::ProcessId| {
            Arc::new(ProcessNames { process: id.pid.to_string(), service: String::new() })
        };
        let task_of = |subject: &Subject| Arc::new(Task::of_comm(&subject.comm));
        let entries = self.divider.divide(window.timesheet, length, names, task_of);
        Window { length, threads: window.threads, entries }
    }
}

/// What a replay took, after the window in which the agent got ready.
#[derive(Default, serde::Serialize)]
pub struct Cost {
    recorded_seconds: f64,
    cpu_seconds: f64,
    /// The most in a window.
    threads: usize,
    on_cpu_samples: u64,
    off_cpu_samples: u64,
    accounted_seconds: f64,
}

/// Replays as if the node ran so many `copies` of every process.
pub fn measure(recording: &Recording, copies: u16) -> Cost {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let (mut player, mut cost, mut start) =
        (Player::new(recording.accounts()), Cost::default(), None);
    for input in recording.inputs() {
        if let Input::Close = input {
            let window = player.close();
            if start.is_none() {
                (start, cost) = (Some(cpu_time()), Cost::default());
                continue;
            }
            cost.recorded_seconds += window.length.as_secs_f64();
            cost.threads = cost.threads.max(window.threads);
            cost.accounted_seconds +=
                window.entries.iter().map(|it| it.nanoseconds() as f64 / 1e9).sum::<f64>();
        }
        for event in multiplied(input, copies) {
            if let Event::Record(Record::Sample(sample, _)) = &event {
                let is_on_cpu = sample.kind == profiler_common::record::kind::ON_CPU;
                *(if is_on_cpu { &mut cost.on_cpu_samples } else { &mut cost.off_cpu_samples }) +=
                    1;
            }
            player.take(event);
        }
        player.answer();
    }
    Cost {
        cpu_seconds: start.map_or(0.0, |start| cpu_time().saturating_sub(start).as_secs_f64()),
        ..cost
    }
}

fn multiplied(input: Input, copies: u16) -> Vec<Event> {
    let listing = |bytes| {
        let copy = |copy| {
            parse_listing(bytes).into_iter().map(move |mut listed: Listed| {
                shift(&mut listed.reading.subject, copy);
                listed
            })
        };
        (0..copies).flat_map(copy).collect()
    };
    let record = |bytes, copy| {
        let mut record = Record::parse(bytes)?;
        match &mut record {
            Record::Sample(sample, trace) => {
                shift(&mut sample.subject, copy);
                shift(&mut sample.wait.waker, copy);
                for lock in [&mut sample.lock, &mut sample.holds, &mut sample.wait.hold.lock] {
                    shift_lock(lock, copy);
                }
                // No two copies share a stack.
                trace.user.iter_mut().for_each(|frame| frame.offset ^= u64::from(copy) << 48);
            }
            Record::Reading(counted) => shift(&mut counted.reading.subject, copy),
            Record::Release(release) => {
                shift(&mut release.subject, copy);
                shift_lock(&mut release.hold.lock, copy);
            }
            Record::Exec(exec) => shift(&mut exec.subject, copy),
            Record::StackCopy(_)
            | Record::WholeName(_)
            | Record::CgroupChanged
            | Record::Allocating(_) => {}
        }
        Some(Event::Record(record))
    };
    match input {
        Input::Record(bytes) => (0..copies).filter_map(|copy| record(bytes, copy)).collect(),
        Input::Start(bytes, deadline) => vec![Event::Start { threads: listing(bytes), deadline }],
        Input::End(bytes, deadline) => vec![Event::End { threads: listing(bytes), deadline }],
        Input::Recheck(bytes) => {
            let copies = |thread| (0..copies).map(move |copy| shifted(thread, copy));
            vec![Event::Recheck(threads_in(bytes).flat_map(copies).collect())]
        }
        Input::Boundary(_) | Input::Finish(_) | Input::Close => input.event().into_iter().collect(),
    }
}

fn threads_in(bytes: &[u8]) -> impl Iterator<Item = ThreadId> {
    bytes.chunks_exact(size_of::<ThreadId>()).map(bytemuck::pod_read_unaligned)
}

/// No PID has more than 22 bits.
fn shifted(thread: ThreadId, copy: u16) -> ThreadId {
    ThreadId { first_tid: thread.first_tid + (u64::from(copy) << 22), ..thread }
}

fn shift(subject: &mut Subject, copy: u16) {
    subject.thread = shifted(subject.thread, copy);
    subject.process.pid = subject.process.pid.wrapping_add(u32::from(copy) << 22);
}

fn shift_lock(lock: &mut LockKey, copy: u16) {
    *lock = lock.known().map_or(LockKey::NONE, |it| LockKey(it.0 ^ u64::from(copy) << 8));
}
