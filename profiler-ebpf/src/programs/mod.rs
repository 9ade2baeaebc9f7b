//! Hooks, maps, and calls into the shared unwinder.
//!
//! The verifier is what makes the unsafe code here sound: it refuses to load a program that could touch
//! memory it must not. The comments on unsafe blocks say what it does not check.
#![allow(
    clippy::cast_possible_truncation,
    reason = "BPF is always 64-bit, and checked conversions cost verifier states"
)]
#![allow(
    unexpected_cfgs,
    reason = "the build sets `bpf_target_arch`, as for every aya-ebpf program"
)]
#![allow(
    clippy::mut_mut,
    reason = "`bpf_loop` passes its body a pointer to the stack, which holds the state's"
)]
#![allow(
    clippy::needless_pass_by_value,
    reason = "aya's macros pass a program its context by value"
)]

mod hooks;
mod kernel;
mod lock;
mod maps;
mod memory;
mod peer;
mod pods;
mod registers;
mod rhythm;
mod ring;
mod stack;
mod task;
mod thread;
mod wait;
mod whole_name;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never linked in: the verifier would reject the loop, and so any path that could panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
