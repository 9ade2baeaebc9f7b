//! Installs what is missing, and says so. With nothing missing it prints nothing and needs no root.

pub mod conda;
pub mod linker;
pub mod packages;
mod toolchain;

use anyhow::Result;

use self::packages::Package;
pub use self::toolchain::ensure_lint_tools;
use crate::page;

/// Installs what any build of the workspace needs, and `extra`.
pub fn ensure(extra: &[Package]) -> Result<()> {
    let node = if page::is_left_out() { &[] } else { packages::NODE };
    packages::ensure(&[packages::BUILD_TOOLS, node, extra].concat())?;
    toolchain::ensure_rust_src()?;
    linker::ensure()
}
