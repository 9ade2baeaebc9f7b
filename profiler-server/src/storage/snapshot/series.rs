//! Resolves a selector to series, and those to owners.

use std::collections::BTreeSet;

use foldhash::HashMap;
use futures_util::TryStreamExt;
use profiler_model::{Labels, ProfileType, Selector, Series, TimeRange, selector::Operator};

use super::Snapshot;
use crate::{
    clock,
    storage::{Result, SeriesKey, StorageError, dictionary::label_key, packing::unpack_labels},
};

/// The series that match a query, and where and when to look for their samples.
pub struct Selection {
    /// Some of them may have no sample in the range.
    pub series: HashMap<SeriesKey, Series>,
    pub(super) owners: Vec<i64>,
    pub(super) range: TimeRange,
    /// The last day on which a sample of any of the series was stored.
    pub(super) last_used_day: i32,
}

impl Snapshot {
    /// The index narrows the search by the selector's equalities. The selector itself decides, along with `keep`.
    pub async fn select(
        &mut self,
        selector: &Selector,
        types: &[ProfileType],
        range: TimeRange,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Selection> {
        let range = TimeRange {
            from_unix_nanos: range.from_unix_nanos.max(self.oldest_kept_unix_nanos),
            ..range
        };
        let equalities = selector
            .matchers()
            .iter()
            .filter(|m| m.operator() == Operator::Equal && !m.value().is_empty());
        let mut rows = sqlx::query_as::<_, (i64, i64, i32, String, Vec<u8>)>(
            "SELECT id, owner_id, last_used_day, profile_type, labels FROM series
             WHERE profile_type = ANY($1) AND last_used_day >= $2 AND (cardinality($3) = 0 OR label_keys @> $3)",
        )
        .bind(types.iter().map(ProfileType::id).collect::<Vec<_>>())
        // A window is stored after it starts, except by an agent whose clock is ahead, which is never by a day.
        .bind(clock::day(range.from_unix_nanos) - 1)
        .bind(equalities.map(|matcher| label_key(matcher.name(), matcher.value())).collect::<Vec<_>>())
        .fetch(&mut *self.connection);

        let (mut series, mut owners) = (HashMap::default(), BTreeSet::new());
        let mut last_used_day = 0;
        while let Some((id, owner, day, profile_type, labels)) = rows.try_next().await? {
            let (profile_type, labels) = (ProfileType::from_id(&profile_type)
                .zip(unpack_labels(&labels)))
            .ok_or_else(|| StorageError::damaged("a series"))?;
            if selector.matches(&labels) && keep(&labels) {
                series.insert(SeriesKey(id), Series { profile_type, labels });
                owners.insert(owner);
                last_used_day = last_used_day.max(day);
            }
        }
        Ok(Selection { series, owners: owners.into_iter().collect(), range, last_used_day })
    }
}
