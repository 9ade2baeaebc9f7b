//! The stacks that queries have looked up, as one prefix tree. An id never changes its meaning, so nothing in it goes
//! out of date.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use profiler_model::{FrameKind, StackTable};
use tokio::sync::RwLock;

use crate::storage::{StackKey, dictionary::Era};

/// What an entry of a hash table takes here, on average over the table's growth.
const ENTRY_BYTES: usize = 32;

/// Stacks and frames, by their ids in the dictionary.
pub struct Stacks {
    pub(super) tree: StackTable,
    pub(super) ids: HashMap<StackKey, u32>,
    pub(super) frames: HashMap<i64, u32>,
    name_bytes: usize,
}

impl Default for Stacks {
    fn default() -> Self {
        let ids = HashMap::from_iter([(StackKey::EMPTY, 0)]);
        Self { tree: StackTable::default(), ids, frames: HashMap::default(), name_bytes: 0 }
    }
}

impl Stacks {
    pub fn tree(&self) -> &StackTable {
        &self.tree
    }

    /// Where a stack that was loaded is in the tree.
    pub fn id(&self, key: StackKey) -> u32 {
        self.ids[&key]
    }

    pub(super) fn add_frame(&mut self, id: i64, name: &str, kind: FrameKind) {
        self.frames.insert(id, self.tree.frame(name, kind));
        self.name_bytes += name.len();
    }

    pub(super) fn bytes(&self) -> usize {
        self.tree.stack_bytes()
            + (self.ids.len() + 3 * self.frames.len()) * ENTRY_BYTES
            + self.name_bytes
    }
}

/// A tree that queries share.
pub type SharedStacks = Arc<RwLock<Stacks>>;

/// A tree only grows. Once it is too large the cache begins another, and the queries that use the old one free it.
pub struct StackCache {
    current: Mutex<(Era, SharedStacks)>,
    max_bytes: usize,
}

impl StackCache {
    pub fn new(max_bytes: usize) -> Self {
        Self { current: Mutex::default(), max_bytes }
    }

    pub(super) fn get(&self, era: Era) -> SharedStacks {
        let mut current = self.lock();
        if current.0 != era {
            *current = (era, SharedStacks::default());
        }
        Arc::clone(&current.1)
    }

    pub(super) fn note_size(&self, tree: &SharedStacks, bytes: usize) {
        let mut current = self.lock();
        if bytes > self.max_bytes && Arc::ptr_eq(&current.1, tree) {
            current.1 = SharedStacks::default();
        }
    }

    fn lock(&self) -> MutexGuard<'_, (Era, SharedStacks)> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
