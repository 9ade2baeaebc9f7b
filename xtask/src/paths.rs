//! Where the checkout, its build products and the download cache are.

use std::env;
use std::path::{Path, PathBuf};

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

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
