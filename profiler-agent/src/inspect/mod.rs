//! Answers the accounts' questions about processes. No other stage touches a process, its memory or its files.
//!
//! Whatever is done to a process can hang, as on a mount that has stopped answering. So each process has an inspector
//! of its own, with a mailbox, and a pool of threads runs those that have mail. One that stalls is left behind, and its
//! process gets [`shallow`] answers until it is back.

mod descriptors;
mod files;
mod framework;
mod locks;
mod memory;
mod open_waits;
mod pool;
mod process;
mod runtime;
mod runtimes;
mod service;
pub mod shallow;
mod symbols;
mod tools;
mod unwinder;
mod watchdog;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use profiler_common::control::Settings;

use self::files::{Catalog, Opener};
pub use self::pool::Inspectors;
pub use self::symbols::{Debuginfod, Namer, SymbolOptions};
use self::tools::Tools;
pub use self::watchdog::Watchdog;
use crate::kernel::{Introspection, KernelClock, PageStore, RuntimeMaps};
use crate::metrics::Metrics;

pub struct InspectOptions {
    pub debug_dirs: Vec<PathBuf>,
    /// The most memory for copies of binaries on volumes.
    pub volume_bytes: u64,
    pub watchdog: Arc<Watchdog>,
}

/// The parts of the kernel programs that are the inspectors'.
pub struct KernelParts {
    pub introspection: Introspection,
    pub pages: PageStore,
    pub maps: RuntimeMaps,
    pub settings: Settings,
    pub clock: KernelClock,
}

pub fn start(
    options: InspectOptions,
    kernel: KernelParts,
    metrics: Arc<Metrics>,
) -> Result<Inspectors> {
    let InspectOptions { debug_dirs, volume_bytes, watchdog } = options;
    let KernelParts { introspection, pages, maps, settings, clock } = kernel;
    let introspection = Arc::new(introspection);
    let opener = Opener::new(
        Arc::clone(&introspection),
        debug_dirs,
        volume_bytes,
        Arc::clone(&watchdog),
        Arc::clone(&metrics),
    );
    let catalog = Catalog::start(opener, pages, &watchdog, Arc::clone(&metrics))?;
    let (depth, held_copies) = (settings.max_frames.into(), Arc::default());
    Inspectors::new(Tools {
        catalog,
        introspection,
        maps,
        watchdog,
        clock,
        metrics,
        settings,
        depth,
        held_copies,
    })
}
