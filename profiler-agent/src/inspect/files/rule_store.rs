//! The tables of rules in the kernel. Copies of a library in many images share one.

use std::hash::{BuildHasher, RandomState};

use anyhow::Result;
use profiler_unwind::table::{Row, Table};
use profiler_unwind::{FileKey, Frame, Rule};
use rustc_hash::FxHashMap;

use crate::kernel::{PageStore, StoredTable};

const MAX_REMEMBERED: usize = 1 << 14;

/// A keyed hash of a table's rows. Unlike a build id, it cannot be forged.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub struct Digest(u64);

pub struct RuleStore {
    pub pages: PageStore,
    /// Each with the number of files that use it.
    tables: FxHashMap<Digest, (StoredTable, usize)>,
    hasher: RandomState,
    remembered: FxHashMap<Frame, Rule>,
}

impl RuleStore {
    pub fn new(pages: PageStore) -> Self {
        Self {
            pages,
            tables: FxHashMap::default(),
            hasher: RandomState::new(),
            remembered: FxHashMap::default(),
        }
    }

    pub fn digest(&self, rows: &[Row]) -> Digest {
        Digest(self.hasher.hash_one(bytemuck::cast_slice::<Row, u8>(rows)))
    }

    pub fn has_room_for(&self, digest: Digest, rows: &[Row]) -> bool {
        self.tables.contains_key(&digest) || self.pages.has_room_for(rows.len())
    }

    /// Counts one more user of the table.
    pub fn store(&mut self, digest: Digest, rows: Vec<Row>) -> Result<Table> {
        if !self.tables.contains_key(&digest) {
            self.tables.insert(digest, (self.pages.store(rows)?, 0));
        }
        let (stored, users) = self.tables.entry(digest).or_default();
        *users += 1;
        Ok(stored.table)
    }

    pub fn release(&mut self, digest: Digest) {
        match self.tables.remove(&digest) {
            Some((stored, 1)) => self.pages.release(stored),
            Some((stored, users)) => drop(self.tables.insert(digest, (stored, users - 1))),
            None => {}
        }
    }

    pub fn forget_all_but(&mut self, is_known: impl Fn(FileKey) -> bool) {
        self.remembered.retain(|frame, _| is_known(frame.file));
    }

    pub fn rule(&mut self, digest: Digest, frame: Frame) -> Rule {
        if self.remembered.len() >= MAX_REMEMBERED {
            self.remembered.clear();
        }
        let table = self.tables.get(&digest).map(|(stored, _)| stored.table).unwrap_or_default();
        *self.remembered.entry(frame).or_insert_with(|| self.pages.rule(table, frame.offset))
    }
}
