//! Chooses waits as they start, for a kernel that has no hook where threads resume.

use profiler_common::clock::Clock;

use crate::programs::kernel::random;

/// One, in the fixed-point factor of a stack.
const UNIT: u64 = 1 << 10;
/// The least likely a stack is, as one in so many.
const MAX_ODDS: u64 = 1 << 14;

#[repr(C)]
pub struct Blind {
    /// A moving average of the thread's short waits.
    typical: u64,
    /// How many waits the stack of the current one stands for, or zero if it has none.
    factor: u64,
    /// Some sites whose last wait was short. A thread that blocks elsewhere gets a stack for sure.
    short_sites: [u64; 16],
    /// When that last happened. It may happen once a threshold, which keeps it within the budget.
    curious_at: u64,
}

impl Blind {
    #[inline(always)]
    pub fn reset(&mut self, period: u64) {
        (self.typical, self.factor) = (period, 0);
    }

    #[inline(always)]
    pub fn has_stack(&self) -> bool {
        self.factor != 0
    }

    /// The duration is unknown, so the chance of a stack follows the thread's typical wait instead, and the stack then
    /// stands for as many short waits as its odds were.
    #[inline(always)]
    pub fn choose(&mut self, site: u64, threshold: u64, clock: &Clock) -> bool {
        let is_new = clock.state().is_blocked() && *self.short_site(site) != site;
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
    fn short_site(&mut self, site: u64) -> &mut u64 {
        let hash = site.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 60;
        &mut self.short_sites[core::hint::black_box(hash as usize) % 16]
    }

    /// A long wait is reported even without a stack. Left to chance, its time would mostly go to the
    /// stacks of the short ones in its window.
    #[inline(always)]
    pub fn weigh(
        &mut self,
        site: u64,
        threshold: u64,
        (blocked, runnable): (u64, u64),
    ) -> (u64, u64) {
        let factor = core::mem::take(&mut self.factor);
        // A thread is preempted anywhere, and such sites would only push the others out.
        if blocked > 0 {
            *self.short_site(site) = if blocked < threshold { site } else { 0 };
        }
        if blocked + runnable >= threshold {
            return (blocked, runnable);
        }
        self.typical = self.typical - self.typical / 64 + (blocked + runnable) / 64;
        (blocked * factor / UNIT, runnable * factor / UNIT)
    }
}
