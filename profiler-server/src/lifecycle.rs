//! Starts the server's parts in order, and stops them in the reverse.

use std::{
    io::{ErrorKind, IsTerminal},
    net::SocketAddr,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;

use crate::{
    access::Access,
    config::{Config, Task},
    connections::{Acceptor, Turns},
    fleet::Fleet,
    fleet_storage::FleetStorage,
    http::{self, QueryThreads},
    memory::Shares,
    metrics::Metrics,
    postgres::{Database, Postgres},
    private_postgres::PrivatePostgres,
    rollups,
    stop::Stop,
    storage::Storage,
    tls::TlsListener,
    upkeep,
};

/// How long requests in progress get to finish after a signal.
const GRACE: Duration = Duration::from_secs(10);

const MAX_FILES: u64 = 1 << 16;

/// Serves until SIGTERM, SIGINT or SIGHUP, unless the command line names another task.
pub fn run(mut config: Config) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    match config.task.take() {
        Some(Task::Capture(command)) => return runtime.block_on(command.execute()),
        Some(Task::Import(command)) => return runtime.block_on(command.execute()),
        None => {}
    }
    start_logging(&config.log)?;
    let (query_runtime, query_threads) = QueryThreads::start().context("cannot start threads")?;
    let outcome =
        runtime.block_on(run_with_database(&config, query_threads)).map(|()| ExitCode::SUCCESS);
    // A graph that is still being drawn has no reader any more.
    query_runtime.shutdown_background();
    runtime.shutdown_background();
    outcome
}

fn start_logging(filter: &str) -> anyhow::Result<()> {
    // sqlx logs the value of a URL parameter that it does not know, which may be a misspelt `password`.
    let filter = EnvFilter::try_new(format!("sqlx=error,{filter},sqlx_postgres::options=off"))
        .context("cannot use --log")?;
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(std::io::stderr);
    // Reporting a failed write would panic once the reader of stderr has gone.
    logs.log_internal_errors(false).with_ansi(std::io::stderr().is_terminal()).init();
    Ok(())
}

async fn run_with_database(config: &Config, query_threads: QueryThreads) -> anyhow::Result<()> {
    let stop = Stop::on_signals()?;
    allow_many_connections();
    warn_of_smaller_caches(config);
    let metrics = Arc::new(Metrics::new(&config.limits));
    let access = Access::new(&config.access, config.listen, metrics.stale_token_files.clone())?;
    let tls = config.tls.acceptor(metrics.certificate.clone())?;
    // The port comes first, so that a taken one is reported before a database is made.
    let listener = bind(config.listen).await?;
    let server =
        Server { config, listener, tls, access, metrics, query_threads, stop: stop.clone() };
    if let Some(url) = &config.database_url {
        let password = Config::database_password()?;
        let parse = |flag, url| Database::from_url(flag, url, password.as_deref());
        let replica = config
            .read_database_url
            .as_deref()
            .map(|url| parse("--read-database-url", url))
            .transpose()?;
        let database = parse("--database-url", url)?;
        return Box::pin(server.serve(&database, replica.as_ref(), config.database_wait)).await;
    }
    let connections = config.connections().all();
    let postgres = tokio::select! {
        postgres = PrivatePostgres::start(config.data_dir.as_deref(), config.postgres_bin.as_deref(), connections) => postgres?,
        () = stop.clone().requested() => return Ok(()),
    };
    let outcome = Box::pin(server.serve(&postgres.database(), None, Duration::ZERO)).await;
    postgres.stop().await;
    outcome
}

fn warn_of_smaller_caches(Config { limits, .. }: &Config) {
    let Shares { cache_entries, query_cache_bytes, .. } = Shares::of(limits);
    if (cache_entries, query_cache_bytes) != (limits.cache_entries, limits.query_cache_size) {
        warn!(
            "to fit in --max-memory, the caches get --cache-entries={cache_entries} and \
             --query-cache-size={query_cache_bytes}"
        );
    }
}

/// Every agent holds two connections, and the usual limit is 1,024 files.
fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    // The server works below it too.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: limit.maximum.min(Some(MAX_FILES)).max(limit.current), ..limit },
    );
}

async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => {
                "Stop the program that has the port, or choose another with --listen"
            }
            ErrorKind::PermissionDenied => "Choose a port above 1023 with --listen",
            _ => "Give --listen an address of this machine",
        };
        anyhow!("cannot listen on {address}: {error}. {remedy}")
    })
}

/// What is in place before the database is.
struct Server<'a> {
    config: &'a Config,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    access: Access,
    metrics: Arc<Metrics>,
    query_threads: QueryThreads,
    stop: Stop,
}

impl Server<'_> {
    /// With a `wait`, it serves while the database is tried. Without, it serves once the database is set up.
    async fn serve(
        self,
        database: &Database,
        replica: Option<&Database>,
        wait: Duration,
    ) -> anyhow::Result<()> {
        let Self { config, listener, tls, access, metrics, query_threads, stop } = self;
        let postgres = Arc::new(Postgres::new(database, replica, config.connections(), &metrics));
        let storage = Arc::new(Storage::new(Arc::clone(&postgres), config.storage()));
        if let Some(replica) = replica {
            info!("queries go to {replica}");
        }
        if wait.is_zero() {
            tokio::select! {
                done = postgres.set_up(database, config.shards, wait) => done?,
                () = stop.clone().requested() => return Ok(()),
            }
        }
        let fleet = Arc::new(Fleet::new(
            FleetStorage::new(Arc::clone(&postgres)),
            config.captures,
            stop.clone(),
        ));
        let background = async {
            if !wait.is_zero() {
                postgres.set_up(database, config.shards, wait).await?;
                info!("connected to {database}");
            }
            let (upkeep, rollups) = (
                upkeep::run(&storage, &fleet, &metrics.upkeep),
                rollups::run(&storage, &metrics.upkeep),
            );
            anyhow::Ok(tokio::join!(upkeep, rollups, fleet.watch(), fleet.listen()).0)
        };
        let router = http::router(
            &storage,
            &fleet,
            &metrics,
            config.limits,
            config.page.clone(),
            access,
            query_threads,
        );

        info!(
            "listening on {}://{}",
            if tls.is_some() { "https" } else { "http" },
            listener.local_addr()?
        );
        let listener = Acceptor::new(
            listener,
            Shares::of(&config.limits).connections,
            config.limits.client_timeout,
            Arc::clone(&metrics.budget),
            metrics.clients.clone(),
        );
        let router = router.into_make_service_with_connect_info::<Turns>();
        let serve = async {
            let stop = stop.clone().requested();
            match tls {
                Some(tls) => {
                    axum::serve(TlsListener::new(listener, tls), router)
                        .with_graceful_shutdown(stop)
                        .await
                }
                None => axum::serve(listener, router).with_graceful_shutdown(stop).await,
            }
        };
        let overdue = async {
            stop.clone().requested().await;
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            served = serve => served?,
            () = overdue => warn!("dropping the requests that did not finish within {} s", GRACE.as_secs()),
            failed = background => match failed? {},
        }
        // Postgres rolls back whatever is still open when the process ends.
        let _ = tokio::time::timeout(Duration::from_secs(1), postgres.close()).await;
        Ok(())
    }
}
