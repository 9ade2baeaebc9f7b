//! The packed form of one owner's samples in one window.
//!
//! `totals` has three varints for each series, in the order of their ids: the id less the previous one, the total,
//! and the number of entries. `payload` is one zstd frame that has, for each series, its stack ids (ascending,
//! each less the previous one) and then their values. Ids come before values because like compresses with like.

use std::collections::BTreeMap;

use super::{
    Result, StorageError,
    packing::{put_varint, take_varint},
};

/// The layout that this build writes and reads.
pub const FORMAT: i16 = 1;

/// Two varints of at most ten bytes.
const MAX_ENTRY_BYTES: usize = 20;
/// Postgres holds no larger value, and a count beyond it is damage.
const MAX_PAYLOAD_BYTES: usize = 1 << 30;

/// A series' id in the dictionary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SeriesKey(pub(super) i64);

/// A stack's id in the dictionary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackKey(pub(super) i64);

impl StackKey {
    pub(super) const EMPTY: Self = Self(0);
}

/// Collects a chunk's entries. Entries of the same series and stack add up.
#[derive(Default)]
pub struct ChunkBuilder(BTreeMap<SeriesKey, BTreeMap<StackKey, u64>>);

/// The two packed columns of a chunk's row.
pub struct PackedChunk {
    pub totals: Vec<u8>,
    pub payload: Vec<u8>,
}

impl ChunkBuilder {
    pub fn add(&mut self, series: SeriesKey, stack: StackKey, value: u64) {
        let sum = self.0.entry(series).or_default().entry(stack).or_default();
        *sum = sum.saturating_add(value);
    }

    pub fn pack(&self) -> PackedChunk {
        let (mut totals, mut payload) = (Vec::new(), Vec::new());
        let mut series_ids = Deltas::default();
        for (series, entries) in &self.0 {
            put_varint(series_ids.step_to(series.0), &mut totals);
            put_varint(
                entries.values().fold(0, |sum, value| sum.saturating_add(*value)),
                &mut totals,
            );
            put_varint(entries.len() as u64, &mut totals);
            let mut stack_ids = Deltas::default();
            for varint in entries
                .keys()
                .map(|stack| stack_ids.step_to(stack.0))
                .chain(entries.values().copied())
            {
                put_varint(varint, &mut payload);
            }
        }
        let payload = zstd::bulk::compress(&payload, zstd::DEFAULT_COMPRESSION_LEVEL);
        PackedChunk {
            totals,
            payload: payload.expect("compressing into memory with fixed settings cannot fail"),
        }
    }
}

/// A run of ascending ids, each written as its distance from the one before.
#[derive(Default)]
struct Deltas(i64);

impl Deltas {
    fn step_to(&mut self, id: i64) -> u64 {
        id.abs_diff(std::mem::replace(&mut self.0, id))
    }

    fn take(&mut self, bytes: &mut &[u8]) -> Option<i64> {
        self.0 = self.0.checked_add_unsigned(take_varint(bytes)?)?;
        Some(self.0)
    }
}

/// What `totals` says of one series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeriesTotal {
    pub series: SeriesKey,
    pub total: u64,
    entries: usize,
}

fn damaged() -> StorageError {
    StorageError::damaged("a chunk")
}

pub fn read_totals(format: i16, mut bytes: &[u8]) -> Result<Vec<SeriesTotal>> {
    if format != FORMAT {
        return Err(StorageError::newer(format_args!("chunk format {format}")));
    }
    let mut ids = Deltas::default();
    let mut take = |bytes: &mut &[u8]| {
        let (series, total) = (SeriesKey(ids.take(bytes)?), take_varint(bytes)?);
        Some(SeriesTotal { series, total, entries: take_varint(bytes)?.try_into().ok()? })
    };
    let mut totals = Vec::new();
    while !bytes.is_empty() {
        totals.push(take(&mut bytes).ok_or_else(damaged)?);
    }
    Ok(totals)
}

/// Reads payloads, and keeps its buffers from one to the next.
#[derive(Default)]
pub struct PayloadReader {
    zstd: zstd::bulk::Decompressor<'static>,
    unpacked: Vec<u8>,
    entries: Vec<(StackKey, u64)>,
}

impl PayloadReader {
    /// Calls `visit` with the entries of each series in `totals`.
    pub fn read(
        &mut self,
        totals: &[SeriesTotal],
        payload: &[u8],
        mut visit: impl FnMut(SeriesKey, &[(StackKey, u64)]),
    ) -> Result<()> {
        let entries = totals.iter().fold(0_usize, |sum, series| sum.saturating_add(series.entries));
        self.unpacked.clear();
        self.unpacked.reserve(entries.saturating_mul(MAX_ENTRY_BYTES).min(MAX_PAYLOAD_BYTES));
        self.zstd.decompress_to_buffer(payload, &mut self.unpacked).map_err(|_| damaged())?;

        let mut bytes = &self.unpacked[..];
        for series in totals {
            let mut ids = Deltas::default();
            self.entries.clear();
            for _ in 0..series.entries {
                self.entries.push((StackKey(ids.take(&mut bytes).ok_or_else(damaged)?), 0));
            }
            let mut sum = 0_u64;
            for (_, value) in &mut self.entries {
                *value = take_varint(&mut bytes).ok_or_else(damaged)?;
                sum = sum.saturating_add(*value);
            }
            if sum != series.total {
                return Err(damaged());
            }
            visit(series.series, &self.entries);
        }
        if bytes.is_empty() { Ok(()) } else { Err(damaged()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example() -> PackedChunk {
        let mut chunk = ChunkBuilder::default();
        for (series, stack, value) in [(9, 0, 1), (7, 12, 100), (7, 10, 5), (7, 12, 200)] {
            chunk.add(SeriesKey(series), StackKey(stack), value);
        }
        chunk.pack()
    }

    #[test]
    fn a_chunk_has_the_documented_layout() {
        let chunk = example();
        assert_eq!(chunk.totals, [7, 0xb1, 0x02, 2, 2, 1, 1]);
        assert_eq!(zstd::decode_all(&chunk.payload[..]).unwrap(), [10, 2, 5, 0xac, 0x02, 0, 1]);
    }

    #[test]
    fn entries_read_back_summed_and_sorted() {
        let chunk = example();
        let mut found = Vec::new();
        let visit = |series: SeriesKey, entries: &[(StackKey, u64)]| {
            found.extend(entries.iter().map(|(stack, value)| (series.0, stack.0, *value)));
        };
        PayloadReader::default()
            .read(&read_totals(1, &chunk.totals).unwrap(), &chunk.payload, visit)
            .unwrap();
        assert_eq!(found, [(7, 10, 5), (7, 12, 300), (9, 0, 1)]);
    }

    #[test]
    fn damage_and_newer_formats_are_errors() {
        let chunk = example();
        assert!(read_totals(2, &chunk.totals).unwrap_err().to_string().contains("chunk format 2"));
        assert!(read_totals(1, &chunk.totals[..5]).is_err());
        for (totals, payload) in [
            (&chunk.totals[..], &chunk.payload[1..]),
            (&chunk.totals[..4], &chunk.payload[..]),
            (&[7, 0xb2, 0x02, 2, 2, 1, 1], &chunk.payload[..]),
        ] {
            assert!(
                PayloadReader::default()
                    .read(&read_totals(1, totals).unwrap(), payload, |_, _| ())
                    .is_err()
            );
        }
    }
}
