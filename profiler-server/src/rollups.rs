//! Keeps the rollups going. Every replica works through the same tasks, and skips those that another has.

use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use profiler_service::metrics::set;
use tracing::warn;

use crate::{
    metrics::UpkeepMetrics,
    postgres::Shard,
    storage::{Stage, Storage, StorageError},
};

const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(5)];
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// Postgres ends a statement, or a transaction that is idle, after a minute.
const STEP_TIME: Duration = Duration::from_mins(5);

/// Runs until it is dropped. It takes one connection, and so at most about one CPU.
pub async fn run(storage: &Storage, metrics: &UpkeepMetrics) -> Infallible {
    let pause = storage.settings().rollup_delay.clamp(PAUSES[0], PAUSES[1]);
    let mut logged = String::new();
    loop {
        match round(storage, metrics).await {
            Ok(0) => tokio::time::sleep(pause).await,
            Ok(_) => logged.clear(),
            Err(error) => {
                metrics.rollup_failures.inc();
                let error = error.to_string();
                if error != logged {
                    warn!(
                        "a rollup failed, and is tried again; queries are slower meanwhile: {error}"
                    );
                    logged = error;
                }
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

/// Returns how many chunks were rolled up. A shard or a work key that fails does not keep the others waiting.
async fn round(storage: &Storage, metrics: &UpkeepMetrics) -> Result<usize, StorageError> {
    let (mut chunks, mut lag, mut failure) = (0, Duration::ZERO, None);
    for shard in StorageError::after(STEP_TIME, storage.postgres().shards()).await?.iter() {
        match round_in(storage, &Arc::new(shard.clone()), metrics, &mut lag).await {
            Ok(count) => chunks += count,
            Err(error @ StorageError::Unavailable(_)) => {
                // Its own lag is not known.
                lag = lag.max(Duration::from_secs(metrics.rollup_lag.get().unsigned_abs()));
                failure = Some(error);
            }
            Err(error) => failure = Some(error),
        }
    }
    set(&metrics.rollup_lag, lag.as_secs());
    failure.map_or(Ok(chunks), Err)
}

async fn round_in(
    storage: &Storage,
    shard: &Arc<Shard>,
    metrics: &UpkeepMetrics,
    lag: &mut Duration,
) -> Result<usize, StorageError> {
    let (mut chunks, mut failure) = (0, None);
    for stage in Stage::ALL {
        let mut tasks = VecDeque::from(
            StorageError::after(STEP_TIME, storage.rollups_due(shard, stage)).await?,
        );
        *lag = tasks.iter().map(|task| task.lag).fold(*lag, Duration::max);
        set(&metrics.rollup_lag, lag.as_secs().max(metrics.rollup_lag.get().unsigned_abs()));
        while let Some(task) = tasks.pop_front() {
            let started = Instant::now();
            match StorageError::after(STEP_TIME, storage.roll_up(&task)).await {
                Ok(count) => {
                    chunks += count;
                    metrics.rolled_up_chunks.inc_by(count as u64);
                }
                Err(error @ StorageError::Unavailable(_)) => return Err(error),
                Err(error) => {
                    failure = Some(error);
                    tasks.extend(task.split());
                }
            }
            metrics.rollup_time.observe(started.elapsed());
        }
    }
    failure.map_or(Ok(chunks), Err)
}
