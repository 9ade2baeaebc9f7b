//! Installs what is missing, and says so. With nothing missing it prints nothing and needs no root.

pub mod conda;
pub mod linker;
pub mod node;
pub mod packages;
pub mod pip;
mod toolchain;

use std::path::PathBuf;

use anyhow::Result;

pub use self::node::Node;
use self::packages::Package;
pub use self::toolchain::ensure_lint_tools;
use crate::command::{Run, announce};
use crate::{cargo, page, paths};

/// Installs what any build of the workspace needs, and `extra`.
pub fn ensure(extra: &[Package]) -> Result<()> {
    packages::ensure(&[packages::BUILD_TOOLS, extra].concat())?;
    if page::is_left_out() {
        announce!("PROFILER_NO_PAGE is set, so the server will have only its API, and no page");
    } else {
        Node::ensure()?;
    }
    toolchain::ensure_rust_src()?;
    linker::ensure()
}

/// Builds a crate's program into `NAME-VERSION` in the cache, unless it is there, and gives its path.
pub fn cargo_install(name: &str, version: &str, program: &str) -> Result<PathBuf> {
    let prefix = paths::cache()?.join(format!("{name}-{version}"));
    let path = prefix.join("bin").join(program);
    if !path.exists() {
        announce!("Installing {name} {version} in {}, which takes a few minutes", prefix.display());
        cargo::command()
            .args(["install", name, "--locked", "--version", version, "--root"])
            .arg(prefix)
            .run()?;
    }
    Ok(path)
}
