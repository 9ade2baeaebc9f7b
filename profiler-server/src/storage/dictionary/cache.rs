//! Remembers the ids of rows that are known to exist, with the day on which they were last marked as used.

use std::{
    num::NonZeroUsize,
    sync::{Mutex, MutexGuard, PoisonError},
};

use foldhash::HashMap;

use super::{Era, digest::Digest};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Known {
    pub id: i64,
    pub last_used_day: i32,
    /// The row's own is no later. Only series have one, and other rows count as used since 1970.
    pub first_hour: i32,
}

/// Two generations, of half the capacity each. What is used moves to the young one, and once that is full the old one
/// goes. A list in the order of use would make every look four reads of memory in place of one.
pub struct Cache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    generation_size: usize,
    young: HashMap<Digest, Known>,
    old: HashMap<Digest, Known>,
}

impl Cache {
    pub fn new(capacity: NonZeroUsize) -> Self {
        Self(Mutex::new(Entries {
            generation_size: capacity.get().div_ceil(2),
            ..Entries::default()
        }))
    }

    pub fn get(&self, era: Era, digests: &[Digest]) -> Vec<Option<Known>> {
        let mut entries = self.lock();
        let mut found: Vec<_> =
            digests.iter().map(|digest| entries.young.get(&era.key(*digest)).copied()).collect();
        for (found, &digest) in found.iter_mut().zip(digests).filter(|(found, _)| found.is_none()) {
            *found = entries.old.get(&era.key(digest)).copied();
            if let Some(known) = *found {
                entries.put(era.key(digest), known);
            }
        }
        found
    }

    pub fn put(&self, era: Era, ids: impl IntoIterator<Item = (Digest, Known)>) {
        let mut entries = self.lock();
        for (digest, known) in ids {
            entries.put(era.key(digest), known);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entries {
    fn put(&mut self, digest: Digest, known: Known) {
        if self.young.len() >= self.generation_size {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(digest, known);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DIGESTS: [Digest; 3] = [Digest::from_u128(1), Digest::from_u128(2), Digest::from_u128(3)];

    fn known(id: i64) -> Known {
        Known { id, last_used_day: 0, first_hour: 0 }
    }

    #[test]
    fn the_cache_holds_no_more_than_its_capacity() {
        let cache = Cache::new(NonZeroUsize::new(2).unwrap());
        cache.put(Era::default(), DIGESTS.into_iter().zip((1..).map(known)));
        assert_eq!(cache.get(Era::default(), &DIGESTS), [None, Some(known(2)), Some(known(3))]);
    }

    #[test]
    fn what_is_in_use_outlasts_any_number_of_others() {
        let cache = Cache::new(NonZeroUsize::new(8).unwrap());
        cache.put(Era::default(), [(DIGESTS[0], known(1))]);
        for other in 100..200 {
            cache.put(Era::default(), [(Digest::from_u128(other), known(2))]);
            assert_eq!(cache.get(Era::default(), &DIGESTS[..1]), [Some(known(1))]);
        }
    }

    #[test]
    fn nothing_learned_in_one_era_is_known_in_the_next() {
        let cache = Cache::new(NonZeroUsize::MAX);
        let (before, after) = (Era::default(), Era(1 << 100));
        cache.put(before, [(DIGESTS[0], known(1))]);
        assert_eq!(cache.get(after, &DIGESTS), [None; 3]);
        cache.put(before, [(DIGESTS[1], known(2))]);
        assert_eq!(cache.get(after, &DIGESTS), [None; 3]);
    }
}
