//! Takes an upload from its bytes to its commit.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use profiler_model::{
    Batch, BatchLimits, DecodeError, FlatProfile, ProfileType, TimeRange,
    format::Utc,
    import::{ImportError, Increase, magnitude},
};
use tokio::sync::Semaphore;

use crate::{
    clock,
    fleet_storage::{FleetStorage, Part},
    limits::INGEST_WORKERS,
    memory::{self, Shortage, costs},
    metrics::Metrics,
    storage::{Origin, PreparedBatch, Storage, StorageError, Written},
};

/// A batch that is not committed after this is deferred. An agent waits for a minute, and once it has left, nothing
/// would count the batch.
const TIMEOUT: Duration = Duration::from_secs(50);

/// Why a batch was not stored.
#[derive(Debug, thiserror::Error)]
pub enum IngestError {
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error(transparent)]
    Import(#[from] ImportError),
    #[error(
        "the upload starts at {}, longer ago than the retention of {} (--retention); check the sender's clock",
        Utc(*.start),
        humantime::format_duration(*.retention)
    )]
    Expired { start: i64, retention: Duration },
    #[error(
        "the upload starts at {}, and the samples of that time have been removed (--retention, --max-storage)",
        Utc(*.start)
    )]
    Removed { start: i64 },
    #[error(
        "the upload ends at {}, more than an hour after the server's time, {}; check both clocks",
        Utc(*.end),
        Utc(*.now)
    )]
    InTheFuture { end: i64, now: i64 },
    #[error("some pieces of the batch are stored already; send its halves")]
    PartlyStored,
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Memory(#[from] Shortage),
    #[error("reading the upload failed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

/// A batch that is committed.
pub struct Ingested {
    pub range: TimeRange,
    pub totals: BTreeMap<ProfileType, u64>,
    /// Whether an earlier call committed it.
    pub is_duplicate: bool,
    /// What was stored of the types that count from their program's start, in place of their `totals`.
    pub increases: Vec<Increase>,
}

/// What becomes of an upload that has a batch of a time which cannot be stored.
pub enum Untimely<'a> {
    /// Nothing of it is stored.
    Refuse,
    /// The others are stored, and this list gets the batch's time and the cause.
    LeaveOut(&'a mut Vec<(TimeRange, IngestError)>),
}

impl Untimely<'_> {
    fn meet(&mut self, batch: &PreparedBatch, cause: IngestError) -> Result<(), IngestError> {
        let Self::LeaveOut(list) = self else { return Err(cause) };
        list.push((batch.batch().range(), cause));
        Ok(())
    }
}

pub type Decoded = (Batch<FlatProfile>, Origin);

/// Reads an agent's batch, once there is memory for it.
pub fn decode_batch(body: &[u8], limits: &BatchLimits) -> Result<Vec<Decoded>, IngestError> {
    memory::reserve(costs::decoding(body, limits, 1)?)?;
    let batch = Batch::decode_flat(body, limits)?;
    magnitude::check_batch(&batch)?;
    Ok(vec![(batch, Origin::default())])
}

pub struct Ingest {
    storage: Arc<Storage>,
    fleet: FleetStorage,
    metrics: Arc<Metrics>,
    limits: BatchLimits,
    workers: Arc<Semaphore>,
}

impl Ingest {
    pub fn new(
        storage: Arc<Storage>,
        fleet: FleetStorage,
        metrics: Arc<Metrics>,
        limits: BatchLimits,
    ) -> Self {
        Self {
            storage,
            fleet,
            metrics,
            limits,
            workers: Arc::new(Semaphore::new(INGEST_WORKERS as usize)),
        }
    }

    /// Returns once the batches that `decode` makes of the body are committed, by this call or an earlier one. If any
    /// of them is refused, none is stored.
    pub async fn ingest(
        &self,
        body: Vec<u8>,
        untimely: Untimely<'_>,
        decode: impl FnOnce(Vec<u8>, &BatchLimits) -> Result<Vec<Decoded>, IngestError> + Send + 'static,
    ) -> Result<Vec<Ingested>, IngestError> {
        let arrived = Instant::now();
        let written = tokio::time::timeout(TIMEOUT, self.store(body, untimely, decode)).await;
        self.metrics.ingest_time.observe(arrived.elapsed());
        written.map_err(|_| StorageError::Unavailable("it does not answer in time".to_owned()))?
    }

