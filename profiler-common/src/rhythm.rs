//! Finds loops that allocate the same objects in the same order.
//!
//! Each buffer starts with the object that did not fit into the last, so such a loop decides by itself which of its objects
//! end the buffers, and it may be the same one for ever. Its sites can only be told apart by counting one round of it.

use bytemuck::{Pod, Zeroable};
use profiler_unwind::Memory;

use crate::memory::Allocated;

/// How many writes to a buffer's top are watched at a time.
pub const HITS: u32 = 320;
/// The most threads that are listened to at once.
pub const MAX_LISTENERS: u32 = 16;
/// No round is counted before this hit, as a shorter rhythm may be a part of a longer one.
const PATIENCE: u32 = 192;
/// So many objects in a row must repeat, which chance would not do.
const PROOF: u64 = 32;
const REMEMBERED: usize = 128;
/// See [`Beat::echoes`].
const MAX_PARTS: u32 = 8;

/// What to do about a write to the top.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Step {
    /// Nothing.
    Pass,
    /// Give the place of this object, which has so many bytes, to [`Listener::hear`].
    Hear(u32),
    /// Take its stack, as it is a part of the round that is counted, unless [`Listener::confirm`] says otherwise.
    Tell(u32),
}

/// Follows a thread's objects one by one, and then has one round of their rhythm told.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Listener {
    /// The agent's time when it began to listen.
    pub began: u64,
    /// The buffer at the last hit.
    last: Allocated,
    /// The thread's total after the last object that was used.
    position: u64,
    hits: u32,
    heard: u32,
    /// The bytes of a round in the best rhythm so far, or zero.
    pub period: u32,
    /// Nonzero once it is proven: its objects, and how many of those have been told.
    objects: u32,
    told: u32,
    /// While an object is heard, the bytes back to the one that it is compared with.
    between: u32,
    /// And the best rhythm so far, in one word: the longest run wins, and then the shortest round.
    best: u64,
    /// Rings of the last objects.
    places: [u32; REMEMBERED],
    sizes: [u32; REMEMBERED],
    /// For each distance, how many objects in a row have been like the one so far before them.
    repeats: [u16; REMEMBERED],
}

impl Listener {
    /// Whether more hits would tell nothing.
    #[inline(always)]
    pub fn is_over(&self) -> bool {
        self.hits >= HITS || self.is_told()
    }

    /// Whether a whole round has been told. Only then is its period of use, and only then may it replace others.
    #[inline(always)]
    pub fn is_told(&self) -> bool {
        self.objects != 0 && self.told >= self.objects
    }

    /// Takes the reading after a write.
    #[inline(always)]
    pub fn step(&mut self, read: &Allocated) -> Step {
        let (last, is_over) = (core::mem::replace(&mut self.last, *read), self.is_over());
        self.hits = self.hits.wrapping_add(1);
        let is_same_buffer =
            read.start != 0 && (read.start, read.counter) == (last.start, last.counter);
        let size = u32::try_from(read.top.wrapping_sub(last.top)).unwrap_or(0);
        // A change of buffers hides some objects. The rhythm is taken up again at the place where it was left.
        let missed = last.total().wrapping_sub(self.position);
        let is_in_step = missed.checked_rem(self.period.into()).unwrap_or(0) == 0;
        // The code that has fetched a buffer allocates its first object. Its place would make a round of the whole buffer.
        let is_first = last.top == last.start;
        if is_over || !is_same_buffer || is_first || size == 0 || !is_in_step {
            return Step::Pass;
        }
        if self.objects == 0 {
            self.position = read.total();
            return Step::Hear(size);
        }
        // An object's beat needs a round before it.
        if last.since_start(last.top) < self.period.into() {
            return Step::Pass;
        }
        self.position = read.total();
        Step::Tell(size)
    }

    /// Whether this is the object that the round has next. Any other ends it unfinished.
    #[inline(always)]
    pub fn confirm(&mut self, place: u32, size: u32) -> bool {
        let index = self.heard.wrapping_sub(self.objects).wrapping_add(self.told) as usize;
        let is_next = self.places[index % REMEMBERED] == symbol(place, size);
        if is_next {
            self.told += 1;
        } else {
            self.hits = HITS;
        }
        is_next
    }

    /// `place` tells sites apart. `repeat` must call [`Self::compare`] with each number below the one that it is given.
    /// As a plain loop, that would keep the verifier of Linux 6.12 busy for minutes.
    #[inline(always)]
    #[allow(clippy::cast_possible_truncation, reason = "parts of a packed word")]
    pub fn hear(&mut self, place: u32, size: u32, repeat: impl FnOnce(u32, &mut Self)) {
        let now = self.heard as usize % REMEMBERED;
        (self.places[now], self.sizes[now]) = (symbol(place, size), size);
        (self.best, self.between) = (0, 0);
        repeat(REMEMBERED as u32 - 1, self);
        (self.heard, self.period) = (self.heard.wrapping_add(1), self.best as u32);
        if self.hits >= PATIENCE && self.best >> 40 >= PROOF {
            self.objects = REMEMBERED as u32 - u32::from((self.best >> 32) as u8);
        }
    }

