//! Background work on the database. Every replica runs it, and advisory locks keep them out of each other's way.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use profiler_service::metrics::set;
use tracing::{info, warn};

use crate::{
    fleet::Fleet,
    metrics::UpkeepMetrics,
    postgres::Shard,
    storage::{Cause, Storage, StorageError},
};

const PAUSE: Duration = Duration::from_mins(1);
/// How long a round sweeps the dictionary. The next one goes on from there.
const SWEEP_TIME: Duration = Duration::from_secs(20);
const ROUND_TIME: Duration = Duration::from_mins(10);

/// Runs a round now and then one every minute, until it is dropped.
pub async fn run(storage: &Storage, fleet: &Fleet, metrics: &UpkeepMetrics) -> Infallible {
    loop {
        if let Err(error) = StorageError::after(ROUND_TIME, round(storage, fleet, metrics)).await {
            metrics.failures.inc();
            warn!("upkeep failed, and runs again in a minute: {error}");
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// Removal comes first, because it is what frees a full disk.
async fn round(
    storage: &Storage,
    fleet: &Fleet,
    metrics: &UpkeepMetrics,
) -> Result<(), StorageError> {
    let note = |name: &str, cause| {
        metrics.removed_partitions[cause as usize].inc();
        match cause {
            Cause::Age => info!("removed partition {name}, which is past its retention"),
            Cause::Size => {
                warn!("removed partition {name} before its time, to stay within --max-storage");
            }
        }
    };
    // A partition that cannot go yet is no reason to leave the rest undone.
    let enforced = storage.enforce_retention(note).await;
    let (size, most) = (storage.size().await?, storage.settings().max_bytes);
    set(&metrics.database_bytes, size);
    set(&metrics.max_database_bytes, most.unwrap_or_default());
    if let (Ok(Some(size)), Some(most)) = (&enforced, most) {
        warn!(
            "the data takes {size} bytes, more than the {most} of --max-storage; the present and the dictionary are never removed"
        );
    }
    fleet.tidy().await?;

    let (shards, mut outcome) = (storage.postgres().shards().await?, enforced.map(drop));
    let sweep_time = SWEEP_TIME.div_f64(shards.len() as f64);
    for shard in shards.iter() {
        outcome = outcome.and(round_in(storage, shard, sweep_time, metrics).await);
    }
    outcome
}

async fn round_in(
    storage: &Storage,
    shard: &Shard,
    sweep_time: Duration,
    metrics: &UpkeepMetrics,
) -> Result<(), StorageError> {
    storage.expire_cumulative_profiles(shard).await?;
    storage.expire_deleted_tasks(shard).await?;
    storage.prepare_partitions(shard).await?;

    let (started, horizon) = (Instant::now(), storage.unused_before(shard).await?);
    while started.elapsed() < sweep_time
        && let Some(rows) = storage.sweep(shard, horizon).await?
    {
        metrics.removed_rows.inc_by(rows);
    }
    Ok(())
}
