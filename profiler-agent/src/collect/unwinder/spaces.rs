//! Decides when a process's mappings are read, which is the one cost that grows with their number.

use std::collections::VecDeque;
use std::rc::Rc;

use profiler_common::identity::{ProcessId, Subject};
use profiler_common::record::StackCopy;
use profiler_unwind::FileKey;
use rustc_hash::FxHashMap;

use crate::code::{AddressSpace, Catalog};
use crate::kernel::KernelClock;

/// When, after its exec, a new program's mappings are read again: it takes a moment to map its libraries.
const LOOKS: [u64; 3] = [2_000_000, 10_000_000, 50_000_000];
/// How long mappings that agree with the kernel's finding are taken to be current.
const FRESH: u64 = 1_000_000_000;
/// How long a thread that was there is taken to be there still. Asking costs as much as unwinding one.
const CHECKED: u64 = 1_000_000;
/// A process with more mappings than this has them read for at most one part in [`DUTY`] of the time.
const MANY_MAPPINGS: usize = 2_000;
const DUTY: u64 = 10;
/// Beyond that, it gets this many reads a window for files that it has just loaded.
const SPARE_READS: u32 = 4;

struct Snapshot {
    space: Rc<AddressSpace>,
    /// When reading began.
    at: u64,
    /// When the thread through which it opens files was last seen to live.
    checked: u64,
    /// How long it took.
    cost: u64,
    /// The kernel's count of code pages just before, if a stack copy was the occasion.
    code_pages: Option<u64>,
    spare_reads: u32,
    /// Whether it has been of use since the last tidying.
    used: bool,
}

pub struct Spaces {
    clock: KernelClock,
    snapshots: FxHashMap<ProcessId, Snapshot>,
    /// One queue for each of [`LOOKS`], so that each is in order of time.
    looks: [VecDeque<(u64, Subject)>; LOOKS.len()],
}

impl Spaces {
    pub fn new(clock: KernelClock) -> Self {
        Self { clock, snapshots: FxHashMap::default(), looks: Default::default() }
    }

    fn read(&mut self, subject: &Subject, code_pages: Option<u64>) -> Option<Rc<AddressSpace>> {
        let at = self.clock.now();
        // A thread may have exited while its process lives, and so may the main thread.
        let read =
            AddressSpace::read(subject.tid).or_else(|_| AddressSpace::read(subject.process.pid));
        let space = Rc::new(read.ok()?);
        let snapshot = Snapshot {
            space: Rc::clone(&space),
            at,
            checked: at,
            cost: self.clock.now() - at,
            code_pages,
            spare_reads: self
                .snapshots
                .get(&subject.process)
                .map_or(SPARE_READS, |old| old.spare_reads),
            used: true,
        };
        self.snapshots.insert(subject.process, snapshot);
        Some(space)
    }

    /// Mappings read after `time`, for a thread that has not run since.
    pub fn since(&mut self, subject: &Subject, time: u64) -> Option<Rc<AddressSpace>> {
        let now = self.clock.now();
        if let Some(snapshot) = self.snapshots.get_mut(&subject.process)
            && snapshot.at >= time
        {
            if now < snapshot.checked + CHECKED {
                return Some(Rc::clone(&snapshot.space));
            }
            if snapshot.space.can_open_files() {
                snapshot.checked = now;
                return Some(Rc::clone(&snapshot.space));
            }
        }
        self.read(subject, None)
    }

    /// Mappings that have the file that the kernel found where the kernel found it. That rules out those
    /// of a later program under the same PID.
    pub fn for_copy(
        &mut self,
        copy: &StackCopy,
        catalog: &mut Catalog,
    ) -> Option<Rc<AddressSpace>> {
        catalog.meet(copy.frame.file, copy.subject.tid, &(copy.mapping[0]..copy.mapping[1]));
        let address = copy.cursor.instruction();
        let agrees = |space: &AddressSpace, catalog: &mut Catalog| {
            let frame = space.frame(address, catalog);
            frame.is_ok_and(|frame| frame == copy.frame || copy.frame.file == FileKey::ANONYMOUS)
        };
        let mut earlier = None;
        if let Some(snapshot) = self.snapshots.get_mut(&copy.subject.process) {
            snapshot.used = true;
            earlier = agrees(&snapshot.space, catalog).then(|| Rc::clone(&snapshot.space));
            let is_fresh = earlier.is_some()
                && snapshot.code_pages == Some(copy.code_pages)
                && snapshot.at + FRESH >= copy.at;
            let is_costly = snapshot.space.mappings() > MANY_MAPPINGS
                && self.clock.now() < snapshot.at + snapshot.cost * DUTY;
            if is_fresh || (is_costly && (earlier.is_some() || snapshot.spare_reads == 0)) {
                return earlier;
            }
            snapshot.spare_reads -= u32::from(is_costly);
        }
        let Some(space) = self.read(&copy.subject, Some(copy.code_pages)) else { return earlier };
        if agrees(&space, catalog) {
            space.open_files(catalog);
            return Some(space);
        }
        earlier
    }

    /// Opens the files of a program that has just started, now and again shortly. It may exit right
    /// after its first sample.
    pub fn watch(&mut self, subject: &Subject, catalog: &mut Catalog) {
        if self.look(subject, catalog) {
            let now = self.clock.now();
            for (queue, delay) in self.looks.iter_mut().zip(LOOKS) {
                queue.push_back((now + delay, *subject));
            }
        }
    }

    fn look(&mut self, subject: &Subject, catalog: &mut Catalog) -> bool {
        self.read(subject, None).map(|space| space.open_files(catalog)).is_some()
    }

    /// Nanoseconds until [`Spaces::look_again`] has something to do.
    pub fn next_look(&self) -> Option<u64> {
        let due = self.looks.iter().filter_map(|queue| Some(queue.front()?.0)).min()?;
        Some(due.saturating_sub(self.clock.now()))
    }

    pub fn look_again(&mut self, catalog: &mut Catalog) {
        let now = self.clock.now();
        for index in 0..LOOKS.len() {
            while let Some((_, subject)) = self.looks[index].pop_front_if(|(due, _)| *due <= now) {
                self.look(&subject, catalog);
            }
        }
    }

    pub fn tidy(&mut self) {
        self.snapshots.retain(|_, snapshot| {
            snapshot.spare_reads = SPARE_READS;
            std::mem::take(&mut snapshot.used)
        });
    }
}
