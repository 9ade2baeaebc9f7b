//! Stacks for the waits that outlast a window, which the kernel has had no occasion to take.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Zeroable;
use profiler_common::clock::State;
use profiler_common::identity::{Subject, ThreadId};
use profiler_common::lock::{Hold, LockKind};
use profiler_common::place::PodKey;
use profiler_common::record::{Reading, Sample, Wait, kind};
use profiler_common::syscall::Calls;
use profiler_unwind::End;
use rustc_hash::{FxHashMap, FxHashSet};

use super::deadlocks::Stuck;
use super::samples::{Books, Circumstances};
use crate::facts::{AwaitedLock, OpenWait, WaitReason};
use crate::kernel::records::{Listed, parse_listing};
use crate::time::Moment;

/// A thread that is waiting for a file on a FUSE or network mount.
pub struct RemoteWait {
    pub subject: Subject,
    pub file: Arc<str>,
    pub so_far: Duration,
}

/// A wait is unwound once, however many windows it spans.
#[derive(Default)]
pub struct OpenWaits {
    unwound: FxHashMap<ThreadId, OpenWait>,
    /// Those that have yet to be shown to have lasted while they were unwound.
    unverified: FxHashMap<ThreadId, OpenWait>,
    /// Those for a lock whose threads have run since, as they do only to try it again.
    retried: FxHashMap<ThreadId, OpenWait>,
    /// Waits that have a stack here and whose end the kernel has reported since, by thread and start.
    reported: FxHashSet<(ThreadId, Moment)>,
    detail_from: Moment,
    /// The threads that were retrying a lock with an owner as the last window closed.
    retrying: FxHashSet<ThreadId>,
}

fn is_waiting(reading: &Reading, before: Moment) -> bool {
    reading.clock.state() != State::Running && Moment(reading.clock.since) < before
}

fn is_in_futex(listed: &Listed, calls: &Calls) -> bool {
    listed.parked.as_ref().is_some_and(|it| it.0.syscall.number == i64::from(calls.futex))
}

impl OpenWaits {
    /// Every wait that began before this time has its stack already.
    pub fn detail_from(&self) -> Moment {
        self.detail_from
    }

    pub fn add(&mut self, thread: ThreadId, wait: OpenWait) {
        self.unverified.insert(thread, wait);
    }

    pub fn unverified(&self) -> impl Iterator<Item = (&ThreadId, &OpenWait)> {
        self.unverified.iter()
    }

    pub fn note_sample(&mut self, sample: &Sample) {
        let (thread, start) = (sample.subject.thread, Moment(sample.wait.start));
        let is_it =
            |waits: &FxHashMap<_, OpenWait>| waits.get(&thread).is_some_and(|it| it.start == start);
        if kind::is_wait(sample.kind) && (is_it(&self.unwound) || is_it(&self.unverified)) {
            self.reported.insert((thread, start));
        }
    }

    /// Has the waits unwound again whose stacks were cut for their depth.
    pub fn forget_cut_stacks(&mut self) {
        self.retry(|wait| wait.stack.trace.end == End::TooDeep);
    }

    fn retry(&mut self, is_lacking: impl Fn(&OpenWait) -> bool) {
        for (_, unwound) in self.unwound.extract_if(|_, unwound| is_lacking(unwound)) {
            self.detail_from = self.detail_from.min(unwound.start);
        }
    }

    fn stack_of(&self, reading: &Reading) -> Option<&OpenWait> {
        self.unwound.get(&reading.subject.thread).filter(|it| it.start.0 == reading.clock.since)
    }

    /// Whether the thread waits and has no stack yet. A wait that began at `late` or after matters only if it may be for a lock.
    pub fn lacks_stack(&self, listed: &Listed, late: Moment, calls: &Calls) -> bool {
        let before = if is_in_futex(listed, calls) { Moment::NEVER } else { late };
        is_waiting(&listed.reading, before) && self.stack_of(&listed.reading).is_none()
    }

    /// Discards the stacks of all waits that a listing shows to have ended.
    pub fn verify(&mut self, listing: &[Listed]) {
        let is_known = |Listed { reading, .. }: &&Listed| {
            [&self.unwound, &self.unverified].iter().any(|waits| {
                waits
                    .get(&reading.subject.thread)
                    .is_some_and(|it| it.start.0 == reading.clock.since)
            })
        };
        let open: FxHashSet<_> = listing
            .iter()
            .filter(is_known)
            .map(|it| (it.reading.subject.thread, Moment(it.reading.clock.since)))
            .collect();
        self.unwound.retain(|thread, wait| open.contains(&(*thread, wait.start)));
        self.confirm(|thread, wait| open.contains(&(thread, wait.start)));
        // Each window draws anew among those that have no stack.
        self.unwound.values_mut().for_each(|it| it.odds = 1);
    }

    /// Discards the new stacks of threads that have run since: they may have been read as they changed.
    pub fn confirm(&mut self, has_lasted: impl Fn(ThreadId, &OpenWait) -> bool) {
        for (thread, wait) in self.unverified.drain() {
            if has_lasted(thread, &wait) {
                self.unwound.insert(thread, wait);
            } else if wait.lock.is_some_and(|it| it.is_retried()) {
                self.retried.insert(thread, wait);
            }
        }
    }

