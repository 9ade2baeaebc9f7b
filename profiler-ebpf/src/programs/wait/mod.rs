//! Follows a thread's current wait, and decides whether it deserves a stack.

mod blind;
pub mod crowd;

use profiler_common::clock::State;
use profiler_common::control::ThreadPolicy;
use profiler_common::identity::Subject;
use profiler_common::lock::{LockKey, LockKind};
use profiler_common::record::{Sample, Wait};
use profiler_common::routine::Routine;
use profiler_common::sampler::{MAX_THRESHOLD, Sampler};
use profiler_unwind::FileKey;

use self::blind::Blind;
use super::kernel::{copy, field, offset, random, setting};
use super::lock::FutexWait;
use super::maps;
use super::registers::{self, UserRegisters};
use super::task::{Task, is_throttled};
use super::thread::Thread;

/// What every switch touches.
#[repr(C)]
pub struct Waiting {
    /// Nonzero while [`Choice::wait`] has yet to be sent.
    pub is_due: u64,
    pub policy: ThreadPolicy,
    blocked: Sampler,
    runnable: Sampler,
    /// That of the blocked part, if the wake-up has gone by it already.
    threshold: u64,
    /// The cgroup's queue that the thread joined, and its throttled time then.
    queue: u64,
    throttled_before: u64,
    /// The system call and the user stack pointer, which stand for a place in the code. Zero unless the hooks saw it block.
    site: u64,
}

/// What the switch leaves for the wake-up, by which time the registers are in no cache.
#[repr(C)]
pub struct WakeUp {
    /// One before this time gets no sample, and need not look at the thread's queue.
    pub plain_until: u64,
    /// See [`futex_site`]. It is [`WakeUp::UNSEEN`] unless the hooks saw the thread block.
    pub futex_site: u64,
}

impl WakeUp {
    pub const UNSEEN: u64 = u64::MAX;
}

/// [`FutexWait::site`], or zero in another call.
#[inline(always)]
pub fn futex_site(saved: UserRegisters) -> u64 {
    let is_futex = registers::call_number(saved) == setting!(calls.futex).into();
    if is_futex { FutexWait::of(saved).site() } else { 0 }
}

/// What only a wait that may get a stack touches.
#[repr(C)]
pub struct Choice {
    routine: Routine,
    /// The wake-up that `waker` made.
    waker_at: u64,
    waker: Subject,
    pub wait: Wait,
    blind: Blind,
}

impl Waiting {
    /// The period that a capture asks for, or zero.
    #[inline(always)]
    pub fn fine_period(&self, now: u64) -> u64 {
        if now < self.policy.until { self.policy.period } else { 0 }
    }

    #[inline(always)]
    fn period(&self, now: u64) -> u64 {
        match self.fine_period(now) {
            0 => setting!(period),
            fine => fine,
        }
    }

    /// How much of `runnable` the thread's queue spent throttled.
    #[inline(always)]
    fn throttled(&self, runnable: u64) -> u64 {
        if self.queue == 0 {
            0
        } else if is_throttled(self.queue) {
            runnable
        } else {
            let total = field::<u64>(self.queue, offset!(cfs_rq_throttled_time));
            total.saturating_sub(self.throttled_before).min(runnable)
        }
    }
}

impl Choice {
    #[inline(always)]
    pub fn set_waker(&mut self, at: u64, waker: &Subject) {
        self.waker_at = at;
        copy(&mut self.waker, waker);
    }
}

#[inline(always)]
pub fn reset(Thread { wake, waiting, choice, .. }: &mut Thread) {
    let period = setting!(period);
    let seed = u64::from(random()) << 32 | u64::from(random());
    (waiting.is_due, waiting.policy.until, waiting.threshold, waiting.queue) = (0, 0, 0, 0);
    waiting.blocked = Sampler::new(period, seed);
    waiting.runnable = Sampler::new(period, seed.rotate_left(17));
    (waiting.site, *wake) = (0, WakeUp { plain_until: 0, futex_site: WakeUp::UNSEEN });
    choice.blind.reset(period);
}

/// For the part of a wait that is blocked at `site`. With zero, for any other.
#[inline(never)]
fn threshold(thread: &Thread, site: u64, period: u64) -> u64 {
    let is_captured = period != setting!(period);
    let raised = maps::threshold(&thread.subject.process, is_captured).max(period);
    if is_captured {
        return raised;
    }
    let own =
        if site == 0 { raised } else { thread.choice.routine.threshold(site, period, raised) };
    (own << maps::thinning_shift()).min(MAX_THRESHOLD)
}

/// Applies that threshold to a blocked part.
#[inline(always)]
fn thin(
    routine: &mut Routine,
    others: &mut Sampler,
    site: u64,
    (weight, threshold): (u64, u64),
) -> u64 {
    if routine.is_at(site) {
        routine.thin(weight, threshold)
    } else {
        others.thin(weight, threshold)
    }
}

/// The thread leaves its CPU at `now`.
#[inline(always)]
pub fn start(Thread { wake, waiting, .. }: &mut Thread, task: Task, state: State, now: u64) {
    (waiting.queue, waiting.throttled_before) = task.run_queue();
    if !state.is_blocked() {
        (waiting.site, wake.futex_site) = (0, WakeUp::UNSEEN);
        return;
    }
    let saved = UserRegisters::of(task);
    waiting.site =
        registers::stack_pointer(saved) | registers::call_number(saved).cast_unsigned() << 52;
    wake.futex_site = futex_site(saved);
    // Most queues have never been throttled.
    let is_plain = waiting.throttled_before | setting!(stacks_at_switch_out) == 0;
    wake.plain_until =
        if is_plain { now.wrapping_add(waiting.blocked.room(waiting.period(now))) } else { 0 };
}

