//! Which samples count toward a total, and for how much. Every route that adds anything up reads through here.

use profiler_model::{Coverage, Labels, Series, TimeRange};

use super::{
    Query, Result,
    averages::{Hold, Holds, Standing},
    intervals::Intervals,
    pace::Pace,
    sources::Rivals,
};
use crate::{
    rounding::{Fraction, Rounding},
    storage::{Entry, Run, Search, Selection, Snapshot},
};

/// Scans name a series by its position in [`series`](Self::series).
pub(super) struct Counted {
    selection: Selection,
    /// The series that the rule weighs apart. They follow the others.
    second: Option<Selection>,
    rule: Rule,
    asked: TimeRange,
}

enum Rule {
    Sum,
    /// The second selection is of the rivals.
    GiveWay(Rivals),
    /// The second selection is of the snapshots from before the range.
    Average(Holds, Option<Standing>),
}

/// How a run counts.
#[derive(Clone, Copy)]
pub(super) enum Weight<'a> {
    Whole,
    /// Only this much of its total, for its time outside of what agents covered.
    Rest(u64, &'a Intervals),
    /// It is of snapshots.
    Held(&'a Hold),
}

/// A sum of runs. It is exact, unless they are of snapshots.
#[derive(Clone, Copy, Default)]
pub(super) struct Total {
    sum: u128,
    average: Fraction,
}

impl Total {
    pub fn add(&mut self, run: &Run, weight: Weight) {
        match weight {
            Weight::Whole => self.sum += u128::from(run.total),
            Weight::Rest(rest, _) => self.sum += u128::from(rest),
            Weight::Held(hold) => self.average += Fraction::scaled(run.total, hold.weight),
        }
    }

    pub fn round(self, rounding: &mut Rounding) -> u128 {
        self.sum + u128::from(rounding.next(self.average))
    }
}

impl Query {
    /// The series that match and that `keep` also accepts, each with its part in a total.
    pub(super) async fn counted(
        &self,
        snapshot: &mut Snapshot,
        search: Search<'_>,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Counted> {
        let (selection, second, rule) = if self.types.is_snapshot() {
            let (selection, holds, standing) = self.holds(snapshot, search, keep).await?;
            let (earlier, standing) = standing.unzip();
            (selection, earlier, Rule::Average(holds, standing))
        } else {
            let mut selection = self.select(snapshot, search, &keep).await?;
            let (pushed, rivals) =
                self.take_rivals(snapshot, &mut selection, search, keep).await?.unzip();
            (selection, pushed, rivals.map_or(Rule::Sum, Rule::GiveWay))
        };
        Ok(Counted { selection, second, rule, asked: self.range })
    }
}

impl Counted {
    /// All that is stored counts, as it does for lists.
    pub fn all_of(selection: Selection, query: &Query) -> Self {
        Self { selection, second: None, rule: Rule::Sum, asked: query.range }
    }

    pub fn series(&self) -> impl Iterator<Item = &Series> {
        self.selections().flat_map(|(_, selection)| &selection.series)
    }

    pub fn into_series(self) -> impl Iterator<Item = Series> {
        [self.selection].into_iter().chain(self.second).flat_map(|it| it.series)
    }

    /// The time over which snapshots are averaged.
    pub fn held(&self) -> Option<&Intervals> {
        if let Rule::Average(holds, _) = &self.rule { Some(&holds.time) } else { None }
    }

    /// Scans skip the series at the other positions.
    pub fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        self.selection.retain(|position, _| keep(position));
        if let Some(second) = &mut self.second {
            second.retain(|position, _| keep(self.selection.series.len() + position));
        }
    }

    /// Calls `visit` with each run that counts. It reads no payload.
    pub async fn scan_totals(
        &self,
        snapshot: &mut Snapshot,
        visit: impl FnMut(usize, &Run, Weight),
    ) -> Result<Coverage> {
        self.scan_runs(snapshot, false, visit).await
    }

    /// The same, for a reader that shares a run out over its span, and so must not see how sums are divided among shards.
    pub async fn scan_joined_totals(
        &self,
        snapshot: &mut Snapshot,
        visit: impl FnMut(usize, &Run, Weight),
    ) -> Result<Coverage> {
        self.scan_runs(snapshot, self.held().is_none(), visit).await
    }

    async fn scan_runs(
        &self,
        snapshot: &mut Snapshot,
        mut joins: bool,
        mut visit: impl FnMut(usize, &Run, Weight),
    ) -> Result<Coverage> {
        let mut tally = Tally::default();
        for (first, selection) in self.selections() {
            let each = |position, run: &Run| {
                if let Some((run, weight)) = self.weigh(first + position, *run, &mut tally) {
                    visit(first + position, &run, weight);
                }
            };
            // The rivals come second. Each of their runs has a weight of its own, and a service pushes to one shard.
            if std::mem::take(&mut joins) {
                snapshot.scan_joined_totals(selection, each).await?;
            } else {
                snapshot.scan_totals(selection, each).await?;
            }
        }
        Ok(self.coverage(&tally))
    }

    /// Calls `visit` with the entries that count of each run, and with how much of each does, unless all.
    ///
    /// Once `visit` returns false the scan ends early, and the snapshot is best dropped.
    pub async fn scan_samples(
        &self,
        snapshot: &mut Snapshot,
        mut visit: impl FnMut(usize, &[Entry], Option<&dyn Fn(u64) -> Fraction>) -> bool,
    ) -> Result<Coverage> {
        let mut tally = Tally::default();
        for (first, selection) in self.selections() {
            let each = |position, run: &Run, entries: &[Entry]| {
                let position = first + position;
                match self.weigh(position, *run, &mut tally).map(|(_, weight)| weight) {
                    None => true,
                    Some(Weight::Whole) => visit(position, entries, None),
                    Some(Weight::Held(hold)) => {
                        visit(position, entries, Some(&|it| Fraction::scaled(it, hold.weight)))
                    }
                    Some(Weight::Rest(rest, _)) => {
                        visit(position, entries, Some(&|it| Fraction::share(it, rest, run.total)))
                    }
                }
            };
            if !snapshot.scan_samples(selection, each).await? {
                break;
            }
        }
        Ok(self.coverage(&tally))
    }

    /// Each with the position of its first series.
    fn selections(&self) -> impl Iterator<Item = (usize, &Selection)> {
        let second = self.second.as_ref().map(|it| (self.selection.series.len(), it));
        [(0, &self.selection)].into_iter().chain(second)
    }

    /// With the run as it counts.
    fn weigh(&self, position: usize, mut run: Run, tally: &mut Tally) -> Option<(Run, Weight<'_>)> {
        let weight = match (&self.rule, position.checked_sub(self.selection.series.len())) {
            (Rule::Average(_, Some(standing)), Some(_)) => {
                let hold;
                (run, hold) = standing.of(&run)?;
                Weight::Held(hold)
            }
            (Rule::Average(holds, _), _) => Weight::Held(holds.of(&run)?),
            (Rule::GiveWay(rivals), Some(rival)) => {
                let (covered, range) = (rivals.covered(rival), run.span.range);
                let length = range.duration_nanos();
                let rest = Shares::new(run.total, length.unsigned_abs())
                    .next((length - covered.nanos_of(range)).unsigned_abs());
                tally.left_out = tally.left_out.saturating_add(run.total - rest);
                (rest > 0).then_some(Weight::Rest(rest, covered))?
            }
            _ => Weight::Whole,
        };
        let (range, dated) = (run.span.range, run.span.dated());
        tally.hulls = Some(match tally.hulls {
            Some([all, all_dated]) => [all.hull(range), all_dated.hull(dated)],
            None => [range, dated],
        });
        tally.pace.add(&run.span, 1.0);
        tally.untimed.add(&run, weight);
        Some((run, weight))
    }

    fn coverage(&self, tally: &Tally) -> Coverage {
        let [range, dated] = tally.hulls.unwrap_or([self.asked; 2]);
        Coverage {
            range,
            elapsed_nanos: tally.pace.elapsed_nanos(dated.duration_nanos()),
            pushed_left_out: tally.left_out,
            is_average: self.held().is_some(),
            lacks_duration: tally.untimed.spoils_rates(),
        }
    }
}

