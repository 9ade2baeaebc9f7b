//! Turns a task's saved user registers into the start of a walk.

use profiler_common::syscall::Syscall;
use profiler_unwind::{Cursor, Saved};

use super::kernel::read_into;
use super::task::Task;

#[cfg(bpf_target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(bpf_target_arch = "x86_64")]
pub use x86_64::*;

/// A word of `pt_regs` by a direct load, for the paths that run at every wake-up.
#[inline(always)]
fn saved<T>(task: Task, index: usize) -> T {
    // SAFETY: the verifier knows the struct, and checks the offset against it.
    unsafe { (task.registers() as *const u64).add(index).cast::<T>().read_volatile() }
}

#[cfg(bpf_target_arch = "x86_64")]
mod x86_64 {
    use super::{Cursor, Saved, Syscall, Task, read_into, saved};

    pub type Native = profiler_unwind::x86_64::X86_64;
    /// `pt_regs`
    pub type Registers = [u64; 21];

    #[inline(always)]
    pub fn read(task: Task, buffer: &mut Registers, cursor: &mut Cursor, syscall: &mut Syscall) {
        read_into(buffer, task.registers());
        // One by one, in DWARF order: an array built on the stack would take a quarter of it.
        let order = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
        for (register, index) in cursor.general.iter_mut().zip(order) {
            *register = buffer[index];
        }
        cursor.pc = buffer[16];
        cursor.sp = buffer[19];
        cursor.fp = Saved::value(buffer[4]);
        cursor.extra = Saved::value(buffer[5]);
        cursor.arrival = Cursor::INNERMOST;
        // A program of 32 bits runs in another code segment, and numbers its calls differently.
        syscall.number = if buffer[17] & 0xffff == 0x33 { buffer[15].cast_signed() } else { -1 };
        syscall.arguments = [buffer[14], buffer[13], buffer[12]];
    }

    /// Negative outside a system call.
    #[inline(always)]
    pub fn call_number(task: Task) -> i64 {
        saved(task, 15)
    }

    #[inline(always)]
    pub fn arguments(task: Task) -> [u64; 3] {
        [saved(task, 14), saved(task, 13), saved(task, 12)]
    }

    #[inline(always)]
    pub fn stack_pointer(task: Task) -> u64 {
        saved(task, 19)
    }
}

#[cfg(bpf_target_arch = "aarch64")]
mod aarch64 {
    use super::{Cursor, Saved, Syscall, Task, read_into, saved};

    pub type Native = profiler_unwind::aarch64::Aarch64;
    /// `pt_regs`, up to the system call's number.
    pub type Registers = [u64; 36];

    #[inline(always)]
    pub fn read(task: Task, buffer: &mut Registers, cursor: &mut Cursor, syscall: &mut Syscall) {
        read_into(buffer, task.registers());
        cursor.general[0] = buffer[22];
        cursor.pc = buffer[32];
        cursor.sp = buffer[31];
        cursor.fp = Saved::value(buffer[29]);
        cursor.extra = Saved::value(buffer[30]);
        cursor.arrival = Cursor::INNERMOST;
        // A program of 32 bits has this bit of its state set, and numbers its calls differently.
        syscall.number = if buffer[33] & 0x10 == 0 { (buffer[35] as i32).into() } else { -1 };
        syscall.arguments = [buffer[34], buffer[1], buffer[2]];
    }

    /// Negative outside a system call.
    #[inline(always)]
    pub fn call_number(task: Task) -> i64 {
        saved::<i32>(task, 35).into()
    }

    #[inline(always)]
    pub fn arguments(task: Task) -> [u64; 3] {
        [saved(task, 34), saved(task, 1), saved(task, 2)]
    }

    #[inline(always)]
    pub fn stack_pointer(task: Task) -> u64 {
        saved(task, 31)
    }
}
