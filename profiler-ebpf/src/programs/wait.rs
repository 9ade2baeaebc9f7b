//! Follows a thread's current wait, and decides whether it deserves a stack.

use profiler_common::clock::{Clock, State};
use profiler_common::control::ThreadPolicy;
use profiler_common::identity::{ProcessId, Subject};
use profiler_common::lock::LockKey;
use profiler_common::record::Wait;
use profiler_common::sampler::{MAX_THRESHOLD, Sampler};

use super::kernel::{copy, field, offset, random, setting};
use super::maps;
use super::task::{Task, is_throttled};
use super::thread::Thread;

/// One, in the fixed-point factor of a stack taken at switch-out.
const UNIT: u64 = 1 << 10;
/// The least likely such a stack is, as one in so many.
const MAX_ODDS: u64 = 1 << 14;

#[repr(C)]
pub struct Waiting {
    /// Nonzero while `chosen` has yet to be sent.
    pub is_due: u64,
    pub policy: ThreadPolicy,
    /// The ticks of the captures' timer since the last on-CPU sample, for a thread that wants fewer.
    pub ticked: u64,
    blocked: Sampler,
    runnable: Sampler,
    /// The cgroup's queue that the thread joined, and its throttled time then.
    queue: u64,
    throttled_before: u64,
    /// A moving average of the thread's short waits, when stacks are taken at switch-out.
    typical: u64,
    /// How many waits the stack taken at switch-out stands for, or zero if none was.
    factor: u64,
    /// The user stack pointer of the current wait, which stands for its place in the code.
    site: u64,
    /// Some sites whose last wait was short. A thread that blocks elsewhere gets a stack for sure.
    short_sites: [u64; 16],
    /// When that last happened. It may happen once a threshold, which keeps it within the budget.
    curious_at: u64,
    /// The wake-up that `waker` made.
    waker_at: u64,
    waker: Subject,
    pub chosen: Wait,
}

impl Waiting {
    #[inline(always)]
    pub fn reset(&mut self) {
        let period = setting!(period);
        let seed = u64::from(random()) << 32 | u64::from(random());
        self.is_due = 0;
        self.policy.until = 0;
        self.blocked = Sampler::new(period, seed);
        self.runnable = Sampler::new(period, seed.rotate_left(17));
        self.queue = 0;
        self.typical = period;
        self.factor = 0;
    }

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

    #[inline(always)]
    fn threshold(process: &ProcessId, period: u64) -> u64 {
        let is_captured = period != setting!(period);
        let threshold = maps::threshold(process, is_captured).max(period);
        if is_captured {
            threshold
        } else {
            (threshold << maps::thinning_shift()).min(MAX_THRESHOLD)
        }
    }

    /// Notes that the thread now waits for a CPU.
    #[inline(always)]
    pub fn join_queue(&mut self, task: Task) {
        (self.queue, self.throttled_before) = task.run_queue();
    }

    /// Whether a wake-up after `blocked` nanoseconds will be sent, and so needs its waker.
    #[inline(always)]
    pub fn needs_waker(&self, blocked: u64, now: u64) -> bool {
        let period = self.period(now);
        if setting!(stacks_at_switch_out) == 0 {
            self.blocked.would_keep(blocked, period)
        } else {
            self.factor != 0 || blocked >= period
        }
    }

    #[inline(always)]
    pub fn set_waker(&mut self, at: u64, waker: &Subject) {
        self.waker_at = at;
        self.waker = *waker;
    }

    /// At switch-out the duration is unknown, so the chance of a stack follows the thread's typical
    /// wait instead, and the stack then stands for as many short waits as its odds were.
    #[inline(always)]
    pub fn choose_blindly(&mut self, process: &ProcessId, site: u64, clock: &Clock) -> bool {
        self.site = site;
        let threshold = Self::threshold(process, self.period(clock.since));
        let is_new = clock.state().is_blocked() && *self.short_site() != site;
        let is_curious = is_new && clock.since.wrapping_sub(self.curious_at) >= threshold;
        if is_curious {
            self.curious_at = clock.since;
        }
        let expected = if is_curious { threshold } else { self.typical };
        let odds = (threshold * UNIT)
            .checked_div(expected)
            .unwrap_or(u64::MAX)
            .clamp(UNIT, MAX_ODDS * UNIT);
        let chosen = (u64::from(random()) * odds) >> 32 < UNIT;
        self.factor = if chosen { odds } else { 0 };
        chosen
    }

    #[inline(always)]
    fn short_site(&mut self) -> &mut u64 {
        let hash = self.site.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 60;
        &mut self.short_sites[core::hint::black_box(hash as usize) % 16]
    }

    /// A long wait is reported even without a stack. Left to chance, its time would mostly go to the
    /// stacks of the short ones in its window.
    #[inline(always)]
    fn weigh_blindly(&mut self, blocked: u64, runnable: u64, threshold: u64) -> (u64, u64) {
        let (site, factor) = (self.site, core::mem::take(&mut self.factor));
        // A thread is preempted anywhere, and such sites would only push the others out.
        if blocked > 0 {
            *self.short_site() = if blocked < threshold { site } else { 0 };
        }
        if blocked + runnable >= threshold {
            return (blocked, runnable);
        }
        self.typical = self.typical - self.typical / 64 + (blocked + runnable) / 64;
        (blocked * factor / UNIT, runnable * factor / UNIT)
    }

    /// The weights of a wait's blocked and runnable parts.
    #[inline(always)]
    fn weigh(&mut self, blocked: u64, runnable: u64, process: &ProcessId, now: u64) -> (u64, u64) {
        let period = self.period(now);
        if setting!(stacks_at_switch_out) != 0 {
            return self.weigh_blindly(blocked, runnable, Self::threshold(process, period));
        }
        let weights = (self.blocked.weigh(blocked, period), self.runnable.weigh(runnable, period));
        if weights.0 | weights.1 == 0 {
            return weights;
        }
        let threshold = Self::threshold(process, period);
        (self.blocked.thin(weights.0, threshold), self.runnable.thin(weights.1, threshold))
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

/// Ends the thread's wait at `now`, and marks it as due if it deserves a stack.
#[inline(never)]
pub fn end(thread: &mut Thread, now: u64, boundary: u64) {
    let Thread { clock, waiting, subject, locking, counts, .. } = thread;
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

    let (blocked_weight, runnable_weight) =
        waiting.weigh(woken - start, end - woken, &subject.process, end);
    waiting.is_due = blocked_weight | runnable_weight;
    if waiting.is_due == 0 {
        return;
    }
    let chosen = &mut waiting.chosen;
    (chosen.start, chosen.woken, chosen.end, chosen.state) = (start, woken, end, state);
    (chosen.blocked_weight, chosen.runnable_weight) = (blocked_weight, runnable_weight);
    if waiting.waker_at == woken {
        chosen.waker = waiting.waker;
    } else {
        chosen.waker.tid = 0;
    }
    chosen.first_try = locking.first_try;
    copy(&mut chosen.hold, &locking.hold);
    if !was_released {
        chosen.hold.lock = LockKey::NONE;
    }
    waiting.chosen.throttled = waiting.throttled(end - woken);
}
