//! The system call that a thread waits in, and the descriptors that it waits for.

use bytemuck::{Pod, Zeroable};
use profiler_unwind::Memory;

/// The most steps through one call's descriptors.
pub const MAX_DESCRIPTORS: u32 = 48;

/// Bits for the kinds of descriptor that a call waits for.
pub mod watches {
    /// A socket.
    pub const SOCKET: u32 = 1;
    /// A pipe or a FIFO.
    pub const PIPE: u32 = 2;
    /// A timer.
    pub const TIMER: u32 = 4;
    /// Anything else, or one that could not be looked at.
    pub const OTHER: u32 = 8;
    /// A file for which a FUSE daemon or a server has to answer. It comes with [`OTHER`].
    pub const REMOTE: u32 = 16;
}

/// This architecture's numbers of the calls whose arguments say what they wait for. They are small, as a kernel program
/// has a copy on its stack.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Calls {
    /// `poll` and `ppoll`.
    pub poll: [i16; 2],
    /// `select` and `pselect6`.
    pub select: [i16; 2],
    /// Those that read or write their first argument, accept on it or connect it.
    pub transfer: [i16; 16],
    /// `epoll_wait`, `epoll_pwait` and `epoll_pwait2`.
    pub epoll: [i16; 3],
    /// `futex`
    pub futex: i16,
}

/// How a call names its descriptors.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Listing {
    /// An array of `pollfd`.
    Poll,
    /// Sets of bits.
    Select,
    /// Its first argument.
    Single,
    /// The members of the epoll instance that is its first argument.
    Epoll,
}

/// A system call in progress.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Syscall {
    /// Its number. It is negative outside a system call, and in a program of 32 bits.
    pub number: i64,
    /// Its first three arguments.
    pub arguments: [u64; 3],
}

impl Syscall {
    /// How it names its descriptors, if it is one of `calls`.
    #[inline(always)]
    pub fn listing(&self, calls: &Calls) -> Option<Listing> {
        let is_among = |numbers: &[i16]| numbers.iter().any(|&it| i64::from(it) == self.number);
        match () {
            () if is_among(&calls.poll) => Some(Listing::Poll),
            () if is_among(&calls.select) => Some(Listing::Select),
            () if is_among(&calls.epoll) => Some(Listing::Epoll),
            () => is_among(&calls.transfer).then_some(Listing::Single),
        }
    }

    /// One step through the descriptors, from `position`, which starts at zero. It gives a descriptor,
    /// or a negative number for an unused place, or nothing at the end.
    #[inline(always)]
    #[allow(clippy::cast_possible_truncation, reason = "a descriptor is a C int")]
    pub fn next_descriptor(
        &self,
        listing: Listing,
        position: &mut u64,
        memory: &mut impl Memory,
    ) -> Option<i32> {
        let ([first, second, third], at) = (self.arguments, *position);
        *position = at.wrapping_add(1);
        match listing {
            Listing::Single | Listing::Epoll => (at == 0).then_some(first as i32),
            Listing::Poll if at < second => {
                Some(memory.word(first.wrapping_add(at.wrapping_mul(8))).ok()? as i32)
            }
            Listing::Select if at < first & 0xffff_ffff => {
                // An absent set is a null pointer, which cannot be read.
                let mut set =
                    |address: u64| memory.word(address.wrapping_add(at / 64 * 8)).unwrap_or(0);
                let rest = (set(second) | set(third)) >> (at % 64);
                if rest == 0 {
                    *position = (at | 63).wrapping_add(1);
                    return Some(-1);
                }
                let found = at + u64::from((!rest & rest.wrapping_sub(1)).count_ones());
                *position = found + 1;
                (found < first & 0xffff_ffff).then_some(found as i32)
            }
            Listing::Poll | Listing::Select => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use profiler_unwind::End;

    use super::*;

    /// Words from address 8 on.
    struct Words<'a>(&'a [u64]);

    impl Memory for Words<'_> {
        fn word(&mut self, address: u64) -> Result<u64, End> {
            self.0
                .get(usize::try_from(address / 8).unwrap().wrapping_sub(1))
                .copied()
                .ok_or(End::Unreadable)
        }
    }

    fn lists(listing: Listing, arguments: [u64; 3], words: &[u64], expected: &[i32]) -> bool {
        let (call, mut position) = (Syscall { number: 0, arguments }, 0);
        let all =
            core::iter::from_fn(|| call.next_descriptor(listing, &mut position, &mut Words(words)));
        all.filter(|&descriptor| descriptor >= 0).eq(expected.iter().copied())
    }

    #[test]
    fn poll_skips_negative_descriptors_and_stops_at_its_count() {
        assert!(lists(
            Listing::Poll,
            [8, 3, 0],
            &[1 << 32 | 5, 0x1_ffff_ffff, 4 << 32 | 9, 7],
            &[5, 9]
        ));
    }

    #[test]
    fn select_lists_both_sets_up_to_its_count() {
        assert!(lists(
            Listing::Select,
            [70, 8, 24],
            &[1 << 3, 1 << 10, 1 << 63, 1 << 2],
            &[3, 63, 66]
        ));
        assert!(lists(Listing::Select, [5, 0, 8], &[1 << 4], &[4]));
    }
}
