//! Stores a batch in one transaction: its receipt, what the dictionary lacks, and a chunk for each owner.

mod cumulative;

use std::{borrow::Cow, collections::BTreeMap};

use profiler_model::{
    Batch, FlatProfile, Sample,
    import::{Cumulative, Increase},
    labels::SERVICE_NAME,
};
use sqlx::{AssertSqlSafe, PgConnection};
use uuid::Uuid;

use self::cumulative::Counters;
use super::{
    Result, Storage, StorageError,
    chunk::{ChunkBuilder, Sender, Span, snapshots},
    chunk_rows::ChunkRows,
    dictionary::{self, Digests, Era, Interned, UseTime},
    receipt,
    retention::{self, CUTOFFS},
    rollup::Stage,
    tier::{Cutoffs, Tier},
};
use crate::postgres::{Shard, Shards};

/// What an import tells of the process that a batch is of.
#[derive(Default)]
pub struct Origin {
    /// Whether it is an import at all.
    pub is_import: bool,
    /// The same for all of its uploads.
    pub process: Option<Uuid>,
    /// Of these types, only the increase is stored.
    pub cumulative: Option<Cumulative>,
}

/// A batch with its hashing done, which takes CPU and no connection.
pub struct PreparedBatch {
    batch: Batch<FlatProfile>,
    digests: Digests,
    senders: Vec<Option<Sender>>,
    counters: Option<Counters>,
    is_import: bool,
}

impl PreparedBatch {
    pub fn new(
        batch: Batch<FlatProfile>,
        Origin { is_import, process, cumulative }: Origin,
    ) -> Self {
        let senders = snapshots::senders(&batch.profile, process);
        let digests = Digests::new(&batch.profile);
        let counters = cumulative.map(|it| Counters::new(it, &batch.profile, &digests));
        Self { batch, digests, senders, counters, is_import }
    }

    pub fn batch(&self) -> &Batch<FlatProfile> {
        &self.batch
    }

    /// An agent keeps to one shard, and so does a service that pushes, so that their chunks are rolled up together. A
    /// cumulative file must find its predecessor, however many shards have been added since.
    fn shard<'a>(&self, shards: &'a Shards) -> &'a Shard {
        let Batch { instance, start_unix_nanos, profile, .. } = &self.batch;
        if let Some(counters) = &self.counters {
            return shards.of(counters.service().as_bytes(), 0);
        }
        let labels = profile.types().take(1).flat_map(|(series, _)| profile.labels(series));
        let service = labels.filter(|(name, _)| self.is_import && *name == SERVICE_NAME).last();
        let sender = service.map_or(&instance.as_bytes()[..], |(_, name)| name.as_bytes());
        shards.of(sender, *start_unix_nanos)
    }
}

/// What became of a batch.
#[derive(Clone, Debug)]
pub enum Written {
    Stored {
        /// Series that lost a label to the limit on new series.
        coarsened_series: usize,
        /// One for each cumulative type.
        increases: Vec<Increase>,
    },
    /// An earlier delivery was committed.
    Duplicate,
    /// It is not stored, as some of its pieces are.
    PartlyStored,
    /// It is not stored, as no tier reaches back to it any more.
    TooOld,
}

impl Written {
    pub fn into_increases(self) -> Vec<Increase> {
        if let Self::Stored { increases, .. } = self { increases } else { Vec::new() }
    }
}

/// What a transaction that writes chunks must know.
pub(super) struct Writing {
    /// Of all its chunks.
    pub id: i64,
    pub used_at: UseTime,
    pub cutoffs: Cutoffs,
}

impl Writing {
    pub async fn begin(connection: &mut PgConnection, shard: &Shard, start: i64) -> Result<Self> {
        let select = AssertSqlSafe(format!("SELECT nextval('write_ids'), now_ns(), {CUTOFFS}"));
        let (id, now, floors) = sqlx::query_as(select).fetch_one(&mut *connection).await?;
        let used_at = UseTime::new(Era::of(connection, shard).await?, now, start);
        Ok(Self { id, used_at, cutoffs: retention::cutoffs(floors)? })
    }
}

