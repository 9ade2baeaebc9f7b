//! Adds and removes the time partitions, without ever locking ingest or queries out of their tables.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{
    Result, Storage, locks,
    tier::{Tier, round_down},
};
use crate::{
    clock::{self, NANOS_PER_HOUR, NANOS_PER_SECOND},
    postgres::{Flavor, Shard, StorageError},
};

const FIRST_PATIENCE: Duration = Duration::from_millis(250);
/// Longer than a query may take by default.
const LAST_PATIENCE: Duration = Duration::from_secs(32);

/// Receipts last as long as the coarsest tier. They go after it, so that no sample is ever left without one.
fn tables(tier: Tier) -> impl Iterator<Item = &'static str> {
    std::iter::once(tier.table()).chain((tier == Tier::Hours).then_some("batches"))
}

/// A partition is named for its table and its first Unix second.
pub fn name(table: &str, tier: Tier, unix_nanos: i64) -> String {
    format!("{table}_{}", round_down(unix_nanos, tier.partition_nanos()) / NANOS_PER_SECOND)
}

impl Storage {
    /// Makes the partitions that hold this instant, unless they exist.
    ///
    /// A partition is made apart and then attached, because
    /// `CREATE TABLE ... PARTITION OF` locks the whole table.
    pub(super) async fn attach_partitions(
        &self,
        shard: &Shard,
        tier: Tier,
        unix_nanos: i64,
    ) -> Result<()> {
        let from = round_down(unix_nanos, tier.partition_nanos());
        let until = from + tier.partition_nanos();
        let mut transaction = self.postgres.begin_write_in(shard).await?;
        let lock = sqlx::query("SELECT pg_advisory_xact_lock($1, $2)").bind(locks::ATTACH);
        lock.bind(i32::from(shard.number) << 8 | tier as i32).execute(&mut *transaction).await?;
        for table in tables(tier) {
            let name = name(table, tier, unix_nanos);
            // Unlike `to_regclass`, a query sees what the previous holder of the lock committed.
            let exists = "SELECT EXISTS (SELECT FROM pg_class WHERE relname = $1::name AND relnamespace = $2::regnamespace)";
            if !sqlx::query_scalar::<_, bool>(exists)
                .bind(&name)
                .bind(&shard.schema)
                .fetch_one(&mut *transaction)
                .await?
            {
                let (schema, bounds) = (&shard.schema, format!("FROM ({from}) TO ({until})"));
                run(
                    &mut transaction,
                    format!("CREATE TABLE {schema}.{name} (LIKE {table} INCLUDING ALL)"),
                )
                .await?;
                run(
                    &mut transaction,
                    format!("ALTER TABLE {table} ATTACH PARTITION {name} FOR VALUES {bounds}"),
                )
                .await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    /// Makes the partitions of the receipts that agents are about to need.
    pub async fn prepare_partitions(&self, shard: &Shard) -> Result<()> {
        let now = clock::now_unix_nanos();
        self.attach_partitions(shard, Tier::Hours, now).await?;
        self.attach_partitions(shard, Tier::Hours, now + NANOS_PER_HOUR).await
    }
}

pub struct Partition {
    pub tier: Tier,
    /// As the connection that listed it would write it in SQL.
    pub name: String,
    pub start_ns: i64,
    table: String,
    /// Nothing, once it is detached.
    detach_pending: Option<bool>,
}

impl Partition {
    /// Of all tiers, in an order in which they can be removed. One that is half detached blocks the others of its
    /// table, so it comes first.
    pub async fn list(connection: &mut PgConnection, shards: &[Shard]) -> Result<Vec<Self>> {
        let found: Vec<(String, String, String, Option<bool>)> = sqlx::query_as(
            "SELECT relname::text, pg_class.oid::regclass::text, relnamespace::regnamespace::text, inhdetachpending
             FROM pg_class LEFT JOIN pg_inherits ON inhrelid = pg_class.oid
             WHERE relkind = 'r' AND relname ~ '_[0-9]{1,10}$' AND relnamespace = ANY($1::text[]::regnamespace[])
             ORDER BY inhdetachpending IS TRUE DESC, relname",
        )
        .bind(shards.iter().map(|it| &*it.schema).collect::<Vec<_>>())
        .fetch_all(connection)
        .await?;
        let mut partitions = Vec::new();
        for (tier, table) in
            Tier::ALL.into_iter().flat_map(|tier| tables(tier).map(move |table| (tier, table)))
        {
            partitions.extend(found.iter().filter_map(|(bare, name, schema, detach_pending)| {
                let second: i64 = bare.strip_prefix(table)?.strip_prefix('_')?.parse().ok()?;
                let start_ns = second.checked_mul(NANOS_PER_SECOND)?;
                Some(Self {
                    tier,
                    name: name.clone(),
                    start_ns,
                    table: format!("{schema}.{table}"),
                    detach_pending: *detach_pending,
                })
            }));
        }
        Ok(partitions)
    }

    pub fn end_ns(&self) -> i64 {
        self.start_ns.saturating_add(self.tier.partition_nanos())
    }

    /// Removal has three steps, and a crash may fall between any two, so it continues from where it is.
    pub async fn remove(&self, connection: &mut PgConnection, flavor: Flavor) -> Result<()> {
        let Self { table, name, .. } = self;
        if let Some(is_pending) = self.detach_pending.filter(|_| flavor == Flavor::Plain) {
            let how = if is_pending { "FINALIZE" } else { "CONCURRENTLY" };
            run(connection, format!("ALTER TABLE {table} DETACH PARTITION {name} {how}")).await?;
        }
        let forget = sqlx::query("DELETE FROM holes WHERE partition = $1::regclass");
        forget.bind(name).execute(&mut *connection).await?;
        // Citus cannot detach concurrently, so there this waits for all who use the table, and those who come meanwhile
        // wait for this. A short wait is tried first.
        let mut patience = FIRST_PATIENCE;
        loop {
            let mut transaction = connection.begin().await?;
            run(&mut transaction, format!("SET LOCAL lock_timeout = {}", patience.as_millis()))
                .await?;
            match run(&mut transaction, format!("DROP TABLE {name}")).await {
                Ok(()) => return Ok(transaction.commit().await?),
                Err(StorageError::Unavailable(_)) if patience < LAST_PATIENCE => {
                    transaction.rollback().await?;
                }
                Err(error) => return Err(error),
            }
            tokio::time::sleep(FIRST_PATIENCE).await;
            patience *= 2;
        }
    }
}

/// Runs statements that are made of the tables' names and numbers alone.
async fn run(connection: &mut PgConnection, statements: String) -> Result<()> {
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(connection).await?;
    Ok(())
}
