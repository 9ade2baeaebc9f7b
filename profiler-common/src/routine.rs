//! Finds the waits whose stacks would add little, so that the budget goes to the others. Those that are kept weigh more, and no
//! share changes.

use bytemuck::{Pod, Zeroable};

/// The place at which one thread's samples have said the same again and again, as those of a loop that polls do.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Routine {
    site: u64,
    digest: u64,
    repeats: u64,
    sampled_at: u64,
    /// The threshold at which it would still get enough samples, given how much of its time the thread waits there.
    ceiling: u64,
    /// Nonzero from the time that it is first sure, until another takes its place.
    is_established: u64,
    /// The time there since its last sample.
    carried: u64,
}

impl Routine {
    const SURE: u64 = 8;
    const RARER: u64 = 16;

    /// Takes a sample at `site`. It has no digest if it is of a kind that is always worth having.
    ///
    /// With its samples more than `interval` apart, a window would have too few to divide its time fairly.
    #[inline(always)]
    pub fn note(
        &mut self,
        site: u64,
        digest: Option<u64>,
        (weight, now): (u64, u64),
        interval: u64,
    ) {
        if site != self.site && self.repeats > 0 {
            self.repeats -= 1;
            return;
        }
        let is_same = site == self.site && digest == Some(self.digest);
        let elapsed = now.wrapping_sub(self.sampled_at);
        let share = (weight << 8).checked_div(elapsed).unwrap_or(0).min(1 << 8);
        (self.site, self.digest, self.sampled_at) = (site, digest.unwrap_or(0), now);
        self.ceiling = interval.wrapping_mul(share) >> 8;
        if is_same {
            self.repeats = (2 * Self::SURE).min(self.repeats.wrapping_add(1));
            self.is_established |= self.repeats / Self::SURE;
        } else {
            (self.repeats, self.is_established, self.carried) = (0, 0, 0);
        }
    }

    /// Whether the waits at `site` are for [`Routine::thin`].
    #[inline(always)]
    pub fn is_at(&self, site: u64) -> bool {
        site == self.site && self.is_established != 0
    }

    /// Its threshold follows its own samples, which would bias a [`Sampler`](crate::sampler::Sampler). So it carries time
    /// and no fraction, and a sample weighs all of that.
    #[inline(always)]
    pub fn thin(&mut self, weight: u64, threshold: u64) -> u64 {
        if weight >= threshold {
            return weight;
        }
        self.carried = self.carried.wrapping_add(weight);
        if self.carried < threshold { 0 } else { core::mem::take(&mut self.carried) }
    }

    /// The threshold for a wait at `site`, if that of its process is `raised`. Within the budget nothing is left out.
    #[inline(always)]
    pub fn threshold(&self, site: u64, period: u64, raised: u64) -> u64 {
        if site != self.site || self.repeats < Self::SURE {
            return raised;
        }
        let rarer = period.wrapping_add(raised.saturating_sub(period).wrapping_mul(Self::RARER));
        rarer.min(self.ceiling).max(raised)
    }
}

/// Threads of one name and process that wait at the same depth in the same call, as a window closes.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Crowd {
    key: u64,
    window: u64,
    members: u32,
    members_before: u32,
}

impl Crowd {
    /// A wait that has lasted this long gets its stack in any case.
    pub const YOUNG: u64 = 30_000_000_000;
    /// About so many of a crowd get a stack in a window.
    const SAMPLES: u32 = 512;
    /// The first few always do, as the crowd may have gone.
    const FIRST: u32 = 32;

    /// Counts a member of the crowd that `key` stands for, and gives the odds against its stack, as one in so many. A second crowd in
    /// the same place gets all of its stacks.
    #[inline(always)]
    pub fn join(&mut self, key: u64, window: u64) -> u32 {
        if self.window != window {
            let members_before = if self.key == key { self.members } else { 0 };
            *self = Self { key, window, members: 0, members_before };
        } else if self.key != key {
            return 1;
        }
        self.members = self.members.wrapping_add(1);
        if self.members <= Self::FIRST {
            return 1;
        }
        self.members.max(self.members_before).div_ceil(Self::SAMPLES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample weighs 10, and comes so long after the last.
    fn after(samples: &[(u64, Option<u64>)], times: usize, apart: u64) -> Routine {
        let mut routine = Routine::default();
        for (index, (site, digest)) in (0..).zip(samples.repeat(times)) {
            routine.note(site, digest, (10, index * apart), 1024);
        }
        routine
    }

    #[test]
    fn only_a_site_that_repeats_itself_is_sampled_less_and_only_over_the_budget() {
        let polling = after(&[(1, Some(7)), (1, Some(7)), (1, Some(7)), (2, Some(8))], 8, 10);
        assert_eq!([1, 2].map(|site| polling.threshold(site, 20, 30)), [180, 30]);
        assert_eq!(polling.threshold(1, 20, 20), 20);
        for varied in [&[(1, Some(7)), (1, Some(8))][..], &[(1, None)]] {
            assert_eq!(after(varied, 20, 10).threshold(1, 20, 30), 30);
        }
    }

    #[test]
    fn a_routine_that_takes_little_of_the_time_keeps_enough_samples() {
        let thresholds =
            [10, 40, 1000].map(|apart| after(&[(1, Some(7))], 20, apart).threshold(1, 20, 100));
        assert_eq!(thresholds, [1024, 256, 100]);
    }

    #[test]
    fn a_routine_keeps_its_time_while_other_samples_make_it_come_and_go() {
        let (mut routine, mut weights) = (after(&[(1, Some(7))], 20, 10), 0);
        for wait in 0..10_000 {
            let now = 200 + 2 * wait;
            let weight = routine.thin(2, routine.threshold(1, 1, 5));
            if weight > 0 {
                routine.note(1, Some(7), (weight, now), 100);
            }
            if wait % 9 == 0 {
                routine.note(2, Some(8), (6, now), 100);
            }
            weights += weight;
            assert!(routine.is_at(1));
        }
        assert!((19_900..=20_000).contains(&weights), "{weights}");
    }

    #[test]
    fn one_new_stack_ends_a_routine() {
        let mut routine = after(&[(1, Some(7))], 100, 10);
        routine.note(1, Some(8), (10, 1000), 1024);
        assert_eq!(routine.threshold(1, 20, 30), 30);
    }

    #[test]
    fn a_lone_thread_is_not_taken_for_one_of_a_crowd() {
        let mut crowd = Crowd::default();
        assert_eq!(
            [(0..2000).map(|_| crowd.join(1, 1)).max(), Some(crowd.join(2, 1))],
            [Some(4), Some(1)]
        );
    }

    #[test]
    fn a_large_crowd_gets_some_hundred_stacks_and_a_small_one_all() {
        let mut crowd = Crowd::default();
        let mut stacks = |window, members| -> f64 {
            (0..members).map(|_| 1.0 / f64::from(crowd.join(1, window))).sum()
        };
        let found = [stacks(1, 500), stacks(2, 10_000), stacks(3, 10_000), stacks(4, 30)];
        let expected = [500.0, 1830.0, 530.0, 30.0];
        assert!(
            found.iter().zip(expected).all(|(found, it)| (found - it).abs() < 10.0),
            "{found:?}"
        );
    }
}
