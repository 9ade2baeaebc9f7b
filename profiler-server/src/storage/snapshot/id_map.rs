//! A map from a dictionary's ids to small numbers. Ids that are used together were mostly drawn together, so neighbours
//! share an entry, and with it a read of memory.

use foldhash::HashMap;

const NEIGHBOURS: usize = 8;
const NONE: u32 = u32::MAX;
/// One table of millions of ids would keep everyone waiting while it grows.
const TABLES: usize = 64;
/// What an entry takes, on average over its table's growth.
const ENTRY_BYTES: usize = 64;

pub struct IdMap(Box<[HashMap<i64, [u32; NEIGHBOURS]>; TABLES]>);

impl Default for IdMap {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| HashMap::default())))
    }
}

/// The table, the entry's key, and the place in the entry.
#[expect(clippy::cast_possible_truncation, reason = "only the low bits count")]
fn place_of(id: i64) -> (usize, i64, usize) {
    let low = id.cast_unsigned() as usize;
    ((low >> 12) % TABLES, id >> NEIGHBOURS.ilog2(), low % NEIGHBOURS)
}

impl IdMap {
    #[inline]
    pub fn get(&self, id: i64) -> Option<u32> {
        let (table, key, place) = place_of(id);
        self.0[table].get(&key).map(|entry| entry[place]).filter(|&it| it != NONE)
    }

    #[inline]
    pub fn insert(&mut self, id: i64, number: u32) {
        let (table, key, place) = place_of(id);
        self.0[table].entry(key).or_insert([NONE; NEIGHBOURS])[place] = number;
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(HashMap::len).sum::<usize>() * ENTRY_BYTES
    }
}
