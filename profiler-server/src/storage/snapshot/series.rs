//! Resolves a selector to series, and those to owners.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use futures_util::TryStreamExt;
use profiler_model::{
    Labels, ProfileType, Selector, Series, TimeRange, TypeSelection, selector::Operator,
};

use super::Snapshot;
use crate::{
    clock,
    storage::{Result, SeriesKey, StorageError, dictionary::label_key, packing::unpack_labels},
};

/// The series that match a query, and where and when to look for their samples.
pub struct Selection {
    /// Some of them may have no sample in the range.
    pub series: HashMap<SeriesKey, Series>,
    owner_of: HashMap<SeriesKey, i64>,
    pub(super) range: TimeRange,
    /// The last day on which a sample of any of the series was stored.
    pub(super) last_used_day: i32,
}

impl Selection {
    pub fn retain(&mut self, keep: impl Fn(&Series) -> bool) {
        self.series.retain(|_, series| keep(series));
    }

    pub(super) fn owners(&self) -> Vec<i64> {
        let owners: BTreeSet<i64> = self.series.keys().map(|key| self.owner_of[key]).collect();
        owners.into_iter().collect()
    }
}

/// What the index can tell of a series' labels. An empty list rules nothing out.
#[derive(Default)]
struct Keys {
    all_of: Vec<i64>,
    one_of: Vec<i64>,
}

impl Snapshot {
    /// The index narrows the search by the selector's equalities. The selector itself decides, along with `keep`.
    pub async fn select(
        &mut self,
        selector: &Selector,
        types: &TypeSelection,
        range: TimeRange,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Selection> {
        let equalities = selector
            .matchers()
            .iter()
            .filter(|m| m.operator() == Operator::Equal && !m.value().is_empty());
        let all_of = equalities.map(|matcher| label_key(matcher.name(), matcher.value())).collect();
        let keep = |labels: &Labels| selector.matches(labels) && keep(labels);
        self.search(Keys { all_of, ..Keys::default() }, types, range, keep).await
    }

    /// The series in which the label `name` has one of the values.
    pub async fn select_one_of(
        &mut self,
        name: &str,
        values: &HashSet<&str>,
        types: &TypeSelection,
        range: TimeRange,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Selection> {
        let one_of = values.iter().map(|value| label_key(name, value)).collect();
        let keep = |labels: &Labels| {
            labels.get(name).is_some_and(|it| values.contains(it)) && keep(labels)
        };
        self.search(Keys { one_of, ..Keys::default() }, types, range, keep).await
    }

    async fn search(
        &mut self,
        keys: Keys,
        types: &TypeSelection,
        range: TimeRange,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Selection> {
        let range = TimeRange {
            from_unix_nanos: range.from_unix_nanos.max(self.oldest_kept_unix_nanos),
            ..range
        };
        let mut rows = sqlx::query_as::<_, (i64, i64, i32, String, Vec<u8>)>(
            "SELECT id, owner_id, last_used_day, profile_type, labels FROM series
             WHERE ($1::text[] IS NULL OR profile_type = ANY($1)) AND last_used_day >= $2
               AND (cardinality($3) = 0 OR label_keys @> $3) AND (cardinality($4) = 0 OR label_keys && $4)",
        )
        .bind(types.ids())
        // A window is stored after it starts, except by an agent whose clock is ahead, which is never by a day.
        .bind(clock::day(range.from_unix_nanos) - 1)
        .bind(keys.all_of)
        .bind(keys.one_of)
        .fetch(&mut *self.connection);

        let (mut series, mut owner_of) = (HashMap::default(), HashMap::default());
        let mut last_used_day = 0;
        while let Some((id, owner, day, profile_type, labels)) = rows.try_next().await? {
            let (profile_type, labels) = (ProfileType::from_id(&profile_type)
                .zip(unpack_labels(&labels)))
            .ok_or_else(|| StorageError::damaged("a series"))?;
            if keep(&labels) {
                series.insert(SeriesKey(id), Series { profile_type, labels });
                owner_of.insert(SeriesKey(id), owner);
                last_used_day = last_used_day.max(day);
            }
        }
        Ok(Selection { series, owner_of, range, last_used_day })
    }
}
