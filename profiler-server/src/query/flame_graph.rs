//! Merges samples on their ids, and looks the names up last.

use foldhash::HashMap;
use profiler_model::{FlameGraph, Profile, SeriesId, TimeRange};

use super::{Engine, Query, QueryError, Result};
use crate::storage::{SeriesKey, StackKey};

impl Engine {
    /// Builds the graph and hands it to `view`, with the span of the windows in it, or the range asked for if there
    /// are none. The view runs within the query's limits, and may take CPU.
    pub async fn flame_graph<T: Send + 'static>(
        &self,
        query: &Query,
        group_by: Vec<String>,
        view: impl FnOnce(FlameGraph, TimeRange) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.admit()?;
        self.in_time(async {
            let (profile, covered) = self.merged_profile(query, &group_by).await?;
            let types = query.types;
            slot.compute(move || view(FlameGraph::new(&profile, &types, &group_by), covered))
                .await?
        })
        .await
    }

    /// The profile's series keep only the labels in `group_by`.
    async fn merged_profile(
        &self,
        query: &Query,
        group_by: &[String],
    ) -> Result<(Profile, TimeRange)> {
        let (mut snapshot, selection) = self.select(query).await?;
        let mut profile = Profile::new();
        let groups: HashMap<SeriesKey, SeriesId> = (selection.series.iter())
            .map(|(&key, series)| {
                (key, profile.series(series.profile_type, series.labels.only(group_by)))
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
        snapshot.finish().await?;

        for ((group, stack), value) in sums {
            profile.add(group, stacks[&stack], value);
        }
        if i64::try_from(profile.total()).is_err() {
            let reason = "the samples add up to more than 2^63 nanoseconds; narrow the selector or the time range";
            return Err(QueryError::TooLarge(reason.to_owned()));
        }
        Ok((profile, covered.unwrap_or(query.range)))
    }
}
