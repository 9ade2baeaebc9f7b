//! Stacks as addresses, stored once a window.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use profiler_common::identity::Comm;
use profiler_unwind::FileKey;
use rustc_hash::FxHashSet;

use crate::code::Binary;
use crate::kernel::records::Trace;
use crate::label::WaitReason;

/// A trace, and the files that it needs for its names.
#[derive(Debug)]
pub struct Stack {
    pub trace: Trace,
    files: Vec<Arc<Binary>>,
}

impl Stack {
    pub fn binary(&self, key: FileKey) -> Option<&Arc<Binary>> {
        self.files.iter().find(|binary| binary.key == key)
    }
}

/// What a sample says about where time went.
#[derive(Clone, Debug)]
pub struct Cause {
    pub stack: Arc<Stack>,
    /// Why the thread waited, if that is known without the names of its kernel frames.
    pub reason: Option<WaitReason>,
    /// The thread that ended the wait.
    pub waker: Option<Comm>,
}

impl Cause {
    /// Stacks compare by address. Equal ones at two addresses merely stay apart until they are named.
    fn key(&self) -> (*const Stack, Option<WaitReason>, Option<Comm>) {
        (Arc::as_ptr(&self.stack), self.reason, self.waker)
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Cause {}

impl Hash for Cause {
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
    ) -> Arc<Stack> {
        if let Some(known) = self.0.get(&trace) {
            return Arc::clone(&known.0);
        }
        let keys: FxHashSet<FileKey> = trace.user.iter().map(|frame| frame.file).collect();
        let stack = Arc::new(Stack { files: keys.into_iter().filter_map(binary).collect(), trace });
        self.0.insert(ByTrace(Arc::clone(&stack)));
        stack
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
