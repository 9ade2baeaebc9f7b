//! The rows of agents and captures. They have a pool of their own, so that heartbeats and ingest never wait for each other.

mod agents;
mod captures;
mod orders;
mod parts;

use std::time::Duration;

pub use agents::AgentRow;
pub use captures::{CaptureRow, Member, NewCapture};
pub use orders::START_ALLOWANCE_NANOS;
pub use parts::Part;
pub(super) use parts::insert_parts;

use super::{Result, Storage};
use crate::clock;

pub(super) const CONNECTIONS: u32 = 4;

impl Storage {
    /// Forgets the agents that have long been silent, and the old captures.
    pub async fn tidy_fleet(&self, agents_for: Duration, captures_for: Duration) -> Result<()> {
        let mut connection = self.writers.acquire().await?;
        // Rows that another replica is removing are left to it.
        let statements = [
            ("DELETE FROM agents WHERE instance IN
              (SELECT instance FROM agents WHERE contact_ns < now_ns() - $1 FOR UPDATE SKIP LOCKED)", agents_for),
            ("DELETE FROM captures WHERE id IN
              (SELECT id FROM captures WHERE created_ns + duration_ns + timeout_ns < now_ns() - $1 FOR UPDATE SKIP LOCKED)", captures_for),
        ];
        for (statement, age) in statements {
            sqlx::query(statement).bind(clock::nanos(age)).execute(&mut *connection).await?;
        }
        Ok(())
    }
}