    /// Compares the object that is heard with an earlier one. Zero is the one just before it.
    #[inline(always)]
    pub fn compare(&mut self, index: u32) {
        let (now, distance) = (self.heard as usize, index.wrapping_add(1) as usize % REMEMBERED);
        let then = now.wrapping_sub(distance) % REMEMBERED;
        self.between = self.between.wrapping_add(self.sizes[then]);
        let is_like = self.places[then] == self.places[now % REMEMBERED];
        let run = if is_like { self.repeats[distance].wrapping_add(1) } else { 0 };
        self.repeats[distance] = run;
        if usize::from(run) >= distance {
            let rank = u64::from(run) << 8 | (REMEMBERED - distance) as u64;
            self.best = self.best.max(rank << 32 | u64::from(self.between));
        }
    }
}

/// Never zero, as an empty ring is.
#[inline(always)]
fn symbol(place: u32, size: u32) -> u32 {
    place.wrapping_add(size) | 1
}

/// Where in a rhythm an object is.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Beat {
    /// The bytes of a round, or zero if none is known.
    pub period: u32,
    /// Bit `n` says that an object of its class starts an `n`th of a round before it. If a loop leaves out a part of its round, what
    /// remains may repeat at the old period too, and only this differs.
    pub echoes: u32,
    /// What was left of the buffer. An object that did not fit is larger.
    pub room: u64,
}

impl Beat {
    /// That of the object that starts at the top.
    #[inline(always)]
    pub fn of(read: &Allocated, period: u32, memory: &mut impl Memory) -> Self {
        let mut header = |bytes: u32| header(read.top.wrapping_sub(bytes.into()), memory);
        let mut echoes = 0;
        if let Some(own) = (period != 0).then(|| header(period)).flatten() {
            for parts in 2..=MAX_PARTS {
                let is_echo =
                    period.is_multiple_of(8 * parts) && header(period / parts) == Some(own);
                echoes |= u32::from(is_echo) << parts;
            }
        }
        Self { period, echoes, room: read.end.wrapping_sub(read.top) }
    }
}

/// The bytes of a round in a thread's last rhythms, newest first.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Periods([u32; Periods::KEPT]);

impl Periods {
    /// How many there are.
    pub const KEPT: usize = 4;

    /// Forgets the oldest, and those that divide the new one: among objects of one class they would be found in its place.
    #[inline(always)]
    pub fn add(&mut self, period: u32) {
        let kept = |older: u32| if period.is_multiple_of(older) { 0 } else { older };
        self.0 = [period, kept(self.0[0]), kept(self.0[1]), kept(self.0[2])];
    }

    /// The shortest that the buffer ends with three rounds of, or zero. Each round must start with an object of one class.
    #[inline(always)]
    pub fn found_in(&self, read: &Allocated, memory: &mut impl Memory) -> u32 {
        let mut found = 0;
        for period in self.0 {
            let bytes = u64::from(period);
            let mut header = |rounds: u64| header(read.top.wrapping_sub(rounds * bytes), memory);
            if period != 0
                && (found == 0 || period < found)
                && 3 * bytes <= read.since_start(read.top)
                && let Some(last) = header(1)
                && header(2) == Some(last)
                && header(3) == Some(last)
            {
                found = period;
            }
        }
        found
    }
}

