//! The page in `web/`: its linters and tests. The server's build script builds it.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::command::Run;
use crate::paths::{self, link};
use crate::setup::packages;

/// As the server's build script reads it.
pub fn is_left_out() -> bool {
    env::var_os("PROFILER_NO_PAGE").is_some_and(|value| !value.is_empty() && value != "0")
}

pub fn lint() -> Result<()> {
    ensure_built()?;
    npm().args(["run", "--silent", "lint"]).run()
}

pub fn run_unit_tests(filter: Option<&str>) -> Result<()> {
    ensure_built()?;
    let filter = filter.into_iter().flat_map(|filter| ["--testNamePattern", filter]);
    npm().args(["run", "--silent", "test", "--"]).args(filter).run()
}

/// The suite runs as root, whose `PATH` may lack the user's programs, so it finds them in `target/browser`.
pub fn ensure_browser() -> Result<()> {
    packages::ensure(packages::BROWSER)?;
    ensure_built()?;
    let links = paths::target().join("browser");
    fs::create_dir_all(&links)?;
    ["node", "chromium"].into_iter().try_for_each(|name| {
        link(&paths::program(name).context("it was just installed")?, &links.join(name))
    })
}

/// Also installs the packages. It does nothing while they and the page are up to date.
fn ensure_built() -> Result<()> {
    packages::ensure(packages::NODE)?;
    // The server's build script takes the same lock.
    let turn = fs::File::create(folder().join(".build.lock"))?;
    turn.lock()?;
    Command::new("node").arg(folder().join("build.js")).run()
}

fn npm() -> Command {
    let mut npm = Command::new("npm");
    npm.current_dir(folder());
    npm
}

fn folder() -> PathBuf {
    paths::checkout().join("web")
}
