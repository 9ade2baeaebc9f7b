//! Reads for one query, all from one snapshot, so that a batch is seen whole or not at all, and once.

mod acquaintances;
mod chunks;
mod extent;
mod present;
mod selection;
mod series;
mod stack_cache;
mod stacks;

use std::{sync::Arc, time::Duration};

use sqlx::{AssertSqlSafe, Postgres, Row, pool::PoolConnection};

pub use selection::Selection;
pub use series::{Keys, Search, Wanted};
pub use stack_cache::{SharedStacks, StackCache};

use super::{
    Result, Storage, StorageError,
    dictionary::{ERA, Era},
    retention::{self, CUTOFFS},
    tier::{Cutoffs, PerTier, Tier},
};
use crate::scope::Scope;

/// A read-only transaction.
pub struct Snapshot {
    storage: Arc<Storage>,
    connection: PoolConnection<Postgres>,
    oldest_kept_unix_nanos: i64,
    timeout: Duration,
    /// No search finds a series outside of it.
    scope: Scope,
    era: Era,
    cutoffs: Cutoffs,
    /// The earliest instant that was read of each tier.
    read_from: PerTier<i64>,
    finished: bool,
}

impl Storage {
    /// Begins a snapshot. Postgres cancels any of its statements that runs longer than `timeout`, or whose connection
    /// is closed.
    pub async fn snapshot(self: &Arc<Self>, timeout: Duration, scope: Scope) -> Result<Snapshot> {
        let mut snapshot = Snapshot {
            storage: Arc::clone(self),
            connection: self.postgres.reader().await?,
            oldest_kept_unix_nanos: self.oldest_kept_unix_nanos(),
            timeout,
            scope,
            era: Era::default(),
            cutoffs: Cutoffs::default(),
            read_from: PerTier([i64::MAX; 3]),
            finished: false,
        };
        // Only a plan made for the actual times leaves the other partitions unopened and unlocked. The statistics of
        // the queue and of new partitions are always out of date. Parallel workers would take ingest's CPUs.
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
             SET LOCAL statement_timeout = {millis};
             SET LOCAL client_connection_check_interval = 500;
             SET LOCAL plan_cache_mode = force_custom_plan;
             SET LOCAL enable_seqscan = off;
             SET LOCAL max_parallel_workers_per_gather = 0;
             SET LOCAL jit = off",
            millis = timeout.as_millis().clamp(1, i32::MAX.unsigned_abs().into()),
        );
        sqlx::raw_sql(AssertSqlSafe(begin)).execute(&mut *snapshot.connection).await?;
        let state = sqlx::query(AssertSqlSafe(format!("SELECT {CUTOFFS}, {ERA}")));
        let state = state.fetch_one(&mut *snapshot.connection).await?;
        snapshot.cutoffs = retention::cutoffs(state.try_get(0)?)?;
        snapshot.era = Era { postgres_started: state.try_get(1)?, schema: state.try_get(2)? };
        snapshot.oldest_kept_unix_nanos =
            snapshot.oldest_kept_unix_nanos.max(snapshot.cutoffs[Tier::Hours]);
        Ok(snapshot)
    }
}

impl Snapshot {
    /// Ends the transaction and gives the connection back. Only then is what was read known to be whole: a snapshot
    /// does not keep a partition from being dropped before it is opened.
    pub async fn finish(mut self) -> Result<()> {
        sqlx::raw_sql("COMMIT").execute(&mut *self.connection).await?;
        let cutoffs = retention::read_cutoffs(&mut self.connection).await?;
        self.finished = true;
        if Tier::ALL.into_iter().any(|tier| self.read_from[tier] < cutoffs[tier]) {
            return Err(StorageError::Expired);
        }
        Ok(())
    }
}

/// An abandoned query's connection may be in the middle of a long answer. Closing it frees its place in the pool
/// at once, where returning it would first read that answer to its end.
impl Drop for Snapshot {
    fn drop(&mut self) {
        if !self.finished {
            self.connection.close_on_drop();
        }
    }
}
