//! Inserts chunks into the queue of a stage, or into a tier.

use sqlx::{AssertSqlSafe, PgConnection};

use super::{
    Result,
    chunk::{self, PackedChunk},
    rollup::Stage,
    tier::{Tier, round_down},
    write::Writing,
};
use crate::postgres::IN_THE_SHARD;

/// Chunks that start at one instant, column by column. Each has an owner of its own.
pub struct ChunkRows {
    start_ns: i64,
    owners: Vec<i64>,
    totals: Vec<Vec<u8>>,
    payloads: Vec<Vec<u8>>,
    entries: Vec<i64>,
}

impl ChunkRows {
    pub fn new(start_ns: i64) -> Self {
        let (owners, totals, payloads, entries) = Default::default();
        Self { start_ns, owners, totals, payloads, entries }
    }

    /// Owners come in the order of their ids.
    pub fn push(&mut self, owner: i64, chunk: PackedChunk) {
        self.owners.push(owner);
        self.totals.push(chunk.totals);
        self.payloads.push(chunk.payload);
        self.entries.push((chunk.entries as u64).cast_signed());
    }

    pub async fn store(
        &self,
        connection: &mut PgConnection,
        write_id: i64,
        tier: Tier,
    ) -> Result<()> {
        self.insert(connection, write_id, tier.table(), None).await
    }

    /// Inserts the chunks along with their work rows.
    pub async fn enqueue(
        &self,
        connection: &mut PgConnection,
        &Writing { id: write_id, used_at, .. }: &Writing,
        stage: Stage,
    ) -> Result<()> {
        let Some((first, others)) = self.owners.split_first() else { return Ok(()) };
        self.insert(connection, write_id, "chunks", Some(stage)).await?;
        // A batch is one work key, so that ingest writes one work row and not one for each container.
        let (work_keys, entries, others) = match stage {
            Stage::Batches => {
                (std::slice::from_ref(first), vec![self.entries.iter().sum()], others)
            }
            Stage::Services | Stage::Hours => (&self.owners[..], self.entries.clone(), &[][..]),
        };
        sqlx::query(AssertSqlSafe(format!(
            "INSERT INTO rollup_work (stage, slot_ns, write_id, other_owner_ids, queued, lot, entries)
             SELECT $1, $2, $3, $4, to_timestamp($5), new.* FROM unnest($6::bigint[], $7::bigint[]) AS new (lot, entries), {IN_THE_SHARD}",
        )))
        .bind(stage as i16)
        .bind(round_down(self.start_ns, stage.slot_nanos()))
        .bind(write_id)
        .bind(others)
        .bind(used_at.unix_seconds())
        .bind(work_keys)
        .bind(entries)
        .execute(connection)
        .await?;
        Ok(())
    }

    async fn insert(
        &self,
        connection: &mut PgConnection,
        write_id: i64,
        table: &str,
        stage: Option<Stage>,
    ) -> Result<()> {
        let (column, value) =
            stage.map(|stage| (", stage", format!(", {}", stage as i16))).unwrap_or_default();
        let insert = format!(
            "INSERT INTO {table} (start_ns, write_id, format, owner_id, totals, payload{column})
             SELECT $1, $2, $3, new.*{value}
             FROM unnest($4::bigint[], $5::bytea[], $6::bytea[]) AS new (owner_id, totals, payload), {IN_THE_SHARD}"
        );
        sqlx::query(AssertSqlSafe(insert))
            .bind(self.start_ns)
            .bind(write_id)
            .bind(chunk::FORMAT)
            .bind(&self.owners)
            .bind(&self.totals)
            .bind(&self.payloads)
            .execute(connection)
            .await?;
        Ok(())
    }
}
