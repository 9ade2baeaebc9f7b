//! Which types are stored, and over what time.

use profiler_model::{ProfileType, TimeRange};

use super::Snapshot;
use crate::storage::{Result, StorageError, dictionary::earliest_mark};

impl Snapshot {
    /// The types of the series that were in use on the range's first day or later, in order.
    pub async fn types(&mut self, range: TimeRange) -> Result<Vec<ProfileType>> {
        let from = range.from_unix_nanos.max(self.oldest_kept_unix_nanos);
        // It steps through the index from one type to the next.
        let ids: Vec<String> = sqlx::query_scalar(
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
        let types: Option<Vec<_>> = ids.iter().map(|id| ProfileType::from_id(id)).collect();
        let mut types = types.ok_or_else(|| StorageError::damaged("a series"))?;
        types.sort();
        Ok(types)
    }

    /// The starts of the oldest window that is kept, and of the newest.
    pub async fn first_and_last_window(&mut self) -> Result<Option<[i64; 2]>> {
        let select =
            sqlx::query_as("SELECT min(start_ns), max(start_ns) FROM batches WHERE start_ns >= $1");
        let (first, last): (Option<i64>, Option<i64>) =
            select.bind(self.oldest_kept_unix_nanos).fetch_one(&mut *self.connection).await?;
        Ok(first.zip(last).map(Into::into))
    }
}
