//! Language runtimes: what a process's own tables say of its frames and its threads.
//!
//! Each runtime is a module. One that keeps its tables in a process's memory implements [`Runtime`], and has a line in
//! [`KINDS`]; a process may have several. One whose compiler leaves them in the file implements [`CodeTable`], and has a
//! line in [`table_in`].

pub mod cpython;
mod go;
pub mod hotspot;
mod perf_map;
mod process;
mod runtimes;

use std::ops::Range;
use std::sync::Arc;

use profiler_common::identity::{ProcessId, Subject};
use profiler_common::record::WholeName;
use profiler_common::runtime::Description;
use profiler_model::{FrameKind, Labels};
use profiler_unwind::{Frame, Rule};

pub use self::runtimes::Runtimes;
use crate::code::elf::{Elf, Source};
use crate::code::{Binary, Library};
use crate::kernel::RuntimeMaps;
use crate::label::Task;
use crate::metrics::{Fallback, Metrics};

/// A function and those inlined into it, outermost first.
pub type FrameNames = Arc<[(Arc<str>, FrameKind)]>;

/// What a runtime needs from the agent.
pub struct Context<'a> {
    pub maps: &'a mut RuntimeMaps,
    pub metrics: &'a Metrics,
    pub now: u64,
}

/// One process's runtime. Its memory can be read only while the process lives, so it names things as
/// they come, and remembers. One that only names addresses implements [`Runtime::frame`] alone.
pub trait Runtime {
    /// The names of a frame that no file backs, if it is one of this runtime's.
    fn frame(&mut self, frame: Frame, now: u64) -> Option<FrameNames>;

    /// Fills in its part of what the unwinder needs to know.
    fn describe(&self, _: &mut Description) {}
    /// For a thread that is not running, the frames that it keeps beside the native stack, with their
    /// [`Mark`](profiler_unwind::Mark)s.
    fn interpreted(
        &mut self,
        _thread_pointer: u64,
        _max_frames: u64,
        _now: u64,
    ) -> Option<Vec<Frame>> {
        None
    }

    /// The thread was seen under these names.
    fn observe(&mut self, _: &Subject, _now: u64) {}
    /// It has them no longer.
    fn retire(&mut self, _: &Subject, _has_departed: bool, _: &mut Context) {}
    fn take_name(&mut self, _: &WholeName, _now: u64) {}

    /// When [`Runtime::advance`] next has something to read.
    fn due(&self) -> Option<u64> {
        None
    }
    /// Reads what is due. The ring has been drained since the last call.
    fn advance(&mut self, _: &mut Context) {}
    /// A window is about to close, so all that can change is due.
    fn refresh(&mut self, _now: u64) {}
    /// Whether some thread still lacks its name or what its framework knows, and will be looked at again.
    fn is_reading(&self) -> bool {
        false
    }

    /// The thread's task, unless it is to go by the kernel's name.
    fn task(&self, _: &Subject) -> Option<Task> {
        None
    }
    /// The labels that hold only for a stack that was taken `at` that time, or now if that is later.
    fn labels_at(&mut self, _: &Subject, _at: u64, _now: u64) -> Option<Arc<Labels>> {
        None
    }
    /// The labels of the application that it runs, which its workers get too.
    fn application(&self) -> Option<&Labels> {
        None
    }
    /// Whether it works for the application of a process that started it, if there is one.
    fn is_worker(&self) -> bool {
        false
    }
    /// Forgets the threads and names that have not been seen since `time`.
    fn forget_before(&mut self, _time: u64, _: &mut Context) {}
}

/// What a runtime's compiler has left in a file, in place of `.eh_frame` and DWARF. Addresses are those it is linked at.
pub trait CodeTable {
    /// The function at an address, then those inlined into it.
    fn names(&self, file: &dyn Source, address: u64) -> Option<Vec<String>>;

    fn rules(&self) -> Box<dyn Iterator<Item = (Range<u64>, Rule)> + '_>;

    /// The memory that it takes.
    fn bytes(&self) -> usize;
}

/// A file's table, or why the one that it should have is not understood.
pub fn table_in(elf: &Elf<impl Source>) -> Result<Option<Box<dyn CodeTable>>, String> {
    go::table_in(elf)
}

pub enum Refusal {
    /// It is still starting.
    NotYet,
    /// It is not a runtime or a version that the agent knows, for this reason.
    Unknown(String),
    /// The file only has a name like the runtime's.
    Absent,
}

impl Refusal {
    fn unreadable() -> Self {
        Self::Unknown("its file cannot be read".to_owned())
    }
}

type Attachment = Result<Box<dyn Runtime>, Refusal>;

struct Kind {
    /// Whether a mapped file of this name suggests that a process has it.
    is_clue: fn(&str) -> bool,
    /// It takes that file, and the time now.
    attach: fn(ProcessId, &Library, u64) -> Attachment,
    /// What is counted if it is not understood.
    fallback: Fallback,
}

/// Where two runtimes of a process have a name for a thread, the earlier one's counts.
static KINDS: [Kind; 3] = [
    Kind {
        is_clue: |file| file == "libjvm.so",
        attach: hotspot::attach,
        fallback: Fallback::UnknownJvm,
    },
    Kind { is_clue: cpython::is_clue, attach: cpython::attach, fallback: Fallback::UnknownPython },
    Kind {
        is_clue: |file| file == Binary::ANONYMOUS_NAME,
        attach: perf_map::attach,
        fallback: Fallback::PerfMap,
    },
];
