//! The stacks that queries have looked up, as one prefix tree for each detail. An id never changes its meaning, so
//! nothing in them goes out of date. Queries take short turns at a tree, and draw from a copy that shares its memory.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use profiler_model::{Detail, Frame, FrameView, StackTable};

use super::id_map::IdMap;
use crate::storage::{StackKey, dictionary::Era};

/// What an entry of a hash table takes here, on average over the table's growth.
const ENTRY_BYTES: usize = 32;
/// A place, without its texts.
const PLACE_BYTES: usize = 96;

/// Stacks and frames, by their ids in the dictionary.
pub struct Stacks {
    pub(super) tree: StackTable,
    ids: IdMap,
    /// Each without its line. As with stacks, the ids say their shard.
    pub(super) frames: IdMap,
    /// The rows that have a place, if the tree shows those.
    placed: HashMap<i64, Frame>,
    /// By the id and the line's code.
    lines: HashMap<(i64, u32), u32>,
    pub(super) detail: Detail,
    name_bytes: usize,
}

impl Stacks {
    fn shared(detail: Detail) -> SharedStacks {
        let mut ids = IdMap::default();
        ids.insert(StackKey::EMPTY.0, 0);
        let (tree, frames, placed, lines) = Default::default();
        Arc::new(Self { tree, ids, frames, placed, lines, detail, name_bytes: 0 }.into())
    }

    /// Where a stack is in the tree.
    pub(super) fn position(&self, key: StackKey) -> Option<u32> {
        self.ids.get(key.0)
    }

    pub(super) fn add_stack(&mut self, key: StackKey, prefix: u32, frames: &[u32]) -> u32 {
        let position = self.tree.push(prefix, frames);
        self.ids.insert(key.0, position);
        position
    }

    pub(super) fn add_frame(&mut self, id: i64, frame: Frame) {
        self.frames.insert(id, self.tree.frame(frame.view().with(Detail::Functions)));
        self.name_bytes += frame.name.len() + 2 * ENTRY_BYTES;
        if frame.place().is_some() {
            self.name_bytes += frame.view().bytes() + PLACE_BYTES;
            self.placed.insert(id, frame);
        }
    }

    /// The tree's frame for a row and a line's code.
    pub(super) fn frame_at_line(&mut self, id: i64, code: u32) -> Option<u32> {
        if let Some(&known) = self.lines.get(&(id, code)) {
            return Some(known);
        }
        let function = self.placed.get(&id)?.view();
        let frame = FrameView { place: function.place.map(|it| it.at_code(code)), ..function };
        self.name_bytes += frame.bytes() + PLACE_BYTES;
        Some(*self.lines.entry((id, code)).or_insert(self.tree.frame(frame.with(self.detail))))
    }

    pub(super) fn bytes(&self) -> usize {
        self.tree.stack_bytes()
            + self.ids.bytes()
            + self.frames.bytes()
            + 3 * (self.placed.len() + self.lines.len()) * ENTRY_BYTES
            + self.name_bytes
    }
}

/// A tree that queries share. Its lock is fair.
pub type SharedStacks = Arc<tokio::sync::Mutex<Stacks>>;

/// A tree only grows. Once all are too large together, the cache begins the largest anew, and the queries that use the
/// old one free it.
pub struct StackCache {
    current: Mutex<Trees>,
    max_bytes: usize,
}

#[derive(Default)]
struct Trees {
    eras: Vec<Era>,
    /// Each with its size.
    by_detail: HashMap<Detail, (SharedStacks, usize)>,
}

impl StackCache {
    pub fn new(max_bytes: usize) -> Self {
        Self { current: Mutex::default(), max_bytes }
    }

    pub(super) fn get(&self, eras: &[Era], detail: Detail) -> SharedStacks {
        let mut current = self.lock();
        if current.eras != eras {
            *current = Trees { eras: eras.to_vec(), ..Trees::default() };
        }
        Arc::clone(
            &current.by_detail.entry(detail).or_insert_with(|| (Stacks::shared(detail), 0)).0,
        )
    }

    pub(super) fn note_size(&self, tree: &SharedStacks, bytes: usize) {
        let trees = &mut self.lock().by_detail;
        if let Some((_, size)) = trees.values_mut().find(|(it, _)| Arc::ptr_eq(it, tree)) {
            *size = bytes;
        }
        if trees.values().map(|it| it.1).sum::<usize>() > self.max_bytes
            && let Some((&largest, _)) = trees.iter().max_by_key(|(_, it)| it.1)
        {
            trees.remove(&largest);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Trees> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
