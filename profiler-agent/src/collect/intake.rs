//! Puts a sample whose stack is complete into the windows that it covers.

use std::ops::Range;
use std::sync::Arc;

use profiler_common::clock::State;
use profiler_common::control::Settings;
use profiler_common::identity::Subject;
use profiler_common::record::{Sample, Syscall, Wait, Watched, kind};

use crate::label::{Descriptors, WaitReason};
use crate::metrics::Metrics;
use crate::window::{Cause, Evidence, Ledger, Stack, Windows};

/// Descriptors are closed and reused, so what they are is looked up again after this long.
const DESCRIPTOR_AGE: u64 = 1_000_000_000;

pub struct Intake {
    period: u64,
    descriptors: Descriptors,
    descriptors_from: u64,
    metrics: Arc<Metrics>,
}

impl Intake {
    pub fn new(settings: Settings, metrics: Arc<Metrics>) -> Self {
        Self {
            period: settings.period,
            descriptors: Descriptors::new(settings.watch_calls),
            descriptors_from: 0,
            metrics,
        }
    }

    pub fn add(
        &mut self,
        windows: &mut Windows,
        ledger: &Ledger,
        sample: &Sample,
        stack: &Arc<Stack>,
    ) {
        self.metrics.count_sample(sample.kind == kind::ON_CPU, stack.trace.end);
        if sample.kind == kind::ON_CPU {
            let cause = Cause { stack: Arc::clone(stack), reason: None, waker: None };
            return windows.add_sample(&sample.subject, sample.at, cause, self.period);
        }
        let reason = (sample.wait.blocked_weight > 0).then(|| {
            self.reason(
                &sample.subject,
                sample.at,
                sample.in_iowait != 0,
                &sample.syscall,
                &sample.watched,
            )
        });
        add_wait(windows, ledger, &sample.subject, &sample.wait, stack, reason.flatten());
    }

    /// Why a thread is blocked, if that can be told without its kernel frames.
    pub fn reason(
        &mut self,
        subject: &Subject,
        at: u64,
        in_iowait: bool,
        syscall: &Syscall,
        watched: &Watched,
    ) -> Option<WaitReason> {
        if in_iowait {
            return Some(WaitReason::Disk);
        }
        if at > self.descriptors_from + DESCRIPTOR_AGE {
            self.descriptors_from = at;
            self.descriptors.clear();
        }
        WaitReason::of_syscall(syscall)
            .or_else(|| self.descriptors.reason(subject, syscall, watched))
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
    let named =
        Some(ledger.named_since(subject.thread)).filter(|&named| named <= wait.end).unwrap_or(0);
    let mut add = |state, span: Range<u64>, weight: u64, share: f64, cause: Cause| {
        let duration = span.end.saturating_sub(span.start);
        if weight > 0 && duration > 0 {
            let evidence = if weight == duration { Evidence::Exact } else { Evidence::Estimated };
            let scale = share * weight as f64 / duration as f64;
            windows.add_wait(
                subject,
                state,
                span.start.max(named)..span.end,
                &cause,
                (evidence, scale),
            );
        }
    };
    let waker = (wait.waker.pid != 0).then_some(wait.waker_comm);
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
