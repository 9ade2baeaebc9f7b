//! When a row must be marked as used again, and what its mark says of the chunks that may hold its id.

use super::{Era, digest::Digest};
use crate::clock::{self, MAX_SKEW, NANOS_PER_DAY, NANOS_PER_HOUR};

/// If every row's day began at midnight, the whole fleet would wait while all of them were marked at once.
const STAGGER_NANOS: i64 = 12 * NANOS_PER_HOUR;

/// When a transaction uses its rows.
#[derive(Clone, Copy, Debug)]
pub struct UseTime {
    pub era: Era,
    unix_nanos: i64,
    /// In which the samples start.
    pub(super) hour: i32,
}

/// How recent a row's mark must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marking {
    /// For a row that other rows point to, which must never look older than they do.
    Today,
    /// For the many rows that only chunks point to. The day of each begins at a time of its own.
    Staggered,
}

impl UseTime {
    /// `now` is the database's time, which all servers share, and `start` that of the samples.
    pub fn new(era: Era, now: i64, start: i64) -> Self {
        Self { era, unix_nanos: now.max(start - clock::nanos(MAX_SKEW)), hour: clock::hour(start) }
    }

    pub fn unix_seconds(self) -> f64 {
        self.unix_nanos as f64 / 1e9
    }

    pub(super) fn day(self) -> i32 {
        clock::day(self.unix_nanos)
    }

    pub(super) fn accepts(self, marking: Marking, digest: Digest, last_used_day: i32) -> bool {
        let delay = || digest.as_u64_pair().1.cast_signed().rem_euclid(STAGGER_NANOS);
        last_used_day >= self.day()
            || (marking == Marking::Staggered
                && last_used_day >= clock::day(self.unix_nanos - delay()))
    }
}

/// No row that a window from this instant on uses has an earlier mark. A window may be stored before it starts, by an
/// agent whose clock is ahead.
pub fn earliest_mark(unix_nanos: i64) -> i32 {
    clock::day(unix_nanos.saturating_sub(STAGGER_NANOS + clock::nanos(MAX_SKEW)))
}

/// No window that uses a row with this mark starts this late.
pub fn end_of_use(last_used_day: i32) -> i64 {
    (i64::from(last_used_day) + 1) * NANOS_PER_DAY + STAGGER_NANOS + clock::nanos(MAX_SKEW)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yesterdays_marks_run_out_evenly_until_noon() {
        let digests: Vec<_> = (0..1000)
            .map(|n| crate::storage::dictionary::digest::of_owner(&u32::to_be_bytes(n), false))
            .collect();
        let accepted = |marking, hour, day| {
            let used_at =
                UseTime::new(Era::default(), 100 * NANOS_PER_DAY + hour * NANOS_PER_HOUR, 0);
            digests.iter().filter(|&&digest| used_at.accepts(marking, digest, day)).count()
        };
        assert!((450..550).contains(&accepted(Marking::Staggered, 6, 99)));
        assert_eq!(
            [accepted(Marking::Staggered, 12, 99), accepted(Marking::Staggered, 0, 98)],
            [0, 0]
        );
        assert_eq!([accepted(Marking::Today, 0, 99), accepted(Marking::Today, 23, 100)], [0, 1000]);
        assert_eq!([earliest_mark(end_of_use(99) - 1), earliest_mark(end_of_use(99))], [99, 100]);
    }
}
