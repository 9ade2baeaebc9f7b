//! Language runtimes: what a process's own tables say of its frames and its threads.
//!
//! Each is a module that implements [`Runtime`] and the traits of its abilities. Its memory can be read only while the
//! process lives, so it names things as they come, and remembers.

pub mod cpython;
pub mod hotspot;
mod lines;
pub mod perf_map;

use std::sync::Arc;

use profiler_common::identity::Subject;
use profiler_common::lock::LockKey;
use profiler_common::record::{Parked, WholeName};
use profiler_common::runtime::Description;
use profiler_model::Labels;
use profiler_unwind::Frame;

pub use crate::facts::{FrameName, FrameNames};
use crate::facts::{JobReport, Stack, Task};
use crate::kernel::RuntimeMaps;
use crate::metrics::Metrics;
use crate::time::Moment;

/// What a runtime needs from the agent.
pub struct Context<'a> {
    pub maps: &'a RuntimeMaps,
    pub metrics: &'a Metrics,
    pub now: Moment,
}

/// One process's runtime, and what it is able to tell.
pub trait Runtime: Send {
    fn frames(&mut self) -> &mut dyn FrameSource;

    fn threads(&mut self) -> Option<&mut dyn ThreadSource> {
        None
    }

    fn job(&mut self) -> Option<&mut dyn JobSource> {
        None
    }

    fn locks(&mut self) -> Option<&mut dyn LockSource> {
        None
    }

    /// When [`Runtime::advance`] next has something to read.
    fn due(&self) -> Option<Moment>;
    /// Reads what is due. The ring has been drained since the last call.
    fn advance(&mut self, context: &Context);
    /// A window is about to close, so all that can change is due.
    fn refresh(&mut self, now: Moment);
    /// Forgets the threads and names that have not been seen since `time`.
    fn forget_before(&mut self, _time: Moment, _: &Context) {}
}

pub trait FrameSource {
    /// The names of a frame that no file backs, if it is one of this runtime's.
    fn names(&mut self, frame: Frame, now: Moment) -> Option<FrameNames>;

    /// Fills in its part of what the unwinder needs to know.
    fn describe(&self, _: &mut Description) {}

    /// For a thread that is not running, the frames that it keeps beside the native stack, with their
    /// [`Mark`](profiler_unwind::Mark)s.
    fn interpreted(
        &mut self,
        _thread_pointer: u64,
        _max_frames: u64,
        _now: Moment,
    ) -> Option<Vec<Frame>> {
        None
    }
}

pub trait ThreadSource {
    /// The thread was seen under these names.
    fn observe(&mut self, subject: &Subject, now: Moment);
    /// It has them no longer.
    fn retire(&mut self, subject: &Subject, has_departed: bool, context: &Context);
    fn take_name(&mut self, _: &WholeName, _now: Moment) {}
    /// Whether some thread still lacks its name or what its framework knows, and will be looked at again.
    fn is_reading(&self) -> bool {
        false
    }
    /// The thread's task, unless it is to go by the kernel's name.
    fn task(&self, subject: &Subject) -> Option<Task>;
}

/// A lock that a runtime knows a thread to wait for.
#[derive(Default)]
pub struct RuntimeLock {
    pub key: LockKey,
    pub awaits_signal: bool,
    /// By its id in the process's own PID namespace.
    pub owner: Option<u32>,
    /// For [`LockSource::class`], or zero.
    pub class: u64,
}

pub trait LockSource {
    /// For a thread that waits in a futex.
    fn awaited(&mut self, subject: &Subject, parked: &Parked, now: Moment) -> Option<RuntimeLock>;

    /// The runtime's global lock, if a thread that is not running holds it.
    fn held(&mut self, _: &Subject, _thread_pointer: u64) -> Option<LockKey> {
        None
    }

    /// The name of a lock's class, and whether that has added to what [`FrameSource::describe`] tells.
    fn class(&mut self, _bits: u64) -> Option<(Arc<str>, bool)> {
        None
    }
}

/// What the frameworks in a runtime know of the job that the process works on.
pub trait JobSource {
    /// The labels that hold only for a stack that was taken `at` that time, or now if that is later.
    fn labels_at(&mut self, _: &Subject, _at: Moment, _now: Moment) -> Option<Arc<Labels>> {
        None
    }
    /// A thread began a wait with this stack at `start`.
    fn note_wait(&mut self, _: &Subject, _start: Moment, _: &Stack) {}
    /// A thread was renamed or has left.
    fn note_retirement(&mut self, _: &Subject, _at: Moment) {}
    /// What there is to tell of the window that ends then. Its threads' tasks are asked for next.
    fn end_window(&mut self, _end: Moment) -> Vec<JobReport> {
        Vec::new()
    }
    /// The labels of the application that it runs, which its workers get too.
    fn application(&self) -> Option<&Labels> {
        None
    }
    /// Whether it works for the application of a process that started it, if there is one.
    fn is_worker(&self) -> bool {
        false
    }
    /// What is not understood of a framework, and what that costs.
    fn misunderstanding(&self) -> Option<String> {
        None
    }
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

pub type Attachment = Result<Box<dyn Runtime>, Refusal>;
