//! Reaches the database and brings its schema up to date.

use std::{fmt, path::Path, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use sqlx::{
    ConnectOptions, Connection, PgConnection, SqlStr,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    postgres::{PgConnectOptions, PgPoolOptions, PgSslMode},
};

use super::{Settings, Storage, dictionary::Dictionary};

/// The first major version with `DETACH PARTITION CONCURRENTLY`.
pub const OLDEST_POSTGRES: u32 = 14;

const FIRST_CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request waits for a connection before the database counts as unavailable.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);

/// The files of `migrations/`, in order. A released one is never edited: the database keeps its checksum.
const MIGRATIONS: [(&str, &str); 1] =
    [("dictionary and chunks", include_str!("../../../migrations/0001_dictionary_and_chunks.sql"))];

/// Where Postgres is. It displays without the password, and has no `Debug`.
pub struct Database(PgConnectOptions);

impl Database {
    /// Parses a `postgres://` URL. No error repeats any part of it.
    pub fn from_url(url: &str) -> anyhow::Result<Self> {
        const FORM: &str = "--database-url takes postgres://USER:PASSWORD@HOST:PORT/DATABASE";
        let rest = url
            .strip_prefix("postgres://")
            .or_else(|| url.strip_prefix("postgresql://"))
            .context(FORM)?;
        // Such a URL would parse, with a part of the password as its port or database, which messages show.
        if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['/', '?', '#'])) {
            bail!("{FORM}; percent-encode /, ?, # and @ within its parts");
        }
        let options =
            url.parse().map_err(|_| anyhow!("{FORM}; check its host, port and parameters"))?;
        Ok(Self::new(options))
    }

    /// A server that listens in `folder` and trusts whoever can reach it.
    pub fn on_socket(folder: &Path, port: u16, user: &str, database: &str) -> Self {
        let options = PgConnectOptions::new_without_pgpass()
            .socket(folder)
            .port(port)
            .ssl_mode(PgSslMode::Disable);
        Self::new(options.username(user).database(database))
    }

    fn new(options: PgConnectOptions) -> Self {
        let name = options.get_application_name().unwrap_or("profiler-server").to_owned();
        Self(options.application_name(&name).disable_statement_logging())
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.0.get_username();
        write!(f, "database {:?} as user {user:?} at ", self.0.get_database().unwrap_or(user))?;
        match self.0.get_socket() {
            Some(folder) => write!(f, "{}", folder.display()),
            None => write!(f, "{}:{}", self.0.get_host(), self.0.get_port()),
        }
    }
}

impl Storage {
    /// Connects and migrates. Replicas may do so at the same time: the migrator holds an advisory lock.
    pub async fn open(database: &Database, settings: Settings) -> anyhow::Result<Self> {
        let attempt = tokio::time::timeout(FIRST_CONNECTION_TIMEOUT, database.0.connect()).await;
        let attempt = attempt
            .map_or_else(|_| Err("no answer".to_owned()), |done| done.map_err(|e| describe(&e)));
        let mut connection = attempt.map_err(|cause| {
            anyhow!(
                "cannot connect to {database}: {cause}. Check that Postgres is running and that --database-url is \
                 right, or leave the flag out to run a private Postgres"
            )
        })?;
        let major =
            connection.server_version_num().map_or(OLDEST_POSTGRES, |number| number / 10_000);
        ensure!(
            major >= OLDEST_POSTGRES,
            "{database} runs Postgres {major}; use {OLDEST_POSTGRES} or later"
        );
        migrate(&mut connection)
            .await
            .with_context(|| format!("cannot set up the schema in {database}"))?;
        connection.close().await?;

        let pool = |connections| {
            let options =
                PgPoolOptions::new().max_connections(connections).acquire_timeout(ACQUIRE_TIMEOUT);
            options.connect_lazy_with(database.0.clone())
        };
        Ok(Self {
            // Upkeep and the readiness check must not have to wait for ingest.
            writers: pool(settings.write_connections + 2),
            readers: pool(settings.read_connections),
            dictionary: Dictionary::new(settings.cache_entries),
            settings,
        })
    }
}

async fn migrate(connection: &mut PgConnection) -> anyhow::Result<()> {
    let migrations = (1..).zip(MIGRATIONS).map(|(version, (name, sql))| {
        Migration::new(version, name.into(), MigrationType::Simple, SqlStr::from_static(sql), false)
    });
    Migrator::with_migrations(migrations.collect()).run(connection).await.map_err(|error| match error {
        MigrateError::VersionMissing(version) => {
            anyhow!("it has migration {version}, which this server does not know. Upgrade the server")
        }
        MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _) => {
            anyhow!("{}. Give the server an empty database in which its user may create tables", describe(&cause))
        }
        other => anyhow!("{other}. Give the server a database of its own"),
    })
}

fn describe(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(cause) => cause.message().to_owned(),
        sqlx::Error::Io(cause) => cause.to_string(),
        other => other.to_string(),
    }
}
