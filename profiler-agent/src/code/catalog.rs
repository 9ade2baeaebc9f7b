//! The binaries that the agent knows, and which of them have their rules in the kernel.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::Result;
use lru::LruCache;
use profiler_common::control::MAX_FILES;
use profiler_unwind::table::{Row, Table};
use profiler_unwind::{End, FileKey, Frame, Rule};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::binary::open_regular;
use super::rules::Builder;
use super::{Binary, Pin, debug_file};
use crate::kernel::{Inspector, PageStore, StoredTable};
use crate::metrics::{Lost, Metrics};

/// A pin keeps a file's disk space and its mount in use, so a binary that no stack shows is let go after this.
const IDLE: Duration = Duration::from_mins(1);
/// Rules used more recently than this are not evicted for others, or two sets would chase each other.
const BUSY: Duration = Duration::from_secs(1);
const MAX_REMEMBERED_RULES: usize = 1 << 14;

#[derive(Clone, Copy)]
enum Rules {
    /// No stack has passed through the file yet.
    Unneeded,
    Building,
    /// In the kernel, as the shared table with this digest.
    Stored(u64),
    /// They did not fit. They are tried again when the entry has aged.
    Refused(Instant),
}

struct Entry {
    binary: Arc<Binary>,
    rules: Rules,
    used: Instant,
}

pub struct Catalog {
    inspector: Inspector,
    pages: PageStore,
    builder: Builder,
    entries: LruCache<FileKey, Entry, FxBuildHasher>,
    vdso: Option<Arc<Binary>>,
    /// Tables by a keyed hash of their rows, with the number of files that use each. Copies of a library
    /// in many images so share one table, and unlike a build id, the hash cannot be forged.
    tables: FxHashMap<u64, (StoredTable, usize)>,
    digest: RandomState,
    remembered: FxHashMap<Frame, Rule>,
    debug_dirs: Vec<PathBuf>,
    /// Whether the cause of a refusal has been logged. Later ones are only counted.
    has_refused: bool,
    metrics: Arc<Metrics>,
}

impl Catalog {
    pub fn new(
        inspector: Inspector,
        pages: PageStore,
        debug_dirs: Vec<PathBuf>,
        metrics: Arc<Metrics>,
    ) -> Result<Self> {
        let vdso = Binary::vdso().inspect_err(|error| tracing::debug!("no vDSO: {error}")).ok();
        let mut catalog = Self {
            inspector,
            pages,
            builder: Builder::start(&metrics)?,
            entries: LruCache::unbounded_with_hasher(FxBuildHasher),
            vdso: vdso.map(Arc::new),
            tables: FxHashMap::default(),
            digest: RandomState::new(),
            remembered: FxHashMap::default(),
            debug_dirs,
            has_refused: false,
            metrics,
        };
        catalog.keep_vdso();
        Ok(catalog)
    }

    /// Opens the very file that thread `tid` maps at `range`, even if it was deleted or lies in another
    /// mount namespace.
    pub fn open(&mut self, tid: u32, range: &Range<u64>) -> io::Result<Arc<Binary>> {
        let link =
            PathBuf::from(format!("/proc/{tid}/map_files/{:x}-{:x}", range.start, range.end));
        let path = fs::read_link(&link)?.into_os_string();
        let path = path.as_bytes().strip_suffix(b" (deleted)").unwrap_or(path.as_bytes());
        let path = Path::new(OsStr::from_bytes(path));
        let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
        let opened = open_regular(&link).and_then(|file| Ok((Pin::new(&file)?, file)));
        let (pin, file) = match opened {
            Ok(opened) => opened,
            Err(error) if !link.is_symlink() => return Err(error),
            Err(error) => {
                tracing::debug!("cannot open {:?}: {error}", path.as_os_str());
                let key = FileKey::default().mix(self.digest.hash_one(path));
                return Ok(Arc::new(Binary { key, name, pin: None, debug_files: Vec::new() }));
            }
        };
        let key = if let Some(key) = self.inspector.file_at(pin.address()) {
            key
        } else {
            // The kernel programs will not meet this key, but it tells files apart as well as theirs.
            let stat = file.metadata()?;
            let facts = [
                stat.dev(),
                stat.ino(),
                stat.size(),
                stat.ctime().cast_unsigned(),
                stat.ctime_nsec().cast_unsigned(),
            ];
            facts.into_iter().fold(FileKey::default(), FileKey::mix)
        };
        if let Some(binary) = self.get(key) {
            return Ok(binary);
        }
        let debug_files = debug_file::find(&file, path, tid, &self.debug_dirs);
        let binary = Arc::new(Binary { key, name, pin: Some(pin), debug_files });
        self.admit(&binary);
        Ok(binary)
    }

    /// Makes known the file that the kernel found at `range`.
    pub fn meet(&mut self, key: FileKey, tid: u32, range: &Range<u64>) {
        if key == FileKey::ANONYMOUS || self.get(key).is_some() {
            return;
        }
        if let Ok(binary) = self.open(tid, range)
            && binary.pin.is_none()
        {
            // Known without rules, it at least stops the kernel from copying every stack.
            self.admit(&Arc::new(Binary {
                key,
                name: binary.name.clone(),
                pin: None,
                debug_files: Vec::new(),
            }));
        }
    }

    /// Makes a binary known, or known again after its eviction.
    pub fn admit(&mut self, binary: &Arc<Binary>) {
        if self.entries.contains(&binary.key) {
            return;
        }
        if self.entries.len() >= MAX_FILES as usize {
            self.metrics.lose(Lost::FilesFull, 1);
            self.evict_oldest();
        }
        let entry =
            Entry { binary: Arc::clone(binary), rules: Rules::Unneeded, used: Instant::now() };
        self.entries.put(binary.key, entry);
    }

