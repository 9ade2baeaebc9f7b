//! Which series have samples in a range, and how much. Label lists and rankings are made from this.

use std::collections::BTreeSet;

use profiler_model::{Labels, Series, TimeRange};

use super::{Engine, Query, Result};
use crate::storage::{Selection, Snapshot, Wanted};

pub struct SeriesTotals {
    /// Each series that has samples, with their sum, in no order.
    pub series: Vec<(Series, u64)>,
    /// The span of the windows that were counted, or the range asked for if there are none.
    pub covered: TimeRange,
}

impl Engine {
    /// For lists of what exists: also the series that no sum would count.
    pub async fn catalog(&self, query: &Query, wanted: Wanted<'_>) -> Result<SeriesTotals> {
        let _slot = self.admit().await?;
        self.in_time(async {
            let mut snapshot = self.snapshot().await?;
            let selection = query.select(&mut snapshot, query.search(wanted), |_| true).await?;
            let totals = SeriesTotals::of(&mut snapshot, query, selection).await?;
            snapshot.finish().await?;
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
        let selection = query.counted(snapshot, query.search(Wanted::All), keep).await?;
        Self::of(snapshot, query, selection).await
    }

    pub(super) async fn of(
        snapshot: &mut Snapshot,
        query: &Query,
        selection: Selection,
    ) -> Result<Self> {
        let mut sums = vec![0_u64; selection.series.len()];
        let add = |_, series: usize, total| sums[series] = sums[series].saturating_add(total);
        let covered = snapshot.scan_totals(&selection, add).await?.unwrap_or(query.range);
        let series = selection.series.into_iter().zip(sums).filter(|&(_, sum)| sum > 0);
        Ok(Self { series: series.collect(), covered })
    }

    pub fn label_names(&self) -> BTreeSet<&str> {
        self.series
            .iter()
            .flat_map(|(series, _)| series.labels.iter())
            .map(|(name, _)| name)
            .collect()
    }

    pub fn label_values(&self, name: &str) -> BTreeSet<&str> {
        self.series.iter().filter_map(|(series, _)| series.labels.get(name)).collect()
    }
}
