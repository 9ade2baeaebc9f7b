//! Counts the bytes that threads allocate and touch, and chooses which of them get a stack.

use bytemuck::{Pod, Zeroable};
use profiler_unwind::{End, Memory};

use crate::sampler::Sampler;

/// What is counted in bytes. The value indexes [`Bytes`].
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum MemoryUse {
    /// Objects on a JVM's heap.
    Allocated,
    /// Pages that the kernel had to find for the process.
    Faulted,
}

impl MemoryUse {
    /// In the order of their values.
    pub const ALL: [Self; 2] = [Self::Allocated, Self::Faulted];
}

/// A number for each [`MemoryUse`].
pub type Bytes = [u64; 2];

/// One thread's bytes so far. Only the thread itself writes them.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ByteCounts {
    /// The last window boundary that anything was counted after.
    boundary: u64,
    all: Bytes,
    at_boundary: Bytes,
}

impl ByteCounts {
    /// `boundary` is the end of the agent's current window.
    #[inline(always)]
    pub fn add(&mut self, usage: MemoryUse, bytes: u64, now: u64, boundary: u64) {
        if boundary <= now && self.boundary != boundary {
            self.at_boundary = self.all;
            self.boundary = boundary;
        }
        self.all[usage as usize] = self.all[usage as usize].wrapping_add(bytes);
    }

    /// The counts at a boundary, or at the time of the reading.
    pub fn at(&self, time: u64) -> Bytes {
        if time <= self.boundary { self.at_boundary } else { self.all }
    }
}

/// Chooses bytes in proportion and without bias. A thread gets about one stack a period, and more in a burst.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ByteSampler {
    sampler: Sampler,
    /// Each stack adds a period to this time.
    busy_until: u64,
    /// It varies the threshold, which a program's own rhythm could otherwise match.
    jitter: u32,
    /// How often it was doubled after the last stack.
    doublings: u32,
}

impl ByteSampler {
    /// So many stacks ahead of the time double the threshold.
    const BURST: u64 = 16;
    /// The lowest threshold is a byte for so many nanoseconds of the period: 620 KiB at 49 Hz.
    const NANOS_PER_BYTE: u64 = 32;

    /// Starts at a random phase, so that a thread that uses little still has its fair chance.
    #[inline(always)]
    pub fn new(random: u64) -> Self {
        let jitter = (random % 256) as u32;
        Self { sampler: Sampler::new(1, random), busy_until: 0, jitter, doublings: 0 }
    }

    /// The bytes that a stack taken now would stand for, or zero if none is due.
    #[inline(always)]
    pub fn weigh(
        &mut self,
        bytes: u64,
        now: u64,
        period: u64,
        random: impl FnOnce() -> u32,
    ) -> u64 {
        // A steady flood lives at the edge of a doubling. If the threshold fell between two of its stacks, bytes that were
        // counted towards the higher one would always end in a stack of the lower.
        let doublings = self.doublings.min(self.due_doublings(now, period) + 1);
        let usual = (period / Self::NANOS_PER_BYTE) << doublings;
        let threshold = (usual.wrapping_mul(384 + u64::from(self.jitter)) / 512).clamp(1, 1 << 34);
        let weight = self.sampler.thin(bytes, threshold);
        if weight != 0 {
            self.busy_until = self.busy_until.max(now).wrapping_add(period);
            (self.jitter, self.doublings) = (random() % 256, self.due_doublings(now, period));
        }
        weight
    }

    #[inline(always)]
    fn due_doublings(&self, now: u64, period: u64) -> u32 {
        let ahead = self.busy_until.saturating_sub(now);
        ahead.checked_div(period.wrapping_mul(Self::BURST)).unwrap_or(0).min(12) as u32
    }
}

/// Offsets in a `JavaThread`. They are zeros if the JVM's tables lack any.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct JavaAllocation {
    /// `_allocated_bytes`
    pub counter: u64,
    /// `_tlab._start`
    pub start: u64,
    /// `_tlab._top`
    pub top: u64,
    /// `_tlab._end`
    pub end: u64,
    /// `_active_handles`
    pub handles: u64,
}

impl JavaAllocation {
    /// A thread that exits or detaches lets go of its JNI handles, and then of its buffer, which writes the counter.
    #[inline(always)]
    pub fn is_leaving(&self, thread: u64, memory: &mut impl Memory) -> bool {
        memory.word(thread.wrapping_add(self.handles)) == Ok(0)
    }

