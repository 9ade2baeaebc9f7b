//! Merges samples on their ids, and looks the names up last.

use foldhash::HashMap;
use profiler_model::{FlameGraph, Profile, SeriesId, TimeRange, TypeSelection};

use super::{Engine, Helpers, Query, QueryError, Result, Slot};
use crate::storage::{SeriesKey, Snapshot, StackKey};

/// Where in time a query's range lies.
#[derive(Clone, Copy, Debug)]
pub enum Period {
    AsAsked,
    /// Moved back until it ends with the latest window that the selector matches.
    Latest,
}

impl Engine {
    /// Builds the graph and hands it to `view`, with the span of the windows in it, or the range asked for if there
    /// are none. The view runs within the query's limits, and may take CPU.
    pub async fn flame_graph<T: Send + 'static>(
        &self,
        query: &Query,
        group_by: Vec<String>,
        view: impl FnOnce(FlameGraph, TimeRange) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.admit().await?;
        self.in_time(async { draw(&slot, self.snapshot().await?, query, group_by, view).await })
            .await
    }

    /// Builds the base's graph and then the other, from one snapshot, and hands both to `view` in that order.
    pub async fn diff<T: Send + 'static>(
        &self,
        base: &Query,
        current: &Query,
        group_by: Vec<String>,
        view: impl FnOnce([(FlameGraph, TimeRange); 2]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.admit().await?;
        self.in_time(async {
            let mut snapshot = self.snapshot().await?;
            let sides = [
                (merged_profile(&mut snapshot, base, &group_by).await?, base.types.clone()),
                (merged_profile(&mut snapshot, current, &group_by).await?, current.types.clone()),
            ];
            snapshot.finish().await?;
            slot.compute(move || {
                view(sides.map(|((profile, covered), types)| {
                    (FlameGraph::new(&profile, &types, &group_by), covered)
                }))
            })
            .await?
        })
        .await
    }

    /// Like [`flame_graph`](Self::flame_graph), but gives nothing if the selector matches no series at any time.
    /// The query's types and helpers affect neither that nor the period, so all graphs of one subject compare.
    pub async fn flame_graph_if_known<T: Send + 'static>(
        &self,
        query: &Query,
        period: Period,
        view: impl FnOnce(FlameGraph, TimeRange) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let slot = self.admit().await?;
        self.in_time(async {
            let mut snapshot = self.snapshot().await?;
            let Some(range) = locate(&mut snapshot, query, period).await? else {
                snapshot.finish().await?;
                return Ok(None);
            };
            draw(&slot, snapshot, &Query { range, ..query.clone() }, Vec::new(), view)
                .await
                .map(Some)
        })
        .await
    }
}

async fn locate(
    snapshot: &mut Snapshot,
    query: &Query,
    period: Period,
) -> Result<Option<TimeRange>> {
    let history = Query {
        selector: query.selector.clone(),
        types: TypeSelection::Full,
        range: TimeRange { from_unix_nanos: 0, ..query.range },
        helpers: Helpers::All,
    };
    let selection = history.select(snapshot, |_| true).await?;
    if selection.series.is_empty() {
        return Ok(None);
    }
    Ok(match period {
        Period::AsAsked => Some(query.range),
        Period::Latest => (snapshot.latest_window_start(&selection).await?)
            .map(|start| TimeRange::new(start + 1 - query.range.duration_nanos(), start + 1)),
    })
}

async fn draw<T: Send + 'static>(
    slot: &Slot,
    mut snapshot: Snapshot,
    query: &Query,
    group_by: Vec<String>,
    view: impl FnOnce(FlameGraph, TimeRange) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (profile, covered) = merged_profile(&mut snapshot, query, &group_by).await?;
    snapshot.finish().await?;
    let types = query.types.clone();
    slot.compute(move || view(FlameGraph::new(&profile, &types, &group_by), covered)).await?
}

/// The profile's series keep only the labels in `group_by`.
async fn merged_profile(
    snapshot: &mut Snapshot,
    query: &Query,
    group_by: &[String],
) -> Result<(Profile, TimeRange)> {
    let selection = query.counted(snapshot, group_by, |_| true).await?;
    let mut profile = Profile::new();
    let groups: HashMap<SeriesKey, SeriesId> = (selection.series.iter())
        .map(|(&key, series)| {
            (key, profile.series(series.profile_type.clone(), series.labels.only(group_by)))
        })
        .collect();

    let mut sums = HashMap::<(SeriesId, StackKey), u64>::default();
    let add = |series, entries: &[(StackKey, u64)]| {
        let group = groups[&series];
        for &(stack, value) in entries {
            let sum = sums.entry((group, stack)).or_default();
            *sum = sum.saturating_add(value);
        }
    };
    let covered = snapshot.scan_samples(&selection, add).await?;
    let keys = sums.keys().map(|&(_, stack)| stack).collect();
    let stacks = snapshot.load_stacks(&keys, &mut profile).await?;

    for ((group, stack), value) in sums {
        profile.add(group, stacks[&stack], value);
    }
    if i64::try_from(profile.total()).is_err() {
        let reason = "the samples add up to more than 2^63; narrow the selector or the time range";
        return Err(QueryError::TooLarge(reason.to_owned()));
    }
    Ok((profile, covered.unwrap_or(query.range)))
}
