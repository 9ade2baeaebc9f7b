//! Carries out the turns of the watchpoints, and charges them with what they cost.

use std::time::Duration;

use profiler_common::identity::ThreadId;
use profiler_common::place::PodKey;
use profiler_common::record::{Allocating, kind};

use crate::health::Problem;
use crate::kernel::Kernel;
use crate::kernel::records::Record;
use crate::metrics::{Lost, Metrics};
use crate::steer::{Policy, Watch, Watches};
use crate::time::{Moment, thread_cpu_time};

/// About what the agent spends on a stack, or on being woken for a report.
const HANDLING: Duration = Duration::from_micros(30);
/// How often the turns are looked at if nothing has been charged.
const PAUSE: Duration = Duration::from_millis(90);

/// Whose allocations get stacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Watched {
    /// In turns, within this share of all CPUs.
    Within(f64),
    /// As in a capture.
    All,
}

enum State {
    /// The trial waits for the first JVM.
    Untried(Watched, Vec<Allocating>),
    Working(Watches),
    Off,
}

pub(super) struct Watching {
    state: State,
    cpus: usize,
    due: Moment,
}

impl Watching {
    pub fn new(watched: Option<Watched>, cpus: usize) -> Self {
        let state = watched.map_or(State::Off, |it| State::Untried(it, Vec::new()));
        Self { state, cpus, due: Moment::ZERO }
    }

    pub fn observe(&mut self, record: &Record, now: Moment, metrics: &Metrics) {
        let (thread, cost): (ThreadId, _) = match (&mut self.state, record) {
            (State::Untried(_, early), Record::Allocating(record)) => return early.push(**record),
            (State::Working(watches), Record::Allocating(record)) => {
                let cost = watches.note(record, now);
                (record.subject.thread, cost)
            }
            (State::Working(watches), Record::Sample(sample, _))
                if matches!(sample.kind, kind::ALLOCATION | kind::OBJECT) =>
            {
                watches.note_sample(sample);
                (sample.subject.thread, Duration::from_nanos(sample.cost.into()))
            }
            (State::Working(watches), Record::Reading(it))
                if it.reading.kind == kind::DEPARTURE =>
            {
                return watches.forget(it.reading.subject.thread);
            }
            _ => return,
        };
        if let (State::Working(watches), false) = (&mut self.state, cost.is_zero()) {
            if matches!(record, Record::Sample(sample, _) if sample.kind == kind::OBJECT) {
                watches.charge_listening(thread, cost + HANDLING, now);
            } else {
                watches.charge(thread, cost + HANDLING, now);
            }
            metrics.count_watching(cost + HANDLING);
            self.due = Moment::ZERO;
        }
    }

    pub fn adjust(&mut self, kernel: &mut Kernel, policy: &Policy, metrics: &Metrics) {
        self.try_once(kernel, metrics);
        let now = kernel.clock.now();
        let State::Working(watches) = &mut self.state else { return };
        if now < self.due {
            return;
        }
        self.due = now + PAUSE;
        let mut changes = watches.adjust(now, |thread| policy.is_captured(thread));
        changes.extend(watches.listen(now, |thread| kernel.is_listening(thread)));
        for change in changes {
            let (start, thread) = (thread_cpu_time(), change.thread());
            match change {
                Watch::End(_) => kernel.unwatch(thread),
                Watch::Start { tid, address, .. } => {
                    if let Err(error) = kernel.watch(thread, tid, address) {
                        tracing::debug!("no watchpoint for thread {tid}: {error:#}");
                        watches.note_refusal(thread, now);
                        metrics.lose(Lost::Watchpoint, (!has_exited(&error)).into());
                    }
                }
                Watch::StopListening(_) => kernel.stop_listening(thread),
                Watch::Listen { tid, top, .. } => match kernel.listen(thread, tid, top, now) {
                    Ok(()) => {
                        watches.charge_listening(thread, watches.listening_cost(), now);
                        metrics.count_watching(watches.listening_cost());
                    }
                    Err(error) => {
                        tracing::debug!("no second watchpoint for thread {tid}: {error:#}");
                        metrics.lose(Lost::Watchpoint, (!has_exited(&error)).into());
                    }
                },
            }
            let cost = thread_cpu_time().saturating_sub(start);
            watches.charge(thread, cost, now);
            metrics.count_watching(cost);
        }
    }

    fn try_once(&mut self, kernel: &mut Kernel, metrics: &Metrics) {
        let State::Untried(whose, early) = &self.state else { return };
        if early.is_empty() {
            return;
        }
        self.state = match kernel.try_watchpoints() {
            Ok(costs) => {
                tracing::debug!("a watchpoint costs {costs:?}");
                let share = if let Watched::Within(share) = *whose { Some(share) } else { None };
                let mut watches = Watches::new(share, self.cpus, costs);
                for record in early {
                    watches.note(record, kernel.clock.now());
                }
                State::Working(watches)
            }
            Err(error) => {
                metrics.health.problems.note(Problem {
                    key: "watchpoints".into(),
                    pod: PodKey::NONE,
                    text: format!("allocations have totals but read [unsampled], as {error:#}"),
                    lasts: Problem::LASTING,
                });
                State::Off
            }
        };
    }
}

fn has_exited(error: &anyhow::Error) -> bool {
    let cause = error.root_cause().downcast_ref::<std::io::Error>();
    cause.and_then(std::io::Error::raw_os_error) == Some(libc::ESRCH)
}
