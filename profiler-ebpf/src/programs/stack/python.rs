//! Takes the current thread's Python frames.

use core::hint::black_box;

use profiler_common::identity::ProcessId;
use profiler_common::record::kind;
use profiler_unwind::cpython::Walk;
use profiler_unwind::{FileKey, Frame, Mark};

use super::walk::{Current, MAX_LOCKED_STEPS};
use super::{Scratch, WORDS};
use crate::programs::kernel::{Flow, UserMemory, repeat};
use crate::programs::task::Task;
use crate::programs::thread::Thread;

/// The process that this one was forked from, unless it has started a program since. Until the agent has
/// seen a fork, its parent's description serves.
#[inline(always)]
pub fn forked_from(thread: &Thread) -> Option<&ProcessId> {
    let parent = &thread.origin.parent;
    (parent.pid != 0 && parent.pid != thread.subject.process.pid).then_some(parent)
}

/// Starts the sample's user frames with those of the CPython that `scratch` describes.
#[inline(always)]
pub fn walk(scratch: &mut Scratch, thread: &Thread) {
    if start(scratch, thread.python_state.get()) {
        let is_locked = scratch.record.sample.kind == kind::WAIT_STARTED;
        repeat(if is_locked { MAX_LOCKED_STEPS } else { Walk::MAX_STEPS }, scratch, step);
    }
    let Scratch { python_walk, finder, record, interpreted, .. } = scratch;
    // The walk leaves room for this.
    let _ = python_walk.finish(&mut Current { finder, record, memory: &mut UserMemory });
    *interpreted = record.sample.user_frames;
    thread.python_state.set(python_walk.state);
}

#[inline(never)]
fn start(scratch: &mut Scratch, hint: u64) -> bool {
    let Scratch { cpython, python_walk, finder, record, .. } = scratch;
    let (thread, max_frames) = ((Task::current().thread_pointer(), hint), record.sample.max_frames);
    python_walk
        .start(
            cpython,
            thread,
            max_frames,
            &mut Current { finder, record, memory: &mut UserMemory },
        )
        .is_ok()
}

extern "C" fn step(_: u32, scratch: &mut &mut Scratch) -> Flow {
    let Scratch { cpython, python_walk, finder, record, .. } = &mut **scratch;
    match python_walk.advance(cpython, &mut Current { finder, record, memory: &mut UserMemory }) {
        Ok(()) => Flow::Continue,
        Err(_) => Flow::Break,
    }
}

/// Passes the interpreter's next entry, and says whether the native walk has come far enough for that.
#[inline(never)]
pub fn place(scratch: &mut Scratch) -> bool {
    let Scratch { cursor, record, placed, .. } = scratch;
    let index = black_box(record.sample.kernel_frames as usize + 2 * *placed as usize);
    if index > WORDS - 2 {
        return false;
    }
    let words = &mut record.words;
    let entry = Frame { file: FileKey(words[index]), offset: words[index + 1] };
    let Some(entry) = Mark::place(entry, cursor.sp, record.sample.user_frames.into()) else {
        return false;
    };
    (words[index], words[index + 1]) = (entry.file.0, entry.offset);
    *placed += 1;
    true
}
