//! Names kernel addresses.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use profiler_model::names::native;
use rustc_hash::FxHashMap;

use crate::facts::KernelFunction;
use crate::kernel::kallsyms;

const UNKNOWN: &str = "[kernel]";
/// Kernel symbols have no sizes, so an address further than this from one is taken to have none.
const MAX_FUNCTION_BYTES: u64 = 1 << 16;
const RELOAD: Duration = Duration::from_mins(5);
/// Few of the names are ever needed, so they are kept compressed, in blocks of so many.
const BLOCK_NAMES: usize = 128;

pub struct KernelSymbols {
    /// Each function's address, in order.
    addresses: Vec<u64>,
    /// The number of each one's name.
    numbers: Vec<u32>,
    /// The names, each ended by a line break.
    blocks: Vec<Box<[u8]>>,
    /// Those that have been needed since `tidied_at`, by their numbers.
    names: FxHashMap<u32, Arc<str>>,
    /// Where the functions that the kernel marks `__sched` lie.
    primitives: Range<u64>,
    tidied_at: Instant,
    is_incomplete: bool,
}

impl KernelSymbols {
    pub fn new() -> Self {
        let (mut functions, mut text, mut primitives) = (Vec::new(), String::new(), 0..0);
        let (mut blocks, mut packer) =
            (Vec::new(), zstd::bulk::Compressor::new(1).unwrap_or_default());
        let mut pack = |text: &mut String| {
            blocks.push(packer.compress(text.as_bytes()).unwrap_or_default()[..].into());
            text.clear();
        };
        kallsyms::find(|address, name| {
            match name {
                "__sched_text_start" => primitives.start = address,
                "__sched_text_end" => primitives.end = address,
                // Padding before a function, and the addresses of a list that hides them.
                _ if name.starts_with("__pfx_") || address == 0 => {}
                _ => {
                    let Ok(number) = u32::try_from(functions.len()) else {
                        return ControlFlow::Break(());
                    };
                    functions.push((address, number));
                    text.extend([name, "\n"]);
                    if functions.len().is_multiple_of(BLOCK_NAMES) {
                        pack(&mut text);
                    }
                }
            }
            ControlFlow::Continue(())
        });
        pack(&mut text);
        // Of several names for an address, the kernel lists first the one that it prints itself.
        functions.sort_unstable();
        functions.dedup_by_key(|(address, _)| *address);
        let (addresses, numbers) = functions.into_iter().unzip();
        Self {
            addresses,
            numbers,
            blocks,
            names: FxHashMap::default(),
            primitives,
            tidied_at: Instant::now(),
            is_incomplete: false,
        }
    }

    pub fn function(&mut self, address: u64) -> KernelFunction {
        let name = self.name(address);
        self.is_incomplete |= name.is_none();
        KernelFunction {
            name: name.unwrap_or_else(|| UNKNOWN.into()),
            is_scheduling: self.primitives.contains(&address),
        }
    }

    fn name(&mut self, address: u64) -> Option<Arc<str>> {
        let index = self.addresses.partition_point(|start| *start <= address).checked_sub(1)?;
        let number =
            (address - self.addresses[index] < MAX_FUNCTION_BYTES).then(|| self.numbers[index])?;
        if !self.names.contains_key(&number) {
            let block = zstd::decode_all(&*self.blocks[number as usize / BLOCK_NAMES]).ok()?;
            let symbol = str::from_utf8(&block).ok()?.lines().nth(number as usize % BLOCK_NAMES)?;
            self.names.insert(number, native::of_symbol(symbol).into());
        }
        self.names.get(&number).cloned()
    }

    /// An address without a name may lie in a module that was loaded after the symbols were read.
    pub fn tidy(&mut self) {
        if self.tidied_at.elapsed() <= RELOAD {
            return;
        }
        if self.is_incomplete {
            *self = Self::new();
        } else {
            (self.names, self.tidied_at) = (FxHashMap::default(), Instant::now());
        }
    }
}
