//! The linker of the kernel programs.

use std::path::PathBuf;

use anyhow::Result;

use crate::paths;

/// The last release that borrows rustc's own LLVM. Later ones need LLVM installed on the system.
pub const VERSION: &str = "0.10.4";

/// The agent's build script looks here before it looks on `PATH`.
pub fn path() -> Result<PathBuf> {
    Ok(prefix()?.join("bin/bpf-linker"))
}

pub fn ensure() -> Result<()> {
    super::cargo_install("bpf-linker", VERSION, "bpf-linker").map(drop)
}

fn prefix() -> Result<PathBuf> {
    Ok(paths::cache()?.join(format!("bpf-linker-{VERSION}")))
}
