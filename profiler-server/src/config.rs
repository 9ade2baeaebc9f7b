//! The command line. Each flag can also be given as an environment variable.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use profiler_model::{DurationError, parse_duration};
use profiler_service::flags::{parse_filter, parse_size};

use crate::{
    access::AccessFlags,
    capture_command::CaptureCommand,
    fleet::CaptureFlags,
    http::Settings,
    import_command::ImportCommand,
    limits::{INGEST_WORKERS, Limits},
    memory::Shares,
    postgres::Connections,
    storage,
    tls::TlsFlags,
};

/// Stores the profiles that agents send in Postgres, and serves them as flame graphs.
// No `Debug`: the database's URL may hold a password.
#[derive(Parser)]
#[command(
    name = "profiler-server",
    version,
    args_conflicts_with_subcommands = true,
    disable_help_subcommand = true
)]
pub struct Config {
    #[command(subcommand)]
    pub(crate) task: Option<Task>,

    /// Address to serve HTTP on. Port 0 takes any free port
    #[arg(
        long,
        env = "PROFILER_LISTEN",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:7070"
    )]
    #[arg(value_parser = parse_address)]
    pub(crate) listen: SocketAddr,

    /// URL of the Postgres database to use. Without it, the server runs a private Postgres. The password
    /// may stand apart, in the variable `PROFILER_DATABASE_PASSWORD`
    #[arg(long, env = "PROFILER_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    #[arg(conflicts_with = "data_dir")]
    pub(crate) database_url: Option<String>,

    /// URL of a streaming replica of that database, which then answers the queries
    #[arg(long, env = "PROFILER_READ_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    #[arg(requires = "database_url", conflicts_with = "data_dir")]
    pub(crate) read_database_url: Option<String>,

    /// How many shards the samples are spread over. It only grows [default: 1; on Citus 2 for each worker]
    #[arg(long, env = "PROFILER_SHARDS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub(crate) shards: Option<u16>,

    /// How long to keep trying --database-url at the start. Meanwhile the server is alive but not ready
    #[arg(long, env = "PROFILER_DATABASE_WAIT", value_name = "DURATION", default_value = "0s")]
    #[arg(value_parser = parse_wait)]
    pub(crate) database_wait: Duration,

    /// Folder of the private Postgres [default: ~/.local/share/cluster-profiler; for root /var/lib/cluster-profiler]
    #[arg(long, env = "PROFILER_DATA_DIR", value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,

    /// Folder with the private Postgres's initdb and postgres [default: search PATH and the distributions' folders]
    #[arg(long, env = "PROFILER_POSTGRES_BIN", value_name = "DIR")]
    pub(crate) postgres_bin: Option<PathBuf>,

    /// What to log: error, warn, info or debug, or a filter such as `info,sqlx=debug`
    #[arg(long, env = "PROFILER_LOG", value_name = "FILTER", default_value = "info")]
    #[arg(value_parser = parse_filter)]
    pub(crate) log: String,

    #[command(flatten)]
    history: History,

    #[command(flatten)]
    pub(crate) access: AccessFlags,

    #[command(flatten)]
    pub(crate) tls: TlsFlags,

    #[command(flatten)]
    pub(crate) captures: CaptureFlags,

    #[command(flatten)]
    pub(crate) page: Settings,

    #[command(flatten)]
    pub(crate) limits: Limits,
}

/// What to do in place of serving.
#[derive(Subcommand)]
pub(crate) enum Task {
    /// Sample what a selector matches more closely, on every node, and save the result. It needs a running server
    Capture(CaptureCommand),
    /// Upload profiles, and print their links: pprof, OTLP, JFR, perf script, .cpuprofile or folded text. It needs a running server
    Import(ImportCommand),
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Retention")]
struct History {
    /// How long samples are kept. The oldest are sums over an hour
    #[arg(long, env = "PROFILER_RETENTION", value_name = "DURATION", default_value = "30d")]
    #[arg(value_parser = parse_duration)]
    retention: Duration,

    /// How long sums over five minutes are kept, within --retention and at least as long as windows
    #[arg(long, env = "PROFILER_ROLLUP_RETENTION", value_name = "DURATION", default_value = "7d")]
    #[arg(value_parser = parse_duration)]
    rollup_retention: Duration,

    /// How long single windows are kept, within --retention
    #[arg(long, env = "PROFILER_WINDOW_RETENTION", value_name = "DURATION", default_value = "24h")]
    #[arg(value_parser = parse_duration)]
    window_retention: Duration,

