//! The samples and the holds of locks in the open windows, with their times. A window's sums cannot show what overlapped.

use std::ops::Range;
use std::sync::Arc;

use profiler_common::clock::State;
use profiler_common::identity::Subject;
use profiler_common::lock::{Hold, LockKey};

use super::share::Cause;
use crate::facts::Stack;
use crate::time::Moment;

/// Where a thread was at one instant, or during a part of a wait.
pub struct Sighting {
    pub subject: Subject,
    pub span: Range<Moment>,
    /// The time that it stands for.
    pub weight: u64,
    pub stack: Arc<Stack>,
    pub waits_for: Option<LockKey>,
    /// Python's lock.
    pub holds: Option<LockKey>,
}

impl Sighting {
    pub fn is_exact(&self) -> bool {
        self.weight == self.span.end.nanos_since(self.span.start)
    }
}

/// The blocked part of a wait.
pub struct Blocked {
    pub subject: Subject,
    pub state: State,
    pub cause: Cause<Subject>,
    pub span: Range<Moment>,
    /// The time that it stands for, which is zero if only its runnable part was chosen.
    pub weight: u64,
    /// When the thread got a CPU again, if it has.
    pub resumed: Option<Moment>,
    pub lock: Option<LockKey>,
    /// Since when it had wanted that lock, unless it waited for a signal first.
    pub wanted: Option<Moment>,
}

#[derive(Default)]
pub struct Timeline {
    pub sightings: Vec<Sighting>,
    pub waits: Vec<Blocked>,
    /// Each with its holder, unless that is out of scope.
    pub holds: Vec<(Option<Subject>, Hold)>,
}

impl Timeline {
    /// A window has closed at `end`. The next one gets the waits that are still open anew.
    pub fn forget_before(&mut self, end: Moment) {
        self.sightings.retain(|it| it.span.end > end);
        self.waits.retain(|it| it.resumed.is_some_and(|at| at >= end));
        self.holds.retain(|(_, hold)| hold.until > end.0);
    }
}
