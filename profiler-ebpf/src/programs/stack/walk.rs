//! Runs the shared unwinder on the current thread.

use core::hint::black_box;

use profiler_common::record::kind;
use profiler_unwind::{End, FileKey, Frame, Memory, Rule, Target, advance, advance_java};

use super::mapping::Finder;
use super::{Record, Scratch, WORDS, python};
use crate::programs::kernel::{self, Flow, UserMemory, repeat, setting};
use crate::programs::maps;
use crate::programs::registers::Native;
use crate::programs::thread::Thread;

/// Steps that give no frame, such as those through a JVM's call stub.
const MAX_HIDDEN_FRAMES: u32 = 256;
/// At switch-out the run queue is locked and interrupts are off. So a walk there is short, and the agent does the rest.
pub const MAX_LOCKED_STEPS: u32 = 128;

pub struct Current<'a, M> {
    pub finder: &'a mut Finder,
    pub record: &'a mut Record,
    pub memory: &'a mut M,
}

impl<M: Memory> Memory for Current<'_, M> {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Result<u64, End> {
        self.memory.word(address)
    }

    #[inline(always)]
    fn lasting_word(&mut self, address: u64) -> Result<u64, End> {
        self.memory.lasting_word(address)
    }
}

impl<M: Memory> Target for Current<'_, M> {
    #[inline(always)]
    fn locate(&mut self, address: u64) -> Result<(Frame, Rule), End> {
        let frame = self.finder.frame(address)?;
        if frame.file == FileKey::ANONYMOUS {
            return Ok((frame, Rule::NONE));
        }
        let table = self.finder.table().ok_or(End::RulesMissing)?;
        let hash = frame.file.mix(bytemuck::cast(table)).mix(frame.offset).0;
        let rule = maps::recent_rule(hash, || {
            table.rule(frame.offset, |page, offset| u32::try_from(search(page, offset)).ok())
        });
        Ok((frame, rule))
    }

    #[inline(always)]
    fn push(&mut self, frame: Frame) -> Result<(), End> {
        let Record { sample, words, digest } = &mut *self.record;
        let index = black_box(sample.kernel_frames as usize + 2 * sample.user_frames as usize);
        if u64::from(sample.user_frames) >= sample.max_frames || index > WORDS - 2 {
            return Err(End::TooDeep);
        }
        (words[index], words[index + 1]) = (frame.file.0, frame.offset);
        sample.user_frames += 1;
        *digest = digest.mix(frame.offset);
        Ok(())
    }

    #[inline(always)]
    fn address_mask(&self) -> u64 {
        setting!(address_mask)
    }
}

/// The value that a page has for `offset`, or more than fits 32 bits if there is no such page.
#[inline(never)]
fn search(page: u32, offset: u32) -> u64 {
    maps::page(page).map_or(u64::MAX, |page| page.find(offset).into())
}

/// Appends the user frames to the sample, and says in it how the walk ended.
#[inline(always)]
pub fn walk(scratch: &mut Scratch, mm: u64, thread: &Thread) {
    scratch.finder.enter(mm);
    scratch.finder.remember_for(&thread.subject.process, scratch.record.sample.at);
    let own = maps::runtime(&thread.subject.process);
    match own.and_then(|runtime| runtime.jvm()) {
        Some(jvm) => kernel::copy(&mut scratch.hotspot, &jvm.hotspot),
        None => scratch.hotspot.high = 0,
    }
    scratch.block.forget();
    (scratch.interpreted, scratch.placed) = (0, 0);
    let runtime = own.or_else(|| maps::runtime(python::forked_from(thread)?));
    if let Some(vm) = runtime.and_then(|runtime| runtime.cpython()) {
        scratch.cpython = *vm;
        python::walk(scratch, thread);
    }
    if maps::control().is_some_and(|control| control.copies_all != 0) {
        scratch.record.sample.end = End::RulesMissing as u64;
        return;
    }
    let sample = &mut scratch.record.sample;
    let (steps, end) = if sample.kind == kind::WAIT_STARTED {
        (MAX_LOCKED_STEPS, End::RulesMissing)
    } else {
        ((sample.max_frames as u32).wrapping_add(MAX_HIDDEN_FRAMES), End::TooDeep)
    };
    sample.end = end as u64;
    repeat(steps, scratch, step);
    if scratch.record.sample.kind == kind::WAIT_STARTED {
        // The copy says in which mapping the walk has stopped.
        let _ = scratch.finder.frame(scratch.cursor.instruction());
    }
}

/// Appends the frame at which the walk stopped, for a stack that the agent will not finish.
#[inline(never)]
pub fn keep_last_frame(scratch: &mut Scratch) {
    let Scratch { cursor, finder, record, .. } = scratch;
    let frame = finder.frame_of(cursor.instruction());
    if frame.file != FileKey::ANONYMOUS {
        // The stack is truncated either way.
        let _ = Current { finder, record, memory: &mut UserMemory }.push(frame);
    }
}

extern "C" fn step(_: u32, scratch: &mut &mut Scratch) -> Flow {
    if scratch.placed < scratch.interpreted && python::place(scratch) {
        return Flow::Continue;
    }
    let mut end = NOT_JAVA;
    if scratch.hotspot.high != 0 {
        end = java_step(scratch);
    }
    if end == NOT_JAVA {
        end = native_step(scratch);
    }
    if end == GOES_ON {
        return Flow::Continue;
    }
    scratch.record.sample.end = end.into();
    Flow::Break
}

/// The steps are functions of their own, as together they would need more stack than a program has.
/// They answer with an [`End`] or with one of these.
const GOES_ON: u32 = 0x100;
const NOT_JAVA: u32 = 0x101;

#[inline(always)]
fn outcome(result: Result<(), End>) -> u32 {
    result.map_or_else(|end| end as u32, |()| GOES_ON)
}

#[inline(never)]
fn native_step(scratch: &mut Scratch) -> u32 {
    let Scratch { cursor, finder, record, block, .. } = scratch;
    outcome(advance::<Native>(cursor, &mut Current { finder, record, memory: block }))
}

#[inline(never)]
fn java_step(scratch: &mut Scratch) -> u32 {
    let Scratch { cursor, finder, record, block, hotspot, .. } = scratch;
    advance_java::<Native>(hotspot, cursor, &mut Current { finder, record, memory: block })
        .map_or(NOT_JAVA, outcome)
}
