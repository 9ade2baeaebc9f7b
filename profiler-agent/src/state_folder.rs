//! The folder that one agent uses at a time, so that two never count the same time.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use uuid::Uuid;

use crate::metrics::{Metrics, StateFailure};

const LOCK: &str = "lock";
/// The ids of the latest agents that held the lock, newest first, one a line.
const INSTANCES: &str = "instances";
/// An agent that never reached the server has not told it of the one before, so several are kept.
const MAX_INSTANCES: usize = 8;
const POLL: Duration = Duration::from_millis(200);

pub struct StateFolder {
    path: PathBuf,
    lock: File,
    instance: Uuid,
    predecessors: Vec<Uuid>,
}

impl StateFolder {
    /// Waits until no other agent uses the folder.
    pub async fn take(path: &Path, instance: Uuid) -> Result<Self> {
        let unusable = || {
            format!(
                "cannot use --state-dir {}: choose a folder that the agent may write to",
                path.display()
            )
        };
        let mut has_waited = false;
        let lock = loop {
            if let Some(lock) = try_lock(path).with_context(unusable)? {
                break lock;
            }
            if !std::mem::replace(&mut has_waited, true) {
                tracing::warn!(
                    "waiting for the agent that holds {} to exit; to run both, give this one another --state-dir",
                    path.display()
                );
            }
            tokio::time::sleep(POLL).await;
        };
        let listed = fs::read_to_string(path.join(INSTANCES)).unwrap_or_default();
        let predecessors =
            listed.lines().filter_map(|line| line.parse().ok()).take(MAX_INSTANCES).collect();
        let folder = Self { path: path.to_owned(), lock, instance, predecessors };
        folder.sign();
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn predecessors(&self) -> &[Uuid] {
        &self.predecessors
    }

    /// Makes the folder again if it is deleted. It ends only if another agent has done so first.
    pub async fn guard(&mut self, metrics: &Metrics) -> anyhow::Error {
        let mut is_reported = false;
        loop {
            tokio::time::sleep(POLL).await;
            if is_at(&self.lock, &self.path.join(LOCK)) {
                continue;
            }
            if !std::mem::replace(&mut is_reported, true) {
                tracing::error!(
                    "the state folder {} was deleted, with any batches in it",
                    self.path.display()
                );
                metrics.fail_state(StateFailure::Deleted);
            }
            match try_lock(&self.path) {
                Ok(Some(lock)) => {
                    (self.lock, is_reported) = (lock, false);
                    self.sign();
                    tracing::info!("made the state folder again");
                }
                Ok(None) => {
                    return anyhow!(
                        "another agent has taken the state folder {} since it was deleted, so this one has stopped",
                        self.path.display()
                    );
                }
                // A mount of the deleted folder stays unusable. The spool then keeps its batches in memory.
                Err(error) => tracing::debug!("cannot make the state folder again: {error}"),
            }
        }
    }

    fn sign(&self) {
        let ids = std::iter::once(&self.instance).chain(&self.predecessors).take(MAX_INSTANCES);
        let text = ids.map(Uuid::to_string).collect::<Vec<_>>().join("\n");
        if let Err(error) = write_whole(&self.path.join(INSTANCES), text.as_bytes()) {
            tracing::warn!(
                "cannot write to {} ({error}), so the next agent will not know this one",
                self.path.display()
            );
        }
    }
}

/// Gives nothing if another agent has the lock.
fn try_lock(folder: &Path) -> io::Result<Option<File>> {
    create(folder)?;
    let lock = File::create(folder.join(LOCK))?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    let [open, named] =
        [file.metadata(), path.metadata()].map(|it| it.map(|it| (it.dev(), it.ino())).ok());
    open == named
}

/// Makes a folder that only the agent's user can enter.
pub fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The file appears under its name whole or not at all.
pub fn write_whole(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let partial = file.with_file_name("partial");
    fs::write(&partial, bytes).and_then(|()| fs::rename(&partial, file)).inspect_err(|_| {
        // It would hold on to the last of a full disk.
        let _ = fs::remove_file(&partial);
    })
}
