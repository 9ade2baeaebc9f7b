//! Data folders that a server has made and left. Copying one takes a fraction of the time of making another.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use tempfile::TempDir;

use super::{
    Server,
    citus::{self, Workers},
    command,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Plain,
    OneShard,
    Sharded,
}

impl Layout {
    /// The number of shards, and the folder.
    pub fn template(self) -> (u8, &'static PathBuf) {
        static FOLDERS: [OnceLock<PathBuf>; 3] = [const { OnceLock::new() }; 3];
        if self == Self::OneShard && !citus::is_wanted() {
            return Self::Plain.template();
        }
        let shards = if self == Self::Sharded { 3 } else { 1 };
        (shards, FOLDERS[self as usize].get_or_init(|| self.make(shards)))
    }

    fn make(self, shards: u8) -> PathBuf {
        let is_citus = self != Self::Plain && citus::is_wanted();
        // Workers are started by their path, which their user must be able to follow.
        let folder = Arc::new(TempDir::new().unwrap());
        let data_dir = folder.path().join("data");
        let launch = |shards: u8| {
            // What has expired once stays so, also for a test that asks for a longer retention.
            let mut keeping_all = command();
            keeping_all.args([
                "--retention=99y",
                "--window-retention=99y",
                &format!("--shards={shards}"),
            ]);
            Server::launch(
                keeping_all.arg("--data-dir").arg(&data_dir),
                &data_dir,
                Arc::clone(&folder),
            )
        };
        let mut workers = Arc::default();
        if is_citus {
            drop(launch(1));
            workers = Workers::create(&data_dir, 2);
            workers.join(&launch(1), "postgres");
        }
        drop((launch(shards), workers));

        let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("empty-{self:?}"));
        _ = fs::remove_dir_all(&kept);
        super::output_of(std::process::Command::new("cp").arg("-a").args([&data_dir, &kept]));
        kept
    }
}
