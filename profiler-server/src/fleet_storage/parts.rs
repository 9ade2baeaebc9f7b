//! Stores what a batch adds to its captures. Each part's row is its receipt, so a second delivery is harmless.

use profiler_model::{
    Batch, CaptureMark, FlatProfile, Selector,
    batch::{Overlap, Piece},
};
use sqlx::PgConnection;
use uuid::Uuid;

use super::FleetStorage;
use crate::postgres::Result;

/// What a capture wants of a batch.
pub struct Filter {
    mark: CaptureMark,
    selector: Selector,
    depth: Option<usize>,
}

pub struct Part {
    mark: CaptureMark,
    piece: Piece,
    /// It is empty if nothing matched.
    body: Vec<u8>,
}

impl Filter {
    /// It takes CPU, and no connection.
    pub fn apply(&self, batch: &Batch) -> Part {
        let profile = batch.profile.excerpt(&self.selector, self.depth);
        let body = if profile.is_empty() {
            Vec::new()
        } else {
            Batch { piece: Piece::WHOLE, profile, captures: Vec::new(), ..*batch }.encode()
        };
        Part { mark: self.mark, piece: batch.piece, body }
    }
}

impl FleetStorage {
    /// One for each capture that the batch is marked with and whose agent was asked, in the order of their ids.
    pub async fn capture_filters(&self, batch: &Batch<FlatProfile>) -> Result<Vec<Filter>> {
        let rows: Vec<(i64, String, Option<i32>)> = sqlx::query_as(
            "SELECT id, query, depth FROM captures JOIN capture_agents ON capture_id = id
             WHERE id = ANY($1) AND instance = $2 ORDER BY id",
        )
        .bind(batch.captures.iter().map(|mark| mark.id.cast_signed()).collect::<Vec<_>>())
        .bind(batch.instance)
        .fetch_all(&mut *self.postgres.writers.acquire().await?)
        .await?;
        let filters = rows.into_iter().filter_map(|(id, query, depth)| {
            let mark = *batch.captures.iter().find(|mark| mark.id.cast_signed() == id)?;
            // Failing would hold up the agent's whole spool for the sake of one capture.
            let selector = query.parse().inspect_err(|error| {
                tracing::warn!(
                    "capture {id} loses a batch, as this server cannot read its selector: {error}"
                );
            });
            Some(Filter {
                mark,
                selector: selector.ok()?,
                depth: depth.and_then(|it| it.try_into().ok()),
            })
        });
        Ok(filters.collect())
    }

    /// Adds those that are not there yet. Gives false if one can only be added in smaller pieces.
    pub async fn add_parts(&self, instance: Uuid, parts: &[Part]) -> Result<bool> {
        let mut is_whole = true;
        for part in parts {
            let mut transaction = self.postgres.begin_write().await?;
            let overlap = part.lock(&mut transaction, instance).await?;
            if overlap == Overlap::None {
                part.insert(&mut transaction, instance).await?;
            }
            transaction.commit().await?;
            is_whole &= overlap != Overlap::Some;
        }
        Ok(is_whole)
    }
}

impl Part {
    /// A rival delivery waits here for the outcome of this one. A capture that is gone, or has all that the agent sent,
    /// wants nothing.
    async fn lock(&self, connection: &mut PgConnection, instance: Uuid) -> Result<Overlap> {
        let id = self.mark.id.cast_signed();
        let lock = sqlx::query(
            "SELECT FROM captures JOIN capture_agents ON capture_id = id
             WHERE id = $1 AND instance = $2 AND (parts >= all_parts) IS NOT TRUE FOR NO KEY UPDATE OF captures",
        );
        if lock.bind(id).bind(instance).fetch_optional(&mut *connection).await?.is_none() {
            return Ok(Overlap::All);
        }
        let stored = sqlx::query_scalar::<_, i64>(
            "SELECT piece FROM capture_parts WHERE capture_id = $1 AND instance = $2 AND part = $3",
        );
        let stored = stored.bind(id).bind(instance).bind(i64::from(self.mark.part));
        let stored = stored.fetch_all(connection).await?.into_iter();
        let stored: Vec<_> = stored.filter_map(|it| Piece::numbered(it.try_into().ok()?)).collect();
        Ok(self.piece.overlap(&stored))
    }

    /// One that finds no room is stored without its body.
    async fn insert(&self, connection: &mut PgConnection, instance: Uuid) -> Result<()> {
        let Self { mark, piece, body } = self;
        sqlx::query(
            "WITH room AS (
                 UPDATE captures SET room_bytes = room_bytes - length($4) WHERE id = $1 AND room_bytes >= length($4) RETURNING id
             ), stored AS (
                 INSERT INTO capture_parts VALUES ($1, $2, $3, coalesce((SELECT $4 FROM room), ''), $7)
             )
             UPDATE capture_agents SET
                 answered_ns = coalesce(answered_ns, now_ns()),
                 parts = parts + CASE WHEN $7 = 1 THEN 1 ELSE 0 END,
                 piece_shares = piece_shares + CASE WHEN $7 = 1 THEN 0 ELSE $8 END,
                 all_parts = CASE WHEN $6 THEN $3 + 1 ELSE all_parts END,
                 elapsed_ns = greatest(elapsed_ns, $5),
                 is_cut = is_cut OR NOT EXISTS (SELECT FROM room)
             WHERE capture_id = $1 AND instance = $2",
        )
        .bind(mark.id.cast_signed())
        .bind(instance)
        .bind(i64::from(mark.part))
        .bind(body)
        .bind(mark.elapsed_nanos.cast_signed())
        .bind(mark.is_last)
        .bind(i64::from(piece.number()))
        .bind(piece.share())
        .execute(connection)
        .await?;
        Ok(())
    }
}
