//! Puts a sample whose stack is complete into the windows that it covers.

use std::ops::Range;
use std::sync::Arc;

use profiler_common::clock::State;
use profiler_common::control::Settings;
use profiler_common::identity::Subject;
use profiler_common::record::{Parked, Reading, Sample, Wait, kind};
use profiler_common::syscall::Syscall;

use super::memory::Live;
use crate::label::{Descriptors, WaitReason};
use crate::metrics::Metrics;
use crate::window::{Cause, Evidence, Ledger, Stack, Windows};

pub struct Intake {
    period: u64,
    descriptors: Descriptors,
    metrics: Arc<Metrics>,
}

impl Intake {
    pub fn new(settings: Settings, metrics: Arc<Metrics>) -> Self {
        Self { period: settings.period, descriptors: Descriptors::new(settings.calls), metrics }
    }

    pub fn add(
        &mut self,
        windows: &mut Windows,
        ledger: &Ledger,
        sample: &Sample,
        stack: &Arc<Stack>,
    ) {
        self.metrics.count_sample(sample.kind == kind::ON_CPU);
        self.metrics.count_stack(&stack.trace);
        if sample.kind == kind::ON_CPU {
            let cause = Cause { stack: Arc::clone(stack), reason: None, waker: None };
            let weight = if sample.fine_period == 0 {
                self.period << sample.thinning_shift
            } else {
                sample.fine_period
            };
            return windows.add_sample(&sample.subject, sample.at, cause, weight);
        }
        let reason = (sample.wait.blocked_weight > 0).then(|| {
            self.reason(
                &sample.subject,
                sample.at,
                sample.in_iowait != 0,
                &sample.syscall,
                sample.watches,
            )
        });
        add_wait(windows, ledger, &sample.subject, &sample.wait, stack, reason.flatten());
    }

    pub fn reason_of_parked(&mut self, reading: &Reading, parked: &Parked) -> Option<WaitReason> {
        let Reading { subject, at, .. } = reading;
        let mut memory = Live::new(subject.tid, parked.stack_top);
        let watches = self.descriptors.watched_by(subject.tid, &parked.syscall, &mut memory);
        self.reason(subject, *at, parked.in_iowait != 0, &parked.syscall, watches)
    }

    /// Why a thread is blocked, if that can be told without its kernel frames.
    fn reason(
        &mut self,
        subject: &Subject,
        at: u64,
        in_iowait: bool,
        call: &Syscall,
        watches: u32,
    ) -> Option<WaitReason> {
        if in_iowait {
            return Some(WaitReason::Disk);
        }
        WaitReason::of_syscall(call).or_else(|| self.descriptors.reason(subject, at, call, watches))
    }
}

/// Adds both parts of a wait, each with its weight spread evenly over its duration.
pub fn add_wait(
    windows: &mut Windows,
    ledger: &Ledger,
    subject: &Subject,
    wait: &Wait,
    stack: &Arc<Stack>,
    reason: Option<WaitReason>,
) {
    // The time before another thread renamed this one went to the old name.
    let renamed = ledger.last_rename(subject.thread).filter(|(at, _)| *at <= wait.end);
    let mut add = |state, span: Range<u64>, weight: u64, share: f64, cause: Cause<Subject>| {
        let duration = span.end.saturating_sub(span.start);
        if weight > 0 && duration > 0 {
            let evidence = if weight == duration { Evidence::Exact } else { Evidence::Estimated };
            let scale = share * weight as f64 / duration as f64;
            let named = renamed.map_or(0, |(at, _)| at);
            windows.add_wait(
                subject,
                state,
                span.start.max(named)..span.end,
                &cause,
                (evidence, scale),
            );
            if let Some((_, before)) = &renamed {
                windows.add_wait(
                    before,
                    state,
                    span.start..span.end.min(named),
                    &cause,
                    (evidence, scale),
                );
            }
        }
    };
    let waker = (wait.waker.tid != 0).then_some(wait.waker);
    let cause = |reason, waker| Cause { stack: Arc::clone(stack), reason, waker };
    add(
        State::from_code(wait.state),
        wait.start..wait.woken,
        wait.blocked_weight,
        1.0,
        cause(reason, waker),
    );

    let throttled = wait.throttled as f64 / wait.end.saturating_sub(wait.woken).max(1) as f64;
    for (reason, share) in [(WaitReason::Throttled, throttled), (WaitReason::Cpu, 1.0 - throttled)]
    {
        add(
            State::Runnable,
            wait.woken..wait.end,
            wait.runnable_weight,
            share,
            cause(Some(reason), None),
        );
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use profiler_common::clock::Clock;
    use profiler_unwind::End;

    use super::*;
    use crate::kernel::records::Trace;
    use crate::label::{ProcessNames, Task};
    use crate::window::{Divider, Stacks};

    const MS: u64 = 1_000_000;

    #[test]
    fn samples_at_two_periods_in_one_window_each_stand_for_their_own() {
        let settings = Settings { period: 20 * MS, ..Settings::zeroed() };
        let mut intake = Intake::new(settings, Arc::new(Metrics::new()));
        let (mut windows, mut ledger) = (Windows::new(0, 1), Ledger::default());
        // The thread runs in function 1 for 300 ms, and then, under a capture, in function 2 for 100 ms.
        for (function, fine_period, samples) in [(1, 0, 15), (2, MS, 100)] {
            let trace = Trace::new(vec![function], Vec::new(), End::Root);
            let stack = Stacks::default().intern(trace, |_| None, |_| None);
            let sample = Sample { kind: kind::ON_CPU, fine_period, ..Sample::zeroed() };
            for _ in 0..samples {
                intake.add(&mut windows, &ledger, &sample, &stack);
            }
        }
        let clock = Clock { state: State::Running as u64, ..Clock::default() };
        let reading = Reading { kind: kind::LISTED, clock, at: 400 * MS, ..Reading::zeroed() };
        ledger.credit(&mut windows, &reading, 400 * MS);

        let names = Arc::new(ProcessNames { process: "app".into(), service: "app".into() });
        let entries = windows.close(
            &mut Divider::default(),
            |_| Some(Arc::clone(&names)),
            |_| Task::named("main").into(),
        );
        let times =
            entries.into_iter().map(|it| (it.cause.unwrap().stack.trace.kernel[0], it.nanoseconds));
        let mut times: Vec<_> = times.collect();
        times.sort_unstable();
        assert_eq!(times, [(1, 300 * MS), (2, 100 * MS)]);
    }
}
