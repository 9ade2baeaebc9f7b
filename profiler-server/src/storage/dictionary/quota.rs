//! Bounds the series that an owner creates in an hour. The count, and which labels had to go, are in Postgres, so they
//! hold across replicas.

use std::collections::BTreeMap;

use foldhash::HashSet;
use futures_util::TryStreamExt;
use sqlx::PgConnection;

use super::{
    PackedSeries, UseTime,
    coarsening::{Coarsening, Survey},
    digest::Digest,
};
use crate::{
    postgres::IN_THE_SHARD,
    storage::{
        Result, StorageError,
        packing::{pack_labels, unpack_labels},
    },
};
use sqlx::AssertSqlSafe;

/// Each time that the quota is used up, a label goes, and what is left of the series gets the quota anew. At this many
/// times all labels go, and with them the need for a limit.
const MAX_OVERFLOWS: i16 = 4;
/// About this many of an hour's series are looked at to find that label.
const SURVEYED_SERIES: i64 = 4096;

/// The locked quotas of the owners that have new series in one batch.
pub struct Quotas {
    limit: i64,
    by_owner: BTreeMap<i64, Quota>,
    granted: HashSet<Digest>,
}

#[derive(Default)]
struct Quota {
    after_series_id: i64,
    /// By earlier batches.
    created_before: i64,
    created: i64,
    overflows: i16,
    coarsening: Coarsening,
    has_refused: bool,
}

impl Quotas {
    pub async fn lock(
        connection: &mut PgConnection,
        used_at: UseTime,
        owners: Vec<i64>,
        limit: u32,
    ) -> Result<Self> {
        type Row = (i64, i64, i64, i16, Vec<u8>, Option<Vec<u8>>);
        let mut quotas =
            Self { limit: limit.into(), by_owner: BTreeMap::new(), granted: HashSet::default() };
        if owners.is_empty() {
            return Ok(quotas);
        }
        let latest = sqlx::query_scalar::<_, i64>("SELECT coalesce(max(id), 0) FROM series");
        let latest = latest.fetch_one(&mut *connection).await?;
        // Once its hour is over, a quota begins anew.
        let renewals = ["since", "created", "after_series_id", "overflows", "replaced", "kept"].map(|it| {
            format!("{it} = CASE WHEN excluded.since - quota.since < '1 hour' THEN quota.{it} ELSE excluded.{it} END")
        });
        let lock = format!(
            "INSERT INTO series_quotas AS quota (owner_id, since, created, after_series_id)
             SELECT DISTINCT owner_id, to_timestamp($3), 0, $2 FROM unnest($1::bigint[]) AS owner_id, {IN_THE_SHARD} ORDER BY owner_id
             ON CONFLICT (owner_id) DO UPDATE SET {}
             RETURNING owner_id, after_series_id, created, overflows, replaced, kept",
            renewals.join(", ")
        );
        let lock = sqlx::query_as(AssertSqlSafe(lock))
            .bind(owners)
            .bind(latest)
            .bind(used_at.unix_seconds());
        let rows: Vec<Row> = lock.fetch_all(connection).await?;
        for (owner, after_series_id, created, overflows, replaced, kept) in rows {
            let unpack = |names: Vec<u8>| {
                unpack_labels(&names).ok_or_else(|| StorageError::damaged("a quota"))
            };
            let quota = Quota {
                after_series_id,
                created_before: created,
                created,
                overflows,
                coarsening: Coarsening {
                    replaced: unpack(replaced)?,
                    kept: kept.map(unpack).transpose()?,
                },
                has_refused: false,
            };
            quotas.by_owner.insert(owner, quota);
        }
        Ok(quotas)
    }

    /// What the owner's new series give up, if anything.
    pub fn coarsening(&self, owner: i64) -> Option<&Coarsening> {
        self.by_owner.get(&owner).filter(|it| it.overflows > 0).map(|it| &it.coarsening)
    }

