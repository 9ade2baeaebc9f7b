//! Turns stack ids back into frames and names.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use foldhash::HashMap;
use futures_util::{FutureExt, TryStreamExt};
use profiler_model::{Detail, Frame, FrameKind, FrameView, Place, StackTree};
use sqlx::{Row, postgres::PgRow};
use uuid::Uuid;

use super::{Snapshot, edges::Edges, stack_cache::SharedStacks};
use crate::storage::{Result, StackKey, StorageError};

/// How many stacks are read from the database at a time.
const PORTION: usize = 32_768;
/// How many stacks or frames are looked up or added in one turn at the tree.
const TURN: usize = 1024;
/// The position of a stack that the tree lacks.
const MISSING: u32 = u32::MAX;
/// When all connections are taken, a query does without a second.
const HELPER_PATIENCE: Duration = Duration::from_millis(200);

fn damaged() -> StorageError {
    StorageError::damaged("a stack")
}

impl Snapshot {
    /// Gives a tree, and where in it each of `keys` is.
    pub async fn load_stacks(
        &mut self,
        keys: &[StackKey],
        detail: Detail,
    ) -> Result<(StackTree, Vec<u32>)> {
        let shared = self.storage.stacks.get(&self.eras, detail);
        let mut positions = vec![MISSING; keys.len()];
        let missing = locate(&shared, keys, &mut positions).await;
        if !missing.is_empty() {
            Box::pin(self.load_missing(&shared, &missing, detail)).await?;
            locate(&shared, keys, &mut positions).await;
        }
        let tree = shared.lock().await.tree.tree().clone();
        Ok((tree, positions))
    }

    /// The hashes of the stacks' frames, which are the same in every shard.
    pub async fn digests(&mut self, mut keys: Vec<StackKey>) -> Result<HashMap<StackKey, Uuid>> {
        keys.sort_unstable();
        keys.dedup();
        let mut digests = HashMap::from_iter([(StackKey::EMPTY, Uuid::nil())]);
        for portion in portions(&keys) {
            let shard = portion[0].shard();
            self.enter(shard).await?;
            let select = sqlx::query_as::<_, (i64, Uuid)>(
                "SELECT id, digest FROM stacks WHERE id = ANY((SELECT $1)::bigint[])",
            );
            let rows = select.bind(ids(portion)).fetch_all(&mut *self.connection).await?;
            digests.extend(
                rows.into_iter().map(|(id, digest)| (StackKey::in_shard(shard, id), digest)),
            );
        }
        keys.iter().all(|key| digests.contains_key(key)).then_some(digests).ok_or_else(damaged)
    }

    async fn load_missing(
        &mut self,
        shared: &SharedStacks,
        missing: &[StackKey],
        detail: Detail,
    ) -> Result<()> {
        let portions = Mutex::new(portions(missing).rev().collect::<Vec<_>>());
        let left = || portions.lock().unwrap_or_else(PoisonError::into_inner);
        let next = || left().pop();
        let (storage, eras, timeout) = (Arc::clone(&self.storage), self.eras.clone(), self.timeout);
        let scope = self.scope.clone();
        // An id never changes its meaning, so a second connection can read while this one's rows are unpacked. What
        // it fails at is left to the first.
        let help = async {
            if missing.len() > 2 * PORTION
                && let Ok(Ok(mut helper)) =
                    tokio::time::timeout(HELPER_PATIENCE, storage.snapshot(timeout, scope)).await
                && helper.eras == eras
            {
                while let Some(portion) = next() {
                    if helper.load_portion(shared, portion, detail).await.is_err() {
                        return left().push(portion);
                    }
                }
                _ = helper.finish().await;
            }
        };
        tokio::try_join!(self.load_all(shared, next, detail), help.map(Ok))?;
        self.load_all(shared, next, detail).await
    }

