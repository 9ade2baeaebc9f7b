//! The three resolutions at which samples are kept, and which of them serves which part of a range.

use std::ops::{Index, IndexMut};

use profiler_model::TimeRange;

use super::chunk::Content;
use crate::clock::{NANOS_PER_DAY, NANOS_PER_HOUR, NANOS_PER_SECOND};

/// From fine to coarse. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Every window as it was sent.
    Windows = 0,
    /// Sums over five minutes.
    Minutes = 1,
    /// Sums over an hour.
    Hours = 2,
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::Windows, Self::Minutes, Self::Hours];

    pub fn table(self) -> &'static str {
        ["windows", "rollups_5m", "rollups_1h"][self as usize]
    }

    pub fn content(self) -> Content {
        if self == Self::Windows { Content::Windows } else { Content::Sums }
    }

    /// The range, widened to the slots that it touches.
    pub fn whole_slots(self, range: TimeRange) -> TimeRange {
        let slot = self.slot_nanos();
        TimeRange::new(
            round_down(range.from_unix_nanos, slot),
            round_up(range.until_unix_nanos, slot),
        )
    }

    /// A row holds the windows that start within one slot of this length.
    pub const fn slot_nanos(self) -> i64 {
        match self {
            Self::Windows | Self::Minutes => 300 * NANOS_PER_SECOND,
            Self::Hours => NANOS_PER_HOUR,
        }
    }

    /// Each is whole hours, so no cutoff cuts a slot. At the default retention a tier has about 30 partitions.
    pub fn partition_nanos(self) -> i64 {
        [NANOS_PER_HOUR, 6 * NANOS_PER_HOUR, NANOS_PER_DAY][self as usize]
    }

    /// The coarsest that blurs time by no more than this.
    pub fn resolving(nanos: i64) -> Self {
        let fitting = Self::ALL.into_iter().rfind(|tier| tier.resolution_nanos() <= nanos);
        fitting.unwrap_or(Self::Windows)
    }

    fn resolution_nanos(self) -> i64 {
        if self == Self::Windows { 1 } else { self.slot_nanos() }
    }
}

/// One value for each tier.
#[derive(Clone, Copy, Debug, Default)]
pub struct PerTier<T>(pub [T; 3]);

impl<T> Index<Tier> for PerTier<T> {
    type Output = T;

    fn index(&self, tier: Tier) -> &T {
        &self.0[tier as usize]
    }
}

impl<T> IndexMut<Tier> for PerTier<T> {
    fn index_mut(&mut self, tier: Tier) -> &mut T {
        &mut self.0[tier as usize]
    }
}

/// The instant from which each tier is whole. A finer tier's is never earlier.
pub type Cutoffs = PerTier<i64>;

pub fn round_down(nanos: i64, step: i64) -> i64 {
    nanos - nanos.rem_euclid(step)
}

fn round_up(nanos: i64, step: i64) -> i64 {
    round_down(nanos.saturating_add(step - 1), step)
}

/// The windows that start in a range, as one tier has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub tier: Tier,
    pub range: TimeRange,
}

impl Piece {
    /// Into parts of this many slots, unless it is of windows.
    pub fn cut(self, slots: i64) -> impl Iterator<Item = Self> {
        let Self { tier, range } = self;
        let length =
            if tier == Tier::Windows { i64::MAX } else { slots.saturating_mul(tier.slot_nanos()) };
        let starts =
            std::iter::successors(Some(range.from_unix_nanos), move |it| it.checked_add(length));
        starts.take_while(move |&from| from < range.until_unix_nanos).map(move |from| Self {
            tier,
            range: TimeRange::new(from, from.saturating_add(length).min(range.until_unix_nanos)),
        })
    }
}

