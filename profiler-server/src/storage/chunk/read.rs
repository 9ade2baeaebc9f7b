//! Unpacks chunks, and takes nothing in them on trust.

use super::{Deltas, Entry, FORMAT, SeriesKey, Span, StackKey, sections::Sections, values};
use crate::storage::{Result, StorageError, packing::take_varint};

/// One series in one window, or in one sum of windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub series: SeriesKey,
    pub span: Span,
    pub total: u64,
}

fn damaged() -> StorageError {
    StorageError::damaged("a chunk")
}

/// What a table or a stage of the queue holds. A chunk of format 1 does not say it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Windows,
    Sums,
}

/// Replaces `runs` with those of the chunk whose row starts at `start_ns`.
pub fn read_totals(
    format: i16,
    content: Content,
    start_ns: i64,
    bytes: &[u8],
    runs: &mut Vec<Run>,
) -> Result<()> {
    let mut starts = Deltas(start_ns);
    runs.clear();
    match format {
        1 => {
            take_runs(bytes, runs, |it| Span::take_range(&mut starts, it, content == Content::Sums))
        }
        FORMAT => take_runs(bytes, runs, |it| Span::take(&mut starts, it)),
        _ => return Err(StorageError::newer(format_args!("chunk format {format}"))),
    }
    .ok_or_else(damaged)
}

fn take_runs(
    mut bytes: &[u8],
    runs: &mut Vec<Run>,
    mut take_span: impl FnMut(&mut &[u8]) -> Option<Span>,
) -> Option<()> {
    let mut windows = Vec::new();
    for _ in 0..take_varint(&mut bytes)? {
        windows.push(take_span(&mut bytes)?);
    }
    let mut ids = Deltas::default();
    while !bytes.is_empty() {
        let (series, count) = (SeriesKey(ids.take(&mut bytes)?), take_varint(&mut bytes)?);
        let (first, run) = (runs.len(), |&span| Run { series, span, total: 0 });
        if count == windows.len() as u64 {
            runs.extend(windows.iter().map(run));
        } else {
            take_positions(count, &windows, &mut bytes, |window| runs.push(run(window)))?;
        }
        for run in &mut runs[first..] {
            run.total = take_varint(&mut bytes)?;
        }
    }
    Some(())
}

fn take_positions<'a, T>(
    count: u64,
    mut all: &'a [T],
    bytes: &mut &[u8],
    mut found: impl FnMut(&'a T),
) -> Option<()> {
    for _ in 0..count {
        all = all.get(usize::try_from(take_varint(bytes)?).ok()?..)?;
        found(all.first()?);
    }
    Some(())
}

/// Reads payloads, and keeps its buffers from one to the next.
#[derive(Default)]
pub struct PayloadReader {
    zstd: zstd::bulk::Decompressor<'static>,
    sections: Sections<Vec<u8>>,
    stacks: Vec<Entry>,
    entries: Vec<Entry>,
    shard: u16,
}

impl PayloadReader {
    /// Makes the keys that it gives say their shard.
    pub fn of_shard(&mut self, shard: u16) -> &mut Self {
        self.shard = shard;
        self
    }

    /// Calls `visit` with the entries of each of the chunk's runs.
    pub fn read(
        &mut self,
        runs: &[Run],
        payload: &[u8],
        visit: impl FnMut(&Run, &[Entry]),
    ) -> Result<()> {
        self.take(runs, payload, visit).ok_or_else(damaged)
    }

    fn take(
        &mut self,
        runs: &[Run],
        payload: &[u8],
        mut visit: impl FnMut(&Run, &[Entry]),
    ) -> Option<()> {
        let mut from = self.sections.unpack(payload, &mut self.zstd)?;
        for runs in runs.chunk_by(|one, next| one.series == next.series) {
            let mut ids = Deltas::default();
            self.stacks.clear();
            for _ in 0..take_varint(&mut from.positions)? {
                self.stacks
                    .push((StackKey::in_shard(self.shard, ids.take(&mut from.stack_ids)?), 0));
            }
            for run in runs {
                let entries = if runs.len() == 1 {
                    &mut self.stacks
                } else {
                    self.entries.clear();
                    let count = take_varint(&mut from.positions)?;
                    take_positions(count, &self.stacks, &mut from.positions, |&it| {
                        self.entries.push(it);
                    })?;
                    &mut self.entries
                };
                values::read(entries, run.total, &mut from)?;
                visit(run, entries);
            }
        }
        from.is_empty().then_some(())
    }
}
