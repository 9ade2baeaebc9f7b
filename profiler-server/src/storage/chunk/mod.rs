//! The packed form of one owner's samples, in any number of windows. README.md, beside this, gives the layout.

mod read;
mod sections;
pub mod snapshots;
mod span;
mod values;
mod write;

pub use read::{Content, PayloadReader, Run, read_totals};
pub use span::{Sender, Span};
pub use write::{ChunkBuilder, PackedChunk};

use super::packing::take_varint;

/// The layout that this build writes, and the newest that it reads.
pub const FORMAT: i16 = 2;

/// A series' id in the dictionary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SeriesKey(pub(super) i64);

/// A stack's id in its shard's dictionary. In a query, the shard's number stands above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackKey(pub(super) i64);

impl StackKey {
    /// It is the same in all shards.
    pub(super) const EMPTY: Self = Self(0);
    const ID_BITS: u32 = 48;

    pub(super) fn in_shard(shard: u16, id: i64) -> Self {
        Self(if id == 0 { 0 } else { id | i64::from(shard) << Self::ID_BITS })
    }

    pub(super) fn shard(self) -> u16 {
        u16::try_from(self.0 >> Self::ID_BITS).unwrap_or_default()
    }

    pub(super) fn id(self) -> i64 {
        self.0 & ((1 << Self::ID_BITS) - 1)
    }
}

/// A stack and its value.
pub type Entry = (StackKey, u64);

/// Ascending numbers, each written as its distance from the one before.
#[derive(Default)]
struct Deltas(i64);

impl Deltas {
    fn step_to(&mut self, number: i64) -> u64 {
        number.abs_diff(std::mem::replace(&mut self.0, number))
    }

