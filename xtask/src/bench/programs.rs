//! Installs the programs that `cargo xtask bench programs` profiles. None of the packages starts a service.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::arch::Arch;
use crate::command::{Run, announce};
use crate::guest::debian;
use crate::paths;
use crate::setup::packages::{self, Package};
use crate::setup::{conda, pip};

const FROM_APT: [Package; 12] = [
    packages::OPENSSL,
    packages::PERF,
    Package::with_program("curl", "curl"),
    Package::with_program("ffmpeg", "ffmpeg"),
    Package::with_program("gcc", "gcc"),
    // It names the functions in which threads begin, by which perf's stacks are judged.
    Package::with_file("libc6-dbg", "/usr/share/doc/libc6-dbg"),
    Package::with_program("musl", "ld-musl-config"),
    Package::with_program("ripgrep", "rg"),
    Package::with_program("ruby", "ruby"),
    Package::with_program("uwsgi-plugin-python3", "uwsgi_python3"),
    Package::with_program("wrk", "wrk"),
    Package::with_program("zstd", "zstd"),
];

/// Each package, and its program. Installed, nginx would start, and busybox would rebuild the initramfs.
const UNPACKED: [(&str, &str); 3] =
    [("etcd-server", "usr/bin/etcd"), ("nginx", "usr/sbin/nginx"), ("busybox", "bin/busybox")];

const FROM_CONDA: [(&str, &[&str]); 5] = [
    ("etcd=3", &["etcd"]),
    ("meilisearch=1", &["meilisearch"]),
    ("postgresql=17", &["initdb", "pgbench", "postgres"]),
    ("python=3.12", &["python3"]),
    ("redis-server=8", &["redis-benchmark", "redis-cli", "redis-server"]),
];

/// Their makers publish builds against musl: Ninja's is linked dynamically, and ruff's statically.
const MUSL_WHEELS: [(&str, &str); 2] = [("ninja==1.13.2", "ninja"), ("ruff==0.17.8", "ruff")];
const NUMPY: &str = "numpy==2.4.6";

/// Gives a folder of the cache. `bin` in it has links to the programs that are not on `PATH`, and `python` has NumPy.
pub fn ensure() -> Result<PathBuf> {
    let (folder, arch) = (paths::cache()?.join("programs"), Arch::host()?);
    let bin = folder.join("bin");
    fs::create_dir_all(&bin)?;
    packages::ensure(&FROM_APT)?;

    let unpack = |archive: &debian::Archive| archive.unpack(&UNPACKED.map(|(package, _)| package));
    let root = debian::fetch("programs", "bookworm", arch, unpack)?;
    for (name, path) in UNPACKED {
        paths::link(&root.join(path), &bin.join(name))?;
    }

    let prefix = folder.join("conda");
    ensure_conda(&prefix)?;
    for name in conda_programs() {
        paths::link(&prefix.join("bin").join(name), &bin.join(name))?;
    }

    let python = prefix.join("bin/python3");
    paths::link(&pip::ensure(&python, &[NUMPY])?, &folder.join("python"))?;
    let musl = format!("--platform=musllinux_1_2_{}", arch.name());
    for (requirement, name) in MUSL_WHEELS {
        let home = pip::ensure(&python, &[requirement, "--no-deps", &musl])?;
        paths::link(&home.join("bin").join(name), &bin.join(name))?;
    }
    Ok(folder)
}

fn ensure_conda(prefix: &Path) -> Result<()> {
    if conda_programs().all(|name| prefix.join("bin").join(name).exists()) {
        return Ok(());
    }
    let packages = FROM_CONDA.map(|(package, _)| package);
    let names = packages.join(", ");
    ensure!(
        paths::program("micromamba").is_some(),
        "put micromamba on PATH to get conda-forge's {names}"
    );
    announce!("Installing conda-forge's {names} in {}", prefix.display());
    conda::create(prefix)?.args(["--no-pyc", "pip"]).args(packages).run()
}

fn conda_programs() -> impl Iterator<Item = &'static &'static str> {
    FROM_CONDA.into_iter().flat_map(|(_, programs)| programs)
}
