//! Installs Python packages, each set in a folder of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command::{Run, announce};
use crate::paths;

/// Gives the folder of the cache in which this Python has these packages. Their programs are in `bin` there.
pub fn ensure(python: &Path, requirements: &[&str]) -> Result<PathBuf> {
    let ask = "import sys; print(sys.implementation.cache_tag)";
    let version = Command::new(python).args(["-c", ask]).read()?;
    let cache = paths::cache()?.join("python");
    let home = cache.join(format!("{}-{version}", requirements.join("-").replace("==", "-")));
    if !home.exists() {
        announce!("Installing {} with pip in {}", requirements.join(", "), home.display());
        fs::create_dir_all(&cache)?;
        // The folder appears whole or not at all.
        let work = tempfile::tempdir_in(&cache)?;
        let complete = work.path().join("complete");
        Command::new(python)
            .args(["-m", "pip", "install", "--quiet", "--no-compile", "--target"])
            .arg(&complete)
            .args(requirements)
            .run()?;
        fs::rename(complete, &home)?;
    }
    Ok(home)
}
