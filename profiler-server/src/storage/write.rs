//! Stores a batch in one transaction: its receipt, what the dictionary lacks, and a chunk for each owner.

use std::collections::BTreeMap;

use profiler_model::Batch;
use sqlx::{PgConnection, PgTransaction};

use super::{
    Result, Storage, StorageError,
    chunk::{self, ChunkBuilder},
    dictionary::{Era, Interned, StackDigests},
    fleet::{self, Part},
};
use crate::clock;

/// A batch with its hashing done, which takes CPU and no connection.
pub struct PreparedBatch {
    batch: Batch,
    digests: StackDigests,
    /// What it adds to its captures.
    pub parts: Vec<Part>,
}

impl PreparedBatch {
    pub fn new(batch: Batch) -> Self {
        Self { digests: StackDigests::new(&batch.profile), batch, parts: Vec::new() }
    }

    pub fn batch(&self) -> &Batch {
        &self.batch
    }
}

/// What became of a batch. Either way, it is committed.
#[derive(Clone, Copy, Debug)]
pub enum Written {
    Stored {
        /// Series that lost their finest labels to the limit on new series.
        coarsened_series: usize,
    },
    Duplicate,
}

impl Storage {
    /// Stores the batch unless it is stored already. On an error nothing of it is stored, or all of it.
    pub async fn write(&self, batch: &PreparedBatch) -> Result<Written> {
        match self.try_write(batch).await {
            Err(StorageError::NoPartition) => {
                self.attach_partitions(batch.batch.start_unix_nanos).await?;
                self.try_write(batch).await
            }
            done => done,
        }
    }

    /// Interning relies on `READ COMMITTED` to see the rows that a rival committed. The idle limit frees the
    /// locks of a replica that vanished. A plan kept from when the dictionary was small would scan all of it.
    pub(super) async fn begin_write(&self) -> Result<PgTransaction<'static>> {
        let begin = "BEGIN ISOLATION LEVEL READ COMMITTED;
                     SET LOCAL idle_in_transaction_session_timeout = '60s';
                     SET LOCAL statement_timeout = '60s';
                     SET LOCAL plan_cache_mode = force_custom_plan;
                     SET LOCAL jit = off";
        self.writers.begin_with(begin).await
    }

    async fn try_write(
        &self,
        PreparedBatch { batch, digests, parts }: &PreparedBatch,
    ) -> Result<Written> {
        let mut transaction = self.begin_write().await?;
        let Some((batch_id, era)) = insert_receipt(&mut transaction, batch).await? else {
            transaction.rollback().await?;
            return Ok(Written::Duplicate);
        };
        let quota = self.settings.new_series_per_hour;
        let interned =
            self.dictionary.intern(&mut transaction, era, &batch.profile, digests, quota).await?;
        insert_chunks(&mut transaction, batch, batch_id, &interned).await?;
        fleet::insert_parts(&mut transaction, batch.instance, parts).await?;
        transaction.commit().await?;

        self.dictionary.remember(era, &interned);
        Ok(Written::Stored { coarsened_series: interned.coarsened_series() })
    }
}

/// Gives nothing if the batch has a receipt. While a rival delivery is under way, this waits for its outcome.
async fn insert_receipt(
    connection: &mut PgConnection,
    batch: &Batch,
) -> Result<Option<(i64, Era)>> {
    let receipt: Option<(i64, i64, i64)> = sqlx::query_as(
        "INSERT INTO batches (instance, sequence, start_ns) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING
         RETURNING id, (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint,
                   'stacks'::regclass::oid::bigint",
    )
    .bind(batch.instance)
    .bind(batch.sequence.cast_signed())
    .bind(batch.start_unix_nanos)
    .fetch_optional(connection)
    .await?;
    let day = clock::day(clock::now_unix_nanos());
    Ok(receipt.map(|(id, postgres_started, schema)| (id, Era { day, postgres_started, schema })))
}

async fn insert_chunks(
    connection: &mut PgConnection,
    batch: &Batch,
    batch_id: i64,
    ids: &Interned,
) -> Result<()> {
    let mut chunks = BTreeMap::<i64, ChunkBuilder>::new();
    for sample in batch.profile.samples() {
        let (owner, series) = ids.series(sample.series);
        chunks.entry(owner).or_default().add(series, ids.stack(sample.stack), sample.value);
    }
    let (totals, payloads): (Vec<_>, Vec<_>) =
        chunks.values().map(ChunkBuilder::pack).map(|chunk| (chunk.totals, chunk.payload)).unzip();
    sqlx::query(
        "INSERT INTO chunks (start_ns, duration_ns, batch_id, format, owner_id, totals, payload)
         SELECT $1, $2, $3, $4, * FROM unnest($5::bigint[], $6::bytea[], $7::bytea[])",
    )
    .bind(batch.start_unix_nanos)
    .bind(batch.range().duration_nanos())
    .bind(batch_id)
    .bind(chunk::FORMAT)
    .bind(chunks.into_keys().collect::<Vec<_>>())
    .bind(totals)
    .bind(payloads)
    .execute(connection)
    .await?;
    Ok(())
}
