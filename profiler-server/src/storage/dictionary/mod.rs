//! Gives each owner, series, frame and stack of a batch its id, and marks it as used.
//!
//! Transactions cannot deadlock here, because all take their row locks in one order: the tables in the order
//! owners, quotas, series, frames, stacks, and a table's rows in one statement, sorted by key.

mod cache;
mod coarsening;
mod digest;
mod era;
mod fingerprint;
mod marks;
mod quota;
mod series;
mod stacks;
mod sweep;
mod table;

use std::num::NonZeroUsize;

use profiler_model::{FlatProfile, Sample, SeriesId, StackId};
use sqlx::PgConnection;

pub use digest::{label_key, task_key};
pub use era::Era;
pub use marks::{UseTime, earliest_mark, end_of_use};
pub use series::{InternedSeries, PackedSeries};

use self::{digest::StackDigests, stacks::InternedStacks, table::Table};
use super::{
    Result,
    chunk::{SeriesKey, StackKey},
};
use sqlx::AssertSqlSafe;

pub struct Dictionary {
    owners: Table,
    series: Table,
    frames: Table,
    stacks: Table,
}

/// What can be worked out of a profile without a connection.
pub struct Digests {
    /// By the ids of the stacks.
    fingerprints: Vec<digest::Digest>,
    /// Those that have a sample.
    series: Vec<(SeriesId, PackedSeries)>,
}

impl Digests {
    pub fn new(profile: &FlatProfile) -> Self {
        let is_used = used_series(profile, profile.samples());
        let used = profile.types().filter(|(id, _)| is_used[id.index()]);
        let series =
            used.map(|(id, kind)| (id, PackedSeries::new(kind.clone(), profile.labels(id), false)));
        Self { fingerprints: fingerprint::of_stacks(profile), series: series.collect() }
    }

    /// Gives a hash of a sample's type, labels and stack, which is the same in every profile. It is stored, so it can never
    /// change.
    pub fn keys<'a>(&'a self, profile: &'a FlatProfile) -> impl FnMut(&Sample) -> u64 + 'a {
        let mut stacks = StackDigests::new(profile);
        move |sample| {
            let series = self.series.binary_search_by_key(&sample.series, |it| it.0);
            digest::of_sample(
                series.ok().map(|index| self.series[index].1.digest),
                stacks.stack(sample.stack),
            )
        }
    }
}

/// A Citus coordinator draws the ids, and may lose its last draws in a crash although a worker has committed their rows.
pub async fn catch_up_sequences(connection: &mut PgConnection) -> Result<()> {
    for table in sweep::TABLES {
        let latest = sqlx::query_scalar(AssertSqlSafe(format!("SELECT max(id) FROM {table}")));
        let latest: Option<i64> = latest.fetch_one(&mut *connection).await?;
        let raise = format!(
            "SELECT setval('{table}_id_seq', $1) FROM {table}_id_seq WHERE last_value <= $1"
        );
        sqlx::query(AssertSqlSafe(raise)).bind(latest).execute(&mut *connection).await?;
    }
    Ok(())
}

fn used_series(profile: &FlatProfile, samples: &[Sample]) -> Vec<bool> {
    let mut is_used = vec![false; profile.types().len()];
    for sample in samples {
        is_used[sample.series.index()] = true;
    }
    is_used
}

/// The ids of one profile's parts.
pub struct Interned {
    /// The series that have a sample, in the order of `series`.
    used: Vec<SeriesId>,
    series: InternedSeries,
    stacks: InternedStacks,
}

impl Dictionary {
    pub fn new(cache_entries: NonZeroUsize) -> Self {
        let table = |name| Table::new(name, cache_entries);
        Self {
            owners: table("owners"),
            series: table("series").dated(),
            frames: table("frames"),
            stacks: table("stacks"),
        }
    }

    /// Interns what these of the profile's samples use. It must run in the transaction that stores the ids.
    pub async fn intern(
        &self,
        connection: &mut PgConnection,
        used_at: UseTime,
        profile: &FlatProfile,
        samples: &[Sample],
        digests: &Digests,
        new_series_per_hour: u32,
    ) -> Result<Interned> {
        let is_used = used_series(profile, samples);
        let series = digests.series.iter().filter(|(id, _)| is_used[id.index()]);
        let (used, series) = series.map(|(id, series)| (*id, series)).unzip();
        let series = self.intern_series(connection, used_at, series, new_series_per_hour).await?;
        let stacks = self
            .intern_stacks(connection, used_at, profile, samples, &digests.fingerprints)
            .await?;
        Ok(Interned { used, series, stacks })
    }

    /// Fills the caches. Only after the commit: the ids of a transaction that failed lead nowhere.
    pub fn remember(&self, used_at: UseTime, interned: &Interned) {
        self.remember_series(used_at, &interned.series);
        self.frames.remember(used_at, &interned.stacks.frames);
        self.stacks.remember(used_at, &interned.stacks.rows);
    }

    pub fn remember_series(&self, used_at: UseTime, interned: &InternedSeries) {
        self.owners.remember(used_at, &interned.owners);
        self.series.remember(used_at, &interned.series);
    }
}

impl Interned {
    /// Each series that has a sample, in order, with its owner's id and its own.
    pub fn series(&self) -> impl Iterator<Item = (SeriesId, i64, SeriesKey)> {
        self.used.iter().zip(&self.series.ids).map(|(&id, &(owner, key))| (id, owner, key))
    }

    /// The stack must have a sample.
    pub fn stack(&self, stack: StackId) -> StackKey {
        self.stacks.keys[stack.index()]
    }

    pub fn coarsened_series(&self) -> usize {
        self.series.coarsened
    }
}
