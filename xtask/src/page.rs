//! The page in `web/`: its linters and tests. The server's build script builds it.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::command::Run;
use crate::paths::{self, link};
use crate::setup::{Node, packages};

/// As the server's build script reads it.
pub fn is_left_out() -> bool {
    env::var_os("PROFILER_NO_PAGE").is_some_and(|value| !value.is_empty() && value != "0")
}

pub fn lint() -> Result<()> {
    npm()?.args(["run", "--silent", "lint"]).run()
}

pub fn run_unit_tests(filter: Option<&str>) -> Result<()> {
    let filter = filter.into_iter().flat_map(|filter| ["--testNamePattern", filter]);
    npm()?.args(["run", "--silent", "test", "--"]).args(filter).run()
}

/// The suite runs as root, whose `PATH` may lack the user's programs, so it finds them in `target/browser`.
pub fn ensure_browser() -> Result<()> {
    packages::ensure(packages::BROWSER)?;
    let node = ensure_built()?;
    let links = paths::target().join("browser");
    fs::create_dir_all(&links)?;
    link(node.path(), &links.join("node"))?;
    link(&paths::program("chromium").context("it was just installed")?, &links.join("chromium"))
}

/// Also installs the packages. It does nothing while they and the page are up to date.
fn ensure_built() -> Result<Node> {
    let node = Node::ensure()?;
    // The server's build script takes the same lock.
    let turn = fs::File::create(folder().join(".build.lock"))?;
    turn.lock()?;
    node.command("node")?.arg(folder().join("build.js")).run()?;
    Ok(node)
}

fn npm() -> Result<Command> {
    let mut npm = ensure_built()?.command("npm")?;
    npm.current_dir(folder());
    Ok(npm)
}

fn folder() -> PathBuf {
    paths::checkout().join("web")
}