/// Divides a range among the tiers up to `coarsest`, in as few slots as it can. Where those tiers have expired a
/// coarser one serves, and only there the range grows to whole slots.
pub fn cover(range: TimeRange, cutoffs: Cutoffs, coarsest: Tier) -> Vec<Piece> {
    let (mut pieces, mut until) = (Vec::new(), range.until_unix_nanos);
    for finest in Tier::ALL {
        let from = range.from_unix_nanos.max(cutoffs[finest]);
        if from < until {
            let step = finest.resolution_nanos();
            let whole = TimeRange::new(round_down(from, step), round_up(until, step));
            divide(whole, &Tier::ALL[finest as usize..=finest.max(coarsest) as usize], &mut pieces);
            until = from;
        }
    }
    pieces
}

/// The same, but the finest tier that is kept serves `finely`, which are whole hours, in order.
pub fn cover_finely(
    range: TimeRange,
    cutoffs: Cutoffs,
    coarsest: Tier,
    finely: &[TimeRange],
) -> Vec<Piece> {
    let (mut pieces, mut from) = (Vec::new(), range.from_unix_nanos);
    let ends = finely
        .iter()
        .flat_map(|it| [(it.from_unix_nanos, coarsest), (it.until_unix_nanos, Tier::Windows)]);
    for (end, coarsest) in ends.chain([(i64::MAX, coarsest)]) {
        let until = end.min(range.until_unix_nanos).max(from);
        pieces.extend(cover(TimeRange::new(from, until), cutoffs, coarsest));
        from = until;
    }
    pieces
}

fn divide(range: TimeRange, tiers: &[Tier], pieces: &mut Vec<Piece>) {
    let Some((&tier, finer)) = tiers.split_last() else { return };
    let step = tier.resolution_nanos();
    let (from, until) =
        (round_up(range.from_unix_nanos, step), round_down(range.until_unix_nanos, step));
    if from < until {
        pieces.push(Piece { tier, range: TimeRange::new(from, until) });
        divide(TimeRange::new(range.from_unix_nanos, from), finer, pieces);
        divide(TimeRange::new(until, range.until_unix_nanos), finer, pieces);
    } else {
        divide(range, finer, pieces);
    }
}

#[cfg(test)]
mod tests {
    use super::{Tier::*, *};

    fn minutes(from: i64, until: i64, cutoffs: [i64; 3], coarsest: Tier) -> Vec<(i64, i64, Tier)> {
        const MINUTE: i64 = 60 * NANOS_PER_SECOND;
        let range = TimeRange::new(from * MINUTE, until * MINUTE);
        let pieces =
            cover(range, PerTier(cutoffs.map(|cutoff| cutoff * MINUTE)), coarsest).into_iter();
        let mut pieces: Vec<_> = pieces
            .map(|it| {
                (it.range.from_unix_nanos / MINUTE, it.range.until_unix_nanos / MINUTE, it.tier)
            })
            .collect();
        pieces.sort_unstable();
        pieces
    }

    #[test]
    fn the_coarsest_tier_that_fits_serves_each_part() {
        assert_eq!(
            minutes(47, 192, [0; 3], Hours),
            [
                (47, 50, Windows),
                (50, 60, Minutes),
                (60, 180, Hours),
                (180, 190, Minutes),
                (190, 192, Windows)
            ]
        );
        assert_eq!(minutes(47, 190, [0; 3], Minutes), [(47, 50, Windows), (50, 190, Minutes)]);
        assert_eq!(minutes(46, 49, [0; 3], Hours), [(46, 49, Windows)]);
        assert_eq!(minutes(49, 49, [60, 0, 0], Hours), []);
    }

    #[test]
    fn a_range_grows_only_where_finer_tiers_have_expired() {
        assert_eq!(minutes(47, 62, [60, 0, 0], Hours), [(45, 60, Minutes), (60, 62, Windows)]);
        assert_eq!(minutes(46, 49, [60, 0, 0], Hours), [(45, 50, Minutes)]);
        assert_eq!(minutes(47, 62, [120, 60, 0], Windows), [(0, 60, Hours), (60, 65, Minutes)]);
        assert_eq!(minutes(47, 59, [120, 60, 60], Hours), []);
    }
}
