//! Deletes the rows that no chunk can hold any more, a stretch of a table at a time.
//!
//! It never waits for a lock, so it cannot deadlock with ingest. If ingest has found a row that is then deleted, its
//! upsert inserts the row again.

use sqlx::AssertSqlSafe;

use super::earliest_mark;
use crate::{
    clock,
    postgres::Shard,
    storage::{Result, Storage, partitions::Partition},
};

/// The rows that one transaction looks at.
const STRETCH_ROWS: i64 = 20_000;
/// Rows go before those that they point to.
pub(super) const TABLES: [&str; 4] = ["stacks", "frames", "series", "owners"];

impl Storage {
    /// Rows last used before this day are in no chunk and in no server's cache, with a day to spare for their clocks.
    ///
    /// It goes by what is stored and not by the retention, which may differ between replicas or be raised again.
    pub async fn unused_before(&self, shard: &Shard) -> Result<i32> {
        let mut connection = self.postgres.begin_in(shard).await?;
        // The queue is read first, because chunks move from it to the partitions.
        let queued = sqlx::query_scalar("SELECT min(slot_ns) FROM rollup_work");
        let queued: Option<i64> = queued.fetch_one(&mut *connection).await?;
        let stored = Partition::list(&mut connection, std::slice::from_ref(shard)).await?;
        connection.commit().await?;
        let stored = stored.into_iter().map(|it| it.start_ns);
        Ok(earliest_mark(stored.chain(queued).fold(clock::now_unix_nanos(), i64::min)) - 1)
    }

    /// Sweeps the next stretch, and returns how many rows went. It gives nothing once each table has been swept for
    /// this day, or is being swept by another replica.
    pub async fn sweep(&self, shard: &Shard, horizon_day: i32) -> Result<Option<u64>> {
        let mut transaction = self.postgres.begin_write_in(shard).await?;
        let next: Option<(i32, Option<i64>)> = sqlx::query_as(
            "SELECT array_position($2, name), last_id FROM sweeps
             WHERE name = ANY($2) AND (last_id IS NOT NULL OR horizon_day <> $1) ORDER BY 1 LIMIT 1 FOR UPDATE SKIP LOCKED",
        )
        .bind(horizon_day)
        .bind(TABLES)
        .fetch_optional(&mut *transaction)
        .await?;
        let Some((position, after)) = next else {
            transaction.commit().await?;
            return Ok(None);
        };
        let table = TABLES[position.unsigned_abs() as usize - 1];

        let end = format!(
            "SELECT id FROM {table} WHERE id > $1 ORDER BY id OFFSET {STRETCH_ROWS} LIMIT 1"
        );
        let end = sqlx::query_scalar(AssertSqlSafe(end)).bind(after.unwrap_or_default());
        let last: Option<i64> = end.fetch_optional(&mut *transaction).await?;
        let delete = format!(
            "DELETE FROM {table} WHERE id = ANY(ARRAY(
                 SELECT id FROM {table} WHERE id > $1 AND id <= $2 AND last_used_day < $3 FOR UPDATE SKIP LOCKED
             ))"
        );
        let delete = sqlx::query(AssertSqlSafe(delete))
            .bind(after.unwrap_or_default())
            .bind(last.unwrap_or(i64::MAX));
        let deleted = delete.bind(horizon_day).execute(&mut *transaction).await?.rows_affected();

        // A sweep counts for the day with which it began.
        sqlx::query(
            "UPDATE sweeps SET last_id = $2, horizon_day = CASE WHEN last_id IS NULL THEN $3 ELSE horizon_day END WHERE name = $1",
        )
        .bind(table)
        .bind(last)
        .bind(horizon_day)
        .execute(&mut *transaction)
        .await?;
        if table == "owners" && last.is_none() {
            let quotas = "DELETE FROM series_quotas WHERE owner_id = ANY(ARRAY(
                              SELECT owner_id FROM series_quotas WHERE since < now() - interval '1 day' FOR UPDATE SKIP LOCKED
                          ))";
            sqlx::query(quotas).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(Some(deleted))
    }
}
