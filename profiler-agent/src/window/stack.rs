//! Stacks as addresses, stored once a window.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use profiler_common::place::PodKey;
use profiler_unwind::{FileKey, Frame};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::code::Binary;
use crate::kernel::records::Trace;
use crate::label::WaitReason;
use crate::runtime::FrameNames;

/// A trace, and the files that it needs for its names.
#[derive(Debug)]
pub struct Stack {
    pub trace: Trace,
    files: Vec<Arc<Binary>>,
    /// The names of a runtime's frames, which cannot wait until the window closes.
    pub runtime: FxHashMap<Frame, FrameNames>,
}

impl Stack {
    pub fn files(&self) -> &[Arc<Binary>] {
        &self.files
    }

    pub fn binary(&self, key: FileKey) -> Option<&Arc<Binary>> {
        self.files.iter().find(|binary| binary.key == key)
    }
}

/// Who ended a wait, once the window closes.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Waker {
    pub name: Arc<str>,
    /// If this turns out to have opted out, the name must go.
    pub pod: PodKey,
}

/// The value of `woken_by`.
impl AsRef<str> for Waker {
    fn as_ref(&self) -> &str {
        &self.name
    }
}

/// What a sample says about where time went.
#[derive(Clone, Debug)]
pub struct Cause<W = Waker> {
    pub stack: Arc<Stack>,
    /// Why the thread waited, if that is known without the names of its kernel frames.
    pub reason: Option<WaitReason>,
    /// The thread that ended the wait.
    pub waker: Option<W>,
}

impl<W> Cause<W> {
    /// Stacks compare by address. Equal ones at two addresses merely stay apart until they are named.
    fn key(&self) -> (*const Stack, Option<WaitReason>, Option<&W>) {
        (Arc::as_ptr(&self.stack), self.reason, self.waker.as_ref())
    }
}

impl<W: Eq> PartialEq for Cause<W> {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl<W: Eq> Eq for Cause<W> {}

impl<W: Hash> Hash for Cause<W> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

struct ByTrace(Arc<Stack>);

impl Borrow<Trace> for ByTrace {
    fn borrow(&self) -> &Trace {
        &self.0.trace
    }
}

impl PartialEq for ByTrace {
    fn eq(&self, other: &Self) -> bool {
        self.0.trace == other.0.trace
    }
}

impl Eq for ByTrace {}

impl Hash for ByTrace {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.trace.hash(state);
    }
}

/// The stacks seen since it was last cleared.
#[derive(Default)]
pub struct Stacks(FxHashSet<ByTrace>);

impl Stacks {
    pub fn intern(
        &mut self,
        trace: Trace,
        binary: impl FnMut(FileKey) -> Option<Arc<Binary>>,
        mut runtime: impl FnMut(Frame) -> Option<FrameNames>,
    ) -> Arc<Stack> {
        if let Some(known) = self.0.get(&trace) {
            return Arc::clone(&known.0);
        }
        let keys: FxHashSet<FileKey> = trace.user.iter().map(|frame| frame.file).collect();
        let frames =
            trace.user.iter().filter(|frame| trace.owner.is_some() && frame.file.is_private());
        let runtime = frames.filter_map(|&frame| Some((frame, runtime(frame)?))).collect();
        let stack = Arc::new(Stack {
            files: keys.into_iter().filter_map(binary).collect(),
            runtime,
            trace,
        });
        self.0.insert(ByTrace(Arc::clone(&stack)));
        stack
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
