//! Turns files that count from their program's start into increases, by keeping each process's latest values.
//!
//! They change in the transaction that stores the increase, so the increases add up to the latest file, whichever
//! replicas took the files and however often.

use foldhash::HashMap;
use futures_util::TryStreamExt;
use profiler_model::{
    Batch, FlatProfile, ProfileType, Sample, Selector, TimeRange, TypeSelection,
    import::{Basis, Cumulative, Increase},
};
use sqlx::{AssertSqlSafe, PgConnection};
use uuid::Uuid;

use crate::{
    postgres::{IN_THE_SHARD, Shard, database_time},
    storage::{
        Result, Storage, StorageError,
        dictionary::Digests,
        packing::{pack_labels, put_varint, take_varint, unpack_labels},
    },
};
use profiler_model::labels::SERVICE_NAME;

/// The most values that are kept beyond those of the latest file.
const MAX_ABSENT: usize = 100_000;

/// A value for each [key](Digests::keys).
type Values = HashMap<u64, u64>;

/// The cumulative samples of one file.
pub struct Counters {
    file: Cumulative,
    /// For each of the file's cumulative types, its samples by their keys.
    samples: Vec<HashMap<u64, Sample>>,
    /// Whether each series is of such a type.
    is_cumulative: Vec<bool>,
}

/// What is kept of one type of one process.
struct Latest {
    taken_unix_nanos: i64,
    /// Empty before the first file, and nothing once they were deleted.
    values: Option<Values>,
}

impl Counters {
    pub fn new(file: Cumulative, profile: &FlatProfile, digests: &Digests) -> Self {
        let position = |(_, measured)| file.types.iter().position(|it| it == measured);
        let positions: Vec<_> = profile.types().map(position).collect();
        let mut samples = vec![HashMap::<u64, Sample>::default(); file.types.len()];
        let mut key = digests.keys(profile);
        for sample in profile.samples() {
            if let Some(position) = positions[sample.series.index()] {
                let sum = samples[position].entry(key(sample));
                sum.or_insert(Sample { value: 0, ..*sample }).value += sample.value;
            }
        }
        Self { file, samples, is_cumulative: positions.iter().map(Option::is_some).collect() }
    }

    /// That of the upload, whatever its samples say.
    pub fn service(&self) -> &str {
        self.file.labels.get(SERVICE_NAME).unwrap_or_default()
    }

    /// Makes the file its process's latest, and gives the samples to store for the batch.
    pub async fn advance(
        &self,
        connection: &mut PgConnection,
        batch: &Batch<FlatProfile>,
    ) -> Result<(Vec<Sample>, Vec<Increase>)> {
        let latest = self.lock(connection, batch.start_unix_nanos).await?;
        let is_late = |it: &Latest| self.file.taken_unix_nanos < it.taken_unix_nanos;
        let has_restarted = (latest.iter().zip(&self.samples))
            .any(|(latest, samples)| !is_late(latest) && self.falls_short(samples, latest));

        let others = batch.profile.samples().iter().copied();
        let mut stored: Vec<_> =
            others.filter(|it| !self.is_cumulative[it.series.index()]).collect();
        let mut increases = Vec::new();
        for ((measured, samples), latest) in self.file.types.iter().zip(&self.samples).zip(latest) {
            let (mut basis, mut values) = match latest {
                _ if is_late(&latest) => (Basis::Later, Values::default()),
                Latest { values: None, .. } => (Basis::Itself, Values::default()),
                Latest { values: Some(values), .. } if !has_restarted && !values.is_empty() => {
                    (Basis::Previous, values)
                }
                Latest { .. } => (Basis::Start, Values::default()),
            };
            let mut new = Vec::new();
            for (&key, sample) in samples {
                let value = sample.value - values.insert(key, sample.value).unwrap_or_default();
                new.extend((value > 0).then_some(Sample { value, ..*sample }));
            }
            let mut total = new.iter().map(|it| it.value).sum();
            if basis != Basis::Later {
                // Only a sender whose stacks or labels have no end gets here. Those that it has left behind go.
                if values.len() > samples.len() + MAX_ABSENT {
                    values.retain(|key, _| samples.contains_key(key));
                }
                self.save(connection, measured, &values, batch.start_unix_nanos).await?;
                if total > self.file.max_increase {
                    basis = Basis::Itself;
                }
            }
            match basis {
                Basis::Start | Basis::Previous => stored.extend(new),
                Basis::Later | Basis::Itself => total = 0,
            }
            increases.push(Increase { profile_type: measured.clone(), total, basis });
        }
        Ok((stored, increases))
    }

    /// Within one process no value falls. A stack may be missing from a file that is known to be the same process's:
    /// its mutex and its block file have the same types.
    fn falls_short(&self, samples: &HashMap<u64, Sample>, latest: &Latest) -> bool {
        latest.values.iter().flatten().any(|(key, &value)| {
            samples.get(key).map_or(!self.file.names_its_process, |sample| sample.value < value)
        })
    }

