//! What is stored, as far as it can be told without reading a stack.

use profiler_model::{ProfileType, Series, TimeRange, TypeSelection};

use super::{Engine, Query, Result, SeriesTotals, counted::Counted};
use crate::{
    scope::Acquaintances,
    storage::{Search, Snapshot, Wanted},
};
use profiler_model::{Selector, labels::NODE};
use std::collections::BTreeSet;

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

    /// The nodes on which the scope has had series in about this range.
    pub async fn nodes(&self, range: TimeRange) -> Result<BTreeSet<String>> {
        let wanted = [NODE.to_owned()];
        let search = Search::new(&TypeSelection::Full, range, Wanted::Only(&wanted));
        let all = Selector::default();
        let found =
            self.look(async |snapshot| Ok(snapshot.select(&all, search, |_| true).await?)).await?;
        Ok(found.series.iter().filter_map(|it| it.labels.get(NODE)).map(str::to_owned).collect())
    }

    /// The tasks that the series which match may name.
    pub async fn acquaintances(
        &self,
        selector: &Selector,
        range: TimeRange,
    ) -> Result<Acquaintances> {
        let search = Search::new(&TypeSelection::Any, range, Wanted::All);
        self.look(async |snapshot| Ok(snapshot.acquaintances(selector, search).await?)).await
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
