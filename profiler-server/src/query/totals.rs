//! Which series have samples in a range, and how much. Label lists and rankings are made from this.

use std::collections::BTreeSet;

use foldhash::HashMap;
use profiler_model::Series;

use super::{Engine, Query, Result};

/// Each series that has samples, with their sum, in no order.
pub struct SeriesTotals(pub Vec<(Series, u64)>);

impl Engine {
    pub async fn series_totals(&self, query: &Query) -> Result<SeriesTotals> {
        let _slot = self.admit()?;
        self.in_time(async {
            let (mut snapshot, selection) = self.select(query).await?;
            let mut sums = HashMap::<_, u64>::default();
            let add = |_, series, total| {
                let sum = sums.entry(series).or_default();
                *sum = sum.saturating_add(total);
            };
            snapshot.scan_totals(&selection, add).await?;
            snapshot.finish().await?;
            let totals = selection
                .series
                .into_iter()
                .filter_map(|(key, series)| Some((series, *sums.get(&key)?)));
            Ok(SeriesTotals(totals.collect()))
        })
        .await
    }
}

impl SeriesTotals {
    pub fn label_names(&self) -> BTreeSet<&str> {
        self.0.iter().flat_map(|(series, _)| series.labels.iter()).map(|(name, _)| name).collect()
    }

    pub fn label_values(&self, name: &str) -> BTreeSet<&str> {
        self.0.iter().filter_map(|(series, _)| series.labels.get(name)).collect()
    }
}
