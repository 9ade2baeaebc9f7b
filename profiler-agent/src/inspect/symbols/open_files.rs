//! The few files whose symbols are parsed at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use profiler_unwind::FileKey;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::debuginfod::Fetched;
use super::file::FileSymbols;
use crate::binary::Binary;
use crate::facts::FrameNames;
use crate::metrics::Naming;

const MAX_OPEN: usize = 32;
/// A file that no stack has shown for this long is closed, which frees its debug information.
const IDLE: Duration = Duration::from_mins(1);
/// So is one that has been open for this long, for each [`BYTES_AN_AGE`] of it. The parser keeps all that it has ever come to, which
/// would grow for hours. Opening the C library's again takes 0.2 s.
const AGE: Duration = Duration::from_mins(5);
const BYTES_AN_AGE: u64 = 16 << 20;

struct Open {
    symbols: FileSymbols,
    seen: Instant,
    opened: Instant,
}

pub struct Found {
    /// By offset.
    pub names: Vec<(u64, FrameNames, Naming)>,
    /// They hold for this window only, as better ones may be had later.
    pub is_provisional: bool,
}

pub struct OpenFiles(LruCache<FileKey, Open, FxBuildHasher>);

impl Default for OpenFiles {
    fn default() -> Self {
        Self(LruCache::unbounded_with_hasher(FxBuildHasher))
    }
}

impl OpenFiles {
    /// `limit` is for the debug information of all files, and `fetch` asks a server for that of a build id.
    pub fn look_up(
        &mut self,
        binary: &Arc<Binary>,
        offsets: &[u64],
        limit: u64,
        fetch: impl FnOnce(&str) -> Fetched,
    ) -> Found {
        let known = self.0.pop(&binary.key).map(|open| (open.symbols, open.opened));
        let (mut symbols, opened) =
            known.unwrap_or_else(|| (FileSymbols::open(binary, limit, fetch), Instant::now()));
        let held =
            |open: &Self| open.0.iter().map(|(_, file)| file.symbols.debug_bytes()).sum::<u64>();
        while (self.0.len() >= MAX_OPEN || held(self) + symbols.debug_bytes() > limit)
            && self.0.pop_lru().is_some()
        {}
        let names = offsets.iter().map(|&offset| {
            let (names, naming) = symbols.names(offset);
            (offset, names, naming)
        });
        let found = Found { names: names.collect(), is_provisional: symbols.is_provisional };
        if !found.is_provisional {
            self.0.put(binary.key, Open { symbols, seen: Instant::now(), opened });
        }
        found
    }

    pub fn tidy(&mut self, shown: &FxHashSet<FileKey>) {
        let stale = self.0.iter_mut().filter_map(|(&key, open)| {
            if shown.contains(&key) {
                open.seen = Instant::now();
            }
            let ages = open.symbols.debug_bytes().div_ceil(BYTES_AN_AGE).max(1);
            let is_old = open.opened.elapsed().div_duration_f64(AGE) > ages as f64;
            (open.seen.elapsed() > IDLE || is_old).then_some(key)
        });
        for key in stale.collect::<Vec<_>>() {
            self.0.pop(&key);
        }
    }
}
