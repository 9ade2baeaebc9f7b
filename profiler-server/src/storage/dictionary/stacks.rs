//! Interns frames, and stacks as a prefix tree whose edges are runs of frames.
//!
//! A row is marked only along with its prefixes and their frames. So a stack whose mark is recent needs no look at
//! either, and nearly all of a batch costs one look at the cache for each sample.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use profiler_model::{FlatProfile, FrameId, Sample, StackId};
use sqlx::PgConnection;

use super::{
    Dictionary, UseTime,
    digest::{Digest, StackDigests},
    marks::Marking,
    table::Rows,
};
use crate::storage::{Result, StackKey, packing::put_varint};

/// A row's prefix ends at a multiple of this depth. A row for every frame would spend far more on Postgres's headers
/// and indexes than on frames, and a row with the whole stack would repeat the many frames that stacks share.
const EDGE_FRAMES: usize = 16;

pub struct InternedStacks {
    pub frames: Rows,
    pub rows: Rows,
    /// By the profile's stack ids. Only those of the stacks with a sample are sure to be there.
    pub keys: Vec<StackKey>,
}

/// The edge that ends in a stack.
struct Edge {
    prefix: StackId,
    /// Leaf first, as positions among the frames' rows, each with the code of its line.
    frames: Vec<(usize, u32)>,
}

impl Dictionary {
    pub(super) async fn intern_stacks(
        &self,
        connection: &mut PgConnection,
        used_at: UseTime,
        profile: &FlatProfile,
        samples: &[Sample],
        fingerprints: &[Digest],
    ) -> Result<InternedStacks> {
        let (key, mut digests) =
            (|stack: &StackId| fingerprints[stack.index()], StackDigests::new(profile));
        // The empty stack has no row.
        let leaves: Vec<StackId> =
            samples.iter().map(|it| it.stack).filter(|&it| it != StackId::EMPTY).collect();
        let cached = self.stacks.cached(
            used_at,
            Marking::Staggered,
            &leaves.iter().map(key).collect::<Vec<_>>(),
        );

        // A batch may list a stack or a frame twice, so they are told apart by their hashes.
        let prefixes = prefixes(profile);
        let mut needed = IndexMap::<Digest, StackId, RandomState>::default();
        for (&(mut stack), _) in leaves.iter().zip(&cached).filter(|(_, id)| id.is_none()) {
            while stack != StackId::EMPTY && needed.insert(key(&stack), stack).is_none() {
                stack = prefixes[stack.index()];
            }
        }
        let mut rows = self
            .stacks
            .find_by_keys(
                connection,
                used_at,
                Marking::Today,
                needed.keys().copied().collect(),
                |row| digests.stack(needed[row]),
            )
            .await?;
        let id = |rows: &Rows, stack: StackId| {
            let row = Some(&stack)
                .filter(|&&it| it != StackId::EMPTY)
                .map(key)
                .and_then(|it| needed.get_index_of(&it));
            row.map_or(StackKey::EMPTY.0, |row| rows.id(row))
        };

        let mut used = IndexMap::<Digest, FrameId, RandomState>::default();
        let edges = rows.column(|row| {
            let prefix = prefixes[needed[row].index()];
            let frames = leaf_first(profile, needed[row], prefix).map(|frame| {
                let line = profile.frame(frame).place.map_or(0, |it| it.line_code());
                (used.insert_full(digests.function(frame), frame).0, line)
            });
            Edge { prefix, frames: frames.collect() }
        });
        let frames = self.intern_frames(connection, used_at, profile, &used).await?;

        let prefix_ids =
            |rows: &Rows| -> Vec<i64> { edges.iter().map(|edge| id(rows, edge.prefix)).collect() };
        self.stacks.reserve_ids(connection, &mut rows).await?;
        let columns = [("prefix_id", "bigint"), ("frame_ids", "bytea"), ("lines", "bytea")];
        if let Some(upsert) = self.stacks.upsert(used_at, &rows, &columns) {
            let written = prefix_ids(&rows);
            let frame_ids: Vec<_> = edges.iter().map(|edge| edge.pack(&frames)).collect();
            let lines: Vec<_> = edges.iter().map(Edge::pack_lines).collect();
            rows.write(connection, upsert.bind(&written).bind(frame_ids).bind(lines)).await?;
            mend(connection, &rows, &written, &prefix_ids(&rows)).await?;
        }
        let mut keys = vec![StackKey::EMPTY; prefixes.len()];
        for (stack, cached) in leaves.into_iter().zip(cached) {
            keys[stack.index()] = StackKey(cached.unwrap_or_else(|| id(&rows, stack)));
        }
        Ok(InternedStacks { frames, rows, keys })
    }

