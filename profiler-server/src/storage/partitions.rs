//! Adds and removes the time partitions, without ever locking ingest or queries out of their tables.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{Result, Storage, locks};
use crate::clock::{self, NANOS_PER_SECOND};

/// Chunks go before their receipts, so that no chunk is ever left without one.
const TABLES: [&str; 2] = ["chunks", "batches"];
/// Narrow enough to free disk soon after the retention, and wide enough that a month is 120 partitions.
const WIDTH_SECONDS: i64 = 6 * 3600;

impl Storage {
    /// Makes the partitions that hold this instant, unless they exist.
    ///
    /// A partition is named for its table and its first Unix second. It is made apart and then attached, because
    /// `CREATE TABLE ... PARTITION OF` locks the whole table.
    pub(super) async fn attach_partitions(&self, unix_nanos: i64) -> Result<()> {
        let first_second = (unix_nanos / NANOS_PER_SECOND / WIDTH_SECONDS) * WIDTH_SECONDS;
        let [from, until] =
            [first_second, first_second + WIDTH_SECONDS].map(|second| second * NANOS_PER_SECOND);
        let mut transaction = self.begin_write().await?;
        sqlx::query("SELECT pg_advisory_xact_lock($1)")
            .bind(locks::ATTACH)
            .execute(&mut *transaction)
            .await?;
        for table in TABLES {
            let name = format!("{table}_{first_second}");
            // Unlike `to_regclass`, a query sees what the previous holder of the lock committed.
            let exists = "SELECT EXISTS (SELECT FROM pg_class WHERE relname = $1 AND pg_table_is_visible(oid))";
            if !sqlx::query_scalar::<_, bool>(exists)
                .bind(&name)
                .fetch_one(&mut *transaction)
                .await?
            {
                let attach = format!(
                    "CREATE TABLE {name} (LIKE {table} INCLUDING ALL);
                     ALTER TABLE {table} ATTACH PARTITION {name} FOR VALUES FROM ({from}) TO ({until})"
                );
                run(&mut transaction, attach).await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    /// Makes the partitions that agents are about to need.
    pub async fn prepare_partitions(&self) -> Result<()> {
        let now = clock::now_unix_nanos();
        self.attach_partitions(now).await?;
        self.attach_partitions(now + clock::nanos(Duration::from_hours(1))).await
    }

    /// Removes the partitions that lie wholly before the retention, and returns their names.
    /// It does nothing while another replica is at it.
    pub async fn remove_expired_partitions(&self) -> Result<Vec<String>> {
        // The lock belongs to the session, because detaching concurrently cannot run in a transaction. Taken
        // out of the pool, the connection closes on any way out of here, and that frees the lock.
        let mut connection = self.writers.acquire().await?.detach();
        let lock =
            sqlx::query_scalar::<_, bool>("SELECT pg_try_advisory_lock($1)").bind(locks::RETENTION);
        let mut removed = Vec::new();
        if lock.fetch_one(&mut connection).await? {
            let oldest_kept_second = self.oldest_kept_unix_nanos() / NANOS_PER_SECOND;
            for table in TABLES {
                remove_before(&mut connection, table, oldest_kept_second, &mut removed).await?;
            }
        }
        connection.close().await?;
        Ok(removed)
    }
}

/// Removal has three steps, and a crash may fall between any two, so each partition continues from where it is.
/// One that is half detached goes first, whatever its age: its rows are hidden already, and it blocks the others.
async fn remove_before(
    connection: &mut PgConnection,
    table: &str,
    second: i64,
    removed: &mut Vec<String>,
) -> Result<()> {
    let partitions: Vec<(String, Option<bool>)> = sqlx::query_as(
        "SELECT relname::text, inhdetachpending
         FROM pg_class LEFT JOIN pg_inherits ON inhrelid = pg_class.oid
         WHERE relkind = 'r' AND relname ~ ('^' || $1 || '_[0-9]{1,12}$') AND pg_table_is_visible(pg_class.oid)
         ORDER BY inhdetachpending IS TRUE DESC, relname",
    )
    .bind(table)
    .fetch_all(&mut *connection)
    .await?;

    for (name, detach_pending) in partitions {
        let expired =
            name[table.len() + 1..].parse().is_ok_and(|first: i64| first + WIDTH_SECONDS <= second);
        match detach_pending {
            Some(true) => {
                run(connection, format!("ALTER TABLE {table} DETACH PARTITION {name} FINALIZE"))
                    .await?;
            }
            _ if !expired => continue,
            Some(false) => {
                run(
                    connection,
                    format!("ALTER TABLE {table} DETACH PARTITION {name} CONCURRENTLY"),
                )
                .await?;
            }
            None => {}
        }
        run(connection, format!("DROP TABLE {name}")).await?;
        removed.push(name);
    }
    Ok(())
}

/// Runs statements that are made of [`TABLES`] and numbers alone.
async fn run(connection: &mut PgConnection, statements: String) -> Result<()> {
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(connection).await?;
    Ok(())
}
