//! The folder that `--data-dir` names, which one server at a time may use.

use std::{
    env,
    fs::{self, File, TryLockError},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};

const NAME: &str = "cluster-profiler";

pub struct DataDir {
    path: PathBuf,
    /// The kernel frees the lock when the server ends, however it ends.
    _lock: File,
}

impl DataDir {
    /// Makes the folder if need be. `None` stands for the default.
    pub fn lock(path: Option<&Path>) -> anyhow::Result<Self> {
        let path = path.map_or_else(default, |path| Ok(std::path::absolute(path)?))?;
        let shown = path.display();
        let unusable = |error| {
            anyhow!("cannot use {shown} for the database: {error}. Choose another --data-dir")
        };
        let lock_path = path.join("server.lock");
        fs::create_dir_all(&path).map_err(unusable)?;
        let mut lock =
            File::options().create(true).append(true).open(&lock_path).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                let holder = fs::read_to_string(&lock_path).unwrap_or_default();
                bail!(
                    "another profiler-server (process {}) is using {shown}. Stop it, or choose another --data-dir",
                    holder.trim()
                );
            }
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
        }
        lock.set_len(0)
            .and_then(|()| writeln!(lock, "{}", std::process::id()))
            .map_err(unusable)?;
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Postgres's own folder, with its socket. It exists only once it is complete.
    pub fn cluster(&self) -> PathBuf {
        self.path.join("postgres")
    }

    pub fn log(&self) -> PathBuf {
        self.path.join("postgres.log")
    }

    /// The major version that made the cluster, if there is one.
    pub fn postgres_version(&self) -> anyhow::Result<Option<u32>> {
        let file = self.cluster().join("PG_VERSION");
        match fs::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.cluster().exists() => {
                Ok(None)
            }
            read => {
                read.ok().and_then(|text| text.trim().parse().ok()).map(Some).with_context(|| {
                    format!(
                        "{} holds no Postgres database. Move it away, or choose another --data-dir",
                        self.cluster().display()
                    )
                })
            }
        }
    }
}

fn default() -> anyhow::Result<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return Ok(Path::new("/var/lib").join(NAME));
    }
    let chosen = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = chosen.or_else(|| Some(env::home_dir()?.join(".local/share")));
    Ok(base
        .context("this user has no home folder to keep the database in. Pass --data-dir")?
        .join(NAME))
}
