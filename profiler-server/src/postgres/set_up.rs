//! Reaches the database and brings its schema up to date.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use sqlx::{
    Connection, PgConnection, SqlStr,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
};

use super::{
    Database, Flavor, Postgres, StorageError,
    database::describe,
    pool::{READ_ONLY, is_read_only},
    pooler::Pooling,
    shard_schema,
};

/// The first major version with `DETACH PARTITION CONCURRENTLY`.
pub const OLDEST_POSTGRES: u32 = 14;

const FIRST_CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The files of `migrations/`, in order. A released one is never edited: the database keeps its checksum.
const MIGRATIONS: [(&str, &str); 3] = [
    ("dictionary and chunks", shard_schema::MIGRATIONS[0]),
    ("agents and captures", include_str!("../../../migrations/0002_agents_and_captures.sql")),
    ("shards and pieces", include_str!("../../../migrations/0003_shards_and_pieces.sql")),
];

/// Why the database is not set up.
enum Failure {
    /// Postgres may be starting, or its role and database may be about to be made.
    Passing(anyhow::Error),
    Lasting(anyhow::Error),
}

impl Postgres {
    /// Connects and migrates, and keeps trying for `wait`. Replicas may do so at the same time: the migrator
    /// holds an advisory lock.
    pub async fn set_up(
        &self,
        database: &Database,
        shards: Option<u16>,
        wait: Duration,
    ) -> anyhow::Result<()> {
        let (started, mut logged) = (Instant::now(), String::new());
        let limit = humantime::format_duration(wait);
        let (pooling, flavor) = loop {
            let failure = match try_set_up(database, shards).await {
                Ok(found) => break found,
                Err(failure) => failure,
            };
            let error = match failure {
                Failure::Lasting(error) => return Err(error),
                Failure::Passing(error) if wait.is_zero() => return Err(error),
                Failure::Passing(error) if started.elapsed() >= wait => {
                    return Err(error.context(format!("gave up after {limit} (--database-wait)")));
                }
                Failure::Passing(error) => format!("{error:#}"),
            };
            if error != logged {
                tracing::warn!("waiting up to {limit} for the database: {error}");
                logged = error;
            }
            tokio::time::sleep(RETRY_PAUSE.min(wait.saturating_sub(started.elapsed()))).await;
        };
        if pooling == Pooling::Session {
            tracing::info!("the database is behind a pooler, so connections are kept only briefly");
        }
        let of_readers = if self.reads_from_replica {
            match reach(self.readers.database()).await {
                Ok((connection, pooling)) => {
                    _ = connection.close().await;
                    Some(pooling)
                }
                // Ingest does without it.
                Err(Failure::Passing(_)) => None,
                Err(Failure::Lasting(error)) => return Err(error.context("--read-database-url")),
            }
        } else {
            Some(pooling)
        };
        _ = self.flavor.set(flavor);
        self.readers.open(of_readers)?;
        self.fleet.open(Some(pooling))?;
        self.writers.open(Some(pooling))?;
        Ok(())
    }
}

/// Gives a connection that the server can work with, and what stands between it and Postgres.
async fn reach(database: &Database) -> Result<(PgConnection, Pooling), Failure> {
    let attempt = async {
        let mut connection = database.connect().await?;
        let pooling = Pooling::of(database, &mut connection).await?;
        Ok((connection, pooling))
    };
    let attempt = tokio::time::timeout(FIRST_CONNECTION_TIMEOUT, attempt).await;
    let attempt =
        attempt.map_or_else(|_| Err("no answer".to_owned()), |done| done.map_err(|e| describe(&e)));
    let (connection, pooling) = attempt.map_err(|cause| {
        Failure::Passing(anyhow!(
            "cannot connect to {database}: {cause}. Check that Postgres is running and that --database-url is \
             right, or leave the flag out to run a private Postgres"
        ))
    })?;
    match pooling.objection() {
        Some(objection) => Err(Failure::Lasting(anyhow!("cannot use {database}: {objection}"))),
        None => Ok((connection, pooling)),
    }
}

async fn try_set_up(
    database: &Database,
    shards: Option<u16>,
) -> Result<(Pooling, Flavor), Failure> {
    let (mut connection, pooling) = reach(database).await?;
    if matches!(is_read_only(&mut connection).await, Ok(true)) {
        return Err(Failure::Passing(anyhow!("cannot use {database}: {READ_ONLY}")));
    }
    let major = connection.server_version_num().map_or(OLDEST_POSTGRES, |number| number / 10_000);
    if major < OLDEST_POSTGRES {
        let error = anyhow!("{database} runs Postgres {major}; use {OLDEST_POSTGRES} or later");
        return Err(Failure::Lasting(error));
    }
    let fail = |error: StorageError| {
        let described = anyhow!("cannot set up the shards in {database}: {error}");
        if let StorageError::Unavailable(_) = error {
            Failure::Passing(described)
        } else {
            Failure::Lasting(described)
        }
    };
    let flavor = Flavor::of(&mut connection).await.map_err(fail)?;
    migrate(&mut connection, database).await?;
    shard_schema::set_up(&mut connection, flavor, shards).await.map_err(fail)?;
    // The schema is in place however the connection ends.
    let _ = connection.close().await;
    Ok((pooling, flavor))
}

async fn migrate(connection: &mut PgConnection, database: &Database) -> Result<(), Failure> {
    let migrations = (1..).zip(MIGRATIONS).map(|(version, (name, sql))| {
        Migration::new(version, name.into(), MigrationType::Simple, SqlStr::from_static(sql), false)
    });
    let because = |cause: String| anyhow!("cannot set up the schema in {database}: {cause}");
    let outcome = Migrator::with_migrations(migrations.collect()).run(connection).await;
    outcome.map_err(|error| match error {
        MigrateError::VersionMissing(version) => Failure::Lasting(because(format!(
            "it has migration {version}, which this server does not know. Upgrade the server"
        ))),
        MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _) => {
            let described = describe(&cause);
            match StorageError::from(cause) {
                outage @ StorageError::Unavailable(_) => Failure::Passing(because(outage.to_string())),
                _ => Failure::Lasting(because(format!(
                    "{described}. Give the server an empty database in which its user may create tables"
                ))),
            }
        }
        other => Failure::Lasting(because(format!("{other}. Give the server a database of its own"))),
    })
}
