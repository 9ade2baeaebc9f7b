//! Names kernel addresses.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use blazesym::MaybeDefault;
use blazesym::symbolize::source::{Kernel, Source};
use blazesym::symbolize::{Input, Symbolizer};
use lru::LruCache;

use super::name;
use crate::label::WaitReason;

const UNKNOWN: &str = "[kernel]";
/// Kernel symbols have no sizes, so an address further than this from one is taken to have none.
const MAX_FUNCTION_BYTES: usize = 1 << 16;
const RELOAD: Duration = Duration::from_mins(5);
const REMEMBERED: usize = 1 << 15;

pub struct KernelSymbols {
    symbolizer: Symbolizer,
    source: Source<'static>,
    names: LruCache<u64, Rc<str>, rustc_hash::FxBuildHasher>,
    primitives: Range<u64>,
    read_at: Instant,
    is_incomplete: bool,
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
                .enable_demangling(false)
                .build(),
            source: Source::Kernel(source),
            names: LruCache::unbounded_with_hasher(rustc_hash::FxBuildHasher),
            primitives: sleeping_primitives().unwrap_or_default(),
            read_at: Instant::now(),
            is_incomplete: false,
        }
    }

    /// The names of a running thread's stack, innermost first.
    pub fn running(&mut self, addresses: &[u64]) -> Vec<Rc<str>> {
        // All but the interrupted instruction are return addresses.
        let calls = addresses
            .iter()
            .enumerate()
            .map(|(index, address)| address.wrapping_sub(u64::from(index > 0)));
        calls.map(|address| self.name(address)).collect()
    }

    /// The same for a wait, and its reason, given what its call `suggests`.
    ///
    /// The kernel leaves its sleeping primitives, such as `schedule_timeout`, out of the stack of a thread
    /// that is not running. They are left out here too, so that a wait looks the same whether it was seen
    /// while open or as it ended.
    pub fn waiting(
        &mut self,
        addresses: &[u64],
        suggests: Option<WaitReason>,
    ) -> (Vec<Rc<str>>, Option<WaitReason>) {
        let mut frames: Vec<_> =
            addresses.iter().map(|address| (address, self.name(address.wrapping_sub(1)))).collect();
        if let Some(last) = frames.iter().rposition(|(_, name)| is_switching(name)) {
            frames.drain(..=last);
        }
        let reason = WaitReason::decide(suggests, frames.iter().map(|(_, name)| &**name));
        frames.retain(|(address, _)| !self.primitives.contains(address));
        (frames.into_iter().map(|(_, name)| name).collect(), reason)
    }

    fn name(&mut self, address: u64) -> Rc<str> {
        if let Some(name) = self.names.get(&address) {
            return Rc::clone(name);
        }
        let found = self.symbolizer.symbolize_single(&self.source, Input::AbsAddr(address));
        let found = found.inspect_err(|error| tracing::debug!("no kernel symbol: {error:#}")).ok();
        let symbol = found.as_ref().and_then(|found| found.as_sym());
        let symbol = symbol.filter(|symbol| symbol.offset < MAX_FUNCTION_BYTES);
        self.is_incomplete |= symbol.is_none();
        let name = Rc::from(symbol.map_or(UNKNOWN.into(), |symbol| name::of_symbol(&symbol.name)));
        if self.names.len() >= REMEMBERED {
            self.names.pop_lru();
        }
        self.names.put(address, Rc::clone(&name));
        name
    }

    /// An address without a name may lie in a module that was loaded after the symbols were read.
    pub fn tidy(&mut self) {
        if self.is_incomplete && self.read_at.elapsed() > RELOAD {
            *self = Self::new();
        }
    }
}

/// Where the functions that the kernel marks `__sched` lie.
fn sleeping_primitives() -> Option<Range<u64>> {
    let mut lines = BufReader::with_capacity(1 << 16, File::open("/proc/kallsyms").ok()?)
        .lines()
        .map_while(Result::ok);
    let mut address_of = |name: &str| {
        let line = lines.find(|line| line.ends_with(name))?;
        u64::from_str_radix(line.split(' ').next()?, 16).ok()
    };
    Some(address_of(" __sched_text_start")?..address_of(" __sched_text_end")?)
}

/// The scheduler's core and the profiler's own hook, which end every wait's stack and say nothing.
fn is_switching(name: &str) -> bool {
    matches!(name, "schedule" | "__schedule" | "__switch_to" | "finish_task_switch")
        || ["bpf_trace_run", "__bpf_trace_sched", "__traceiter_sched"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}
