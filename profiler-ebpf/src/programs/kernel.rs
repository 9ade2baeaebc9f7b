//! Safe forms of the helpers, and the constants that the agent sets at load time.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr;

use aya_ebpf::helpers::generated as helper;
use bytemuck::Pod;
use profiler_common::control::Settings;
use profiler_common::identity::Text;
use profiler_common::layout::Layout;
use profiler_unwind::{End, Memory};

#[unsafe(no_mangle)]
pub static SETTINGS: MaybeUninit<Settings> = MaybeUninit::zeroed();
#[unsafe(no_mangle)]
pub static LAYOUT: MaybeUninit<Layout> = MaybeUninit::zeroed();

/// A field of [`Settings`].
macro_rules! setting {
    ($($field:tt)+) => {
        // SAFETY: the constant is initialised. The volatile read keeps the compiler from folding in
        // the zero that the agent overwrites.
        unsafe { (&raw const (*$crate::programs::kernel::SETTINGS.as_ptr()).$($field)+).read_volatile() }
    };
}

/// A field of [`Layout`].
macro_rules! offset {
    ($($field:tt)+) => {
        // SAFETY: as in `setting`.
        unsafe { (&raw const (*$crate::programs::kernel::LAYOUT.as_ptr()).$($field)+).read_volatile() }
    };
}

pub(super) use {offset, setting};

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no arguments.
    unsafe { helper::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: the helper has no arguments.
    unsafe { helper::bpf_get_prandom_u32() }
}

/// Copies kernel memory. An address that cannot be read gives zeros.
#[inline(always)]
pub fn read_into<T: Pod>(into: &mut T, address: u64) {
    read_bytes(bytemuck::bytes_of_mut(into), address);
}

#[inline(always)]
pub fn read_bytes(into: &mut [u8], address: u64) {
    let (size, into) = (into.len() as u32, into.as_mut_ptr().cast());
    // SAFETY: the helper writes at most the slice's length.
    unsafe { helper::bpf_probe_read_kernel(into, size, address as *const c_void) };
}

/// The field at `offset` of the kernel struct at `base`, or zero.
#[inline(always)]
pub fn field<T: Pod>(base: u64, offset: u32) -> T {
    let mut value = T::zeroed();
    read_into(&mut value, base.wrapping_add(offset.into()));
    value
}

/// Copies a C string of the kernel's, padded with NULs.
#[inline(always)]
pub fn read_text<const N: usize>(into: &mut Text<N>, address: u64) {
    into.0 = [0; N];
    // SAFETY: the helper writes at most `N` bytes.
    unsafe {
        helper::bpf_probe_read_kernel_str(into.0.as_mut_ptr().cast(), N as u32, address as _);
    }
}

/// Copies a C string of the kernel's, and gives its length.
#[inline(always)]
pub fn read_name(into: &mut [u8], address: u64) -> usize {
    let (size, into) = (into.len() as u32, into.as_mut_ptr().cast());
    // SAFETY: the helper writes at most the slice's length.
    let with_nul = unsafe { helper::bpf_probe_read_kernel_str(into, size, address as _) };
    (with_nul.max(1) - 1).cast_unsigned() as usize
}

/// Copies memory of the current process, and says whether that worked. It never faults a page in.
#[inline(always)]
pub fn read_user(into: &mut [u8], address: u64) -> bool {
    // SAFETY: the helper writes at most the slice's length.
    unsafe {
        helper::bpf_probe_read_user(into.as_mut_ptr().cast(), into.len() as u32, address as _) == 0
    }
}

/// The current process's memory.
pub struct UserMemory;

impl Memory for UserMemory {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Result<u64, End> {
        let mut word = 0;
        let read = read_user(bytemuck::bytes_of_mut(&mut word), address);
        if read { Ok(word) } else { Err(End::Unreadable) }
    }
}

/// What a loop's body returns.
#[repr(u64)]
pub enum Flow {
    Continue = 0,
    Break = 1,
}

/// Calls `body` up to `times` times. The verifier checks it once, so its state belongs in a map.
#[inline(always)]
pub fn repeat<T>(times: u32, state: &mut T, body: extern "C" fn(u32, &mut &mut T) -> Flow) {
    // The helper's argument must point into the stack.
    let mut state = state;
    // SAFETY: the helper passes `body` an index and the last pointer, which is a `&mut &mut T`.
    unsafe { helper::bpf_loop(times, body as *mut c_void, (&raw mut state).cast(), 0) };
}

/// An assignment from one map's value to another's would become a loop over bytes, as the two might overlap.
#[inline(always)]
pub fn copy<T: Pod>(into: &mut T, from: &T) {
    // SAFETY: one reference is exclusive, so they do not overlap.
    unsafe { ptr::copy_nonoverlapping(from, into, 1) };
}