    /// Whether the listing may have caught a thread between two tries, which would cost its whole window the holder.
    pub fn misses_a_try(&self, listing: &[u8], calls: &Calls) -> bool {
        let is_between = |it: &Listed| {
            self.retrying.contains(&it.reading.subject.thread) && !is_in_futex(it, calls)
        };
        !self.retrying.is_empty() && parse_listing(listing).iter().any(is_between)
    }

    /// Answers that came too late for the last window say nothing of the next.
    pub fn forget_retried(&mut self) {
        self.retried.clear();
    }

    /// The threads whose lock's holder is known. Their holds go into the timeline, up to `end`.
    pub fn stuck(&mut self, listing: &[Listed], end: Moment, books: &mut Books) -> Vec<Stuck> {
        let retried = std::mem::take(&mut self.retried);
        let waits = self.unwound.iter().chain(&retried);
        let waits = waits.filter_map(|(thread, wait)| Some((thread, wait, wait.lock?)));
        let waits: Vec<_> =
            waits.filter(|(.., lock)| lock.owner.is_some() || lock.is_retried()).collect();
        let retrying = waits.iter().filter(|(.., lock)| lock.owner.is_some() && lock.is_retried());
        self.retrying = retrying.map(|(thread, ..)| **thread).collect();
        let subjects = listing.iter().filter(|_| !waits.is_empty()).map(|it| it.reading.subject);
        let by_thread: FxHashMap<_, _> = subjects.clone().map(|it| (it.thread, it)).collect();
        let mut by_own_tid = FxHashMap::<_, Vec<Subject>>::default();
        subjects.for_each(|it| by_own_tid.entry((it.place, it.own_tid)).or_default().push(it));
        let holding: FxHashMap<_, _> =
            self.unwound.iter().filter_map(|(id, it)| Some((it.holds?, id))).collect();

        let find = |(thread, wait, lock): (_, &OpenWait, AwaitedLock)| {
            let subject = *by_thread.get(thread)?;
            let holder = if let Some(owner) = lock.owner {
                let namesakes = by_own_tid.get(&(subject.place, owner.own_tid))?;
                // A shared mutex does not say whose its owner is. Outside pods, only the agent's own PID namespace is told apart.
                let is_beside = |it: &&Subject| {
                    subject.place.pod != PodKey::NONE
                        || [it, &subject].iter().all(|it| it.tid == it.own_tid)
                };
                let own = namesakes.iter().find(|it| it.process == subject.process);
                let holder = *own.or_else(|| {
                    namesakes.iter().filter(|_| owner.may_be_foreign).find(is_beside)
                })?;
                let (from, wanted) = (owner.since.0, wait.first_try.0);
                let hold = Hold { lock: lock.key, from, acquired: 0, wanted, until: end.0 };
                books.timeline.holds.extend((from < end.0).then_some((Some(holder), hold)));
                holder
            } else {
                *by_thread.get(holding.get(&lock.key)?)?
            };
            Some(Stuck { subject, holder, stack: Arc::clone(&wait.stack), lock: lock.key.kind() })
        };
        waits.into_iter().filter_map(find).collect()
    }

    /// Credits each open wait up to the end of the oldest window. The kernel's sample of it, when it ends, counts from there.
    pub fn credit(&mut self, listing: &[Listed], books: &mut Books) -> Vec<RemoteWait> {
        let Range { start: window_start, end } = books.windows.oldest();
        let mut remote = Vec::new();
        self.detail_from = end;
        for Listed { reading, .. } in listing.iter().filter(|it| is_waiting(&it.reading, end)) {
            let (subject, start) = (reading.subject, Moment(reading.clock.since));
            let Some(unwound) = self.stack_of(reading) else {
                self.detail_from = self.detail_from.min(start);
                continue;
            };
            if self.reported.contains(&(subject.thread, start)) {
                continue;
            }
            let woken = Moment(reading.clock.runnable_from(end.0));
            let wait = Wait {
                start: start.0,
                woken: woken.0,
                end: end.0,
                state: reading.clock.state,
                blocked_weight: woken.nanos_since(start) * unwound.odds,
                runnable_weight: end.nanos_since(woken) * unwound.odds,
                throttled: if unwound.is_throttled { end.nanos_since(woken) } else { 0 },
                first_try: unwound.first_try.0,
                ..Wait::zeroed()
            };
            let circumstances = Circumstances {
                stack: Arc::clone(&unwound.stack),
                reason: unwound.reason,
                peer: unwound.peer,
                lock: unwound.lock.map(|it| it.key),
                awaits_signal: unwound.lock.is_some_and(|it| it.awaits_signal),
                holds: unwound.holds,
                has_ended: false,
            };
            books.add_wait(&subject, &wait, &circumstances);
            remote.extend(unwound.remote_file.clone().map(|file| RemoteWait {
                subject,
                file,
                so_far: woken - start,
            }));
        }
        self.reported.clear();
        // A stack that had to do without its rules or a file gets another try in the next window.
        self.retry(|OpenWait { stack, .. }| {
            stack.trace.end == End::RulesMissing || stack.files().iter().any(|it| it.pin.is_none())
        });
        // A lock may change hands while its waiter sleeps, and one that names no owner may have been about to.
        self.retry(|wait| {
            wait.lock.filter(|it| !it.awaits_signal).is_some_and(|lock| {
                let may_have_one =
                    wait.reason == Some(WaitReason::Lock) || lock.key.kind() == LockKind::Blocker;
                lock.owner.is_some()
                    || lock.is_retried()
                    || (may_have_one && wait.start >= window_start)
            })
        });
        remote
    }
}
