//! What the inspectors share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use profiler_common::control::Settings;

use crate::inspect::files::Catalog;
use crate::inspect::watchdog::Watchdog;
use crate::kernel::{Introspection, KernelClock, RuntimeMaps};
use crate::metrics::Metrics;

pub struct Tools {
    pub catalog: Arc<Catalog>,
    pub introspection: Arc<Introspection>,
    pub maps: RuntimeMaps,
    pub watchdog: Arc<Watchdog>,
    pub clock: KernelClock,
    pub metrics: Arc<Metrics>,
    pub settings: Settings,
    /// The most user frames in a stack, which a capture can raise.
    pub depth: AtomicU64,
    /// Each stack copy that waits for rules holds a clone, which counts them.
    pub held_copies: Arc<()>,
}

impl Tools {
    pub fn max_frames(&self) -> u64 {
        self.depth.load(Ordering::Relaxed)
    }
}
