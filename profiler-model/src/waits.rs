//! What agents tell of waits besides their time: who held the lock, how many there were, how long each took, and deadlocks.
//!
//! The last two travel as stacks of synthetic frames, like a [job's facts](crate::JobFact), and so are summed at every tier.

use std::{collections::BTreeMap, sync::LazyLock};

use crate::{FrameKind, Labels, Profile, ProfileType, StackId, TypeId};

/// The [name](TypeId::name) of the types that are no profiles.
pub(crate) const FACTS: &str = "wait_facts";

/// The stacks of locks' holders, in series with the labels of those who waited, and weighted by how long they did.
pub static BLOCKER: LazyLock<TypeId> =
    LazyLock::new(|| TypeId::new(["blocker", "blocker", "nanoseconds", "blocker", "nanoseconds"]));
/// How often threads blocked.
pub static COUNT: LazyLock<TypeId> =
    LazyLock::new(|| TypeId::new(["wait_count", "waits", "count", "waits", "count"]));
/// The same numbers, under one frame each that is a duration in nanoseconds.
pub static DURATIONS: LazyLock<TypeId> =
    LazyLock::new(|| TypeId::new([FACTS, "durations", "count", "", ""]));
/// See [`DeadlockLink`].
pub static DEADLOCKS: LazyLock<TypeId> =
    LazyLock::new(|| TypeId::new([FACTS, "deadlocks", "count", "", ""]));

/// Whether it is one of these four.
pub fn is_type(profile_type: &ProfileType) -> bool {
    matches!(profile_type, ProfileType::Imported(id) if [&*BLOCKER, &COUNT, &DURATIONS, &DEADLOCKS].contains(&id))
}

/// How many waits took each number of nanoseconds.
#[derive(Debug, Default)]
pub struct WaitDurations(BTreeMap<u64, u64>);

fn rounded(nanos: u64, digits: u32) -> u64 {
    let unit = 10_u64.pow((nanos.checked_ilog10().unwrap_or(0) + 1).saturating_sub(digits));
    nanos.saturating_add(unit / 2) / unit * unit
}

impl WaitDurations {
    /// Adds `count` waits.
    pub fn add(&mut self, nanos: u64, count: u64) {
        if count > 0 {
            let sum = self.0.entry(nanos).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    /// The number of waits.
    pub fn count(&self) -> u128 {
        self.0.values().map(|&count| u128::from(count)).sum()
    }

    /// Zero without waits, as are the next two.
    pub fn mean(&self) -> u64 {
        let time = self.0.iter().map(|(&nanos, &count)| u128::from(nanos) * u128::from(count));
        let mean = time.fold(0, u128::saturating_add).checked_div(self.count());
        mean.and_then(|it| it.try_into().ok()).unwrap_or(0)
    }

    /// The shortest duration that so many of a hundred waits do not exceed.
    pub fn percentile(&self, percent: u8) -> u64 {
        let mut left = (self.count() * u128::from(percent)).div_ceil(100);
        let found = self.0.iter().find(|(_, count)| {
            left = left.saturating_sub(u128::from(**count));
            left == 0
        });
        found.map_or(0, |(&nanos, _)| nanos)
    }

    /// The longest.
    pub fn longest(&self) -> u64 {
        self.0.last_key_value().map_or(0, |(&nanos, _)| nanos)
    }

    /// The longest wait keeps three digits. The others are summed where they lie within a quarter of each other, and their
    /// mean keeps two. So a series has a few frames in a window, and a few hundred in a month.
    pub fn add_to(mut self, profile: &mut Profile, labels: Labels) {
        let Some((longest, count)) = self.0.pop_last() else { return };
        self.add(longest, count - 1);
        let (all, mut frames) = (Vec::from_iter(self.0), vec![(rounded(longest, 3), 1)]);
        let mut rest = &all[..];
        while let Some(&(shortest, _)) = rest.first() {
            let close;
            (close, rest) =
                rest.split_at(rest.partition_point(|it| it.0 - shortest <= shortest / 4));
            let mean = Self(close.iter().copied().collect()).mean();
            frames.push((rounded(mean, 2).min(frames[0].0), close.iter().map(|it| it.1).sum()));
        }
        let series = profile.series(ProfileType::Imported(DURATIONS.clone()), labels);
        for (nanos, count) in frames {
            let frame = profile.frame(&nanos.to_string(), FrameKind::Synthetic);
            let stack = profile.stack([frame]);
            profile.add(series, stack, count);
        }
    }
}

/// One thread's place in a deadlock. It is sent once a window, as the thread's stack with one more frame at its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeadlockLink {
    /// The same for all threads of the cycle, and in every window.
    pub id: u64,
    /// In the thread's own PID namespace.
    pub tid: u32,
    /// That of the thread which holds what it waits for.
    pub holder_tid: u32,
}

impl DeadlockLink {
    /// The label that has the id.
    pub const LABEL: &str = "deadlock";
    const BETWEEN: &str = " waits for ";

    /// `labels` and `stack` are the thread's.
    pub fn add_to(self, profile: &mut Profile, mut labels: Labels, stack: StackId) {
        labels.set(Self::LABEL, format!("{:016x}", self.id));
        let frame = profile.frame(
            &format!("{}{}{}", self.tid, Self::BETWEEN, self.holder_tid),
            FrameKind::Synthetic,
        );
        let (stack, series) = (
            profile.extend_stack(stack, frame),
            profile.series(ProfileType::Imported(DEADLOCKS.clone()), labels),
        );
        profile.add(series, stack, 1);
    }

    /// The thread's id and its holder's, from that last frame.
    pub fn tids_in(frame: &str) -> Option<[u32; 2]> {
        let (own, holder) = frame.split_once(Self::BETWEEN)?;
        Some([own.parse().ok()?, holder.parse().ok()?])
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn what_is_sent_keeps_the_count_and_nearly_the_figures(
            mut all in prop::collection::vec((10..34_u32, 1024..2048_u64).prop_map(|(shift, it)| it << shift >> 10), 1..300),
        ) {
            let (mut durations, mut sent, mut profile) = (WaitDurations::default(), WaitDurations::default(), Profile::new());
            for &nanos in &all { durations.add(nanos, 1); }
            durations.add_to(&mut profile, Labels::new());
            for sample in profile.samples() {
                sent.add(profile.leaf_first(sample.stack).next().unwrap().name.parse().unwrap(), sample.value);
            }
            all.sort_unstable();
            let is_within = |found: u64, real: u64, factor: f64| (1.0 / factor..=factor).contains(&(found as f64 / real as f64));
            prop_assert_eq!(sent.count(), all.len() as u128);
            prop_assert!(is_within(sent.longest(), all[all.len() - 1], 1.006));
            prop_assert!(is_within(sent.mean(), all.iter().sum::<u64>() / all.len() as u64, 1.06));
            prop_assert!(is_within(sent.percentile(50), all[all.len().div_ceil(2) - 1], 1.32));
        }
    }
}
