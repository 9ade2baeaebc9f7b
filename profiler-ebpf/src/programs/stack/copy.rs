//! Sends the agent the part of a stack that the kernel has no rules for.

use core::hint::black_box;

use profiler_common::control::Loss;
use profiler_common::record::{COPY_BLOCK, StackCopy, block_length, kind};

use super::Scratch;
use crate::programs::kernel::{UserMemory, field, offset, read_user};
use crate::programs::{maps, ring};

/// A function may keep data this far below its stack pointer.
const RED_ZONE: u64 = 128;

/// Says whether there was room.
#[inline(never)]
pub fn send(scratch: &mut Scratch) -> bool {
    scratch.cursor.settle(&mut UserMemory);
    let sent = !ring::is_fuller_than(4)
        && ring::send(|copy| {
            fill(copy, scratch);
            // The agent must open the file while the process still lives.
            true
        });
    if !sent {
        maps::count(Loss::StackCopy);
    }
    sent
}

#[inline(always)]
fn fill(copy: &mut StackCopy, scratch: &Scratch) {
    copy.kind = kind::STACK_COPY;
    copy.subject = scratch.record.sample.subject;
    copy.at = scratch.record.sample.at;
    copy.cursor = scratch.cursor;
    copy.frame = scratch.finder.frame_of(scratch.cursor.instruction());
    copy.mapping = [scratch.finder.found.start, scratch.finder.found.end];
    copy.code_pages = field(scratch.finder.mm, offset!(mm_exec_vm));
    copy.base = scratch.cursor.sp.wrapping_sub(RED_ZONE) & !(COPY_BLOCK as u64 - 1);

    let stack_top = field(scratch.finder.mm, offset!(mm_start_stack));
    let mut address = copy.base;
    for (block, length) in copy.blocks.iter_mut().zip(&mut copy.lengths) {
        let wanted = black_box(block_length(address, stack_top)).min(COPY_BLOCK);
        *length = wanted as u32 * u32::from(read_user(&mut block[..wanted], address));
        // This stops at the top of the stack, and the remaining blocks stay empty.
        address += wanted as u64;
    }
}
