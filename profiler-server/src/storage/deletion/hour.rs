//! Deletes from one hour. The samples go from the finest tier that is kept, and every sum that held them is made anew.

use std::collections::BTreeMap;

use profiler_model::TimeRange;
use sqlx::PgConnection;

use super::{
    Deleted, Deletion,
    rows::ChunkTable,
    series::{Found, Services},
};
use crate::{
    clock::{self, NANOS_PER_HOUR},
    postgres::Shard,
    storage::{
        Result, Storage, StorageError,
        chunk::{ChunkBuilder, Run, Span},
        locks,
        retention::read_cutoffs,
        rollup::{Stage, pack_sums, services::service_of},
        tier::Tier,
        write::Writing,
    },
};

type Chunks = BTreeMap<i64, ChunkBuilder>;

impl Storage {
    pub(super) async fn delete_hour(
        &self,
        shard: &Shard,
        deletion: &Deletion,
        doomed: &Found,
        start: i64,
        deleted: &mut Deleted,
    ) -> Result<()> {
        let mut transaction = self.postgres.begin_write_in(shard).await?;
        sqlx::query(
            "SELECT pg_advisory_xact_lock($1, $2), set_config('plan_cache_mode', 'auto', true)",
        )
        .bind(locks::HOUR)
        .bind(clock::hour(start))
        .execute(&mut *transaction)
        .await?;
        let Some(finest) = finest_kept(&mut transaction, start).await? else { return Ok(()) };
        let hour = TimeRange::new(start, start + NANOS_PER_HOUR);
        let asked = if finest == Tier::Windows {
            deletion.range
        } else {
            finest.whole_slots(deletion.range)
        };
        let range = TimeRange::new(
            asked.from_unix_nanos.max(hour.from_unix_nanos),
            asked.until_unix_nanos.min(hour.until_unix_nanos),
        );

        let take = async |place: ChunkTable, connection: &mut PgConnection| {
            if deletion.is_dry_run {
                place.list(connection, doomed, range).await
            } else {
                place.remove(connection, doomed, range).await
            }
        };
        let mut runs = Vec::new();
        for place in places_of(finest) {
            runs.extend(take(place, &mut transaction).await?);
        }
        if !runs.is_empty() && !deletion.is_dry_run {
            let touched = runs.iter().map(|run| (run.series, doomed.0[&run.series].clone()));
            sum_anew(&mut transaction, shard, &Found(touched.collect()), finest, range).await?;
        }
        runs.extend(take(ChunkTable::Queue(Stage::Batches), &mut transaction).await?);

        // A cutoff rises before its partition goes, so this shows that the sums were made of all there was.
        if finest_kept(&mut transaction, start).await? != Some(finest) {
            return Err(StorageError::Expired);
        }
        transaction.commit().await?;
        for Run { series, total, .. } in runs {
            let series = &doomed.0[&series].1;
            *deleted.totals.entry(series.profile_type.clone()).or_default() += u128::from(total);
            if !deleted.series.contains(series) {
                deleted.series.insert(series.clone());
            }
        }
        Ok(())
    }
}

async fn finest_kept(connection: &mut PgConnection, hour: i64) -> Result<Option<Tier>> {
    let cutoffs = read_cutoffs(connection).await?;
    Ok(Tier::ALL.into_iter().find(|&tier| cutoffs[tier] <= hour))
}

/// Where the owners' chunks of a tier are, once their batches have been rolled up.
fn places_of(tier: Tier) -> impl Iterator<Item = ChunkTable> {
    [ChunkTable::Tier(tier)]
        .into_iter()
        .chain((tier == Tier::Hours).then_some(ChunkTable::Queue(Stage::Hours)))
}

/// `range` lies within one hour, and `finest` has lost samples of the `touched` series there.
async fn sum_anew(
    connection: &mut PgConnection,
    shard: &Shard,
    touched: &Found,
    finest: Tier,
    range: TimeRange,
) -> Result<()> {
    // No rollup of the hour is under way, so this finds every series that is in its sums.
    let services = Services::of(connection, touched.0.values().map(|(_, series)| series)).await?;
    let (hour, slots) = (Tier::Hours.whole_slots(range), finest.whole_slots(range));
    let of_services = finest.max(Tier::Minutes);
    let write_id = Writing::begin(connection, shard, hour.from_unix_nanos).await?.id;

    let length = of_services.slot_nanos();
    let starts = std::iter::successors(Some(slots.from_unix_nanos), |start| Some(start + length));
    for start in starts.take_while(|&start| start < slots.until_unix_nanos) {
        let slot = TimeRange::new(start, start + length);
        if finest == Tier::Windows {
            ChunkTable::Tier(Tier::Minutes).remove(connection, touched, slot).await?;
            let windows = read(connection, Tier::Windows, touched, slot).await?;
            pack_sums(windows, start).store(connection, write_id, Tier::Minutes).await?;
        }
        for place in places_of(of_services).chain([ChunkTable::Queue(Stage::Services)]) {
            place.remove(connection, &services.sums, slot).await?;
        }
        let parts = read(connection, of_services, &services.parts, slot).await?;
        let sums = services.add_up(&parts)?;
        pack_sums(sums, start).store(connection, write_id, of_services).await?;
    }
    if finest != Tier::Hours {
        for series in [touched, &services.sums] {
            for place in places_of(Tier::Hours) {
                place.remove(connection, series, hour).await?;
            }
            let minutes = read(connection, Tier::Minutes, series, hour).await?;
            pack_sums(minutes, hour.from_unix_nanos)
                .store(connection, write_id, Tier::Hours)
                .await?;
        }
    }
    Ok(())
}

async fn read(
    connection: &mut PgConnection,
    tier: Tier,
    series: &Found,
    range: TimeRange,
) -> Result<Chunks> {
    let mut chunks = Chunks::new();
    for place in places_of(tier) {
        place.read(connection, series, range, &mut chunks).await?;
    }
    Ok(chunks)
}

impl Services {
    fn add_up(&self, parts: &Chunks) -> Result<Chunks> {
        let sums: foldhash::HashMap<_, _> =
            self.sums.0.iter().map(|(&key, (owner, series))| (series, (*owner, key))).collect();
        let mut chunks = Chunks::new();
        for (series, span, entries) in parts.values().flat_map(ChunkBuilder::runs) {
            let sum = sums.get(&service_of(self.parts.0[&series].1.clone()));
            let &(owner, key) = sum.ok_or_else(|| StorageError::damaged("a series"))?;
            chunks.entry(owner).or_default().add(key, Span { sender: None, ..span }, entries);
        }
        Ok(chunks)
    }
}