#[derive(Default)]
struct Tally {
    /// Of the runs' ranges, and of their dates.
    hulls: Option<[TimeRange; 2]>,
    pace: Pace,
    left_out: u64,
    untimed: Untimed,
}

/// The part of a sum that is from uploads which did not say how long they took.
#[derive(Clone, Default)]
pub(super) struct Untimed {
    part: u128,
    whole: u128,
}

impl Untimed {
    pub fn add(&mut self, run: &Run, weight: Weight) {
        let value = match weight {
            Weight::Whole => run.total,
            Weight::Rest(rest, _) => rest,
            Weight::Held(_) => 0,
        };
        self.whole += u128::from(value);
        self.part += u128::from(if run.span.lacks_duration() { value } else { 0 });
    }

    /// One small upload must not take the rate from a whole cluster.
    pub fn spoils_rates(&self) -> bool {
        100 * self.part > self.whole
    }
}

/// Divides a value in proportion to parts of a whole. Shares are differences of a running total, so rounding loses
/// nothing.
pub(super) struct Shares {
    value: u128,
    whole: u128,
    parts: u128,
    given: u128,
}

impl Shares {
    pub fn new(value: u64, whole: u64) -> Self {
        Self { value: value.into(), whole: whole.max(1).into(), parts: 0, given: 0 }
    }

    pub fn next(&mut self, part: u64) -> u64 {
        self.parts = self.whole.min(self.parts + u128::from(part));
        let due = self.value * self.parts / self.whole;
        u64::try_from(due - std::mem::replace(&mut self.given, due)).unwrap_or(u64::MAX)
    }
}
