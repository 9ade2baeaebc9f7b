//! Where Postgres is, and how to get one connection to it.

use std::{
    fmt,
    path::Path,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, anyhow, bail};
use sqlx::{
    ConnectOptions, PgConnection,
    postgres::{PgConnectOptions, PgSslMode},
};

use super::tunnel::{self, Tunnel};

/// It displays without the password, and has no `Debug`.
#[derive(Clone)]
pub struct Database {
    direct: PgConnectOptions,
    tunnel: Tunnel,
    /// Takes the place of `direct`, once the tunnel is open.
    tunnelled: Arc<OnceLock<PgConnectOptions>>,
}

impl Database {
    /// Parses the `postgres://` URL that `flag` gave. No error repeats any part of it. `password` wins over the URL's own.
    pub fn from_url(flag: &str, url: &str, password: Option<&str>) -> anyhow::Result<Self> {
        let form = format!("{flag} takes postgres://USER:PASSWORD@HOST:PORT/DATABASE");
        let rest = url
            .strip_prefix("postgres://")
            .or_else(|| url.strip_prefix("postgresql://"))
            .with_context(|| form.clone())?;
        // Such a URL would parse, with a part of the password as its port or database, which messages show.
        if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['/', '?', '#'])) {
            bail!("{form}; percent-encode /, ?, # and @ within its parts");
        }
        let options: PgConnectOptions =
            url.parse().map_err(|_| anyhow!("{form}; check its host, port and parameters"))?;
        let options = match password {
            Some(password) => options.password(password),
            None => options,
        };
        Ok(Self::new(options, rest.split_once('?').map_or("", |(_, parameters)| parameters)))
    }

    /// A server that listens in `folder` and trusts whoever can reach it.
    pub fn on_socket(folder: &Path, port: u16, user: &str, database: &str) -> Self {
        let options = PgConnectOptions::new_without_pgpass()
            .socket(folder)
            .port(port)
            .ssl_mode(PgSslMode::Disable);
        Self::new(options.username(user).database(database), "")
    }

    fn new(options: PgConnectOptions, parameters: &str) -> Self {
        let name = options.get_application_name().unwrap_or("profiler-server").to_owned();
        // PgBouncer refuses the setting, which has made no difference since Postgres 12.
        let direct =
            options.application_name(&name).extra_float_digits(None).disable_statement_logging();
        Self { tunnel: Tunnel::new(&direct, parameters), direct, tunnelled: Arc::default() }
    }

    pub(super) fn options(&self) -> sqlx::Result<&PgConnectOptions> {
        if self.tunnel.is_required() {
            self.open_tunnel()?;
        }
        Ok(self.tunnelled.get().unwrap_or(&self.direct))
    }

    /// Learns from a failure to connect, and says whether the new [`options`](Self::options) may get past it.
    pub(super) fn adapt_to(&self, error: &sqlx::Error) -> bool {
        self.tunnel.gets_past(error) && self.open_tunnel().is_ok()
    }

    fn open_tunnel(&self) -> sqlx::Result<()> {
        if self.tunnelled.get().is_none() {
            // Of two that open at once, either serves.
            _ = self.tunnelled.set(self.tunnel.clone().open(&self.direct)?);
        }
        Ok(())
    }

    pub(super) async fn connect(&self) -> sqlx::Result<PgConnection> {
        match self.options()?.connect().await {
            Err(error) if self.adapt_to(&error) => self.options()?.connect().await,
            done => done,
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (options, user) = (&self.direct, self.direct.get_username());
        write!(f, "database {:?} as user {user:?} at ", options.get_database().unwrap_or(user))?;
        match options.get_socket() {
            Some(folder) => write!(f, "{}", folder.display()),
            None => write!(f, "{}:{}", options.get_host(), options.get_port()),
        }
    }
}

/// The cause of a failure to connect, without the driver's own words around it.
pub(super) fn describe(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(cause) => cause.message().to_owned(),
        sqlx::Error::Io(cause) => tunnel::describe(cause),
        other => other.to_string(),
    }
}
