//! Builds with cargo, and finds what it built.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::arch::Arch;
use crate::command::Run;
use crate::paths;

/// The crate of the end-to-end tests and their workloads.
pub const END_TO_END: &str = "profiler-e2e";

/// Every host build of the tests selects the same packages and features. Cargo unifies features
/// over the selection, so a narrower one would compile many dependencies a second time.
pub const WHOLE_WORKSPACE: [&str; 3] = ["--workspace", "--features", "profiler-e2e/guest"];

/// Cargo in the checkout, as it would run from a shell.
pub fn command() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(paths::checkout());
    // `cargo run` describes xtask's package in these. Build scripts that watch them (ring's does)
    // would run again whenever builds alternate between xtask and a shell.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

pub struct Executable {
    /// The name of its cargo target.
    pub name: String,
    pub path: PathBuf,
    pub package_folder: PathBuf,
    pub is_test: bool,
}

impl Executable {
    pub fn is_end_to_end(&self) -> bool {
        self.package_folder.ends_with(END_TO_END)
    }
}

/// What one run of `cargo build` produced.
#[derive(Default)]
pub struct Build {
    executables: Vec<Executable>,
    workloads: Option<PathBuf>,
}

impl Build {
    /// Runs a `cargo build` command.
    pub fn of(cargo: &mut Command) -> Result<Self> {
        let messages = cargo.arg("--message-format=json-render-diagnostics").read()?;
        let mut build = Self::default();
        for line in messages.lines() {
            build.note(&serde_json::from_str(line).context("cargo's output is not JSON")?);
        }
        Ok(build)
    }

    /// Every program and test of the workspace, for this machine.
    pub fn for_host() -> Result<Self> {
        Self::of(command().args(["build", "--bins", "--tests"]).args(WHOLE_WORKSPACE))
    }

    /// The agent and the given end-to-end tests, for another architecture.
    ///
    /// The standard library is built from `rust-src`, which the kernel programs need anyway.
    pub fn for_foreign(arch: Arch, tests: &[&str]) -> Result<Self> {
        let mut cargo = command();
        cargo
            .args(["build", "-p", "profiler-agent", "-p", END_TO_END, "--bins"])
            .args(tests.iter().flat_map(|test| ["--test", test]))
            .args(["--features", "profiler-e2e/guest", "-Zbuild-std", "--target"])
            .arg(arch.rust_target())
            .arg("--config")
            .arg(format!("target.{}.linker='{}'", arch.rust_target(), arch.gcc()))
            // The profile applies to the standard library too, which unoptimized is too slow to
            // emulate. The Rust workload stays as it is on the host, with all of its frames.
            .args(["--config", "profile.dev.opt-level=1"])
            .args(["--config", "profile.dev.package.profiler-e2e.opt-level=0"])
            // Build scripts watch RUSTC_BOOTSTRAP, so a shared folder would be rebuilt each time.
            .arg("--target-dir")
            .arg(paths::target().join(arch.name()))
            .env("RUSTC_BOOTSTRAP", "1");
        Self::of(&mut cargo)
    }

    pub fn executables(&self) -> &[Executable] {
        &self.executables
    }

    pub fn program(&self, name: &str) -> Result<&Path> {
        let found = self.executables.iter().find(|it| !it.is_test && it.name == name);
        Ok(&found.with_context(|| format!("cargo built no program `{name}`"))?.path)
    }

    pub fn end_to_end_test(&self, name: &str) -> Result<&Path> {
        let mut tests = self.executables.iter().filter(|it| it.is_test && it.is_end_to_end());
        let found = tests.find(|it| it.name == name);
        Ok(&found.with_context(|| format!("cargo built no test `{name}`"))?.path)
    }

    /// The folder of the C and C++ workloads.
    pub fn workloads(&self) -> Result<&Path> {
        self.workloads.as_deref().context("cargo built no workloads")
    }

    fn note(&mut self, message: &Value) {
        let text = |pointer| message.pointer(pointer).and_then(Value::as_str);
        if let (Some(path), Some(name), Some(manifest)) =
            (text("/executable"), text("/target/name"), text("/manifest_path"))
        {
            self.executables.push(Executable {
                name: name.to_owned(),
                path: path.into(),
                package_folder: Path::new(manifest).parent().unwrap_or(paths::checkout()).into(),
                is_test: message["profile"]["test"] == true,
            });
        }
        if let (Some(folder), Some(package)) = (text("/out_dir"), text("/package_id"))
            && package.contains(&format!("/{END_TO_END}#"))
        {
            self.workloads = Some(folder.into());
        }
    }
}
