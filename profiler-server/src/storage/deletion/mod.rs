//! Deletes samples by selector and range, from wherever they are kept.
//!
//! Each hour of a shard is one transaction, so every tier agrees at all times, and a deletion that is cut short can be repeated.

mod hour;
mod names;
mod rows;
mod series;
mod tasks;

use std::collections::{BTreeMap, BTreeSet};

use profiler_model::{Deletion, ProfileType, Series, TimeRange};

use self::series::Found;
use super::{
    Result, Storage,
    retention::read_cutoffs,
    tier::{self, Tier},
};
use crate::{clock::NANOS_PER_HOUR, postgres::Shard};

/// What went, or would go.
#[derive(Default)]
pub struct Deleted {
    /// The range as the tiers have it: where only sums are left, in whole slots.
    pub range: TimeRange,
    pub totals: BTreeMap<ProfileType, u128>,
    series: BTreeSet<Series>,
}

impl Deleted {
    pub fn series(&self) -> usize {
        self.series.len()
    }
}

impl Storage {
    pub async fn delete(&self, deletion: &Deletion) -> Result<Deleted> {
        let cutoffs = read_cutoffs(&mut *self.postgres.writers.acquire().await?).await?;
        let pieces = tier::cover(deletion.range, cutoffs, Tier::Windows);
        let range = pieces.iter().map(|piece| piece.range).fold(deletion.range, TimeRange::hull);
        let mut deleted = Deleted { range, ..Deleted::default() };
        for shard in self.postgres.shards().await?.iter() {
            self.delete_in(shard, deletion, &mut deleted).await?;
        }
        Ok(deleted)
    }

    async fn delete_in(
        &self,
        shard: &Shard,
        deletion: &Deletion,
        deleted: &mut Deleted,
    ) -> Result<()> {
        let (mut connection, range) = (self.postgres.begin_in(shard).await?, deleted.range);
        let doomed = Found::matching(&mut connection, deletion).await?;
        let hours: Vec<i64> = sqlx::query_scalar(
            "SELECT start_ns FROM rollups_1h WHERE owner_id = ANY($1) AND start_ns >= $2 AND start_ns < $3
             UNION
             SELECT start_ns - start_ns % $4 FROM chunks WHERE owner_id = ANY($1) AND start_ns >= $2 AND start_ns < $3
             ORDER BY 1",
        )
        .bind(doomed.owners())
        .bind(tier::round_down(range.from_unix_nanos, NANOS_PER_HOUR))
        .bind(range.until_unix_nanos)
        .bind(NANOS_PER_HOUR)
        .fetch_all(&mut *connection)
        .await?;
        if let (Some(&first), Some(&last)) = (hours.first(), hours.last()) {
            let touched = TimeRange::new(first, last + NANOS_PER_HOUR);
            tasks::note(&mut connection, deletion, &doomed, touched).await?;
        }
        connection.commit().await?;

        for hour in hours {
            self.delete_hour(shard, deletion, &doomed, hour, deleted).await?;
        }
        if !deletion.is_dry_run {
            self.delete_cumulative_profiles(shard, &deletion.selector, &deletion.types, range)
                .await?;
            self.forget_names(shard, doomed).await?;
        }
        Ok(())
    }
}
