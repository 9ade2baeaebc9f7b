//! Adds and removes the time partitions, without ever locking ingest or queries out of their tables.

use sqlx::{AssertSqlSafe, PgConnection};

use super::{
    Result, Storage, locks,
    tier::{Tier, round_down},
};
use crate::clock::{self, NANOS_PER_HOUR, NANOS_PER_SECOND};

/// Receipts last as long as the coarsest tier. They go after it, so that no sample is ever left without one.
fn tables(tier: Tier) -> impl Iterator<Item = &'static str> {
    std::iter::once(tier.table()).chain((tier == Tier::Hours).then_some("batches"))
}

impl Storage {
    /// Makes the partitions that hold this instant, unless they exist.
    ///
    /// A partition is named for its table and its first Unix second. It is made apart and then attached, because
    /// `CREATE TABLE ... PARTITION OF` locks the whole table.
    pub(super) async fn attach_partitions(&self, tier: Tier, unix_nanos: i64) -> Result<()> {
        let from = round_down(unix_nanos, tier.partition_nanos());
        let until = from + tier.partition_nanos();
        let mut transaction = self.postgres.begin_write().await?;
        let lock = sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(locks::ATTACH);
        lock.execute(&mut *transaction).await?;
        for table in tables(tier) {
            let name = format!("{table}_{}", from / NANOS_PER_SECOND);
            // Unlike `to_regclass`, a query sees what the previous holder of the lock committed.
            let exists = "SELECT EXISTS (SELECT FROM pg_class WHERE relname = $1::name AND pg_table_is_visible(oid))";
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

    /// Makes the partitions of the receipts that agents are about to need.
    pub async fn prepare_partitions(&self) -> Result<()> {
        let now = clock::now_unix_nanos();
        self.attach_partitions(Tier::Hours, now).await?;
        self.attach_partitions(Tier::Hours, now + NANOS_PER_HOUR).await
    }
}

pub struct Partition {
    pub tier: Tier,
    pub name: String,
    pub start_ns: i64,
    table: &'static str,
    /// Nothing, once it is detached.
    detach_pending: Option<bool>,
}

impl Partition {
    /// Of all tiers, in an order in which they can be removed. One that is half detached blocks the others of its
    /// table, so it comes first.
    pub async fn list(connection: &mut PgConnection) -> Result<Vec<Self>> {
        let found: Vec<(String, Option<bool>)> = sqlx::query_as(
            "SELECT relname::text, inhdetachpending
             FROM pg_class LEFT JOIN pg_inherits ON inhrelid = pg_class.oid
             WHERE relkind = 'r' AND relname ~ '_[0-9]{1,10}$' AND pg_table_is_visible(pg_class.oid)
             ORDER BY inhdetachpending IS TRUE DESC, relname",
        )
        .fetch_all(connection)
        .await?;
        let mut partitions = Vec::new();
        for (tier, table) in
            Tier::ALL.into_iter().flat_map(|tier| tables(tier).map(move |table| (tier, table)))
        {
            partitions.extend(found.iter().filter_map(|(name, detach_pending)| {
                let second: i64 = name.strip_prefix(table)?.strip_prefix('_')?.parse().ok()?;
                let start_ns = second.checked_mul(NANOS_PER_SECOND)?;
                Some(Self {
                    tier,
                    name: name.clone(),
                    start_ns,
                    table,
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
    pub async fn remove(&self, connection: &mut PgConnection) -> Result<()> {
        let Self { table, name, .. } = self;
        if let Some(is_pending) = self.detach_pending {
            let how = if is_pending { "FINALIZE" } else { "CONCURRENTLY" };
            run(connection, format!("ALTER TABLE {table} DETACH PARTITION {name} {how}")).await?;
        }
        run(
            connection,
            format!("DELETE FROM holes WHERE partition = '{name}'::regclass; DROP TABLE {name}"),
        )
        .await
    }
}

/// Runs statements that are made of the tables' names and numbers alone.
async fn run(connection: &mut PgConnection, statements: String) -> Result<()> {
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(connection).await?;
    Ok(())
}
