//! Stores a batch in one transaction: its receipt, what the dictionary lacks, and a chunk for each owner.

mod cumulative;

use std::{borrow::Cow, collections::BTreeMap};

use profiler_model::{
    Batch, FlatProfile, Sample,
    import::{Cumulative, Increase},
};
use uuid::Uuid;

use self::cumulative::Counters;
use super::{
    Result, Storage, StorageError,
    chunk::{ChunkBuilder, Sender, Span, snapshots},
    chunk_rows::ChunkRows,
    dictionary::{Digests, Interned},
    receipt,
    rollup::Stage,
    tier::Tier,
};

/// What an import tells of the process that a batch is of.
#[derive(Default)]
pub struct Origin {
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
}

impl PreparedBatch {
    pub fn new(batch: Batch<FlatProfile>, Origin { process, cumulative }: Origin) -> Self {
        let senders = snapshots::senders(&batch.profile, process);
        let digests = Digests::new(&batch.profile);
        let counters = cumulative.map(|it| Counters::new(it, &batch.profile, &digests));
        Self { batch, digests, senders, counters }
    }

    pub fn batch(&self) -> &Batch<FlatProfile> {
        &self.batch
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

impl Storage {
    /// Stores the batch unless it is stored already. On an error nothing of it is stored, or all of it.
    pub async fn write(&self, batch: &PreparedBatch) -> Result<Written> {
        match self.try_write(batch).await {
            Err(StorageError::NoPartition) => {
                self.attach_partitions(Tier::Hours, batch.batch.start_unix_nanos).await?;
                self.try_write(batch).await
            }
            done => done,
        }
    }

    async fn try_write(
        &self,
        PreparedBatch { batch, digests, senders, counters }: &PreparedBatch,
    ) -> Result<Written> {
        let mut transaction = self.postgres.begin_write().await?;
        let (write_id, used_at) = match receipt::insert(&mut transaction, batch).await? {
            Ok(receipt) => receipt,
            Err(outcome) => {
                transaction.rollback().await?;
                return Ok(outcome);
            }
        };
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
            .enqueue(&mut transaction, write_id, Stage::Batches)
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
    let mut by_series = vec![Vec::new(); batch.profile.types().len()];
    for sample in samples {
        by_series[sample.series.index()].push((ids.stack(sample.stack), sample.value));
    }
    let mut chunks = BTreeMap::<i64, ChunkBuilder>::new();
    for (id, owner, series) in ids.series() {
        let (sender, overlap) = (senders[id.index()], batch.overlap_nanos);
        let span = Span { overlap, sender, ..batch.range().into() };
        chunks.entry(owner).or_default().add(series, span, &by_series[id.index()]);
    }
    let mut rows = ChunkRows::new(batch.start_unix_nanos);
    for (owner, mut chunk) in chunks {
        rows.push(owner, chunk.pack(batch.start_unix_nanos));
    }
    rows
}
