//! Finds the names of the addresses in a closed window's stacks.

mod cache;
mod debuginfod;
mod file;
mod kernel;
mod open_files;
mod user;
mod weight;

use std::sync::Arc;

pub use self::debuginfod::Debuginfod;
use self::kernel::KernelSymbols;
use self::user::UserSymbols;
use crate::facts::{Names, Stack};
use crate::inspect::watchdog::Watchdog;
use crate::metrics::Metrics;

pub struct SymbolOptions {
    /// The most debug information held at once, unpacked.
    pub debug_bytes: u64,
    pub debuginfod: Option<Debuginfod>,
}

pub struct Namer {
    kernel: KernelSymbols,
    user: UserSymbols,
}

impl Namer {
    pub fn new(options: SymbolOptions, watchdog: Arc<Watchdog>, metrics: Arc<Metrics>) -> Self {
        Self { kernel: KernelSymbols::new(), user: UserSymbols::new(options, watchdog, metrics) }
    }

    /// Of the `private` stacks, not even the ids of the binaries may leave the node.
    pub fn look_up(&mut self, public: &[&Stack], private: &[&Stack]) -> Names {
        let mut names = Names::default();
        for (stacks, may_download) in [(public, true), (private, false)] {
            self.user.look_up(stacks, may_download, &mut names.user);
            for stack in stacks {
                let calls = stack.trace.kernel.iter().map(|address| address.wrapping_sub(1));
                for address in calls.chain(stack.trace.kernel.first().copied()) {
                    names.kernel.entry(address).or_insert_with(|| self.kernel.function(address));
                }
            }
        }
        self.user.tidy();
        self.kernel.tidy();
        names
    }
}
