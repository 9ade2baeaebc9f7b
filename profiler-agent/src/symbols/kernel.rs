//! Names kernel addresses.

use std::rc::Rc;

use blazesym::MaybeDefault;
use blazesym::symbolize::source::{Kernel, Source};
use blazesym::symbolize::{Input, Symbolizer};
use lru::LruCache;

use super::original_name;

const UNKNOWN: &str = "[kernel]";
const REMEMBERED: usize = 1 << 15;

pub struct KernelSymbols {
    symbolizer: Symbolizer,
    source: Source<'static>,
    names: LruCache<u64, Rc<str>, rustc_hash::FxBuildHasher>,
}

impl KernelSymbols {
    pub fn new() -> Self {
        // `/proc/kallsyms` is always there, and holds the addresses as they are after relocation.
        let source = Kernel {
            vmlinux: MaybeDefault::None,
            kaslr_offset: Some(0),
            debug_syms: false,
            ..Kernel::default()
        };
        Self {
            symbolizer: Symbolizer::builder()
                .enable_auto_reload(false)
                .enable_code_info(false)
                .build(),
            source: Source::Kernel(source),
            names: LruCache::unbounded_with_hasher(rustc_hash::FxBuildHasher),
        }
    }

    /// The names of a stack, innermost first. That of a wait ends where the thread entered the scheduler.
    pub fn names(&mut self, addresses: &[u64], on_cpu: bool) -> Vec<Rc<str>> {
        // All but an interrupted instruction are return addresses.
        let calls = addresses
            .iter()
            .enumerate()
            .map(|(index, address)| address.wrapping_sub(u64::from(index > 0)));
        let mut names: Vec<Rc<str>> = calls.map(|address| self.name(address)).collect();
        if !on_cpu && let Some(last) = names.iter().rposition(|name| is_switching(name)) {
            names.drain(..=last);
        }
        names
    }

    fn name(&mut self, address: u64) -> Rc<str> {
        if self.names.len() >= REMEMBERED {
            self.names.pop_lru();
        }
        let look_up = || {
            let found = self.symbolizer.symbolize_single(&self.source, Input::AbsAddr(address));
            let found =
                found.inspect_err(|error| tracing::debug!("no kernel symbol: {error:#}")).ok();
            found
                .as_ref()
                .and_then(|found| found.as_sym())
                .map_or(UNKNOWN, |symbol| original_name(&symbol.name))
                .into()
        };
        Rc::clone(self.names.get_or_insert(address, look_up))
    }
}

/// The scheduler's core and the profiler's own hook, which end every wait's stack and say nothing.
fn is_switching(name: &str) -> bool {
    matches!(name, "schedule" | "__schedule" | "__switch_to" | "finish_task_switch")
        || ["bpf_trace_run", "__bpf_trace_sched", "__traceiter_sched"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}
