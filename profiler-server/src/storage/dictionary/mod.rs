//! Gives each owner, series, frame and stack of a batch its id, and marks it as used today.
//!
//! Transactions cannot deadlock here, because all take their row locks in one order: the tables in the order
//! owners, quotas, series, frames, stacks, and a table's rows in one statement, sorted by key.

mod cache;
mod digest;
mod quota;
mod series;
mod stacks;
mod table;

use std::num::NonZeroUsize;

use profiler_model::{Profile, SeriesId, StackId};
use sqlx::PgConnection;

pub use cache::Era;
pub use digest::{StackDigests, label_key};

use self::{
    series::InternedSeries,
    table::{Rows, Table},
};
use super::{Result, SeriesKey, StackKey};

pub struct Dictionary {
    owners: Table,
    series: Table,
    frames: Table,
    stacks: Table,
}

/// The ids of one profile's parts.
pub struct Interned {
    series: InternedSeries,
    frames: Rows,
    stacks: Rows,
}

impl Dictionary {
    pub fn new(cache_entries: NonZeroUsize) -> Self {
        let table = |name| Table::new(name, cache_entries);
        Self {
            owners: table("owners"),
            series: table("series"),
            frames: table("frames"),
            stacks: table("stacks"),
        }
    }

    /// Must run in the transaction that stores the ids.
    pub async fn intern(
        &self,
        connection: &mut PgConnection,
        era: Era,
        profile: &Profile,
        digests: &StackDigests,
        new_series_per_hour: u32,
    ) -> Result<Interned> {
        let series = self.intern_series(connection, era, profile, new_series_per_hour).await?;
        let frames = self.intern_frames(connection, era, profile, digests).await?;
        let stacks = self.intern_stacks(connection, era, profile, digests, &frames).await?;
        Ok(Interned { series, frames, stacks })
    }

    /// Fills the caches. Only after the commit: the ids of a transaction that failed lead nowhere.
    pub fn remember(&self, era: Era, interned: &Interned) {
        self.owners.remember(era, &interned.series.owners);
        self.series.remember(era, &interned.series.series);
        self.frames.remember(era, &interned.frames);
        self.stacks.remember(era, &interned.stacks);
    }
}

impl Interned {
    /// The owner's id and the series'. The series must have a sample.
    pub fn series(&self, series: SeriesId) -> (i64, SeriesKey) {
        self.series.ids[&series]
    }

    pub fn stack(&self, stack: StackId) -> StackKey {
        stacks::key(&self.stacks, stack)
    }

    pub fn coarsened_series(&self) -> usize {
        self.series.coarsened
    }
}
