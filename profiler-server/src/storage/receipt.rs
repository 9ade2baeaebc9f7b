//! A batch's receipt, which makes a second delivery harmless, be it of the whole or of a piece.

use profiler_model::{
    Batch, FlatProfile,
    batch::{Dating, Overlap, Piece},
};
use sqlx::{AssertSqlSafe, PgConnection};
use uuid::Uuid;

use super::{Result, Storage, Written};

const KEY: &str = "instance = $1 AND sequence = $2 AND start_ns = $3";

/// Gives why there is nothing to write, if there is not. While a rival delivery is under way, this waits for its outcome.
pub(super) async fn insert(
    connection: &mut PgConnection,
    batch: &Batch<FlatProfile>,
) -> Result<Option<Written>> {
    let insert = "INSERT INTO batches (instance, sequence, start_ns, pieces) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    if record(connection, insert, batch).await? {
        return Ok(None);
    }
    let stored =
        lock_pieces(connection, batch.instance, batch.sequence, batch.start_unix_nanos).await?;
    match batch.piece.overlap(&stored) {
        Overlap::All => return Ok(Some(Written::Duplicate)),
        Overlap::Some => return Ok(Some(Written::PartlyStored)),
        Overlap::None => {}
    }
    let append = format!("UPDATE batches SET pieces = pieces || $4 WHERE {KEY}");
    // Only the retention removes a receipt.
    Ok((!record(connection, &append, batch).await?).then_some(Written::TooOld))
}

/// Runs a statement that may write the batch's receipt, and gives whether it did.
async fn record(
    connection: &mut PgConnection,
    statement: &str,
    batch: &Batch<FlatProfile>,
) -> Result<bool> {
    let done = sqlx::query(AssertSqlSafe(statement))
        .bind(batch.instance)
        .bind(batch.sequence.cast_signed())
        .bind(batch.start_unix_nanos)
        .bind((batch.piece != Piece::WHOLE).then(|| vec![i64::from(batch.piece.number())]))
        .execute(connection)
        .await?;
    Ok(done.rows_affected() > 0)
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
        let shards = self.postgres.shards().await?;
        let mut connection =
            self.postgres.begin_in(shards.of(instance.as_bytes(), start_unix_nanos)).await?;
        let stored = lock_pieces(&mut connection, instance, sequence, start_unix_nanos).await?;
        connection.commit().await?;
        Ok(piece.overlap(&stored) != Overlap::None)
    }
}