    async fn load_all<'a>(
        &mut self,
        shared: &SharedStacks,
        next: impl Fn() -> Option<&'a [StackKey]>,
        detail: Detail,
    ) -> Result<()> {
        while let Some(portion) = next() {
            self.load_portion(shared, portion, detail).await?;
        }
        Ok(())
    }

    /// The keys are of one shard.
    async fn load_portion(
        &mut self,
        shared: &SharedStacks,
        keys: &[StackKey],
        detail: Detail,
    ) -> Result<()> {
        self.enter(keys[0].shard()).await?;
        let edges = self.load_edges(shared, keys, detail).await?;
        let mut frames = self.load_frames(shared, &edges).await?;
        while !frames.is_empty() {
            let mut stacks = shared.lock().await;
            for (id, frame) in frames.drain(frames.len().saturating_sub(TURN)..) {
                stacks.add_frame(id, frame);
            }
        }
        let mut in_tree = Vec::with_capacity(edges.frames.len());
        for turn in edges.frames.chunks(TURN) {
            let stacks = shared.lock().await;
            for &id in turn {
                in_tree.push(stacks.frames.get(id).ok_or_else(damaged)?);
            }
        }
        for turn in keys.chunks(TURN / 4) {
            edges.add_to(&mut *shared.lock().await, &in_tree, turn).ok_or_else(damaged)?;
        }
        self.storage.stacks.note_size(shared, shared.lock().await.bytes());
        Ok(())
    }

    /// Climbs from the stacks toward the root, a level at a time, until it meets the tree.
    async fn load_edges(
        &mut self,
        shared: &SharedStacks,
        keys: &[StackKey],
        detail: Detail,
    ) -> Result<Edges> {
        let (mut edges, mut level) =
            (Edges::new(keys[0].shard(), detail), lacking(shared, keys).await);
        while !level.is_empty() {
            level = lacking(shared, &edges.read(&mut self.connection, &level).await?).await;
        }
        Ok(edges)
    }

    async fn load_frames(
        &mut self,
        shared: &SharedStacks,
        edges: &Edges,
    ) -> Result<Vec<(i64, Frame)>> {
        let mut missing = Vec::new();
        for turn in edges.frames.chunks(TURN) {
            let stacks = shared.lock().await;
            missing.extend(
                turn.iter()
                    .filter(|&&id| stacks.frames.get(id).is_none())
                    .map(|&id| StackKey(id).id()),
            );
        }
        missing.sort_unstable();
        let mut frames = Vec::new();
        if !missing.is_empty() {
            let select = sqlx::query(if edges.has_lines() {
                "SELECT id, kind, name, file, build, start_line FROM frames WHERE id = ANY($1)"
            } else {
                "SELECT id, kind, name FROM frames WHERE id = ANY($1)"
            });
            let mut rows = select.bind(missing).fetch(&mut *self.connection);
            while let Some(row) = rows.try_next().await? {
                frames.push((StackKey::in_shard(edges.shard, row.try_get(0)?).0, frame_of(&row)?));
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

/// Fills in the positions that the tree knows, and gives the other keys in order, which is nearly that of their rows.
async fn locate(shared: &SharedStacks, keys: &[StackKey], positions: &mut [u32]) -> Vec<StackKey> {
    let mut missing = Vec::new();
    for (keys, positions) in keys.chunks(TURN).zip(positions.chunks_mut(TURN)) {
        let stacks = shared.lock().await;
        for (&key, position) in keys.iter().zip(positions).filter(|(_, it)| **it == MISSING) {
            match stacks.position(key) {
                Some(found) => *position = found,
                None => missing.push(key),
            }
        }
    }
    missing.sort_unstable();
    missing.dedup();
    missing
}

async fn lacking(shared: &SharedStacks, keys: &[StackKey]) -> Vec<StackKey> {
    locate(shared, keys, &mut vec![MISSING; keys.len()]).await
}

/// Each is of one shard. The keys must be in order.
fn portions(keys: &[StackKey]) -> impl DoubleEndedIterator<Item = &[StackKey]> {
    keys.chunk_by(|one, next| one.shard() == next.shard()).flat_map(|keys| keys.chunks(PORTION))
}

fn ids(keys: &[StackKey]) -> Vec<i64> {
    keys.iter().map(|key| key.id()).collect()
}
