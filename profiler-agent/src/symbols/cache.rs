//! Remembers the names of user addresses for as long as stacks show them.

use std::time::{Duration, Instant};

use lru::LruCache;
use profiler_unwind::Frame;
use rustc_hash::FxBuildHasher;

use super::file::Names;

/// Without a limit on age, the names of programs that have long ended would fill all of [`MAX_BYTES`].
const UNUSED: Duration = Duration::from_mins(5);
/// The most that is remembered between windows.
const MAX_BYTES: usize = 16 << 20;

pub struct NameCache {
    /// With the time of their last use.
    names: LruCache<Frame, (Names, Instant), FxBuildHasher>,
    bytes: usize,
}

impl NameCache {
    pub fn new() -> Self {
        Self { names: LruCache::unbounded_with_hasher(FxBuildHasher), bytes: 0 }
    }

    /// Notes that a stack has shown the frame, and says whether its names are known.
    pub fn touch(&mut self, frame: Frame, now: Instant) -> bool {
        self.names.get_mut(&frame).map(|(_, used)| *used = now).is_some()
    }

    pub fn peek(&self, frame: Frame) -> Option<&Names> {
        self.names.peek(&frame).map(|(names, _)| names)
    }

    pub fn insert(&mut self, frame: Frame, names: Names, now: Instant) {
        self.remove(frame);
        self.bytes += size_of_entry(&names);
        self.names.put(frame, (names, now));
    }

    pub fn remove(&mut self, frame: Frame) {
        self.bytes -= self.names.pop(&frame).map_or(0, |(names, _)| size_of_entry(&names));
    }

    pub fn tidy(&mut self, now: Instant) {
        while let Some((&frame, (_, used))) = self.names.peek_lru()
            && (self.bytes > MAX_BYTES || now.duration_since(*used) > UNUSED)
        {
            self.remove(frame);
        }
    }
}

/// With an allowance for the cache's own entry.
fn size_of_entry(names: &Names) -> usize {
    112 + names.iter().map(|name| 32 + name.len()).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use profiler_unwind::FileKey;

    use super::*;

    fn frame(offset: u64) -> Frame {
        Frame { file: FileKey::VDSO, offset }
    }

    #[test]
    fn names_go_once_no_stack_has_shown_them_for_minutes() {
        let (mut cache, start) = (NameCache::new(), Instant::now());
        cache.insert(frame(1), Box::new(["lasting".into()]), start);
        cache.insert(frame(2), Box::new(["ended".into()]), start);
        assert!(cache.touch(frame(1), start + Duration::from_mins(4)));
        cache.tidy(start + Duration::from_mins(4));
        assert!(cache.peek(frame(2)).is_some());

        cache.tidy(start + Duration::from_mins(6));
        assert_eq!(&*cache.peek(frame(1)).unwrap()[0], "lasting");
        assert!(!cache.touch(frame(2), start + Duration::from_mins(6)));

        cache.tidy(start + Duration::from_mins(10));
        assert_eq!((cache.names.len(), cache.bytes), (0, 0));
    }

    #[test]
    fn beyond_its_size_the_least_recently_shown_go() {
        let (mut cache, now) = (NameCache::new(), Instant::now());
        for offset in 0..4 {
            cache.insert(frame(offset), Box::new(["x".repeat(5 << 20).into()]), now);
        }
        cache.touch(frame(0), now);
        cache.tidy(now);
        let kept = [0, 1, 2, 3].map(|offset| cache.peek(frame(offset)).is_some());
        assert_eq!(kept, [true, false, true, true]);
    }
}
