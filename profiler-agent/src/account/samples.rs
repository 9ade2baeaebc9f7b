//! Puts a sample whose stack is complete into the windows that it covers.

use std::ops::Range;
use std::sync::Arc;

use profiler_common::clock::State;
use profiler_common::identity::Subject;
use profiler_common::lock::{LockKey, LockKind};
use profiler_common::memory::MemoryUse;
use profiler_common::peer::Peer;
use profiler_common::record::{Sample, Wait, kind};
use profiler_common::syscall::Calls;

use super::counts::{Ended, Kind};
use super::holders::Holders;
use super::ledger::Ledger;
use super::share::{Cause, Evidence};
use super::sites::Site;
use super::timeline::{Blocked, Sighting, Timeline};
use super::windows::Windows;
use crate::facts::{Stack, WaitReason};
use crate::time::Moment;

/// Where samples go.
pub struct Books<'a> {
    pub windows: &'a mut Windows,
    pub timeline: &'a mut Timeline,
    pub ledger: &'a Ledger,
}

/// What is known of a wait besides its times.
pub struct Circumstances {
    pub stack: Arc<Stack>,
    pub reason: Option<WaitReason>,
    pub peer: Option<Peer>,
    pub lock: Option<LockKey>,
    pub awaits_signal: bool,
    pub holds: Option<LockKey>,
    pub has_ended: bool,
}