    /// Size of the database beyond which the oldest samples go early. At least 10MB [default: no limit]
    #[arg(long, env = "PROFILER_MAX_STORAGE", value_name = "SIZE", value_parser = parse_storage)]
    max_storage: Option<u64>,

    /// How long to wait for more batches before five minutes are rolled up. Later ones still count
    #[arg(long, env = "PROFILER_ROLLUP_DELAY", value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = parse_duration)]
    rollup_delay: Duration,
}

impl Config {
    /// Reads the command line and the environment, or exits with the reason. An empty variable counts as unset,
    /// because that is how Compose files and Helm charts pass a value that nobody gave.
    pub fn load() -> Self {
        let unset = |flag: Arg| {
            let value = flag.get_env().and_then(std::env::var_os);
            if value.is_some_and(|value| value.is_empty()) { flag.env(None) } else { flag }
        };
        let mut command =
            Self::command().mut_args(unset).mut_subcommands(|task| task.mut_args(unset));
        Self::from_arg_matches(&command.get_matches_mut())
            .unwrap_or_else(|error| error.format(&mut command).exit())
    }

    /// It has no flag, as anyone can read a command line.
    pub(crate) fn database_password() -> anyhow::Result<Option<String>> {
        let Some(password) = std::env::var_os("PROFILER_DATABASE_PASSWORD") else {
            return Ok(None);
        };
        let password = password.to_str().context("PROFILER_DATABASE_PASSWORD is not UTF-8 text")?;
        // A Secret that was made from a file ends with that file's line break.
        Ok(Some(password.trim_end_matches(['\r', '\n']).to_owned()).filter(|it| !it.is_empty()))
    }

    pub(crate) fn storage(&self) -> storage::Settings {
        let History { retention, rollup_retention, window_retention, max_storage, rollup_delay } =
            self.history;
        let tiers = [window_retention, rollup_retention.max(window_retention), retention];
        let shares = Shares::of(&self.limits);
        storage::Settings {
            retention: storage::PerTier(tiers.map(|tier| tier.min(retention))),
            max_bytes: max_storage,
            rollup_delay,
            query_cache_bytes: shares.query_cache_bytes,
            max_query_series: self.limits.max_query_series.get(),
            new_series_per_hour: self.limits.max_new_series,
            cache_entries: shares.cache_entries,
        }
    }

    pub(crate) fn connections(&self) -> Connections {
        Connections { for_ingest: INGEST_WORKERS, for_queries: self.limits.max_concurrent_queries }
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let addresses =
        text.to_socket_addrs().map_err(|error| format!("{error}; write it like 127.0.0.1:7070"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".to_owned())
}

/// A limit that an empty database already exceeds is a slip, and would cost all history at once.
fn parse_storage(text: &str) -> Result<u64, &'static str> {
    Some(parse_size(text)?)
        .filter(|&bytes| bytes >= 10_000_000)
        .ok_or("an empty database takes 10MB; write a size such as 50GiB")
}

fn parse_wait(text: &str) -> Result<Duration, DurationError> {
    match parse_duration(text) {
        Err(DurationError::Zero) => Ok(Duration::ZERO),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use profiler_model::BatchLimits;

    use super::*;

    #[test]
    fn every_flag_has_its_environment_variable() {
        let command = Config::command();
        for flag in command
            .get_subcommands()
            .chain([&command])
            .flat_map(clap::Command::get_arguments)
            .filter(|it| !it.is_positional())
        {
            let expected =
                format!("PROFILER_{}", flag.get_long().unwrap().to_uppercase().replace('-', "_"));
            assert_eq!(flag.get_env().unwrap(), &*expected);
        }
    }

    #[test]
    fn the_default_limits_are_those_that_agents_assume() {
        let limits = Config::parse_from(["profiler-server"]).limits;
        assert_eq!(limits.batch(), BatchLimits::DEFAULT);
        assert_eq!(limits.max_selector_size, profiler_model::selector::MAX_BYTES);
    }

    #[test]
    fn the_caches_shrink_only_where_they_would_take_over_half_of_the_memory() {
        let caches = |flag: &str| {
            let settings = Config::parse_from(["profiler-server", flag]).storage();
            (settings.cache_entries.get(), settings.query_cache_bytes >> 20)
        };
        assert_eq!(caches("--log=info"), (1_800_000, 256));
        assert_eq!(caches("--query-cache-size=4GiB"), (1_800_000, 256));
        assert_eq!(caches("--max-memory=800MB"), (900_000, 128));
    }
}
