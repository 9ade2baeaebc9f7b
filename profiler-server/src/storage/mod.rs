//! Postgres: the schema, the way a batch goes in, and the ways samples come out. All SQL is in this module.

mod chunk;
mod connect;
mod dictionary;
mod error;
mod fleet;
mod locks;
mod packing;
mod partitions;
mod pool;
mod snapshot;
mod write;

use std::time::Duration;

pub use chunk::{SeriesKey, StackKey};
pub use connect::{Database, OLDEST_POSTGRES};
pub use error::StorageError;
pub use fleet::{AgentRow, CaptureRow, Member, NewCapture, START_ALLOWANCE_NANOS};
pub use snapshot::{Selection, Snapshot};
pub use write::{PreparedBatch, Written};

use crate::clock;

type Result<T> = std::result::Result<T, StorageError>;

/// What the flags say about storage.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub retention: Duration,
    pub new_series_per_hour: u32,
    pub cache_entries: std::num::NonZeroUsize,
    pub write_connections: u32,
    pub read_connections: u32,
}

impl Settings {
    /// The most connections that a server opens.
    pub fn connections(&self) -> u32 {
        self.write_connections + self.read_connections + fleet::CONNECTIONS
    }
}

/// The database. Writes and reads have a pool each, so that neither can starve the other of connections.
pub struct Storage {
    writers: pool::Pool,
    readers: pool::Pool,
    fleet: pool::Pool,
    dictionary: dictionary::Dictionary,
    settings: Settings,
}

impl Storage {
    /// How long samples are kept.
    pub fn retention(&self) -> Duration {
        self.settings.retention
    }

    /// Windows that start before this are neither stored nor read, whether or not their partition is gone yet.
    pub fn oldest_kept_unix_nanos(&self) -> i64 {
        clock::now_unix_nanos().saturating_sub(clock::nanos(self.settings.retention))
    }

    /// Checks that the database answers.
    pub async fn ping(&self) -> Result<()> {
        sqlx::query("SELECT 1").execute(&mut *self.writers.acquire().await?).await?;
        Ok(())
    }

    /// Waits for the connections in use, and closes all of them.
    pub async fn close(&self) {
        tokio::join!(self.writers.close(), self.readers.close(), self.fleet.close());
    }
}
