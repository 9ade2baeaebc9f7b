//! The rows of agents and captures. No transaction touches both them and the samples.

mod agents;
mod captures;
mod deletion;
mod orders;
mod parts;

use std::{sync::Arc, time::Duration};

pub use self::{
    agents::{AgentRow, HEARING_PAUSE},
    captures::{CaptureRow, Member, NewCapture},
    orders::START_ALLOWANCE_NANOS,
    parts::Part,
};
use crate::{
    clock,
    postgres::{Postgres, Result},
};

#[derive(Clone)]
pub struct FleetStorage {
    postgres: Arc<Postgres>,
}

impl FleetStorage {
    pub fn new(postgres: Arc<Postgres>) -> Self {
        Self { postgres }
    }

    /// Forgets the agents that have long been silent, and the old captures.
    pub async fn tidy_fleet(&self, agents_for: Duration, captures_for: Duration) -> Result<()> {
        let mut connection = self.postgres.writers.acquire().await?;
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
