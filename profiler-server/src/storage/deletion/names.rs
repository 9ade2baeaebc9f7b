//! Removes the series and owners that a deletion has left without samples, so that no list shows their labels.

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, PgConnection, PgTransaction, Row};

use super::series::{Found, Services};
use crate::{
    postgres::Shard,
    storage::{
        Result, Storage,
        chunk::{Content, read_totals},
        locks,
    },
};

impl Storage {
    pub(super) async fn forget_names(&self, shard: &Shard, mut unused: Found) -> Result<()> {
        if unused.0.is_empty() {
            return Ok(());
        }
        // Every write with a lower id has ended, so the long search can run while ingest goes on.
        let mut pause = self.pause_writes().await?;
        let since: i64 =
            sqlx::query_scalar("SELECT nextval('write_ids')").fetch_one(&mut *pause).await?;
        pause.commit().await?;
        let mut connection = self.postgres.begin_in(shard).await?;
        let services = Services::of(&mut connection, unused.0.values().map(|it| &it.1)).await?;
        unused.0.extend(services.sums.0);
        strike_out_used(&mut connection, &mut unused, 0).await?;
        connection.commit().await?;
        if unused.0.is_empty() {
            return Ok(());
        }

        let mut pause = shard.entered(self.pause_writes().await?).await?;
        strike_out_used(&mut pause, &mut unused, since).await?;
        let ids: Vec<i64> = unused.0.keys().map(|key| key.0).collect();
        sqlx::query("DELETE FROM series WHERE id = ANY($1)").bind(ids).execute(&mut *pause).await?;
        sqlx::query("UPDATE dictionary_purges SET purges = purges + 1")
            .execute(&mut *pause)
            .await?;
        sqlx::query(
            "DELETE FROM owners WHERE id = ANY($1) AND NOT EXISTS (SELECT FROM series WHERE owner_id = owners.id)",
        )
        .bind(unused.owners())
        .execute(&mut *pause)
        .await?;
        Ok(pause.commit().await?)
    }

    /// Until the transaction ends, no other uses an id.
    async fn pause_writes(&self) -> Result<PgTransaction<'static>> {
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL idle_in_transaction_session_timeout = '20s';
             SET LOCAL statement_timeout = '20s';
             SELECT pg_advisory_xact_lock({})",
            locks::DICTIONARY
        );
        self.postgres.writers.begin_with(AssertSqlSafe(begin)).await
    }
}

/// Every sample is in the coarsest tier, or on its way there.
async fn strike_out_used(
    connection: &mut PgConnection,
    unused: &mut Found,
    since: i64,
) -> Result<()> {
    let select = sqlx::query(
        "SELECT format, start_ns, totals FROM rollups_1h WHERE owner_id = ANY($1) AND write_id >= $2
         UNION ALL
         SELECT format, start_ns, totals FROM chunks WHERE owner_id = ANY($1) AND write_id >= $2",
    );
    let (mut rows, mut runs) =
        (select.bind(unused.owners()).bind(since).fetch(connection), Vec::new());
    while let Some(row) = rows.try_next().await? {
        read_totals(row.try_get(0)?, Content::Sums, row.try_get(1)?, row.try_get(2)?, &mut runs)?;
        for run in &runs {
            unused.0.remove(&run.series);
        }
    }
    Ok(())
}
