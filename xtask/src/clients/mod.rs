//! Other projects' programs that talk to the server. The tests find them in `target/clients`.

mod panel;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

pub use self::panel::ensure_panel;
use crate::arch::Arch;
use crate::command::{Run, announce};
use crate::go;
use crate::guest::debian;
use crate::paths::{self, link};
use crate::setup::node::Node;
use crate::setup::packages::{self, Package};
use crate::setup::pip;

/// Grafana's Go client of the querier, Pyroscope's SDK for Python, and OpenTelemetry's classes with gRPC.
const PYTHON_PACKAGES: [&str; 4] =
    ["mcp-grafana==2.1.1", "pyroscope-io==1.4.0", "opentelemetry-proto==1.46.2", "grpcio==1.86.1"];
/// Older revisions of OTLP, and the classes that write them.
const OLD_OTLP: [(&str, &str); 2] =
    [("otlp-1.7", "opentelemetry-proto==1.39.1"), ("otlp-1.9", "opentelemetry-proto==1.41.0")];

pub fn ensure() -> Result<()> {
    fs::create_dir_all(folder())?;
    let (python, packages) = ensure_python_packages()?;
    link(&python, &folder().join("python"))?;
    link(&packages, &folder().join("python-packages"))?;
    for (name, classes) in OLD_OTLP {
        link(&pip::ensure(&python, &[classes])?, &folder().join(name))?;
    }
    // The wheel leaves it to its launcher to make the program executable.
    let client = packages.join("mcp_grafana/bin/mcp-grafana");
    fs::set_permissions(&client, fs::Permissions::from_mode(0o755))?;
    link(&client, &folder().join("mcp-grafana"))?;
    packages::ensure(&[packages::PERF])?;
    link(Node::ensure()?.path(), &folder().join("node"))?;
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
    let python =
        Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).read()?;
    let packages = pip::ensure(Path::new(&python), &PYTHON_PACKAGES)?;
    Ok((python.into(), packages))
}

/// `go tool pprof` builds this command of Go's own source on first use.
fn ensure_pprof() -> Result<PathBuf> {
    let build = |folder: &Path| {
        go::build(go::CURRENT, &folder.join("pprof"))?.arg("cmd/pprof").current_dir(folder).run()
    };
    Ok(cached(&format!("pprof-{}", go::CURRENT), build)?.join("pprof"))
}

/// It is unpacked, as installing Debian's package would start a server.
fn ensure_prometheus() -> Result<PathBuf> {
    let unpack = |archive: &debian::Archive| archive.unpack(&["prometheus"]);
    Ok(debian::fetch("prometheus", "bookworm", Arch::host()?, unpack)?.join("usr/bin/prometheus"))
}
