//! Which series have samples in a range, and how much. Label lists and rankings are made from this.

use std::collections::BTreeSet;

use profiler_model::{Coverage, Labels, Series, TimeRange, TypeSelection};

use super::{
    Engine, Query, Result,
    counted::{Counted, Total},
};
use crate::{
    rounding::Rounding,
    storage::{Run, Snapshot, Wanted},
};

pub struct SeriesTotals {
    /// Each series that has samples, in no order.
    pub series: Vec<SeriesTotal>,
    pub covered: Coverage,
}

pub struct SeriesTotal {
    pub series: Series,
    pub value: u64,
    /// From its first window to its last.
    pub span: TimeRange,
}

impl Engine {
    /// For lists of what exists: also the series that no sum would count.
    pub async fn catalog(&self, query: &Query, wanted: Wanted<'_>) -> Result<SeriesTotals> {
        let _slot = self.admit().await?;
        self.in_time(async {
            let mut snapshot = self.snapshot().await?;
            let mut selection = query.select(&mut snapshot, query.search(wanted), |_| true).await?;
            if query.types == TypeSelection::Any {
                selection.retain(|_, series| !series.profile_type.is_facts());
            }
            let totals = SeriesTotals::of(&mut snapshot, Counted::all_of(selection, query)).await?;
            snapshot.finish().await?;
            super::reserve_for_listing()?;
            Ok(totals)
        })
        .await
    }
}

impl SeriesTotals {
    /// Sums the series that count, and that `keep` also accepts.
    pub(super) async fn read(
        snapshot: &mut Snapshot,
        query: &Query,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Self> {
        let counted = query.counted(snapshot, query.search(Wanted::All), keep).await?;
        Self::of(snapshot, counted).await
    }

    pub(super) async fn of(snapshot: &mut Snapshot, counted: Counted) -> Result<Self> {
        let mut totals = vec![(Total::default(), None::<TimeRange>); counted.series().count()];
        let covered = counted
            .scan_totals(snapshot, |series, run: &Run, weight| {
                let (total, span) = &mut totals[series];
                total.add(run, weight);
                *span = Some(span.map_or(run.span.range, |span| span.hull(run.span.range)));
            })
            .await?;
        let mut rounding = Rounding::default();
        let series = counted.into_series().zip(totals).filter_map(|(series, (total, span))| {
            let value = total.round(&mut rounding).try_into().unwrap_or(u64::MAX);
            Some(SeriesTotal { series, value, span: span.filter(|_| value > 0)? })
        });
        Ok(Self { series: series.collect(), covered })
    }

    pub fn labels(&self) -> impl Iterator<Item = &Labels> {
        self.series.iter().map(|it| &it.series.labels)
    }

    pub fn label_names(&self) -> BTreeSet<&str> {
        self.labels().flat_map(Labels::iter).map(|(name, _)| name).collect()
    }

    pub fn label_values(&self, name: &str) -> BTreeSet<&str> {
        self.labels().filter_map(|labels| labels.get(name)).collect()
    }
}
