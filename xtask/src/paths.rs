//! Where the checkout, its build products and the download cache are.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result};

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the checkout")
}

pub fn target() -> PathBuf {
    checkout().join(variable("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Downloads live outside the checkout, so that they outlast `cargo clean` and serve every clone.
pub fn cache() -> Result<PathBuf> {
    let caches = variable("XDG_CACHE_HOME")
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home folder to cache downloads in: set XDG_CACHE_HOME")?;
    Ok(caches.join("cluster-profiler"))
}

/// Finds a program on `PATH`, or in the system folders that only root's `PATH` has on Debian.
pub fn program(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

/// Makes `link` point to `original`, unless it does.
pub fn link(original: &Path, link: &Path) -> Result<()> {
    if fs::read_link(link).is_ok_and(|current| current == original) {
        return Ok(());
    }
    match fs::remove_file(link) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => symlink(original, link),
    }
    .with_context(|| format!("cannot make the link {}", link.display()))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
