//! Turns stack ids back into frames and names.

use std::{
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use foldhash::HashSet;
use futures_util::{FutureExt, TryStreamExt};
use profiler_model::{Detail, Frame, FrameKind, FrameView, Place};
use sqlx::{Row, postgres::PgRow};

use super::{
    Snapshot,
    stack_cache::{SharedStacks, Stacks},
};
use crate::storage::{Result, StackKey, StorageError, packing::take_varint};

/// How many stacks are loaded at a time. In between, other queries get their turn at the tree.
const PORTION: usize = 32_768;
/// When all connections are taken, a query does without a second.
const HELPER_PATIENCE: Duration = Duration::from_millis(200);

fn damaged() -> StorageError {
    StorageError::damaged("a stack")
}

/// Rows of `stacks` that the tree lacks.
#[derive(Default)]
struct Edges {
    by_id: foldhash::HashMap<StackKey, (StackKey, Range<usize>)>,
    frame_ids: Vec<i64>,
    /// The code of each one's line, if the tree shows lines.
    lines: Option<Vec<u32>>,
}

impl Snapshot {
    /// Gives a tree that has each of `keys`.
    pub async fn load_stacks(
        &mut self,
        keys: impl Iterator<Item = StackKey>,
        detail: Detail,
    ) -> Result<SharedStacks> {
        let shared = self.storage.stacks.get(self.era, detail);
        let missing = lacking(&*shared.read().await, keys);
        let portions = Mutex::new(missing.chunks(PORTION).rev().collect::<Vec<_>>());
        let left = || portions.lock().unwrap_or_else(PoisonError::into_inner);
        let next = || left().pop();
        let (storage, era, timeout) = (Arc::clone(&self.storage), self.era, self.timeout);
        let scope = self.scope.clone();
        // An id never changes its meaning, so a second connection can read while this one's rows are unpacked. What
        // it fails at is left to the first.
        let help = async {
            if missing.len() > 2 * PORTION
                && let Ok(Ok(mut helper)) =
                    tokio::time::timeout(HELPER_PATIENCE, storage.snapshot(timeout, scope)).await
                && helper.era == era
            {
                while let Some(portion) = next() {
                    if helper.load_portion(&shared, portion).await.is_err() {
                        return left().push(portion);
                    }
                }
                _ = helper.finish().await;
            }
        };
        tokio::try_join!(self.load_all(&shared, next), help.map(Ok))?;
        self.load_all(&shared, next).await?;
        Ok(shared)
    }

    async fn load_all<'a>(
        &mut self,
        shared: &SharedStacks,
        next: impl Fn() -> Option<&'a [StackKey]>,
    ) -> Result<()> {
        while let Some(portion) = next() {
            self.load_portion(shared, portion).await?;
        }
        Ok(())
    }

    async fn load_portion(&mut self, shared: &SharedStacks, keys: &[StackKey]) -> Result<()> {
        let edges = self.load_edges(shared, keys).await?;
        let frames = self.load_frames(shared, &edges).await?;
        let mut stacks = shared.write().await;
        for (id, frame) in frames {
            stacks.add_frame(id, frame);
        }
        let grown = edges.add_to(&mut stacks, keys);
        self.storage.stacks.note_size(shared, stacks.bytes());
        grown.ok_or_else(damaged)
    }

    /// Climbs from the stacks toward the root, a level at a time, until it meets the tree.
    async fn load_edges(&mut self, shared: &SharedStacks, keys: &[StackKey]) -> Result<Edges> {
        let (lines, mut level) = {
            let stacks = shared.read().await;
            (
                (stacks.detail != Detail::Functions).then(Vec::new),
                lacking(&stacks, keys.iter().copied()),
            )
        };
        // One value for all rows saves Postgres and the driver most of their work. The subquery keeps the planner from
        // weighing every id.
        let select = if lines.is_some() {
            "SELECT string_agg(int8send(id) || int8send(prefix_id) || int4send(length(frame_ids)) || frame_ids
                               || coalesce(int4send(length(lines)) || lines, int4send(0)), '')
             FROM stacks WHERE id = ANY((SELECT $1)::bigint[])"
        } else {
            "SELECT string_agg(int8send(id) || int8send(prefix_id) || int4send(length(frame_ids)) || frame_ids, '')
             FROM stacks WHERE id = ANY((SELECT $1)::bigint[])"
        };
        let mut edges = Edges { lines, ..Edges::default() };
        while !level.is_empty() {
            let packed: Option<Vec<u8>> = sqlx::query_scalar(select)
                .bind(level.iter().map(|key| key.0).collect::<Vec<_>>())
                .fetch_one(&mut *self.connection)
                .await?;
            let prefixes = edges.unpack(&packed.unwrap_or_default()).ok_or_else(damaged)?;
            let unknown = prefixes.into_iter().filter(|prefix| !edges.by_id.contains_key(prefix));
            level = lacking(&*shared.read().await, unknown);
        }
        Ok(edges)
    }

    async fn load_frames(
        &mut self,
        shared: &SharedStacks,
        edges: &Edges,
    ) -> Result<Vec<(i64, Frame)>> {
        let missing: HashSet<i64> = {
            let stacks = shared.read().await;
            edges.frame_ids.iter().copied().filter(|id| !stacks.frames.contains_key(id)).collect()
        };
        let mut frames = Vec::new();
        if !missing.is_empty() {
            let select = sqlx::query(if edges.lines.is_some() {
                "SELECT id, kind, name, file, build, start_line FROM frames WHERE id = ANY($1)"
            } else {
                "SELECT id, kind, name FROM frames WHERE id = ANY($1)"
            });
            let mut rows = select.bind(Vec::from_iter(missing)).fetch(&mut *self.connection);
            while let Some(row) = rows.try_next().await? {
                frames.push((row.try_get(0)?, frame_of(&row)?));
            }
        }
        Ok(frames)
    }
}

