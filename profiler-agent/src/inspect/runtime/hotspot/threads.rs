//! The JVM's threads and their whole names.
//!
//! A name belongs to the span between two renames that the kernel saw. One that the agent reads must come
//! out the same twice, with the ring drained in between and no rename in it: that rules out a collection
//! moving it, and the thread taking another meanwhile.

use std::sync::Arc;
use std::time::Duration;

use profiler_common::identity::{Subject, ThreadId};
use profiler_common::record::WholeName;
use profiler_common::runtime::ThreadList;
use rustc_hash::{FxHashMap, FxHashSet};

use super::framework::{JavaThread, Study};
use super::heap::{Heap, decode};
use super::tables::Tables;
use crate::inspect::memory::ProcessMemory;
use crate::inspect::runtime::{Context, Refusal};
use crate::metrics::Lost;
use crate::time::Moment;

const MAX_THREADS: usize = 1 << 15;
/// The first pause before something that could not be read is tried again. Each is twice as long.
const FIRST_PAUSE: Duration = Duration::from_micros(500);
/// After so many, it is tried only when a window closes.
const MAX_ATTEMPTS: u32 = 14;
/// The same for finding a thread in the JVM's list, in which its own threads never are.
const MAX_SEARCHES: u32 = 3;
/// How long a new name must last without a rename in the kernel to have come from another thread.
const SETTLED: Duration = Duration::from_millis(200);
/// The memory for the names of spans. Beyond it, spans go by the kernel's 15 bytes.
const MAX_NAME_BYTES: usize = 32 << 20;
const BYTES_BESIDE_A_NAME: usize = 64;

struct Tracked {
    subject: Subject,
    address: Option<u64>,
    /// A name that has been read once, and when.
    candidate: Option<(String, Moment)>,
    due: Option<Moment>,
    attempts: u32,
    /// Whether it has a name, and its framework has all that it wants.
    is_done: bool,
    seen: Moment,
}

pub struct Threads {
    memory: ProcessMemory,
    pub list: ThreadList,
    attached: Moment,
    tracked: FxHashMap<ThreadId, Tracked>,
    /// One listing a window serves those that are not tracked yet.
    listed: Option<FxHashMap<u32, u64>>,
    /// No thread is due before this.
    due: Option<Moment>,
    /// By thread and count of renames, with when the span was last seen.
    names: FxHashMap<(ThreadId, u64), (Arc<str>, Moment)>,
    name_bytes: usize,
    /// Names that found no room, and have yet to be counted.
    refused: u64,
    remembered: FxHashSet<ThreadId>,
}

/// Whether the kernel was given the beginning of this name.
pub fn was_announced(name: &str, subject: &Subject) -> bool {
    let comm = subject.comm.bytes();
    name.as_bytes().starts_with(&comm[..comm.len().min(7)])
}

impl Threads {
    pub(super) fn new(tables: &Tables, now: Moment) -> Result<Self, Refusal> {
        let mut list = ThreadList {
            os_thread: tables.place(&["JavaThread::_osthread", "Thread::_osthread"])?,
            os_thread_id: tables.place(&["OSThread::_thread_id"])?,
            ..ThreadList::default()
        };
        if let Ok(root) = tables.place(&["ThreadsSMRSupport::_java_thread_list"]) {
            list.root = root;
            list.length = tables.place(&["ThreadsList::_length"])?;
            list.array = tables.place(&["ThreadsList::_threads"])?;
        } else {
            list.root = tables.place(&["Threads::_thread_list"])?;
            list.next = tables.place(&["JavaThread::_next"])?;
        }
        Ok(Self {
            memory: tables.memory,
            list,
            attached: now,
            tracked: FxHashMap::default(),
            listed: None,
            due: None,
            names: FxHashMap::default(),
            name_bytes: 0,
            refused: 0,
            remembered: FxHashSet::default(),
        })
    }

    pub fn tid_of(&self, thread: u64) -> Option<u32> {
        self.list.tid_of(thread, &mut { self.memory }).ok()?.try_into().ok()
    }

    /// Every `JavaThread`, newest first up to JDK 11.
    pub fn addresses(&self) -> Vec<u64> {
        let (memory, ThreadList { root, next, length, array, .. }) = (self.memory, self.list);
        if next == 0 {
            let read = || {
                let list = memory.pointer(root, 0)?;
                let length = usize::try_from(memory.integer(list, length, 4)?).ok()?;
                memory.bytes(memory.pointer(list, array)?, length.min(MAX_THREADS) * 8)
            };
            read().unwrap_or_default().chunks_exact(8).map(bytemuck::pod_read_unaligned).collect()
        } else {
            let older = |&thread: &u64| memory.pointer(thread, next);
            std::iter::successors(memory.pointer(root, 0), older).take(MAX_THREADS).collect()
        }
    }

