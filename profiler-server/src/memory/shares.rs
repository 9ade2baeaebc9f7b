//! Divides `--max-memory`.

use std::num::NonZeroUsize;

use crate::limits::Limits;

/// The program's code, and the stacks of its threads.
const OUTSIDE_THE_HEAP: usize = 48 << 20;
/// What a connection is allowed for. An idle one takes less than a quarter of it.
const CONNECTION_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shares {
    /// The budget. A fifth is left over, for what the allocator rounds up or has yet to give back.
    pub heap_bytes: usize,
    pub cache_entries: NonZeroUsize,
    pub query_cache_bytes: usize,
    pub connections: usize,
}

impl Shares {
    /// The caches are halved until they take at most half of the heap.
    pub fn of(limits: &Limits) -> Self {
        let heap_bytes = limits.max_memory.saturating_sub(OUTSIDE_THE_HEAP) / 5 * 4;
        let (mut entries, mut query_cache_bytes) =
            (limits.cache_entries.get(), limits.query_cache_size);
        while id_cache_bytes(entries).saturating_add(query_cache_bytes) > heap_bytes / 2 {
            if id_cache_bytes(entries) > query_cache_bytes {
                entries /= 2;
            } else {
                query_cache_bytes /= 2;
            }
        }
        Self {
            heap_bytes,
            cache_entries: NonZeroUsize::new(entries).unwrap_or(NonZeroUsize::MIN),
            query_cache_bytes,
            connections: (limits.max_memory / CONNECTION_BYTES).min(1 << 20),
        }
    }
}

/// Four caches of two hash tables. Each has a power of two of places of 33 bytes, and fills seven eighths of them.
fn id_cache_bytes(entries: usize) -> usize {
    let places = (entries.div_ceil(2).div_ceil(7)).saturating_mul(8).checked_next_power_of_two();
    places.map_or(usize::MAX, |places| places.saturating_mul(4 * 2 * 33))
}
