//! Remembers the tasks that deletions have taken from a pod.
//!
//! A team sees a lock's holder only if no other team has a task of that name there. The other's series show that, until
//! they are deleted, while its stacks stay in the series of those that waited for it.

use std::collections::BTreeSet;

use profiler_model::{Deletion, TimeRange, TypeSelection, labels::TASK};
use sqlx::PgConnection;

use super::series::Found;
use crate::{
    postgres::Shard,
    scope::{PLACE, Scope},
    storage::{Result, Storage, Tier, dictionary::task_key, retention::read_cutoffs},
};

pub async fn note(
    connection: &mut PgConnection,
    deletion: &Deletion,
    doomed: &Found,
    range: TimeRange,
) -> Result<()> {
    let takes_the_waiters_too = deletion.types == TypeSelection::Any
        && Scope::of(deletion.selector.clone()).keeps_places_whole();
    if deletion.is_dry_run || takes_the_waiters_too {
        return Ok(());
    }
    let series = doomed.0.values().map(|(_, series)| series);
    let keys: BTreeSet<i64> = series
        .filter(|it| TypeSelection::Full.includes(&it.profile_type))
        .filter_map(|it| Some(task_key(&it.labels.only(&PLACE), it.labels.get(TASK)?)))
        .collect();
    sqlx::query(
        "INSERT INTO deleted_tasks SELECT unnest($1::bigint[]), $2, $3 ON CONFLICT DO NOTHING",
    )
    .bind(Vec::from_iter(keys))
    .bind(range.from_unix_nanos)
    .bind(range.until_unix_nanos)
    .execute(connection)
    .await?;
    Ok(())
}

impl Storage {
    /// Forgets those whose time is past the retention.
    pub async fn expire_deleted_tasks(&self, shard: &Shard) -> Result<()> {
        let mut transaction = self.postgres.begin_in(shard).await?;
        // A longer retention could show again whatever is not removed yet.
        let removed_until = read_cutoffs(&mut transaction).await?[Tier::Hours];
        sqlx::query("DELETE FROM deleted_tasks WHERE until_ns <= $1")
            .bind(removed_until)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }
}
