//! The span in which a cached id can be trusted.

use sqlx::{AssertSqlSafe, PgConnection};
use twox_hash::XxHash3_128;

use super::digest::Digest;
use crate::postgres::{Result, Shard};

/// After a restart, a failover or a restore, a shard may have lost rows that it had committed, and may hand their ids
/// out again. A deletion removes rows ahead of their time. No two shards have the same era.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Era(pub(super) u128);

impl Era {
    /// On Citus, the shard's worker answers for itself. A restore changes the table's object id.
    pub async fn of(connection: &mut PgConnection, shard: &Shard) -> Result<Self> {
        let select = format!(
            "SELECT concat_ws(' ', {}, extract(epoch FROM pg_postmaster_start_time()), tableoid, purges) FROM {}.dictionary_purges",
            shard.number, shard.schema
        );
        let text: String = sqlx::query_scalar(AssertSqlSafe(select)).fetch_one(connection).await?;
        Ok(Self(XxHash3_128::oneshot(text.as_bytes())))
    }

    /// What a cache knows a row by. The entries of an era that has ended are never found again, and age out.
    pub(super) fn key(self, digest: Digest) -> Digest {
        Digest::from_u128(digest.as_u128() ^ self.0)
    }
}