    /// Reads a thread's.
    #[inline(always)]
    pub fn read(&self, thread: u64, memory: &mut impl Memory) -> Result<Allocated, End> {
        Ok(Allocated {
            counter: memory.word(thread.wrapping_add(self.counter))?,
            start: memory.word(thread.wrapping_add(self.start))?,
            top: memory.word(thread.wrapping_add(self.top))?,
            end: memory.word(thread.wrapping_add(self.end))?,
        })
    }
}

/// A Java thread allocates from a buffer of its own, its TLAB. It adds to its counter only when it gives that up, and when it
/// puts an object elsewhere.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Allocated {
    /// The bytes that are not in the buffer.
    pub counter: u64,
    /// Zero if there is no buffer.
    pub start: u64,
    /// The first free byte.
    pub top: u64,
    /// The first byte after it.
    pub end: u64,
}

impl Allocated {
    /// The three addresses are set one by one, so they may not belong together.
    #[inline(always)]
    pub(crate) fn since_start(&self, address: u64) -> u64 {
        let bytes = address.wrapping_sub(self.start);
        if self.start == 0 || bytes >> 32 != 0 { 0 } else { bytes }
    }

    /// What `getThreadAllocatedBytes` gives.
    #[inline(always)]
    pub fn total(&self) -> u64 {
        self.counter.wrapping_add(self.since_start(self.top))
    }
}

/// Turns the writes to a thread's counter into samples of its bytes.
///
/// The first object that does not fit into a buffer is a fair sample of all that could have: its chance is in proportion to
/// its size, unless it is part of a [`rhythm`](crate::rhythm). Later ones, which meet the same small rest, are not. An object
/// that no buffer could hold is always seen.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Refills {
    /// The counter when it was last read.
    pub counter: u64,
    /// How much of the total has had its sample.
    pub credited: u64,
    /// The start and the top of the buffer that has had one and is still in use.
    start: u64,
    top: u64,
    /// Nonzero if every write since the last reading was seen.
    pub is_watched: u64,
}

impl Refills {
    /// Takes a reading between writes. A collector adds to the counter too, which is no sample.
    #[inline(always)]
    pub fn follow(&mut self, read: &Allocated, is_watched: bool) {
        self.counter = read.counter;
        if !is_watched || self.is_watched == 0 {
            self.credited = read.total();
        }
        self.is_watched = is_watched.into();
    }

    /// The bytes that the allocation stands for which has just written the counter.
    #[inline(always)]
    pub fn weigh(&mut self, read: &Allocated) -> u64 {
        let added = read.counter.saturating_sub(self.counter);
        self.counter = read.counter;
        let (size, used) = (read.since_start(read.end), read.since_start(read.top));
        // The JVM gives up a buffer only when little is left of it.
        let is_full = size.saturating_sub(used) <= size / 16;
        // What came before a turn is not this allocation's, which is merely the next in time.
        let is_first = core::mem::replace(&mut self.is_watched, 1) == 0;
        if !is_first && added > size && (!is_full || added / 3 > size) {
            self.credited = self.credited.wrapping_add(added);
            return added;
        }
        let is_given_up = is_full && added >= used;
        let has_had_one = self.start == read.start && self.top <= read.top;
        (self.start, self.top) = (if is_given_up { 0 } else { read.start }, read.top);
        if has_had_one && !is_first {
            return 0;
        }
        let total = if is_given_up { read.counter } else { read.total() };
        let weight = total.saturating_sub(self.credited);
        self.credited = total;
        if is_first { 0 } else { weight }
    }
}

