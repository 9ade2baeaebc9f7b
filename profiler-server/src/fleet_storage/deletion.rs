//! Deletes from captures, which keep copies of their samples.

use std::collections::BTreeSet;

use profiler_model::{Batch, BatchLimits, Deletion, Profile};
use uuid::Uuid;

use super::FleetStorage;
use crate::postgres::{Result, StorageError};

const KEY: &str = "(capture_id, instance, part, piece) = ($1, $2, $3, $4)";

impl FleetStorage {
    /// Gives the ids of the captures that had any of the samples.
    pub async fn delete(&self, deletion: &Deletion) -> Result<BTreeSet<i64>> {
        // A part has its agent's date, which the capture's own times do not bound.
        let parts: Vec<(i64, Uuid, i64, i64)> = sqlx::query_as(
            "SELECT capture_id, instance, part, piece FROM capture_parts WHERE length(body) > 0",
        )
        .fetch_all(&mut *self.postgres.writers.acquire().await?)
        .await?;
        let mut changed = BTreeSet::new();
        for (id, instance, part, piece) in parts {
            let of_part = |statement: String| {
                sqlx::query(sqlx::AssertSqlSafe(statement))
                    .bind(id)
                    .bind(instance)
                    .bind(part)
                    .bind(piece)
            };
            let mut transaction = self.postgres.begin_write().await?;
            let select = of_part(format!("SELECT body FROM capture_parts WHERE {KEY} FOR UPDATE"));
            let row = select.fetch_optional(&mut *transaction).await?;
            let rest =
                row.map(|row| without(deletion, sqlx::Row::try_get(&row, 0)?)).transpose()?;
            if let Some(rest) = rest.flatten() {
                changed.insert(id);
                if !deletion.is_dry_run {
                    let update = of_part(format!("UPDATE capture_parts SET body = $5 WHERE {KEY}"));
                    update.bind(rest).execute(&mut *transaction).await?;
                }
            }
            transaction.commit().await?;
        }
        Ok(changed)
    }
}

/// The part without the deleted samples, if it has any of them.
fn without(deletion: &Deletion, body: &[u8]) -> Result<Option<Vec<u8>>> {
    let batch =
        Batch::decode(body, &BatchLimits::NONE).map_err(|_| StorageError::damaged("a capture"))?;
    let goes =
        batch.profile.all_series().map(|(_, series)| deletion.takes(series)).collect::<Vec<_>>();
    if !deletion.range.contains(batch.start_unix_nanos) || !goes.contains(&true) {
        return Ok(None);
    }
    let mut profile = Profile::new();
    profile.merge_samples(
        &batch.profile,
        batch.profile.samples().filter(|it| !goes[it.series.index()]),
    );
    Ok(Some(Batch { profile, ..batch }.encode()))
}
