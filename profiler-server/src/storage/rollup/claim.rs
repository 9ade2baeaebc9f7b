//! Takes a task's chunks off the queue.

use sqlx::{PgConnection, Row, postgres::PgRow};

use super::Task;
use crate::storage::{
    Result,
    chunk::{ChunkBuilder, Content, PayloadReader, read_totals},
    locks,
};

/// Bounds a transaction's memory, and the size of a row. What a work key has beyond it makes another row.
pub const MAX_ENTRIES: i64 = 2_000_000;

/// Chunks that are deleted, if their transaction commits.
pub struct Claimed(Vec<(i64, PgRow)>);

/// It skips the work keys that another replica has. The locks only keep replicas from waiting for each other: it is the
/// `DELETE` that gives a chunk to one transaction alone. It also skips an hour from which an admin is deleting samples.
pub async fn take(connection: &mut PgConnection, task: &Task) -> Result<Claimed> {
    let work_keys: Vec<i64> = sqlx::query_scalar(
        "SELECT lot FROM unnest($1::bigint[]) AS lot
         WHERE (SELECT pg_try_advisory_xact_lock_shared($4, $5)) AND pg_try_advisory_xact_lock($2, hashint8(lot # $3))",
    )
    .bind(&task.work_keys)
    .bind(locks::ROLLUPS + task.stage as i32)
    .bind(task.slot_ns ^ (i64::from(task.shard.number) << 48))
    .bind(locks::HOUR)
    .bind(crate::clock::hour(task.slot_ns))
    .fetch_all(&mut *connection)
    .await?;
    let work: Vec<(i64, i64, Vec<i64>)> = sqlx::query_as(
        "DELETE FROM rollup_work WHERE ctid = ANY(ARRAY(
             SELECT ctid FROM (
                 SELECT ctid, sum(entries) OVER (ORDER BY lot, write_id) - entries AS before
                 FROM rollup_work WHERE stage = $1 AND slot_ns = $2 AND lot = ANY($3)
             ) AS work WHERE before < $4
         )) RETURNING write_id, lot, other_owner_ids",
    )
    .bind(task.stage as i16)
    .bind(task.slot_ns)
    .bind(work_keys)
    .bind(MAX_ENTRIES)
    .fetch_all(&mut *connection)
    .await?;

    let writes = distinct(work.iter().map(|work| work.0));
    let owners = distinct(
        work.iter().flat_map(|(_, work_key, others)| others.iter().chain([work_key])).copied(),
    );
    // The `+ 0` keeps Postgres from searching the index once for every pair of an owner and a write.
    let rows = sqlx::query(
        "DELETE FROM chunks
         WHERE owner_id = ANY($1) AND stage = $2 AND start_ns >= $3 AND start_ns < $4 AND write_id + 0 = ANY($5)
         RETURNING owner_id, start_ns, format, totals, payload",
    )
    .bind(owners)
    .bind(task.stage as i16)
    .bind(task.slot_ns)
    .bind(task.slot_ns + task.stage.slot_nanos())
    .bind(writes)
    .fetch_all(connection)
    .await?;
    let rows = rows.into_iter().map(|row| Ok((row.try_get(0)?, row)));
    Ok(Claimed(rows.collect::<Result<_>>()?))
}

fn distinct(ids: impl Iterator<Item = i64>) -> Vec<i64> {
    ids.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

impl Claimed {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Unpacks all of one owner's chunks into one, in the order of the owners' ids.
    pub fn by_owner(
        mut self,
        content: Content,
        mut visit: impl FnMut(i64, ChunkBuilder),
    ) -> Result<()> {
        self.0.sort_by_key(|&(owner, _)| owner);
        let (mut reader, mut runs) = (PayloadReader::default(), Vec::new());
        for rows in self.0.chunk_by(|one, next| one.0 == next.0) {
            let mut chunk = ChunkBuilder::default();
            for (_, row) in rows {
                read_totals(row.try_get(2)?, content, row.try_get(1)?, row.try_get(3)?, &mut runs)?;
                reader.read(&runs, row.try_get(4)?, |run, entries| {
                    chunk.add(run.series, run.span, entries);
                })?;
            }
            visit(rows[0].0, chunk);
        }
        Ok(())
    }
}
