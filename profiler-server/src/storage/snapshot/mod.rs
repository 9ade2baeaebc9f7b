//! Reads for one query, each shard from one snapshot, so that a batch is seen whole or not at all, and once.

mod acquaintances;
mod chunks;
mod edges;
mod extent;
mod id_map;
mod present;
mod selection;
mod series;
mod stack_cache;
mod stacks;

use std::{sync::Arc, time::Duration};

use sqlx::{AssertSqlSafe, PgConnection, Postgres, pool::PoolConnection};

pub use selection::Selection;
pub use series::{Keys, Search, Wanted};
pub use stack_cache::StackCache;

use super::{
    Result, Storage, StorageError,
    dictionary::Era,
    retention::{self, CUTOFFS},
    tier::{Cutoffs, PerTier, Tier},
};
use crate::{
    postgres::{Flavor, Shards},
    scope::Scope,
};
use std::ops::{Deref, DerefMut};

/// A read-only transaction.
pub struct Snapshot {
    storage: Arc<Storage>,
    connection: Abandonable,
    oldest_kept_unix_nanos: i64,
    timeout: Duration,
    /// No answer shows a series outside of it.
    scope: Scope,
    shards: Shards,
    /// The one that the tables' names mean.
    entered: Option<u16>,
    /// One for each shard.
    eras: Vec<Era>,
    placements: String,
    cutoffs: Cutoffs,
    /// The earliest instant that was read of each tier.
    read_from: PerTier<i64>,
}

impl Storage {
    /// Begins a snapshot. Postgres cancels any of its statements that runs longer than `timeout`, or whose connection
    /// is closed.
    pub async fn snapshot(self: &Arc<Self>, timeout: Duration, scope: Scope) -> Result<Snapshot> {
        let (mut connection, flavor) =
            (Abandonable(self.postgres.reader().await?, false), self.postgres.flavor());
        // Only a plan made for the actual times leaves the other partitions unopened and unlocked. The statistics of
        // the queue and of new partitions are always out of date. Parallel workers would take ingest's CPUs.
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
             SET LOCAL statement_timeout = {millis};
             SET LOCAL client_connection_check_interval = 500;
             SET LOCAL plan_cache_mode = force_custom_plan;
             {everywhere}",
            millis = timeout.as_millis().clamp(1, i32::MAX.unsigned_abs().into()),
            everywhere = flavor.set_everywhere(&[
                "enable_seqscan = off",
                "max_parallel_workers_per_gather = 0",
                "jit = off"
            ]),
        );
        sqlx::raw_sql(AssertSqlSafe(begin)).execute(&mut *connection).await?;
        let (cutoffs, placements) = read_state(&mut connection, flavor).await?;
        let (shards, mut eras) = (Shards::read(&mut connection).await?, Vec::new());
        for shard in shards.iter() {
            eras.push(Era::of(&mut connection, shard).await?);
        }
        Ok(Snapshot {
            storage: Arc::clone(self),
            connection,
            oldest_kept_unix_nanos: self.oldest_kept_unix_nanos().max(cutoffs[Tier::Hours]),
            timeout,
            scope,
            entered: shards.at_home(),
            shards,
            eras,
            placements,
            cutoffs,
            read_from: PerTier([i64::MAX; 3]),
        })
    }
}

async fn read_state(connection: &mut PgConnection, flavor: Flavor) -> Result<(Cutoffs, String)> {
    let select = AssertSqlSafe(format!("SELECT {CUTOFFS}, {}", flavor.placements()));
    let (floors, placements) = sqlx::query_as(select).fetch_one(connection).await?;
    Ok((retention::cutoffs(floors)?, placements))
}

impl Snapshot {
    /// Ends the transaction and gives the connection back. Only then is what was read known to be whole: a snapshot
    /// keeps neither a partition from being dropped before it is opened, nor a shard from moving to a worker whose
    /// snapshot is older than its copy.
    pub async fn finish(mut self) -> Result<()> {
        sqlx::raw_sql("COMMIT").execute(&mut *self.connection).await?;
        let (cutoffs, placements) =
            read_state(&mut self.connection, self.storage.postgres.flavor()).await?;
        self.connection.1 = true;
        if Tier::ALL.into_iter().any(|tier| self.read_from[tier] < cutoffs[tier]) {
            return Err(StorageError::Expired);
        }
        if placements != self.placements {
            return Err(StorageError::Unavailable(
                "a shard moved while it was being read".to_owned(),
            ));
        }
        Ok(())
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    fn shard_numbers(&self) -> impl Iterator<Item = u16> + use<> {
        (0..).take(self.shards.len())
    }

    async fn enter(&mut self, shard: u16) -> Result<()> {
        if self.entered.replace(shard) != Some(shard) {
            self.shards[usize::from(shard)].enter(&mut self.connection).await?;
        }
        Ok(())
    }
}

/// A connection, and whether its query has finished. An abandoned query's may be in the middle of a long answer. Closing
/// it frees its place in the pool at once, where returning it would first read that answer to its end.
struct Abandonable(PoolConnection<Postgres>, bool);

impl Deref for Abandonable {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.0
    }
}

impl DerefMut for Abandonable {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.0
    }
}

impl Drop for Abandonable {
    fn drop(&mut self) {
        if !self.1 {
            self.0.close_on_drop();
        }
    }
}