impl Books<'_> {
    /// `period` is that of the regular timer.
    pub fn add(&mut self, sample: &Sample, stack: Arc<Stack>, (period, calls): (u64, &Calls)) {
        let (subject, at, holds) = (sample.subject, Moment(sample.at), sample.holds.known());
        if sample.kind == kind::OBJECT {
            return self.windows.rhythms.add(sample, stack);
        }
        if let kind::ALLOCATION | kind::FAULT = sample.kind {
            let usage =
                if sample.kind == kind::FAULT { MemoryUse::Faulted } else { MemoryUse::Allocated };
            let span = Moment(sample.bytes_from)..at;
            let Sample { bytes, bytes_count: count, beat, .. } = *sample;
            let site = Site { usage, stack, bytes, span, count, beat };
            return self.windows.add_site(&subject, site);
        }
        if sample.kind == kind::ON_CPU {
            let weight = if sample.fine_period == 0 {
                period << sample.thinning_shift
            } else {
                sample.fine_period
            };
            self.windows.add_sample(&subject, at, Cause::new(Arc::clone(&stack), None), weight);
            let sighting =
                Sighting { subject, span: at..at, weight, stack, waits_for: None, holds };
            return self.timeline.sightings.push(sighting);
        }
        let Wait { hold, waker, .. } = sample.wait;
        // The kernel notes the waker only if it chooses the blocked part.
        if hold.lock.known().is_some() && sample.wait.blocked_weight > 0 {
            self.timeline.holds.push(((waker.tid != 0).then_some(waker), hold));
        }
        let circumstances = Circumstances {
            stack,
            reason: WaitReason::of_call(
                &sample.syscall,
                calls,
                sample.watches,
                sample.in_iowait != 0,
            ),
            peer: sample.peer.known(),
            lock: sample.lock.known(),
            awaits_signal: sample.awaits_signal != 0,
            holds,
            has_ended: true,
        };
        self.add_wait(&subject, &sample.wait, &circumstances);
    }

    /// Adds both parts of a wait, each with its weight spread evenly over its duration.
    pub fn add_wait(&mut self, subject: &Subject, wait: &Wait, about: &Circumstances) {
        let [start, woken, end] = [wait.start, wait.woken, wait.end].map(Moment);
        let (state, stack) = (State::from_code(wait.state), &about.stack);
        let lock = about.lock.filter(|_| !about.awaits_signal).map(LockKey::kind);
        let is_contended = matches!(lock, Some(LockKind::Monitor | LockKind::Gil));
        let reason = if is_contended { Some(WaitReason::Lock) } else { about.reason };
        let waker = (wait.waker.tid != 0).then_some(wait.waker);
        let cause = Cause { stack: Arc::clone(stack), reason, lock, peer: about.peer, waker };
        self.add_part((subject, end), state, start..woken, (wait.blocked_weight, 1.0), &cause);

        let throttled = wait.throttled as f64 / end.nanos_since(woken).max(1) as f64;
        for (reason, share) in
            [(WaitReason::Throttled, throttled), (WaitReason::Cpu, 1.0 - throttled)]
        {
            let cause = Cause::new(Arc::clone(stack), Some(reason));
            self.add_part(
                (subject, end),
                State::Runnable,
                woken..end,
                (wait.runnable_weight, share),
                &cause,
            );
        }

        let parts = [(start..woken, wait.blocked_weight), (woken..end, wait.runnable_weight)];
        let sightings =
            parts.into_iter().filter(|(_, weight)| *weight > 0).map(|(span, weight)| Sighting {
                subject: *subject,
                span,
                weight,
                stack: Arc::clone(stack),
                waits_for: about.lock,
                holds: about.holds,
            });
        self.timeline.sightings.extend(sightings);
        if state.is_blocked() && (about.has_ended || lock.is_some()) {
            self.timeline.waits.push(Blocked {
                subject: *subject,
                state,
                cause,
                span: start..woken,
                weight: wait.blocked_weight,
                resumed: about.has_ended.then_some(end),
                lock: about.lock,
                wanted: lock.map(|_| Moment(wait.first_try).min(start)),
            });
        }
    }

    /// `end` is that of the whole wait.
    fn add_part(
        &mut self,
        (subject, end): (&Subject, Moment),
        state: State,
        span: Range<Moment>,
        (weight, share): (u64, f64),
        cause: &Cause<Subject>,
    ) {
        let duration = span.end.nanos_since(span.start);
        if weight == 0 || duration == 0 {
            return;
        }
        let evidence = if weight == duration { Evidence::Exact } else { Evidence::Estimated };
        let weighing = (evidence, share * weight as f64 / duration as f64);
        // The time before another thread renamed this one went to the old name.
        let renamed = self.ledger.last_rename(subject.thread).filter(|(at, _)| *at <= end);
        let named = renamed.map_or(Moment::ZERO, |(at, _)| at);
        self.windows.add_wait(subject, state, span.start.max(named)..span.end, cause, weighing);
        if let Some((_, before)) = &renamed {
            self.windows.add_wait(before, state, span.start..span.end.min(named), cause, weighing);
        }
    }

    /// Tells the oldest window who held its waits' locks, and which of those waits ended in it.
    pub fn settle(&mut self) {
        let (window, holders) = (self.windows.oldest(), Holders::of(self.timeline));
        for wait in self.timeline.waits.iter().filter(|it| it.weight > 0) {
            let span = wait.span.start.max(window.start)..wait.span.end.min(window.end);
            let shares = if span.is_empty() { Vec::new() } else { holders.during(wait, &span) };
            let has_ended = wait.resumed.is_some_and(|at| window.contains(&at));
            if shares.is_empty() && !has_ended {
                continue;
            }
            let pool = self.windows.pool(window.start, &wait.subject);
            let duration = wait.span.end.nanos_since(wait.span.start);
            if has_ended {
                let share_of = |thread| {
                    shares.iter().filter(|it| it.0.thread == thread).map(|it| it.1).sum::<f64>()
                };
                let threads = shares.iter().map(|it| it.0.thread);
                let holder =
                    threads.max_by(|one, other| share_of(*one).total_cmp(&share_of(*other)));
                let holder = holder
                    .filter(|&it| share_of(it) >= 1.0 - shares.iter().map(|it| it.1).sum::<f64>());
                let kind = Kind { state: wait.state, cause: wait.cause.clone(), holder };
                pool.ended.push(Ended { kind, duration, weight: wait.weight });
            }
            if !shares.is_empty() {
                let weight =
                    wait.weight as f64 * span.end.nanos_since(span.start) as f64 / duration as f64;
                #[allow(
                    clippy::cast_possible_truncation,
                    clippy::cast_sign_loss,
                    reason = "a share of a weight"
                )]
                let parts =
                    shares.into_iter().map(|(holder, share)| (holder, (weight * share) as u64));
                pool.shares_in(wait.state).blame(wait.cause.clone(), parts);
            }
        }
        self.timeline.forget_before(window.end);
    }
}
