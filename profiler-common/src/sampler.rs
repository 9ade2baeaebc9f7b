//! Chooses which waits get a stack, in proportion to their duration and without bias.

use bytemuck::{Pod, Zeroable};

/// The highest threshold. Its product with [`WHOLE`] must fit 64 bits.
pub const MAX_THRESHOLD: u64 = 120_000_000_000;
/// One, in the fixed-point fractions of [`Sampler::thin`].
const WHOLE: u64 = 1 << 27;

/// One thread's sampling state for one kind of wait. A weight of zero means "no stack".
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Sampler {
    carried: u64,
    phase: u64,
}

impl Sampler {
    /// Starts at a random phase, so that a thread that waits little still has its fair chance.
    #[inline(always)]
    pub fn new(period: u64, random: u64) -> Self {
        Self { carried: random.checked_rem(period).unwrap_or(0), phase: (random >> 32) % WHOLE }
    }

    /// [`Sampler::weigh`] would keep no wait that is shorter than this.
    #[inline(always)]
    pub fn room(&self, period: u64) -> u64 {
        period.saturating_sub(self.carried)
    }

    /// A wait of a period or more weighs its duration. Shorter ones add up, and the one that completes
    /// a period weighs that period.
    #[inline(always)]
    pub fn weigh(&mut self, duration: u64, period: u64) -> u64 {
        if duration >= period {
            return duration;
        }
        if self.carried >= period {
            // The period has shrunk. Working off the excess would keep the next waits whatever their length.
            self.carried = self.carried.checked_rem(period).unwrap_or(0);
        }
        self.carried = self.carried.wrapping_add(duration);
        if self.carried < period {
            return 0;
        }
        self.carried -= period;
        period
    }

    /// Applies a process's raised threshold to a weight, in the same way. What it carries is a
    /// fraction, so the threshold can change at any time without bias.
    #[inline(always)]
    pub fn thin(&mut self, weight: u64, threshold: u64) -> u64 {
        if weight >= threshold {
            return weight;
        }
        self.phase = self.phase.wrapping_add(weight.wrapping_mul(WHOLE) / threshold);
        if self.phase < WHOLE {
            return 0;
        }
        self.phase -= WHOLE;
        threshold
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PERIOD: u64 = 20_000_000;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn weights_add_up_to_durations_within_one_period(
            durations in prop::collection::vec(0..3 * PERIOD, 0..500),
            random: u64,
        ) {
            let mut sampler = Sampler::new(PERIOD, random);
            let mut weights = 0;
            for &duration in &durations {
                let predicted = duration >= sampler.room(PERIOD);
                let weight = sampler.weigh(duration, PERIOD);
                prop_assert_eq!(predicted, weight > 0);
                weights += weight;
            }
            prop_assert!(weights.abs_diff(durations.iter().sum()) < PERIOD);
        }
    }

    #[test]
    fn a_changing_threshold_leaves_the_expected_weight_alone() {
        const THREADS: u64 = 20_000;
        let mut total = 0;
        for thread in 0..THREADS {
            let mut sampler = Sampler::new(PERIOD, thread.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            for threshold in [50, 3, 20, 1, 7] {
                total += sampler.thin(PERIOD, threshold * PERIOD);
            }
        }
        let expected = THREADS * 5 * PERIOD;
        assert!(total.abs_diff(expected) < expected / 100, "{total} against {expected}");
    }
}