    /// One for each type. Another file of the process waits here for the outcome of this one.
    async fn lock(&self, connection: &mut PgConnection, start: i64) -> Result<Vec<Latest>> {
        let ids: Vec<&str> = self.file.types.iter().map(ProfileType::id).collect();
        let mut rows: Vec<(String, i64, Option<Vec<u8>>)> = sqlx::query_as(AssertSqlSafe(format!(
            "INSERT INTO cumulative_profiles AS kept (sender, profile_type, first_ns, last_ns, taken_ns, counters)
             SELECT $1, id, $3, $3, 0, '' FROM unnest($2::text[]) AS id, {IN_THE_SHARD} ORDER BY id
             ON CONFLICT (sender, profile_type) DO UPDATE SET taken_ns = kept.taken_ns
             RETURNING profile_type, taken_ns, counters",
        )))
        .bind(self.file.sender)
        .bind(&ids)
        .bind(start)
        .fetch_all(connection)
        .await?;
        rows.sort_by_key(|(id, ..)| ids.iter().position(|it| it == id));
        let read = |(_, taken_unix_nanos, packed): (String, i64, Option<Vec<u8>>)| {
            let damaged = || StorageError::damaged("a cumulative profile");
            let values = packed.map(|it| unpack(&it).ok_or_else(damaged)).transpose()?;
            Ok(Latest { taken_unix_nanos, values })
        };
        rows.into_iter().map(read).collect()
    }

    async fn save(
        &self,
        connection: &mut PgConnection,
        measured: &ProfileType,
        values: &Values,
        start: i64,
    ) -> Result<()> {
        sqlx::query(
            "UPDATE cumulative_profiles
             SET first_ns = least(first_ns, $3), last_ns = greatest(last_ns, $3), taken_ns = $4, labels = $5, counters = $6
             WHERE sender = $1 AND profile_type = $2",
        )
        .bind(self.file.sender)
        .bind(measured.id())
        .bind(start)
        .bind(self.file.taken_unix_nanos)
        .bind(pack_labels(self.file.labels.iter()))
        .bind(pack(values))
        .execute(connection)
        .await?;
        Ok(())
    }
}

impl Storage {
    /// Forgets the processes whose last file is past the retention. Any sooner, and one that sent again would count its
    /// past a second time.
    pub async fn expire_cumulative_profiles(&self, shard: &Shard) -> Result<()> {
        let mut transaction = self.postgres.begin_in(shard).await?;
        // One clock that is far ahead must not remove anything.
        let oldest = database_time(&mut transaction)
            .await?
            .saturating_sub(crate::clock::nanos(self.retention()));
        sqlx::query(
            "DELETE FROM cumulative_profiles WHERE (sender, profile_type) IN (
                 SELECT sender, profile_type FROM cumulative_profiles WHERE last_ns < $1 FOR UPDATE SKIP LOCKED
             )",
        )
        .bind(oldest.min(self.oldest_kept_unix_nanos()))
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    /// Forgets the latest files that lie in the range, for when their samples are deleted. Of a process that has
    /// earlier files too, a row without labels and values stays, so that its next file does not count those again.
    pub async fn delete_cumulative_profiles(
        &self,
        shard: &Shard,
        selector: &Selector,
        types: &TypeSelection,
        range: TimeRange,
    ) -> Result<()> {
        let mut connection = self.postgres.begin_in(shard).await?;
        let mut matching = Vec::new();
        let mut rows = sqlx::query_as::<_, (Uuid, String, Vec<u8>)>(
            "SELECT sender, profile_type, labels FROM cumulative_profiles
             WHERE last_ns >= $1 AND last_ns < $2 AND labels IS NOT NULL",
        )
        .bind(range.from_unix_nanos)
        .bind(range.until_unix_nanos)
        .fetch(&mut *connection);
        while let Some((sender, id, labels)) = rows.try_next().await? {
            if ProfileType::from_id(&id).is_some_and(|it| types.includes(&it))
                && unpack_labels(&labels).is_some_and(|it| selector.matches(&it))
            {
                matching.push((sender, id));
            }
        }
        drop(rows);
        connection.commit().await?;
        // A row at a time, so that it cannot deadlock with ingest. A file that came meanwhile is left alone.
        for (sender, id) in matching {
            let mut transaction = self.postgres.begin_in(shard).await?;
            for (change, first) in [
                ("DELETE FROM cumulative_profiles", "first_ns >= $3"),
                ("UPDATE cumulative_profiles SET labels = NULL, counters = NULL", "first_ns < $3"),
            ] {
                let change = format!(
                    "{change} WHERE sender = $1 AND profile_type = $2 AND {first} AND last_ns < $4"
                );
                let change = sqlx::query(AssertSqlSafe(change)).bind(sender).bind(&id);
                change
                    .bind(range.from_unix_nanos)
                    .bind(range.until_unix_nanos)
                    .execute(&mut *transaction)
                    .await?;
            }
            transaction.commit().await?;
        }
        Ok(())
    }
}

fn pack(values: &Values) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(12 * values.len());
    for (key, &value) in values {
        bytes.extend(key.to_be_bytes());
        put_varint(value, &mut bytes);
    }
    bytes
}

fn unpack(mut bytes: &[u8]) -> Option<Values> {
    let mut values = Values::default();
    while !bytes.is_empty() {
        let key = u64::from_be_bytes(bytes.split_off(..8)?.try_into().ok()?);
        values.insert(key, take_varint(&mut bytes)?);
    }
    Some(values)
}
