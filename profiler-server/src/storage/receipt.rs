//! A batch's receipt, which makes a second delivery harmless, be it of the whole or of a piece.

use profiler_model::{
    Batch, FlatProfile,
    batch::{Dating, Overlap, Piece},
};
use sqlx::{AssertSqlSafe, PgConnection};
use uuid::Uuid;

use super::{
    Result, Storage, Written,
    dictionary::{ERA, Era, UseTime},
    tier::Tier,
};

const KEY: &str = "instance = $1 AND sequence = $2 AND start_ns = $3";

/// Gives the write's id, or why there is nothing to write. While a rival delivery is under way, this waits for its
/// outcome.
pub(super) async fn insert(
    connection: &mut PgConnection,
    batch: &Batch<FlatProfile>,
) -> Result<std::result::Result<(i64, UseTime), Written>> {
    let cutoff = format!("(SELECT floor_ns FROM tiers WHERE tier = {})", Tier::Hours as i16);
    let insert = format!(
        "INSERT INTO batches (instance, sequence, start_ns, pieces) SELECT $1, $2, $3, $4 WHERE $3 >= {cutoff}
         ON CONFLICT DO NOTHING"
    );
    if let Some(receipt) = record(connection, &insert, batch).await? {
        return Ok(Ok(receipt));
    }
    let cutoff: i64 = sqlx::query_scalar(AssertSqlSafe(format!("SELECT {cutoff}")))
        .fetch_one(&mut *connection)
        .await?;
    if batch.start_unix_nanos < cutoff {
        return Ok(Err(Written::TooOld));
    }
    let stored =
        lock_pieces(connection, batch.instance, batch.sequence, batch.start_unix_nanos).await?;
    match batch.piece.overlap(&stored) {
        Overlap::All => return Ok(Err(Written::Duplicate)),
        Overlap::Some => return Ok(Err(Written::PartlyStored)),
        Overlap::None => {}
    }
    let append = format!("UPDATE batches SET pieces = pieces || $4 WHERE {KEY}");
    // Only the retention removes a receipt.
    Ok(record(connection, &append, batch).await?.ok_or(Written::TooOld))
}

/// Runs a statement that may write the batch's receipt.
async fn record(
    connection: &mut PgConnection,
    statement: &str,
    batch: &Batch<FlatProfile>,
) -> Result<Option<(i64, UseTime)>> {
    let statement = format!("{statement} RETURNING nextval('write_ids'), now_ns(), {ERA}");
    let receipt = sqlx::query_as(AssertSqlSafe(statement))
        .bind(batch.instance)
        .bind(batch.sequence.cast_signed())
        .bind(batch.start_unix_nanos)
        .bind((batch.piece != Piece::WHOLE).then(|| vec![i64::from(batch.piece.number())]))
        .fetch_optional(connection)
        .await?;
    Ok(receipt.map(|(write_id, now, postgres_started, schema)| {
        (write_id, UseTime::new(Era { postgres_started, schema }, now, batch.start_unix_nanos))
    }))
}

/// The pieces of a batch that are stored. No other is added until the transaction ends.
async fn lock_pieces(
    connection: &mut PgConnection,
    instance: Uuid,
    sequence: u64,
    start_unix_nanos: i64,
) -> Result<Vec<Piece>> {
    let select = format!("SELECT coalesce(pieces, '{{1}}') FROM batches WHERE {KEY} FOR UPDATE");
    let numbers: Option<Vec<i64>> = sqlx::query_scalar(AssertSqlSafe(select))
        .bind(instance)
        .bind(sequence.cast_signed())
        .bind(start_unix_nanos)
        .fetch_optional(connection)
        .await?;
    let numbers = numbers.into_iter().flatten();
    Ok(numbers.filter_map(|number| Piece::numbered(number.try_into().ok()?)).collect())
}

impl Storage {
    /// Whether any of the batch's samples are stored under the date that it has.
    pub async fn has_samples_of(&self, batch: &Dating) -> Result<bool> {
        let Dating { instance, sequence, piece, start_unix_nanos, .. } = *batch;
        let mut connection = self.postgres.writers.acquire().await?;
        let stored = lock_pieces(&mut connection, instance, sequence, start_unix_nanos).await?;
        Ok(piece.overlap(&stored) != Overlap::None)
    }
}
