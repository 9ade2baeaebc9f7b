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
    sites: [Sites; 16],
    /// When an unknown site last got a stack for sure. That may happen once a threshold, which keeps it within the budget.
    curious_at: u64,
}

/// The tags of two sites that the thread has blocked at. Short waits are many, and must not push the long one out.
#[repr(C)]
struct Sites {
    /// Its last wait was short.
    short: u32,
    /// Its last wait was long. That one took a threshold, so a sure stack for the next is within the budget too.
    long: u32,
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
        let is_blocked = clock.state().is_blocked();
        let (known, tag) = self.sites(site);
        let was_long = is_blocked && known.long == tag;
        let is_new = is_blocked && !was_long && known.short != tag;
        let is_curious = is_new && clock.since.wrapping_sub(self.curious_at) >= threshold;
        if is_curious {
            self.curious_at = clock.since;
        }
        let expected = if was_long || is_curious { threshold } else { self.typical };
        let odds = (threshold * UNIT)
            .checked_div(expected)
            .unwrap_or(u64::MAX)
            .clamp(UNIT, MAX_ODDS * UNIT);
        let chosen = (u64::from(random()) * odds) >> 32 < UNIT;
        self.factor = if chosen { odds } else { 0 };
        chosen
    }

    /// Where the site is remembered, and its tag, which is never zero.
    #[inline(always)]
    fn sites(&mut self, site: u64) -> (&mut Sites, u32) {
        let hash = site.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let index = core::hint::black_box((hash >> 60) as usize) % 16;
        (&mut self.sites[index], (hash >> 28) as u32 | 1)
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
            let (known, tag) = self.sites(site);
            if blocked >= threshold {
                known.long = tag;
            } else {
                known.short = tag;
                if known.long == tag {
                    known.long = 0;
                }
            }
        }
        if blocked + runnable >= threshold {
            return (blocked, runnable);
        }
        self.typical = self.typical - self.typical / 64 + (blocked + runnable) / 64;
        (blocked * factor / UNIT, runnable * factor / UNIT)
    }
}
