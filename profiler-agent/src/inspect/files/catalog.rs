//! The binaries that the agent knows, and which of them have their rules in the kernel. Its lock is never held while a
//! file is read.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lru::LruCache;
use profiler_common::control::{MAX_FILES, MovedCode};
use profiler_unwind::table::{Row, Table};
use profiler_unwind::{End, FileKey, Frame, Rule};
use rustc_hash::FxBuildHasher;

use super::builder::Builder;
use super::open::{Mapping, Opener};
use super::rule_store::{Digest, RuleStore};
use crate::binary::Binary;
use crate::inspect::watchdog::Watchdog;
use crate::kernel::PageStore;
use crate::metrics::{Lost, Metrics};
use crate::sync::{Wakeup, lock};

/// A pin keeps a file's disk space in use, so a binary that no stack shows is let go after this.
const IDLE: Duration = Duration::from_mins(1);
/// A file that could not be read, or whose rules did not fit, is tried again after this.
const RETRY: Duration = Duration::from_secs(20);
/// Rules used more recently than this are not evicted for others, or two sets would chase each other.
const BUSY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Rules {
    /// No stack has passed through the file yet.
    Unneeded,
    Building,
    Stored(Digest),
    /// Since this time the kernel has an empty table for it.
    Lacking(Instant),
}

struct Entry {
    binary: Arc<Binary>,
    rules: Rules,
    used: Instant,
}

struct Entries {
    by_key: LruCache<FileKey, Entry, FxBuildHasher>,
    store: RuleStore,
    /// The names of the files among them that hold a runtime.
    runtimes: Arc<[String]>,
    /// Whether the cause of a refusal has been logged. Later ones are only counted.
    has_refused: bool,
}

pub struct Catalog {
    opener: Opener,
    builder: OnceLock<Builder>,
    entries: Mutex<Entries>,
    vdso: Option<Arc<Binary>>,
    built: AtomicU64,
    wakeup: Arc<Wakeup>,
    metrics: Arc<Metrics>,
}

impl Catalog {
    pub fn start(
        opener: Opener,
        pages: PageStore,
        watchdog: &Arc<Watchdog>,
        metrics: Arc<Metrics>,
    ) -> Result<Arc<Self>> {
        let by_key = LruCache::unbounded_with_hasher(FxBuildHasher);
        let catalog = Arc::new(Self {
            opener,
            builder: OnceLock::new(),
            entries: Mutex::new(Entries {
                by_key,
                store: RuleStore::new(pages),
                runtimes: Arc::default(),
                has_refused: false,
            }),
            vdso: Binary::vdso()
                .inspect_err(|error| tracing::debug!("no vDSO: {error}"))
                .ok()
                .map(Arc::new),
            built: AtomicU64::new(0),
            wakeup: Arc::new(Wakeup::new()?),
            metrics,
        });
        let own = Arc::downgrade(&catalog);
        let install = move |key, rows| {
            if let Some(catalog) = own.upgrade() {
                catalog.install(key, rows);
            }
        };
        let builder = Builder::start(watchdog, &catalog.metrics, install)?;
        catalog.builder.get_or_init(|| builder);
        catalog.keep_vdso();
        Ok(catalog)
    }

    /// It is raised when rules have been built.
    pub fn wakeup(&self) -> Arc<Wakeup> {
        Arc::clone(&self.wakeup)
    }

    /// How many files' rules have been built so far.
    pub fn rules_built(&self) -> u64 {
        self.built.load(Ordering::Acquire)
    }

    pub(super) fn open(&self, mapping: &Mapping) -> Option<Arc<Binary>> {
        let binary = self.opener.open(mapping, |key| self.get(key))?;
        self.admit(&binary);
        Some(binary)
    }

    /// Makes known the file that the kernel found at `range`.
    pub fn meet(&self, key: FileKey, tid: u32, range: &Range<u64>) {
        if key != FileKey::ANONYMOUS
            && self.get(key).is_none()
            && let Some(binary) =
                self.open(&Mapping { tid, range, device: None, is_needed: &|_| true })
            && binary.pin.is_none()
        {
            // Known without rules, it at least stops the kernel from copying every stack.
            self.admit(&Arc::new(Binary::unreadable(key, &binary.name)));
        }
    }

    /// Makes a binary known, or known again after its eviction.
    pub fn admit(&self, binary: &Arc<Binary>) {
        let entries = &mut *lock(&self.entries);
        if entries.by_key.contains(&binary.key) {
            return;
        }
        if entries.by_key.len() >= MAX_FILES as usize
            && let Some((&oldest, _)) = entries.by_key.peek_lru()
        {
            self.metrics.lose(Lost::FilesFull, 1);
            entries.evict(oldest);
        }
        entries.by_key.put(
            binary.key,
            Entry { binary: Arc::clone(binary), rules: Rules::Unneeded, used: Instant::now() },
        );
    }

    pub(super) fn publish_moved(&self, key: u64, code: MovedCode) {
        lock(&self.entries).store.pages.publish_moved(key, code);
    }

    /// The names under which runtimes have been found.
    pub(super) fn runtime_names(&self) -> Arc<[String]> {
        Arc::clone(&lock(&self.entries).runtimes)
    }