    /// The binary with this key, which now counts as used.
    pub fn get(&mut self, key: FileKey) -> Option<Arc<Binary>> {
        self.entry(key).map(|entry| Arc::clone(&entry.binary))
    }

    fn entry(&mut self, key: FileKey) -> Option<&mut Entry> {
        if key == FileKey::VDSO && !self.entries.contains(&key) {
            self.admit(&self.vdso.clone()?);
        }
        let entry = self.entries.get_mut(&key)?;
        entry.used = Instant::now();
        Some(entry)
    }

    /// The rule at a frame. If the file's rules are not loaded, this starts on them and answers
    /// [`End::RulesMissing`].
    pub fn rule(&mut self, frame: Frame) -> Result<Rule, End> {
        if frame.file == FileKey::ANONYMOUS {
            return Ok(Rule::NONE);
        }
        let entry = self.entry(frame.file).ok_or(End::Unmapped)?;
        match entry.rules {
            Rules::Unneeded => {
                entry.rules = Rules::Building;
                let binary = Arc::clone(&entry.binary);
                self.builder.request(binary);
                Err(End::RulesMissing)
            }
            Rules::Building => Err(End::RulesMissing),
            Rules::Refused(_) => Ok(Rule::NONE),
            Rules::Stored(digest) => {
                if self.remembered.len() >= MAX_REMEMBERED_RULES {
                    self.remembered.clear();
                }
                let table =
                    self.tables.get(&digest).map(|(stored, _)| stored.table).unwrap_or_default();
                Ok(*self
                    .remembered
                    .entry(frame)
                    .or_insert_with(|| self.pages.rule(table, frame.offset)))
            }
        }
    }

    /// Starts on a known file's rules ahead of need.
    pub fn prepare(&mut self, file: FileKey) {
        let _ = self.rule(Frame { file, offset: 0 });
    }

    /// Every program calls the vDSO, but samples meet it so seldom that its rules would often be missing.
    fn keep_vdso(&mut self) {
        self.prepare(FileKey::VDSO);
    }

    /// Becomes readable when rules have been built.
    pub fn wakeup(&self) -> BorrowedFd<'_> {
        self.builder.wakeup()
    }

    /// Hands the kernel the rules that have been built, and says whether there were any.
    pub fn install_rules(&mut self) -> bool {
        let mut any = false;
        while let Some((key, rows)) = self.builder.next() {
            any = true;
            if !matches!(self.entries.peek(&key), Some(Entry { rules: Rules::Building, .. })) {
                continue;
            }
            let (rules, table) = self.store(rows).unwrap_or_else(|error| {
                if !std::mem::replace(&mut self.has_refused, true) {
                    tracing::warn!("a file gets no unwind rules: {error:#}");
                }
                self.metrics.lose(Lost::RulesFull, 1);
                (Rules::Refused(Instant::now()), Table::default())
            });
            if self.pages.publish(key, table).is_err() {
                self.metrics.lose(Lost::FilesFull, 1);
            }
            if let Some(entry) = self.entries.peek_mut(&key) {
                entry.rules = rules;
            }
        }
        any
    }

    fn store(&mut self, rows: Vec<Row>) -> Result<(Rules, Table)> {
        let digest = self.digest.hash_one(bytemuck::cast_slice::<Row, u8>(&rows));
        if !self.tables.contains_key(&digest) {
            while !self.pages.has_room_for(rows.len()) {
                let mut oldest_first = self.entries.iter().rev().map(|(_, entry)| entry);
                let spare = oldest_first.find(|entry| matches!(entry.rules, Rules::Stored(_)));
                let Some(key) =
                    spare.filter(|entry| entry.used.elapsed() > BUSY).map(|entry| entry.binary.key)
                else {
                    anyhow::bail!("--rule-memory is used up");
                };
                self.unload(key);
            }
            self.tables.insert(digest, (self.pages.store(rows)?, 0));
        }
        let (stored, users) = self.tables.entry(digest).or_default();
        *users += 1;
        Ok((Rules::Stored(digest), stored.table))
    }

    /// Lets go of what has not been used for long.
    pub fn tidy(&mut self) {
        self.keep_vdso();
        while self.entries.peek_lru().is_some_and(|(_, entry)| entry.used.elapsed() > IDLE) {
            self.evict_oldest();
        }
        let aged = |entry: &Entry| matches!(entry.rules, Rules::Refused(at) if at.elapsed() > IDLE);
        let refused: Vec<FileKey> =
            self.entries.iter().filter(|(_, entry)| aged(entry)).map(|(&key, _)| key).collect();
        for key in refused {
            self.unload(key);
        }
        self.metrics.set_code_size(self.entries.len(), self.pages.used_bytes());
    }

    fn evict_oldest(&mut self) {
        if let Some((&key, _)) = self.entries.peek_lru() {
            self.unload(key);
            self.entries.pop(&key);
        }
    }

    /// Takes a file's rules out of the kernel. The next stack through it brings them back.
    fn unload(&mut self, key: FileKey) {
        let Some(entry) = self.entries.peek_mut(&key) else { return };
        self.pages.withdraw(key);
        if let Rules::Stored(digest) = std::mem::replace(&mut entry.rules, Rules::Unneeded)
            && let Some((stored, users)) = self.tables.remove(&digest)
        {
            if users > 1 {
                self.tables.insert(digest, (stored, users - 1));
            } else {
                self.pages.release(stored);
            }
        }
    }
}
