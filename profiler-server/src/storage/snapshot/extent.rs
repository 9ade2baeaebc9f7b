//! Which types are stored, and over what time.

use profiler_model::{ProfileType, TimeRange};

use super::{Search, Snapshot, Wanted};
use crate::storage::{Result, Run, StorageError, dictionary::earliest_mark};
use profiler_model::{Selector, TypeSelection};
use std::collections::BTreeSet;

impl Snapshot {
    /// The types of the series that were in use on the range's first day or later, in order.
    pub async fn types(&mut self, range: TimeRange) -> Result<Vec<ProfileType>> {
        if !self.scope.is_everything() {
            let search = Search::new(&TypeSelection::Any, range, Wanted::Only(&[]));
            let found = self.select(&Selector::default(), search, |_| true).await?.series;
            let types: BTreeSet<_> = found.into_iter().map(|it| it.profile_type).collect();
            return Ok(types.into_iter().collect());
        }
        let from = range.from_unix_nanos.max(self.oldest_kept_unix_nanos);
        let mut ids = BTreeSet::<String>::new();
        for shard in self.shard_numbers() {
            self.enter(shard).await?;
            // It steps through the index from one type to the next.
            let found: Vec<String> = sqlx::query_scalar(
            "WITH RECURSIVE types (id) AS (
                 SELECT '' UNION ALL
                 SELECT (SELECT min(profile_type) FROM series WHERE NOT is_service AND profile_type > types.id)
                 FROM types WHERE id IS NOT NULL
             )
             SELECT id FROM types WHERE $2 AND (
                 SELECT true FROM series WHERE NOT is_service AND profile_type = types.id AND last_used_day >= $1 LIMIT 1
             )",
        )
        .bind(earliest_mark(from))
        .bind(from < range.until_unix_nanos)
        .fetch_all(&mut *self.connection)
        .await?;
            ids.extend(found);
        }
        let types: Option<Vec<_>> = ids.iter().map(|id| ProfileType::from_id(id)).collect();
        let mut types = types.ok_or_else(|| StorageError::damaged("a series"))?;
        types.sort();
        Ok(types)
    }

    /// The starts of the oldest window that is kept, and of the newest.
    pub async fn first_and_last_window(&mut self) -> Result<Option<[i64; 2]>> {
        if !self.scope.is_everything() {
            let search =
                Search::new(&TypeSelection::Any, TimeRange::new(0, i64::MAX), Wanted::Only(&[]));
            let (all, mut starts) =
                (self.select(&Selector::default(), search, |_| true).await?, None);
            let widen = |_, Run { span, .. }: &Run| {
                let first = span.range.from_unix_nanos;
                let last = span.range.until_unix_nanos.saturating_sub_unsigned(span.window_nanos());
                let [from, until] = starts.unwrap_or([first, last]);
                starts = Some([from.min(first), until.max(last)]);
            };
            self.scan_totals(&all, widen).await?;
            return Ok(starts);
        }
        let mut starts = BTreeSet::new();
        for shard in self.shard_numbers() {
            self.enter(shard).await?;
            let select = sqlx::query_as(
                "SELECT min(start_ns), max(start_ns) FROM batches WHERE start_ns >= $1",
            );
            let (first, last): (Option<i64>, Option<i64>) =
                select.bind(self.oldest_kept_unix_nanos).fetch_one(&mut *self.connection).await?;
            starts.extend(first.into_iter().chain(last));
        }
        Ok(starts.first().copied().zip(starts.last().copied()).map(Into::into))
    }
}
