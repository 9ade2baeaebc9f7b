//! The samples in Postgres: the way a batch goes in, and the ways they come out.

mod chunk;
mod chunk_rows;
mod deletion;
mod dictionary;
mod packing;
mod partitions;
mod receipt;
mod retention;
mod rollup;
mod size;
mod snapshot;
mod tier;
mod write;

use std::{sync::Arc, time::Duration};

pub use chunk::{Entry, Run, Sender, SeriesKey, Span, StackKey, snapshots};
pub use deletion::Deleted;
pub use retention::Cause;
pub use rollup::Stage;
pub use snapshot::{Search, Selection, Snapshot, Wanted};
pub use tier::{PerTier, Tier};
pub use write::{Origin, PreparedBatch, Written};

pub use crate::postgres::StorageError;
use crate::{
    clock,
    postgres::{Postgres, Result, database_time, locks},
};

/// What the flags say about storage.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// A coarser tier's is never shorter.
    pub retention: PerTier<Duration>,
    pub max_bytes: Option<u64>,
    pub rollup_delay: Duration,
    pub query_cache_bytes: usize,
    pub max_query_series: usize,
    pub new_series_per_hour: u32,
    pub cache_entries: std::num::NonZeroUsize,
}

pub struct Storage {
    postgres: Arc<Postgres>,
    dictionary: dictionary::Dictionary,
    stacks: snapshot::StackCache,
    settings: Settings,
}

impl Storage {
    pub fn new(postgres: Arc<Postgres>, settings: Settings) -> Self {
        let dictionary = dictionary::Dictionary::new(settings.cache_entries);
        let stacks = snapshot::StackCache::new(settings.query_cache_bytes);
        Self { postgres, dictionary, stacks, settings }
    }

    pub fn postgres(&self) -> &Postgres {
        &self.postgres
    }

    /// How long samples are kept.
    pub fn retention(&self) -> Duration {
        self.settings.retention[Tier::Hours]
    }

    /// Windows that start before this are neither stored nor read, whether or not their partition is gone yet.
    pub fn oldest_kept_unix_nanos(&self) -> i64 {
        clock::now_unix_nanos().saturating_sub(clock::nanos(self.retention()))
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }
}