/// Whether pages with these flags are new memory of the process that asks for them, and not the page cache or the kernel's own.
///
/// Anonymous pages are asked for zeroed, and transparent huge ones without the reserves. Copies on write and shared memory look
/// like the page cache, so they count only outside system calls, and reading ahead never does. Nor does a move to another NUMA
/// node, which insists on that node where a fault only tries it.
#[inline(always)]
pub fn is_new_memory(flags: u32, order: u32, is_in_call: impl FnOnce() -> bool) -> bool {
    const HIGHMEM_MOVABLE: u32 = 1 << 1 | 1 << 3;
    const ZERO: u32 = 1 << 8;
    const NORETRY: u32 = 1 << 16;
    const NOMEMALLOC: u32 = 1 << 19;
    const THISNODE: u32 = 1 << 21;
    flags & HIGHMEM_MOVABLE == HIGHMEM_MOVABLE
        && flags & (THISNODE | NORETRY) != THISNODE
        && (flags & ZERO != 0
            || (flags & NOMEMALLOC != 0 && order > 0)
            || (flags & NORETRY == 0 && !is_in_call()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random(state: &mut u64) -> u32 {
        *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (*state >> 32) as u32
    }

    /// Allocates as HotSpot does. Gives each size's share of the weights, where all have had the same bytes.
    fn shares<const N: usize>(sizes: [u64; N]) -> [f64; N] {
        const BUFFER: u64 = 64 << 10;
        let chances = sizes.map(|size| (1 << 28) / size);
        let mut heap = Allocated { counter: 0, start: 1, top: 1, end: 1 + BUFFER };
        let (mut refills, mut weights, mut seed) = (Refills::default(), [0; N], 1);
        refills.follow(&heap, true);
        while heap.counter < 2 << 30 {
            let mut drawn = u64::from(random(&mut seed)) % chances.iter().sum::<u64>();
            let is_drawn = |&chance: &u64| drawn.checked_sub(chance).map(|it| drawn = it).is_none();
            let index = chances.iter().position(is_drawn).unwrap();
            let (size, rest) = (sizes[index], heap.end - heap.top);
            if size > rest && rest <= BUFFER / 64 {
                heap.counter += heap.top - heap.start;
                weights[index] += refills.weigh(&heap);
                let start = heap.end + 8;
                (heap.start, heap.top, heap.end) = (start, start, start + BUFFER + size);
            } else if size > rest {
                heap.counter += size;
                weights[index] += refills.weigh(&heap);
                continue;
            }
            heap.top += size;
        }
        assert!(heap.total() - weights.iter().sum::<u64>() < 4 * BUFFER);
        weights.map(|it| it as f64 / heap.total() as f64)
    }

    #[test]
    fn objects_of_any_size_get_their_share() {
        for sizes in [[256, 512], [256, 8 << 10], [512, 1 << 20]] {
            let [small, _] = shares(sizes);
            assert!((0.45..0.55).contains(&small), "{sizes:?}: {small}");
        }
    }

    #[test]
    fn a_turn_gives_nobody_the_bytes_from_before_it() {
        let full =
            |buffers: u64| Allocated { counter: 1000 * buffers, start: 8, top: 1008, end: 1008 };
        let mut refills = Refills::default();
        refills.follow(&full(0), false);
        assert_eq!([500, 501].map(|it| refills.weigh(&full(it))), [0, 1000]);
        refills.follow(&full(600), false);
        refills.follow(&Allocated { top: 508, ..full(900) }, true);
        assert_eq!(refills.weigh(&full(901)), 500);
    }

    #[test]
    fn a_flood_gets_about_a_stack_a_period_and_its_weights_add_up() {
        const PERIOD: u64 = 20_000_000;
        // Buffers for 10 seconds, at 1 to 2 GB a second: from one threshold to the next. Then single pages.
        let buffers = (32_000..=64_000).step_by(4000).map(|gap| (64 << 10, gap));
        for (size, gap) in buffers.chain([(4 << 10, 3000)]) {
            let (mut sampler, mut seed) = (ByteSampler::new(7), 1);
            let steps = 10_000_000_000 / gap;
            let weigh = |step: u64| sampler.weigh(size, step * gap, PERIOD, || random(&mut seed));
            let (count, sum) = (0..steps)
                .map(weigh)
                .fold((0, 0), |(count, sum), it| (count + u64::from(it > 0), sum + it));
            assert!((500..650).contains(&count), "{gap}: {count}");
            let ratio = sum as f64 / (steps * size) as f64;
            assert!((0.98..1.02).contains(&ratio), "{gap}: {ratio}");
        }
    }

    #[test]
    fn a_trickle_after_a_flood_soon_has_stacks_again() {
        const PERIOD: u64 = 20_000_000;
        let (mut sampler, mut seed) = (ByteSampler::new(7), 1);
        let mut weigh = |now: u64| sampler.weigh(64 << 10, now, PERIOD, || random(&mut seed));
        assert!((0..100_000).map(|step| weigh(step * 10_000)).max() > Some(32 << 20));
        let later = (0..100).map(|step| weigh(10_000_000_000 + step * PERIOD));
        assert!(later.filter(|&it| it > 0).count() >= 8);
    }
}
