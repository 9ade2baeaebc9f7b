//! Finds what kinds of descriptor the current thread has waited for. By the time that the agent sees the
//! sample, they may be closed or reused.

use profiler_common::syscall::{MAX_DESCRIPTORS, watches};

use super::Scratch;
use crate::programs::kernel::{Flow, UserMemory, field, offset, repeat, setting};
use crate::programs::task::Task;

const S_IFMT: u16 = 0o170_000;
const S_IFSOCK: u16 = 0o140_000;
const S_IFIFO: u16 = 0o010_000;

#[inline(always)]
pub fn classify(scratch: &mut Scratch) {
    (scratch.position, scratch.record.sample.watches) = (0, 0);
    repeat(MAX_DESCRIPTORS, scratch, step);
}

extern "C" fn step(_: u32, scratch: &mut &mut Scratch) -> Flow {
    let Scratch { position, record, .. } = &mut **scratch;
    let call = &record.sample.syscall;
    let next = call
        .listing(&setting!(calls))
        .and_then(|listing| call.next_descriptor(listing, position, &mut UserMemory));
    let Some(descriptor) = next else { return Flow::Break };
    if let Ok(descriptor) = u32::try_from(descriptor) {
        record.sample.watches |= kind_of(descriptor);
    }
    Flow::Continue
}

#[inline(always)]
fn kind_of(descriptor: u32) -> u32 {
    let table = field(field(Task::current().address(), offset!(task_files)), offset!(files_table));
    if descriptor >= field(table, offset!(fdtable_size)) {
        return watches::OTHER;
    }
    let file = field(field::<u64>(table, offset!(fdtable_files)) + u64::from(descriptor) * 8, 0);
    let name = || field::<u64>(field(field(file, offset!(file_dentry)), offset!(dentry_name)), 0);
    match field::<u16>(field(file, offset!(file_inode)), offset!(inode_mode)) & S_IFMT {
        S_IFSOCK => watches::SOCKET,
        S_IFIFO => watches::PIPE,
        _ if name() == u64::from_le_bytes(*b"[timerfd") => watches::TIMER,
        _ => watches::OTHER,
    }
}
