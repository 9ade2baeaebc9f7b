//! Collects entries, sums them and packs them.

use std::{collections::BTreeSet, ops::Range};

use super::{Deltas, Entry, SeriesKey, Span, sections::Sections, snapshots, values};
use crate::storage::packing::put_varint;

/// One series in one window, and where its entries are.
type Run = (SeriesKey, Span, Range<usize>);

/// Entries of the same series, window and stack add up.
#[derive(Default)]
pub struct ChunkBuilder {
    runs: Vec<Run>,
    entries: Vec<Entry>,
}

/// The two packed columns of a chunk's row.
pub struct PackedChunk {
    pub totals: Vec<u8>,
    pub payload: Vec<u8>,
    pub entries: usize,
}

impl ChunkBuilder {
    pub fn add(&mut self, series: SeriesKey, window: Span, entries: &[Entry]) {
        let first = self.entries.len();
        self.entries.extend_from_slice(entries);
        self.runs.push((series, window, first..self.entries.len()));
    }

    /// The entries of each series and window. Until the chunk is packed or summed, one may come in several parts.
    pub fn runs(&self) -> impl Iterator<Item = (SeriesKey, Span, &[Entry])> {
        self.runs.iter().map(|run| (run.0, run.1, self.entries_of(run)))
    }

    fn entries_of(&self, (.., range): &Run) -> &[Entry] {
        &self.entries[range.clone()]
    }

    /// Makes one run of those that are `alike`, in order, with its entries settled.
    fn merged(&mut self, alike: impl Fn(&Run, &Run) -> bool) -> Self {
        self.runs.sort_by(|one, other| (one.0, &one.1).cmp(&(other.0, &other.1)));
        let (mut merged, mut entries) = (Self::default(), Vec::new());
        for runs in self.runs.chunk_by(alike) {
            entries.clear();
            for run in runs {
                entries.extend_from_slice(self.entries_of(run));
            }
            settle(&mut entries);
            let spans = runs.chunk_by(|one, next| one.1 == next.1).map(|same| same[0].1);
            let is_one = runs[0].1 == runs[runs.len() - 1].1;
            merged.add(
                runs[0].0,
                if is_one { runs[0].1 } else { Span::sum(spans).unwrap_or(runs[0].1) },
                &entries,
            );
        }
        merged
    }

    /// Gives each series one span, the sum of those that it had. [Snapshots](snapshots) get one for each process.
    pub fn summed(mut self) -> Self {
        let mut of_snapshots: Vec<Run> =
            self.runs.extract_if(.., |run| run.1.sender.is_some()).collect();
        let mut sum = self.merged(|one, next| one.0 == next.0);
        let sums = snapshots::Sums::of(of_snapshots.iter().map(|run| run.1));
        of_snapshots.sort_by_key(|run| run.0);
        for runs in of_snapshots.chunk_by(|one, next| one.0 == next.0) {
            for (span, entries) in sums.add_up(runs.iter().map(|run| (run.1, self.entries_of(run))))
            {
                sum.add(runs[0].0, span, &entries);
            }
        }
        sum
    }

    /// No window may start before the row does.
    pub fn pack(&mut self, start_ns: i64) -> PackedChunk {
        *self = self.merged(|one, next| (one.0, &one.1) == (next.0, &next.1));
        let mut all = BTreeSet::new();
        all.extend(self.runs.iter().map(|run| run.1));
        let all = Vec::from_iter(all);
        let (mut totals, mut sections) = (Vec::new(), Sections::default());
        put_varint(all.len() as u64, &mut totals);
        let mut starts = Deltas(start_ns);
        for window in &all {
            window.put(&mut starts, &mut totals);
        }

        let (mut series_ids, mut stacks) = (Deltas::default(), Vec::new());
        for runs in self.runs.chunk_by(|one, next| one.0 == next.0) {
            put_varint(series_ids.step_to(runs[0].0.0), &mut totals);
            put_varint(runs.len() as u64, &mut totals);
            if runs.len() < all.len() {
                put_positions(runs.iter().map(|run| &run.1), &all, &mut totals);
            }
            // A series names each of its stacks once, and its windows say which of those they have.
            stacks.clear();
            stacks
                .extend(runs.iter().flat_map(|run| self.entries_of(run)).map(|&(stack, _)| stack));
            stacks.sort_unstable();
            stacks.dedup();
            put_varint(stacks.len() as u64, &mut sections.positions);
            let mut ids = Deltas::default();
            for stack in &stacks {
                put_varint(ids.step_to(stack.0), &mut sections.stack_ids);
            }
            for entries in runs.iter().map(|run| self.entries_of(run)) {
                let total = entries.iter().map(|&(_, value)| value).sum();
                put_varint(total, &mut totals);
                if runs.len() > 1 {
                    put_varint(entries.len() as u64, &mut sections.positions);
                    put_positions(
                        entries.iter().map(|(stack, _)| stack),
                        &stacks,
                        &mut sections.positions,
                    );
                }
                values::write(entries, total, &mut sections);
            }
        }
        PackedChunk { totals, payload: sections.pack(), entries: self.entries.len() }
    }
}

/// Sorts the entries, and sums those of one stack. What would exceed 64 bits is left out.
fn settle(entries: &mut Vec<Entry>) {
    // This sort makes use of runs that are in order already.
    entries.sort_by_key(|&(stack, _)| stack);
    let mut total = 0;
    entries.retain_mut(|(_, value)| {
        *value = (*value).min(u64::MAX - total);
        total += *value;
        *value > 0
    });
    entries.dedup_by(|next, kept| {
        let is_same = next.0 == kept.0;
        kept.1 += if is_same { next.1 } else { 0 };
        is_same
    });
}

/// Writes where each of `some` stands in `all`. Both ascend.
fn put_positions<'a, T: Ord + 'a>(
    some: impl Iterator<Item = &'a T>,
    mut all: &[T],
    into: &mut Vec<u8>,
) {
    for item in some {
        let step = all.partition_point(|other| other < item);
        put_varint(step as u64, into);
        all = &all[step..];
    }
}
