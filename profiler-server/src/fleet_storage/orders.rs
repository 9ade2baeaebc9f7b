//! What captures ask of one agent, and its answers.

use profiler_model::fleet::{Order, Progress};
use uuid::Uuid;

use super::FleetStorage;
use crate::{
    clock::{NANOS_PER_MILLI, NANOS_PER_SECOND},
    postgres::Result,
};

/// An agent that gets its order within this time runs for the whole duration. A later one ends with the others.
pub const START_ALLOWANCE_NANOS: i64 = 5 * NANOS_PER_SECOND;

impl FleetStorage {
    pub async fn note_progress(&self, instance: Uuid, captures: &[Progress]) -> Result<()> {
        for Progress { id, threads, .. } in captures.iter().filter(|it| it.threads.is_some()) {
            // Heartbeats can overtake each other, so nothing here ever goes back.
            sqlx::query(
                "UPDATE capture_agents SET answered_ns = coalesce(answered_ns, now_ns()), threads = $3
                 WHERE capture_id = $1 AND instance = $2 AND (threads IS NULL OR threads < $3)",
            )
            .bind(id.cast_signed())
            .bind(instance)
            .bind(threads.map(i64::from))
            .execute(&mut *self.postgres.fleet.acquire().await?)
            .await?;
        }
        Ok(())
    }

    /// The captures that the agent has neither declined nor finished, and for which there is time left.
    pub async fn orders(&self, instance: Uuid) -> Result<Vec<Order>> {
        let rows: Vec<(i64, String, i32, Option<i32>, i64, bool)> = sqlx::query_as(
            "SELECT id, query, frequency, depth, least(duration_ns, created_ns + duration_ns + $2 - now), stopped_ns IS NOT NULL
             FROM (SELECT now_ns() AS now) AS clock, captures JOIN capture_agents ON capture_id = id AND instance = $1
             WHERE now < created_ns + duration_ns + $2 AND all_parts IS NULL
               AND (threads > 0 OR (threads IS NULL AND now < created_ns + timeout_ns))
             ORDER BY id",
        )
        .bind(instance)
        .bind(START_ALLOWANCE_NANOS)
        .fetch_all(&mut *self.postgres.fleet.acquire().await?)
        .await?;
        let orders =
            rows.into_iter().map(|(id, query, frequency, depth, left, is_stopped)| Order {
                id: id.unsigned_abs(),
                query,
                frequency: frequency.unsigned_abs(),
                depth: depth.map(i32::unsigned_abs),
                duration: (left / NANOS_PER_MILLI).unsigned_abs(),
                is_stopped,
            });
        Ok(orders.collect())
    }

    /// A value that changes whenever a capture is made or stopped. Stops can commit out of order, so they are counted.
    pub async fn captures_version(&self) -> Result<(Option<i64>, i64)> {
        let latest = sqlx::query_as("SELECT max(id), count(stopped_ns) FROM captures");
        Ok(latest.fetch_one(&mut *self.postgres.fleet.acquire().await?).await?)
    }
}
