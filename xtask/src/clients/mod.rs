//! Other projects' programs that talk to the server. The tests find them in `target/clients`.

mod panel;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

pub use self::panel::ensure_panel;
use crate::arch::Arch;
use crate::command::{Run, announce};
use crate::guest::debian;
use crate::paths::{self, link};
use crate::setup::conda;
use crate::setup::packages::{self, Package};

/// Grafana's Go client of the querier, and Pyroscope's SDK for Python.
const PYTHON_PACKAGES: [&str; 2] = ["mcp-grafana==2.1.1", "pyroscope-io==1.4.0"];
const GO: &str = "go-nocgo=1.26";

pub fn ensure() -> Result<()> {
    fs::create_dir_all(folder())?;
    let (python, packages) = ensure_python_packages()?;
    link(&python, &folder().join("python"))?;
    link(&packages, &folder().join("python-packages"))?;
    // The wheel leaves it to its launcher to make the program executable.
    let client = packages.join("mcp_grafana/bin/mcp-grafana");
    fs::set_permissions(&client, fs::Permissions::from_mode(0o755))?;
    link(&client, &folder().join("mcp-grafana"))?;
    link(&ensure_pprof()?, &folder().join("pprof"))?;
    link(&ensure_prometheus()?, &folder().join("prometheus"))
}

fn folder() -> PathBuf {
    paths::target().join("clients")
}

/// Gives the folder of the cache that has this name. If it is missing, `fill` makes it, whole or not at all.
fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = paths::cache()?.join("clients");
    let home = cache.join(name);
    if !home.exists() {
        announce!("Installing {}", home.display());
        fs::create_dir_all(&cache)?;
        let work = tempfile::tempdir_in(&cache)?;
        let complete = work.path().join("complete");
        fs::create_dir(&complete)?;
        fill(&complete)?;
        fs::rename(complete, &home)?;
    }
    Ok(home)
}

/// Gives the interpreter, which root's `PATH` may lack, and the folder of the packages.
fn ensure_python_packages() -> Result<(PathBuf, PathBuf)> {
    packages::ensure(&[Package::with_program("python3-pip", "pip3")])?;
    let ask = |expression| {
        Command::new("python3").args(["-c", &format!("import sys; print({expression})")]).read()
    };
    let (python, version) = (ask("sys.executable")?, ask("sys.implementation.cache_tag")?);
    let name = format!("{}-{version}", PYTHON_PACKAGES.join("-").replace("==", "-"));
    let install = |folder: &Path| {
        Command::new(&python)
            .args(["-m", "pip", "install", "--quiet", "--no-compile", "--target"])
            .arg(folder)
            .args(PYTHON_PACKAGES)
            .run()
    };
    let packages = cached(&name, install)?;
    Ok((python.into(), packages))
}

/// `go tool pprof` builds this command of Go's own source on first use. Only the result is kept.
fn ensure_pprof() -> Result<PathBuf> {
    let build = |folder: &Path| {
        ensure!(
            paths::program("micromamba").is_some(),
            "pprof is missing. Put micromamba on PATH to build it with conda-forge's {GO}"
        );
        let work = tempfile::tempdir_in(folder)?;
        let prefix = work.path().join("go");
        conda::create(&prefix)?.arg(GO).run()?;
        Command::new(prefix.join("bin/go"))
            .args(["build", "-o"])
            .arg(folder.join("pprof"))
            .arg("cmd/pprof")
            .current_dir(work.path())
            .env_remove("GOROOT")
            .env("GOCACHE", work.path().join("cache"))
            .envs([("CGO_ENABLED", "0"), ("GOTOOLCHAIN", "local"), ("GOPROXY", "off")])
            .run()
    };
    Ok(cached(&format!("pprof-{}", GO.replace('=', "-")), build)?.join("pprof"))
}

/// It is unpacked, as installing Debian's package would start a server.
fn ensure_prometheus() -> Result<PathBuf> {
    let unpack = |archive: &debian::Archive| archive.unpack(&["prometheus"]);
    Ok(debian::fetch("prometheus", "bookworm", Arch::host()?, unpack)?.join("usr/bin/prometheus"))
}
