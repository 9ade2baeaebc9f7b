//! Totals over time, from the per-series totals alone.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashSet;
use indexmap::IndexSet;
use profiler_model::{Labels, TimeRange};

use super::{Engine, Query, QueryError, Result};
use crate::{
    clock::NANOS_PER_SECOND,
    storage::{Search, Tier, Wanted},
};

/// The most steps that a range may be divided into.
pub const MAX_STEPS: i64 = 11_000;
/// The most points in an answer, over all its groups.
const MAX_POINTS: usize = 1_000_000;

/// Equal steps, the first of which starts with the range.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    origin: i64,
    length: i64,
}

impl Steps {
    /// Gives nothing if the range would have more than [`MAX_STEPS`] of this positive length.
    pub fn new(range: TimeRange, length_nanos: i64) -> Option<Self> {
        ((range.duration_nanos() - 1) / length_nanos < MAX_STEPS)
            .then_some(Self { origin: range.from_unix_nanos, length: length_nanos })
    }

    /// The shortest multiple of the usual 10 s window that gives at most 360 steps. Beyond a minute it is one of five
    /// minutes, and beyond half an hour one of an hour, so that rollups can serve it.
    pub fn fitting(range: TimeRange) -> Self {
        let multiple = |unit: i64| ((range.duration_nanos() - 1) / (360 * unit) + 1) * unit;
        let unit = match multiple(10 * NANOS_PER_SECOND) / NANOS_PER_SECOND {
            ..=60 => 10 * NANOS_PER_SECOND,
            61..=1800 => Tier::Minutes.slot_nanos(),
            _ => Tier::Hours.slot_nanos(),
        };
        Self { origin: range.from_unix_nanos, length: multiple(unit) }
    }

    pub fn length_nanos(self) -> i64 {
        self.length
    }

    /// Shares `value` among the steps that the window overlaps, as (the step's start, its share).
    ///
    /// Shares are differences of a running total, so rounding loses nothing. The window may reach beyond the range on
    /// either side. If it spans more than [`MAX_STEPS`], the last of those takes the rest.
    fn share(self, window: TimeRange, value: u64) -> impl Iterator<Item = (i64, u128)> {
        let duration = u128::from(window.duration_nanos().max(1).unsigned_abs());
        let step_at =
            move |instant: i64| instant.saturating_sub(self.origin).div_euclid(self.length);
        let first = step_at(window.from_unix_nanos);
        let last = step_at(window.until_unix_nanos - 1).clamp(first, first + MAX_STEPS);
        let mut given = 0;
        (first..=last).filter_map(move |step| {
            let start = self.origin + step * self.length;
            let due = if step == last {
                value.into()
            } else {
                u128::from(value)
                    * u128::from((start + self.length).abs_diff(window.from_unix_nanos))
                    / duration
            };
            let share = due - std::mem::replace(&mut given, due);
            (share > 0).then_some((start, share))
        })
    }
}

/// The time of each group in each step.
pub struct Timeline {
    /// The span of the windows that were counted, or the range asked for if there are none.
    pub covered: TimeRange,
    /// For each group's labels, the start of each step that has time, and that time.
    pub groups: BTreeMap<Labels, BTreeMap<i64, u128>>,
}

/// How a timeline is laid out.
pub struct Plot {
    pub steps: Steps,
    /// The windows to share among the steps. The query's own range still decides which sources count.
    pub read: TimeRange,
    /// Keeps this many groups, those with the most time.
    pub largest: Option<usize>,
}

impl Engine {
    pub async fn timeline(
        &self,
        query: &Query,
        group_by: &[String],
        Plot { steps, read, largest }: Plot,
    ) -> Result<Timeline> {
        let _slot = self.admit().await?;
        self.in_time(async {
            let mut snapshot = self.snapshot().await?;
            let search = Search { range: read, coarsest: Tier::resolving(steps.length), ..query.search(Wanted::Only(group_by)) };
            let mut selection = query.counted(&mut snapshot, search, |_| true).await?;
            let mut labels = IndexSet::new();
            let group_of: Vec<usize> =
                selection.series.iter().map(|series| labels.insert_full(series.labels.only(group_by)).0).collect();
            if let Some(most) = largest.filter(|&most| most < labels.len()) {
                let mut totals: Vec<(u128, usize)> = (0..labels.len()).map(|it| (0, it)).collect();
                let add = |_, series: usize, total| totals[group_of[series]].0 += u128::from(total);
                snapshot.scan_totals(&selection, add).await?;
                totals.sort_unstable_by_key(|&(total, group)| (Reverse(total), &labels[group]));
                let kept: HashSet<usize> = totals[..most].iter().map(|&(_, group)| group).collect();
                selection.retain(|series, _| kept.contains(&group_of[series]));
            }

            let mut groups = vec![BTreeMap::<i64, u128>::new(); labels.len()];
            let mut points = 0;
            let add = |window, series: usize, total| {
                if points <= MAX_POINTS {
                    let group = &mut groups[group_of[series]];
                    let before = group.len();
                    for (start, share) in steps.share(window, total) {
                        *group.entry(start).or_default() += share;
                    }
                    points += group.len() - before;
                }
            };
            let covered = snapshot.scan_totals(&selection, add).await?.unwrap_or(query.range);
            snapshot.finish().await?;
            if points > MAX_POINTS {
                return Err(QueryError::TooLarge(format!(
                    "the timeline has more than {MAX_POINTS} points; take a longer step, or group by fewer labels"
                )));
            }
            let groups = labels.into_iter().zip(groups).filter(|(_, points)| !points.is_empty()).collect();
            Ok(Timeline { covered, groups })
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(step: i64, from: i64, until: i64, value: u64) -> Vec<(i64, u128)> {
        Steps::new(TimeRange::new(100, 200), step)
            .unwrap()
            .share(TimeRange::new(from, until), value)
            .collect()
    }

    #[test]
    fn a_window_is_shared_by_overlap() {
        assert_eq!(shares(15, 100, 110, 1000), [(100, 1000)]);
        assert_eq!(shares(15, 110, 120, 1000), [(100, 500), (115, 500)]);
        assert_eq!(shares(10, 85, 105, 1000), [(80, 250), (90, 500), (100, 250)]);
        assert_eq!(shares(10, 105, 130, 1000), [(100, 200), (110, 400), (120, 400)]);
    }

    #[test]
    fn rounding_and_long_windows_lose_nothing() {
        assert_eq!(shares(10, 100, 130, 100), [(100, 33), (110, 33), (120, 34)]);
        let long = shares(1, 199, 1 << 62, u64::MAX);
        assert_eq!(long.len(), 11_001);
        assert_eq!(long.iter().map(|(_, share)| share).sum::<u128>(), u64::MAX.into());
    }

    #[test]
    fn the_number_of_steps_is_bounded() {
        assert!(Steps::new(TimeRange::new(0, 11_000), 1).is_some());
        assert!(Steps::new(TimeRange::new(0, 11_001), 1).is_none());
        let seconds = |length| {
            Steps::fitting(TimeRange::new(0, length * NANOS_PER_SECOND)).length / NANOS_PER_SECOND
        };
        assert_eq!(
            [1, 3600, 3601, 21_600, 21_601, 7 * 86_400, 8 * 86_400].map(seconds),
            [10, 10, 20, 60, 300, 1800, 3600]
        );
    }
}
