//! Postgres's folder of data: making it, and handing it to Postgres.

use std::{
    fs::{self, DirBuilder, File},
    os::{fd::AsRawFd, unix::fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::process::Command;
use tracing::info;

use super::{USER, account::Account, data_dir::DataDir, installation::Installation};

/// How the name of a cluster starts while `initdb` is still making it.
const UNFINISHED: &str = "postgres.unfinished-";

/// An open folder, addressed as `/proc/self/fd/N`.
///
/// That path is short enough for a socket however long the real one is, and it works for a child that inherits
/// the handle even if its user may not pass through the folders above, as with `/root` or one from `mktemp -d`.
pub struct FolderHandle(pub File);

impl FolderHandle {
    pub const PREFIX: &str = "/proc/self/fd/";

    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let handle =
            Self(File::open(path).with_context(|| format!("cannot open {}", path.display()))?);
        ensure!(
            handle.path().is_dir(),
            "a private Postgres needs Linux with /proc mounted. Pass --database-url"
        );
        Ok(handle)
    }

    pub fn path(&self) -> PathBuf {
        format!("{}{}", Self::PREFIX, self.0.as_raw_fd()).into()
    }
}

pub struct Cluster {
    pub data_dir: DataDir,
    pub installation: Installation,
    pub account: Account,
    /// How many connections the server's pools may open.
    pub connections: u32,
}

impl Cluster {
    /// One of Postgres's programs, set to work on `folder`, which it inherits.
    pub fn command(&self, program: &str, folder: &FolderHandle) -> anyhow::Result<Command> {
        fcntl_setfd(&folder.0, FdFlags::empty())?;
        let mut command = self.account.command(&self.installation.folder.join(program));
        command.arg("-D").arg(folder.path());
        Ok(command)
    }

    /// Works in a folder of another name and then renames it, so that an interruption leaves no half-made cluster.
    pub async fn create_if_missing(&self) -> anyhow::Result<()> {
        let (parent, cluster) = (self.data_dir.path(), self.data_dir.cluster());
        for entry in fs::read_dir(parent)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(UNFINISHED) {
                // Its `initdb` may still be writing. If so, the next start removes the rest.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        if cluster.exists() {
            return Ok(());
        }
        info!("creating a database in {}", cluster.display());
        let unfinished = parent.join(format!("{UNFINISHED}{}", std::process::id()));
        let created = self.run_initdb(&unfinished).await.and_then(|()| {
            fs::rename(&unfinished, &cluster)?;
            Ok(File::open(parent)?.sync_all()?)
        });
        created.with_context(|| {
            format!("cannot create a database in {} (choose another --data-dir, or pass --database-url)", parent.display())
        })
    }

    async fn run_initdb(&self, folder: &Path) -> anyhow::Result<()> {
        // The folder's mode is the access control: the socket is inside it, and whoever reaches that is trusted.
        DirBuilder::new().mode(0o700).create(folder)?;
        self.account.give(folder)?;
        let handle = FolderHandle::open(folder)?;
        let mut initdb = self.command("initdb", &handle)?;
        initdb.args([
            "--username",
            USER,
            "--auth-local=trust",
            "--auth-host=reject",
            "--encoding=UTF8",
            "--no-locale",
        ]);
        let output = initdb.kill_on_drop(true).output().await?;
        ensure!(
            output.status.success(),
            "initdb failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }
}
