//! The registry.

use std::time::Duration;

use profiler_model::fleet::{Heartbeat, Report};
use sqlx::Row;
use uuid::Uuid;

use super::FleetStorage;
use crate::{
    clock,
    postgres::{Result, StorageError},
};

/// How often a server notes that agents can be heard.
pub const HEARING_PAUSE: Duration = Duration::from_secs(4);
/// A longer gap between two such notes is an outage, of the database or of all servers.
const OUTAGE: Duration = Duration::from_secs(10);
/// Three heartbeats.
const MAX_SILENCE: Duration = Duration::from_secs(30);

pub struct AgentRow {
    pub instance: Uuid,
    pub report: Report,
    pub contact_nanos: i64,
    pub silent_nanos: i64,
    /// Whether it has been silent for too long, while it could have been heard.
    pub is_overdue: bool,
    pub clock_skew_millis: i64,
    pub is_stopped: bool,
    pub replaced_by: Option<Uuid>,
}

impl FleetStorage {
    /// Registers the agent, or renews it. Gives the database's time, and whether the agent may take captures.
    pub async fn note_heartbeat(
        &self,
        instance: Uuid,
        heartbeat: &Heartbeat,
    ) -> Result<(i64, bool)> {
        let mut connection = self.postgres.fleet.acquire().await?;
        let node = heartbeat.report.node.as_bytes();
        // The next heartbeat repairs the loss of this one, so it does not wait for the disk.
        let (now, is_current, _): (i64, bool, String) = sqlx::query_as(
            "INSERT INTO agents (instance, node, report, contact_ns, clock_skew_ms)
             SELECT $1, $2, $3, now, coalesce($4 - now / 1000000, 0) FROM now_ns() AS now
             ON CONFLICT (instance) DO UPDATE SET
                 report = excluded.report, contact_ns = excluded.contact_ns, clock_skew_ms = excluded.clock_skew_ms
             RETURNING contact_ns, replaced_by IS NULL AND NOT is_stopped, set_config('synchronous_commit', 'off', true)",
        )
        .bind(instance)
        .bind(node)
        .bind(serde_json::json!(heartbeat.report).to_string())
        .bind(Some(heartbeat.now).filter(|&now| now > 0))
        .fetch_one(&mut *connection)
        .await?;

        let replaced: Vec<Uuid> =
            heartbeat.replaces.iter().filter_map(|id| id.parse().ok()).collect();
        if is_current && !replaced.is_empty() {
            // A state folder that was copied with a machine's image names agents that run on.
            let replace = "UPDATE agents SET replaced_by = $1
                           WHERE instance = ANY($2) AND instance <> $1 AND node = $3 AND replaced_by IS NULL";
            sqlx::query(replace)
                .bind(instance)
                .bind(replaced)
                .bind(node)
                .execute(&mut *connection)
                .await?;
        }
        Ok((now, is_current))
    }

    pub async fn note_exit(&self, instance: Uuid) -> Result<()> {
        let stop = sqlx::query(
            "UPDATE agents SET is_stopped = true, contact_ns = now_ns() WHERE instance = $1",
        );
        stop.bind(instance).execute(&mut *self.postgres.fleet.acquire().await?).await?;
        Ok(())
    }

    /// Notes that agents can be heard. After an outage, those that were live before it get their time anew.
    pub async fn note_hearing(&self) -> Result<()> {
        let note = sqlx::query(
            "WITH noted AS (
                 UPDATE hearing SET last_ns = now_ns() FROM hearing AS earlier
                 WHERE hearing.last_ns NOT BETWEEN now_ns() - $1 AND now_ns() RETURNING earlier.last_ns
             )
             UPDATE agents SET excused_ns = now_ns() FROM noted
             WHERE last_ns < now_ns() - $2 AND greatest(contact_ns, excused_ns) > last_ns - $3",
        );
        let note = [HEARING_PAUSE / 2, OUTAGE, MAX_SILENCE]
            .into_iter()
            .fold(note, |it, time| it.bind(clock::nanos(time)));
        note.execute(&mut *self.postgres.fleet.acquire().await?).await?;
        Ok(())
    }

    /// By node, and then the latest contact first.
    pub async fn agents(&self) -> Result<Vec<AgentRow>> {
        // This may be the first statement after an outage.
        self.note_hearing().await?;
        let all = sqlx::query(
            "SELECT *, now_ns() - contact_ns AS silent_ns, now_ns() - greatest(contact_ns, excused_ns) > $1 AS is_overdue
             FROM agents ORDER BY node, contact_ns DESC",
        );
        let all = all.bind(clock::nanos(MAX_SILENCE));
        let rows = all.fetch_all(&mut *self.postgres.fleet.acquire().await?).await?;
        let agents = rows.iter().map(|row| {
            Ok(AgentRow {
                instance: row.try_get("instance")?,
                report: serde_json::from_str(row.try_get("report")?)
                    .map_err(|_| StorageError::damaged("an agent's report"))?,
                contact_nanos: row.try_get("contact_ns")?,
                silent_nanos: row.try_get("silent_ns")?,
                is_overdue: row.try_get("is_overdue")?,
                clock_skew_millis: row.try_get("clock_skew_ms")?,
                is_stopped: row.try_get("is_stopped")?,
                replaced_by: row.try_get("replaced_by")?,
            })
        });
        agents.collect()
    }
}
