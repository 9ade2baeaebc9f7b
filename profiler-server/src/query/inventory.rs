//! What is stored, as far as it can be told without reading a stack.

use profiler_model::{ProfileType, Series, TimeRange, TypeSelection};

use super::{Engine, Query, Result, SeriesTotals, counted::Counted};
use crate::storage::{Snapshot, Wanted};

impl Engine {
    /// The types that may have samples in the range, in order.
    pub async fn stored_types(&self, range: TimeRange) -> Result<Vec<ProfileType>> {
        let mut types = self.look(async |snapshot| Ok(snapshot.types(range).await?)).await?;
        types.retain(|it| !it.is_facts());
        Ok(types)
    }

    /// Hands the series that match to `view`, which runs within the query's limits. With `in_range`, they are only
    /// those that have samples in the query's range, which takes reading their totals.
    pub async fn list_series<T: Send + 'static>(
        &self,
        query: &Query,
        wanted: Wanted<'_>,
        in_range: bool,
        view: impl FnOnce(Vec<Series>) -> T + Send + 'static,
    ) -> Result<T> {
        let slot = self.admit().await?;
        self.in_time(async {
            let mut snapshot = self.snapshot().await?;
            let selection = query.select(&mut snapshot, query.search(wanted), |_| true).await?;
            let mut series: Vec<Series> = if in_range {
                let totals =
                    SeriesTotals::of(&mut snapshot, Counted::all_of(selection, query)).await?;
                totals.series.into_iter().map(|it| it.series).collect()
            } else {
                selection.series.into_iter().collect()
            };
            series.retain(|it| query.types != TypeSelection::Any || !it.profile_type.is_facts());
            snapshot.finish().await?;
            super::reserve_for_listing()?;
            slot.compute(move || view(series)).await
        })
        .await
    }

    /// The starts of the oldest window that is kept, and of the newest.
    pub async fn first_and_last_window(&self) -> Result<Option<[i64; 2]>> {
        self.look(async |snapshot| Ok(snapshot.first_and_last_window().await?)).await
    }

    async fn look<T>(&self, read: impl AsyncFnOnce(&mut Snapshot) -> Result<T>) -> Result<T> {
        let _slot = self.admit().await?;
        self.in_time(async {
            let mut snapshot = self.snapshot().await?;
            let found = read(&mut snapshot).await?;
            snapshot.finish().await?;
            Ok(found)
        })
        .await
    }
}
