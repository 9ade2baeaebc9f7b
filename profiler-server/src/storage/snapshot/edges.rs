//! Rows of `stacks`, on their way from one shard into the cache.

use std::ops::Range;

use profiler_model::Detail;
use sqlx::{AssertSqlSafe, PgConnection};

use super::{id_map::IdMap, stack_cache::Stacks};
use crate::storage::{Result, StackKey, StorageError, packing::take_varint};

/// Postgres passes over about this many rows in the time that it takes to find one by its id.
const ROWS_FOR_A_SEARCH: usize = 10;
/// A wider gap between two ids ends a stretch.
const WIDEST_GAP: i64 = 400;
/// Fewer are not worth a statement of their own.
const LEAST_STRETCH: usize = 1024;

/// Ids, prefixes, and the lengths of the frames and the lines, which stand end to end.
type Columns = (Vec<i64>, Vec<i64>, Vec<i32>, Vec<u8>, Vec<i32>, Vec<u8>);

#[derive(Default)]
pub struct Edges {
    pub shard: u16,
    /// The ids of the frames that they use, each once.
    pub frames: Vec<i64>,
    frame_numbers: IdMap,
    row_numbers: IdMap,
    /// Each one's prefix, and its part of `runs`.
    rows: Vec<(StackKey, Range<usize>)>,
    /// Positions in `frames`.
    runs: Vec<u32>,
    /// The code of each one's line, if the tree shows lines.
    lines: Option<Vec<u32>>,
}

impl Edges {
    pub fn new(shard: u16, detail: Detail) -> Self {
        Self { shard, lines: (detail != Detail::Functions).then(Vec::new), ..Self::default() }
    }

    pub fn has_lines(&self) -> bool {
        self.lines.is_some()
    }

    /// Adds the rows of these keys, which are in order. Gives the prefixes that it lacks.
    pub async fn read(
        &mut self,
        connection: &mut PgConnection,
        keys: &[StackKey],
    ) -> Result<Vec<StackKey>> {
        let lines = if self.has_lines() {
            "array_agg(coalesce(length(lines), 0)), coalesce(string_agg(lines, ''), '')"
        } else {
            "'{}'::int[], ''::bytea"
        };
        // One row for all saves Postgres and the driver most of their work. A subquery keeps the planner from weighing every id.
        let select = |condition: &str| {
            sqlx::query_as::<_, Columns>(AssertSqlSafe(format!(
                "SELECT array_agg(id), array_agg(prefix_id), array_agg(length(frame_ids)), string_agg(frame_ids, ''), {lines}
                 FROM stacks WHERE {condition} HAVING count(*) > 0"
            )))
        };
        let (first_row, mut scattered, mut found) = (self.rows.len(), Vec::new(), Vec::new());
        for stretch in keys.chunk_by(|one, next| next.0 - one.0 <= WIDEST_GAP) {
            let (first, last) = (stretch[0].id(), stretch[stretch.len() - 1].id());
            let width = usize::try_from(last - first).unwrap_or(usize::MAX);
            if stretch.len() < LEAST_STRETCH || width / stretch.len() > ROWS_FOR_A_SEARCH {
                scattered.extend(stretch.iter().map(|key| key.id()));
                continue;
            }
            let mut wanted = vec![0_u8; width / 8 + 1];
            for bit in
                stretch.iter().map(|key| usize::try_from(key.id() - first).unwrap_or_default())
            {
                wanted[bit / 8] |= 1 << (bit % 8);
            }
            let select = select("id BETWEEN $1 AND $2 AND get_bit($3, id - $1) = 1");
            found.extend(
                select.bind(first).bind(last).bind(wanted).fetch_optional(&mut *connection).await?,
            );
        }
        if !scattered.is_empty() {
            let select = select("id = ANY((SELECT $1)::bigint[])");
            found.extend(select.bind(scattered).fetch_optional(connection).await?);
        }
        for columns in found {
            self.add(columns).ok_or_else(|| StorageError::damaged("a stack"))?;
        }
        let prefixes = self.rows[first_row..].iter().map(|row| row.0);
        let mut prefixes: Vec<_> =
            prefixes.filter(|it| self.row_numbers.get(it.0).is_none()).collect();
        prefixes.sort_unstable();
        prefixes.dedup();
        Ok(prefixes)
    }

    fn add(
        &mut self,
        (ids, prefixes, frame_lengths, frames, line_lengths, lines): Columns,
    ) -> Option<()> {
        let (shard, mut frames, mut codes) = (self.shard, &frames[..], &lines[..]);
        let key = |id: i64| StackKey::in_shard(shard, id);
        for (row, id) in ids.into_iter().enumerate() {
            let (first, mut own) = (
                self.runs.len(),
                frames.split_off(..usize::try_from(*frame_lengths.get(row)?).ok()?)?,
            );
            while !own.is_empty() {
                let frame = key(take_varint(&mut own)?.cast_signed()).0;
                let number = self.frame_numbers.get(frame).unwrap_or_else(|| {
                    let number = u32::try_from(self.frames.len()).unwrap_or_default();
                    self.frame_numbers.insert(frame, number);
                    self.frames.push(frame);
                    number
                });
                self.runs.push(number);
            }
            if let Some(lines) = &mut self.lines {
                let mut own = codes.split_off(..usize::try_from(*line_lengths.get(row)?).ok()?)?;
                while !own.is_empty() {
                    lines.push(take_varint(&mut own)?.try_into().ok()?);
                }
                lines.resize(self.runs.len(), 0);
            }
            self.row_numbers.insert(key(id).0, self.rows.len().try_into().ok()?);
            self.rows.push((key(*prefixes.get(row)?), first..self.runs.len()));
        }
        Some(())
    }

    /// `in_tree` is the position of each of [`frames`](Self::frames), without a line.
    pub fn add_to(&self, stacks: &mut Stacks, in_tree: &[u32], keys: &[StackKey]) -> Option<()> {
        let (mut path, mut run) = (Vec::new(), Vec::new());
        for mut key in keys.iter().copied() {
            let mut stack = loop {
                if let Some(known) = stacks.position(key) {
                    break known;
                }
                // A longer path is a cycle.
                let row = self.row_numbers.get(key.0).filter(|_| path.len() < self.rows.len())?;
                let (prefix, frames) = self.rows[row as usize].clone();
                path.push((std::mem::replace(&mut key, prefix), frames));
            };
            while let Some((key, frames)) = path.pop() {
                run.clear();
                for index in frames {
                    let frame = self.runs[index] as usize;
                    run.push(match self.lines.as_ref().map_or(0, |lines| lines[index]) {
                        0 => in_tree[frame],
                        code => stacks.frame_at_line(self.frames[frame], code)?,
                    });
                }
                stack = stacks.add_stack(key, stack, &run);
            }
        }
        Some(())
    }
}
