//! Reads for one query, all from one snapshot, so that a batch is seen whole or not at all.

mod chunks;
mod extent;
mod series;
mod stacks;

use std::time::Duration;

use sqlx::{AssertSqlSafe, Postgres, pool::PoolConnection};

pub use series::Selection;

use super::{Result, Storage};

/// A read-only transaction.
pub struct Snapshot {
    connection: PoolConnection<Postgres>,
    oldest_kept_unix_nanos: i64,
    finished: bool,
}

impl Storage {
    /// Begins a snapshot. Postgres cancels any of its statements that runs longer than `timeout`.
    pub async fn snapshot(&self, timeout: Duration) -> Result<Snapshot> {
        let connection = self.readers.acquire().await?;
        let mut snapshot = Snapshot {
            connection,
            oldest_kept_unix_nanos: self.oldest_kept_unix_nanos(),
            finished: false,
        };
        // Only a plan made for the actual times leaves the other partitions unopened and unlocked.
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
             SET LOCAL statement_timeout = {millis};
             SET LOCAL plan_cache_mode = force_custom_plan;
             SET LOCAL jit = off",
            millis = timeout.as_millis().clamp(1, i32::MAX.unsigned_abs().into()),
        );
        sqlx::raw_sql(AssertSqlSafe(begin)).execute(&mut *snapshot.connection).await?;
        Ok(snapshot)
    }
}

impl Snapshot {
    /// Ends the transaction and gives the connection back.
    pub async fn finish(mut self) -> Result<()> {
        sqlx::raw_sql("COMMIT").execute(&mut *self.connection).await?;
        self.finished = true;
        Ok(())
    }
}

/// An abandoned query's connection may be in the middle of a long answer. Closing it frees its place in the pool
/// at once, where returning it would first read that answer to its end.
impl Drop for Snapshot {
    fn drop(&mut self) {
        if !self.finished {
            self.connection.close_on_drop();
        }
    }
}
