//! Remembers the ids of rows that are known to be marked as used today.

use std::{
    num::NonZeroUsize,
    sync::{Mutex, MutexGuard, PoisonError},
};

use lru::LruCache;

use super::digest::Digest;

/// The span in which a cached id can be trusted.
///
/// On a new day every row must be marked as used again. After a restart, a failover or a restore, the database
/// may have lost rows that it had committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Era {
    pub day: i32,
    pub postgres_started: i64,
    /// The object id of one table, which a restore changes.
    pub schema: i64,
}

pub struct Cache(Mutex<Entries>);

struct Entries {
    era: Era,
    ids: LruCache<Digest, i64>,
}

impl Cache {
    pub fn new(capacity: NonZeroUsize) -> Self {
        // Unlike `LruCache::new`, this takes its memory only as it fills.
        let mut ids = LruCache::unbounded();
        ids.resize(capacity);
        Self(Mutex::new(Entries { era: Era::default(), ids }))
    }

    pub fn get(&self, era: Era, digests: &[Digest]) -> Vec<Option<i64>> {
        let mut entries = self.lock();
        if entries.era != era {
            entries.era = era;
            entries.ids.clear();
        }
        digests.iter().map(|digest| entries.ids.get(digest).copied()).collect()
    }

    /// Ignores ids from an era that has ended meanwhile.
    pub fn put(&self, era: Era, ids: impl IntoIterator<Item = (Digest, i64)>) {
        let mut entries = self.lock();
        if entries.era == era {
            for (digest, id) in ids {
                entries.ids.put(digest, id);
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DIGESTS: [Digest; 3] = [Digest::from_u128(1), Digest::from_u128(2), Digest::from_u128(3)];

    #[test]
    fn the_cache_holds_no_more_than_its_capacity() {
        let cache = Cache::new(NonZeroUsize::new(2).unwrap());
        cache.put(Era::default(), DIGESTS.into_iter().zip(1..));
        assert_eq!(cache.get(Era::default(), &DIGESTS), [None, Some(2), Some(3)]);
    }

    #[test]
    fn nothing_learned_on_one_day_is_known_on_the_next() {
        let cache = Cache::new(NonZeroUsize::MAX);
        let (monday, tuesday) = (Era::default(), Era { day: 1, ..Era::default() });
        cache.put(monday, [(DIGESTS[0], 1)]);
        assert_eq!(cache.get(tuesday, &DIGESTS), [None; 3]);
        cache.put(monday, [(DIGESTS[1], 2)]);
        assert_eq!(cache.get(tuesday, &DIGESTS), [None; 3]);
    }
}
