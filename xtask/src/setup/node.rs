//! Finds or installs a Node.js that can build the page.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use anyhow::{Context, Result, ensure};

use super::conda;
use super::packages::{self, Package};
use crate::command::{Run, announce};
use crate::paths;

/// The server's build script has the same.
const OLDEST: (u32, u32) = (18, 18);

/// The program `node`, which comes with an `npm`.
pub struct Node(PathBuf);

impl Node {
    /// Gives the one on `PATH`, which apt installs if there is none. If that is too old, conda-forge's.
    pub fn ensure() -> Result<Self> {
        // The server's build script looks here after it has looked on `PATH`.
        let prefix = paths::cache()?.join("node");
        let cached = prefix.join("bin/node");
        if paths::program("node").is_none() && !cached.exists() {
            packages::ensure(&[Package::with_program("nodejs", "node")])?;
        }
        if let Some(node) = paths::program("node").filter(|node| is_recent(node)) {
            packages::ensure(&[Package::with_program("npm", "npm")])?;
            return Ok(Self(node));
        }
        if !is_recent(&cached) {
            let (major, minor) = OLDEST;
            ensure!(
                paths::program("micromamba").is_some(),
                "the server's page takes Node.js {major}.{minor} or later, and this system's is \
                 older. Put a newer `node` and its `npm` first on PATH, or put micromamba there to \
                 get conda-forge's, or set PROFILER_NO_PAGE=1 to build without the page"
            );
            announce!("Node.js is too old here. Installing conda-forge's in {}", prefix.display());
            conda::create(&prefix)?.arg("nodejs>=20").run()?;
        }
        Ok(Self(cached))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Runs `node`, `npm` or a script, all of which look for Node.js on `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let own = self.0.parent().context("a program is in a folder")?.to_owned();
        let path = env::var_os("PATH").unwrap_or_default();
        let mut command = Command::new(program);
        command.env("PATH", env::join_paths(iter::once(own).chain(env::split_paths(&path)))?);
        Ok(command)
    }
}

fn is_recent(node: &Path) -> bool {
    Command::new(node).arg("--version").read().is_ok_and(|text| version(&text) >= Some(OLDEST))
}

fn version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.strip_prefix('v')?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        let texts = ["v12.22.9", "v18.9.1", "v18.18.0", "v20.1.0", "v100.0.0", "other"];
        let recent = texts.map(|text| version(text) >= Some(OLDEST));
        assert_eq!(recent, [false, false, true, true, true, false]);
    }
}
