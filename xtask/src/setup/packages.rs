//! Debian and Ubuntu packages.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::arch::Arch;
use crate::command::{Run, announce, as_root};
use crate::paths;

/// A package, known to be there by what it provides. Any other way of installing it counts too.
#[derive(Clone, Copy)]
pub struct Package {
    name: &'static str,
    provides: Provides,
}

#[derive(Clone, Copy)]
enum Provides {
    Program(&'static str),
    File(&'static str),
    Postgres,
}

/// For C dependencies, and for the workloads that the end-to-end crate builds.
pub const BUILD_TOOLS: &[Package] = &[
    Package::with_program("g++", "g++"),
    Package::with_program("binutils", "objcopy"),
    Package::with_program("xz-utils", "xz"),
    Package::with_program("musl-tools", "musl-gcc"),
];

pub const BROWSER: &[Package] = &[
    Package::with_program("chromium", "chromium"),
    Package::with_program("fontconfig", "fc-list"),
];

pub const POSTGRES: Package = Package { name: "postgresql", provides: Provides::Postgres };

/// The server's tests make certificates, speak TLS, open a terminal and pool connections with these.
pub const SERVER_CLIENTS: [Package; 4] = [
    OPENSSL,
    Package::with_program("curl", "curl"),
    Package::with_program("bsdutils", "script"),
    Package::with_file("pgbouncer", "/usr/sbin/pgbouncer"),
];

/// The rules that are derived from machine code are compared with these files' own.
pub const ORACLES: [Package; 3] = [
    Package::with_file("python3", "/usr/bin/python3"),
    Package::with_file("libc6-arm64-cross", "/usr/aarch64-linux-gnu/lib/libc.so.6"),
    Package::with_file("libstdc++6-arm64-cross", "/usr/aarch64-linux-gnu/lib/libstdc++.so.6"),
];

pub const PERF: Package = Package::with_program("linux-perf", "perf");
pub const OPENSSL: Package = Package::with_program("openssl", "openssl");

pub const BINDFS: Package = Package::with_program("bindfs", "bindfs");

pub const MKE2FS: Package = Package::with_program("e2fsprogs", "mke2fs");

impl Package {
    pub const fn with_program(name: &'static str, program: &'static str) -> Self {
        Self { name, provides: Provides::Program(program) }
    }

    pub const fn with_file(name: &'static str, path: &'static str) -> Self {
        Self { name, provides: Provides::File(path) }
    }

    pub fn qemu(arch: Arch) -> Self {
        match arch {
            Arch::X86_64 => Self::with_program("qemu-system-x86", "qemu-system-x86_64"),
            Arch::Aarch64 => Self::with_program("qemu-system-arm", "qemu-system-aarch64"),
        }
    }

    /// C and C++ compilers for `arch`, with its C library.
    pub fn compilers(arch: Arch) -> Self {
        match arch {
            Arch::X86_64 => Self::with_program("g++-x86-64-linux-gnu", "x86_64-linux-gnu-g++"),
            Arch::Aarch64 => Self::with_program("g++-aarch64-linux-gnu", "aarch64-linux-gnu-g++"),
        }
    }

    fn is_installed(&self) -> bool {
        match self.provides {
            Provides::Program(name) => paths::program(name).is_some(),
            Provides::File(path) => Path::new(path).exists(),
            // Debian keeps the server's programs off PATH, in a folder for each version.
            Provides::Postgres => {
                let mut versions =
                    fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
                versions.any(|version| version.path().join("bin/initdb").exists())
                    || paths::program("initdb").is_some()
            }
        }
    }
}

pub fn ensure(packages: &[Package]) -> Result<()> {
    let mut missing: Vec<_> =
        packages.iter().filter(|package| !package.is_installed()).map(|it| it.name).collect();
    missing.sort_unstable();
    missing.dedup();
    if missing.is_empty() {
        return Ok(());
    }
    install(&missing)
}

pub fn install(packages: &[&str]) -> Result<()> {
    let names = packages.join(", ");
    ensure!(
        paths::program("apt-get").is_some(),
        "this system has no apt-get: install its equivalents of Debian's {names}, and try again"
    );
    announce!("Installing {names} with apt-get, as root");
    // One unreachable third-party source fails the update, yet leaves the other lists usable.
    if let Err(error) = apt_get()?.arg("update").run() {
        announce!("{error}; going on with the lists at hand");
    }
    apt_get()?.args(["install", "--yes", "--no-install-recommends"]).args(packages).run()
}

fn apt_get() -> Result<Command> {
    let mut command = as_root("env")?;
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    command.args(["-o", "DPkg::Lock::Timeout=600"]);
    Ok(command)
}