/// An object's mark and class, if what is there looks like an object that is not locked.
#[inline(always)]
fn header(address: u64, memory: &mut impl Memory) -> Option<u64> {
    let mark = memory.word(address).ok().filter(|mark| mark & 3 == 1)?;
    // A compact header has the class in the top of its mark, and a field after it.
    if mark >> 42 != 0 {
        return Some(mark);
    }
    Some(mark ^ memory.word(address.wrapping_add(8)).ok()? << 32)
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use profiler_unwind::End;

    use super::*;

    /// Allocates as HotSpot does. Objects are places and sizes. Gives those that were told, sorted, and the period.
    fn listen(buffer: u64, objects: impl Iterator<Item = (u32, u32)>) -> (Vec<(u32, u32)>, u32) {
        listen_with(None, buffer, objects)
    }

    /// In JDK 8, code from C1 has a `stub` that sets up an empty buffer and then allocates from it.
    fn listen_with(
        stub: Option<u32>,
        buffer: u64,
        objects: impl Iterator<Item = (u32, u32)>,
    ) -> (Vec<(u32, u32)>, u32) {
        let (mut listener, mut told) = (Listener::zeroed(), Vec::new());
        let mut heap = Allocated { counter: 0, start: 8, top: 8, end: 8 + buffer };
        for (mut place, size) in objects {
            let rest = heap.end - heap.top;
            if u64::from(size) > rest && rest > buffer / 64 {
                heap.counter += u64::from(size);
                continue;
            }
            if u64::from(size) > rest {
                let (counter, start) = (heap.total(), heap.end);
                assert_eq!(listener.step(&Allocated { counter, top: 0, ..heap }), Step::Pass);
                heap = Allocated { counter, start, top: start, end: start + buffer };
                if let Some(stub) = stub {
                    assert_eq!(listener.step(&heap), Step::Pass);
                    place = stub;
                }
            }
            heap.top += u64::from(size);
            match listener.step(&heap) {
                Step::Hear(size) => {
                    listener.hear(place << 16, size, |times, it| {
                        (0..times).for_each(|index| it.compare(index));
                    });
                }
                Step::Tell(size) if listener.confirm(place << 16, size) => told.push((place, size)),
                Step::Pass if listener.is_over() => break,
                Step::Pass | Step::Tell(_) => {}
            }
        }
        assert_eq!(
            listener.is_told(),
            !told.is_empty() && told.iter().map(|it| it.1).sum::<u32>() == listener.period
        );
        told.sort_unstable();
        (told, listener.period)
    }

    #[test]
    fn one_whole_round_is_told_wherever_it_starts_and_across_buffers() {
        let nested = [[(1, 24); 40], [(2, 24); 40]].concat();
        let long: Vec<_> = (0..100).map(|place| (place, 16 + place % 5 * 8)).collect();
        let rounds: [(u64, &[(u32, u32)]); 5] = [
            (2048, &[(1, 24), (2, 24), (3, 16)]),
            (1 << 16, &[(1, 1024), (1, 1024), (1, 1024), (2, 1024)]),
            (1 << 19, &[(1, 12 << 10), (2, 36 << 10)]),
            (1 << 19, &nested),
            (1 << 19, &long),
        ];
        for (buffer, round) in rounds {
            for start in 0..round.len() {
                let found = listen(buffer, round.iter().copied().cycle().skip(start));
                assert_eq!(found, (round.to_vec(), round.iter().map(|it| it.1).sum()));
            }
        }
    }

    #[test]
    fn the_code_that_fetches_buffers_is_no_part_of_a_round() {
        let round = [(1, 4096), (2, 12288)];
        for rounds in 10..100 {
            let found = listen_with(Some(3), rounds * 16384 + 1944, round.into_iter().cycle());
            assert_eq!(found, (round.to_vec(), 16384), "with {rounds} rounds in a buffer");
        }
    }

    #[test]
    fn objects_in_no_order_are_not_told() {
        let mut state = 1_u64;
        for _ in 0..200 {
            let drawn = std::iter::repeat_with(|| {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                (u32::from(state >> 63 == 0), 24)
            });
            assert_eq!(listen(1 << 19, drawn).0, []);
        }
    }

    #[test]
    fn a_round_that_breaks_off_is_not_told_whole() {
        let round = [(1, 24), (2, 24), (3, 16)].into_iter().cycle();
        let (told, period) =
            listen(1 << 19, round.take(PATIENCE as usize + 1).chain([(4, 24); 200]));
        assert_eq!((told.len(), period), (1, 64));
    }

    struct Words(Vec<u64>);

    impl Memory for Words {
        fn word(&mut self, address: u64) -> Result<u64, End> {
            let index = usize::try_from(address / 8 - 1).unwrap();
            self.0.get(index).copied().ok_or(End::Unreadable)
        }
    }

    #[test]
    fn a_buffer_shows_which_rhythm_has_filled_it() {
        let found = |words: Vec<u64>| {
            let top = 8 + 8 * words.len() as u64;
            let read = Allocated { counter: 0, start: 8, top, end: top };
            Periods([48, 16, 0, 40]).found_in(&read, &mut Words(words))
        };
        // A mark, a class with a field above it, and more fields.
        let (small, large) = ([1, 7 | 5 << 32], [1, 9, 0, 0]);
        let both = [small.as_slice(), &large].concat();
        assert_eq!(found(both.repeat(3)), 48);
        assert_eq!(found(both.repeat(2)), 0);
        assert_eq!(found(small.repeat(20)), 16);
        assert_eq!(found(large.repeat(20)), 0);
        assert_eq!(found([0].repeat(40)), 0);
        assert_eq!(found((0..20).flat_map(|field| [7 << 42 | 1, field]).collect()), 16);
    }

    #[test]
    fn of_two_rhythms_that_fill_a_buffer_alike_the_later_is_found() {
        let found = |proven: &[u32]| {
            let mut periods = Periods::default();
            for &period in proven {
                periods.add(period);
            }
            let read = Allocated { counter: 0, start: 8, top: 8 + 12 * 24, end: 8 + 12 * 24 };
            periods.found_in(&read, &mut Words([1, 7, 0].repeat(12)))
        };
        assert_eq!([found(&[24, 48]), found(&[24, 48, 24]), found(&[24, 40])], [48, 24, 24]);
    }

    #[test]
    fn a_part_of_a_round_that_repeats_at_its_period_has_another_beat() {
        let echoes = |words: Vec<u64>| {
            let top = 8 + 8 * words.len() as u64;
            Beat::of(&Allocated { counter: 0, start: 8, top, end: top }, 48, &mut Words(words))
                .echoes
        };
        assert_eq!(echoes([1, 7, 0, 1, 9, 0].repeat(3)), 0);
        assert_eq!(echoes([1, 7, 0].repeat(6)), 1 << 2);
    }
}
