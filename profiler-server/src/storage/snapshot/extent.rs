//! Which types are stored, and over what time.

use profiler_model::{ProfileType, TimeRange};

use super::Snapshot;
use crate::{
    clock::{self, NANOS_PER_DAY},
    storage::{Result, StorageError},
};

/// A range this short lies in two partitions at most, which are searched whole.
const SHORT_RANGE_NANOS: i64 = NANOS_PER_DAY / 4;

impl Snapshot {
    /// The types of the series that were in use on the range's first day or later, in order.
    pub async fn types(&mut self, range: TimeRange) -> Result<Vec<ProfileType>> {
        let from = range.from_unix_nanos.max(self.oldest_kept_unix_nanos);
        let ids: Vec<String> = sqlx::query_scalar(
            "SELECT DISTINCT profile_type FROM series WHERE last_used_day >= $1 AND $2",
        )
        .bind(clock::day(from) - 1)
        .bind(from < range.until_unix_nanos)
        .fetch_all(&mut *self.connection)
        .await?;
        let types: Option<Vec<_>> = ids.iter().map(|id| ProfileType::from_id(id)).collect();
        let mut types = types.ok_or_else(|| StorageError::damaged("a series"))?;
        types.sort();
        Ok(types)
    }

    /// The starts of the oldest window that is kept, and of the newest.
    ///
    /// No index leads with the time, so each search first halves its range until few partitions are left.
    pub async fn first_and_last_window(&mut self) -> Result<Option<[i64; 2]>> {
        let end = clock::now_unix_nanos() + clock::nanos(clock::MAX_SKEW);
        let mut found = [0; 2];
        for (side, start) in found.iter_mut().enumerate() {
            let mut range = TimeRange::new(self.oldest_kept_unix_nanos, end);
            while range.duration_nanos() > SHORT_RANGE_NANOS {
                let middle = range.from_unix_nanos.midpoint(range.until_unix_nanos);
                let halves = [
                    TimeRange::new(range.from_unix_nanos, middle),
                    TimeRange::new(middle, range.until_unix_nanos),
                ];
                range = halves[if self.has_window(halves[side]).await? { side } else { 1 - side }];
            }
            let starts: (Option<i64>, Option<i64>) = sqlx::query_as(
                "SELECT min(start_ns), max(start_ns) FROM batches WHERE start_ns >= $1 AND start_ns < $2",
            )
            .bind(range.from_unix_nanos)
            .bind(range.until_unix_nanos)
            .fetch_one(&mut *self.connection)
            .await?;
            let (Some(first), Some(last)) = starts else { return Ok(None) };
            *start = [first, last][side];
        }
        Ok(Some(found))
    }

    async fn has_window(&mut self, range: TimeRange) -> Result<bool> {
        let exists = "SELECT EXISTS (SELECT FROM batches WHERE start_ns >= $1 AND start_ns < $2)";
        let query =
            sqlx::query_scalar(exists).bind(range.from_unix_nanos).bind(range.until_unix_nanos);
        Ok(query.fetch_one(&mut *self.connection).await?)
    }
}
