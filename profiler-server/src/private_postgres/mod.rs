//! Runs a Postgres of the server's own, from the installed binaries, for those who have no database to give it.

mod account;
mod cluster;
mod data_dir;
mod installation;
mod postmaster;

use std::{path::Path, time::Duration};

use tokio::{sync::oneshot, task::JoinHandle};
use tracing::{error, info, warn};

use self::{
    account::Account,
    cluster::{Cluster, FolderHandle},
    data_dir::DataDir,
    installation::Installation,
    postmaster::Postmaster,
};
use crate::postgres::Database;

const USER: &str = "profiler";
const DATABASE: &str = "postgres";
/// It only names the socket. Nothing listens on TCP.
const PORT: u16 = 5432;
const RESTART_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(30);

/// A running Postgres that is started again if it dies.
pub struct PrivatePostgres {
    socket_folder: FolderHandle,
    stop: oneshot::Sender<()>,
    supervisor: JoinHandle<()>,
}

impl PrivatePostgres {
    /// Makes the database if `data_dir` has none, and returns once it accepts connections.
    pub async fn start(
        data_dir: Option<&Path>,
        binaries: Option<&Path>,
        connections: u32,
    ) -> anyhow::Result<Self> {
        let data_dir = DataDir::lock(data_dir)?;
        let account = Account::for_cluster(&data_dir.cluster())?;
        let installation =
            Installation::find(binaries, data_dir.postgres_version()?, account).await?;
        let cluster = Cluster { data_dir, installation, account, connections };
        cluster.create_if_missing().await?;

        let socket_folder = FolderHandle::open(&cluster.data_dir.cluster())?;
        let postmaster = Postmaster::start(&cluster).await?;
        info!(
            "running a private Postgres {} in {}",
            cluster.installation.major,
            cluster.data_dir.cluster().display()
        );
        let (stop, stopped) = oneshot::channel();
        Ok(Self {
            socket_folder,
            stop,
            supervisor: tokio::spawn(supervise(cluster, postmaster, stopped)),
        })
    }

    /// How to reach it, for as long as `self` lives.
    pub fn database(&self) -> Database {
        Database::on_socket(&self.socket_folder.path(), PORT, USER, DATABASE)
    }

    pub async fn stop(self) {
        drop(self.stop);
        if let Err(error) = self.supervisor.await {
            error!("the private Postgres may still be running: {error}");
        }
    }
}

async fn supervise(cluster: Cluster, mut postmaster: Postmaster, mut stop: oneshot::Receiver<()>) {
    loop {
        tokio::select! {
            _ = &mut stop => return postmaster.stop().await,
            status = postmaster.exited() => warn!("the private Postgres ended ({status}); starting it again"),
        }
        tokio::select! {
            _ = &mut stop => return,
            restarted = restart(&cluster) => postmaster = restarted,
        }
    }
}

async fn restart(cluster: &Cluster) -> Postmaster {
    let mut pause = RESTART_PAUSE;
    loop {
        tokio::time::sleep(pause).await;
        match Postmaster::start(cluster).await {
            Ok(postmaster) => return postmaster,
            Err(error) => error!("{error:#}"),
        }
        pause = LONGEST_RESTART_PAUSE.min(pause * 2);
    }
}