    async fn intern_frames(
        &self,
        connection: &mut PgConnection,
        used_at: UseTime,
        profile: &FlatProfile,
        frames: &IndexMap<Digest, FrameId, RandomState>,
    ) -> Result<Rows> {
        let mut rows = self
            .frames
            .find(connection, used_at, Marking::Today, frames.keys().copied().collect())
            .await?;
        self.frames.reserve_ids(connection, &mut rows).await?;
        let columns = [
            ("kind", "smallint"),
            ("name", "bytea"),
            ("file", "bytea"),
            ("start_line", "integer"),
            ("build", "bytea"),
        ];
        if let Some(upsert) = self.frames.upsert(used_at, &rows, &columns) {
            let frame = |row: usize| profile.frame(frames[row]);
            let upsert = upsert
                .bind(rows.column(|row| i16::from(frame(row).kind.code())))
                .bind(rows.column(|row| frame(row).name.as_bytes()))
                .bind(rows.column(|row| frame(row).place.map(|it| it.file.as_bytes())))
                .bind(rows.column(|row| frame(row).place.map(|it| it.start_line.cast_signed())))
                .bind(rows.column(|row| frame(row).place.map(|it| it.build.as_bytes())));
            rows.write(connection, upsert).await?;
        }
        Ok(rows)
    }
}

/// For each stack, the prefix that its row would have.
fn prefixes(profile: &FlatProfile) -> Vec<StackId> {
    let (mut prefixes, mut depths) = (vec![StackId::EMPTY], vec![0]);
    for &(parent, _) in profile.stacks() {
        let depth = depths[parent.index()];
        prefixes.push(if depth == 0 { parent } else { prefixes[parent.index()] });
        depths.push((depth + 1) % EDGE_FRAMES);
    }
    prefixes
}

/// The frames of `stack` that `prefix` lacks.
fn leaf_first(
    profile: &FlatProfile,
    mut stack: StackId,
    prefix: StackId,
) -> impl Iterator<Item = FrameId> {
    std::iter::from_fn(move || {
        let leaf;
        (stack, leaf) = (stack != prefix).then(|| profile.stacks()[stack.index() - 1])?;
        Some(leaf)
    })
}

impl Edge {
    fn pack(&self, frames: &Rows) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(3 * self.frames.len());
        for &(row, _) in self.frames.iter().rev() {
            put_varint(frames.id(row).unsigned_abs(), &mut bytes);
        }
        bytes
    }

    fn pack_lines(&self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        let innermost = self.frames.iter().position(|&(_, line)| line != 0)?;
        for &(_, line) in self.frames[innermost..].iter().rev() {
            put_varint(line.into(), &mut bytes);
        }
        Some(bytes)
    }
}

/// Where a rival got to a prefix first, its children point at an id that was reserved and never used. This transaction
/// holds their locks, and mends them before anyone else can see them.
async fn mend(
    connection: &mut PgConnection,
    rows: &Rows,
    written: &[i64],
    actual: &[i64],
) -> Result<()> {
    let astray = rows
        .unwritten()
        .zip(actual.iter().zip(written))
        .filter(|(_, (actual, written))| actual != written);
    let (ids, prefixes): (Vec<i64>, Vec<i64>) =
        astray.map(|(row, (&actual, _))| (rows.id(row), actual)).unzip();
    if !ids.is_empty() {
        let mend = "UPDATE stacks SET prefix_id = actual.prefix_id
                    FROM unnest($1::bigint[], $2::bigint[]) AS actual (id, prefix_id)
                    WHERE stacks.id = ANY($1) AND stacks.id = actual.id";
        sqlx::query(mend).bind(ids).bind(prefixes).execute(connection).await?;
    }
    Ok(())
}