    /// Whether the new series has a place, from this call or an earlier one.
    pub fn claim(&mut self, owner: i64, series: Digest) -> bool {
        // Without a quota, the series was there at the first look, and has been swept since.
        let Some(quota) = self.by_owner.get_mut(&owner) else { return true };
        if self.granted.contains(&series) {
            return true;
        }
        let ceiling = self.limit * i64::from(quota.overflows + 1);
        let has_room = quota.created < ceiling || quota.overflows >= MAX_OVERFLOWS;
        if has_room {
            quota.created += 1;
            self.granted.insert(series);
        }
        quota.has_refused |= !has_room;
        has_room
    }

    /// Takes another label from each owner that was refused a series. `new` are the batch's new series, with their
    /// owners. They alone would not do: the label to blame may have come one value at a time, or in other batches.
    pub async fn tighten(
        &mut self,
        connection: &mut PgConnection,
        mut new: Vec<(i64, &PackedSeries)>,
    ) -> Result<()> {
        new.sort_by_key(|it| it.0);
        for new in new.chunk_by(|one, other| one.0 == other.0) {
            let Some(quota) = self.by_owner.get_mut(&new[0].0) else { continue };
            if std::mem::take(&mut quota.has_refused) {
                quota.overflows += 1;
                if quota.overflows < MAX_OVERFLOWS {
                    let survey = quota.survey(connection, new).await?;
                    quota.coarsening.tighten(&survey);
                } else {
                    quota.coarsening.utmost();
                }
            }
        }
        Ok(())
    }

    pub async fn save(self, connection: &mut PgConnection) -> Result<()> {
        if self.by_owner.is_empty() {
            return Ok(());
        }
        let quotas = || self.by_owner.values();
        let kept = |it: &Quota| it.coarsening.kept.as_ref().map(|kept| pack_labels(kept.iter()));
        sqlx::query(
            "UPDATE series_quotas
             SET created = new.created, overflows = new.overflows, replaced = new.replaced, kept = new.kept
             FROM unnest($1::bigint[], $2::bigint[], $3::smallint[], $4::bytea[], $5::bytea[])
                 AS new (owner_id, created, overflows, replaced, kept)
             WHERE series_quotas.owner_id = new.owner_id",
        )
        .bind(self.by_owner.keys().copied().collect::<Vec<_>>())
        .bind(quotas().map(|it| it.created).collect::<Vec<_>>())
        .bind(quotas().map(|it| it.overflows).collect::<Vec<_>>())
        .bind(quotas().map(|it| pack_labels(it.coarsening.replaced.iter())).collect::<Vec<_>>())
        .bind(quotas().map(kept).collect::<Vec<_>>())
        .execute(connection)
        .await?;
        Ok(())
    }
}

impl Quota {
    /// An even share of the hour's series, stored or not, drawn by the first byte of their digests.
    async fn survey(
        &self,
        connection: &mut PgConnection,
        new: &[(i64, &PackedSeries)],
    ) -> Result<Survey> {
        let all = self.created_before + (new.len() as u64).cast_signed();
        let share = u8::try_from(256 * SURVEYED_SERIES / all).unwrap_or(u8::MAX);
        let mut survey = Survey::default();
        let mut add = |profile_type: &str, labels: &[u8]| {
            let labels = unpack_labels(labels).ok_or_else(|| StorageError::damaged("a series"))?;
            survey.add(profile_type, &labels);
            Ok::<_, StorageError>(())
        };
        for (_, series) in new.iter().filter(|(_, it)| it.digest.as_bytes()[0] <= share) {
            add(series.profile_type.id(), &series.labels)?;
        }
        // The `+ 0` keeps it from the owner's index, which would read the series of every earlier hour too.
        let mut stored = sqlx::query_as::<_, (String, Vec<u8>)>(
            "SELECT profile_type, labels FROM series
             WHERE id > $1 AND owner_id + 0 = $2 AND get_byte(uuid_send(digest), 0) <= $3 ORDER BY id DESC LIMIT $4",
        )
        .bind(self.after_series_id)
        .bind(new[0].0)
        .bind(i32::from(share))
        .bind(self.created_before.min(2 * SURVEYED_SERIES))
        .fetch(connection);
        while let Some((profile_type, labels)) = stored.try_next().await? {
            add(&profile_type, &labels)?;
        }
        Ok(survey)
    }
}