    /// Every `JavaThread` by its thread id, but for those at an address that `is_known`.
    pub fn all(&self, is_known: &dyn Fn(u64) -> bool) -> FxHashMap<u32, u64> {
        let unknown = self.addresses().into_iter().filter(|&thread| !is_known(thread));
        unknown.filter_map(|thread| Some((self.tid_of(thread)?, thread))).collect()
    }

    /// A thread's `JavaThread`.
    pub fn address(&mut self, subject: &Subject) -> Option<u64> {
        let is_its = |&address: &u64| self.tid_of(address) == Some(subject.own_tid);
        if let Some(known) =
            self.tracked.get(&subject.thread).and_then(|it| it.address).filter(is_its)
        {
            return Some(known);
        }
        let listed = self.listed.take().unwrap_or_else(|| self.all(&|_| false));
        self.listed.insert(listed).get(&subject.own_tid).copied()
    }

    pub fn observe(&mut self, subject: &Subject, now: Moment) {
        if let Some((_, seen)) = self.names.get_mut(&(subject.thread, subject.renames)) {
            *seen = now;
        }
        let new = || Tracked {
            subject: *subject,
            address: None,
            candidate: None,
            due: Some(now),
            attempts: 0,
            is_done: false,
            seen: now,
        };
        let tracked = self.tracked.entry(subject.thread).or_insert_with(new);
        tracked.seen = now;
        if subject.renames > tracked.subject.renames {
            (tracked.subject, tracked.candidate, tracked.due, tracked.attempts) =
                (*subject, None, Some(now), 0);
        }
        self.due = self.due.into_iter().chain(tracked.due).min();
    }

    pub fn retire(&mut self, subject: &Subject, has_departed: bool, context: &Context) {
        self.observe(subject, context.now);
        if has_departed {
            self.tracked.remove(&subject.thread);
            context.maps.forget_thread(subject.thread);
        } else {
            self.observe(&Subject { renames: subject.renames + 1, ..*subject }, context.now);
        }
    }

    pub fn take_name(&mut self, record: &WholeName, now: Moment) {
        let bytes =
            usize::try_from(record.length).ok().and_then(|length| record.bytes.get(..length));
        // Native code can rename a thread too, and then the Java name is not what the kernel was given.
        let name = bytes.and_then(|bytes| decode(bytes, record.coder));
        if let Some(name) =
            name.filter(|name| !name.is_empty() && was_announced(name, &record.subject))
        {
            self.remember(&record.subject, &name, now);
        }
        self.observe(&record.subject, now);
    }

    fn remember(&mut self, subject: &Subject, name: &str, now: Moment) {
        if self.name_bytes < MAX_NAME_BYTES {
            self.name_bytes += name.len() + BYTES_BESIDE_A_NAME;
            self.names.insert((subject.thread, subject.renames), (name.into(), now));
        } else {
            self.refused += 1;
        }
    }

    pub fn name(&self, subject: &Subject) -> Option<&str> {
        // A new thread has its parent's name for the moment until it sets its own.
        let is_newborn = subject.renames == 0 && Moment(subject.thread.born) > self.attached;
        let spans = [subject.renames].into_iter().chain(is_newborn.then_some(1));
        spans
            .filter_map(|renames| self.names.get(&(subject.thread, renames)))
            .map(|(name, _)| &**name)
            .next()
    }

    pub fn due(&self) -> Option<Moment> {
        self.due
    }

    pub fn is_reading(&self) -> bool {
        let lacks = |thread: &Tracked| !thread.is_done || self.name(&thread.subject).is_none();
        self.tracked.values().any(|thread| thread.due.is_some() && lacks(thread))
    }

    pub fn refresh(&mut self, now: Moment) {
        (self.due, self.listed) = (Some(now), None);
        for tracked in self.tracked.values_mut() {
            tracked.due = Some(now);
            // A read that meets a collection gets a few more tries, tens of milliseconds apart.
            tracked.attempts = tracked.attempts.min(MAX_ATTEMPTS / 2);
        }
    }

