//! The interpreters' thread states, for the threads that the agent unwinds itself.

use std::collections::BTreeMap;
use std::time::Duration;

use profiler_unwind::cpython::{CPython, Walk};
use profiler_unwind::{End, Frame, Memory, Rule, Target};

use super::heap::Heap;
use crate::time::Moment;

const MAX_INTERPRETERS: usize = 256;
const MAX_THREADS: usize = 1 << 15;
/// How long a listing of the states is used.
const FRESH: Duration = Duration::from_secs(1);

/// Newest first, so the main one is last.
pub fn interpreters(heap: &Heap, vm: &CPython) -> impl Iterator<Item = u64> {
    let older = |&interpreter: &u64| heap.pointer(interpreter, vm.interpreter_next);
    std::iter::successors(heap.pointer(vm.interpreters, 0_u64), older).take(MAX_INTERPRETERS)
}

/// One listing serves all blocked threads, which would else each search the states.
#[derive(Default)]
pub struct States {
    /// By `pthread_t`.
    listed: BTreeMap<u64, u64>,
    stale_at: Moment,
}

struct Parked<'a> {
    heap: &'a Heap<'a>,
    frames: &'a mut Vec<Frame>,
}

impl Memory for Parked<'_> {
    fn word(&mut self, address: u64) -> Result<u64, End> {
        self.heap.word(address)
    }
}

impl Target for Parked<'_> {
    fn locate(&mut self, _: u64) -> Result<(Frame, Rule), End> {
        Err(End::Unmapped)
    }

    fn push(&mut self, frame: Frame) -> Result<(), End> {
        self.frames.push(frame);
        Ok(())
    }

    fn address_mask(&self) -> u64 {
        u64::MAX
    }
}

impl States {
    pub fn list(&mut self, heap: &Heap, vm: &CPython, now: Moment) {
        if now < self.stale_at {
            return;
        }
        let newest = interpreters(heap, vm).map(|it| heap.pointer(it, vm.interpreter_threads));
        let older = |&state: &u64| heap.pointer(state, vm.thread_next);
        let states = newest.flat_map(|newest| std::iter::successors(newest, older));
        let by_id = |state| Some((heap.pointer(state, vm.thread_id)?, state));
        self.listed = states.take(MAX_THREADS).filter_map(by_id).collect();
        self.stale_at = now + FRESH;
    }

    pub fn all(&self) -> impl Iterator<Item = u64> {
        self.listed.values().copied()
    }

    pub fn of(&self, thread_pointer: u64) -> Option<u64> {
        let (&id, &state) = self.listed.range(..=thread_pointer).next_back()?;
        CPython::is_thread(id, thread_pointer).then_some(state)
    }

    /// The interpreter's entries of the stack of a thread that is not running.
    pub fn walk(
        &self,
        heap: &Heap,
        vm: &CPython,
        thread_pointer: u64,
        max_frames: u64,
    ) -> Vec<Frame> {
        let hint = self.of(thread_pointer).unwrap_or(0);
        let (mut walk, mut frames) = (Walk::default(), Vec::new());
        let mut thread = Parked { heap, frames: &mut frames };
        if walk.start(vm, (thread_pointer, hint), max_frames, &mut thread).is_ok() {
            (0..Walk::MAX_STEPS).find(|_| walk.advance(vm, &mut thread).is_err());
        }
        // This target takes every frame.
        let _ = walk.finish(&mut thread);
        frames
    }
}
