//! What differs on Citus. It puts each shard's schema on one worker, and sends a statement on that schema there whole.

use sqlx::PgConnection;

use super::{Result, Shard, StorageError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Plain,
    Citus,
}

impl Flavor {
    pub(super) async fn of(connection: &mut PgConnection) -> Result<Self> {
        let version = sqlx::query_scalar(
            "SELECT split_part(extversion, '.', 1)::int FROM pg_extension WHERE extname = 'citus'",
        );
        let Some::<i32>(major) = version.fetch_optional(&mut *connection).await? else {
            return Ok(Self::Plain);
        };
        if major < OLDEST {
            return Err(StorageError::Unfit(format!(
                "it has Citus {major}; use {OLDEST} or later"
            )));
        }
        let group = sqlx::query_scalar::<_, i32>("SELECT groupid FROM pg_dist_local_group");
        if group.fetch_one(connection).await? != 0 {
            return Err(StorageError::Unfit(
                "it is a Citus worker; give the coordinator's address".to_owned(),
            ));
        }
        Ok(Self::Citus)
    }

    /// Statements that make settings for a transaction, on every node that takes part in it.
    pub fn set_everywhere(self, settings: &[&str]) -> String {
        let statements =
            settings.iter().map(|it| format!("SET LOCAL {it};")).collect::<Vec<_>>().concat();
        match self {
            Self::Plain => statements,
            // Outside of a block, Citus would send the workers the whole of the text that a statement came in.
            Self::Citus => format!(
                "SET LOCAL citus.node_connection_timeout = '5s';
                 SET LOCAL citus.propagate_set_commands = local;
                 DO $$ BEGIN {statements} END $$;"
            ),
        }
    }

    /// An expression whose value changes when a shard moves to another worker.
    pub fn placements(self) -> &'static str {
        match self {
            Self::Plain => "''",
            Self::Citus => {
                "(SELECT coalesce(string_agg(placementid || ' ' || groupid, ',' ORDER BY placementid), '')
                  FROM pg_dist_placement JOIN pg_dist_shard USING (shardid) JOIN pg_class ON oid = logicalrelid
                  WHERE relname = 'dictionary_purges')"
            }
        }
    }

    /// A query for the `relation` and the `bytes` of each table that is on a worker.
    pub fn remote_sizes(self) -> &'static str {
        match self {
            Self::Plain => "SELECT 0::oid AS relation, 0::bigint AS bytes WHERE false",
            Self::Citus => {
                "SELECT table_name::oid AS relation, shard_size AS bytes FROM citus_shards"
            }
        }
    }
}

/// A table of one row. An `INSERT ... SELECT` that reads it too runs on the shard's worker, and commits there in one
/// phase. Any other takes two, and if the worker fails between them, what was acknowledged stays hidden for a while. Such a
/// statement may call only immutable functions, also in casts and defaults.
pub const IN_THE_SHARD: &str = "dictionary_purges";

/// The first major version that distributes schemas.
const OLDEST: i32 = 12;

/// Citus has no code for these.
pub(super) fn is_about_a_worker(message: &str) -> bool {
    [
        "could not commit transaction",
        "failure on connection",
        "could not acquire the lock required to",
        "could not find a placement",
        "could not receive query results",
    ]
    .iter()
    .any(|start| message.starts_with(start))
}

/// Lets the session make tables before they are distributed, and gives the number of workers.
pub(super) async fn prepare(connection: &mut PgConnection) -> Result<u16> {
    let settings =
        "SET citus.enable_schema_based_sharding = off; SET citus.use_citus_managed_tables = off";
    sqlx::raw_sql(settings).execute(&mut *connection).await?;
    let workers = sqlx::query_scalar::<_, i64>(
        "SELECT count(*) FROM pg_dist_node WHERE groupid <> 0 AND noderole = 'primary' AND isactive AND shouldhaveshards",
    );
    Ok(workers.fetch_one(connection).await?.try_into().unwrap_or(u16::MAX))
}

pub(super) async fn is_distributed(connection: &mut PgConnection, shard: &Shard) -> Result<bool> {
    let select = "SELECT EXISTS (SELECT FROM pg_dist_schema WHERE schemaid = $1::regnamespace)";
    Ok(sqlx::query_scalar(select).bind(&shard.schema).fetch_one(connection).await?)
}

/// Moves the shard to a worker with all that it holds.
pub(super) async fn distribute(transaction: &mut PgConnection, shard: &Shard) -> Result<()> {
    for statement in [
        // The copy has none.
        "DELETE FROM holes USING pg_class WHERE partition = oid AND relnamespace = $1::regnamespace",
        "SELECT citus_schema_distribute($1::regnamespace)",
        "SELECT truncate_local_data_after_distributing_table(oid) FROM pg_class
         WHERE relnamespace = $1::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition",
    ] {
        sqlx::query(statement).bind(&shard.schema).execute(&mut *transaction).await?;
    }
    Ok(())
}
