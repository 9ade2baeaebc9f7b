//! Totals over time, from the per-series totals alone.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashSet;
use indexmap::IndexSet;
use profiler_model::{Coverage, Labels, TimeRange};

use super::{
    Engine, Query, QueryError, Result, Steps,
    counted::{Total, Untimed, Weight},
    intervals::Intervals,
    pace::Pace,
};
use crate::{
    rounding::{Fraction, Rounding},
    storage::{Run, Search, Snapshot, Tier, Wanted},
};

/// The most points in an answer, over all its groups.
const MAX_POINTS: usize = 1_000_000;

/// What each group has in each step.
pub struct Timeline {
    pub covered: Coverage,
    /// By their labels.
    pub groups: BTreeMap<Labels, Group>,
}

pub struct Group {
    /// As in a flame graph: the sum of the points, or the average of snapshots.
    pub total: u128,
    /// The steps that have a value, in order.
    pub points: Vec<Point>,
    /// From its first window to its last.
    pub span: TimeRange,
    pub lacks_duration: bool,
}

pub struct Point {
    pub start: i64,
    /// The step's sum, or the average of its snapshots.
    pub value: u128,
    /// The time that really passed in the step, if the clock went back and it is longer than the step.
    pub elapsed_nanos: Option<i64>,
}

/// How a timeline is laid out.
pub struct Plot {
    pub steps: Steps,
    /// The windows to share among the steps.
    pub read: TimeRange,
    /// Keeps this many groups, those with the most time.
    pub largest: Option<usize>,
}

/// A group as it is added up.
#[derive(Clone, Default)]
struct Sums {
    total: Total,
    steps: BTreeMap<i64, Step>,
    span: Option<TimeRange>,
    untimed: Untimed,
}

#[derive(Clone, Default)]
struct Step {
    sum: u128,
    /// Of snapshots: their values times the part of the step for which they hold.
    area: Fraction,
    pace: Pace,
}

impl Sums {
    /// Snapshots hold no longer than `until`, or their own end.
    fn add(&mut self, steps: Steps, until: i64, run: &Run, weight: Weight) {
        self.total.add(run, weight);
        self.span = Some(self.span.map_or(run.span.range, |it| it.hull(run.span.range)));
        self.untimed.add(run, weight);
        let mut share = |ranges: &[TimeRange], value| {
            for (start, share, part) in steps.share(ranges, value) {
                let step = self.steps.entry(start).or_default();
                step.sum += u128::from(share);
                step.pace.add(&run.span, part);
            }
        };
        match weight {
            Weight::Whole => share(&[run.span.dated()], run.total),
            Weight::Rest(rest, covered) => {
                share(&covered.outside(run.span.range).collect::<Vec<_>>(), rest);
            }
            Weight::Held(hold) => {
                for (start, nanos) in steps
                    .overlaps(hold.range)
                    .take_while(|&(start, _)| start < until.max(run.span.range.until_unix_nanos))
                {
                    self.steps.entry(start).or_default().area += Fraction::scaled(
                        run.total,
                        hold.level * nanos as f64 / steps.length_nanos() as f64,
                    );
                }
            }
        }
    }

    fn into_group(self, length: i64, held: Option<&Intervals>, rounding: &mut Rounding) -> Group {
        let points = self.steps.into_iter().map(|(start, Step { sum, area, pace })| {
            let nanos = held.map_or(0, |it| it.nanos_of(TimeRange::new(start, start + length)));
            let average = Rounding::default().next(area.times(length as f64 / nanos.max(1) as f64));
            Point {
                start,
                value: sum + u128::from(average),
                elapsed_nanos: pace.elapsed_nanos(length),
            }
        });
        Group {
            total: self.total.round(rounding),
            points: points.filter(|it| it.value > 0).collect(),
            span: self.span.unwrap_or_default(),
            lacks_duration: self.untimed.spoils_rates(),
        }
    }
}

impl Engine {
    pub async fn timeline(
        &self,
        query: &Query,
        group_by: &[String],
        plot: Plot,
    ) -> Result<Timeline> {
        let _slot = self.admit().await?;
        self.in_time(async {
            let mut snapshot = self.snapshot().await?;
            let timeline = plot.draw(&mut snapshot, query, group_by).await?;
            snapshot.finish().await?;
            super::reserve_for_listing()?;
            Ok(timeline)
        })
        .await
    }
}

impl Plot {
    async fn draw(
        self,
        snapshot: &mut Snapshot,
        query: &Query,
        group_by: &[String],
    ) -> Result<Timeline> {
        let Self { steps, read, largest } = self;
        let search = Search {
            range: read,
            coarsest: Tier::resolving(steps.length_nanos()),
            ..query.search(Wanted::Only(group_by))
        };
        let mut counted = query.counted(snapshot, search, |_| true).await?;
        let mut labels = IndexSet::new();
        let group_of: Vec<usize> = counted
            .series()
            .map(|series| labels.insert_full(series.labels.only(group_by)).0)
            .collect();
        let mut left_out = 0;
        if let Some(most) = largest.filter(|&most| most < labels.len()) {
            let mut totals = vec![Total::default(); labels.len()];
            let all = counted.scan_totals(snapshot, |series, run, weight| {
                totals[group_of[series]].add(run, weight);
            });
            left_out = all.await?.pushed_left_out;
            let mut ranks: Vec<usize> = (0..labels.len()).collect();
            ranks.sort_unstable_by_key(|&it| {
                (Reverse(totals[it].round(&mut Rounding::default())), &labels[it])
            });
            let kept: HashSet<usize> = ranks[..most].iter().copied().collect();
            counted.retain(|series| kept.contains(&group_of[series]));
        }

        let mut groups = vec![Sums::default(); labels.len()];
        let mut points = 0;
        let add = |series: usize, run: &Run, weight: Weight| {
            if points <= MAX_POINTS {
                let group = &mut groups[group_of[series]];
                let before = group.steps.len();
                group.add(steps, read.until_unix_nanos, run, weight);
                points += group.steps.len() - before;
            }
        };
        let mut covered = counted.scan_joined_totals(snapshot, add).await?;
        covered.pushed_left_out = covered.pushed_left_out.max(left_out);
        if points > MAX_POINTS {
            return Err(QueryError::TooLarge(format!(
                "the timeline has more than {MAX_POINTS} points; take a longer step, or group by fewer labels"
            )));
        }
        let mut rounding = Rounding::default();
        let groups = groups
            .into_iter()
            .map(|it| it.into_group(steps.length_nanos(), counted.held(), &mut rounding));
        let groups =
            labels.into_iter().zip(groups).filter(|(_, it)| it.total > 0 || !it.points.is_empty());
        Ok(Timeline { covered, groups: groups.collect() })
    }
}
