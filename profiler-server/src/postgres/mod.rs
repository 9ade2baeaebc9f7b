//! The way to Postgres: its connections, its schema and its failures.

mod citus;
mod database;
mod error;
pub mod locks;
mod pool;
mod pooler;
mod set_up;
mod shard;
mod shard_schema;
mod tunnel;

use std::sync::OnceLock;

use sqlx::{AssertSqlSafe, PgConnection, PgTransaction, pool::PoolConnection};

use self::pool::{Pool, Purpose};
pub use self::{
    citus::{Flavor, IN_THE_SHARD},
    database::Database,
    error::StorageError,
    set_up::OLDEST_POSTGRES,
    shard::{Shard, Shards},
};
use crate::metrics::Metrics;

pub type Result<T> = std::result::Result<T, StorageError>;

const FLEET_CONNECTIONS: u32 = 4;
/// Upkeep, the rollups and the readiness check must not have to wait for ingest.
const SPARE_WRITERS: u32 = 3;

/// How many connections are wanted at once.
#[derive(Clone, Copy)]
pub struct Connections {
    pub for_ingest: u32,
    pub for_queries: u32,
}

impl Connections {
    /// The most that a server opens.
    pub fn all(self) -> u32 {
        self.for_ingest + SPARE_WRITERS + self.for_queries + FLEET_CONNECTIONS
    }
}

/// Writes, reads and the fleet have a pool each, so that none can starve another of connections.
pub struct Postgres {
    pub writers: Pool,
    pub fleet: Pool,
    readers: Pool,
    reads_from_replica: bool,
    flavor: OnceLock<Flavor>,
}

impl Postgres {
    /// It counts as unavailable until it is [set up](Self::set_up). Queries go to `replica`, if there is one.
    pub fn new(
        database: &Database,
        replica: Option<&Database>,
        connections: Connections,
        metrics: &Metrics,
    ) -> Self {
        let writing = |size, metrics| Pool::new(database, Purpose::Writing, size, metrics);
        let (source, reading) =
            replica.map_or((database, Purpose::Reading), |it| (it, Purpose::ReadingReplica));
        Self {
            writers: writing(connections.for_ingest + SPARE_WRITERS, &metrics.write_pool),
            fleet: writing(FLEET_CONNECTIONS, &metrics.fleet_pool),
            readers: Pool::new(source, reading, connections.for_queries, &metrics.read_pool),
            reads_from_replica: replica.is_some(),
            flavor: OnceLock::new(),
        }
    }

    /// Until it is known, no pool hands out a connection.
    pub fn flavor(&self) -> Flavor {
        self.flavor.get().copied().unwrap_or(Flavor::Plain)
    }

    pub async fn shards(&self) -> Result<Shards> {
        Shards::read(&mut *self.writers.acquire().await?).await
    }

    /// A transaction without limits or locks, in which the tables' names mean the shard's.
    pub async fn begin_in(&self, shard: &Shard) -> Result<PgTransaction<'static>> {
        shard.entered(self.writers.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?).await
    }

    /// A [write](Self::begin_write), in which the tables' names mean the shard's.
    pub async fn begin_write_in(&self, shard: &Shard) -> Result<PgTransaction<'static>> {
        shard.entered(self.begin_write().await?).await
    }

    /// A connection for a query.
    pub async fn reader(&self) -> Result<PoolConnection<sqlx::Postgres>> {
        self.readers.acquire().await.map_err(|error| match error {
            StorageError::Unavailable(cause) if self.reads_from_replica => {
                StorageError::Unavailable(format!("at --read-database-url, {cause}"))
            }
            other => other,
        })
    }

    /// Interning relies on `READ COMMITTED` to see the rows that a rival committed. The idle limit frees the locks of
    /// a replica that vanished. Planning would cost more than most statements, so plans are kept, and one that was made
    /// while a table was small must not scan all of it.
    pub async fn begin_write(&self) -> Result<PgTransaction<'static>> {
        let flavor = self.flavor();
        // Citus can only send on a plan that was made for the actual values.
        let (plans, everywhere): (_, &[_]) = match flavor {
            Flavor::Plain => ("force_generic_plan", &["enable_seqscan = off", "jit = off"]),
            Flavor::Citus => (
                "force_custom_plan",
                &[
                    "enable_seqscan = off",
                    "jit = off",
                    "synchronous_commit = on",
                    "idle_in_transaction_session_timeout = 60000",
                ],
            ),
        };
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL idle_in_transaction_session_timeout = '60s';
             SET LOCAL statement_timeout = '60s';
             SET LOCAL plan_cache_mode = {plans};
             {}
             SELECT pg_advisory_xact_lock_shared({})",
            flavor.set_everywhere(everywhere),
            locks::DICTIONARY
        );
        self.writers.begin_with(AssertSqlSafe(begin)).await
    }

    /// The database's time, by which agents date their windows.
    pub async fn now_unix_nanos(&self) -> Result<i64> {
        database_time(&mut *self.writers.acquire().await?).await
    }

    /// Checks that the database answers and takes writes, as the pool does for each connection.
    pub async fn ping(&self) -> Result<()> {
        self.writers.acquire().await.map(drop)
    }

    /// Waits for the connections in use, and closes all of them.
    pub async fn close(&self) {
        tokio::join!(self.writers.close(), self.readers.close(), self.fleet.close());
    }
}

pub async fn database_time(connection: &mut PgConnection) -> Result<i64> {
    Ok(sqlx::query_scalar("SELECT now_ns()").fetch_one(connection).await?)
}
