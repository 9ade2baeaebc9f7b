//! Starts and stops Postgres's main process, and clears away one that a crashed server left running.
//!
//! Postgres inherits a lock on its folder, and passes it on to its children. So the lock is free exactly when all of
//! them are gone, which a process id in a file cannot tell: ids are reused, above all in containers.

use std::{
    fs::{self, File, TryLockError},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::UnixStream,
    process::Child,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use super::{
    PORT,
    cluster::{Cluster, FolderHandle},
};

const POLL: Duration = Duration::from_millis(20);
const STOP_TIMEOUT: Duration = Duration::from_mins(1);
/// Postgres's "fast" shutdown: it ends the sessions, writes a checkpoint and exits.
const FAST_SHUTDOWN: Signal = Signal::INT;
/// Its "immediate" shutdown, after which the next start replays the log.
const IMMEDIATE_SHUTDOWN: Signal = Signal::QUIT;
const PID_FILE: &str = "postmaster.pid";

pub struct Postmaster(Child);

impl Postmaster {
    /// Returns once Postgres accepts connections, however long recovery takes.
    pub async fn start(cluster: &Cluster) -> anyhow::Result<Self> {
        let folder = FolderHandle::open(&cluster.data_dir.cluster())?;
        take_over(&folder).await.with_context(|| {
            format!("cannot take over {}", cluster.data_dir.cluster().display())
        })?;

        let log_path = cluster.data_dir.log();
        // Absent at the first start. The previous run's log is kept because it tells why that run ended.
        let _ = fs::rename(&log_path, log_path.with_extension("log.old"));
        let log = File::create(&log_path)
            .with_context(|| format!("cannot write {}", log_path.display()))?;
        let mut command = cluster.command("postgres", &folder)?;
        for setting in [
            "listen_addresses=".to_owned(),
            format!("port={PORT}"),
            format!("unix_socket_directories={}", folder.path().display()),
            // Room for abandoned queries that are still ending, and for psql or pg_dump.
            format!("max_connections={}", 2 * cluster.connections + 50),
            "log_checkpoints=off".to_owned(),
        ] {
            command.arg("-c").arg(setting);
        }
        let mut postmaster = Self(
            command.stdout(log.try_clone()?).stderr(log).spawn().context("cannot run postgres")?,
        );

        while !postmaster.is_ready(&folder) {
            if let Some(status) = postmaster.0.try_wait()? {
                let log = fs::read_to_string(&log_path).unwrap_or_default();
                let lines: Vec<_> = log.lines().collect();
                let tail = lines[lines.len().saturating_sub(8)..].join("\n");
                bail!(
                    "the private Postgres did not start ({status}). The end of {}:\n{tail}",
                    log_path.display()
                );
            }
            sleep(POLL).await;
        }
        Ok(postmaster)
    }

    /// The first line of the file is the process, and the eighth its status.
    fn is_ready(&self, folder: &FolderHandle) -> bool {
        let text = fs::read_to_string(folder.path().join(PID_FILE)).unwrap_or_default();
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        lines.get(7) == Some(&"ready") && lines[0].parse().ok() == self.0.id()
    }

    /// Waits for it to end, and says how it did.
    pub async fn exited(&mut self) -> String {
        self.0.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string())
    }

    pub async fn stop(mut self) {
        for signal in [FAST_SHUTDOWN, IMMEDIATE_SHUTDOWN] {
            self.signal(signal);
            if timeout(STOP_TIMEOUT, self.0.wait()).await.is_ok() {
                return;
            }
            warn!("the private Postgres has not stopped after {} s", STOP_TIMEOUT.as_secs());
        }
    }

    /// A child has an id only until it is reaped, so this cannot hit another process.
    fn signal(&self, signal: Signal) {
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            // It fails only if the process has ended, which is the aim.
            let _ = kill_process(pid, signal);
        }
    }
}

/// For a start that is interrupted.
impl Drop for Postmaster {
    fn drop(&mut self) {
        self.signal(FAST_SHUTDOWN);
    }
}

/// Locks the folder, first stopping the Postgres that has it.
async fn take_over(folder: &FolderHandle) -> anyhow::Result<()> {
    let socket = format!(".s.PGSQL.{PORT}");
    let deadline = Instant::now() + STOP_TIMEOUT;
    let mut asked_to_stop = false;
    loop {
        match folder.0.try_lock() {
            Ok(()) => break,
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        ensure!(
            Instant::now() < deadline,
            "the Postgres of an earlier server does not stop. End it, and try again"
        );
        // The kernel knows which process listens on the socket.
        if !asked_to_stop
            && let Ok(stream) = UnixStream::connect(folder.path().join(&socket)).await
            && let Some(pid) = stream.peer_cred()?.pid().and_then(Pid::from_raw)
        {
            info!(
                "stopping the Postgres (process {}) that an earlier server left running",
                pid.as_raw_nonzero()
            );
            asked_to_stop = kill_process(pid, FAST_SHUTDOWN).is_ok();
        }
        sleep(POLL).await;
    }

    // The second line names the folder. A Postgres that someone started by hand names it by its real path and holds
    // no lock of ours, so its files stay, and Postgres's own check keeps a second one from starting.
    let text = fs::read_to_string(folder.path().join(PID_FILE)).unwrap_or_default();
    if text.lines().nth(1).is_some_and(|path| path.starts_with(FolderHandle::PREFIX)) {
        for stale in [PID_FILE, &format!("{socket}.lock")] {
            // If it cannot be removed, Postgres says so in its log.
            let _ = fs::remove_file(folder.path().join(stale));
        }
    }
    Ok(())
}