    /// Reads the names that are due. `study` gets each thread whose name is known.
    pub fn advance(
        &mut self,
        heap: &Heap,
        context: &Context,
        mut study: impl FnMut(&JavaThread) -> Study,
    ) {
        let now = context.now;
        if self.due.is_none_or(|due| due > now) {
            return;
        }
        let (mut tracked, mut listed) = (std::mem::take(&mut self.tracked), None);
        // A new thread's first search passes over the threads that were found before. A later one does
        // not, since a thread that has just exited may have left it its address.
        let is_due = |thread: &Tracked| thread.due.is_some_and(|due| due <= now);
        let searches = tracked.values().any(|thread| is_due(thread) && thread.attempts == 0);
        let settled = tracked.values().filter(|thread| searches && !is_due(thread));
        let settled: FxHashSet<u64> = settled.filter_map(|thread| thread.address).collect();
        for thread in tracked.values_mut().filter(|thread| is_due(thread)) {
            let Subject { thread: id, own_tid, .. } = thread.subject;
            if thread.address.is_none_or(|address| self.tid_of(address) != Some(own_tid)) {
                let list = || self.all(&|address| settled.contains(&address));
                thread.address = listed.get_or_insert_with(list).get(&own_tid).copied();
                match thread.address {
                    Some(address) if context.maps.describe_thread(id, address) => {}
                    Some(_) => context.metrics.lose(Lost::JavaThreadsFull, 1),
                    None => context.maps.forget_thread(id),
                }
            }
            thread.due = self.examine(thread, heap, now, &mut study);
        }
        self.due = tracked.values().filter_map(|thread| thread.due).min();
        self.tracked = tracked;
    }

    /// Gives the time of the next look.
    fn examine(
        &mut self,
        thread: &mut Tracked,
        heap: &Heap,
        now: Moment,
        study: &mut impl FnMut(&JavaThread) -> Study,
    ) -> Option<Moment> {
        let attempts = thread.attempts;
        thread.attempts = attempts.saturating_add(1);
        let retry = |most| (attempts < most).then(|| now + FIRST_PAUSE * (1 << attempts));
        let Some(address) = thread.address else { return retry(MAX_SEARCHES) };
        let key = (thread.subject.thread, thread.subject.renames);
        let known = self.names.get(&key).map(|(name, _)| Arc::clone(name));

        // A name that the kernel has just read needs no check.
        let mut next = None;
        if known.is_none() || attempts > 0 {
            let read = heap.thread_name(address);
            let wait = if known.is_some() { SETTLED } else { Duration::ZERO };
            match (read, thread.candidate.take()) {
                (Some(name), _) if Some(&*name) == known.as_deref() => {}
                (Some(name), Some((earlier, at))) if name == earlier && now >= at + wait => {
                    self.remember(&thread.subject, &name, now);
                }
                (Some(name), earlier) => {
                    let at =
                        earlier.filter(|(earlier, _)| *earlier == name).map_or(now, |(_, at)| at);
                    // A name that never settles must not keep the agent busy.
                    next = Some(if attempts < MAX_ATTEMPTS { at + wait } else { now + SETTLED });
                    thread.candidate = Some((name, at));
                }
                (None, earlier) => (thread.candidate, next) = (earlier, retry(MAX_ATTEMPTS)),
            }
        }
        let name = self.names.get(&key).map(|(name, _)| name);
        let subject = &thread.subject;
        let outcome = name.map_or(Study::Unfinished, |name| {
            study(&JavaThread { subject, name, address, heap, now })
        });
        thread.is_done = outcome != Study::Unfinished;
        let again = match outcome {
            Study::Unfinished => retry(MAX_ATTEMPTS),
            Study::AgainIn(pause) => {
                thread.attempts = 1;
                Some(now + pause)
            }
            Study::Done => None,
        };
        next.into_iter().chain(again).min()
    }

    pub fn forget_before(&mut self, time: Moment, context: &Context) {
        for (id, _) in self.tracked.extract_if(|_, thread| thread.seen < time) {
            context.maps.forget_thread(id);
        }
        self.names.retain(|_, (_, seen)| *seen >= time);
        let sizes = self.names.values().map(|(name, _)| name.len() + BYTES_BESIDE_A_NAME);
        self.name_bytes = sizes.sum();
        context.metrics.lose(Lost::JavaNamesFull, std::mem::take(&mut self.refused));
        self.remembered = self.names.keys().map(|(thread, _)| *thread).collect();
    }

    pub fn is_remembered(&self, thread: ThreadId) -> bool {
        self.remembered.contains(&thread)
    }
}
