//! The shards of the samples. Each is a schema with a dictionary, a queue and tiers of its own, so all that must be seen
//! together is in one, and on Citus on one worker.

use std::ops::Deref;

use sqlx::{PgConnection, PgTransaction};
use twox_hash::XxHash3_128;

use super::Result;

#[derive(Clone, Debug)]
pub struct Shard {
    /// Its position among all.
    pub number: u16,
    /// Quoted for SQL.
    pub schema: String,
    pub(super) since_ns: i64,
    pub(super) version: i16,
    /// Whether its tables stand beside those that all shards share.
    pub(super) is_at_home: bool,
    search_path: String,
}

impl Shard {
    /// Until the transaction ends, the tables' names mean this shard's.
    pub async fn enter(&self, connection: &mut PgConnection) -> Result<()> {
        let set = sqlx::query("SELECT set_config('search_path', $1, true)");
        set.bind(&self.search_path).execute(connection).await?;
        Ok(())
    }

    /// The same, for a transaction that is in no other shard.
    pub async fn entered(
        &self,
        mut transaction: PgTransaction<'static>,
    ) -> Result<PgTransaction<'static>> {
        if !self.is_at_home {
            self.enter(&mut transaction).await?;
        }
        Ok(transaction)
    }
}

/// All of them, in order. None is ever removed.
#[derive(Clone)]
pub struct Shards(Vec<Shard>);

impl Deref for Shards {
    type Target = [Shard];

    fn deref(&self) -> &[Shard] {
        &self.0
    }
}

impl Shards {
    /// The connection must be in no shard.
    pub async fn read(connection: &mut PgConnection) -> Result<Self> {
        let rows: Vec<(String, i64, i16, bool, String)> = sqlx::query_as(
            "SELECT coalesce(quote_ident(schema), (SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = 'shards'::regclass)),
                    since_ns, version, schema IS NULL, concat_ws(', ', quote_ident(schema), current_setting('search_path'))
             FROM shards ORDER BY number",
        )
        .fetch_all(connection)
        .await?;
        let shard = |(number, (schema, since_ns, version, is_at_home, search_path))| Shard {
            number,
            schema,
            since_ns,
            version,
            is_at_home,
            search_path,
        };
        Ok(Self((0..).zip(rows).map(shard).collect()))
    }

    /// The one that a connection is in without entering any.
    pub fn at_home(&self) -> Option<u16> {
        self.iter().find(|it| it.is_at_home).map(|it| it.number)
    }

    /// Where a sender's batch of this time goes. Receipts rely on it, so it can never change.
    pub fn of(&self, sender: &[u8], start_ns: i64) -> &Shard {
        let open = self.partition_point(|it| it.since_ns <= start_ns).max(1);
        &self[(XxHash3_128::oneshot(sender) % open as u128) as usize]
    }
}
