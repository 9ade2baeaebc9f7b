//! Background work on the database. Every replica runs it, and advisory locks keep them out of each other's way.

use std::{convert::Infallible, time::Duration};

use tracing::{info, warn};

use crate::{
    fleet::Fleet,
    metrics::Metrics,
    storage::{Storage, StorageError},
};

const PAUSE: Duration = Duration::from_mins(1);

/// Runs a round now and then one every minute, until it is dropped.
pub async fn run(storage: &Storage, fleet: &Fleet, metrics: &Metrics) -> Infallible {
    loop {
        if let Err(error) = round(storage, fleet, metrics).await {
            metrics.upkeep_failures.inc();
            warn!("upkeep failed, and runs again in a minute: {error}");
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// Removal comes first, because it is what frees a full disk.
async fn round(storage: &Storage, fleet: &Fleet, metrics: &Metrics) -> Result<(), StorageError> {
    for name in storage.remove_expired_partitions().await? {
        metrics.removed_partitions.inc();
        info!("removed partition {name}, which is past the retention");
    }
    fleet.tidy().await?;
    storage.prepare_partitions().await
}