fn frame_of(row: &PgRow) -> Result<Frame> {
    let code: i16 = row.try_get(1)?;
    let kind = u8::try_from(code).ok().and_then(FrameKind::from_code);
    let kind = kind.ok_or_else(|| StorageError::newer(format_args!("frame kind {code}")))?;
    let text = |column: usize| row.try_get(column).map(String::from_utf8_lossy);
    let start_line: Option<i32> = if row.len() > 3 { row.try_get(5)? } else { None };
    let place = match start_line.map(i32::cast_unsigned) {
        Some(start_line) => {
            Some(Place { file: text(3)?, build: text(4)?, start_line, ..Place::default() })
        }
        None => None,
    };
    Ok(FrameView { name: &text(2)?, kind, place: place.as_ref().map(Place::view) }.into())
}

/// Takes a length and that many bytes.
fn take_column<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let column;
    (column, *bytes) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    Some(column)
}

/// In the order of their ids, which is nearly that of their rows.
fn lacking(stacks: &Stacks, keys: impl Iterator<Item = StackKey>) -> Vec<StackKey> {
    let mut missing: Vec<StackKey> = keys.filter(|key| !stacks.ids.contains_key(key)).collect();
    missing.sort_unstable();
    missing.dedup();
    missing
}

impl Edges {
    /// Adds the rows, and gives their prefixes.
    fn unpack(&mut self, mut bytes: &[u8]) -> Option<Vec<StackKey>> {
        let mut prefixes = Vec::new();
        while let Some((id, rest)) = bytes.split_first_chunk() {
            let (prefix, rest) = rest.split_first_chunk()?;
            bytes = rest;
            let mut frames = take_column(&mut bytes)?;
            let (first, prefix) = (self.frame_ids.len(), StackKey(i64::from_be_bytes(*prefix)));
            while !frames.is_empty() {
                self.frame_ids.push(take_varint(&mut frames)?.cast_signed());
            }
            if let Some(lines) = &mut self.lines {
                let mut codes = take_column(&mut bytes)?;
                while !codes.is_empty() {
                    lines.push(take_varint(&mut codes)?.try_into().ok()?);
                }
                lines.resize(self.frame_ids.len(), 0);
            }
            self.by_id
                .insert(StackKey(i64::from_be_bytes(*id)), (prefix, first..self.frame_ids.len()));
            prefixes.push(prefix);
        }
        Some(prefixes)
    }

    fn add_to(mut self, stacks: &mut Stacks, keys: &[StackKey]) -> Option<()> {
        let (mut path, mut run) = (Vec::new(), Vec::new());
        for mut key in keys.iter().copied() {
            let mut stack = loop {
                if let Some(&known) = stacks.ids.get(&key) {
                    break known;
                }
                // Each edge is taken out as it is followed, so even a cycle would end.
                let (prefix, frames) = self.by_id.remove(&key)?;
                path.push((std::mem::replace(&mut key, prefix), frames));
            };
            while let Some((key, frames)) = path.pop() {
                run.clear();
                for index in frames {
                    let code = self.lines.as_ref().map_or(0, |lines| lines[index]);
                    run.push(stacks.frame(self.frame_ids[index], code)?);
                }
                stack = stacks.tree.push(stack, &run);
                stacks.ids.insert(key, stack);
            }
        }
        Some(())
    }
}
