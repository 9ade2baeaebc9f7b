//! Turns a task's saved user registers into the start of a walk.

use core::ffi::c_void;

use profiler_common::syscall::Syscall;
use profiler_unwind::{Cursor, Saved};

use super::kernel::read_into;
use super::task::Task;

#[cfg(bpf_target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(bpf_target_arch = "x86_64")]
pub use x86_64::*;

/// A task's `pt_regs`, read by direct loads, for the paths that run at every wake-up.
#[derive(Clone, Copy)]
pub struct UserRegisters(*const u64);

impl UserRegisters {
    #[inline(always)]
    pub fn of(task: Task) -> Self {
        Self(task.registers() as *const u64)
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    fn word<T>(self, index: usize) -> T {
        // SAFETY: the verifier knows the struct, and checks the offset against it.
        unsafe { self.0.add(index).cast::<T>().read_volatile() }
    }
}

/// Whether a timer has fired in the kernel. Its program's context starts with the registers then.
#[inline(always)]
pub fn interrupts_kernel(context: *mut c_void) -> bool {
    // SAFETY: the verifier checks the offset.
    unsafe { context.cast::<i64>().add(PC).read_volatile() < 0 }
}

#[cfg(bpf_target_arch = "x86_64")]
mod x86_64 {
    use super::{Cursor, Saved, Syscall, Task, UserRegisters, read_into};

    pub type Native = profiler_unwind::x86_64::X86_64;
    /// `pt_regs`
    pub type Registers = [u64; 21];
    pub(super) const PC: usize = 16;

    #[inline(always)]
    pub fn read(task: Task, buffer: &mut Registers, cursor: &mut Cursor, syscall: &mut Syscall) {
        read_into(buffer, task.registers());
        // One by one, in DWARF order: an array built on the stack would take a quarter of it.
        let order = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
        for (register, index) in cursor.general.iter_mut().zip(order) {
            *register = buffer[index];
        }
        cursor.pc = buffer[PC];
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
    pub fn call_number(saved: UserRegisters) -> i64 {
        saved.word(15)
    }

    #[inline(always)]
    pub fn arguments(saved: UserRegisters) -> [u64; 3] {
        [saved.word(14), saved.word(13), saved.word(12)]
    }

    #[inline(always)]
    pub fn stack_pointer(saved: UserRegisters) -> u64 {
        saved.word(19)
    }
}

#[cfg(bpf_target_arch = "aarch64")]
mod aarch64 {
    use super::{Cursor, Saved, Syscall, Task, UserRegisters, read_into};

    pub type Native = profiler_unwind::aarch64::Aarch64;
    /// `pt_regs`, up to the system call's number.
    pub type Registers = [u64; 36];
    pub(super) const PC: usize = 32;

    #[inline(always)]
    pub fn read(task: Task, buffer: &mut Registers, cursor: &mut Cursor, syscall: &mut Syscall) {
        read_into(buffer, task.registers());
        cursor.general[0] = buffer[22];
        cursor.pc = buffer[PC];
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
    pub fn call_number(saved: UserRegisters) -> i64 {
        saved.word::<i32>(35).into()
    }

    #[inline(always)]
    pub fn arguments(saved: UserRegisters) -> [u64; 3] {
        [saved.word(34), saved.word(1), saved.word(2)]
    }

    #[inline(always)]
    pub fn stack_pointer(saved: UserRegisters) -> u64 {
        saved.word(31)
    }
}