    async fn store(
        &self,
        body: Vec<u8>,
        mut untimely: Untimely<'_>,
        decode: impl FnOnce(Vec<u8>, &BatchLimits) -> Result<Vec<Decoded>, IngestError> + Send + 'static,
    ) -> Result<Vec<Ingested>, IngestError> {
        let waiting = self.metrics.ingest_queue.enter();
        let permit = Arc::clone(&self.workers).acquire_owned().await;
        drop(waiting);
        let worker = (self.metrics.ingest_workers.start(), permit);
        let (limits, mut bytes) = (self.limits, body.len());
        // The permit travels with the work, which goes on even if the client leaves.
        let decode = move || (prepare(decode(body, &limits)), worker);
        let (batches, _worker) = memory::spawn_blocking(decode).await?;
        let (mut batches, now) = (batches?, clock::now_unix_nanos());
        if batches.iter().any(|(_, it)| self.check_interval(it.batch(), now).is_err()) {
            // A refusal is for good, so it must not rest on this server's clock alone.
            let now = self.storage.postgres().now_unix_nanos().await?;
            for batch in std::mem::take(&mut batches) {
                match self.check_interval(batch.1.batch(), now) {
                    Ok(()) => batches.push(batch),
                    Err(cause) => untimely.meet(&batch.1, cause)?,
                }
            }
        }

        let mut ingested = Vec::new();
        for (totals, prepared) in batches {
            let (prepared, parts) = self.cut_parts(prepared).await?;
            let written = self.storage.write(&prepared).await?;
            if let Written::TooOld = written {
                let start = prepared.batch().start_unix_nanos;
                untimely.meet(&prepared, IngestError::Removed { start })?;
                continue;
            }
            if let Written::PartlyStored = written {
                return Err(IngestError::PartlyStored);
            }
            if let Written::Stored { coarsened_series, .. } = written {
                self.metrics.stored_bytes.inc_by(std::mem::take(&mut bytes) as u64);
                self.metrics.stored_samples.inc_by(prepared.batch().profile.samples().len() as u64);
                self.metrics.coarsened_series.inc_by(coarsened_series as u64);
            }
            // If this fails the batch comes again, as a duplicate.
            if !self.fleet.add_parts(prepared.batch().instance, &parts).await? {
                return Err(IngestError::PartlyStored);
            }
            let is_duplicate = matches!(written, Written::Duplicate);
            let (range, increases) = (prepared.batch().range(), written.into_increases());
            ingested.push(Ingested { range, totals, is_duplicate, increases });
        }
        Ok(ingested)
    }

    /// What the batch adds to its captures.
    async fn cut_parts(
        &self,
        prepared: PreparedBatch,
    ) -> Result<(PreparedBatch, Vec<Part>), IngestError> {
        if prepared.batch().captures.is_empty() {
            return Ok((prepared, Vec::new()));
        }
        let filters = self.fleet.capture_filters(prepared.batch()).await?;
        let cut = move || {
            // Interned, excerpted and encoded, it takes no more than being stored does, twice.
            let storing = costs::storing(&prepared.batch().profile);
            memory::reserve(2 * storing)?;
            let before = memory::used();
            let batch = prepared.batch().convert();
            let parts = filters.iter().map(|filter| filter.apply(&batch)).collect();
            drop(batch);
            // The parts are copied as names are.
            memory::reserve(storing + 2 * memory::used().saturating_sub(before))?;
            Ok((prepared, parts))
        };
        memory::spawn_blocking(cut).await?
    }

    /// Besides catching bad clocks, this bounds the partitions that uploads can create, and keeps a batch whose
    /// receipt has expired from counting again.
    fn check_interval(&self, batch: &Batch<FlatProfile>, now: i64) -> Result<(), IngestError> {
        let (start, end) = (batch.start_unix_nanos, batch.range().until_unix_nanos);
        if start < now.saturating_sub(clock::nanos(self.storage.retention())) {
            Err(IngestError::Expired { start, retention: self.storage.retention() })
        } else if end > now + clock::nanos(clock::MAX_SKEW) {
            Err(IngestError::InTheFuture { end, now })
        } else {
            Ok(())
        }
    }
}

type Totals = BTreeMap<ProfileType, u64>;

/// Reserves the memory for all of the batches before any is written, so that a refusal stores nothing.
fn prepare(
    decoded: Result<Vec<Decoded>, IngestError>,
) -> Result<Vec<(Totals, PreparedBatch)>, IngestError> {
    // A reader that gave up for want of memory does not know whether that will pass.
    memory::reserve(0)?;
    let batches = decoded?;
    memory::reserve(batches.iter().map(|(batch, _)| costs::storing(&batch.profile)).sum())?;
    Ok(batches
        .into_iter()
        .map(|(batch, origin)| (totals(&batch), PreparedBatch::new(batch, origin)))
        .collect())
}

/// Decoding has checked that the sum of all fits.
fn totals(Batch { profile, .. }: &Batch<FlatProfile>) -> BTreeMap<ProfileType, u64> {
    let mut by_series = vec![0; profile.types().len()];
    for sample in profile.samples() {
        by_series[sample.series.index()] += sample.value;
    }
    let mut totals = BTreeMap::new();
    for ((_, profile_type), total) in profile.types().zip(by_series).filter(|(_, total)| *total > 0)
    {
        *totals.entry(profile_type.clone()).or_default() += total;
    }
    totals
}
