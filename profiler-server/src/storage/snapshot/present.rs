//! Which owners have chunks in a range. It narrows a search for series that the index of labels cannot.

use std::collections::BTreeSet;

use sqlx::AssertSqlSafe;

use super::{Selection, Snapshot};
use crate::storage::{
    Result,
    rollup::Stage,
    tier::{Tier, round_down},
};

impl Snapshot {
    /// The containers and processes whose own chunks the selection's scans may read, and possibly more. It reads only
    /// indexes and the work rows.
    pub(super) async fn present_owners(&mut self, selection: &Selection) -> Result<Vec<i64>> {
        let Some(span) = selection.span() else { return Ok(Vec::new()) };
        let last_stage = if selection.by_service { Stage::Batches } else { Stage::Hours };
        let queued = sqlx::query_scalar(
            "SELECT DISTINCT unnest(other_owner_ids || lot) FROM (
                 SELECT DISTINCT lot, other_owner_ids FROM rollup_work WHERE stage <= $1 AND slot_ns >= $2 AND slot_ns < $3
             ) AS lots",
        );
        let queued = queued
            .bind(last_stage as i16)
            .bind(round_down(span.from_unix_nanos, last_stage.slot_nanos()))
            .bind(span.until_unix_nanos);
        let mut owners = BTreeSet::from_iter(queued.fetch_all(&mut *self.connection).await?);

        for piece in selection.pieces.iter().filter(|piece| !selection.is_of_services(piece)) {
            let table = piece.tier.table();
            let select = format!(
                "SELECT DISTINCT owner_id FROM {table} WHERE start_ns >= $1 AND start_ns < $2"
            );
            let stored = sqlx::query_scalar::<_, i64>(AssertSqlSafe(select))
                .bind(round_down(piece.range.from_unix_nanos, Tier::Windows.slot_nanos()))
                .bind(piece.range.until_unix_nanos);
            owners.extend(stored.fetch_all(&mut *self.connection).await?);
        }
        Ok(owners.into_iter().collect())
    }
}
