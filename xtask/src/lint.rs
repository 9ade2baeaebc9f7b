//! Formatting and linters, for the host, the kernel programs and the page.

use anyhow::Result;

use crate::arch::Arch;
use crate::command::{Run, announce};
use crate::{cargo, page, paths, python, setup};

const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

pub fn run() -> Result<()> {
    setup::ensure(&[])?;
    setup::ensure_lint_tools()?;

    announce!("Checking the formatting");
    cargo::command().args(["fmt", "--all", "--check"]).run()?;

    announce!("Running Prettier and tsc on the page, and ESLint on all scripts");
    page::lint()?;

    announce!("Running ruff on the Python workloads");
    python::lint()?;

    announce!("Running clippy on the workspace");
    cargo::command()
        .args(["clippy", "--all-targets"])
        .args(cargo::WHOLE_WORKSPACE)
        .args(DENY_WARNINGS)
        .run()?;

    announce!("Running clippy on the kernel programs");
    lint_kernel_programs()
}

/// For the host the crate is empty, so it is checked the way the agent's build script builds it.
fn lint_kernel_programs() -> Result<()> {
    let arch = format!("--cfg=bpf_target_arch=\"{}\"", Arch::host()?.name());
    cargo::command()
        .args(["clippy", "-p", "profiler-ebpf", "--profile", "ebpf"])
        .args(["--target", "bpfel-unknown-none", "-Zbuild-std=core", "--target-dir"])
        .arg(paths::target().join("ebpf"))
        .args(DENY_WARNINGS)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", setup::linker::path()?)
        .env("CARGO_ENCODED_RUSTFLAGS", [&arch, "-Cdebuginfo=2", "-Clink-arg=--btf"].join("\x1f"))
        .run()
}