    /// The binary with this key, which now counts as used.
    pub fn get(&self, key: FileKey) -> Option<Arc<Binary>> {
        lock(&self.entries).touch(key).map(|entry| Arc::clone(&entry.binary))
    }

    /// The rule at a frame. If the file's rules are not loaded, this starts on them and answers [`End::RulesMissing`].
    pub fn rule(&self, frame: Frame) -> Result<Rule, End> {
        if frame.file == FileKey::ANONYMOUS {
            return Ok(Rule::NONE);
        }
        let entries = &mut *lock(&self.entries);
        let entry = entries.touch(frame.file).ok_or(End::Unmapped)?;
        match entry.rules {
            Rules::Unneeded => {
                entry.rules = Rules::Building;
                self.builder.get().inspect(|builder| builder.request(Arc::clone(&entry.binary)));
                Err(End::RulesMissing)
            }
            Rules::Building => Err(End::RulesMissing),
            Rules::Lacking(_) => Ok(Rule::NONE),
            Rules::Stored(digest) => Ok(entries.store.rule(digest, frame)),
        }
    }

    /// Starts on a known file's rules ahead of need.
    pub fn prepare(&self, file: FileKey) {
        let _ = self.rule(Frame { file, offset: 0 });
    }

    /// Every program calls the vDSO, but samples meet it so seldom that its rules would often be missing.
    fn keep_vdso(&self) {
        self.vdso.iter().for_each(|vdso| self.admit(vdso));
        self.prepare(FileKey::VDSO);
    }

    fn install(&self, key: FileKey, rows: Option<Vec<Row>>) {
        let entries = &mut *lock(&self.entries);
        if let Some(Entry { rules: Rules::Building, binary, .. }) = entries.by_key.peek(&key) {
            let rows = rows.filter(|_| binary.pin.is_some());
            if binary.runtime.get().is_some() {
                entries.list_runtimes();
            }
            let stored = rows.and_then(|rows| {
                let stored = entries.store(rows).inspect_err(|error| {
                    if !std::mem::replace(&mut entries.has_refused, true) {
                        tracing::warn!("a file gets no unwind rules: {error:#}");
                    }
                    self.metrics.lose(Lost::RulesFull, 1);
                });
                stored.ok()
            });
            let (rules, table) =
                stored.unwrap_or_else(|| (Rules::Lacking(Instant::now()), Table::default()));
            if entries.store.pages.publish(key, table).is_err() {
                self.metrics.lose(Lost::FilesFull, 1);
            }
            entries.by_key.peek_mut(&key).into_iter().for_each(|entry| entry.rules = rules);
        }
        self.built.fetch_add(1, Ordering::Release);
        self.wakeup.raise();
    }

    /// Lets go of what has not been used for long, and of what deserves another try.
    pub fn tidy(&self) {
        self.keep_vdso();
        let entries = &mut *lock(&self.entries);
        let is_due = |it: &Entry| match it.rules {
            Rules::Lacking(since) => since.elapsed() > RETRY,
            // While a stack holds it, forgetting it would free nothing, and lead to a second copy.
            _ => it.used.elapsed() > IDLE && Arc::strong_count(&it.binary) == 1,
        };
        let due: Vec<FileKey> =
            entries.by_key.iter().filter(|(_, entry)| is_due(entry)).map(|(&key, _)| key).collect();
        for key in due {
            entries.evict(key);
        }
        entries.store.forget_all_but(|file| entries.by_key.contains(&file));
        self.metrics.set_code_size(
            entries.by_key.len(),
            entries.store.pages.used_bytes(),
            self.opener.copies.used_bytes(),
        );
    }
}

impl Entries {
    fn list_runtimes(&mut self) {
        let binaries = self.by_key.iter().map(|(_, entry)| &entry.binary);
        self.runtimes =
            binaries.filter(|it| it.runtime.get().is_some()).map(|it| it.name.clone()).collect();
    }

    fn touch(&mut self, key: FileKey) -> Option<&mut Entry> {
        let entry = self.by_key.get_mut(&key)?;
        entry.used = Instant::now();
        Some(entry)
    }

    fn store(&mut self, rows: Vec<Row>) -> Result<(Rules, Table)> {
        let digest = self.store.digest(&rows);
        while !self.store.has_room_for(digest, &rows) {
            let spare =
                self.by_key.iter().rev().find(|(_, entry)| matches!(entry.rules, Rules::Stored(_)));
            let (&key, _) = spare
                .filter(|(_, entry)| entry.used.elapsed() > BUSY)
                .context("--rule-memory is used up")?;
            self.unload(key);
        }
        Ok((Rules::Stored(digest), self.store.store(digest, rows)?))
    }

    fn evict(&mut self, key: FileKey) {
        self.unload(key);
        self.store.pages.forget_moved(key);
        self.by_key.pop(&key);
    }

    /// Takes a file's rules out of the kernel. The next stack through it brings them back.
    fn unload(&mut self, key: FileKey) {
        let Some(entry) = self.by_key.peek_mut(&key) else { return };
        self.store.pages.withdraw(key);
        if let Rules::Stored(digest) = std::mem::replace(&mut entry.rules, Rules::Unneeded) {
            self.store.release(digest);
        }
    }
}
