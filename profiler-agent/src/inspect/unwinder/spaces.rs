//! Decides when a process's mappings are read, which is the one cost that grows with their number.

use std::sync::Arc;
use std::time::Duration;

use profiler_common::identity::Subject;
use profiler_common::record::{Parked, Reading, StackCopy};
use profiler_unwind::FileKey;

use crate::inspect::files::AddressSpace;
use crate::inspect::tools::Tools;
use crate::time::Moment;

/// When, after its exec, a new program's mappings are read again: it takes a moment to map its libraries.
const LOOKS: [Duration; 3] =
    [Duration::from_millis(2), Duration::from_millis(10), Duration::from_millis(50)];
/// How long mappings that agree with the kernel's finding are taken to be current.
const FRESH: Duration = Duration::from_secs(1);
/// How long a thread that was there is taken to be there still. Asking costs as much as unwinding one.
const CHECKED: Duration = Duration::from_millis(1);
/// A process with more mappings than this has them read for at most one part in [`TIME_SHARE`] of the time.
const MANY_MAPPINGS: usize = 2_000;
const TIME_SHARE: u32 = 10;
/// And they serve for this long while the kernel says that they have not changed.
const UNCHANGED: Duration = Duration::from_mins(1);
/// Beyond that share, it gets this many reads a window for files that it has just loaded.
const SPARE_READS: u32 = 4;

struct LastRead {
    space: Arc<AddressSpace>,
    /// When reading began.
    at: Moment,
    /// When the thread through which it opens files was last seen to live.
    checked: Moment,
    /// How long it took.
    cost: Duration,
    /// The kernel's count of code pages just before, if it was for a stack copy.
    code_pages: Option<u64>,
    /// [`Parked::mappings_version`] just before, if it was for an open wait.
    version: u64,
    /// Whether it has been of use since the last tidying.
    is_used: bool,
}

#[derive(Default)]
pub struct Spaces {
    last: Option<LastRead>,
    spare_reads_used: u32,
    /// The next one last.
    looks: Vec<(Moment, Subject)>,
}

impl Spaces {
    fn read(
        &mut self,
        subject: &Subject,
        code_pages: Option<u64>,
        tools: &Tools,
    ) -> Option<Arc<AddressSpace>> {
        let at = tools.clock.now();
        let space = Arc::new(AddressSpace::of(subject).ok()?);
        let cost = tools.clock.now() - at;
        self.last = Some(LastRead {
            space: Arc::clone(&space),
            at,
            checked: at,
            cost,
            code_pages,
            version: 0,
            is_used: true,
        });
        Some(space)
    }

    /// Mappings that have all that a thread had mapped when its wait began.
    pub fn of_wait(
        &mut self,
        Reading { subject, clock, .. }: &Reading,
        parked: &Parked,
        tools: &Tools,
    ) -> Option<Arc<AddressSpace>> {
        let (now, version) = (tools.clock.now(), parked.mappings_version);
        let is_unchanged = |last: &LastRead| {
            version != 0
                && last.version == version
                && last.space.mappings() > MANY_MAPPINGS
                && now < last.at + UNCHANGED
        };
        let serves = |last: &&mut LastRead| last.at >= Moment(clock.since) || is_unchanged(last);
        if let Some(last) = self.last.as_mut().filter(serves) {
            last.is_used |= is_unchanged(last);
            if now < last.checked + CHECKED {
                return Some(Arc::clone(&last.space));
            }
            if last.space.can_open_files() {
                last.checked = now;
                return Some(Arc::clone(&last.space));
            }
        }
        let space = self.read(subject, None, tools)?;
        self.last.iter_mut().for_each(|last| last.version = version);
        Some(space)
    }

    /// Mappings that have the file that the kernel found where the kernel found it. That rules out those
    /// of a later program under the same PID.
    pub fn for_copy(&mut self, copy: &StackCopy, tools: &Tools) -> Option<Arc<AddressSpace>> {
        let catalog = &tools.catalog;
        catalog.meet(copy.frame.file, copy.subject.tid, &(copy.mapping[0]..copy.mapping[1]));
        let agrees = |space: &AddressSpace| {
            let frame = space.frame(copy.cursor.instruction(), catalog);
            frame.is_ok_and(|frame| frame == copy.frame || copy.frame.file == FileKey::ANONYMOUS)
        };
        let mut earlier = None;
        if let Some(last) = &mut self.last {
            last.is_used = true;
            earlier = agrees(&last.space).then(|| Arc::clone(&last.space));
            let is_fresh = earlier.is_some()
                && last.code_pages == Some(copy.code_pages)
                && last.at + FRESH >= Moment(copy.at);
            let is_costly = last.space.mappings() > MANY_MAPPINGS
                && tools.clock.now() < last.at + last.cost * TIME_SHARE;
            if is_fresh
                || (is_costly && (earlier.is_some() || self.spare_reads_used == SPARE_READS))
            {
                return earlier;
            }
            self.spare_reads_used += u32::from(is_costly);
        }
        let space =
            self.read(&copy.subject, Some(copy.code_pages), tools).filter(|space| agrees(space));
        space.inspect(|space| space.open_files(None, catalog)).or(earlier)
    }

    /// Opens the files of a program that has just started, now and again shortly. It may exit right
    /// after its first sample.
    pub fn watch(&mut self, subject: &Subject, executable: FileKey, tools: &Tools) {
        if self.look(subject, Some(executable), tools) {
            let now = tools.clock.now();
            self.looks = LOOKS.iter().rev().map(|delay| (now + *delay, *subject)).collect();
        }
    }

    fn look(&mut self, subject: &Subject, executable: Option<FileKey>, tools: &Tools) -> bool {
        self.read(subject, None, tools)
            .map(|space| space.open_files(executable, &tools.catalog))
            .is_some()
    }

    /// When [`Spaces::look_again`] has something to do.
    pub fn next_look(&self) -> Option<Moment> {
        self.looks.last().map(|(due, _)| *due)
    }

    pub fn look_again(&mut self, tools: &Tools) {
        let due = std::iter::from_fn(|| self.looks.pop_if(|(due, _)| *due <= tools.clock.now()));
        if let Some((_, subject)) = due.last()
            && !self.look(&subject, None, tools)
        {
            self.looks.clear();
        }
    }

    pub fn tidy(&mut self) {
        self.spare_reads_used = 0;
        self.last.take_if(|last| !std::mem::take(&mut last.is_used));
    }
}
