//! Bounds the values of the labels that name others: peers, holders and wakers. Each value is a series on the server.
//!
//! A value that has been let through stays so while it is in use, so that the same series go on from window to window.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use profiler_model::labels::{CONTAINER, HELD_BY, OTHER, PEER, POD, PROCESS, TASK, WOKEN_BY};
use profiler_model::{Labels, Profile, ProfileType};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::relabel::relabel;

/// A label, the labels that tell its scopes apart, and how many values it may have in each.
const LIMITS: [(&str, &[&str], usize); 3] = [
    (PEER, &[POD, CONTAINER, PROCESS], 64),
    (HELD_BY, &[POD, CONTAINER, PROCESS, TASK], 8),
    (WOKEN_BY, &[POD, CONTAINER, PROCESS, TASK], 8),
];
/// A value that has one in so many of its scope's nanoseconds takes the place of the one that was used least lately.
const HEAVY: u64 = 5;
/// A value keeps its place for this long after its last use.
const KEPT: Duration = Duration::from_hours(1);

/// A scope that was in use for less than this is forgotten as soon after. Programs that run once may have any number of names.
const BRIEF: Duration = Duration::from_mins(2);

/// By a digest of the label and the scope: its first use, and the values, each with its last.
#[derive(Default)]
pub struct Cardinality(FxHashMap<u64, (Instant, Values)>);

type Values = FxHashMap<Box<str>, Use>;

/// When, and its rank by time then.
type Use = (Instant, Reverse<u32>);

/// For each limited label that a series has: its name, its scope, its value and its limit.
fn limited(labels: &Labels) -> impl Iterator<Item = (&'static str, u64, &str, usize)> {
    LIMITS.into_iter().filter_map(|(name, scope, most)| {
        let value = labels.get(name)?;
        let scope = scope.iter().fold(FxBuildHasher.hash_one(name), |digest, it| {
            FxBuildHasher.hash_one((digest, labels.get(it)))
        });
        Some((name, scope, value, most))
    })
}

impl Cardinality {
    /// Values beyond a limit become `[other]`.
    pub fn apply(&mut self, profile: &mut Profile, now: Instant) {
        let mut times = vec![0; profile.all_series().len()];
        profile.samples().for_each(|it| times[it.series.index()] += it.value);
        let mut scopes = FxHashMap::<(u64, usize), FxHashMap<&str, u64>>::default();
        for (id, series) in profile.all_series() {
            let time =
                if series.profile_type == ProfileType::OffCpu { times[id.index()] } else { 0 };
            for (_, scope, value, most) in limited(&series.labels) {
                *scopes.entry((scope, most)).or_default().entry(value).or_default() += time;
            }
        }
        let mut fits = true;
        for ((scope, most), values) in scopes {
            let (known, whole) = (
                &mut self.0.entry(scope).or_insert((now, Values::default())).1,
                values.values().sum::<u64>(),
            );
            let mut values = Vec::from_iter(values);
            values.sort_unstable_by_key(|&(value, time)| (Reverse(time), value));
            for (rank, (value, time)) in (0..).zip(values) {
                if !known.contains_key(value) && known.len() >= most {
                    fits = false;
                    if time <= whole / HEAVY {
                        continue;
                    }
                    let oldest = known.values().min().copied();
                    known.extract_if(|_, used| Some(*used) == oldest).next();
                }
                known.insert(value.into(), (now, Reverse(rank)));
            }
        }
        if !fits {
            *profile = relabel(profile, |labels| {
                let refused = limited(labels)
                    .filter(|(_, scope, value, _)| !self.0[scope].1.contains_key(*value));
                for name in refused.map(|it| it.0).collect::<Vec<_>>() {
                    labels.set(name, OTHER);
                }
            });
        }
    }

    pub fn tidy(&mut self, now: Instant) {
        self.0.retain(|_, (first, values)| {
            values.retain(|_, (used, _)| now.saturating_duration_since(*used) < KEPT);
            values.values().any(|(used, _)| *used >= *first + BRIEF || now < *used + BRIEF)
        });
    }
}

#[cfg(test)]
mod tests {
    use profiler_model::StackId;

    use super::*;

    /// The time under each value, for holders that are given by their number.
    fn window(limits: &mut Cardinality, at: Instant, holders: &[(u32, u64)]) -> Vec<(String, u64)> {
        let mut profile = Profile::new();
        for (holder, time) in holders {
            let labels = Labels::from_iter([(TASK, "waiter"), (HELD_BY, &holder.to_string())]);
            let series = profile.series(ProfileType::OffCpu, labels);
            profile.add(series, StackId::EMPTY, *time);
        }
        limits.apply(&mut profile, at);
        let value = |series| profile.get_series(series).labels.get(HELD_BY).unwrap().to_owned();
        let mut found: Vec<_> = profile.samples().map(|it| (value(it.series), it.value)).collect();
        found.sort();
        found
    }

    #[test]
    fn known_values_keep_their_places_unless_a_newcomer_is_heavy() {
        let (mut limits, start) = (Cardinality::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let first = window(
            &mut limits,
            at(0),
            &(0..10).map(|it| (it, 100 - u64::from(it))).collect::<Vec<_>>(),
        );
        assert_eq!((first.len(), &first[8]), (9, &("[other]".to_owned(), 92 + 91)));
        let second = window(&mut limits, at(10), &[(0, 1), (1, 900), (8, 50), (9, 500)]);
        assert_eq!(
            second,
            [("0", 1), ("1", 900), ("9", 500), ("[other]", 50)].map(|(a, b)| (a.to_owned(), b))
        );
        limits.tidy(at(4000));
        assert_eq!(window(&mut limits, at(4000), &[(1, 900), (8, 1)]).len(), 2);
    }

    #[test]
    fn a_program_that_ran_for_a_moment_is_soon_forgotten_and_one_that_lasted_is_not() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let scopes_after = |last| {
            let mut limits = Cardinality::default();
            for seconds in [0, last] {
                window(&mut limits, at(seconds), &[(1, 1)]);
            }
            limits.tidy(at(1000));
            limits.0.len()
        };
        assert_eq!([10, 200].map(scopes_after), [0, 1]);
    }
}
