//! What the accounts ask about a process, and what the inspectors answer.

use std::ops::Range;
use std::sync::Arc;

use profiler_common::identity::{ProcessId, Subject, ThreadId};
use profiler_common::lock::LockKey;
use profiler_common::peer::Peer;
use profiler_common::record::{Sample, StackCopy, WholeName};
use profiler_unwind::FileKey;

use super::{AwaitedLock, RuntimeFacts, Stack, WaitReason};
use crate::kernel::records::{Listed, Trace};
use crate::time::Moment;

/// A process's inquiries are taken in the order in which they are made.
pub struct Inquiry {
    /// The thread that it is about, or any of the process.
    pub subject: Subject,
    pub question: Question,
}

/// Questions that are put to many processes at once. Each of those ends with [`Answer::Done`].
#[derive(Clone, Copy, Debug)]
pub struct Round {
    pub number: u64,
    /// From then on an inspector does without the unwind rules that it lacks.
    pub deadline: Moment,
}

pub enum Question {
    /// The whole stack of a sample.
    Stack(Box<Sample>, Trace),
    /// The stacks of threads that are off the CPU. Of the waits that began at this time or later, only those matter whose
    /// lock [is retried](AwaitedLock::is_retried).
    OpenWaits(Round, Vec<Listed>, Moment),
    /// What its runtimes call these threads. With a window, that is about to close, and its samples come first.
    Tasks(Round, Vec<Subject>, Option<Range<Moment>>),

    // The rest is news, which has no answer.
    /// For the thread's next sample.
    StackCopy(Box<StackCopy>),
    /// The process has just started this program.
    Exec(FileKey),
    /// An exec has made it another.
    Replaced,
    /// The thread has these names no longer.
    Retired {
        at: Moment,
        has_departed: bool,
    },
    Renamed(Box<WholeName>),
    /// These threads were listed just now.
    Living(Vec<Subject>),
    /// A window has ended, so all that can change is to be read again.
    Refresh,
    /// The current round's deadline is now.
    Hurry,
}

pub enum Answer {
    Stack(Box<Sample>, Arc<Stack>),
    OpenWait(ThreadId, OpenWait),
    /// The systemd service that the process belongs to. It comes unasked.
    Service(ProcessId, Option<String>),
    Tasks(ProcessId, RuntimeFacts),
    Done(ProcessId, u64),
}

/// A wait that has not ended.
pub struct OpenWait {
    pub start: Moment,
    pub stack: Arc<Stack>,
    pub reason: Option<WaitReason>,
    pub peer: Option<Peer>,
    pub lock: Option<AwaitedLock>,
    /// See [`Wait::first_try`](profiler_common::record::Wait).
    pub first_try: Moment,
    /// Python's lock, if the thread holds that.
    pub holds: Option<LockKey>,
    pub is_throttled: bool,
    /// These two are as in [`Parked`](profiler_common::record::Parked).
    pub odds: u64,
    pub since_at: u64,
    /// The file that it waits for, if a FUSE daemon or a server has to answer for that.
    pub remote_file: Option<Arc<str>>,
}