/// Notes that the thread waits for a CPU from `now` on. Says whether its wait will be sent, and so needs its waker.
#[inline(always)]
pub fn wake(thread: &mut Thread, task: Task, now: u64) -> bool {
    if now < thread.wake.plain_until {
        return false;
    }
    let (period, blocked) = (thread.waiting.period(now), now.wrapping_sub(thread.clock.since));
    let is_kept = if setting!(stacks_at_switch_out) == 0 {
        // It tries what `weigh` will do on copies.
        let weight = { thread.waiting.blocked }.weigh(blocked, period);
        weight != 0 && {
            let threshold = threshold(thread, thread.waiting.site, period);
            thread.waiting.threshold = threshold;
            let (mut routine, mut sampler) = (thread.choice.routine, thread.waiting.blocked);
            thin(&mut routine, &mut sampler, thread.waiting.site, (weight, threshold)) != 0
        }
    } else {
        thread.choice.blind.has_stack() || blocked >= period
    };
    if is_kept || thread.waiting.throttled_before != 0 || thread.waiting.queue == 0 {
        (thread.waiting.queue, thread.waiting.throttled_before) = task.run_queue();
    }
    is_kept
}

/// Whether the wait that is starting gets a stack now.
#[inline(always)]
pub fn choose_blindly(thread: &mut Thread) -> bool {
    let threshold = threshold(thread, 0, thread.waiting.period(thread.clock.since));
    thread.choice.blind.choose(thread.waiting.site, threshold, &thread.clock)
}

/// The weights of a wait's blocked and runnable parts.
#[inline(always)]
fn weigh(thread: &mut Thread, (blocked, runnable): (u64, u64), now: u64) -> (u64, u64) {
    let period = thread.waiting.period(now);
    if setting!(stacks_at_switch_out) != 0 {
        let threshold = threshold(thread, 0, period);
        return thread.choice.blind.weigh(thread.waiting.site, threshold, (blocked, runnable));
    }
    let mut blocked = thread.waiting.blocked.weigh(blocked, period);
    if blocked != 0 {
        let threshold = match core::mem::take(&mut thread.waiting.threshold) {
            0 => threshold(thread, thread.waiting.site, period),
            known => known,
        };
        let Thread { choice, waiting, .. } = thread;
        blocked =
            thin(&mut choice.routine, &mut waiting.blocked, waiting.site, (blocked, threshold));
    }
    let mut runnable = thread.waiting.runnable.weigh(runnable, period);
    if runnable != 0 {
        let threshold = threshold(thread, 0, period);
        runnable = thread.waiting.runnable.thin(runnable, threshold);
    }
    (blocked, runnable)
}

/// Learns from the sample of a wait that has ended, whose user frames have the digest `frames`.
#[inline(always)]
pub fn note_sample(thread: &mut Thread, sample: &Sample, frames: FileKey) {
    if sample.wait.blocked_weight == 0 {
        return;
    }
    // The same stack may have had another holder, or another peer.
    let is_contended = matches!(sample.lock.kind(), LockKind::Monitor | LockKind::Gil)
        || sample.wait.hold.lock != LockKey::NONE;
    let names_others = (is_contended && sample.awaits_signal == 0) || sample.peer.port != [0; 2];
    let digest = frames.mix(sample.kernel_frames.into()).mix(sample.wait.waker.tid.into());
    thread.choice.routine.note(
        thread.waiting.site,
        (!names_others).then_some(digest.0),
        (sample.wait.blocked_weight, sample.at),
        maps::control().map_or(0, |it| it.routine_interval),
    );
}

/// Ends the thread's wait at `now`, and marks it as due if it deserves a stack.
#[inline(never)]
pub fn end(thread: &mut Thread, now: u64, boundary: u64) {
    let Thread { clock, locking, counts, .. } = thread;
    clock.ensure_woken();
    let (start, state, end) = (clock.since, clock.state, now.max(clock.since));
    let woken = clock.runnable_from(end);
    clock.switch(end, State::Running, boundary);
    if State::from_code(state).is_blocked() {
        counts.add(woken - start, end, boundary);
    }
    let was_released = locking.hold.until == clock.woken && clock.woken >= start;
    if was_released {
        locking.resumed = end;
    }

    let (blocked_weight, runnable_weight) = weigh(thread, (woken - start, end - woken), end);
    let Thread { waiting, choice, locking, .. } = thread;
    waiting.is_due = blocked_weight | runnable_weight;
    if waiting.is_due == 0 {
        return;
    }
    let chosen = &mut choice.wait;
    (chosen.start, chosen.woken, chosen.end, chosen.state) = (start, woken, end, state);
    (chosen.blocked_weight, chosen.runnable_weight) = (blocked_weight, runnable_weight);
    if choice.waker_at == woken {
        copy(&mut chosen.waker, &choice.waker);
    } else {
        chosen.waker.tid = 0;
    }
    chosen.first_try = locking.first_try;
    copy(&mut chosen.hold, &locking.hold);
    if !was_released {
        chosen.hold.lock = LockKey::NONE;
    }
    chosen.throttled = waiting.throttled(end - woken);
}