impl Storage {
    /// Stores the batch unless it is stored already. On an error nothing of it is stored, or all of it.
    pub async fn write(&self, batch: &PreparedBatch) -> Result<Written> {
        let outcome = self.try_write(batch).await;
        let Err(error @ (StorageError::NoPartition | StorageError::IdTaken)) = outcome else {
            return outcome;
        };
        let shards = self.postgres.shards().await?;
        if let StorageError::IdTaken = error {
            self.catch_up_sequences(batch.shard(&shards)).await?;
        } else {
            self.attach_partitions(batch.shard(&shards), Tier::Hours, batch.batch.start_unix_nanos)
                .await?;
        }
        self.try_write(batch).await
    }

    pub(super) async fn catch_up_sequences(&self, shard: &Shard) -> Result<()> {
        let mut transaction = self.postgres.begin_write_in(shard).await?;
        dictionary::catch_up_sequences(&mut transaction).await?;
        Ok(transaction.commit().await?)
    }

    async fn try_write(&self, prepared: &PreparedBatch) -> Result<Written> {
        let PreparedBatch { batch, digests, senders, counters, .. } = prepared;
        let mut transaction = self.postgres.begin_write().await?;
        let shards = Shards::read(&mut transaction).await?;
        let shard = prepared.shard(&shards);
        let mut transaction = shard.entered(transaction).await?;
        let writing @ Writing { used_at, cutoffs, .. } =
            Writing::begin(&mut transaction, shard, batch.start_unix_nanos).await?;
        let outcome = if batch.start_unix_nanos < cutoffs[Tier::Hours] {
            Some(Written::TooOld)
        } else {
            receipt::insert(&mut transaction, batch).await?
        };
        if let Some(outcome) = outcome {
            transaction.rollback().await?;
            return Ok(outcome);
        }
        let (samples, increases) = match counters {
            Some(counters) => {
                let (samples, increases) = counters.advance(&mut transaction, batch).await?;
                (Cow::Owned(samples), increases)
            }
            None => (Cow::Borrowed(batch.profile.samples()), Vec::new()),
        };
        let quota = self.settings.new_series_per_hour;
        let interned = self
            .dictionary
            .intern(&mut transaction, used_at, &batch.profile, &samples, digests, quota)
            .await?;
        chunks(batch, &samples, senders, &interned)
            .enqueue(&mut transaction, &writing, Stage::Batches)
            .await?;
        transaction.commit().await?;

        self.dictionary.remember(used_at, &interned);
        Ok(Written::Stored { coarsened_series: interned.coarsened_series(), increases })
    }
}

fn chunks(
    batch: &Batch<FlatProfile>,
    samples: &[Sample],
    senders: &[Option<Sender>],
    ids: &Interned,
) -> ChunkRows {
    let (mut chunks, mut entries) = (BTreeMap::<i64, ChunkBuilder>::new(), Vec::new());
    let mut samples = samples.to_vec();
    samples.sort_by_key(|it| it.series);
    for (samples, (id, owner, series)) in
        samples.chunk_by(|one, next| one.series == next.series).zip(ids.series())
    {
        let (sender, overlap) = (senders[id.index()], batch.overlap_nanos);
        let span = Span { overlap, sender, ..batch.range().into() };
        entries.clear();
        entries.extend(samples.iter().map(|it| (ids.stack(it.stack), it.value)));
        chunks.entry(owner).or_default().add(series, span, &entries);
    }
    let mut rows = ChunkRows::new(batch.start_unix_nanos);
    for (owner, mut chunk) in chunks {
        rows.push(owner, chunk.pack(batch.start_unix_nanos));
    }
    rows
}
