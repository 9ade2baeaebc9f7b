//! How often a thread has blocked, by how long it stayed so. The scheduler's hooks count every wait.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

/// Two for each doubling of the duration, from 4 µs to a minute.
pub const CLASSES: usize = 48;
const UNIT_SHIFT: u32 = 11;

/// Waits in each class. The numbers wrap around.
pub type Counts = [u32; CLASSES];

/// The class of a duration. The first and the last take all that lies beyond them.
#[inline(always)]
pub fn class_of(nanos: u64) -> usize {
    let units = (nanos >> UNIT_SHIFT).max(2);
    let doublings = 62 - units.leading_zeros();
    let upper_half = units >> doublings & 1 != 0;
    (2 * doublings as usize + usize::from(upper_half)).min(CLASSES - 1)
}

/// The durations of a class, in nanoseconds.
pub fn durations_of(class: usize) -> Range<u64> {
    let start = |class: usize| (2 + class as u64 % 2) << (class / 2) << UNIT_SHIFT;
    start(class)..start(class + 1)
}

/// One thread's waits that have ended. Only the CPU that switches the thread writes them.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct WaitCounts {
    /// The last window boundary that a wait has ended after.
    boundary: u64,
    all: Counts,
    at_boundary: Counts,
}

impl WaitCounts {
    /// Counts a wait that ends at `now`. `boundary` is the end of the agent's current window.
    #[inline(always)]
    pub fn add(&mut self, duration: u64, now: u64, boundary: u64) {
        if boundary <= now && self.boundary != boundary {
            self.at_boundary = self.all;
            self.boundary = boundary;
        }
        // The compiler knows the bound, and the verifier has to be shown.
        if let Some(count) = self.all.get_mut(core::hint::black_box(class_of(duration))) {
            *count = count.wrapping_add(1);
        }
    }

    /// The counts at a boundary, or at the time of the reading.
    pub fn at(&self, time: u64) -> &Counts {
        if time <= self.boundary { &self.at_boundary } else { &self.all }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_abut_and_hold_their_own_durations() {
        for class in 0..CLASSES {
            let Range { start, end } = durations_of(class);
            assert_eq!([class_of(start), class_of(end - 1)], [class; 2]);
            assert!(2 * end <= 3 * start);
        }
        assert_eq!([class_of(0), class_of(u64::MAX)], [0, CLASSES - 1]);
    }

    #[test]
    fn a_wait_counts_in_the_window_in_which_it_ends() {
        let mut counts = WaitCounts::zeroed();
        for now in [10, 99, 100, 150] {
            counts.add(5, now, 100);
        }
        assert_eq!([counts.at(100)[0], counts.at(160)[0]], [2, 4]);
    }
}
