//! Installs what is missing, and says so. With nothing missing it prints nothing and needs no root.

pub mod conda;
pub mod linker;
mod node;
pub mod packages;
mod toolchain;

use anyhow::Result;

pub use self::node::Node;
use self::packages::Package;
pub use self::toolchain::ensure_lint_tools;
use crate::command::announce;
use crate::page;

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