    fn take(&mut self, bytes: &mut &[u8]) -> Option<i64> {
        self.0 = self.0.checked_add_unsigned(take_varint(bytes)?)?;
        Some(self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use profiler_model::TimeRange;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Series, the window's start, stack and value.
    type Plain = (i64, i64, i64, u64);

    fn build(entries: &[Plain]) -> ChunkBuilder {
        let mut chunk = ChunkBuilder::default();
        for &(series, start, stack, value) in entries {
            chunk.add(
                SeriesKey(series),
                TimeRange::new(start, start + 10).into(),
                &[(StackKey(stack), value)],
            );
        }
        chunk
    }

    fn read(totals: &[u8], payload: &[u8]) -> crate::storage::Result<Vec<Plain>> {
        let (mut runs, mut found) = (Vec::new(), Vec::new());
        read_totals(FORMAT, Content::Windows, 100, totals, &mut runs)?;
        PayloadReader::default().read(&runs, payload, |run, entries| {
            let (series, start) = (run.series.0, run.span.range.from_unix_nanos);
            found.extend(entries.iter().map(|&(stack, value)| (series, start, stack.0, value)));
        })?;
        Ok(found)
    }

    const EXAMPLE: [Plain; 5] =
        [(7, 100, 10, 5), (7, 100, 12, 100), (7, 110, 12, 9), (9, 110, 0, 1000), (9, 110, 3, 2001)];

    #[test]
    fn a_chunk_has_the_documented_layout() {
        let chunk = build(&EXAMPLE).pack(100);
        assert_eq!(chunk.totals, [2, 0, 20, 10, 20, 7, 2, 105, 9, 2, 1, 1, 0xb9, 0x17]);
        let sections: [&[u8]; 4] =
            [&[8, 10, 2, 0, 3], &[14, 2, 2, 0, 1, 1, 1, 2], &[8, 0, 1, 2, 0], &[2, 5]];
        assert_eq!(chunk.payload, sections.concat());
    }

    #[test]
    fn a_rollup_has_one_window_for_each_series() {
        let chunk = build(&EXAMPLE).summed().pack(100);
        let mut runs = Vec::new();
        read_totals(FORMAT, Content::Windows, 100, &chunk.totals, &mut runs).unwrap();
        let windows: Vec<_> = runs.iter().map(|run| run.span.range).collect();
        assert_eq!(windows, [TimeRange::new(100, 120), TimeRange::new(110, 120)]);
        assert_eq!(
            read(&chunk.totals, &chunk.payload).unwrap()[..2],
            [(7, 100, 10, 5), (7, 100, 12, 109)]
        );
    }

    #[test]
    fn format_1_has_ranges_alone_and_does_not_count_what_it_sums() {
        let totals = [2, 0, 10, 10, 10, 7, 2, 105, 9, 2, 1, 1, 0xb9, 0x17];
        for (content, windows) in [(Content::Windows, 1), (Content::Sums, 0)] {
            let mut runs = Vec::new();
            read_totals(1, content, 100, &totals, &mut runs).unwrap();
            let span = Span { windows, ..TimeRange::new(110, 120).into() };
            assert_eq!(runs[2], Run { series: SeriesKey(9), span, total: 3001 });
        }
    }

    #[test]
    fn a_span_reads_back_whole() {
        let range = TimeRange::new(100, 400);
        let sender = Sender::new(u64::MAX);
        let span = Span { range, windows: 7, measured: 70, overlap: 3, has_gaps: true, sender };
        let (mut chunk, mut runs) = (ChunkBuilder::default(), Vec::new());
        chunk.add(SeriesKey(1), span, &[(StackKey(1), 5)]);
        read_totals(FORMAT, Content::Sums, 100, &chunk.pack(100).totals, &mut runs).unwrap();
        assert_eq!(runs, [Run { series: SeriesKey(1), span, total: 5 }]);
    }

    #[test]
    fn a_sum_beyond_64_bits_stops_there() {
        let chunk = build(&[(1, 100, 1, u64::MAX - 1), (1, 100, 2, 5), (1, 100, 3, 5)]).pack(100);
        assert_eq!(
            read(&chunk.totals, &chunk.payload).unwrap(),
            [(1, 100, 1, u64::MAX - 1), (1, 100, 2, 1)]
        );
    }

    #[test]
    fn damage_and_newer_formats_are_errors() {
        let chunk = build(&EXAMPLE).pack(100);
        let newer = read_totals(3, Content::Windows, 100, &chunk.totals, &mut Vec::new());
        assert!(newer.unwrap_err().to_string().contains("chunk format 3"));
        for cut in 0..chunk.totals.len() {
            assert!(read(&chunk.totals[..cut], &chunk.payload).is_err(), "{cut}");
        }
        for cut in 0..chunk.payload.len() {
            assert!(read(&chunk.totals, &chunk.payload[..cut]).is_err(), "{cut}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn entries_read_back_summed_and_sorted(
            entries in prop::collection::vec((1..4_i64, 100..104_i64, 0..400_i64, 1..40_u64, 0..3_u64), 1..900),
            unit in prop_oneof![Just(1_u64), Just(20_408_163), 1..1_u64 << 45],
            flip in any::<(prop::sample::Index, u8)>(),
        ) {
            let entries: Vec<Plain> =
                entries.iter().map(|&(series, start, stack, count, rest)| (series, start, stack, count * unit + rest)).collect();
            let mut sums = BTreeMap::new();
            for &(series, start, stack, value) in &entries {
                *sums.entry((series, start, stack)).or_insert(0) += value;
            }
            let sums: Vec<Plain> = sums.into_iter().map(|((series, start, stack), sum)| (series, start, stack, sum)).collect();
            let mut chunk = build(&entries).pack(100);
            prop_assert_eq!(read(&chunk.totals, &chunk.payload).unwrap(), sums);

            // Damage either shows, or leaves the total as it was.
            *flip.0.get_mut(&mut chunk.payload) ^= flip.1;
            let total = |entries: &[Plain]| entries.iter().map(|entry| entry.3).sum::<u64>();
            prop_assert!(read(&chunk.totals, &chunk.payload).ok().is_none_or(|found| total(&found) == total(&entries)));
        }
    }
}
